//! The parts of a host's hardware, and which of them this process is confined to.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::host::parse_cpu_list;

/// A sort of part. Each has the name that hwloc gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Resource {
    Machine,
    Package,
    NumaNode,
    L3Cache,
    L2Cache,
    L1Cache,
    Core,
    Thread,
}

impl Resource {
    /// From the largest to the smallest.
    pub const ALL: [Self; 8] = [
        Self::Machine,
        Self::Package,
        Self::NumaNode,
        Self::L3Cache,
        Self::L2Cache,
        Self::L1Cache,
        Self::Core,
        Self::Thread,
    ];

    /// Its name in info objects, and the others by which MPICH and Open MPI know it.
    fn names(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Machine => ("hwloc://Machine", &["machine", "host", "node"]),
            Self::Package => ("hwloc://Package", &["package", "socket"]),
            Self::NumaNode => ("hwloc://NUMANode", &["numanode", "numa"]),
            Self::L3Cache => ("hwloc://L3Cache", &["l3cache", "l3ucache", "l3"]),
            Self::L2Cache => ("hwloc://L2Cache", &["l2cache", "l2ucache", "l2"]),
            Self::L1Cache => ("hwloc://L1Cache", &["l1cache", "l1dcache", "l1"]),
            Self::Core => ("hwloc://Core", &["core"]),
            Self::Thread => ("hwloc://PU", &["pu", "hwthread"]),
        }
    }

    /// Its name in info objects.
    pub fn name(self) -> &'static str {
        self.names().0
    }

    /// Reads a name in any case, with or without `hwloc://`.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_lowercase();
        Self::ALL.into_iter().find(|resource| resource.names().1.contains(&name.trim_start_matches("hwloc://")))
    }

    /// The first processor of the one part of this sort that has all those on which this thread may run.
    pub fn confining(self) -> Option<u32> {
        let mask = sched_getaffinity(None).ok()?;
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|cpu| mask.is_set(*cpu)).collect();
        self.holding(Path::new("/sys/devices/system/cpu"), &allowed)
    }

    fn holding(self, root: &Path, allowed: &[usize]) -> Option<u32> {
        let cpu = *allowed.first()?;
        let folder = root.join(format!("cpu{cpu}"));
        let list = |file: PathBuf| parse_cpu_list(&fs::read_to_string(file).ok()?);
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let says = |file: PathBuf, word: &str| fs::read_to_string(file).is_ok_and(|text| text.trim() == word);
        let cache = |level| {
            let is_it = |it: &PathBuf| says(it.join("level"), level) && !says(it.join("type"), "Instruction");
            list(entries(&folder.join("cache")).find(is_it)?.join("shared_cpu_list"))
        };
        let cpus = match self {
            Self::Machine => return Some(0),
            Self::Package => list(folder.join("topology/core_siblings_list"))?,
            Self::NumaNode => match entries(&folder).find_map(|node| list(node.join("cpulist"))) {
                Some(cpus) => cpus,
                // A kernel without NUMA has one node.
                None => return folder.exists().then_some(0),
            },
            Self::L3Cache => cache("3")?,
            Self::L2Cache => cache("2")?,
            Self::L1Cache => cache("1")?,
            Self::Core => list(folder.join("topology/thread_siblings_list")).unwrap_or(vec![cpu]),
            Self::Thread => vec![cpu],
        };
        allowed.iter().all(|cpu| cpus.contains(cpu)).then(|| cpus[0] as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_has_the_parts_that_hold_all_its_processors() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("topology/core_siblings_list", "8-15,24-31"),
            ("topology/thread_siblings_list", "13,29"),
            ("node3/cpulist", "12-15,28-31"),
            ("cache/index0/level", "1"),
            ("cache/index0/type", "Instruction"),
            ("cache/index0/shared_cpu_list", "12-13"),
            ("cache/index1/level", "3"),
            ("cache/index1/shared_cpu_list", "12-13,28-29"),
        ];
        for (file, text) in files {
            let path = root.path().join("cpu13").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let parts = |allowed: &[usize]| Resource::ALL.map(|it| it.holding(root.path(), allowed).map_or(-1, i64::from));
        assert_eq!(parts(&[13]), [0, 8, 12, 12, -1, -1, 13, 13]);
        assert_eq!(parts(&[13, 29]), [0, 8, 12, 12, -1, -1, 13, -1]);
        assert_eq!(parts(&[13, 14]), [0, 8, 12, -1, -1, -1, -1, -1]);
        assert!(Resource::ALL.iter().all(|it| Resource::parse(it.name()) == Some(*it)));
    }
}
