//! Finds the active ports, and settles how each is used. The library is loaded only if sysfs shows one.

use std::path::{Path as FilePath, PathBuf};

use railmpi_btl_api::{Caps, Error, Features, Kind, Settings};
use railmpi_rdma_core_sys as sys;

use crate::device_file::{self, DeviceFile, Tuning};
use crate::hardware::{Device, Path};
use crate::params;
use crate::subnet::{self, Fabric, Gid};
use crate::wire::Location;

const DEVICES: &str = "/sys/class/infiniband";
/// The flag of an InfiniBand port, such as a virtual function, that LIDs alone do not reach.
const GRH_REQUIRED: u8 = 1;

pub struct Port {
    pub device: Device,
    pub path: Path,
    pub caps: Caps,
    pub tuning: Tuning,
}

fn read(file: impl AsRef<FilePath>) -> Option<String> {
    std::fs::read_to_string(file).ok().map(|text| text.trim().to_owned())
}

fn names_in(folder: impl AsRef<FilePath>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// A port as sysfs shows it.
struct Candidate {
    device: String,
    number: u8,
    folder: PathBuf,
}

/// Each active port that the user wants, or why it cannot be used. There is at least one.
pub fn survey(settings: &Settings, warn: fn(&str)) -> Result<Vec<Result<Port, Error>>, Error> {
    let mut all = Vec::new();
    for device in names_in(DEVICES) {
        let ports = FilePath::new(DEVICES).join(&device).join("ports");
        for number in names_in(&ports).iter().filter_map(|name| name.parse::<u8>().ok()) {
            all.push(Candidate { device: device.clone(), number, folder: ports.join(number.to_string()) });
        }
    }
    if all.is_empty() {
        return Err(Error::new(format!("this host has no RDMA device (none is in {DEVICES})")));
    }
    let [include, exclude] = [&params::IF_INCLUDE, &params::IF_EXCLUDE].map(|param| settings.list(param));
    let wanted = |port: &&Candidate| (include.is_empty() || port.is_among(&include)) && !port.is_among(&exclude);
    // A mistake in a file must be seen, even if the job can go on without verbs.
    let files = read_device_files(settings, warn).inspect_err(|cause| warn(&format!("verbs is not used: {cause}")))?;
    let chosen = all.iter().filter(|port| port.is_active()).filter(wanted);
    let named = |port: &Candidate, cause| Error::new(format!("{}: {cause}", port.name()));
    let ports: Vec<_> =
        chosen.filter_map(|port| port.open(settings, &files).map_err(|cause| named(port, cause)).transpose()).collect();
    if ports.is_empty() {
        let state = |port: &Candidate| format!("{} {}", port.name(), if port.is_active() { "active" } else { "down" });
        return Err(Error::new(format!(
            "no RDMA port is both active and wanted (this host has {}); check the links, btl_verbs_if_include, \
             btl_verbs_if_exclude and the device files",
            all.iter().map(state).collect::<Vec<_>>().join(", ")
        )));
    }
    Ok(ports)
}

fn read_device_files(settings: &Settings, warn: fn(&str)) -> Result<Vec<DeviceFile>, Error> {
    let (names, mut files) = (settings.text(&params::DEVICE_FILES), Vec::new());
    for name in names.split([':', ',']).map(str::trim).filter(|name| !name.is_empty()) {
        let bytes = std::fs::read(name).map_err(|cause| Error::os(format_args!("read device file {name}"), cause))?;
        let file = DeviceFile::parse(name, &bytes)?;
        file.warnings.iter().for_each(|warning| warn(warning));
        files.push(file);
    }
    files.push(DeviceFile::built_in());
    Ok(files)
}

impl Candidate {
    fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }

    fn is_active(&self) -> bool {
        read(self.folder.join("state")).is_some_and(|state| state.ends_with(": ACTIVE"))
    }

    fn interface(&self, gid_index: u8) -> Option<String> {
        read(self.folder.join(format!("gid_attrs/ndevs/{gid_index}")))
    }

    fn is_among(&self, list: &[String]) -> bool {
        let is_named = |name: &String| list.contains(name);
        let by_interface = || (0..=u8::MAX).filter_map(|index| self.interface(index)).any(|name| is_named(&name));
        !list.is_empty() && (is_named(&self.device) || is_named(&self.name()) || by_interface())
    }

    /// `None` if a device file says to ignore the port.
    fn open(&self, settings: &Settings, files: &[DeviceFile]) -> Result<Option<Port>, Error> {
        let device = Device::open(&self.device)?.ok_or_else(|| {
            Error::new("libibverbs does not see it; install its provider, and give a container /dev/infiniband")
        })?;
        let tuning = device_file::tuning(files, device.limits.vendor_id, device.limits.vendor_part_id);
        if tuning.ignore_device == Some(true) {
            return Ok(None);
        }
        if !device.is_infiniband || device.limits.max_srq == 0 {
            return Err(Error::new(
                "it is iWARP, or has no reliable queue pairs with a shared receive queue; try --mca btl self,sm,ofi",
            ));
        }
        let state = device.port(self.number).map_err(|cause| Error::os("query the port", cause))?;
        let on_ethernet = u32::from(state.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
        let gid = self.choose_gid(&device, &state, settings)?;
        let limits = &device.limits;
        let here = Location {
            gid: gid.address.octets(),
            lid: state.lid,
            mtu: tuning.mtu.map_or(state.active_mtu, |bytes| state.active_mtu.min(bytes.ilog2() - 7)) as u8,
            reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(0, 16) as u8,
            has_atomics: device.has_atomics().into(),
        };
        let path = Path {
            here,
            port: self.number,
            gid_index: gid.index,
            partition_index: self.find_partition(&device, &state, settings.number(&params::PKEY) as u16)?,
            service_level: settings.number(&params::SERVICE_LEVEL) as u8,
            traffic_class: settings.number(&params::TRAFFIC_CLASS) as u8,
            timeout: settings.number(&params::TIMEOUT) as u8,
            retries: settings.number(&params::RETRY_COUNT) as u8,
            always_global: on_ethernet || state.flags & GRH_REQUIRED != 0,
        };
        Ok(Some(Port { caps: self.caps(&device, &state, &gid, settings), device, path, tuning }))
    }

    fn choose_gid(&self, device: &Device, state: &sys::ibv_port_attr, settings: &Settings) -> Result<Gid, Error> {
        let entry = |index: u8| {
            let address = device.gid(self.number, index)?.into();
            let fabric = match read(self.folder.join(format!("gid_attrs/types/{index}"))) {
                _ if u32::from(state.link_layer) != sys::IBV_LINK_LAYER_ETHERNET => Fabric::InfiniBand,
                Some(kind) if kind.ends_with("v2") => Fabric::RoceV2,
                _ => Fabric::RoceV1,
            };
            Some(Gid { index, address, fabric, interface: self.interface(index) })
        };
        let asked = settings.text(&params::GID_INDEX).to_lowercase();
        if let "auto" | "-1" = asked.as_str() {
            // A port has an entry for each of its VLANs, of which the user may have named one.
            let include = settings.list(&params::IF_INCLUDE);
            let is_named = |gid: &Gid| gid.interface.as_ref().is_some_and(|name| include.contains(name));
            let entries = (0..state.gid_tbl_len.min(256)).filter_map(|index| entry(index as u8));
            let best = entries.min_by_key(|gid| (!is_named(gid), gid.rank()));
            return best.ok_or_else(|| Error::new("it has no GID; give its interface an IP address"));
        }
        let index = Kind::Number(0, 255).normalize(&asked).ok().and_then(|digits| digits.parse().ok());
        index.and_then(entry).ok_or_else(|| {
            Error::new(format!("btl_verbs_gid_index is {asked}, but it has no such GID; see `ibv_devinfo -v`"))
        })
    }

    fn find_partition(&self, device: &Device, state: &sys::ibv_port_attr, key: u16) -> Result<u16, Error> {
        // The highest bit only tells full members from limited ones.
        let fits = |index: &u16| device.partition_key(self.number, *index).is_some_and(|it| (it ^ key) & 0x7fff == 0);
        let index = if key == 0 { Some(0) } else { (0..state.pkey_tbl_len).find(fits) };
        index.ok_or_else(|| Error::new(format!("it is not in partition {key:#x}; check btl_verbs_pkey")))
    }

    fn caps(&self, device: &Device, state: &sys::ibv_port_attr, gid: &Gid, settings: &Settings) -> Caps {
        let mut caps = Caps::new("verbs", self.name(), settings.number(&params::EAGER_LIMIT) as usize);
        let (subnet, name) = gid.subnet(&subnet::host_nets());
        caps.subnet = subnet;
        caps.details = gid.interface.as_ref().map_or(name.clone(), |interface| format!("{interface} {name}"));
        caps.features = Features::PUT | Features::GET | Features::CONFIRMED_PUT;
        caps.features.set(Features::ATOMICS, device.has_atomics());
        caps.features.set(Features::ROUTED, settings.switch(&params::ROUTED));
        caps.priority = 600;
        caps.max_transfer = (state.max_msg_sz as usize).min(1 << 20);
        caps.latency_ns = if gid.fabric == Fabric::InfiniBand { 1000 } else { 2000 };
        let gigabits = read(self.folder.join("rate")).and_then(|rate| rate.split(' ').next()?.parse::<f32>().ok());
        caps.bandwidth_mbs = gigabits.map_or(caps.bandwidth_mbs, |gigabits| ((gigabits * 125.0) as u32).max(1));
        caps.numa_node = read(device.folder.join("device/numa_node")).and_then(|node| node.parse().ok());
        caps
    }
}
