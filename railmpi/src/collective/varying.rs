//! Collectives whose blocks differ in length. Those that make vectors first tell the receivers the lengths.

use super::plan::{Parts, Plan, check_blocks, total};
use crate::element::zero;
use crate::{Comm, Element, Request, Result};

fn room<T: Element>(lengths: &[usize]) -> Vec<Vec<T>> {
    lengths.iter().map(|&len| vec![zero(); len]).collect()
}

fn lengths_of<T>(parts: &[impl AsRef<[T]>]) -> Vec<usize> {
    parts.iter().map(|part| part.as_ref().len()).collect()
}

/// # Collectives on blocks of any lengths
impl Comm {
    /// Gives the root each rank's `data`, and the others nothing.
    pub fn gather_vecs<T: Element>(&self, data: &[T], root: usize) -> Result<Vec<Vec<T>>> {
        let mut lengths = vec![0; if self.rank() == root { self.size() } else { 0 }];
        self.gather(&[data.len()], &mut lengths, root)?;
        let mut parts = room(&lengths);
        let into = if self.rank() == root { Parts::writing(&mut parts) } else { Parts::NONE };
        Plan::gather_varying(data, into, root).run(self).map(|()| parts)
    }

    /// Gives each rank its one of the root's `parts`.
    pub fn scatter_vecs<T: Element>(&self, parts: &[impl AsRef<[T]>], root: usize) -> Result<Vec<T>> {
        let data = if self.rank() == root { Parts::reading(parts, self.size())? } else { Parts::NONE };
        let mut len = [0];
        self.scatter(&lengths_of(parts), &mut len, root)?;
        let mut into = vec![zero(); len[0]];
        Plan::scatter_varying(data, &mut into, root).run(self).map(|()| into)
    }

    /// Gives all ranks each rank's `data`.
    pub fn all_gather_vecs<T: Element>(&self, data: &[T]) -> Result<Vec<Vec<T>>> {
        let mut lengths = vec![0; self.size()];
        self.all_gather(&[data.len()], &mut lengths)?;
        let mut parts = room(&lengths);
        Plan::all_gather_varying(data, Parts::writing(&mut parts)).run(self).map(|()| parts)
    }

    /// Sends each rank its one of `parts`, and gives what each has sent.
    pub fn all_to_all_vecs<T: Element>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let (data, mut lengths) = (Parts::reading(parts, self.size())?, vec![0; self.size()]);
        self.all_to_all(&lengths_of(parts), &mut lengths)?;
        let mut received = room(&lengths);
        Plan::all_to_all_varying(data, Parts::writing(&mut received)).run(self).map(|()| received)
    }
}

/// # The same within the caller's slices
///
/// These are told the length of each rank's block. The blocks lie one after another, and fill their slice.
impl Comm {
    /// Puts each rank's `data` into its block of the root's `into`. Only the root needs that, and the lengths.
    pub fn gather_varying<T: Element>(&self, data: &[T], into: &mut [T], lengths: &[usize], root: usize) -> Result<()> {
        let into = if self.rank() == root { self.blocks_around(data, lengths, into)? } else { Parts::NONE };
        Plan::gather_varying(data, into, root).run(self)
    }

    /// Gives each rank its block of the root's `data`. Only the root needs that, and the lengths.
    pub fn scatter_varying<T: Element>(
        &self,
        data: &[T],
        lengths: &[usize],
        into: &mut [T],
        root: usize,
    ) -> Result<()> {
        let data = if self.rank() == root { Parts::reading_within(data, lengths, self.size())? } else { Parts::NONE };
        Plan::scatter_varying(data, into, root).run(self)
    }

    /// Puts each rank's `data` into its block of `into`, on all ranks.
    pub fn all_gather_varying<T: Element>(&self, data: &[T], into: &mut [T], lengths: &[usize]) -> Result<()> {
        Plan::all_gather_varying(data, self.blocks_around(data, lengths, into)?).run(self)
    }

    /// Sends each rank its block of `data`, and receives a block of `into` from each.
    pub fn all_to_all_varying<T: Element>(
        &self,
        data: &[T],
        sent: &[usize],
        into: &mut [T],
        received: &[usize],
    ) -> Result<()> {
        let data = Parts::reading_within(data, sent, self.size())?;
        Plan::all_to_all_varying(data, Parts::writing_within(into, received, self.size())?).run(self)
    }

    /// The blocks of `into`, of which `data` must fill this rank's.
    fn blocks_around<'a, T: Element>(&self, data: &[T], lengths: &[usize], into: &'a mut [T]) -> Result<Parts<'a>> {
        let blocks = Parts::writing_within(into, lengths, self.size())?;
        check_blocks(data.len(), 1, lengths[self.rank()]).map(|()| blocks)
    }
}

/// # The same without waiting
///
/// These keep the blocks one after another in a single vector.
impl Comm {
    /// Starts giving the root each rank's `data`. Only the root needs the lengths; the others' result is empty.
    pub fn start_gather_varying<T: Element>(
        &self,
        data: Vec<T>,
        lengths: &[usize],
        root: usize,
    ) -> Result<Request<'_, Vec<T>>> {
        let is_root = self.rank() == root;
        Plan::start_on(self, data, vec![zero(); if is_root { total(lengths)? } else { 0 }], |data, into| {
            let into = if is_root { Parts::writing_within(into, lengths, self.size())? } else { Parts::NONE };
            Ok(Plan::gather_varying(data, into, root))
        })
    }

    /// Starts giving each rank its block of the root's `data`. All ranks give the lengths.
    pub fn start_scatter_varying<T: Element>(
        &self,
        data: Vec<T>,
        lengths: &[usize],
        root: usize,
    ) -> Result<Request<'_, Vec<T>>> {
        check_blocks(lengths.len(), self.size(), 1)?;
        Plan::start_on(self, data, vec![zero(); lengths[self.rank()]], |data, into| {
            let data =
                if self.rank() == root { Parts::reading_within(data, lengths, self.size())? } else { Parts::NONE };
            Ok(Plan::scatter_varying(data, into, root))
        })
    }

    /// Starts giving all ranks each rank's `data`.
    pub fn start_all_gather_varying<T: Element>(&self, data: Vec<T>, lengths: &[usize]) -> Result<Request<'_, Vec<T>>> {
        Plan::start_on(self, data, vec![zero(); total(lengths)?], |data, into| {
            Ok(Plan::all_gather_varying(data, Parts::writing_within(into, lengths, self.size())?))
        })
    }
}
