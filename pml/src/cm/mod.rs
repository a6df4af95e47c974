//! The PML `cm`: one rail matches messages to receives, and moves them with no help from the engine.
//!
//! It is a mode of the engine, whose requests, queues and frames it shares. Between two ranks of one job on that rail,
//! every envelope that fits a tag travels as a tagged message. All else travels as under `ob1`.
//!
//! A receive is *offloaded* to the rail if only one such rank can answer it. Any other stays in the engine's queue. If
//! a tagged message could match it, it is *held*, and so is every later one of its context. A [`sweep`] then brings
//! the rail's unexpected messages to the engine. So each receive waits in one place, and none is ever matched twice.

mod detached;
mod layout;
#[allow(unsafe_code, reason = "it is where the rail is given the memory of messages")]
mod memory;
mod recv;
mod send;
mod sweep;

use std::collections::VecDeque;

use railmpi_btl_api::{Error, Matching, Settings, TagLimits, TagOutcome, Tagged, Token};
use rustc_hash::FxHashMap;
use slab::Slab;

use self::detached::Half;
use self::layout::Layout;
use self::memory::Staging;
use self::recv::{Held, Offloaded};
use self::sweep::Sweeper;
use crate::engine::{Rail, State};
use crate::lane::{LaneId, is_near};
use crate::params::{PML, TAG_BITS};
use crate::{ContextId, Engine, Outcome, RequestId, Selector};

/// The credit that a tagged message costs beside its payload. Providers keep an unexpected one in a whole buffer.
const OVERHEAD: usize = 8 << 10;

/// What a PML allows the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The highest tag. The library's own messages may have higher ones, if no receive of theirs takes any tag.
    pub tag: i32,
    /// How many context ids there are.
    pub contexts: u64,
}

impl Limits {
    /// Those of `ob1`.
    pub const WIDEST: Self = Self { tag: i32::MAX, contexts: 1 << 32 };
}

/// What a lane knows of the tagged messages beside it.
#[derive(Default)]
pub(crate) struct Link {
    pub sent: u64,
    received: u64,
    /// How many the peer is known to have sent.
    seen: u64,
    /// How many detached frames have gone each way.
    tickets_sent: u32,
    tickets_received: u32,
    /// Whether the peer had another lane first, by which its envelopes may come.
    is_doubtful: bool,
}

impl Link {
    /// How many messages are known to wait in the rail.
    pub fn unexpected(&self) -> usize {
        self.seen.saturating_sub(self.received) as usize
    }
}

/// What the rail has a token for.
enum Operation {
    /// A send from the buffer of its request.
    Send(RequestId),
    /// One from a copy, which lives until the rail is done with it.
    Copy(#[expect(dead_code, reason = "the rail reads it")] Staging),
    Recv(Offloaded),
    Sweep,
}

pub(crate) struct Cm {
    rail: usize,
    layout: Layout,
    limits: TagLimits,
    operations: Slab<Operation>,
    /// How many of those are sends, and how many receives.
    sends: usize,
    offloaded: usize,
    clock: u64,
    /// For each context that has any, oldest first. Some may have been matched since.
    held: FxHashMap<ContextId, VecDeque<Held>>,
    /// What has come of each detached message, by its lane and ticket.
    halves: FxHashMap<(LaneId, u32), Half>,
    /// The markers of a quiesce, each with how many tagged messages were sent before it.
    markers: Vec<(LaneId, u64)>,
    sweeper: Sweeper,
}

impl Cm {
    fn matcher<'a>(&self, rails: &'a mut [Rail]) -> Option<&'a mut dyn Tagged> {
        rails.get_mut(self.rail)?.btl.tagged()
    }

    /// The link of a new lane, if it is to have one.
    pub fn link_for(&self, rail: usize, is_of_this_job: bool, is_first: bool) -> Option<Box<Link>> {
        (rail == self.rail && is_of_this_job).then(|| Box::new(Link { is_doubtful: !is_first, ..Link::default() }))
    }

    pub fn is_sending(&self) -> bool {
        self.sends != 0
    }

    /// The receives that the rail has, each after its place in their order.
    pub fn receives(&self) -> impl Iterator<Item = (u64, ContextId, Selector)> {
        self.operations.iter().filter_map(|(_, operation)| match operation {
            Operation::Recv(it) => Some((it.age, it.context, it.wanted)),
            _ => None,
        })
    }

    pub fn receives_in(&self, context: ContextId) -> impl Iterator<Item = (Selector, RequestId)> {
        self.operations.iter().filter_map(move |(_, operation)| match operation {
            Operation::Recv(it) if it.context == context => Some((it.wanted, it.id)),
            _ => None,
        })
    }
}

impl State {
    /// Only where [`Engine::is_cm`].
    fn cm(&mut self) -> &mut Cm {
        self.cm.as_mut().expect("the PML is cm")
    }
}

impl Engine {
    /// What the parameter `pml` asks of the plugins.
    pub fn matching_for(&self, settings: &Settings) -> Matching {
        match settings.text(&PML).as_str() {
            _ if self.is_tolerant() => Matching::Unwanted,
            "cm" if cfg!(feature = "cm") => Matching::Wanted,
            "auto" if cfg!(feature = "cm") => Matching::IfNative,
            _ => Matching::Unwanted,
        }
    }

    /// Chooses the PML, once the first rails are open and before any is used.
    ///
    /// # Errors
    /// It stays `ob1`, although `cm` was asked for or suits the adapter.
    pub fn choose_pml(&mut self, settings: &Settings) -> Result<(), Error> {
        let is_asked_for = settings.text(&PML) == "cm";
        let matcher = self.rails.iter_mut().enumerate().find_map(|(rail, it)| Some((rail, it.btl.tagged()?.limits())));
        let Some((rail, limits)) = matcher else {
            let reason = match self.matching_for(settings) {
                _ if self.is_tolerant() => "fault tolerance needs ob1",
                Matching::Unwanted => "this build lacks it",
                _ => "no libfabric provider with tags serves this job (see btl and btl_ofi_provider)",
            };
            return if is_asked_for { Err(Error::new(reason)) } else { Ok(()) };
        };
        let priority = self.rails[rail].btl.caps().priority;
        let is_better = |other: &Rail| other.btl.caps().priority > priority && !is_near(other.btl.caps());
        if !is_asked_for && self.rails.iter().any(is_better) {
            return Ok(());
        }
        self.state.cm = Some(Box::new(Cm {
            rail,
            layout: Layout::new(
                limits.bits.min(settings.number(&TAG_BITS) as u32),
                limits.data_bits,
                self.identity.job_size,
            )?,
            limits,
            operations: Slab::new(),
            sends: 0,
            offloaded: 0,
            clock: 0,
            held: FxHashMap::default(),
            halves: FxHashMap::default(),
            markers: Vec::new(),
            sweeper: Sweeper::new(limits.longest),
        }));
        self.state.contexts.make_all_special();
        Ok(())
    }

    /// Whether the PML is `cm`.
    #[inline(always)]
    pub fn is_cm(&self) -> bool {
        cfg!(feature = "cm") && self.state.cm.is_some()
    }

    /// The PML, in words that are the same for two ranks if they can talk to each other.
    pub fn pml(&self) -> String {
        self.state.cm.as_ref().map_or("ob1".into(), |cm| format!("cm with {} tag bits", cm.layout.bits()))
    }

    /// What the PML allows.
    pub fn limits(&self) -> Limits {
        self.state.cm.as_ref().map_or(Limits::WIDEST, |cm| cm.layout.limits())
    }

    pub(crate) fn on_tagged(&mut self, token: Token, outcome: TagOutcome) {
        let Some(cm) = self.state.cm.as_deref_mut() else { return };
        let Some(operation) = cm.operations.try_remove(token.0 as usize) else { return };
        cm.sweeper.note_activity();
        match operation {
            Operation::Send(id) => {
                cm.sends -= 1;
                if self.state.requests.unfinished(id).is_some() {
                    self.state.end(id, if outcome == TagOutcome::Sent { Outcome::Done } else { Outcome::Failed });
                }
            }
            Operation::Copy(_) => {
                cm.sends -= 1;
                self.state.requests.stirred = true;
            }
            Operation::Recv(receive) => self.state.on_received(receive, outcome),
            Operation::Sweep => self.on_swept(outcome),
        }
        self.settle();
    }
}
