//! A process's entry in the modex: its host, its kind of processor, and the address of each of its rails.

use railmpi_btl_api::{Btl, Error, Features};
use railmpi_datatype::LongDouble;
use serde::{Deserialize, Serialize};

use crate::wire::VERSION;

/// What must be alike in all processes of a job, in a form that never changes: wire version, byte order, word size.
const DIALECT: [u8; 3] = [VERSION as u8, cfg!(target_endian = "big") as u8, size_of::<usize>() as u8];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Port {
    pub plugin: String,
    pub name: String,
    pub subnet: u128,
    pub routed: bool,
    pub bandwidth_mbs: u32,
    pub delivers_puts: bool,
    /// Such a port cannot be called.
    pub on_demand: bool,
    pub address: Vec<u8>,
}

/// How to reach one process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Modex {
    pub(crate) host: String,
    pub(crate) pml: String,
    pub(crate) ports: Vec<Port>,
    pub(crate) has_x87: bool,
    /// Whether the process wants notes about the types of the messages that it gets.
    pub reads_notes: bool,
}

impl Modex {
    pub(crate) fn new<'a>(host: &str, pml: String, rails: impl Iterator<Item = &'a dyn Btl>) -> Self {
        let port = |rail: &dyn Btl| {
            let caps = rail.caps();
            Port {
                plugin: caps.plugin.into(),
                name: format!("{} {}", caps.port, caps.details).trim_end().into(),
                subnet: caps.subnet,
                routed: caps.features.contains(Features::ROUTED),
                bandwidth_mbs: caps.bandwidth_mbs,
                delivers_puts: caps.features.contains(Features::DELIVERED_PUT),
                on_demand: caps.features.contains(Features::ON_DEMAND),
                address: rail.address().into(),
            }
        };
        Self {
            host: host.into(),
            pml,
            ports: rails.map(port).collect(),
            has_x87: LongDouble::NATIVE == LongDouble::X87,
            reads_notes: false,
        }
    }

    /// How the process stores a `long double`.
    pub fn long_double(&self) -> LongDouble {
        if self.has_x87 { LongDouble::X87 } else { LongDouble::Quad }
    }

    /// The modex as it is published.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_extend(self, DIALECT.to_vec()).expect("a vector takes any length")
    }

    /// Reads a peer's modex.
    ///
    /// # Errors
    /// It is malformed, or comes from a process that cannot exchange frames with this one.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let malformed = || Error::new("its address is malformed");
        let (dialect, modex) = bytes.split_first_chunk::<3>().ok_or_else(malformed)?;
        let differences = ["wire version (install one version of railmpi everywhere)", "byte order", "word size"];
        if let Some(which) = (0..DIALECT.len()).find(|&which| dialect[which] != DIALECT[which]) {
            return Err(Error::new(format!("it has another {}", differences[which])));
        }
        postcard::from_bytes(modex).map_err(|_| malformed())
    }

    fn ports_of<'a>(&'a self, plugin: &'a str) -> impl Iterator<Item = (usize, &'a Port)> + Clone {
        self.ports.iter().enumerate().filter(move |(_, port)| port.plugin == plugin && !port.on_demand)
    }

    /// Each of our ports on demand that has one of the peer's open ports on its subnet, with the first such.
    pub(crate) fn pairs_on_demand(&self, peer: &Modex, plugin: &str) -> Vec<(usize, usize)> {
        let mine = self.ports.iter().enumerate().filter(|(_, port)| port.plugin == plugin && port.on_demand);
        let neighbour = |port: &Port| peer.ports_of(plugin).find(|(_, other)| other.subnet == port.subnet);
        mine.filter_map(|(index, port)| Some((index, neighbour(port)?.0))).collect()
    }

    /// Which of our ports talks to which of the peer's. The peer arrives at the same pairs.
    pub(crate) fn pairs<'a>(&'a self, peer: &'a Modex, plugin: &'a str, reach: Reach) -> Vec<(usize, usize)> {
        let (mine, theirs) = (self.ports_of(plugin), peer.ports_of(plugin));
        let together = |a: &Port, b: &Port| match reach {
            Reach::Subnet => a.subnet == b.subnet,
            // Across subnets, leave out the ports that had a neighbour and could not reach it.
            Reach::Routed => [a, b].iter().all(|port| port.routed && !self.shares(peer, port)),
        };
        let partner = |(index, port): (usize, &'a Port)| {
            let place = mine.clone().take_while(|(other, _)| *other < index).filter(|(_, other)| together(port, other));
            Some((index, theirs.clone().filter(|(_, other)| together(port, other)).nth(place.count())?.0))
        };
        mine.clone().filter_map(partner).collect()
    }

    fn shares(&self, peer: &Modex, port: &Port) -> bool {
        [self, peer].iter().all(|modex| modex.ports_of(&port.plugin).any(|(_, other)| other.subnet == port.subnet))
    }

    pub(crate) fn port_names(&self, plugin: Option<&str>) -> String {
        let ports =
            self.ports.iter().filter(|port| plugin.map_or(port.plugin != "self", |plugin| port.plugin == plugin));
        let name = |port: &Port| {
            if port.name == port.plugin { port.name.clone() } else { format!("{} {}", port.plugin, port.name) }
        };
        let names: Vec<_> = ports.map(name).collect();
        if names.is_empty() { "no port".into() } else { names.join(", ") }
    }
}

/// Which ports count as able to talk to each other.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    Subnet,
    Routed,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn modex(subnets: &[u128]) -> Modex {
        let port = |&subnet| Port {
            plugin: "net".into(),
            name: String::new(),
            subnet,
            routed: subnet >= 100,
            bandwidth_mbs: 0,
            delivers_puts: false,
            on_demand: false,
            address: Vec::new(),
        };
        Modex {
            host: String::new(),
            pml: String::new(),
            ports: subnets.iter().map(port).collect(),
            has_x87: true,
            reads_notes: false,
        }
    }

    fn pairs(mine: &[u128], theirs: &[u128], reach: Reach) -> Vec<(usize, usize)> {
        modex(mine).pairs(&modex(theirs), "net", reach)
    }

    #[test]
    fn three_ports_against_five_give_three_pairs_on_both_sides() {
        assert_eq!(pairs(&[1, 2, 1], &[2, 1, 2, 1, 1], Reach::Subnet), [(0, 1), (1, 0), (2, 3)]);
        assert_eq!(pairs(&[2, 1, 2, 1, 1], &[1, 2, 1], Reach::Subnet), [(0, 1), (1, 0), (3, 2)]);
    }

    #[test]
    fn different_subnets_pair_only_when_routed() {
        assert_eq!(pairs(&[1], &[2], Reach::Subnet), []);
        assert_eq!(pairs(&[1], &[2], Reach::Routed), []);
        assert_eq!(pairs(&[172, 1, 101], &[172, 102], Reach::Routed), [(2, 1)]);
    }

    #[test]
    fn another_byte_order_is_refused_by_name() {
        let mut bytes = modex(&[1]).to_bytes();
        assert_eq!(Modex::parse(&bytes).unwrap().ports.len(), 1);
        bytes[1] ^= 1;
        assert_eq!(Modex::parse(&bytes).unwrap_err().to_string(), "it has another byte order");
    }
}
