//! The engine: its two halves, and its life from the first rail to the last.

use std::os::fd::BorrowedFd;

use railmpi_btl_api::{Btl, Error, Process, Region, Settings};
use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use crate::burst::Burst;
use crate::cm::Cm;
use crate::credit::Loans;
use crate::lane::{LaneId, Lanes, Op};
use crate::matching::Contexts;
use crate::message::{Pool, Room};
use crate::params::Config;
use crate::poll::Rota;
use crate::recovery::Recovery;
use crate::rendezvous::{Chooser, Chunks, Takeover};
use crate::request::Requests;
use crate::route::Routes;
use crate::wire::Kind;
use crate::{ContextId, PeerId, RequestId};

/// Where the ranks of this job have published how to reach them.
pub trait Directory: Send {
    /// What [`Modex::to_bytes`](crate::Modex::to_bytes) gave at that rank.
    ///
    /// # Errors
    /// The launcher does not answer.
    fn modex(&mut self, rank: u32) -> Result<Vec<u8>, Error>;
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

/// A peer that no rail reaches any more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerLost {
    /// Which.
    pub peer: PeerId,
    /// What has happened, with both ends and the rail.
    pub cause: Error,
}

impl std::fmt::Display for PeerLost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.cause.fmt(f)
    }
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
    pub chunks: Chunks,
    pub takeover: Takeover,
    pub loans: Loans,
    pub rooms: Slab<Room>,
    pub pool: Pool,
    /// The memory that unexpected payloads take.
    pub buffered: usize,
    /// Receives that have met an RTS, and have yet to answer it.
    pub matched: Vec<RequestId>,
    /// Registrations to end, and their rails.
    pub spent: Vec<(usize, Region)>,
    /// Wakers of those who probe a context.
    pub watchers: FxHashMap<ContextId, SmallVec<[std::task::Waker; 1]>>,
    /// Whether messages that no posted receive takes are dropped.
    pub refusing: bool,
    pub config: Config,
    pub cm: Option<Box<Cm>>,
    pub recovery: Recovery,
}

/// The point-to-point machinery of one process.
pub struct Engine {
    pub(crate) rails: Vec<Rail>,
    pub(crate) state: State,
    pub(crate) rota: Rota,
    pub(crate) burst: Burst,
    pub(crate) chooser: Chooser,
    pub(crate) identity: Identity,
    pub(crate) directory: Box<dyn Directory>,
    pub(crate) failure: Option<PeerLost>,
    pub(crate) closing: bool,
    pub(crate) warned: bool,
}

impl Engine {
    /// An engine with no rails yet.
    pub fn new(identity: Identity, settings: &Settings, directory: Box<dyn Directory>) -> Self {
        let config = Config::new(settings);
        let state = State {
            requests: Requests::default(),
            contexts: Contexts::default(),
            lanes: Lanes::default(),
            routes: Routes::default(),
            chunks: Chunks::default(),
            rooms: Slab::new(),
            pool: Pool::default(),
            buffered: 0,
            matched: Vec::new(),
            spent: Vec::new(),
            watchers: FxHashMap::default(),
            refusing: false,
            takeover: Takeover::default(),
            loans: Loans::new(config.budget / 4, config.allowance, identity.job_size as usize),
            config,
            cm: None,
            recovery: Recovery::default(),
        };
        Self {
            rails: Vec::new(),
            state,
            rota: Rota::default(),
            burst: Burst::default(),
            chooser: Chooser::default(),
            identity,
            directory,
            failure: None,
            closing: false,
            warned: false,
        }
    }

    /// Adds a rail, and returns its doorbell. Peers learn of it from the next [`Engine::modex`].
    pub fn add_rail(&mut self, btl: Box<dyn Btl>) -> Option<BorrowedFd<'_>> {
        let (patience, used) = self.rota.admit(self.rails.len(), btl.caps());
        let rail = Rail { btl, lanes: Vec::new(), paths: Vec::new(), mourned: false, patience, used };
        self.rails.push(rail);
        self.rails.last()?.btl.doorbell()
    }

    /// Closes all rails. Nothing may be sent afterwards.
    pub fn close(&mut self) {
        let lanes: Vec<_> = self.state.lanes.iter().map(|(id, _)| id).collect();
        lanes.into_iter().for_each(|lane| self.state.lanes.shut(lane));
        self.state.routes = Routes::default();
        self.state.spent.clear();
        self.rails.clear();
    }

    /// The first peer that was lost and is not known to be dead, if any. Receives that wait for it never complete.
    #[inline]
    pub fn failure(&self) -> Option<&PeerLost> {
        self.failure.as_ref()
    }

    /// Wakes every thread of a peer that sleeps, whichever of its threads takes the frame.
    ///
    /// # Errors
    /// The peer cannot be reached, and the engine is not tolerant.
    pub fn rouse(&mut self, peer: PeerId) -> Result<(), Error> {
        let lane = match self.primary_lane(peer) {
            Err(cause) if self.state.recovery.suspect(peer, &cause) => return Ok(()),
            lane => lane?,
        };
        // Another frame would not do: it may be taken by a thread that is awake, and complete nothing.
        let last = self.state.lanes[lane].backlog.ops.back();
        if !matches!(last, Some(Op::Control { head, .. }) if Kind::of(*head) == Some(Kind::Wake)) {
            self.state.lanes.control(lane, Kind::Wake, 0, 0);
        }
        self.pump();
        Ok(())
    }

    /// Whether every frame has left, and every transfer that has begun has ended.
    pub fn is_drained(&self) -> bool {
        !self.state.has_work()
            && self.state.chunks.is_empty()
            && !self.state.cm.as_ref().is_some_and(|cm| cm.is_sending())
            && self.state.lanes.iter().all(|(_, lane)| lane.backlog.held.is_empty())
    }

    /// Whether a send is waiting for its receiver, in a context that `counts`.
    pub fn has_unfinished_sends(&self, counts: impl Fn(ContextId) -> bool) -> bool {
        use crate::request::Phase::{AwaitingCts, Queued, Sending};
        let mut requests = self.state.requests.in_progress();
        requests
            .any(|request| matches!(request.phase, Queued | AwaitingCts | Sending) && counts(request.report.context))
    }
}

impl State {
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !self.lanes.busy.is_empty() | !self.matched.is_empty() | !self.spent.is_empty()
    }
}
