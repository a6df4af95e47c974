//! A job that starts more processes of itself, hears from them, and then forms one communicator with them.

use std::error::Error;
use std::process::Command;

use railmpi::{MergeOrder, Op};

fn main() -> Result<(), Box<dyn Error>> {
    railmpi::run(|world| {
        let everyone = if let Some(parent) = world.parent() {
            let role = std::env::args().nth(1).unwrap_or_default();
            assert_eq!(world.command_index(), Some(usize::from(role == "cook")));
            parent.send(role.as_bytes(), 0, 0)?;
            parent.merge(MergeOrder::Last)?
        } else {
            let [mut waiter, mut cook] =
                [Command::new(std::env::current_exe()?), Command::new(std::env::current_exe()?)];
            let children = world.spawn(&[(waiter.arg("waiter"), 2), (cook.arg("cook"), 1)], 0)?;
            if world.rank() == 0 {
                assert_eq!([children.recv_vec::<u8>(1, 0)?.0, children.recv_vec(2, 0)?.0], [&b"waiter"[..], b"cook"]);
                assert_eq!(children.recv_vec::<u8>(0, 0)?.0, b"waiter");
            }
            children.merge(MergeOrder::First)?
        };
        let children = everyone.all_reduce_one(usize::from(world.parent().is_some()), Op::SUM)?;
        assert_eq!(children, 3);
        if everyone.rank() == 0 {
            println!("{} ranks have become {}", world.size(), everyone.size());
        }
        Ok(())
    })
}
