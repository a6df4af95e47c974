//! Collectives that wait, on blocks of one length.

use railmpi_mpi::Collective;

use super::plan::Plan;
use crate::{Comm, Element, Op, Result};

/// # Collectives
///
/// All ranks give the same root, operator and block length. A slice with a block for each rank has them in the order
/// of the ranks. One that only the root uses may be empty on the others.
impl Comm {
    /// Returns once all ranks have called it.
    pub fn barrier(&self) -> Result<()> {
        Plan::barrier().run(self)
    }

    /// Returns once no byte is in flight among the ranks, on any communicator or window, as a checkpoint tool needs.
    ///
    /// Posted receives have taken their messages. All other messages wait at their receivers, in order, though a large
    /// payload stays with its sender. No other thread may start an operation meanwhile.
    pub fn quiesce(&self) -> Result<()> {
        self.collectively(|comm| comm.quiesce())
    }

    /// Copies the root's `data` to all ranks.
    pub fn broadcast<T: Element>(&self, data: &mut [T], root: usize) -> Result<()> {
        Plan::broadcast(data, root).run(self)
    }

    /// Puts each rank's `data` into its block of the root's `into`.
    pub fn gather<T: Element>(&self, data: &[T], into: &mut [T], root: usize) -> Result<()> {
        Plan::gather(self, data, into, root)?.run(self)
    }

    /// Gives each rank its block of the root's `data`.
    pub fn scatter<T: Element>(&self, data: &[T], into: &mut [T], root: usize) -> Result<()> {
        Plan::scatter(self, data, into, root)?.run(self)
    }

    /// Puts each rank's `data` into its block of `into`, on all ranks.
    pub fn all_gather<T: Element>(&self, data: &[T], into: &mut [T]) -> Result<()> {
        Plan::all_gather(self, data, into)?.run(self)
    }

    /// Sends each rank its block of `data`, and receives a block from each.
    pub fn all_to_all<T: Element>(&self, data: &[T], into: &mut [T]) -> Result<()> {
        Plan::all_to_all(self, data, into)?.run(self)
    }

    /// Sends `data` to each neighbour in a [grid](Comm::grid) or [graph](Comm::graph), and receives a block from each.
    pub fn neighbor_all_gather<T: Element>(&self, data: &[T], into: &mut [T]) -> Result<()> {
        Plan::neighbor_all_gather(self, data, into)?.run(self)
    }

    /// Sends each neighbour its block of `data`, and receives a block from each.
    pub fn neighbor_all_to_all<T: Element>(&self, data: &[T], into: &mut [T]) -> Result<()> {
        Plan::neighbor_all_to_all(self, data, into)?.run(self)
    }

    /// Combines the ranks' `data`, element by element, into that of the root.
    pub fn reduce<T: Element>(&self, data: &mut [T], op: Op<T>, root: usize) -> Result<()> {
        Plan::reduce(self, data, op, root).run(self)
    }

    /// Combines the ranks' `data`, element by element, into that of all ranks.
    pub fn all_reduce<T: Element>(&self, data: &mut [T], op: Op<T>) -> Result<()> {
        Plan::in_place(data, op, Collective::Allreduce).run(self)
    }

    /// Combines one value of each rank.
    pub fn all_reduce_one<T: Element>(&self, value: T, op: Op<T>) -> Result<T> {
        let mut one = [value];
        self.all_reduce(&mut one, op).map(|()| one[0])
    }

    /// Replaces `data` by the combination of this rank's and all lower ranks'.
    pub fn scan<T: Element>(&self, data: &mut [T], op: Op<T>) -> Result<()> {
        Plan::in_place(data, op, Collective::Scan).run(self)
    }

    /// Replaces `data` by the combination of all lower ranks'. Rank 0 has none, and keeps its own.
    pub fn exclusive_scan<T: Element>(&self, data: &mut [T], op: Op<T>) -> Result<()> {
        Plan::in_place(data, op, Collective::Exscan).run(self)
    }

    /// Combines the ranks' `data`, and gives each rank its block of the result.
    pub fn reduce_scatter<T: Element>(&self, data: &[T], into: &mut [T], op: Op<T>) -> Result<()> {
        Plan::reduce_scatter(self, data, into, op)?.run(self)
    }
}
