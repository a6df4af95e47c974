//! The engine's parameters.

use railmpi_btl_api::{Kind, Param, Settings};

pub(crate) static PML: Param = Param::new(
    "pml",
    Kind::Choice(&["auto", "ob1", "cm"]),
    "auto",
    "Who matches messages: ob1 in the library, or cm in libfabric's provider. With auto it is cm where a rank has one \
     rail of cxi, efa, opx or psm2.",
);

pub(crate) static TAG_BITS: Param = Param::new(
    "pml_cm_tag_bits",
    Kind::Number(1, 64),
    "64",
    "The most bits of the provider's tags that cm uses. MPI_TAG_UB and the number of communicators follow from them.",
);

static BUDGET: Param = Param::new(
    "pml_eager_budget",
    Kind::Number(0, 1 << 40),
    "256M",
    "The bytes of messages that a rank buffers before their receives are posted. Beyond it, payloads wait at their \
     senders.",
);

static ALLOWANCE: Param = Param::new(
    "pml_eager_allowance",
    Kind::Number(0, 1 << 22),
    "4M",
    "The bytes that a sender may have on their way to one receiver, unasked. In a large job only busy senders get so \
     many, so that all allowances together stay within a quarter of pml_eager_budget.",
);

static PROTOCOL: Param = Param::new(
    "pml_rendezvous_protocol",
    Kind::Choice(&["auto", "copy", "uncached", "put", "get", "split"]),
    "auto",
    "How a large message moves where the rail allows it: copied through frames, the same and stored past the cache, \
     put by its sender, got by its receiver, or half of each. Within a host, auto times them as the job runs.",
);

static DEPTH: Param = Param::new(
    "pml_pipeline_depth",
    Kind::Number(1, 64),
    "3",
    "How many chunks of one message are registered and on their way on each rail.",
)
.also(&["pml_ob1_recv_pipeline_depth"]);

static FAILOVER_WINDOW: Param = Param::new(
    "pml_failover_window",
    Kind::Number(0, 1 << 40),
    "8M",
    "The most bytes that are kept for a peer on several rails until it confirms them, so that the loss of a rail can \
     be made good. With 0 none are, and that loss ends the job.",
);

/// Every parameter of the engine.
pub static PARAMS: &[&Param] = &[&PML, &TAG_BITS, &BUDGET, &ALLOWANCE, &PROTOCOL, &DEPTH, &FAILOVER_WINDOW];

/// How the payload of a rendezvous moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Copy,
    /// A copy whose receiver stores past the cache.
    Uncached,
    Put,
    Get,
    Split,
}

pub(crate) struct Config {
    pub budget: usize,
    pub allowance: usize,
    pub protocol: Option<Protocol>,
    pub depth: usize,
    pub failover_window: usize,
}

impl Config {
    pub fn new(settings: &Settings) -> Self {
        Self {
            budget: settings.number(&BUDGET) as usize,
            allowance: settings.number(&ALLOWANCE) as usize,
            protocol: match settings.text(&PROTOCOL).as_str() {
                "copy" => Some(Protocol::Copy),
                "put" => Some(Protocol::Put),
                "get" => Some(Protocol::Get),
                "split" => Some(Protocol::Split),
                "uncached" => Some(Protocol::Uncached),
                _ => None,
            },
            depth: settings.number(&DEPTH) as usize,
            failover_window: settings.number(&FAILOVER_WINDOW) as usize,
        }
    }
}
