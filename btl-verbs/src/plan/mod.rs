//! From a survey to the ports that one rank opens, and their settings. Nothing here does I/O.

mod path;
mod sizes;
#[cfg(test)]
mod tests;

pub use path::Path;
use railmpi_adapters::{Adapter, Candidate, Family, Host, Link, Role};
use railmpi_btl_api::{Caps, Features, Seat, Settings};
pub use sizes::{OWN_RECEIVES, Sizes};

use crate::device_file::{self, DeviceFile, Tuning};
use crate::params;
use crate::survey::{DeviceFacts, Fabric, Gid, PortFacts};

/// Above `ofi`, and below it.
const PREFERRED: u32 = 600;
const SECOND_CHOICE: u32 = 400;
const DEFAULT_INLINE: u32 = 128;

/// Whether a peer may be given a ring for eager RDMA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rings {
    Never,
    /// If the driver says of the connected queue pair that writes land in order.
    IfInOrder,
    Always,
}

/// One port, and how it is used.
#[derive(Clone, Debug)]
pub struct Port {
    pub device: String,
    pub role: Role,
    pub caps: Caps,
    pub gid: Gid,
    pub path: Path,
    pub sizes: Sizes,
    pub inline: usize,
    pub rings: Rings,
    /// Whether a peer on another subnet is called only if the kernel has a route to it.
    pub checks_routes: bool,
}

impl Port {
    pub fn is_iwarp(&self) -> bool {
        self.gid.fabric == Fabric::Iwarp
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    pub ports: Vec<Port>,
    /// Why ports that the user wants cannot be used.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
    /// All ports and their states, for people.
    pub inventory: String,
}

/// All that is known of one port.
struct Found<'a> {
    adapter: &'a Adapter,
    link: &'a Link,
    device: &'a DeviceFacts,
    facts: &'a PortFacts,
    tuning: Tuning,
}

pub fn plan(host: &Host, devices: &[DeviceFacts], files: &[DeviceFile], settings: &Settings, seat: Seat) -> Plan {
    let mut plan = Plan::default();
    let is_named = !settings.list(&params::IF_INCLUDE).is_empty();
    let mut usable = plan.usable_ports(host, devices, files, settings);
    // A virtual function shares the wire of its physical one, and is there for guests.
    let functions: Vec<_> = usable.iter().filter_map(|(found, _)| found.adapter.pci.as_ref()).collect();
    usable.retain(|(found, _)| {
        is_named || found.adapter.physical_function.as_ref().is_none_or(|parent| !functions.contains(&parent))
    });
    let candidate = |(_, Port { caps, .. }): &(_, Port)| {
        let Caps { numa_node, bandwidth_mbs, subnet, .. } = *caps;
        Candidate { numa_node, bandwidth_mbs, subnet }
    };
    let roles = if is_named && !settings.is_set(&params::MAX_PORTS) {
        vec![Role::Open; usable.len()]
    } else {
        let most = settings.number(&params::MAX_PORTS) as usize;
        railmpi_adapters::roles(host, seat, &Vec::from_iter(usable.iter().map(candidate)), most)
    };
    let open = roles.iter().filter(|role| matches!(role, Role::Open | Role::Spare)).count();
    for ((found, mut port), role) in usable.into_iter().zip(roles).filter(|(_, role)| *role != Role::Unused) {
        port.role = role;
        port.sizes = Sizes::wanted(&found, &port, settings, seat);
        if let Some(limit) = host.memlock
            && port.sizes.fit(limit as usize / open.max(1), settings)
            && plan.warnings.is_empty()
        {
            plan.warnings.push(format!(
                "verbs has fewer buffers and queue pairs than it should, since the memlock limit is {} KiB; raise it \
                 with `ulimit -l unlimited` where the ranks start",
                limit >> 10
            ));
        }
        if role == Role::Spare {
            port.caps.details += ", spare";
        }
        plan.ports.push(port);
    }
    plan
}

impl Plan {
    fn usable_ports<'a>(
        &mut self,
        host: &'a Host,
        devices: &'a [DeviceFacts],
        files: &[DeviceFile],
        settings: &Settings,
    ) -> Vec<(Found<'a>, Port)> {
        let [include, exclude] = [&params::IF_INCLUDE, &params::IF_EXCLUDE].map(|param| settings.list(param));
        let (mut usable, mut inventory, mut down) = (Vec::new(), Vec::new(), Vec::new());
        for (adapter, link) in host.adapters.iter().flat_map(|it| it.links.iter().map(move |link| (it, link))) {
            let name = format!("{}:{}", adapter.name, link.port);
            let has_verbs = matches!(adapter.family(), Family::Verbs | Family::OmniPath);
            let state = if link.active { "active" } else { "down" };
            inventory.push(format!("{name} {}", if has_verbs { state } else { "for the transport ofi" }));
            let device = devices.iter().find(|device| device.name == adapter.name);
            let facts = device.and_then(|device| device.ports.iter().find(|facts| facts.port == link.port));
            let interfaces = facts.into_iter().flat_map(|facts| &facts.gids).filter_map(|gid| gid.interface.as_ref());
            let names: Vec<_> = [&adapter.name, &name].into_iter().chain(interfaces).collect();
            let is_among = |list: &[String]| names.iter().any(|name| list.contains(name));
            if !has_verbs || is_among(&exclude) || !include.is_empty() && !is_among(&include) {
                continue;
            }
            let Some((device, facts)) = device.zip(facts) else {
                match device.and_then(|device| device.refusal.as_ref()).filter(|_| link.active) {
                    // A container sees the physical function of the virtual ones that it was given.
                    Some(_) if has_usable_functions(host, devices, adapter) => {}
                    Some(refusal) => self.refusals.push(format!("{name}: {refusal}")),
                    None => down.push(format!("{name}: its link is down; check the cable and the subnet manager")),
                }
                continue;
            };
            let tuning = device_file::tuning(files, device.vendor_id, device.part_id);
            if tuning.ignore_device != Some(true) {
                let found = Found { adapter, link, device, facts, tuning };
                match found.port(&name, host, settings) {
                    Ok(port) => usable.push((found, port)),
                    Err(refusal) => self.refusals.push(format!("{name}: {refusal}")),
                }
            }
        }
        // A port with no cable is nothing to speak of while another adapter serves.
        if usable.is_empty() && !host.adapters.iter().any(is_for_libfabric) {
            self.refusals.append(&mut down);
        }
        self.inventory = inventory.join(", ");
        usable
    }
}

fn has_usable_functions(host: &Host, devices: &[DeviceFacts], parent: &Adapter) -> bool {
    let mut functions = host.adapters.iter().filter(|it| parent.pci.is_some() && it.physical_function == parent.pci);
    functions.any(|function| devices.iter().any(|device| device.name == function.name && device.refusal.is_none()))
}

fn is_for_libfabric(adapter: &Adapter) -> bool {
    adapter.family() != Family::Verbs && adapter.is_active()
}

impl Found<'_> {
    fn port(&self, name: &str, host: &Host, settings: &Settings) -> Result<Port, String> {
        let gid = path::choose_gid(self.facts, settings)?;
        let (path, partition) = Path::new(self.device, self.facts, &gid, self.tuning, settings)?;
        let rings = match settings.tristate(&params::USE_EAGER_RDMA) {
            // On iWARP the credits of a frame count receive buffers. A sleeper needs a read to see to its rings.
            _ if gid.fabric == Fabric::Iwarp || path.here.reads == 0 => Rings::Never,
            Some(true) => Rings::Always,
            // libibverbs promises order on no other processor.
            None if self.tuning.use_eager_rdma != Some(false) && host.architecture == "x86_64" => Rings::IfInOrder,
            _ => Rings::Never,
        };
        let routed = settings.tristate(&params::ROUTED);
        let mut caps = Caps::new("verbs", name, settings.number(&params::EAGER_LIMIT) as usize);
        let (subnet, subnet_name) = gid.subnet();
        (caps.subnet, caps.details) = (subnet, subnet_name);
        if let Some(interface) = &gid.interface {
            caps.details = format!("{interface} {}", caps.details);
        } else if gid.fabric == Fabric::InfiniBand {
            caps.subnet |= u128::from(partition);
            caps.details += &format!(" partition {partition:#x}");
        }
        if rings == Rings::Always {
            caps.details += ", eager RDMA";
        }
        caps.features = Features::RECONNECTS;
        caps.features.set(Features::PUT | Features::GET, path.here.reads > 0);
        // An iWARP write completes once TCP has taken it.
        caps.features.set(Features::CONFIRMED_PUT, gid.fabric != Fabric::Iwarp);
        caps.features.set(Features::DELIVERED_PUT, gid.fabric != Fabric::Iwarp && self.cannot_be_overtaken(host));
        caps.features.set(Features::ATOMICS, self.device.has_atomics);
        caps.features.set(Features::ROUTED, routed.unwrap_or(gid.is_routable()));
        caps.priority = self.priority(host, gid.fabric);
        caps.max_transfer = self.facts.max_message.min(1 << 20);
        caps.max_unregistered = caps.max_frame;
        caps.latency_ns = if gid.fabric == Fabric::InfiniBand { 1000 } else { 2000 };
        caps.bandwidth_mbs = Some(self.link.bandwidth_mbs).filter(|known| *known > 0).unwrap_or(caps.bandwidth_mbs);
        caps.numa_node = self.adapter.numa_node;
        Ok(Port {
            device: self.adapter.name.clone(),
            role: Role::Open,
            caps,
            gid,
            path,
            sizes: Sizes::default(),
            inline: self.tuning.max_inline_data.unwrap_or(DEFAULT_INLINE) as usize,
            rings,
            checks_routes: routed.is_none(),
        })
    }

    /// An adapter may acknowledge a write that is still on its way to memory. Nothing that it writes later passes that,
    /// so only news through a second adapter could. A software device stores the bytes before it acknowledges them.
    fn cannot_be_overtaken(&self, host: &Host) -> bool {
        self.adapter.driver.is_empty() || host.adapters.iter().filter(|adapter| adapter.is_active()).count() == 1
    }

    /// Beside an adapter that is built for libfabric, an Ethernet port is the management network.
    fn priority(&self, host: &Host, fabric: Fabric) -> u32 {
        let is_secondary = fabric != Fabric::InfiniBand && host.adapters.iter().any(is_for_libfabric);
        if is_secondary || self.adapter.family() == Family::OmniPath { SECOND_CHOICE } else { PREFERRED }
    }
}
