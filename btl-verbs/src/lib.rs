//! The InfiniBand and RoCE transport of railmpi: one rail for each active port, and one queue pair for each peer.

#![warn(missing_docs)]

pub mod baseline;
mod courier;
#[doc(hidden)]
pub mod device_file;
mod diagnosis;
mod hardware;
mod params;
mod port;
mod rail;
mod subnet;
#[doc(hidden)]
pub mod wire;

use std::sync::Once;

use railmpi_btl_api::{Error, Plugin, Rails, Scope, Setup};

/// The plugin.
pub static PLUGIN: Plugin = Plugin::new("verbs", Scope::Network, params::ALL, open);

fn open(setup: &Setup<'_>) -> Result<Rails, Error> {
    static TOLD: Once = Once::new();
    if setup.scope < Scope::Network && !setup.requested {
        return Err(Error::new("a job on one host uses it only if the parameter btl names it"));
    }
    let (mut rails, mut refusals) = (Rails::new(), Vec::new());
    for port in port::survey(setup.settings, setup.warn)? {
        match port.and_then(|port| rail::Rail::open(port, setup)) {
            Ok(rail) => rails.push(Box::new(rail)),
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    let refusals = refusals.join("; ");
    let caller_tells = rails.is_empty() && setup.requested;
    if !refusals.is_empty() && !caller_tells {
        TOLD.call_once(|| (setup.warn)(&format!("verbs leaves an RDMA port unused: {refusals}")));
    }
    if rails.is_empty() { Err(Error::new(refusals)) } else { Ok(rails) }
}
