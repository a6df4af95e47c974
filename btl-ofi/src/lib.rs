//! The libfabric transport of railmpi: a rail for each near domain of one provider.
//!
//! Most providers give reliable endpoints, on which a rail only restores order. usNIC gives datagrams, on which it
//! runs a protocol of its own. The library is loaded only once it is known to be wanted.

#![deny(unsafe_code)]
#![warn(missing_docs)]

mod attended;
mod datagram;
#[expect(unsafe_code, reason = "it wraps the C library")]
mod libfabric;
mod nap;
mod peers;
mod plan;
mod reliable;
#[doc(hidden)]
pub mod wire;

use railmpi_adapters::{Host, OnDemand, Role};
use railmpi_btl_api::{Btl, Caps, Error, Kind, Param, Plugin, Rails, Scope, Settings, Setup};

use libfabric::{Description, Service};
use plan::Choice;

static PROVIDER: Param = Param::new(
    "btl_ofi_provider",
    Kind::Text,
    "",
    "The libfabric providers to try, in order: efa,tcp;ofi_rxm. By default the one for this host's EFA, usNIC, \
     Slingshot or Omni-Path adapter.",
)
.also(&["btl_ofi_provider_include", "mtl_ofi_provider_include"]);
static IF_INCLUDE: Param = Param::new(
    "btl_ofi_if_include",
    Kind::Text,
    "",
    "The only domains to use, by the names that fi_info shows. All that are named are opened.",
)
.also(&["btl_usnic_if_include"]);
static MAX_DOMAINS: Param = Param::new(
    "btl_ofi_max_domains",
    Kind::Number(1, 64),
    "1",
    "How many of the nearest domains a rank opens. Unless it is set, a provider with no adapter has all opened.",
);
static RAIL_TIMEOUT: Param = Param::new(
    "btl_ofi_rail_timeout",
    Kind::Number(4, 1 << 30),
    "10",
    "The seconds within which a reliable endpoint finds a path dead. A busy peer never counts as that, and a stopped \
     one only on a network without IP addresses.",
);
static MULTI_RECEIVE: Param = Param::new(
    "btl_ofi_multi_receive",
    Kind::Switch,
    "true",
    "Whether a few large buffers take all messages, where the provider can do that.",
);
static ENDPOINT: Param = Param::new(
    "btl_ofi_endpoint",
    Kind::Choice(&["auto", "reliable", "datagram"]),
    "auto",
    "The type of endpoint. auto means datagram for the providers usnic and udp, and reliable for all others.",
);
static RETRANSMIT: Param = Param::new(
    "btl_ofi_retransmit_timeout",
    Kind::Number(100, 1_000_000),
    "4000",
    "Microseconds after which a datagram that has not been acknowledged is first sent again.",
)
.also(&["btl_usnic_retrans_timeout"]);
static PEER_TIMEOUT: Param = Param::new(
    "btl_ofi_peer_timeout",
    Kind::Number(1, 1 << 30),
    "300",
    "Seconds for which a peer may leave datagrams unanswered. One that is computing answers; a stopped one does not.",
);
static PREFIX: Param = Param::new(
    "btl_ofi_prefix_size",
    Kind::Number(0, 256),
    "0",
    "Bytes left free before each datagram if the provider needs none, so that udp can stand in for one that does.",
);

static PARAMS: &[&Param] = &[
    &PROVIDER,
    &IF_INCLUDE,
    &MAX_DOMAINS,
    &RAIL_TIMEOUT,
    &MULTI_RECEIVE,
    &ENDPOINT,
    &RETRANSMIT,
    &PEER_TIMEOUT,
    &PREFIX,
];

/// The plugin.
pub static PLUGIN: Plugin = Plugin::new("ofi", Scope::Network, PARAMS, open).surveyed_by(save_survey).matching();

fn save_survey(settings: &Settings) -> String {
    let host = Host::survey();
    let list = |provider: &String| {
        libfabric::set_defaults(plan::variables(&host, Some(provider)));
        Description::all(Some(provider), plan::service(Some(provider), settings), settings)
    };
    let providers = plan::providers(&host, settings);
    let listed = libfabric::shielded_from_signals(|| Vec::from_iter(providers.iter().flat_map(list).flatten()));
    serde_json::to_string(&Vec::from_iter(listed.iter().map(|it| &it.facts))).expect("a survey has only text as keys")
}

fn open(setup: &Setup<'_>) -> Result<Rails, Error> {
    let host = Host::survey();
    let mut providers = Vec::from_iter(plan::providers(&host, setup.settings).into_iter().map(Some));
    if providers.is_empty() && !setup.requested {
        return Err(Error::new(
            "this host has no EFA, usNIC, Slingshot or Omni-Path adapter; name another provider with btl_ofi_provider",
        ));
    }
    // With no name, the choice is libfabric's.
    providers.resize(providers.len().max(1), None);
    let mut failures = Vec::new();
    for provider in providers.iter().map(Option::as_deref) {
        let opened = libfabric::shielded_from_signals(|| open_provider(setup, &host, provider));
        match opened {
            Ok(rails) => return Ok(rails),
            Err(cause) => failures.push(cause.to_string()),
        }
    }
    failures.dedup();
    let failures = failures.join("; ");
    if !setup.requested && setup.scope == Scope::Network {
        setup.warn_for_host(&format!(
            "other hosts are reached by something slower than libfabric: {failures} (`--mca btl ^ofi` does without it \
             silently)"
        ));
    }
    Err(Error::new(failures))
}

/// The endpoints of a provider, and those of them that are to be opened.
fn select(setup: &Setup<'_>, host: &Host, provider: Option<&str>) -> Result<(Vec<Description>, Vec<Choice>), Error> {
    let choose = |listed: &[Description]| {
        let facts = Vec::from_iter(listed.iter().map(|description| description.facts.clone()));
        plan::choose(host, &facts, setup.settings, setup.seat, setup.scope)
    };
    libfabric::set_defaults(plan::variables(host, provider));
    let service = plan::service(provider, setup.settings);
    if service == Service::Reliable && plan::asks_for_tags(setup.matching, provider) {
        let listed = Description::all_tagged(provider, setup.settings)?;
        if let Some(choice) = plan::matcher(choose(&listed)?, setup.matching) {
            return Ok((listed, vec![choice]));
        }
    }
    let listed = Description::all(provider, service, setup.settings)?;
    choose(&listed).map(|choices| (listed, choices))
}

fn open_provider(setup: &Setup<'_>, host: &Host, provider: Option<&str>) -> Result<Rails, Error> {
    let (listed, choices) = select(setup, host, provider)?;
    let facts = Vec::from_iter(listed.iter().map(|description| description.facts.clone()));
    let (mut listed, mut rails, mut failures) =
        (Vec::from_iter(listed.into_iter().map(Some)), Rails::new(), Vec::new());
    for Choice { index, role, caps } in choices {
        let description = listed[index].take().expect("an endpoint is chosen once");
        let rail = if role == Role::OnDemand {
            let later = caps.clone();
            let open = move |setup: &Setup<'_>, _: &[u8]| {
                libfabric::shielded_from_signals(|| open_rail(setup, &description, later.clone()))
            };
            OnDemand::new(caps, setup, open).map(|rail| Box::new(rail) as Box<dyn Btl>)
        } else {
            open_rail(setup, &description, caps)
        };
        match rail {
            Ok(rail) => rails.push(rail),
            Err(cause) => {
                failures.push(format!("{} of provider {}: {cause}", facts[index].domain, facts[index].provider))
            }
        }
    }
    if rails.iter().any(|rail| !rail.address().is_empty()) {
        failures.iter().for_each(|failure| setup.warn_for_host(&format!("ofi leaves out {failure}")));
        return Ok(rails);
    }
    if failures.is_empty() {
        let provider = provider.unwrap_or("any provider");
        failures.push(format!("libfabric has no usable endpoint of {provider}; `fi_info` lists what it has"));
    }
    Err(Error::new(failures.join("; ")))
}

fn open_rail(setup: &Setup<'_>, description: &Description, caps: Caps) -> Result<Box<dyn Btl>, Error> {
    Ok(match description.facts.service {
        Service::Reliable => Box::new(reliable::Rail::open(setup, description, caps)?),
        Service::Datagram => Box::new(datagram::Rail::open(setup, description, caps)?),
    })
}
