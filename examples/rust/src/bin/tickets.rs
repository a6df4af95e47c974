//! The ranks draw tasks from a counter in a window, and then find the busiest with a closure on a struct.

use railmpi::{Element, Lock, Op};

const TASKS: u64 = 1000;

#[derive(Clone, Copy, Element)]
struct Tally {
    rank: u32,
    tasks: u64,
}

fn main() -> railmpi::Result<()> {
    railmpi::run(|world| {
        let (mut counter, mut mine) = (world.window::<u64>(1)?, Tally { rank: world.rank() as u32, tasks: 0 });
        while counter.lock(0, Lock::Shared, |epoch| epoch.fetch_and(1, Op::SUM, 0, 0))? < TASKS {
            mine.tasks += 1;
        }
        assert_eq!(world.all_reduce_one(mine.tasks, Op::SUM)?, TASKS);
        let busiest = world.all_reduce_one(mine, Op::new(|a: Tally, b| if b.tasks > a.tasks { b } else { a }))?;
        if world.rank() == 0 {
            println!("rank {} has done {} of {TASKS} tasks", busiest.rank, busiest.tasks);
        }
        counter.free()
    })
}
