//! The shared-memory transport of railmpi.
//!
//! Each process owns one segment, which holds the rings that it receives from. Senders start on
//! the ring that is open to all, and move to one of their own while they are busy. Large messages may also go from
//! buffer to buffer by cross-memory attach.

#![deny(unsafe_code)]

mod address;
#[allow(unsafe_code, reason = "it copies between processes")]
mod attach;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handover;
mod lobby;
mod outbox;
mod peers;
#[allow(unsafe_code, reason = "it lends frames that lie in a ring")]
mod rail;
#[allow(unsafe_code, reason = "it is a queue in shared memory")]
mod ring;
#[allow(unsafe_code, reason = "it lays out shared memory")]
mod segment;
mod sync;

use railmpi_btl_api::{Kind, Param, Plugin, Scope};

static EAGER_LIMIT: Param = Param::new(
    "btl_sm_eager_limit",
    Kind::Number(64, segment::MAX_FRAME as u64),
    "16K",
    "The longest message that is sent before its receiver has asked for it.",
)
.also(&["btl_vader_eager_limit"]);

static SINGLE_COPY: Param = Param::new(
    "btl_sm_single_copy_mechanism",
    Kind::Choice(&["cma", "none"]),
    "cma",
    "Whether large messages may be copied straight between the processes' buffers, by cross-memory attach.",
)
.also(&["btl_vader_single_copy_mechanism"]);

/// The plugin.
pub static PLUGIN: Plugin = Plugin::new("sm", Scope::Host, &[&EAGER_LIMIT, &SINGLE_COPY], |setup| {
    Ok(vec![Box::new(rail::SharedMemoryRail::open(setup)?)])
});
