//! Decides which processors each rank of a host may run on. Only those in our own affinity mask are handed out.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use railmpi_runtime::host::parse_cpu_list;
use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

use super::text::numbers;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unit {
    Thread,
    Core,
    /// The cores that share a level 3 cache.
    Cache,
    Numa,
    Socket,
    /// The whole host, which as a binding means none.
    Host,
}

impl Unit {
    const ALL: [Self; 6] = [Self::Thread, Self::Core, Self::Cache, Self::Numa, Self::Socket, Self::Host];

    pub fn parse(word: &str) -> Result<Self> {
        Ok(match word {
            "hwthread" | "hwthreads" | "thread" => Self::Thread,
            "core" | "cores" | "slot" | "l1cache" | "l2cache" | "rr" | "" => Self::Core,
            "l3cache" => Self::Cache,
            "numa" => Self::Numa,
            "socket" | "sockets" | "package" => Self::Socket,
            "none" | "node" | "board" | "machine" => Self::Host,
            other => bail!("expected none, hwthread, core, l3cache, numa, socket or node, but found \"{other}\""),
        })
    }

    fn holds_cores(self) -> bool {
        matches!(self, Self::Cache | Self::Numa | Self::Socket)
    }

    /// What the kernel calls the unit of this sort that holds `cpu`.
    fn of(self, cpu: usize) -> usize {
        let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
        let first = |file| parse_cpu_list(&std::fs::read_to_string(format!("{folder}/{file}")).ok()?)?.first().copied();
        let node = |entry: std::fs::DirEntry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok();
        match self {
            Self::Thread => cpu,
            Self::Core => first("topology/thread_siblings_list").unwrap_or(cpu),
            Self::Cache => first("cache/index3/shared_cpu_list").unwrap_or_else(|| Self::Numa.of(cpu)),
            Self::Numa => std::fs::read_dir(&folder).into_iter().flatten().flatten().find_map(node).unwrap_or(0),
            Self::Socket => first("topology/physical_package_id").unwrap_or(0),
            Self::Host => 0,
        }
    }
}

/// How many units of each sort a host has.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Shape([u32; 6]);

impl Shape {
    /// What is not known counts as one.
    pub fn count(self, unit: Unit) -> u32 {
        self.0[unit as usize].max(1)
    }
}

/// The processors that this process may run on, and the units that they belong to.
pub struct Topology {
    pub allowed: Vec<usize>,
    unit_of: fn(Unit, usize) -> usize,
    known: std::cell::RefCell<HashMap<(Unit, usize), usize>>,
}

impl Topology {
    pub fn of_this_host() -> Self {
        let mask = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        let allowed = (0..CpuSet::MAX_CPU).filter(|cpu| mask.is_set(*cpu)).collect();
        Self { allowed, unit_of: Unit::of, known: Default::default() }
    }

    pub fn shape(&self) -> Shape {
        Shape(Unit::ALL.map(|unit| self.group(unit, &self.allowed).len() as u32))
    }

    fn group(&self, unit: Unit, cpus: &[usize]) -> Vec<Vec<usize>> {
        let (mut groups, mut known) = (BTreeMap::<_, Vec<_>>::new(), self.known.borrow_mut());
        for &cpu in cpus {
            groups.entry(*known.entry((unit, cpu)).or_insert_with(|| (self.unit_of)(unit, cpu))).or_default().push(cpu);
        }
        groups.into_values().collect()
    }

    /// The cores, or with [`Unit::Thread`] their threads, in the order in which Open MPI numbers them.
    fn numbered(&self, unit: Unit, cpus: &[usize]) -> Vec<Vec<usize>> {
        let sockets = self.group(Unit::Socket, cpus);
        let cores = sockets.iter().flat_map(|socket| self.group(Unit::Core, socket));
        if unit == Unit::Thread { cores.flatten().map(|cpu| vec![cpu]).collect() } else { cores.collect() }
    }
}

fn pick(units: &[Vec<usize>], number: usize, sort: &str) -> Result<Vec<usize>> {
    let missing = || format!("there is no {sort} {number}: the {} that may be used count from 0", units.len());
    units.get(number).cloned().with_context(missing)
}

/// The cores of one rank in a rank file: `0-1,4`, or by sockets `0:*;1:0-1`. No list of cores means all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot(Vec<(Option<usize>, Vec<usize>)>);

impl Slot {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parts = Vec::new();
        for group in text.split(';').filter(|group| !group.trim().is_empty()) {
            let mut socket = None;
            for item in group.split(',').map(str::trim) {
                let (sockets, cores) = item.split_once(':').unwrap_or(("", item));
                let cores = if cores.trim() == "*" { Vec::new() } else { numbers(cores.trim_start_matches('c'))? };
                if sockets.is_empty() {
                    parts.push((socket, cores));
                    continue;
                }
                for number in numbers(sockets.trim_start_matches('s'))? {
                    socket = Some(number);
                    parts.push((socket, cores.clone()));
                }
            }
        }
        ensure!(!parts.is_empty(), "slot= names no core");
        Ok(Self(parts))
    }

    pub fn processors(&self, policy: &Policy, topology: &Topology) -> Result<Vec<usize>> {
        let mut cpus = Vec::new();
        for (socket, cores) in &self.0 {
            let sockets = topology.group(Unit::Socket, &topology.allowed);
            let within = socket.map_or(Ok(topology.allowed.clone()), |socket| pick(&sockets, socket, "socket"))?;
            let units = topology.numbered(policy.grain(), &within);
            cpus.extend(within.iter().filter(|_| cores.is_empty()));
            for core in cores {
                cpus.extend(pick(&units, *core, "core")?);
            }
        }
        Ok(cpus)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    pub bind_to: Option<Unit>,
    pub map_by: Option<Unit>,
    /// Ranks on each unit of `map_by` before the next is used.
    pub per_unit: Option<u32>,
    /// Cores for each rank.
    pub width: Option<u32>,
    pub hardware_threads: bool,
    /// Whether the ranks of one unit of `map_by` get neighbouring numbers.
    pub fills_units: bool,
    /// The only cores to use, by Open MPI's numbers.
    pub cores: Vec<usize>,
    /// The processors of each rank of a host in turn, by the kernel's numbers.
    pub pins: Vec<Vec<usize>>,
}

impl Policy {
    /// What one rank gets at least.
    pub fn grain(&self) -> Unit {
        let threads = self.hardware_threads || [self.bind_to, self.map_by].contains(&Some(Unit::Thread));
        if threads { Unit::Thread } else { Unit::Core }
    }

    /// The processors of each of a host's ranks, or nothing if they stay unbound.
    pub fn plan(&self, size: usize, topology: &Topology) -> Result<Option<Vec<Vec<usize>>>> {
        if !self.pins.is_empty() {
            let plan: Vec<_> = self.pins.iter().cycle().take(size).cloned().collect();
            if let Some(cpu) = plan.iter().flatten().find(|cpu| !topology.allowed.contains(cpu)) {
                bail!("processor {cpu} is not among those that may be used, {:?}", topology.allowed);
            }
            return Ok(Some(plan));
        }
        if self.cores.is_empty() {
            return self.share(size, &topology.allowed, topology);
        }
        let units = topology.numbered(self.grain(), &topology.allowed);
        let listed = self.cores.iter().map(|core| pick(&units, *core, "core")).collect::<Result<Vec<_>>>()?;
        if self.bind_to == Some(self.grain()) && self.width.is_none() {
            return Ok(Some(listed.into_iter().cycle().take(size).collect()));
        }
        let allowed = listed.concat();
        Ok(self.share(size, &allowed, topology)?.or_else(|| Some(vec![allowed; size])))
    }

    fn share(&self, size: usize, allowed: &[usize], topology: &Topology) -> Result<Option<Vec<Vec<usize>>>> {
        let spread = self.map_by.filter(|unit| unit.holds_cores());
        let asked = self.bind_to.is_some() || self.width.is_some();
        let is_placed = asked || spread.is_some();
        if self.bind_to == Some(Unit::Host) || !is_placed && (size > allowed.len() || size == 1) {
            return Ok(None);
        }
        let domains = topology.group(spread.unwrap_or(Unit::Host), allowed);
        let domain_of = |rank: usize| rank / self.per_unit.unwrap_or(1).max(1) as usize % domains.len();
        let (mut plan, mut next) = (vec![Vec::new(); size], 0);
        for (index, domain) in domains.iter().enumerate() {
            let mut ranks: Vec<_> = (0..size).filter(|rank| domain_of(*rank) == index).collect();
            if self.fills_units {
                ranks = (next..next + ranks.len()).collect();
                next += ranks.len();
            }
            let mut units = topology.numbered(self.grain(), domain);
            if !asked && ranks.len() > units.len() {
                let fits = ranks.len() <= domain.len();
                units = if fits { topology.numbered(Unit::Thread, domain) } else { vec![domain.clone()] };
            }
            let share = if asked { 1 } else { (units.len() / ranks.len().max(1)).max(1) };
            let width = self.width.map_or(share, |width| width as usize);
            ensure!(width <= units.len(), "PE={width} asks for more cores than the {} that are allowed", units.len());
            for (place, rank) in ranks.into_iter().enumerate() {
                plan[rank] =
                    (0..width).flat_map(|step| &units[(place * width + step) % units.len()]).copied().collect();
            }
        }
        if let Some(unit) = self.bind_to.filter(|unit| unit.holds_cores()) {
            let groups = topology.group(unit, allowed);
            for cpus in &mut plan {
                let touched = groups.iter().filter(|group| cpus.iter().any(|cpu| group.contains(cpu)));
                *cpus = touched.flatten().copied().collect();
            }
        }
        Ok(Some(plan))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mpiexec::options::{self, Request};

    /// Two sockets of two cores, whose second threads are processors 4 to 7.
    fn topology() -> Topology {
        let unit_of = |unit, cpu| match unit {
            Unit::Core => cpu % 4,
            Unit::Socket => cpu % 4 / 2,
            _ => 0,
        };
        Topology { allowed: Vec::from_iter(0..8), unit_of, known: Default::default() }
    }

    fn plan(size: usize, flags: &str) -> Option<Vec<Vec<usize>>> {
        let Ok(Request::Run(_, programs)) = options::parse(flags.split(' ').chain(["app"]).map(Into::into)) else {
            panic!("{flags} is refused")
        };
        programs[0].app.binding.plan(size, &topology()).unwrap()
    }

    #[test]
    fn ranks_get_equal_shares_while_there_are_enough() {
        assert_eq!(plan(2, "--map-by core").unwrap(), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(plan(5, "--map-by core").unwrap(), [[0], [4], [1], [5], [2]]);
        assert_eq!(plan(9, "--map-by core"), None);
    }

    #[test]
    fn mapping_chooses_the_place_and_binding_its_extent() {
        assert_eq!(plan(3, "--map-by socket --bind-to core").unwrap(), [[0, 4], [2, 6], [1, 5]]);
        assert_eq!(plan(3, "--map-by socket --bind-to core --rank-by core").unwrap(), [[0, 4], [1, 5], [2, 6]]);
        assert_eq!(plan(2, "--map-by core --bind-to socket").unwrap(), [[0, 1, 4, 5], [0, 1, 4, 5]]);
        assert_eq!(plan(1, "--map-by slot:PE=2").unwrap(), [[0, 4, 1, 5]]);
        assert_eq!(plan(1, "-bind-to core:2").unwrap(), [[0, 4, 1, 5]]);
        assert_eq!(plan(2, "--npersocket 1").unwrap(), [[0, 1, 4, 5], [2, 3, 6, 7]]);
    }

    #[test]
    fn lists_of_processors_are_obeyed_in_each_spelling() {
        assert_eq!(plan(2, "--cpu-set 2,3").unwrap(), [[2, 6], [3, 7]]);
        assert_eq!(plan(1, "--cpu-list 3 --bind-to none").unwrap(), [[3, 7]]);
        assert_eq!(plan(2, "--cpu-list 3,0 --bind-to cpu-list:ordered").unwrap(), [[3, 7], [0, 4]]);
        assert_eq!(plan(2, "--map-by pe-list=3,0:ordered").unwrap(), [[3, 7], [0, 4]]);
        assert_eq!(plan(2, "-bind-to user:5+1,2+3").unwrap(), [[5, 1], [2, 3]]);
        assert_eq!(plan(3, "-genv I_MPI_PIN_PROCESSOR_LIST 6,2").unwrap(), [[6], [2], [6]]);
    }

    #[test]
    fn a_slot_counts_cores_within_its_socket() {
        let cpus = |text| Slot::parse(text).unwrap().processors(&Policy::default(), &topology());
        assert_eq!(cpus("1:0").unwrap(), [2, 6]);
        assert_eq!(cpus("0,3").unwrap(), [0, 4, 3, 7]);
        assert_eq!(cpus("0:*;1:1").unwrap(), [0, 1, 4, 5, 3, 7]);
        assert!(cpus("1:2").unwrap_err().to_string().contains("no core 2"));
    }
}
