//! Which host each rank is on, as runs of neighbouring ranks in a pattern that repeats.

use std::collections::HashMap;

/// The hosts of a job, numbered from zero in the order of their lowest ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts(Form);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    /// So many neighbouring ranks on each host, and the rest on the last.
    Blocks {
        each: u32,
        size: u32,
    },
    Runs(Runs),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Runs {
    /// The rank after each run, and the run's host.
    ends: Vec<(u32, u32)>,
    ranks: Vec<u32>,
}

impl Runs {
    /// From labels and how many neighbouring ranks have each, up to `size` ranks.
    fn new(labelled: impl Iterator<Item = (u32, u32)>, size: u32) -> Self {
        let (mut runs, mut numbers, mut end) = (Self::default(), HashMap::new(), 0);
        for (label, ranks) in labelled {
            let ranks = ranks.min(size - end);
            if ranks == 0 {
                break;
            }
            let host = *numbers.entry(label).or_insert_with(|| {
                runs.ranks.push(0);
                runs.ranks.len() as u32 - 1
            });
            end += ranks;
            runs.ranks[host as usize] += ranks;
            runs.ends.pop_if(|(_, last)| *last == host);
            runs.ends.push((end, host));
        }
        runs
    }
}

impl From<Runs> for Hosts {
    fn from(runs: Runs) -> Self {
        let size = runs.ranks.iter().sum();
        let [each, .., last] = runs.ranks[..] else { return Self::single(size) };
        let is_even = runs.ranks[..runs.ranks.len() - 1].iter().all(|&ranks| ranks == each) && last <= each;
        let is_whole = runs.ends.len() == runs.ranks.len() && runs.ends.last().is_some_and(|&(end, _)| end == size);
        Self(if is_even && is_whole { Form::Blocks { each, size } } else { Form::Runs(runs) })
    }
}

impl Hosts {
    /// `size` ranks on one host.
    pub fn single(size: u32) -> Self {
        Self(Form::Blocks { each: size.max(1), size })
    }

    /// From any label of each rank's host, in the order of the ranks.
    pub fn from_labels(labels: impl IntoIterator<Item = u32>) -> Self {
        Runs::new(labels.into_iter().map(|label| (label, 1)), u32::MAX).into()
    }

    /// Reads PMI's `(vector,(first host,hosts,ranks on each),...)`, which repeats if it is shorter than the job.
    pub fn from_mapping(text: &str, size: u32) -> Option<Self> {
        let words = text.trim().strip_prefix("(vector")?.split(['(', ')', ',', ' ']).filter(|word| !word.is_empty());
        let numbers = words.map(|word| word.parse().ok()).collect::<Option<Vec<u32>>>()?;
        let (blocks @ [_, ..], []) = numbers.as_chunks() else { return None };
        if blocks.iter().any(|&[first, count, each]| count == 0 || each == 0 || first.checked_add(count).is_none()) {
            return None;
        }
        let pattern = blocks.iter().flat_map(|&[first, count, each]| (first..first + count).map(move |it| (it, each)));
        let ranks = Runs::new(pattern.clone().cycle(), size).ranks;
        Some(Runs { ranks, ..Runs::new(pattern, size) }.into())
    }

    /// The host of a rank of the job.
    pub fn host_of(&self, rank: u32) -> u32 {
        match &self.0 {
            Form::Blocks { each, .. } => rank / each,
            Form::Runs(Runs { ends, .. }) => {
                let rank = rank % ends[ends.len() - 1].0;
                ends[ends.partition_point(|(end, _)| *end <= rank)].1
            }
        }
    }

    /// A rank's place among those of its host.
    pub fn local_rank(&self, rank: u32) -> u32 {
        let count = || (0..rank).filter(|&other| self.host_of(other) == self.host_of(rank)).count() as u32;
        self.block_size().map_or_else(count, |each| rank % each)
    }

    /// How many neighbouring ranks each host but the last has, if that is how they lie.
    pub fn block_size(&self) -> Option<u32> {
        if let Form::Blocks { each, .. } = self.0 { Some(each) } else { None }
    }

    /// The number of hosts.
    pub fn count(&self) -> u32 {
        match &self.0 {
            Form::Blocks { each, size } => size.div_ceil(*each).max(1),
            Form::Runs(runs) => runs.ranks.len() as u32,
        }
    }

    /// The number of ranks on a host.
    pub fn ranks_on(&self, host: u32) -> u32 {
        match &self.0 {
            Form::Blocks { each, size } => size.saturating_sub(host.saturating_mul(*each)).min(*each),
            Form::Runs(runs) => runs.ranks.get(host as usize).copied().unwrap_or(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_mapping_repeats() {
        let hosts = Hosts::from_mapping("(vector,(4,2,2),(0,1,1))", 8).unwrap();
        assert_eq!((0..8).map(|rank| hosts.host_of(rank)).collect::<Vec<_>>(), [0, 0, 1, 1, 2, 0, 0, 1]);
        assert_eq!((hosts.count(), hosts.ranks_on(0), hosts.ranks_on(1)), (3, 4, 3));
    }

    #[test]
    fn only_even_blocks_that_do_not_repeat_are_blocks() {
        let hosts = Hosts::from_mapping("(vector,(0,3,4))", 10).unwrap();
        assert_eq!((hosts.block_size(), hosts.count(), hosts.ranks_on(2), hosts.local_rank(9)), (Some(4), 3, 2, 1));
        let hosts = Hosts::from_mapping("(vector,(0,2,1))", 8).unwrap();
        assert_eq!((hosts.block_size(), hosts.count(), hosts.ranks_on(1), hosts.local_rank(5)), (None, 2, 4, 2));
    }

    #[test]
    fn hosts_without_ranks_do_not_count() {
        assert_eq!(Hosts::from_mapping("(vector,(0,9,4))", 3), Some(Hosts::single(3)));
    }

    #[test]
    fn a_malformed_mapping_is_none() {
        for text in ["", "(vector)", "(vector,(0,1))", "(vector,(0,0,1))", "(vector,(4294967295,2,1))"] {
            assert_eq!(Hosts::from_mapping(text, 4), None);
        }
    }
}
