//! Heat spreads along a rod that is cut among the ranks. Each step, neighbours exchange the cells at their ends.

use railmpi::{Axis, Comm, Op, Result};

const CELLS: usize = 16;

/// Gives the heat in the whole rod, whose ends are insulated.
fn simulate(world: &Comm, steps: usize) -> Result<f64> {
    let rod = world.grid(&[Axis::Open(0)])?;
    let (left, right) = rod.shift(0, 1)?;
    let mut cells = [if rod.rank() == 0 { 1.0 } else { 0.0 }; CELLS];
    for _ in 0..steps {
        // At an end of the rod nothing arrives, and the halo keeps the value of the cell beside it.
        let (mut before, mut after) = ([cells[0]], [cells[CELLS - 1]]);
        rod.scope(|scope| {
            scope.recv(&mut before, left, 0)?;
            scope.recv(&mut after, right, 0)?;
            scope.send(&cells[..1], left, 0)?;
            scope.send(&cells[CELLS - 1..], right, 0)
        })?;
        let old = [&before[..], &cells, &after].concat();
        cells = std::array::from_fn(|at| (old[at] + 2.0 * old[at + 1] + old[at + 2]) / 4.0);
    }
    rod.all_reduce_one(cells.iter().sum(), Op::SUM)
}

fn main() -> Result<()> {
    railmpi::run(|world| {
        let heat = simulate(world, 500)?;
        assert!((heat - CELLS as f64).abs() < 1e-9);
        if world.rank() == 0 {
            println!("the rod still holds {heat:.6} units of heat");
        }
        Ok(())
    })
}

#[test]
fn no_heat_is_lost_between_ranks() {
    for heat in railmpi::test(3, |world| simulate(world, 50)) {
        assert!((heat - CELLS as f64).abs() < 1e-9);
    }
}
