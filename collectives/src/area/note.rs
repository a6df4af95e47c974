//! What a post says about its collective, so that ranks notice when theirs differ.

use crate::Call;

const LEN_BITS: u32 = 56;

/// A call, and its length in bytes. Those of an allreduce and of a barrier take no instruction to make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Note(pub u64);

impl Note {
    pub const BARRIER: Self = Self(u64::MAX);

    #[inline(always)]
    pub fn new(call: Call, len: usize) -> Self {
        Self((call as u64) << LEN_BITS | len as u64)
    }

    #[inline]
    pub fn call(self) -> Call {
        use Call::*;
        let calls = [Allreduce, Reduce, Bcast, Allgather, Alltoall, Alltoallv, ReduceScatter, Scan, Exscan];
        calls.into_iter().find(|call| *call as u64 == self.0 >> LEN_BITS).unwrap_or(Barrier)
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.0 % (1 << LEN_BITS)) as usize
    }
}
