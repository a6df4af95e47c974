//! Chooses the interfaces that become rails, with one address each.

use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;

use if_addrs::IfAddr;
use ipnet::IpNet;
use railmpi_btl_api::{Caps, Error, Features, Scope, Settings, Setup};
use socket2::{Domain, Socket, Type};

use crate::wire::{MAX_FRAME, mapped};
use crate::{DISABLE_FAMILY, EAGER_LIMIT, IF_EXCLUDE, IF_INCLUDE, PORT_MIN, PORT_RANGE};

#[derive(Clone)]
pub struct Interface {
    pub name: String,
    pub net: IpNet,
    running: bool,
}

#[derive(Clone)]
pub struct Host {
    /// The same exactly for processes that share a loopback interface.
    pub id: u64,
    interfaces: Vec<Interface>,
}

impl Host {
    pub fn survey() -> Result<Self, Error> {
        let found = if_addrs::get_if_addrs().map_err(|error| Error::os("list the network interfaces", error))?;
        let interfaces = found.into_iter().filter_map(|found| {
            let (IfAddr::V4(if_addrs::Ifv4Addr { prefixlen, .. }) | IfAddr::V6(if_addrs::Ifv6Addr { prefixlen, .. })) =
                found.addr;
            Some(Interface {
                net: IpNet::new(found.ip(), prefixlen).ok()?,
                running: found.is_oper_up(),
                name: found.name,
            })
        });
        let namespace = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |namespace| namespace.ino());
        Ok(Self { id: railmpi_btl_api::host::identity() ^ namespace, interfaces: interfaces.collect() })
    }

    pub fn has(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || self.interfaces.iter().any(|interface| interface.net.addr() == ip)
    }

    pub fn choose(&self, setup: &Setup<'_>) -> Result<Vec<&Interface>, Error> {
        let [include, exclude] = [&IF_INCLUDE, &IF_EXCLUDE].map(|param| setup.settings.list(param));
        if let Some(bad) =
            include.iter().chain(&exclude).find(|item| item.contains('/') && item.parse::<IpNet>().is_err())
        {
            return Err(Error::new(format!("{bad} is no subnet; write one like 10.1.0.0/16, or an interface's name")));
        }
        let disabled = setup.settings.text(&DISABLE_FAMILY);
        let wanted = |interface: &&Interface| {
            let (ip, among) = (interface.net.addr(), |list: &[String]| list.iter().any(|item| interface.matches(item)));
            let usable = match ip {
                IpAddr::V4(_) => disabled != "4",
                IpAddr::V6(ip) => disabled != "6" && !ip.is_unicast_link_local(),
            };
            // Job scripts exclude loopback as a habit, which must not strand a job on one host.
            let chosen = match (include.is_empty(), setup.scope) {
                (true, Scope::Network) | (false, _) => (include.is_empty() || among(&include)) && !among(&exclude),
                (true, _) => ip.is_loopback(),
            };
            usable && interface.running && chosen
        };
        let mut chosen: Vec<_> = self.interfaces.iter().filter(wanted).collect();
        chosen.sort_by_key(|interface| (interface.device(), interface.net.addr().is_ipv6()));
        chosen.dedup_by(|later, earlier| later.device() == earlier.device());
        if chosen.is_empty() {
            let all = self
                .interfaces
                .iter()
                .map(|it| format!("{} {}{}", it.name, it.net, if it.running { "" } else { " down" }));
            let all = all.collect::<Vec<_>>().join(", ");
            let advice = "bring one up, or check btl_tcp_if_include and btl_tcp_if_exclude";
            return Err(Error::new(format!("no network interface is usable (this host has [{all}]); {advice}")));
        }
        Ok(chosen)
    }
}

fn port_range(settings: &Settings) -> (u16, u16) {
    let first = settings.number(&PORT_MIN) as u16;
    (first, if first == 0 { 0 } else { first.saturating_add((settings.number(&PORT_RANGE) - 1) as u16) })
}

impl Interface {
    /// The name without the label of a second address, as in `eth0:1`.
    fn device(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }

    fn matches(&self, item: &str) -> bool {
        let ip = self.net.addr();
        let by_name = item.strip_suffix('*').map_or(self.name == item, |stem| self.name.starts_with(stem));
        by_name || item.parse() == Ok(ip) || item.parse::<IpNet>().is_ok_and(|net| net.contains(&ip))
    }

    pub fn caps(&self, host: &Host, settings: &Settings) -> Caps {
        let mut caps = Caps::new("tcp", &self.name, MAX_FRAME);
        caps.details = self.net.to_string();
        caps.features = Features::PUT | Features::EMULATED_RDMA;
        caps.priority = 100;
        caps.eager_limit = (settings.number(&EAGER_LIMIT) as usize).min(128 << 10);
        caps.max_transfer = 4 << 20;
        if self.net.addr().is_loopback() {
            // No interface has a multicast prefix, so this is no other subnet's number.
            caps.subnet = 0xff << 120 | u128::from(self.net.addr().is_ipv6()) << 64 | u128::from(host.id);
            (caps.latency_ns, caps.bandwidth_mbs) = (3000, 5000);
            return caps;
        }
        let read = |file| {
            std::fs::read_to_string(format!("/sys/class/net/{}/{file}", self.device())).ok()?.trim().parse().ok()
        };
        caps.features |= Features::ROUTED;
        caps.subnet = mapped(self.net.network()).to_bits();
        caps.latency_ns = 20_000;
        caps.bandwidth_mbs = read("speed").map_or(125, |megabits: u32| (megabits / 8).max(1));
        caps.numa_node = read("device/numa_node");
        caps
    }

    /// A port on which nobody listens, and the socket that keeps it so. In a range it is the last, and is not kept.
    pub fn closed_port(&self, settings: &Settings) -> Result<(Option<Socket>, u16), Error> {
        if let (1.., last) = port_range(settings) {
            return Ok((None, last));
        }
        let address = SocketAddr::new(self.net.addr(), 0);
        let bound = Socket::new(Domain::for_address(address), Type::STREAM, None).and_then(|socket| {
            socket.bind(&address.into())?;
            let port = socket.local_addr()?.as_socket().map_or(0, |bound| bound.port());
            Ok((Some(socket), port))
        });
        bound.map_err(|error| Error::os(format_args!("take a port on {} ({})", self.name, self.net), error))
    }

    pub fn listen(&self, settings: &Settings) -> Result<(Socket, SocketAddr), Error> {
        let (first, last) = port_range(settings);
        let listen = |address: SocketAddr| {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
            socket.set_reuse_address(first != 0)?;
            socket.bind(&address.into())?;
            socket.listen(i32::MAX)?;
            let bound = socket.local_addr()?.as_socket().unwrap_or(address);
            std::io::Result::Ok((socket, bound))
        };
        for port in first..=last {
            match listen(SocketAddr::new(self.net.addr(), port)) {
                Err(error) if error.kind() == std::io::ErrorKind::AddrInUse && first != 0 => {}
                result => {
                    return result
                        .map_err(|error| Error::os(format_args!("listen on {} ({})", self.name, self.net), error));
                }
            }
        }
        Err(Error::new(format!("ports {first} to {last} of {} are all in use; raise btl_tcp_port_range", self.name)))
    }
}

#[cfg(test)]
mod tests {
    use railmpi_btl_api::Process;

    use super::*;

    fn chosen(scope: Scope, include: &str, exclude: &str) -> Result<Vec<String>, Error> {
        let all = [("lo", "127.0.0.1/8"), ("eth0", "fd00::1/64"), ("eth0", "10.0.0.1/24"), ("ib0", "fe80::1/64")];
        let all = all.map(|(name, net)| Interface { name: name.into(), net: net.parse().unwrap(), running: true });
        let (host, mut settings) = (Host { id: 0, interfaces: all.into() }, Settings::default());
        settings.set(&IF_INCLUDE, include).and(settings.set(&IF_EXCLUDE, exclude)).unwrap();
        let chosen = host.choose(&Setup::new(Process { job: 0, rank: 0 }, &settings, scope))?;
        Ok(chosen.iter().map(|interface| interface.net.addr().to_string()).collect())
    }

    #[test]
    fn one_host_needs_only_loopback_and_a_network_gets_one_address_for_each_interface() {
        assert_eq!(chosen(Scope::Host, "", "lo").unwrap(), ["127.0.0.1"]);
        assert_eq!(chosen(Scope::Network, "", "").unwrap(), ["10.0.0.1", "127.0.0.1"]);
    }

    #[test]
    fn names_and_subnets_choose_and_an_empty_choice_lists_what_there_is() {
        assert_eq!(chosen(Scope::Host, "eth*", "10.0.0.0/8").unwrap(), ["fd00::1"]);
        assert!(chosen(Scope::Network, "eth9", "").unwrap_err().to_string().contains("eth0 10.0.0.1/24"));
    }
}
