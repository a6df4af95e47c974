//! What this process can learn about its host: its name, cores and memory nodes.

use std::fs;
use std::path::Path;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::variables::{CORES, parsed};

/// The host's name.
pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn told_cores() -> Option<(u32, u32)> {
    let text = parsed::<String>(CORES)?;
    let (total, share) = text.split_once(',')?;
    Some((total.parse().ok()?, share.parse().ok()?))
}

/// The cores that our `mpiexec` had for the job on this host. Unlike [`usable_cores`], all ranks here get the same.
pub fn cores_at_launch() -> Option<u32> {
    told_cores().map(|(total, _)| total)
}

/// The cores that the job's ranks on this host may use together, by affinity masks and the cgroup's quota.
pub fn usable_cores() -> Option<u32> {
    let own = sched_getaffinity(None).ok()?.count();
    if let Some((total, share)) = told_cores() {
        // A wrapper that has changed the mask may have given all ranks the same one.
        return Some(if own == share { total } else { total.min(own) });
    }
    let together = launcher_mask().map_or(own, |mask| mask.count().max(own));
    Some(quota().map_or(together, |quota| quota.min(together)))
}

/// The mask of the nearest ancestor that is not part of this rank. Its ranks share those cores.
fn launcher_mask() -> Option<CpuSet> {
    let in_a_rank = |pid: &str| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let marks = ["PMI_RANK=", "PMI_ID=", "PMIX_RANK="];
        environment.split(|byte| *byte == 0).any(|entry| marks.iter().any(|mark| entry.starts_with(mark.as_bytes())))
    };
    let mut pid = String::from("self");
    while in_a_rank(&pid) {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        pid = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned();
    }
    sched_getaffinity(Some(Pid::from_raw(pid.parse().ok()?)?)).ok()
}

/// The whole cores that the cgroup's processor quota is worth, if there is one.
pub fn quota() -> Option<u32> {
    quota_under(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

fn quota_under(root: &Path, membership: &str) -> Option<u32> {
    let of_group = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, files): (_, &[_]) = match controllers {
            "" => (root.to_owned(), &["cpu.max"]),
            _ if controllers.split(',').any(|name| name == "cpu") => {
                (root.join("cpu"), &["cpu.cfs_quota_us", "cpu.cfs_period_us"])
            }
            _ => return None,
        };
        let of_level = |level: &Path| {
            let texts = files.iter().map(|file| fs::read_to_string(mount.join(level).join(file)).ok());
            let text = texts.collect::<Option<Vec<_>>>()?.join(" ");
            let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
            u32::try_from(numbers.next()??.checked_div(numbers.next()??)?.max(1)).ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(of_level).min()
    };
    membership.lines().filter_map(of_group).min()
}

/// Reads the kernel's notation for a set of processors, such as `0-3,8`.
pub fn parse_cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for part in text.trim().split(',').filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok().filter(|last| *last < 1 << 16)?);
    }
    Some(cpus)
}

/// The NUMA node that has all the cores this process may run on, if there is one.
pub fn numa_node() -> Option<u32> {
    let mask = sched_getaffinity(None).ok()?;
    fs::read_dir("/sys/devices/system/node").ok()?.flatten().find_map(|entry| {
        let node = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
        let cpus = parse_cpu_list(&fs::read_to_string(entry.path().join("cpulist")).ok()?)?;
        let ours = cpus.into_iter().filter(|cpu| *cpu < CpuSet::MAX_CPU && mask.is_set(*cpu));
        (ours.count() == mask.count() as usize).then_some(node)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_quota_on_the_way_to_the_root_counts() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("job/step")).unwrap();
        fs::write(root.path().join("job/step/cpu.max"), "max 100000\n").unwrap();
        assert_eq!(quota_under(root.path(), "0::/job/step\n"), None);
        fs::write(root.path().join("cpu.max"), "800000 100000\n").unwrap();
        fs::write(root.path().join("job/cpu.max"), "250000 100000\n").unwrap();
        assert_eq!(quota_under(root.path(), "0::/job/step\n"), Some(2));
    }

    #[test]
    fn cpu_lists_have_ranges() {
        assert_eq!(parse_cpu_list("0-2,8\n"), Some(vec![0, 1, 2, 8]));
    }
}
