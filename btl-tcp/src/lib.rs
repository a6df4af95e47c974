//! The TCP transport of railmpi: one rail for each usable interface, and one connection for each peer.

#![warn(missing_docs)]
#![deny(unsafe_code)]

mod connection;
mod interfaces;
mod liveness;
#[allow(unsafe_code)]
mod memory;
#[allow(unsafe_code)]
mod outbox;
mod put;
mod rail;
mod receive;
#[allow(unsafe_code)]
mod sockets;
#[allow(unsafe_code)]
mod timer;
pub mod wire;

use railmpi_btl_api::{Btl, Error, Kind, Param, Plugin, Rails, Scope, Setup};

static IF_INCLUDE: Param = Param::new(
    "btl_tcp_if_include",
    Kind::Text,
    "",
    "The only interfaces to use, by name or subnet: eth0,ib*,10.1.0.0/16. By default all that are up are used.",
);
static IF_EXCLUDE: Param =
    Param::new("btl_tcp_if_exclude", Kind::Text, "", "Interfaces not to use, by name or subnet.");
static DISABLE_FAMILY: Param = Param::new(
    "btl_tcp_disable_family",
    Kind::Choice(&["0", "4", "6"]),
    "0",
    "The IP version not to use. An interface with addresses of both uses IPv4.",
);
static PORT_MIN: Param = Param::new(
    "btl_tcp_port_min",
    Kind::Number(0, 65535),
    "0",
    "The first port to listen on; 0 lets the kernel choose.",
)
.also(&["btl_tcp_port_min_v4", "btl_tcp_port_min_v6"]);
static PORT_RANGE: Param = Param::new(
    "btl_tcp_port_range",
    Kind::Number(1, 65536),
    "64K",
    "How many ports, from btl_tcp_port_min on, may be tried. Each rank of a host needs one.",
)
.also(&["btl_tcp_port_range_v4", "btl_tcp_port_range_v6"]);
static EAGER_LIMIT: Param = Param::new(
    "btl_tcp_eager_limit",
    Kind::Number(0, 1 << 30),
    "64K",
    "The longest message that is sent before its receiver asks for it. Values above 128K mean 128K.",
);
static CONNECT_TIMEOUT: Param = Param::new(
    "btl_tcp_connect_timeout",
    Kind::Number(1, 3600),
    "10",
    "Seconds for a peer's host to answer a call, and for a caller to identify itself.",
);
static RAIL_TIMEOUT: Param = Param::new(
    "btl_tcp_rail_timeout",
    Kind::Number(3, 86400),
    "10",
    "The seconds within which a path that drops everything is found dead. A busy or stopped peer never counts as that.",
);

/// The plugin.
pub static PLUGIN: Plugin = Plugin::new(
    "tcp",
    Scope::Network,
    &[&IF_INCLUDE, &IF_EXCLUDE, &DISABLE_FAMILY, &PORT_MIN, &PORT_RANGE, &EAGER_LIMIT, &CONNECT_TIMEOUT, &RAIL_TIMEOUT],
    open,
);

fn open(setup: &Setup<'_>) -> Result<Rails, Error> {
    sockets::raise_descriptor_limit();
    let host = interfaces::Host::survey()?;
    let (mut rails, mut failure) = (Rails::new(), None);
    for interface in host.choose(setup)? {
        match rail::Rail::open(setup, &host, interface) {
            Ok(rail) => rails.push(Box::new(rail) as Box<dyn Btl>),
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) if rails.is_empty() => return Err(error),
        Some(error) => (setup.warn)(&format!("tcp leaves an interface out: {error}")),
        None => {}
    }
    Ok(rails)
}
