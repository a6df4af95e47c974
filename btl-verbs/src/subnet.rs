//! Which entry of a port's GID table to use, and which subnet that puts the port on.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fabric {
    InfiniBand,
    RoceV2,
    RoceV1,
}

#[derive(Clone, Debug)]
pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    pub fabric: Fabric,
    /// The network interface, on RoCE.
    pub interface: Option<String>,
}

impl Gid {
    /// Less is better. A link-local address comes last, since it says nothing about who can be reached.
    pub fn rank(&self) -> impl Ord + use<> {
        let on_ethernet = self.fabric != Fabric::InfiniBand;
        let is_local = match self.address.to_canonical() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        (on_ethernet && is_local, self.fabric, self.address.to_ipv4_mapped().is_none(), self.index)
    }

    /// The subnet's number, and its name for people. `nets` are the addresses of this host's interfaces.
    pub fn subnet(&self, nets: &[IpNet]) -> (u128, String) {
        let prefix = self.address.to_bits() >> 64 << 64;
        let ip = self.address.to_canonical();
        let (name, mark) = match self.fabric {
            Fabric::InfiniBand => return (prefix, format!("InfiniBand subnet {:#018x}", prefix >> 64)),
            Fabric::RoceV2 => ("RoCE v2", 1),
            Fabric::RoceV1 => ("RoCE v1", 2),
        };
        let net = nets.iter().find(|net| net.addr() == ip);
        let network = net.map_or(prefix, |net| match net.network() {
            IpAddr::V4(network) => network.to_ipv6_mapped().to_bits(),
            IpAddr::V6(network) => network.to_bits(),
        });
        // The fabrics cannot talk to each other, so equal prefixes on two of them must give different numbers.
        (network ^ mark << 126, format!("{name} {}", net.map_or(ip.to_string(), IpNet::to_string)))
    }
}

pub fn host_nets() -> Vec<IpNet> {
    let net = |interface: if_addrs::Interface| match interface.addr {
        if_addrs::IfAddr::V4(it) => IpNet::new(it.ip.into(), it.prefixlen).ok(),
        if_addrs::IfAddr::V6(it) => IpNet::new(it.ip.into(), it.prefixlen).ok(),
    };
    if_addrs::get_if_addrs().unwrap_or_default().into_iter().filter_map(net).collect()
}

#[cfg(test)]
mod tests {
    use super::Fabric::{InfiniBand, RoceV1, RoceV2};
    use super::*;

    fn gid(fabric: Fabric, address: &str) -> Gid {
        Gid { index: 0, address: address.parse().unwrap(), fabric, interface: None }
    }

    #[test]
    fn roce_v2_over_ipv4_is_preferred_and_link_local_comes_last() {
        let best_first =
            [(RoceV2, "::ffff:10.0.0.1"), (RoceV2, "fd00::1"), (RoceV1, "::ffff:10.0.0.1"), (RoceV2, "fe80::1")];
        assert!(best_first.map(|(fabric, address)| gid(fabric, address).rank()).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn a_subnet_is_a_prefix_on_one_fabric() {
        let nets = ["10.0.0.1/24", "10.0.0.2/24", "10.0.1.1/24"].map(|net| net.parse().unwrap());
        let subnet = |fabric, address| gid(fabric, address).subnet(&nets).0;
        assert_eq!(subnet(RoceV2, "::ffff:10.0.0.1"), subnet(RoceV2, "::ffff:10.0.0.2"));
        assert_ne!(subnet(RoceV2, "::ffff:10.0.0.1"), subnet(RoceV2, "::ffff:10.0.1.1"));
        assert_ne!(subnet(RoceV2, "::ffff:10.0.0.1"), subnet(RoceV1, "::ffff:10.0.0.1"));
        assert_eq!(subnet(InfiniBand, "fe80::1"), subnet(InfiniBand, "fe80::2"));
        assert_ne!(subnet(InfiniBand, "fe80::1"), subnet(RoceV2, "fe80::1"));
    }
}
