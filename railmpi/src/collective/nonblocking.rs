//! Collectives that go on while the program does something else.

use railmpi_mpi::Collective;

use super::plan::Plan;
use crate::element::zero;
use crate::{Comm, Element, Op, Request, Result};

/// # Collectives that do not wait
///
/// Each starts the collective of the same name, and its request gives this rank's result.
impl Comm {
    /// Starts [`Comm::barrier`].
    pub fn start_barrier(&self) -> Result<Request<'_, ()>> {
        Plan::barrier().start(self)
    }

    /// Starts [`Comm::broadcast`].
    pub fn start_broadcast<T: Element>(&self, data: Vec<T>, root: usize) -> Result<Request<'_, Vec<T>>> {
        Plan::start_on(self, Vec::new(), data, |_, data| Ok(Plan::broadcast(data, root)))
    }

    /// Starts [`Comm::gather`]. The result is empty except on the root.
    pub fn start_gather<T: Element>(&self, data: Vec<T>, root: usize) -> Result<Request<'_, Vec<T>>> {
        let into = vec![zero(); if self.rank() == root { data.len() * self.size() } else { 0 }];
        Plan::start_on(self, data, into, |data, into| Plan::gather(self, data, into, root))
    }

    /// Starts [`Comm::scatter`], with blocks of `len` elements.
    pub fn start_scatter<T: Element>(&self, data: Vec<T>, len: usize, root: usize) -> Result<Request<'_, Vec<T>>> {
        Plan::start_on(self, data, vec![zero(); len], |data, into| Plan::scatter(self, data, into, root))
    }

    /// Starts [`Comm::all_gather`].
    pub fn start_all_gather<T: Element>(&self, data: Vec<T>) -> Result<Request<'_, Vec<T>>> {
        let into = vec![zero(); data.len() * self.size()];
        Plan::start_on(self, data, into, |data, into| Plan::all_gather(self, data, into))
    }

    /// Starts [`Comm::all_to_all`].
    pub fn start_all_to_all<T: Element>(&self, data: Vec<T>) -> Result<Request<'_, Vec<T>>> {
        let into = vec![zero(); data.len()];
        Plan::start_on(self, data, into, |data, into| Plan::all_to_all(self, data, into))
    }

    /// Starts [`Comm::reduce`].
    pub fn start_reduce<T: Element>(&self, data: Vec<T>, op: Op<T>, root: usize) -> Result<Request<'_, Vec<T>>> {
        Plan::start_on(self, Vec::new(), data, |_, data| Ok(Plan::reduce(self, data, op, root)))
    }

    /// Starts [`Comm::all_reduce`].
    pub fn start_all_reduce<T: Element>(&self, data: Vec<T>, op: Op<T>) -> Result<Request<'_, Vec<T>>> {
        Plan::start_on(self, Vec::new(), data, |_, data| Ok(Plan::in_place(data, op, Collective::Allreduce)))
    }

    /// Starts [`Comm::scan`].
    pub fn start_scan<T: Element>(&self, data: Vec<T>, op: Op<T>) -> Result<Request<'_, Vec<T>>> {
        Plan::start_on(self, Vec::new(), data, |_, data| Ok(Plan::in_place(data, op, Collective::Scan)))
    }

    /// Starts [`Comm::exclusive_scan`].
    pub fn start_exclusive_scan<T: Element>(&self, data: Vec<T>, op: Op<T>) -> Result<Request<'_, Vec<T>>> {
        Plan::start_on(self, Vec::new(), data, |_, data| Ok(Plan::in_place(data, op, Collective::Exscan)))
    }

    /// Starts [`Comm::reduce_scatter`].
    pub fn start_reduce_scatter<T: Element>(&self, data: Vec<T>, op: Op<T>) -> Result<Request<'_, Vec<T>>> {
        let into = vec![zero(); data.len() / self.size()];
        Plan::start_on(self, data, into, |data, into| Plan::reduce_scatter(self, data, into, op))
    }
}
