//! The worlds that tests run in, and the memory that they pass.

use std::cell::Cell;

use railmpi_btl_api::Kind;
use railmpi_collectives::{Blocks, Operands, PARAMS};
use railmpi_datatype::{Basic, Buffer, Datatype};

use crate::world::World;

/// Each algorithm of `operation` at each size: on one host, on uneven ranges of ranks, and on interleaved hosts.
pub fn worlds(operation: &'static str, sizes: impl IntoIterator<Item = usize>) -> Vec<World> {
    let param = PARAMS.iter().find(|param| param.name == format!("coll_{operation}_algorithm"));
    let forced = match param.map(|param| param.kind) {
        Some(Kind::Choice(names)) => names.iter().map(|&name| Some((operation, name))).collect(),
        _ => vec![None],
    };
    let (mut random, mut worlds) = (fastrand::Rng::with_seed(1), Vec::new());
    for size in sizes {
        for &forced in &forced {
            let interleaved: Vec<u64> = (0..size).map(|_| random.u64(0..5)).collect();
            let mut ranges = interleaved.clone();
            ranges.sort_unstable();
            for hosts in [vec![0; size], ranges, interleaved] {
                let shared = forced.is_some_and(|(_, name)| name.starts_with("shared")) || random.bool();
                worlds.push(World { hosts, forced, shared, oversubscribed: random.bool(), seed: random.u64(..) });
            }
        }
    }
    worlds
}

/// Runs a check on small counts for 1 to 33 ranks, and on a count of many segments for a few.
pub fn everywhere(operation: &'static str, large: usize, check: impl AsyncFn(&crate::world::Rank, usize, usize)) {
    for world in worlds(operation, 1..=33) {
        world.run(async |rank| {
            for (turn, count) in [1, 0, 3, 40, 2, 41].into_iter().enumerate() {
                check(rank, count, turn + world.seed as usize % 64).await;
            }
        });
    }
    for world in worlds(operation, [2, 3, 4]) {
        world.run(async |rank| check(rank, large, world.seed as usize % 64).await);
    }
}

pub fn values(owner: usize, count: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(owner as u64);
    (0..count).map(|_| random.u64(..)).collect()
}

pub const UNTOUCHED: u64 = 0xdead;

/// Words that lie side by side, or with a gap before each. It must outlive the views that it gives.
pub struct Words {
    cells: Vec<Cell<u64>>,
    step: usize,
    pub ty: Datatype,
}

pub fn word_type(gaps: bool) -> Datatype {
    let word = Datatype::basic(Basic::Uint64);
    if gaps { Datatype::resized(&Datatype::indexed(&[1], &[1], word).unwrap(), 0, 16).unwrap() } else { word.clone() }
}

impl Words {
    pub fn new(values: &[u64], gaps: bool) -> Self {
        let step = 1 + usize::from(gaps);
        let cells = values.iter().flat_map(|&value| [UNTOUCHED, value].into_iter().skip(2 - step)).map(Cell::new);
        Self { cells: cells.collect(), step, ty: word_type(gaps) }
    }

    pub fn blank(count: usize, gaps: bool) -> Self {
        Self::new(&vec![UNTOUCHED; count], gaps)
    }

    pub fn read(&self) -> Vec<u64> {
        assert!(self.step == 1 || self.cells.iter().step_by(2).all(|gap| gap.get() == UNTOUCHED), "a gap was written");
        self.cells.chunks(self.step).map(|chunk| chunk[self.step - 1].get()).collect()
    }

    fn base(&self) -> *mut u8 {
        self.cells.as_ptr().cast_mut().cast()
    }

    pub fn buffer(&self) -> Buffer {
        // SAFETY: the cells hold these elements, and tests keep them alive.
        unsafe { Buffer::new(self.base(), self.cells.len() / self.step, &self.ty) }
    }

    pub fn equal(&self, count: usize) -> Blocks {
        // SAFETY: tests make room for every rank's block.
        unsafe { Blocks::equal(self.base(), count, &self.ty) }
    }

    pub fn varying(&self, counts: &[usize]) -> Blocks {
        let starts = (0..counts.len()).map(|i| counts[..i].iter().sum::<usize>() as isize).collect();
        // SAFETY: tests make room for the sum of the counts.
        unsafe { Blocks::varying(self.base(), counts.to_vec(), starts, &self.ty) }
    }

    /// With these words as the result.
    pub fn operands(&self, send: Option<&Words>, count: usize) -> Operands {
        // SAFETY: tests make room for what is significant.
        unsafe { Operands::new(send.map(|send| send.base().cast_const()), self.base(), count) }
    }
}
