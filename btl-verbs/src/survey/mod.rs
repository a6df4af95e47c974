//! What libibverbs and sysfs say about each device. The library is loaded only if sysfs shows an active port.
//!
//! These types are the section `verbs` of a saved survey, so a field that changes its meaning needs a new version.

mod gid;

use std::net::IpAddr;
use std::path::Path;

pub use gid::{Fabric, Gid};
use ipnet::IpNet;
use railmpi_adapters::{Adapter, Family, Host};
use railmpi_btl_api::Error;
use railmpi_rdma_core_sys as sys;
use serde::{Deserialize, Serialize};

use crate::hardware::Device;

const DEVICES: &str = "/sys/class/infiniband";
/// The flag of an InfiniBand port, such as a virtual function, that LIDs alone do not reach.
const GRH_REQUIRED: u8 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceFacts {
    pub name: String,
    /// Why nothing else is known.
    pub refusal: Option<String>,
    pub vendor_id: u32,
    pub part_id: u32,
    /// For all processes together.
    pub max_queue_pairs: usize,
    pub max_requests: usize,
    pub max_completions: usize,
    /// Zero on a device that has no shared receive queue.
    pub max_shared_receives: usize,
    pub max_reads: u8,
    pub has_atomics: bool,
    /// The active ones.
    pub ports: Vec<PortFacts>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PortFacts {
    pub port: u8,
    pub lid: u16,
    pub mtu: u32,
    pub max_message: usize,
    pub needs_global_header: bool,
    /// The class that an administrator has given all of the port's traffic.
    pub traffic_class: Option<u8>,
    pub gids: Vec<Gid>,
    /// The table, up to its last entry. The highest bit marks a full member.
    pub partition_keys: Vec<u16>,
}

/// The facts of each adapter that has verbs and an active port.
pub fn devices(host: &Host) -> Vec<DeviceFacts> {
    let has_verbs = |adapter: &&Adapter| matches!(adapter.family(), Family::Verbs | Family::OmniPath);
    let ask = |adapter: &Adapter| {
        let refused = |cause: Error| DeviceFacts { refusal: Some(cause.to_string()), ..Default::default() };
        DeviceFacts { name: adapter.name.clone(), ..ask_device(adapter).unwrap_or_else(refused) }
    };
    host.adapters.iter().filter(has_verbs).filter(|adapter| adapter.is_active()).map(ask).collect()
}

fn ask_device(adapter: &Adapter) -> Result<DeviceFacts, Error> {
    let device = Device::open(&adapter.name)?;
    let (limits, count) = (&device.limits, |number: i32| number.max(0) as usize);
    let active = adapter.links.iter().filter(|link| link.active);
    Ok(DeviceFacts {
        vendor_id: limits.vendor_id,
        part_id: limits.vendor_part_id,
        max_queue_pairs: count(limits.max_qp),
        max_requests: count(limits.max_qp_wr),
        max_completions: count(limits.max_cqe),
        max_shared_receives: if limits.max_srq > 0 { count(limits.max_srq_wr) } else { 0 },
        max_reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(0, 255) as u8,
        has_atomics: device.has_atomics(),
        ports: active.map(|link| ask_port(&device, link.port)).collect::<Result<_, _>>()?,
        ..Default::default()
    })
}

fn ask_port(device: &Device, port: u8) -> Result<PortFacts, Error> {
    let state = device.port(port).map_err(|cause| Error::os("query the port", cause))?;
    let read = |file: String| {
        let text = std::fs::read_to_string(Path::new(DEVICES).join(&device.name).join(file));
        text.ok().map(|text| text.trim().to_owned())
    };
    let attribute = |name: &str, index: u8| read(format!("ports/{port}/gid_attrs/{name}/{index}"));
    let (on_ethernet, nets) = (u32::from(state.link_layer) == sys::IBV_LINK_LAYER_ETHERNET, host_nets());
    let entry = |index: u8| {
        let address: std::net::Ipv6Addr = device.gid(port, index)?.into();
        let fabric = match attribute("types", index) {
            _ if !on_ethernet => Fabric::InfiniBand,
            Some(kind) if kind.ends_with("v2") => Fabric::RoceV2,
            _ => Fabric::RoceV1,
        };
        let net = nets.iter().map(|(_, net)| *net).find(|net| on_ethernet && net.addr() == address.to_canonical());
        Some(Gid { index, address, fabric, interface: attribute("ndevs", index), net })
    };
    let gids = if device.is_iwarp {
        // The GID begins with the interface's MAC address.
        let mac = read(format!("ports/{port}/gids/0")).unwrap_or_default().replace(':', "");
        let has_mac = |interface: &str| {
            let address = std::fs::read_to_string(format!("/sys/class/net/{interface}/address"));
            address.is_ok_and(|address| mac.get(..12) == Some(&address.trim().replace(':', "")))
        };
        let own = nets.iter().filter(|(interface, _)| has_mac(interface));
        let entry = |&(ref interface, net): &(String, IpNet)| {
            let address = match net.addr() {
                IpAddr::V4(address) => address.to_ipv6_mapped(),
                IpAddr::V6(address) => address,
            };
            Gid { index: 0, address, fabric: Fabric::Iwarp, interface: Some(interface.clone()), net: Some(net) }
        };
        own.map(entry).filter(Gid::is_routable).collect()
    } else {
        (0..state.gid_tbl_len.min(256)).filter_map(|index| entry(index as u8)).collect()
    };
    let keys = (0..state.pkey_tbl_len).map(|index| device.partition_key(port, index).unwrap_or(0));
    let mut partition_keys: Vec<_> = keys.collect();
    while partition_keys.pop_if(|key| *key & 0x7fff == 0).is_some() {}
    let class = read(format!("tc/{port}/traffic_class"));
    Ok(PortFacts {
        port,
        lid: state.lid,
        mtu: 128 << state.active_mtu.clamp(1, 5),
        max_message: state.max_msg_sz as usize,
        needs_global_header: on_ethernet || state.flags & GRH_REQUIRED != 0,
        traffic_class: class.and_then(|text| text.lines().next()?.strip_prefix("Global tclass=")?.parse().ok()),
        gids,
        partition_keys,
    })
}

/// Each address of this host, with the name of its interface.
fn host_nets() -> Vec<(String, IpNet)> {
    let net = |interface: if_addrs::Interface| {
        let net = match interface.addr {
            if_addrs::IfAddr::V4(it) => IpNet::new(it.ip.into(), it.prefixlen),
            if_addrs::IfAddr::V6(it) => IpNet::new(it.ip.into(), it.prefixlen),
        };
        Some((interface.name, net.ok()?))
    };
    if_addrs::get_if_addrs().unwrap_or_default().into_iter().filter_map(net).collect()
}
