//! Ordered sets of processes. Consecutive ones, such as the world, take constant memory.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use railmpi_pml::PeerId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Rank, Result, bail, ensure};

/// An ordered set of processes, as one [`Mpi`](crate::Mpi) numbers them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    first: u32,
    size: u32,
    /// The members, unless they are consecutive.
    list: Option<Arc<List>>,
}

#[derive(Debug)]
struct List {
    members: Box<[PeerId]>,
    /// The rank of each, once many have been asked for.
    ranks: OnceLock<FxHashMap<PeerId, usize>>,
}

impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        self.members == other.members
    }
}

impl Eq for List {}

/// How alike two groups or communicators are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// They are the same.
    Identical,
    /// Two communicators have identical groups.
    Congruent,
    /// They have the same members in another order.
    Similar,
    /// They have different members.
    Unequal,
}

impl FromIterator<PeerId> for Group {
    fn from_iter<I: IntoIterator<Item = PeerId>>(members: I) -> Self {
        let members: Vec<PeerId> = members.into_iter().collect();
        let consecutive = members.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0);
        let first = members.first().map_or(0, |peer| peer.0);
        let size = members.len() as u32;
        Self {
            first,
            size,
            list: (!consecutive).then(|| Arc::new(List { members: members.into(), ranks: OnceLock::new() })),
        }
    }
}

impl Group {
    pub(crate) fn consecutive(first: u32, size: u32) -> Self {
        Self { first, size, list: None }
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    #[inline(always)]
    pub(crate) fn peer(&self, rank: usize) -> PeerId {
        self.list.as_ref().map_or(PeerId(self.first + rank as u32), |list| list.members[rank])
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = PeerId> + Clone {
        (0..self.size()).map(|rank| self.peer(rank))
    }

    /// The numbers of its members, if they are consecutive.
    pub(crate) fn range(&self) -> Option<Range<u32>> {
        self.list.is_none().then(|| self.first..self.first + self.size)
    }

    /// The members with these ranks.
    pub(crate) fn slice(&self, ranks: Range<usize>) -> Self {
        match self.list {
            _ if ranks.len() == self.size() => self.clone(),
            None if !ranks.is_empty() => Self::consecutive(self.first + ranks.start as u32, ranks.len() as u32),
            _ => ranks.map(|rank| self.peer(rank)).collect(),
        }
    }

    pub(crate) fn rank_of(&self, peer: PeerId) -> Option<usize> {
        match &self.list {
            Some(list) => match list.ranks.get() {
                Some(ranks) => ranks.get(&peer).copied(),
                None => list.members.iter().position(|member| *member == peer),
            },
            None => peer.0.checked_sub(self.first).filter(|&rank| rank < self.size).map(|rank| rank as usize),
        }
    }

    /// The same for many peers, in constant time for each.
    pub(crate) fn rank_finder(&self) -> impl Fn(PeerId) -> Option<usize> {
        self.list.iter().for_each(|list| _ = list.ranks.get_or_init(|| self.peers().zip(0..).collect()));
        |peer| self.rank_of(peer)
    }

    /// The rank in `whole` of each member.
    pub(crate) fn ranks_within(&self, whole: &Self) -> Result<Vec<usize>> {
        let find = whole.rank_finder();
        let Some(ranks) = self.peers().map(find).collect() else {
            bail!(Group, "the group has a process that the communicator lacks")
        };
        Ok(ranks)
    }

    fn checked(&self, rank: i32) -> Result<usize> {
        ensure!((rank as u32) < self.size, Rank, "rank {rank} is not in a group of {}", self.size);
        Ok(rank as usize)
    }

    fn distinct(&self, ranks: &[i32]) -> Result<FxHashSet<usize>> {
        let set = ranks.iter().map(|&rank| self.checked(rank)).collect::<Result<FxHashSet<_>>>()?;
        ensure!(set.len() == ranks.len(), Rank, "a rank is listed twice");
        Ok(set)
    }

    /// The members with these ranks, in this order.
    pub fn include(&self, ranks: &[i32]) -> Result<Self> {
        self.distinct(ranks)?;
        Ok(ranks.iter().map(|&rank| self.peer(rank as usize)).collect())
    }

    /// The members without these ranks.
    pub fn exclude(&self, ranks: &[i32]) -> Result<Self> {
        let left_out = self.distinct(ranks)?;
        Ok((0..self.size()).filter(|rank| !left_out.contains(rank)).map(|rank| self.peer(rank)).collect())
    }

    /// The ranks that triples of first, last and stride stand for.
    pub fn expand(&self, ranges: &[[i32; 3]]) -> Result<Vec<i32>> {
        let mut ranks = Vec::new();
        for &[first, last, stride] in ranges {
            let span = i64::from(last) - i64::from(first);
            ensure!(
                stride != 0 && span * i64::from(stride) >= 0,
                Arg,
                "stride {stride} does not lead from {first} to {last}"
            );
            for step in 0..=span / i64::from(stride) {
                ranks.push(self.checked((i64::from(first) + step * i64::from(stride)) as i32)? as i32);
            }
        }
        Ok(ranks)
    }

    /// These members, and then those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        self.peers().chain(other.difference(self).peers()).collect()
    }

    /// The members that `other` has too.
    pub fn intersection(&self, other: &Self) -> Self {
        let find = other.rank_finder();
        self.peers().filter(|&peer| find(peer).is_some()).collect()
    }

    /// The members that `other` lacks.
    pub fn difference(&self, other: &Self) -> Self {
        let find = other.rank_finder();
        self.peers().filter(|&peer| find(peer).is_none()).collect()
    }

    /// The rank in `other` of each of these ranks, if it is a member there.
    pub fn translate(&self, ranks: &[Rank], other: &Self) -> Result<Vec<Option<Rank>>> {
        let find = other.rank_finder();
        let translate = |&rank: &Rank| match rank {
            Rank::NULL => Ok(Some(rank)),
            _ => Ok(find(self.peer(self.checked(rank.0)?)).map(|rank| Rank(rank as i32))),
        };
        ranks.iter().map(translate).collect()
    }

    /// How alike two groups are.
    pub fn compare(&self, other: &Self) -> Likeness {
        if self == other {
            Likeness::Identical
        } else if self.size == other.size && self.difference(other).size == 0 {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

    #[test]
    fn ranges_run_in_both_directions_and_may_stop_short() {
        let world = Group::consecutive(0, 8);
        assert_eq!(world.expand(&[[7, 0, -3], [2, 3, 9]]).unwrap(), [7, 4, 1, 2]);
        assert_eq!(world.expand(&[[0, 7, -1]]).unwrap_err().class(), Class::Arg);
        assert_eq!(world.expand(&[[0, 8, 4]]).unwrap_err().class(), Class::Rank);
    }

    #[test]
    fn set_operations_keep_the_order_of_the_first_group() {
        let world = Group::consecutive(0, 4);
        let (odd, low) = (world.include(&[3, 1]).unwrap(), world.exclude(&[3]).unwrap());
        assert_eq!(odd.union(&low), world.include(&[3, 1, 0, 2]).unwrap());
        assert_eq!(odd.union(&low).compare(&world), Likeness::Similar);
        assert_eq!(low.intersection(&odd), Group::consecutive(1, 1));
        assert_eq!(low.difference(&world), Group::default());
    }
}
