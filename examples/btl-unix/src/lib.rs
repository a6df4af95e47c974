//! An example of a transport for railmpi, on Unix datagram sockets. `docs/plugins.md` walks through it.
//!
//! The kernel keeps such datagrams whole and in order, and refuses one rather than lose it. So one socket serves all
//! peers, and a frame is one datagram.

mod rail;
mod wire;

use railmpi_btl_api::{Kind, Param, Plugin, Scope};

static MAX_FRAME: Param = Param::new(
    "btl_unix_max_frame",
    Kind::Number(256, wire::MAX_BODY as u64),
    "32K",
    "The longest body of a datagram.",
);

/// What `cargo xtask install --plugin` looks for.
pub static PLUGIN: Plugin = Plugin::new("unix", Scope::Host, &[&MAX_FRAME], |setup| {
    Ok(vec![Box::new(rail::Rail::open(setup.me, setup.settings.number(&MAX_FRAME) as usize)?)])
});
