//! Which provider and which of its domains become rails, and how those describe themselves.

use std::hash::{DefaultHasher, Hash, Hasher};

use railmpi_btl_api::{Caps, Error, Features, Scope, Setup, host};

use crate::libfabric::{Offer, Service};

/// The providers to try, in order. `None` leaves the choice to libfabric, which this does not load.
pub fn providers(setup: &Setup<'_>) -> Result<Vec<Option<String>>, Error> {
    let mut names = setup.settings.list(&crate::PROVIDER);
    if names.is_empty() {
        names.extend(crate::hardware::providers("/sys/class".as_ref()).into_iter().map(String::from));
    }
    match (names.is_empty(), setup.requested) {
        (false, _) => Ok(names.into_iter().map(Some).collect()),
        (true, true) => Ok(vec![None]),
        (true, false) => Err(Error::new(
            "this host has no EFA, usNIC, Slingshot or Omni-Path adapter; name another provider with btl_ofi_provider",
        )),
    }
}

/// One offer for each usable domain of the first provider that has any.
pub fn offers(setup: &Setup<'_>, providers: &[Option<String>]) -> Result<Vec<Offer>, Error> {
    let (included, mut left_out) = (setup.settings.list(&crate::IF_INCLUDE), Vec::new());
    for provider in providers.iter().map(Option::as_deref) {
        let service = match (setup.settings.text(&crate::ENDPOINT).as_str(), provider) {
            ("datagram", _) | ("auto", Some("usnic" | "udp")) => Service::Datagram,
            _ => Service::Reliable,
        };
        let mut chosen: Vec<Offer> = Vec::new();
        for offer in Offer::all(provider, service)? {
            if !included.is_empty() && !included.contains(&offer.domain) {
                left_out.push(offer.domain);
            } else if chosen.iter().all(|other| other.provider == offer.provider && other.domain != offer.domain) {
                chosen.push(offer);
            }
        }
        // Loopback serves a job on one host best, and any other job not at all.
        let suits = |offer: &Offer| (offer.domain == "lo") == (setup.scope < Scope::Network);
        if included.is_empty() && chosen.iter().any(suits) {
            chosen.retain(suits);
        }
        if !chosen.is_empty() {
            return Ok(chosen);
        }
    }
    left_out.sort();
    left_out.dedup();
    let names: Vec<_> = providers.iter().map(|name| name.as_deref().unwrap_or("any provider")).collect();
    Err(Error::new(if left_out.is_empty() {
        format!("libfabric has no usable endpoint of {}; `fi_info` lists what it has", names.join(" or "))
    } else {
        format!("btl_ofi_if_include names none of the domains {}", left_out.join(", "))
    }))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A number that is the same for two rails if they understand each other's messages of up to `longest` bytes.
pub fn dialect(offer: &Offer, longest: usize) -> u64 {
    hash((&offer.provider, offer.service, offer.address_format, longest))
}

/// What a rail on this offer says of itself, apart from its one-sided features.
pub fn describe(offer: &Offer, max_frame: usize) -> Caps {
    let mut caps = Caps::new("ofi", &offer.domain, max_frame);
    let local = offer.domain == "lo" || !offer.leaves_host;
    caps.details = format!("({} {})", offer.provider, offer.fabric);
    caps.priority = 500;
    caps.subnet = hash((&offer.provider, &offer.fabric, local.then(host::identity))).into();
    caps.features.set(Features::ROUTED, !local && offer.has_ip_address());
    caps.latency_ns = 3000;
    caps.bandwidth_mbs = offer.bandwidth_mbs.unwrap_or(caps.bandwidth_mbs);
    caps.numa_node = offer.pci_address.as_ref().and_then(|address| {
        std::fs::read_to_string(format!("/sys/bus/pci/devices/{address}/numa_node")).ok()?.trim().parse().ok()
    });
    caps
}
