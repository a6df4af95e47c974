//! Which host each rank is on, as runs of neighbouring ranks in a pattern that repeats.

use std::collections::HashMap;

/// The hosts of a job, numbered from zero in the order of their lowest ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts {
    /// The rank after each run, and the run's host.
    runs: Vec<(u32, u32)>,
    ranks: Vec<u32>,
}

impl Hosts {
    /// `size` ranks on one host.
    pub fn single(size: u32) -> Self {
        Self { runs: vec![(size.max(1), 0)], ranks: vec![size] }
    }

    /// From any label of each rank's host, in the order of the ranks.
    pub fn from_labels(labels: impl IntoIterator<Item = u32>) -> Self {
        Self::from_runs(labels.into_iter().map(|label| (label, 1)), u32::MAX)
    }

    /// From labels and how many neighbouring ranks have each, up to `size` ranks.
    fn from_runs(runs: impl Iterator<Item = (u32, u32)>, size: u32) -> Self {
        let (mut hosts, mut numbers, mut end) = (Self { runs: Vec::new(), ranks: Vec::new() }, HashMap::new(), 0);
        for (label, ranks) in runs {
            let ranks = ranks.min(size - end);
            if ranks == 0 {
                break;
            }
            let host = *numbers.entry(label).or_insert_with(|| {
                hosts.ranks.push(0);
                hosts.ranks.len() as u32 - 1
            });
            end += ranks;
            hosts.ranks[host as usize] += ranks;
            hosts.runs.pop_if(|(_, last)| *last == host);
            hosts.runs.push((end, host));
        }
        if hosts.runs.is_empty() { Self::single(0) } else { hosts }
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
        let ranks = Self::from_runs(pattern.clone().cycle(), size).ranks;
        Some(Self { ranks, ..Self::from_runs(pattern, size) })
    }

    /// The host of a rank of the job.
    pub fn host_of(&self, rank: u32) -> u32 {
        let rank = rank % self.runs[self.runs.len() - 1].0;
        self.runs[self.runs.partition_point(|(end, _)| *end <= rank)].1
    }

    /// The number of hosts.
    pub fn count(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// The number of ranks on a host.
    pub fn ranks_on(&self, host: u32) -> u32 {
        self.ranks.get(host as usize).copied().unwrap_or(0)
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
