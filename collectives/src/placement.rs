//! Which ranks share a host. Hosts are numbered in the order of their lowest ranks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// The placement of a communicator's ranks, as seen from one of them. Clones share their tables.
#[derive(Clone, Debug)]
pub struct Placement {
    oversubscribed: bool,
    /// The places of this host's ranks, when all ranks are sorted by host.
    local: Range<usize>,
    local_rank: usize,
    count: usize,
    hosts: Hosts,
}

#[derive(Clone, Debug)]
enum Hosts {
    /// Ranges of `each` ranks, of which the first lacks `missing`, and the last ends with the communicator.
    Blocks {
        each: usize,
        missing: usize,
        size: usize,
    },
    Listed(Arc<Listed>),
}

#[derive(Debug)]
struct Listed {
    of_rank: Vec<u32>,
    sorted: Vec<u32>,
    /// Where each host begins in `sorted`, and where the last ends.
    starts: Vec<usize>,
    consecutive: bool,
}

impl Placement {
    /// `hosts` names the host of each rank. `oversubscribed` says whether any host has more ranks than cores.
    pub fn new(hosts: impl Iterator<Item = u64>, rank: usize, oversubscribed: bool) -> Self {
        let mut numbers = HashMap::new();
        let number = |host| {
            let next = numbers.len() as u32;
            *numbers.entry(host).or_insert(next)
        };
        let of_rank: Vec<u32> = hosts.map(number).collect();
        if numbers.len() <= 1 {
            return Self::one_host(of_rank.len(), rank, oversubscribed);
        }
        let mut sorted: Vec<u32> = (0..of_rank.len() as u32).collect();
        sorted.sort_by_key(|&rank| of_rank[rank as usize]);
        let start = |host| sorted.partition_point(|&rank| of_rank[rank as usize] < host);
        let starts: Vec<usize> = (0..=numbers.len() as u32).map(start).collect();
        let host = of_rank[rank] as usize;
        let local = starts[host]..starts[host + 1];
        let local_rank = sorted[local.clone()].partition_point(|&other| (other as usize) < rank);
        let hosts = Hosts::Listed(Arc::new(Listed { consecutive: of_rank.is_sorted(), of_rank, sorted, starts }));
        Self { oversubscribed, local, local_rank, count: numbers.len(), hosts }
    }

    /// A range of the ranks of a job that has `each` consecutive ones on a host, in constant memory.
    pub fn in_blocks(ranks: Range<usize>, each: usize, rank: usize, oversubscribed: bool) -> Self {
        let (missing, size) = (ranks.start % each, ranks.len());
        let (count, hosts) = ((missing + size).div_ceil(each), Hosts::Blocks { each, missing, size });
        let placement = Self { oversubscribed, local: 0..0, local_rank: 0, count, hosts };
        let local = placement.places(placement.host_of(rank));
        Self { local_rank: rank - local.start, local, ..placement }
    }

    /// All ranks on one host, in constant memory.
    pub fn one_host(size: usize, rank: usize, oversubscribed: bool) -> Self {
        let hosts = Hosts::Blocks { each: size.max(1), missing: 0, size };
        Self { oversubscribed, local: 0..size, local_rank: rank, count: 1, hosts }
    }

    /// The same, where it has turned out that some host has more ranks than cores.
    #[must_use]
    pub fn or_oversubscribed(&self, oversubscribed: bool) -> Self {
        Self { oversubscribed: self.oversubscribed | oversubscribed, ..self.clone() }
    }

    /// The ranks of this host, in rising order.
    pub fn local_ranks(&self) -> impl ExactSizeIterator<Item = usize> + Clone + '_ {
        self.local.clone().map(|place| self.sorted(place))
    }

    /// This rank's place among [`local_ranks`](Self::local_ranks).
    #[inline]
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// Whether any host has more ranks than cores.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.oversubscribed
    }

    /// The number of hosts.
    #[inline]
    pub fn hosts(&self) -> usize {
        self.count
    }

    /// So many ranks, or all, taken from the hosts in turns.
    pub fn spread(&self, count: usize) -> Vec<usize> {
        let nth_of_each = |nth| (0..self.hosts()).filter_map(move |host| self.places(host).nth(nth));
        (0..count).flat_map(nth_of_each).take(count).map(|place| self.sorted(place)).collect()
    }

    /// Whether each host holds one range of ranks, so that working by host keeps the order of operands.
    #[inline]
    pub fn is_consecutive(&self) -> bool {
        !matches!(&self.hosts, Hosts::Listed(hosts) if !hosts.consecutive)
    }

    pub(crate) fn host_of(&self, rank: usize) -> usize {
        match &self.hosts {
            Hosts::Blocks { each, missing, .. } => (rank + missing) / each,
            Hosts::Listed(hosts) => hosts.of_rank[rank] as usize,
        }
    }

    /// The places of a host's ranks, when all are sorted by host.
    pub(crate) fn places(&self, host: usize) -> Range<usize> {
        match &self.hosts {
            &Hosts::Blocks { each, missing, size } => {
                (host * each).saturating_sub(missing)..size.min((host + 1) * each - missing)
            }
            Hosts::Listed(hosts) => hosts.starts[host]..hosts.starts[host + 1],
        }
    }

    /// The rank at a place.
    pub(crate) fn sorted(&self, place: usize) -> usize {
        if let Hosts::Listed(hosts) = &self.hosts { hosts.sorted[place] as usize } else { place }
    }

    /// The lowest rank of a host, except that `root` stands for its own.
    pub(crate) fn leader(&self, host: usize, root: usize) -> usize {
        if self.host_of(root) == host { root } else { self.sorted(self.places(host).start) }
    }

    /// A rank's place among those of this host, if it is here.
    pub fn local_index(&self, rank: usize) -> Option<usize> {
        match &self.hosts {
            Hosts::Blocks { .. } => self.local.contains(&rank).then(|| rank - self.local.start),
            Hosts::Listed(hosts) => hosts.sorted[self.local.clone()].binary_search(&(rank as u32)).ok(),
        }
    }

    /// The rank that is `index`th on this host.
    pub(crate) fn local(&self, index: usize) -> usize {
        self.sorted(self.local.start + index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_say_what_a_list_says() {
        for (ranks, each) in [(0..12, 4), (3..13, 4), (5..7, 4), (2..9, 1)] {
            for rank in 0..ranks.len() {
                let facts = |it: Placement| {
                    let hosts: Vec<_> = (0..ranks.len()).map(|rank| (it.host_of(rank), it.local_index(rank))).collect();
                    (hosts, (0..it.hosts()).map(|host| it.places(host)).collect::<Vec<_>>(), it.local, it.local_rank)
                };
                let listed = Placement::new(ranks.clone().map(|rank| (rank / each) as u64), rank, false);
                assert_eq!(facts(Placement::in_blocks(ranks.clone(), each, rank, false)), facts(listed));
            }
        }
    }
}
