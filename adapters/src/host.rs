//! The part of a survey that needs no library, since loading one takes longer than starting a job.

use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};

/// What sysfs and the process's limits show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    /// The processor's architecture, such as `x86_64`.
    pub architecture: String,
    /// The bytes that a process may pin, if they are limited.
    pub memlock: Option<u64>,
    /// For each NUMA node, its distance to each.
    pub distances: Vec<Vec<u32>>,
    /// In the order of their names.
    pub adapters: Vec<Adapter>,
}

/// One device of the class `infiniband` or `cxi`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Adapter {
    /// Such as `mlx5_0`.
    pub name: String,
    /// The kernel driver of its parent device. A software device has none.
    pub driver: String,
    /// Its parent's address on the PCI bus.
    pub pci: Option<String>,
    /// For a virtual function, the address of its physical one.
    pub physical_function: Option<String>,
    /// The node that it is attached to.
    pub numa_node: Option<u32>,
    /// Its ports.
    pub links: Vec<Link>,
}

/// The state of one port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    /// Counts from 1.
    pub port: u8,
    /// Whether it can carry traffic.
    pub active: bool,
    /// Megabytes per second, or 0 if that is unknown.
    pub bandwidth_mbs: u32,
}

/// Which library an adapter is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    /// HPE Slingshot.
    Slingshot,
    /// Amazon's Elastic Fabric Adapter.
    Efa,
    /// Cisco usNIC.
    Usnic,
    /// Omni-Path. It has verbs too, but those make a system call for each send.
    OmniPath,
    /// InfiniBand, RoCE and iWARP.
    Verbs,
}

impl Adapter {
    /// Which library it is built for.
    pub fn family(&self) -> Family {
        match self.driver.as_str() {
            "efa" => Family::Efa,
            "hfi1" => Family::OmniPath,
            // Its parent is an Ethernet function, whose driver is `enic`.
            _ if self.name.starts_with("usnic") => Family::Usnic,
            _ if self.name.strip_prefix("cxi").is_some_and(|rest| rest.parse::<u32>().is_ok()) => Family::Slingshot,
            _ => Family::Verbs,
        }
    }

    /// Whether any port is up. Slingshot shows no ports here.
    pub fn is_active(&self) -> bool {
        self.family() == Family::Slingshot || self.links.iter().any(|link| link.active)
    }

    fn read(folder: &Path, name: String) -> Self {
        let target = |link: &str| Some(folder.join(link).canonicalize().ok()?.file_name()?.to_str()?.to_owned());
        let link = |name: String| {
            let folder = folder.join("ports").join(&name);
            let gigabits = read(&folder.join("rate")).and_then(|rate| rate.split(' ').next()?.parse::<f32>().ok());
            Some(Link {
                port: name.parse().ok()?,
                active: read(&folder.join("state"))?.ends_with(": ACTIVE"),
                bandwidth_mbs: (gigabits.unwrap_or(0.0) * 125.0) as u32,
            })
        };
        Self {
            name,
            driver: target("device/driver").unwrap_or_default(),
            pci: target("device").filter(|name| name.contains(':')),
            physical_function: target("device/physfn"),
            numa_node: read(&folder.join("device/numa_node")).and_then(|node| node.parse().ok()),
            links: names_in(&folder.join("ports")).into_iter().filter_map(link).collect(),
        }
    }
}

fn read(file: &Path) -> Option<String> {
    std::fs::read_to_string(file).ok().map(|text| text.trim().to_owned())
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

impl Host {
    /// This host.
    pub fn survey() -> Self {
        let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
        Self { memlock: getrlimit(Resource::Memlock).current.filter(|_| !is_exempt), ..Self::under("/sys".as_ref()) }
    }

    fn under(sysfs: &Path) -> Self {
        let mut adapters = Vec::new();
        for class in ["class/cxi", "class/infiniband"].map(|class| sysfs.join(class)) {
            adapters.extend(names_in(&class).into_iter().map(|name| Adapter::read(&class.join(&name), name)));
        }
        let row = |node| read(&sysfs.join(format!("devices/system/node/node{node}/distance")));
        let numbers = |row: String| row.split(' ').filter_map(|number| number.parse().ok()).collect();
        let distances = (0..).take_while(|_| !adapters.is_empty()).map_while(row).map(numbers).collect();
        Self { architecture: std::env::consts::ARCH.into(), memlock: None, distances, adapters }
    }

    /// How far an adapter's node is from a rank's. Less is nearer, and what is unknown is near.
    pub(crate) fn distance(&self, from: Option<u32>, to: Option<u32>) -> u32 {
        const LOCAL: u32 = 10;
        let Some((from, to)) = from.zip(to) else { return LOCAL };
        let known = self.distances.get(from as usize).and_then(|row| row.get(to as usize));
        known.copied().unwrap_or(if from == to { LOCAL } else { 2 * LOCAL })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{create_dir_all, write};
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn adapters_are_told_apart_as_their_drivers_show_them() {
        let sysfs = tempfile::tempdir().unwrap();
        let devices = [
            ("cxi/cxi0", "cxi_ss1", Family::Slingshot),
            ("infiniband/hfi1_0", "hfi1", Family::OmniPath),
            ("infiniband/mlx5_0", "mlx5_core", Family::Verbs),
            ("infiniband/rdmap0s6", "efa", Family::Efa),
            ("infiniband/usnic_0", "enic", Family::Usnic),
        ];
        for (slot, (name, driver, _)) in devices.iter().enumerate() {
            let [class, function, driver] = [format!("class/{name}"), format!("0000:0{slot}:00.0"), driver.to_string()]
                .map(|path| sysfs.path().join(path));
            [&class.join("ports/1"), &function, &driver].map(create_dir_all).into_iter().for_each(Result::unwrap);
            symlink(&function, class.join("device")).and(symlink(&driver, function.join("driver"))).unwrap();
            write(class.join("ports/1/state"), "4: ACTIVE\n").unwrap();
            write(class.join("ports/1/rate"), "2.5 Gb/sec (1X SDR)\n").unwrap();
            write(function.join("numa_node"), "-1\n").unwrap();
        }
        let found = Host::under(sysfs.path()).adapters;
        assert_eq!(Vec::from_iter(found.iter().map(Adapter::family)), devices.map(|device| device.2));
        assert_eq!(found[2].links, [Link { port: 1, active: true, bandwidth_mbs: 312 }]);
        assert_eq!((found[2].pci.as_deref(), found[2].numa_node), (Some("0000:02:00.0"), None));
    }
}
