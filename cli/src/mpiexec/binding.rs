//! Decides which processors each rank may run on. Only those in our own affinity mask are handed out.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use railmpi_runtime::host::parse_cpu_list;
use rustix::thread::CpuSet;

use super::options::count;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Thread,
    Core,
    Numa,
    Socket,
    /// The whole host, which as a binding means none.
    Host,
}

impl Unit {
    /// Qualifiers such as `:overload-allowed` are always in force.
    pub fn parse(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().split(':').next().unwrap_or_default() {
            "hwthread" => Self::Thread,
            "core" | "slot" | "l1cache" | "l2cache" | "" => Self::Core,
            "numa" | "l3cache" => Self::Numa,
            "socket" | "package" => Self::Socket,
            "none" | "node" | "board" => Self::Host,
            other => bail!("expected none, hwthread, core, numa, socket or node, but found \"{other}\""),
        })
    }

    /// What the kernel calls the unit of this sort that holds `cpu`.
    pub fn of(self, cpu: usize) -> usize {
        let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
        let first = |file| {
            parse_cpu_list(&std::fs::read_to_string(format!("{folder}/topology/{file}")).ok()?)?.first().copied()
        };
        let node = |entry: std::fs::DirEntry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok();
        match self {
            Self::Thread => cpu,
            Self::Core => first("thread_siblings_list").unwrap_or(cpu),
            Self::Numa => std::fs::read_dir(&folder).into_iter().flatten().flatten().find_map(node).unwrap_or(0),
            Self::Socket => first("physical_package_id").unwrap_or(0),
            Self::Host => 0,
        }
    }
}

#[derive(Debug, Default)]
pub struct Policy {
    pub bind_to: Option<Unit>,
    pub map_by: Option<Unit>,
    /// Ranks on each unit of `map_by` before the next is used.
    pub per_unit: Option<u32>,
    /// Cores for each rank.
    pub width: Option<u32>,
    pub hardware_threads: bool,
}

impl Policy {
    /// Takes in a value of `--map-by`, and returns the ranks per host if it gives them.
    pub fn map(&mut self, text: &str) -> Result<Option<u32>> {
        let lower = text.to_ascii_lowercase();
        let mut words = lower.split([':', ',']).peekable();
        if words.next_if_eq(&"ppr").is_some() {
            self.per_unit = Some(count(words.next().unwrap_or_default())?);
        }
        self.map_by = Some(Unit::parse(words.next().unwrap_or_default())?);
        for word in words {
            match word.split_once('=').unwrap_or((word, "")) {
                ("pe", width) => self.width = Some(count(width)?),
                ("hwtcpus", _) => self.hardware_threads = true,
                ("oversubscribe" | "nooversubscribe" | "span" | "corecpus", _) => {}
                _ => bail!("expected PE=n or OVERSUBSCRIBE, but found \"{word}\""),
            }
        }
        Ok(self.per_unit.filter(|_| self.map_by == Some(Unit::Host)))
    }

    /// The processors of each rank, or nothing if the ranks stay unbound.
    pub fn plan(
        &self,
        size: usize,
        allowed: &[usize],
        unit_of: impl Fn(Unit, usize) -> usize,
    ) -> Result<Option<Vec<Vec<usize>>>> {
        let asked = self.bind_to.is_some() || self.width.is_some();
        if self.bind_to == Some(Unit::Host) || !asked && (size > allowed.len() || size == 1) {
            return Ok(None);
        }
        let group = |unit, cpus: &[usize]| {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            cpus.iter().for_each(|cpu| groups.entry(unit_of(unit, *cpu)).or_default().push(*cpu));
            groups.into_values().collect::<Vec<_>>()
        };
        let cores_of = |cpus: &[usize]| -> Vec<_> {
            group(Unit::Socket, cpus).iter().flat_map(|socket| group(Unit::Core, socket)).collect()
        };
        let spread = self.map_by.filter(|unit| matches!(unit, Unit::Numa | Unit::Socket)).unwrap_or(Unit::Host);
        let domains = group(spread, allowed);
        let domain_of = |rank: usize| rank / self.per_unit.unwrap_or(1) as usize % domains.len();
        let mut plan = vec![Vec::new(); size];
        for (index, domain) in domains.iter().enumerate() {
            let ranks: Vec<_> = (0..size).filter(|rank| domain_of(*rank) == index).collect();
            let mut units = cores_of(domain);
            let threads = self.hardware_threads || [self.bind_to, self.map_by].contains(&Some(Unit::Thread));
            if threads || !asked && ranks.len() > units.len() {
                units = units.concat().into_iter().map(|cpu| vec![cpu]).collect();
            }
            let share = if asked { 1 } else { (units.len() / ranks.len().max(1)).max(1) };
            let width = self.width.map_or(share, |width| width as usize);
            ensure!(width <= units.len(), "PE={width} asks for more cores than the {} that are allowed", units.len());
            for (place, rank) in ranks.into_iter().enumerate() {
                plan[rank] =
                    (0..width).flat_map(|step| &units[(place * width + step) % units.len()]).copied().collect();
            }
        }
        if let Some(unit @ (Unit::Numa | Unit::Socket)) = self.bind_to {
            let groups = group(unit, allowed);
            for cpus in &mut plan {
                *cpus = groups
                    .iter()
                    .filter(|group| cpus.iter().any(|cpu| group.contains(cpu)))
                    .flatten()
                    .copied()
                    .collect();
            }
        }
        Ok(Some(plan))
    }
}

/// The processors that this process may run on.
pub fn allowed() -> Vec<usize> {
    let mask = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|cpu| mask.is_set(*cpu)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores, whose second threads are processors 4 to 7.
    fn plan(size: usize, map_by: &str, bind_to: Option<Unit>) -> Option<Vec<Vec<usize>>> {
        let mut policy = Policy { bind_to, ..Policy::default() };
        policy.map(map_by).unwrap();
        let unit_of = |unit, cpu| match unit {
            Unit::Core => cpu % 4,
            Unit::Socket => cpu % 4 / 2,
            _ => 0,
        };
        policy.plan(size, &Vec::from_iter(0..8), unit_of).unwrap()
    }

    #[test]
    fn ranks_get_equal_shares_while_there_are_enough() {
        assert_eq!(plan(2, "core", None).unwrap(), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(plan(5, "core", None).unwrap(), [[0], [4], [1], [5], [2]]);
        assert_eq!(plan(9, "core", None), None);
    }

    #[test]
    fn mapping_chooses_the_place_and_binding_its_extent() {
        assert_eq!(plan(3, "socket", Some(Unit::Core)).unwrap(), [[0, 4], [2, 6], [1, 5]]);
        assert_eq!(plan(2, "core", Some(Unit::Socket)).unwrap(), [[0, 1, 4, 5], [0, 1, 4, 5]]);
        assert_eq!(plan(1, "slot:PE=2", None).unwrap(), [[0, 4, 1, 5]]);
    }
}
