//! The engine, and the loop that takes events from its rails.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use railmpi_btl_api::{Btl, Error, Process, Region, Settings, Sleep};
use slab::Slab;

use crate::lane::{LaneId, Lanes};
use crate::matching::Contexts;
use crate::message::{Pool, Room};
use crate::params::Config;
use crate::rendezvous::{Chooser, Transfers};
use crate::request::Requests;
use crate::route::Routes;
use crate::wire::Kind;
use crate::{PeerId, RequestId};

/// How many rounds a rail counts as active after it was last used.
const ACTIVE_ROUNDS: u32 = 4096;
/// An idle rail is polled in one round of this many, unless all are idle.
pub(crate) const IDLE_INTERVAL: u32 = 64;
/// The most events that one call of [`Engine::progress`] handles, so that a flood cannot keep it from returning.
const BATCH: usize = 256;

/// How often [`Engine::progress`] polls again after it has answered something. That sees a process's dealings with
/// itself to their end, such as a cancellation, which programs expect of a single test.
const EXCHANGES: usize = 4;

/// Where the cards of this job's ranks are.
pub trait Directory: Send {
    /// What [`Card::to_bytes`](crate::Card::to_bytes) gave at that rank.
    ///
    /// # Errors
    /// The launcher does not answer.
    fn card(&mut self, rank: u32) -> Result<Vec<u8>, Error>;
}

/// Who and where an engine is.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Its process.
    pub me: Process,
    /// The number of ranks in its job.
    pub job_size: u32,
    /// The name of its host.
    pub host: String,
    /// The NUMA node that it runs on.
    pub numa_node: Option<u32>,
    /// Prints a warning.
    pub warn: fn(&str),
}

/// The nonblocking sends since the last poll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Burst {
    None,
    /// There has been one, which has left at once.
    Begun,
    /// There have been more, which a rail may be holding back.
    Gathering,
}

pub(crate) struct Rail {
    pub btl: Box<dyn Btl>,
    /// The lane of each endpoint, unless it is a path.
    pub lanes: Vec<LaneId>,
    /// The lane of each endpoint that is a path of a bond.
    pub paths: Vec<LaneId>,
    /// Whether its loss has been warned of.
    pub mourned: bool,
    /// For how many polls in a row it may keep the others waiting.
    pub patience: u32,
    /// The round in which it last sent or received, unless it is the hot one.
    pub used: u32,
}

/// All that a frame can change.
pub(crate) struct State {
    pub requests: Requests,
    pub contexts: Contexts,
    pub lanes: Lanes,
    pub routes: Routes,
    pub transfers: Transfers,
    pub rooms: Slab<Room>,
    pub pool: Pool,
    /// The memory that unexpected payloads take.
    pub buffered: usize,
    /// Receives that have met an offer, and have yet to answer it.
    pub matched: Vec<RequestId>,
    /// Registrations to end, and their rails.
    pub spent: Vec<(usize, Region)>,
    /// Wakers of those who probe a context, by its number.
    pub watchers: Vec<(u32, std::task::Waker)>,
    /// Whether messages that no posted receive takes are dropped.
    pub refusing: bool,
    pub config: Config,
}

/// The point-to-point machinery of one process.
pub struct Engine {
    pub(crate) rails: Vec<Rail>,
    pub(crate) state: State,
    /// Counts passes over the rails.
    pub(crate) round: u32,
    /// The rail that had the last event. It is polled first, and in every round.
    pub(crate) hot: usize,
    /// Whether another rail may be active too.
    pub(crate) company: bool,
    pub(crate) burst: Burst,
    pub(crate) chooser: Chooser,
    pub(crate) identity: Identity,
    pub(crate) directory: Box<dyn Directory>,
    pub(crate) failure: Option<Error>,
    pub(crate) closing: bool,
    pub(crate) warned: bool,
}

impl Engine {
    /// An engine with no rails yet.
    pub fn new(identity: Identity, settings: &Settings, directory: Box<dyn Directory>) -> Self {
        let state = State {
            requests: Requests::default(),
            contexts: Contexts::default(),
            lanes: Lanes::default(),
            routes: Routes::default(),
            transfers: Transfers::default(),
            rooms: Slab::new(),
            pool: Pool::default(),
            buffered: 0,
            matched: Vec::new(),
            spent: Vec::new(),
            watchers: Vec::new(),
            refusing: false,
            config: Config::new(settings, identity.job_size),
        };
        Self {
            rails: Vec::new(),
            state,
            round: 0,
            hot: 0,
            company: false,
            burst: Burst::None,
            chooser: Chooser::default(),
            identity,
            directory,
            failure: None,
            closing: false,
            warned: false,
        }
    }

    /// Adds a rail, and returns its doorbell. Peers learn of it from the next [`Engine::card`].
    pub fn add_rail(&mut self, btl: Box<dyn Btl>) -> Option<BorrowedFd<'_>> {
        self.hot = self.rails.len();
        let used = self.round.wrapping_sub(ACTIVE_ROUNDS);
        let patience = if btl.caps().latency_ns < 500 { 8 * IDLE_INTERVAL } else { IDLE_INTERVAL };
        self.rails.push(Rail { btl, lanes: Vec::new(), paths: Vec::new(), mourned: false, patience, used });
        self.rails[self.hot].btl.doorbell()
    }

    /// Closes all rails. Nothing may be sent afterwards.
    pub fn close(&mut self) {
        let lanes: Vec<_> = self.state.lanes.iter().map(|(id, _)| id).collect();
        lanes.into_iter().for_each(|lane| self.state.lanes.shut(lane));
        self.state.routes = Routes::default();
        self.state.spent.clear();
        self.rails.clear();
    }

    /// Why a peer was lost, if one was. Receives that wait for it never complete.
    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Handles one event if there is any, and says whether anything happened.
    #[inline]
    pub fn step(&mut self) -> bool {
        self.end_burst();
        self.round = self.round.wrapping_add(1);
        let mut happened = self.poll(self.hot);
        if (self.company && !happened) || self.round.is_multiple_of(IDLE_INTERVAL) {
            happened |= self.poll_others(self.round.is_multiple_of(IDLE_INTERVAL));
        }
        if self.state.has_work() {
            happened |= self.pump();
        }
        happened
    }

    /// Handles what has arrived on all rails, and says whether anything happened.
    pub fn progress(&mut self) -> bool {
        self.end_burst();
        let mut happened = false;
        for _ in 0..EXCHANGES {
            happened |= (0..self.rails.len()).fold(false, |happened, rail| self.poll_burst(rail) | happened);
            if !(self.state.has_work() && self.pump()) {
                break;
            }
            happened = true;
        }
        happened
    }

    /// Handles the events that one rail has.
    #[inline(never)]
    fn poll_burst(&mut self, rail: usize) -> bool {
        let mut events = 0;
        while events < BATCH && self.poll(rail) {
            events += 1;
        }
        if events != 0 {
            self.make_hot(rail);
        }
        events != 0
    }

    /// The same as [`Engine::step`], for a caller that waits for more than one event.
    #[inline]
    pub fn stride(&mut self) -> bool {
        self.end_burst();
        if !self.poll_burst(self.hot) {
            return self.step();
        }
        if self.state.has_work() {
            self.pump();
        }
        true
    }

    /// Sends what nonblocking sends have left waiting for company.
    #[inline]
    pub fn end_burst(&mut self) {
        if self.burst != Burst::None && std::mem::replace(&mut self.burst, Burst::None) == Burst::Gathering {
            self.rails.iter_mut().for_each(|rail| rail.btl.flush());
        }
    }

    #[inline(never)]
    fn poll_others(&mut self, idle_ones_too: bool) -> bool {
        let (hot, mut happened) = (self.hot, false);
        self.company = false;
        for rail in (0..self.rails.len()).filter(|rail| *rail != hot) {
            let active = self.round.wrapping_sub(self.rails[rail].used) < ACTIVE_ROUNDS;
            self.company |= active;
            happened |= (active || idle_ones_too) && self.poll_any(rail);
        }
        happened
    }

    /// Polls a rail, and makes it the hot one if it has an event.
    fn poll_any(&mut self, rail: usize) -> bool {
        let happened = self.poll(rail);
        if happened {
            self.make_hot(rail);
        }
        happened
    }

    fn make_hot(&mut self, rail: usize) {
        if rail != self.hot {
            let old = std::mem::replace(&mut self.hot, rail);
            self.note_use(old);
        }
    }

    /// Has a rail polled in every round for some time.
    #[inline(always)]
    pub(crate) fn note_use(&mut self, rail: usize) {
        if rail != self.hot {
            (self.rails[rail].used, self.company) = (self.round, true);
        }
    }

    #[inline(always)]
    fn poll(&mut self, index: usize) -> bool {
        let Some(rail) = self.rails.get_mut(index) else { return false };
        let Some(event) = rail.btl.poll() else { return false };
        if let Some(rest) = self.state.on_event(&rail.lanes, &rail.paths, event) {
            self.follow_up(index, rest);
        }
        true
    }

    /// Prepares every rail for the caller's sleep, and says how long that may last.
    pub fn arm(&mut self, now: Instant) -> Sleep {
        self.end_burst();
        if self.pump() {
            return Sleep::Busy;
        }
        self.rails.iter_mut().fold(Sleep::Armed, |sleep, rail| match (sleep, rail.btl.arm(now)) {
            (Sleep::Busy, _) | (_, Sleep::Busy) => Sleep::Busy,
            (Sleep::Until(one), Sleep::Until(other)) => Sleep::Until(one.min(other)),
            (Sleep::Armed, other) | (other, Sleep::Armed) => other,
        })
    }

    /// Says that the sleep is over.
    pub fn disarm(&mut self) {
        self.rails.iter_mut().for_each(|rail| rail.btl.disarm());
    }

    /// Makes the next steps poll every rail, since any of them may have rung.
    pub fn wake_rails(&mut self) {
        self.company = true;
        self.rails.iter_mut().for_each(|rail| rail.used = self.round.wrapping_sub(ACTIVE_ROUNDS - IDLE_INTERVAL));
    }

    /// Wakes a peer if it is asleep, by sending it a frame that says nothing.
    ///
    /// # Errors
    /// The peer cannot be reached.
    pub fn rouse(&mut self, peer: PeerId) -> Result<(), Error> {
        let lane = self.primary_lane(peer)?;
        // A peer with a backlog has frames to wake it already.
        if self.state.lanes[lane].backlog.is_empty() {
            self.state.lanes.control(lane, Kind::Credit, 0, 0);
            self.pump();
        }
        Ok(())
    }

    /// Whether every frame has left, and every transfer that has begun has ended.
    pub fn is_drained(&self) -> bool {
        !self.state.has_work()
            && self.state.transfers.is_empty()
            && self.state.lanes.iter().all(|(_, lane)| lane.held.is_empty())
    }

    /// Whether a send is waiting for its receiver, in a context whose number `counts`.
    pub fn has_unfinished_sends(&self, counts: impl Fn(u32) -> bool) -> bool {
        use crate::request::Phase::{Offered, Queued, Sending};
        let mut requests = self.state.requests.in_progress();
        requests.any(|request| matches!(request.phase, Queued | Offered | Sending) && counts(request.report.context))
    }
}

impl State {
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !self.lanes.busy.is_empty() | !self.matched.is_empty() | !self.spent.is_empty()
    }
}
