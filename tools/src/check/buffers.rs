//! The memory of operations in flight, which nothing else may write, or touch at all if the operation writes it.

use std::collections::BTreeMap;
use std::hash::Hasher;

use railmpi_mpi::Buffer;

use super::State;
use super::notes::Origin;
use crate::call::Data;

/// How many runs of a buffer are looked at, how many neighbours of each, and how many bytes at each end are summed.
const RUNS: usize = 256;
const NEIGHBOURS: usize = 8;
const SUMMED: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    Write,
}

/// The end of each run in flight, by its start and its guard, for those that are read and those that are written.
#[derive(Default)]
pub struct Buffers {
    runs: [BTreeMap<(usize, u64), usize>; 2],
    origins: BTreeMap<u64, Origin>,
}

pub struct Guard {
    serial: u64,
    starts: Vec<usize>,
    /// The sum of one that is only read.
    content: Option<(Buffer, u64)>,
}

/// The first runs of some elements, from an address on.
pub fn runs(data: &Data) -> Vec<[usize; 2]> {
    if data.ty.is_plain() {
        return Vec::from_iter((data.bytes() != 0).then(|| [data.address, data.address.wrapping_add(data.bytes())]));
    }
    let mut runs = Vec::new();
    data.ty.blocks(0, data.bytes().min(RUNS * 64), &mut |offset, len| {
        let start = data.address.wrapping_add_signed(offset);
        runs.extend((runs.len() < RUNS).then_some([start, start.wrapping_add(len)]));
    });
    runs
}

fn sum(buffer: &Buffer) -> u64 {
    let (mut hasher, len) = (rustc_hash::FxHasher::default(), buffer.len().min(SUMMED));
    hasher.write(&buffer.slice(0, len).to_vec());
    if len < buffer.len() {
        hasher.write(&buffer.slice(buffer.len() - len, len).to_vec());
    }
    hasher.finish()
}

impl State {
    /// Looks whether a call's buffer is in the way of another, and keeps it from others until it is released.
    pub(super) fn guard(&mut self, data: &Data, how: Use, origin: &Origin) -> Option<Guard> {
        let (buffer, runs, serial) = (data.buffer()?, runs(data), self.next_serial());
        let rivals = &self.buffers.runs[usize::from(how == Use::Read)..];
        let rival_of = |[start, end]: &[usize; 2]| {
            let mut near = rivals.iter().flat_map(|rivals| rivals.range(..(*end, 0)).rev().take(NEIGHBOURS));
            near.find(|(_, rival_end)| *rival_end > start).map(|((_, serial), _)| *serial)
        };
        if let Some(rival) = runs.iter().find_map(rival_of).map(|rival| self.buffers.origins[&rival].clone()) {
            let verb = if how == Use::Read { "reads" } else { "writes" };
            let sides = [(&rival, "still has it".into()), (origin, format!("{verb} some of its bytes"))];
            self.report("a buffer is shared while it is in flight", &sides);
        }
        self.buffers.runs[how as usize].extend(runs.iter().map(|[start, end]| ((*start, serial), *end)));
        self.buffers.origins.insert(serial, origin.clone());
        let content = (how == Use::Read && !origin.is_blocking()).then(|| (buffer.clone(), sum(&buffer)));
        Some(Guard { serial, starts: runs.iter().map(|[start, _]| *start).collect(), content })
    }

    /// `ender` is the call that has ended the operation, if the memory is sure to be there still.
    pub(super) fn release(&mut self, guard: Guard, ender: Option<&Origin>) {
        for runs in &mut self.buffers.runs {
            guard.starts.iter().for_each(|start| _ = runs.remove(&(*start, guard.serial)));
        }
        let origin = self.buffers.origins.remove(&guard.serial);
        if let (Some(origin), Some(ender), Some((buffer, before))) = (origin, ender, guard.content)
            && sum(&buffer) != before
        {
            let sides = [(&origin, "reads it".into()), (ender, "ends that, and finds other bytes there".into())];
            self.report("a buffer has been changed while it was in flight", &sides);
        }
    }
}

impl Origin {
    fn is_blocking(&self) -> bool {
        ["MPI_Send", "MPI_Ssend", "MPI_Rsend", "MPI_Bsend", "MPI_Sendrecv", "MPI_Sendrecv_replace"]
            .contains(&self.call.trim_end_matches("_c"))
    }
}
