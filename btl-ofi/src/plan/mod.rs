//! From a survey to the domains that one rank opens, and how their rails describe themselves.

#[cfg(test)]
mod tests;

use std::ffi::CStr;
use std::hash::{DefaultHasher, Hash, Hasher};

use railmpi_adapters::{Adapter, Candidate, Family, Host, Role};
use railmpi_btl_api::{Caps, Error, Features, Matching, Scope, Seat, Settings, host};

use crate::libfabric::{Facts, Service};

/// The providers of each family of adapters, best first.
const PROVIDERS: [(Family, &str); 5] = [
    (Family::Slingshot, "cxi"),
    (Family::Efa, "efa"),
    (Family::Usnic, "usnic"),
    (Family::OmniPath, "opx"),
    (Family::OmniPath, "psm2"),
];

/// The providers to try, in order: those that the user names, or else those of the host's adapters.
pub fn providers(host: &Host, settings: &Settings) -> Vec<String> {
    let named = settings.list(&crate::PROVIDER);
    let is_present = |family| host.adapters.iter().any(|adapter| adapter.family() == family);
    let found = PROVIDERS.iter().filter(|(family, _)| is_present(*family)).map(|(_, provider)| provider.to_string());
    if named.is_empty() { found.collect() } else { named }
}

/// What a provider must be told by the environment, before libfabric is first asked.
pub fn variables(host: &Host, provider: Option<&str>) -> &'static [(&'static CStr, &'static CStr)] {
    // iWARP has no retry for a send that finds the queue empty, and some adapters have no such queue.
    let shares_receives = |adapter: &Adapter| {
        ["mlx4_core", "mlx5_core", "bnxt_en"].contains(&adapter.driver.as_str()) || adapter.name.starts_with("rxe")
    };
    let all_share = !host.adapters.is_empty() && host.adapters.iter().all(shares_receives);
    match provider {
        // With its own shared memory it has no descriptor to sleep on.
        Some("efa") => &[(c"FI_EFA_ENABLE_SHM_TRANSFER", c"0")],
        // Without a shared receive queue, `ofi_rxm` crashes on a message that arrives as its connection closes: it posts
        // the buffer again to the queue that it has just freed.
        _ if all_share && provider.is_none_or(|name| name.contains("verbs")) => {
            &[(c"FI_OFI_RXM_USE_SRX", c"1"), (c"FI_OFI_RXM_MSG_RX_SIZE", c"1024")]
        }
        _ => &[],
    }
}

pub fn service(provider: Option<&str>, settings: &Settings) -> Service {
    match (settings.text(&crate::ENDPOINT).as_str(), provider) {
        ("datagram", _) | ("auto", Some("usnic" | "udp")) => Service::Datagram,
        _ => Service::Reliable,
    }
}

/// One rail to open.
#[derive(Debug)]
pub struct Choice {
    /// Which of the endpoints that libfabric has listed.
    pub index: usize,
    pub role: Role,
    /// Without what only the open endpoint can tell.
    pub caps: Caps,
}

/// The rails of the first provider that has any, which is none only if nothing is listed.
pub fn choose(
    host: &Host,
    listed: &[Facts],
    settings: &Settings,
    seat: Seat,
    scope: Scope,
) -> Result<Vec<Choice>, Error> {
    let included = settings.list(&crate::IF_INCLUDE);
    let mut chosen: Vec<(usize, &Facts)> = Vec::new();
    // `efa-direct` comes first, and its sends stop at the MTU although it reports the limit of RDMA.
    for (index, facts) in listed.iter().enumerate().filter(|(_, facts)| facts.fabric != "efa-direct") {
        let is_new = |(_, other): &(_, &Facts)| other.provider == facts.provider && other.domain != facts.domain;
        if (included.is_empty() || included.contains(&facts.domain)) && chosen.iter().all(is_new) {
            chosen.push((index, facts));
        }
    }
    if chosen.is_empty() && !included.is_empty() && !listed.is_empty() {
        let domains = std::collections::BTreeSet::from_iter(listed.iter().map(|facts| facts.domain.as_str()));
        return Err(Error::new(format!(
            "btl_ofi_if_include names none of the domains {}",
            Vec::from_iter(domains).join(", ")
        )));
    }
    // Loopback serves a job on one host best, and any other job not at all.
    let suits = |(_, facts): &(_, &Facts)| (facts.domain == "lo") == (scope < Scope::Network);
    if included.is_empty() && chosen.iter().any(suits) {
        chosen.retain(suits);
    }
    let all = Vec::from_iter(chosen.iter().map(|(_, facts)| describe(host, facts)));
    let is_adapter = chosen.iter().any(|(_, facts)| PROVIDERS.iter().any(|(_, provider)| *provider == facts.provider));
    let roles = if settings.is_set(&crate::MAX_DOMAINS) || is_adapter && included.is_empty() {
        let candidate = |&Caps { numa_node, bandwidth_mbs, subnet, .. }| Candidate { numa_node, bandwidth_mbs, subnet };
        let most = settings.number(&crate::MAX_DOMAINS) as usize;
        railmpi_adapters::roles(host, seat, &Vec::from_iter(all.iter().map(candidate)), most)
    } else {
        vec![Role::Open; all.len()]
    };
    let choices = chosen.iter().zip(roles).zip(all).map(|((&(index, _), role), caps)| Choice { index, role, caps });
    Ok(choices.filter(|choice| choice.role != Role::Unused).collect())
}

/// Whether a provider is asked for tags. Those of adapters match in hardware, or in their vendor's library.
pub fn asks_for_tags(matching: Matching, provider: Option<&str>) -> bool {
    let is_native = PROVIDERS.iter().any(|&(family, name)| family != Family::Usnic && Some(name) == provider);
    matching == Matching::Wanted || matching == Matching::IfNative && is_native
}

/// The one rail that matches tags. Unless that was asked for by name, it is not worth the loss of the others.
pub fn matcher(choices: Vec<Choice>, matching: Matching) -> Option<Choice> {
    let may_stand_alone = matching == Matching::Wanted || choices.len() == 1;
    choices.into_iter().find(|choice| may_stand_alone && choice.role == Role::Open)
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A number that is the same for two rails if they understand each other's messages of up to `longest` bytes.
pub fn dialect(facts: &Facts, longest: usize) -> u64 {
    hash((&facts.provider, facts.service, facts.address_format, longest))
}

fn describe(machine: &Host, facts: &Facts) -> Caps {
    let mut caps = Caps::new("ofi", &facts.domain, 256);
    caps.details = format!("{} {}", facts.provider, facts.fabric);
    caps.priority = 500;
    caps.subnet = hash((&facts.provider, &facts.fabric, facts.is_local().then(host::identity))).into();
    caps.features.set(Features::ROUTED, !facts.is_local() && facts.has_ip_address);
    caps.latency_ns = 3000;
    caps.bandwidth_mbs = facts.bandwidth_mbs.unwrap_or(caps.bandwidth_mbs);
    let adapter = machine.adapters.iter().find(|adapter| adapter.pci.is_some() && adapter.pci == facts.pci);
    caps.numa_node = facts.numa_node.or(adapter.and_then(|adapter| adapter.numa_node));
    caps
}
