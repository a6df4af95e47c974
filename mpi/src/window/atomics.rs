//! Accumulates by the adapter's own atomics, for a window with the hint `acc_single_intrinsic`.
//!
//! An adapter's atomics exclude each other, and not a processor's. So in such a window every origin, the target too,
//! sends each operation on an aligned 8-byte element through the target's one adapter, and all others to processors.
//! MPI promises atomicity only among operations on one type, so the two never meet.

use railmpi_btl_api::{Atomic, Remote};
use railmpi_datatype::{Basic, Buffer, Datatype, Op, kernel};

use super::memory::{Span, combine};
use super::{Core, Operation};
use crate::comm::Owner;
use crate::driver::Rouser;
use crate::owned::Owned;
use crate::{Class, Error, Request, Result, ensure};

pub(super) const HINT: &str = "acc_single_intrinsic";
const WORD: usize = 8;

impl Core {
    /// Whether every rank can use atomics on every target. Trying them also keeps the connections for good.
    pub(super) fn agree_on_adapters(&self, call: &'static str) -> Result<bool> {
        if self.targets.listed_ranks().all(|rank| self.targets[rank].facts.atomics_port.is_none()) {
            return Ok(false);
        }
        let fails = !self.tries_adapters();
        Ok(!self.comm.collectively(call, async |channels| channels.local.is_anywhere(fails).await)?)
    }

    fn tries_adapters(&self) -> bool {
        self.targets.listed_ranks().all(|rank| {
            let target = &self.targets[rank].facts;
            let Some((_, start)) = target.word(0) else { return target.size < WORD };
            let first = start.address.wrapping_neg() % WORD as u64;
            first as usize + WORD > target.size || self.by_adapter(rank, first, Atomic::FetchAdd(0)).is_ok()
        })
    }

    /// Applies an operation to the word at this offset, and gives its old value.
    fn by_adapter(&self, rank: usize, offset: u64, operation: Atomic) -> Result<u64> {
        let lost = || {
            Error::new(Class::Other, format!("the adapter's way to rank {rank} is lost, and {HINT} allows no other"))
        };
        let ((port, remote), mpi) = (self.targets[rank].facts.word(offset).ok_or_else(lost)?, self.comm.mpi());
        let (context, peer) = (self.comm.context(Owner::Library), self.comm.group().peer(rank));
        let start = |old| Ok(Request::Message(mpi.engine().atomic(context, peer, port, operation, old, remote)?));
        let (status, old) =
            mpi.block_on("an atomic on a window", Rouser::Engine, Owned::start(mpi, vec![0; WORD], start)?);
        if status.checked()?.cancelled { Err(lost()) } else { Ok(bytemuck::pod_read_unaligned(&old)) }
    }

    /// Does a checked operation if it is one for the adapter, and says whether it was.
    #[cold]
    pub(super) fn accumulates_by_adapter(
        &self,
        rank: usize,
        operation: &Operation,
        (offset, count, ty): (i64, usize, &Datatype),
        basic: Basic,
    ) -> Result<bool> {
        if matches!(operation, Operation::Put(_) | Operation::Get(_)) || basic.size() != WORD {
            return Ok(false);
        }
        ensure!(
            count * ty.size() == WORD && ty.is_dense(),
            Arg,
            "the window's hint {HINT} promises one element at a time"
        );
        super::memory::check_range(offset, count, ty, 0, self.targets[rank].facts.size)?;
        let offset = (offset + ty.true_lb() as i64) as u64;
        if self.targets[rank].facts.word(offset).is_none_or(|(_, word)| !word.address.is_multiple_of(WORD as u64)) {
            return Ok(false);
        }
        let word = |buffer: &Buffer| buffer.to_vec().first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes));
        let (before, old) = match operation {
            Operation::CompareSwap { new, expected, old } => (
                self.by_adapter(rank, offset, Atomic::CompareSwap { expected: word(expected), new: word(new) })?,
                Some(old),
            ),
            Operation::Accumulate(Op::NoOp, _, old) => {
                (self.by_adapter(rank, offset, Atomic::FetchAdd(0))?, old.as_ref())
            }
            // Only integers have a bitwise operation.
            Operation::Accumulate(Op::Sum, term, old) if kernel(Op::Band, basic).is_some() => {
                (self.by_adapter(rank, offset, Atomic::FetchAdd(word(term)))?, old.as_ref())
            }
            Operation::Accumulate(op, operand, old) => {
                (self.combine_by_swapping(rank, offset, *op, operand, basic)?, old.as_ref())
            }
            Operation::Put(_) | Operation::Get(_) => return Ok(false),
        };
        old.into_iter().for_each(|old| old.unpack(0, &before.to_ne_bytes()));
        Ok(true)
    }

    fn combine_by_swapping(&self, rank: usize, offset: u64, op: Op, operand: &Buffer, basic: Basic) -> Result<u64> {
        let mut expected = 0;
        loop {
            let mut new = expected;
            combine(
                &Span::new((&raw mut new).cast(), WORD).all(),
                operand,
                kernel(op, basic).expect("it has been checked"),
                basic,
            );
            match self.by_adapter(rank, offset, Atomic::CompareSwap { expected, new })? {
                found if found == expected => return Ok(found),
                found => expected = found,
            }
        }
    }
}

impl super::Description {
    /// The port of its adapter for atomics, and how that names the word at this offset.
    fn word(&self, offset: u64) -> Option<(usize, Remote)> {
        let port = self.atomics_port?;
        let (address, key) = (*self.keys.get(port)?)?;
        Some((port, Remote { address: address.wrapping_add(offset), key }))
    }
}
