//! Puts ranks on hosts, and says in a few numbers where they are.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::mpiexec::protocol::AgentId;
use crate::mpiexec::text::MOST;

/// The order in which the slots of the hosts are taken, or their ranks numbered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Walk {
    /// All of one host, and then the next.
    #[default]
    Slots,
    /// One of each host in turn.
    Hosts,
    /// One for each entry of the list, in which a host may come again.
    Entries,
}

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub walk: Walk,
    /// The ranks on each host, in place of its slots.
    pub per_host: Option<u32>,
    pub rank_by: Option<Walk>,
    pub avoids_this_host: bool,
    pub refuses_oversubscription: bool,
}

/// A host by its index, and the ranks that it takes before any host is oversubscribed.
#[derive(Clone, Copy)]
pub struct Seat {
    pub host: usize,
    pub slots: u32,
}

impl Mapping {
    /// The host of each of `count` ranks. `busy` has the ranks that each host runs, and gains these.
    pub fn place(&self, count: usize, seats: &[Seat], busy: &mut HashMap<usize, u32>) -> Result<Vec<usize>> {
        ensure!(!seats.is_empty(), "no host is left for the job");
        let mut hosts = Vec::with_capacity(count);
        if self.walk == Walk::Entries {
            hosts.extend(seats.iter().map(|seat| seat.host).cycle().take(count));
            hosts.iter().for_each(|host| *busy.entry(*host).or_default() += 1);
        }
        // Each round offers all slots once more.
        let mut round = seats.iter().map(|seat| busy.get(&seat.host).unwrap_or(&0) / seat.slots).min().unwrap_or(0);
        while hosts.len() < count {
            round += 1;
            let lacking = count - hosts.len();
            ensure!(round == 1 || !self.refuses_oversubscription, "there are too few slots: {lacking} more are needed");
            let mut open = seats.to_vec();
            while !open.is_empty() && hosts.len() < count {
                open.retain(|seat| {
                    let room = seat.slots.saturating_mul(round).saturating_sub(*busy.get(&seat.host).unwrap_or(&0));
                    let share = if self.walk == Walk::Hosts { room.min(1) } else { room };
                    let taken = (share as usize).min(count - hosts.len());
                    if taken > 0 {
                        hosts.extend(std::iter::repeat_n(seat.host, taken));
                        *busy.entry(seat.host).or_default() += taken as u32;
                    }
                    room as usize > taken
                });
            }
        }
        Ok(self.renumber(hosts))
    }

    fn renumber(&self, hosts: Vec<usize>) -> Vec<usize> {
        let Some(walk) = self.rank_by else { return hosts };
        let mut seen = HashMap::new();
        let mut keyed = Vec::from_iter(hosts.into_iter().map(|host| {
            let next = seen.len();
            let (order, ranks) = seen.entry(host).or_insert((next, 0));
            *ranks += 1;
            (if walk == Walk::Hosts { *ranks } else { 0 }, *order, host)
        }));
        keyed.sort_unstable();
        keyed.into_iter().map(|(.., host)| host).collect()
    }
}

/// `each` ranks on every one of `agents` agents, from `first` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Block {
    first: u32,
    agents: u32,
    each: u32,
}

/// The agent of each rank of a job. A regular placement takes a few bytes, however large it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Block>", into = "Vec<Block>")]
pub struct Map(Vec<Block>);

impl TryFrom<Vec<Block>> for Map {
    type Error = &'static str;

    fn try_from(blocks: Vec<Block>) -> Result<Self, Self::Error> {
        let is_sound = |block: &Block| block.first < MOST && block.agents > 0 && block.each > 0;
        let size = blocks.iter().map(|block| u128::from(block.agents) * u128::from(block.each)).sum::<u128>();
        let is_sound = blocks.iter().all(is_sound) && size <= MOST.into();
        if is_sound { Ok(Self(blocks)) } else { Err("a map of ranks is out of bounds") }
    }
}

impl From<Map> for Vec<Block> {
    fn from(map: Map) -> Self {
        map.0
    }
}

impl Map {
    pub fn new(agents: &[AgentId]) -> Self {
        let mut blocks = Vec::<Block>::new();
        for run in agents.chunk_by(|a, b| a == b) {
            let (agent, each) = (run[0].0, run.len() as u32);
            match blocks.last_mut() {
                Some(last) if last.each == each && last.first + last.agents == agent => last.agents += 1,
                _ => blocks.push(Block { first: agent, agents: 1, each }),
            }
        }
        Self(blocks)
    }

    pub fn size(&self) -> u32 {
        self.0.iter().map(|block| block.agents * block.each).sum()
    }

    /// Neighbouring ranks that share an agent, in the order of the ranks.
    pub fn runs(&self) -> impl Iterator<Item = (AgentId, std::ops::Range<u32>)> {
        let runs = self.0.iter().flat_map(|it| (it.first..it.first + it.agents).map(|agent| (agent, it.each)));
        runs.scan(0, |next, (agent, each)| Some((AgentId(agent), std::mem::replace(next, *next + each)..*next)))
    }

    pub fn ranks_on(&self, agent: AgentId) -> Vec<u32> {
        self.runs().filter(|(owner, _)| *owner == agent).flat_map(|(_, ranks)| ranks).collect()
    }

    /// The value of `PMI_process_mapping`.
    pub fn to_pmi(&self) -> String {
        let blocks = self.0.iter().map(|block| format!(",({},{},{})", block.first, block.agents, block.each));
        format!("(vector{})", blocks.collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEATS: [Seat; 2] = [Seat { host: 0, slots: 3 }, Seat { host: 1, slots: 1 }];

    #[test]
    fn slots_are_filled_before_any_host_is_oversubscribed() {
        let place = |mapping: Mapping, count| mapping.place(count, &SEATS, &mut HashMap::new());
        assert_eq!(place(Mapping::default(), 6).unwrap(), [0, 0, 0, 1, 0, 0]);
        assert_eq!(place(Mapping { walk: Walk::Hosts, ..Mapping::default() }, 6).unwrap(), [0, 1, 0, 0, 0, 1]);
        assert_eq!(place(Mapping { rank_by: Some(Walk::Hosts), ..Mapping::default() }, 4).unwrap(), [0, 1, 0, 0]);
        assert!(place(Mapping { refuses_oversubscription: true, ..Mapping::default() }, 5).is_err());
    }

    #[test]
    fn a_later_job_takes_the_free_slots_first() {
        assert_eq!(Mapping::default().place(3, &SEATS, &mut HashMap::from([(0, 2)])).unwrap(), [0, 1, 0]);
    }

    #[test]
    fn a_map_says_the_same_to_agents_and_to_ranks() {
        let map = Map::new(&[1, 1, 2, 2, 0, 1].map(AgentId));
        assert_eq!((map.size(), map.ranks_on(AgentId(1))), (6, vec![0, 1, 5]));
        assert_eq!(map.to_pmi(), "(vector,(1,2,2),(0,2,1))");
    }
}
