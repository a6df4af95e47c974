//! Which ranks share a host. Hosts are numbered in the order of their lowest ranks.

use std::collections::HashMap;
use std::ops::Range;

/// The placement of a communicator's ranks, as seen from one of them.
#[derive(Clone, Debug)]
pub struct Placement {
    oversubscribed: bool,
    /// The places of this host's ranks, when all ranks are sorted by host.
    local: Range<usize>,
    local_rank: usize,
    /// `None` if there is only one.
    hosts: Option<Box<Hosts>>,
}

#[derive(Clone, Debug)]
struct Hosts {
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
        let hosts = Hosts { consecutive: of_rank.is_sorted(), of_rank, sorted, starts };
        Self { oversubscribed, local, local_rank, hosts: Some(Box::new(hosts)) }
    }

    /// All ranks on one host, in constant memory.
    pub fn one_host(size: usize, rank: usize, oversubscribed: bool) -> Self {
        Self { oversubscribed, local: 0..size, local_rank: rank, hosts: None }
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
        self.hosts.as_ref().map_or(1, |hosts| hosts.starts.len() - 1)
    }

    /// So many ranks, or all, taken from the hosts in turns.
    pub fn spread(&self, count: usize) -> Vec<usize> {
        let nth_of_each = |nth| (0..self.hosts()).filter_map(move |host| self.places(host).nth(nth));
        (0..count).flat_map(nth_of_each).take(count).map(|place| self.sorted(place)).collect()
    }

    /// Whether each host holds one range of ranks, so that working by host keeps the order of operands.
    #[inline]
    pub(crate) fn is_consecutive(&self) -> bool {
        self.hosts.as_ref().is_none_or(|hosts| hosts.consecutive)
    }

    pub(crate) fn host_of(&self, rank: usize) -> usize {
        self.hosts.as_ref().map_or(0, |hosts| hosts.of_rank[rank] as usize)
    }

    /// The places of a host's ranks, when all are sorted by host.
    pub(crate) fn places(&self, host: usize) -> Range<usize> {
        self.hosts.as_ref().map_or(self.local.clone(), |hosts| hosts.starts[host]..hosts.starts[host + 1])
    }

    /// The rank at a place.
    pub(crate) fn sorted(&self, place: usize) -> usize {
        self.hosts.as_ref().map_or(place, |hosts| hosts.sorted[place] as usize)
    }

    /// The rank that is `index`th on this host.
    pub(crate) fn local(&self, index: usize) -> usize {
        self.sorted(self.local.start + index)
    }
}
