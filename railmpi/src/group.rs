//! Sets of processes, and the communicators that are made of them.

use railmpi_mpi::{self as mpi, Likeness};

use crate::envelope::narrow;
use crate::{Comm, Error, Peer, Result, Tag};

/// An ordered set of processes. Working with one sends no message. Two are equal if their order is the same too.
#[derive(Clone, Debug)]
pub struct Group {
    raw: mpi::Group,
    /// This process alone.
    me: mpi::Group,
}

/// # Groups
impl Comm {
    /// Its ranks, in their order.
    pub fn group(&self) -> Group {
        Group::new(self, self.raw.group())
    }

    /// The communicator of a group of these ranks. Those outside it get `None`. Collective; ranks may give different
    /// groups if these do not overlap.
    pub fn split_by_group(&self, group: &Group) -> Result<Option<Self>> {
        Ok(self.collectively(|raw| raw.create(&group.raw))?.map(Self::new))
    }

    /// The same, but only the group's members need call it. Calls that are under way together differ in their tags.
    pub fn for_group(&self, group: &Group, tag: u32) -> Result<Option<Self>> {
        Ok(self.raw.create_for_group(&group.raw, Tag::from(tag).0.0).map_err(Error::of)?.map(Self::new))
    }
}

impl Group {
    pub(crate) fn new(comm: &Comm, raw: &mpi::Group) -> Self {
        Self { raw: raw.clone(), me: comm.raw.mpi().self_group() }
    }

    fn with(&self, raw: mpi::Group) -> Self {
        Self { raw, me: self.me.clone() }
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.raw.size()
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Option<usize> {
        self.with(self.me.clone()).translate(0, self)
    }

    /// The rank in `other` of the member with this rank, if both have it.
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        Some(self.raw.translate(&[Peer::from(rank).0], &other.raw).ok()?[0]?.0 as usize)
    }

    /// The members with these ranks, in this order.
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        Ok(self.with(self.raw.include(&Vec::from_iter(ranks.into_iter().map(narrow))).map_err(Error::of)?))
    }

    /// The members without these ranks.
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// These members, and then those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        self.with(self.raw.union(&other.raw))
    }

    /// The members that `other` has too.
    pub fn intersection(&self, other: &Self) -> Self {
        self.with(self.raw.intersection(&other.raw))
    }

    /// The members that `other` lacks.
    pub fn difference(&self, other: &Self) -> Self {
        self.with(self.raw.difference(&other.raw))
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.raw.compare(&other.raw) == Likeness::Identical
    }
}

impl Eq for Group {}
