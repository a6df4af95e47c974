//! The libfabric transport of railmpi: one rail for each domain of one provider.
//!
//! Most providers give reliable endpoints, on which a rail only restores order. usNIC gives datagrams, on which it
//! runs a protocol of its own. The library is loaded only once it is known to be wanted.

#![warn(missing_docs)]

mod choose;
mod datagram;
mod hardware;
mod libfabric;
mod nap;
mod peers;
mod reliable;
#[doc(hidden)]
pub mod wire;

use std::mem::MaybeUninit;

use railmpi_btl_api::{Btl, Error, Kind, Param, Plugin, Rails, Scope, Setup};

use libfabric::{Offer, Service};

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
    "The only domains to use, by the names that fi_info shows. By default all are used.",
)
.also(&["btl_usnic_if_include"]);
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

/// The plugin.
pub static PLUGIN: Plugin =
    Plugin::new("ofi", Scope::Network, &[&PROVIDER, &IF_INCLUDE, &ENDPOINT, &RETRANSMIT, &PEER_TIMEOUT, &PREFIX], open);

fn open(setup: &Setup<'_>) -> Result<Rails, Error> {
    let providers = choose::providers(setup)?;
    libfabric::shielded_from_signals(|| {
        let (mut rails, mut failures) = (Rails::new(), Vec::new());
        for offer in choose::offers(setup, &providers)? {
            match open_rail(setup, &offer) {
                Ok(rail) => rails.push(rail),
                Err(cause) => failures.push(format!("{} of provider {}: {cause}", offer.domain, offer.provider)),
            }
        }
        if rails.is_empty() {
            return Err(Error::new(failures.join("; ")));
        }
        failures.iter().for_each(|failure| (setup.warn)(&format!("ofi leaves out {failure}")));
        Ok(rails)
    })
}

fn open_rail(setup: &Setup<'_>, offer: &Offer) -> Result<Box<dyn Btl>, Error> {
    Ok(match offer.service {
        Service::Reliable => Box::new(reliable::Rail::open(setup, offer)?),
        Service::Datagram => Box::new(datagram::Rail::open(setup, offer)?),
    })
}

/// Lets the `pack` of [`Btl::send_packed`] write to initialised bytes.
fn pack_into(room: &mut [u8], pack: &mut dyn FnMut(&mut [MaybeUninit<u8>])) {
    // SAFETY: the two types have one layout, and `pack` writes only values.
    pack(unsafe { &mut *(std::ptr::from_mut(room) as *mut [MaybeUninit<u8>]) });
}
