//! How packets leave a port: its GID, its partition, and their class and timers.

use std::time::Duration;

use railmpi_btl_api::{Kind, Settings};

use crate::device_file::Tuning;
use crate::params;
use crate::survey::{DeviceFacts, Fabric, Gid, PortFacts};
use crate::wire::Location;

const FULL_MEMBER: u16 = 0x8000;

#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub here: Location,
    pub port: u8,
    pub gid_index: u8,
    pub partition_index: u16,
    pub service_level: u8,
    pub traffic_class: u8,
    pub timeout: u8,
    pub retries: u8,
    /// Whether every packet needs a global routing header.
    pub always_global: bool,
}

impl Path {
    /// The path, and the number of its partition.
    pub(super) fn new(
        device: &DeviceFacts,
        port: &PortFacts,
        gid: &Gid,
        tuning: Tuning,
        settings: &Settings,
    ) -> Result<(Self, u16), String> {
        let (partition_index, partition) = match gid.fabric {
            Fabric::Iwarp => (0, 0),
            _ => choose_partition(&port.partition_keys, settings.number(&params::PKEY) as u16)?,
        };
        let asked_class = settings.number(&params::TRAFFIC_CLASS) as u8;
        let path = Self {
            here: Location {
                gid: gid.address.octets(),
                lid: port.lid,
                mtu: (port.mtu.min(tuning.mtu.unwrap_or(4096)).max(256).ilog2() - 7) as u8,
                reads: device.max_reads.min(16),
                has_atomics: device.has_atomics.into(),
                fabric: gid.fabric as u16,
            },
            port: port.port,
            gid_index: gid.index,
            partition_index,
            service_level: settings.number(&params::SERVICE_LEVEL) as u8,
            traffic_class: match gid.fabric {
                _ if settings.is_set(&params::TRAFFIC_CLASS) => asked_class,
                Fabric::RoceV2 => port.traffic_class.unwrap_or(asked_class),
                _ => 0,
            },
            timeout: settings.number(&params::TIMEOUT) as u8,
            retries: settings.number(&params::RETRY_COUNT) as u8,
            always_global: port.needs_global_header,
        };
        Ok((path, partition))
    }

    /// How long a silent path takes to count as dead.
    pub fn patience(&self) -> Duration {
        Duration::from_nanos(4096 << self.timeout) * (u32::from(self.retries) + 1)
    }
}

pub(super) fn choose_gid(port: &PortFacts, settings: &Settings) -> Result<Gid, String> {
    let asked = settings.text(&params::GID_INDEX).to_lowercase();
    if let "auto" | "-1" = asked.as_str() {
        // A port has an entry for each of its VLANs, of which the user may have named one.
        let include = settings.list(&params::IF_INCLUDE);
        let is_named = |gid: &Gid| gid.interface.as_ref().is_some_and(|name| include.contains(name));
        let best = port.gids.iter().min_by_key(|gid| (!is_named(gid), gid.rank()));
        return best.cloned().ok_or_else(|| "it has no GID; give its interface an IP address".into());
    }
    let index = Kind::Number(0, 255).normalize(&asked).ok().and_then(|digits| digits.parse().ok());
    let named = port.gids.iter().find(|gid| Some(gid.index) == index).cloned();
    named.ok_or_else(|| format!("btl_verbs_gid_index is {asked}, but it has no such GID; see `ibv_devinfo -v`"))
}

/// An index in the table, and that partition's number. Two limited members of a partition cannot talk to each other.
fn choose_partition(keys: &[u16], asked: u16) -> Result<(u16, u16), String> {
    let entries = (0..).zip(keys).map(|(index, key)| (index, key & !FULL_MEMBER, key & FULL_MEMBER != 0));
    let fits = |&(_, number, is_full): &(u16, u16, bool)| match asked {
        0 => is_full && number != 0,
        _ => number == asked & !FULL_MEMBER,
    };
    let best = entries.filter(fits).min_by_key(|&(index, _, is_full)| (!is_full, index));
    best.map(|(index, number, _)| (index, number)).ok_or_else(|| match asked {
        0 => "it is a full member of no partition; ask for one, or name a limited one with btl_verbs_pkey".into(),
        _ => format!("it is not in partition {asked:#x}; check btl_verbs_pkey"),
    })
}
