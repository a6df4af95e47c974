//! Which entry of a port's GID table to use, and which subnet that puts the port on.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fabric {
    InfiniBand,
    RoceV2,
    RoceV1,
    Iwarp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gid {
    pub index: u8,
    /// On iWARP, an IP address of the interface.
    pub address: Ipv6Addr,
    pub fabric: Fabric,
    /// The network interface, on Ethernet, and its address with the prefix.
    pub interface: Option<String>,
    pub net: Option<IpNet>,
}

impl Gid {
    fn is_link_local(&self) -> bool {
        match self.address.to_canonical() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => self.fabric != Fabric::InfiniBand && address.is_unicast_link_local(),
        }
    }

    /// Less is better. A link-local address comes last, since it says nothing about who can be reached.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.is_link_local(), self.fabric, self.address.to_ipv4_mapped().is_none(), self.index)
    }

    /// Whether IP routers can forward its packets.
    pub fn is_routable(&self) -> bool {
        matches!(self.fabric, Fabric::RoceV2 | Fabric::Iwarp) && !self.is_link_local()
    }

    /// The subnet's number, and its name for people.
    pub fn subnet(&self) -> (u128, String) {
        let prefix = self.address.to_bits() >> 64 << 64;
        let ip = self.address.to_canonical();
        let (name, mark) = match self.fabric {
            Fabric::InfiniBand => return (prefix, format!("InfiniBand subnet {:#018x}", prefix >> 64)),
            Fabric::RoceV2 => ("RoCE v2", 1),
            Fabric::RoceV1 => ("RoCE v1", 2),
            Fabric::Iwarp => ("iWARP", 3),
        };
        let net = self.net.as_ref();
        let network = net.map_or(prefix, |net| match net.network() {
            IpAddr::V4(network) => network.to_ipv6_mapped().to_bits(),
            IpAddr::V6(network) => network.to_bits(),
        });
        // The fabrics cannot talk to each other, so equal prefixes on two of them must give different numbers.
        (network ^ mark << 126, format!("{name} {}", net.map_or(ip.to_string(), IpNet::to_string)))
    }
}

#[cfg(test)]
mod tests {
    use super::Fabric::{InfiniBand, RoceV1, RoceV2};
    use super::*;

    fn gid(fabric: Fabric, address: &str) -> Gid {
        let address: Ipv6Addr = address.parse().unwrap();
        let net = address.to_ipv4_mapped().map(|ip| IpNet::new(ip.into(), 24).unwrap());
        Gid { index: 0, address, fabric, interface: None, net }
    }

    #[test]
    fn roce_v2_over_ipv4_is_preferred_and_link_local_comes_last() {
        let best_first =
            [(RoceV2, "::ffff:10.0.0.1"), (RoceV2, "fd00::1"), (RoceV1, "::ffff:10.0.0.1"), (RoceV2, "fe80::1")];
        assert!(best_first.map(|(fabric, address)| gid(fabric, address).rank()).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn a_subnet_is_a_prefix_on_one_fabric() {
        let subnet = |fabric, address| gid(fabric, address).subnet().0;
        assert_eq!(subnet(RoceV2, "::ffff:10.0.0.1"), subnet(RoceV2, "::ffff:10.0.0.2"));
        assert_ne!(subnet(RoceV2, "::ffff:10.0.0.1"), subnet(RoceV2, "::ffff:10.0.1.1"));
        assert_ne!(subnet(RoceV2, "::ffff:10.0.0.1"), subnet(RoceV1, "::ffff:10.0.0.1"));
        assert_eq!(subnet(InfiniBand, "fe80::1"), subnet(InfiniBand, "fe80::2"));
        assert_ne!(subnet(InfiniBand, "fe80::1"), subnet(RoceV2, "fe80::1"));
    }
}
