//! Which lanes lead to a peer. They are chosen when the first message goes there, and its modex is fetched only then.

mod pairing;
mod recent;

use std::cmp::Reverse;

use railmpi_btl_api::{Endpoint, Error, Process};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::recent::Recent;
use crate::credit::Credit;
use crate::event::lane_in;
use crate::lane::{Lane, LaneId};
use crate::modex::Modex;
use crate::wire::Kind;
use crate::{Departure, Engine, Outcome, PeerLost};

/// One engine's number for a process. The ranks of its own job are numbered by rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId(pub u32);

/// A process of another job.
struct Stranger {
    process: Process,
    modex: Option<Box<Modex>>,
}

pub(crate) struct Route {
    pub host: String,
    /// The lane that all envelopes take.
    pub primary: LaneId,
    /// The lanes for bulk data, where there is no bond.
    pub lanes: SmallVec<[LaneId; 2]>,
    /// Counts transfers, so that each begins on another lane.
    pub turn: usize,
    /// Which port of the peer's modex the primary lane leads to.
    pub remote_port: usize,
    /// Whether all the ports that the lanes lead to have `DELIVERED_PUT`.
    pub delivers_puts: bool,
}

#[derive(Default)]
pub(crate) struct Routes {
    pub recent: Recent,
    pub known: FxHashMap<PeerId, Route>,
    pub bonds: FxHashMap<PeerId, LaneId>,
    /// The rail and endpoint for each port of a peer that atomics go to.
    to_ports: FxHashMap<(PeerId, usize), (usize, Endpoint)>,
    /// Whether a peer is reached by something slower than an adapter.
    has_detour: bool,
    strangers: Vec<Stranger>,
    ids: FxHashMap<Process, PeerId>,
}

impl Engine {
    /// The number of a process, which for another job is given out on first use.
    pub fn peer(&mut self, process: Process) -> PeerId {
        if process.job == self.identity.me.job && process.rank < self.identity.job_size {
            return PeerId(process.rank);
        }
        let routes = &mut self.state.routes;
        *routes.ids.entry(process).or_insert_with(|| {
            routes.strangers.push(Stranger { process, modex: None });
            PeerId(self.identity.job_size + routes.strangers.len() as u32 - 1)
        })
    }

    fn stranger(&mut self, peer: PeerId) -> Option<&mut Stranger> {
        self.state.routes.strangers.get_mut(peer.0.checked_sub(self.identity.job_size)? as usize)
    }

    /// The process with this number.
    pub fn process(&self, peer: PeerId) -> Process {
        match peer.0.checked_sub(self.identity.job_size) {
            Some(index) => self.state.routes.strangers[index as usize].process,
            None => Process { job: self.identity.me.job, rank: peer.0 },
        }
    }

    /// Says how to reach a process of another job.
    pub fn introduce(&mut self, process: Process, modex: Modex) -> PeerId {
        let peer = self.peer(process);
        if let Some(stranger) = self.stranger(peer) {
            stranger.modex = Some(Box::new(modex));
            self.state.recovery.note_return(peer);
        }
        peer
    }

    /// How to reach this process.
    pub fn modex(&self) -> Modex {
        Modex::new(&self.identity.host, self.pml(), self.rails.iter().map(|rail| &*rail.btl))
    }

    /// How to reach a peer.
    ///
    /// # Errors
    /// The launcher does not know, or the peer is of another job and has not been introduced or has left.
    pub fn modex_of(&mut self, peer: PeerId) -> Result<Modex, Error> {
        if self.process(peer) == self.identity.me {
            return Ok(self.modex());
        }
        match self.stranger(peer) {
            Some(stranger) => stranger.modex.as_deref().cloned().ok_or_else(|| Error::new("it has finalized")),
            None => Modex::parse(&self.directory.modex(peer.0)?),
        }
    }

    /// The lane for a peer's envelopes.
    #[inline(always)]
    pub(crate) fn primary_lane(&mut self, peer: PeerId) -> Result<LaneId, Error> {
        self.state.routes.recent.get(peer).map_or_else(|| self.recall_route(peer), Ok)
    }

    #[inline(never)]
    fn recall_route(&mut self, peer: PeerId) -> Result<LaneId, Error> {
        let known = self.state.routes.known.get(&peer).map(|route| route.primary);
        let lane = known.map_or_else(|| self.route(peer), Ok)?;
        if self.state.lanes[lane].link.is_none() {
            self.state.routes.recent.set(peer, lane);
        }
        Ok(lane)
    }

    /// Whether the next send to a peer would ask the [`Directory`](crate::Directory).
    #[inline]
    pub fn lacks_modex(&self, peer: PeerId) -> bool {
        let Routes { recent, known, .. } = &self.state.routes;
        let is_published = peer.0 < self.identity.job_size && peer.0 != self.identity.me.rank;
        recent.get(peer).is_none() && is_published && !known.contains_key(&peer)
    }

    #[cold]
    fn route(&mut self, peer: PeerId) -> Result<LaneId, Error> {
        let (me, process) = (format!("{} on {}", self.identity.me, self.identity.host), self.process(peer));
        if self.state.recovery.shuns(peer) {
            return Err(Error::new(format!("{me} has lost {process}")));
        }
        let theirs =
            self.modex_of(peer).map_err(|cause| Error::new(format!("{me} cannot reach {process}: {cause}")))?;
        if peer.0 < self.identity.job_size && theirs.pml != self.pml() {
            return Err(Error::new(format!(
                "{me} has the PML {}, but {process} on {} has {}; give all ranks one provider, or choose --mca pml ob1",
                self.pml(),
                theirs.host,
                theirs.pml
            )));
        }
        let mut lanes = self
            .connect(process, &theirs)
            .map_err(|cause| Error::new(format!("{me} cannot reach {process} on {}: {cause}", theirs.host)))?;
        let far =
            |node: Option<u32>| node.is_some() && self.identity.numa_node.is_some() && node != self.identity.numa_node;
        lanes.sort_by_key(|&(lane, _)| {
            let caps = self.rails[self.state.lanes[lane].rail].btl.caps();
            (far(caps.numa_node), caps.latency_ns, Reverse(caps.bandwidth_mbs))
        });
        let (mut primary, remote_port) = lanes[0];
        if lanes.len() > 1 && self.state.config.failover_window != 0 && !self.state.routes.bonds.contains_key(&peer) {
            self.form_bond(primary);
        }
        if let Some(bond) = self.bond_for(peer, self.state.lanes[primary].rail) {
            primary = bond;
            for &(lane, port) in &lanes {
                let rail = self.state.lanes[lane].rail;
                self.state.lanes.bond(bond).path(rail).into_iter().for_each(|path| path.far_rail = Some(port as u16));
            }
        }
        let (routes, delivers_puts) =
            (&mut self.state.routes, lanes.iter().all(|&(_, port)| theirs.ports[port].delivers_puts));
        let lanes = lanes.into_iter().map(|(lane, _)| lane).collect();
        routes.known.insert(peer, Route { host: theirs.host, primary, lanes, turn: 0, remote_port, delivers_puts });
        Ok(primary)
    }

    pub(crate) fn warn_once(&mut self, message: &str) {
        if !std::mem::replace(&mut self.warned, true) {
            (self.identity.warn)(message);
        }
    }

    /// Whether a rail's plugin has another one.
    pub(crate) fn has_sibling(&self, rail: usize) -> bool {
        self.rails.iter().filter(|other| other.btl.caps().plugin == self.rails[rail].btl.caps().plugin).count() > 1
    }

    pub(crate) fn lane_at(&self, rail: usize, endpoint: Endpoint) -> Option<LaneId> {
        lane_in(&self.rails[rail].lanes, endpoint).or_else(|| lane_in(&self.rails[rail].paths, endpoint))
    }

    #[cold]
    pub(crate) fn on_accepted(&mut self, rail: usize, endpoint: Endpoint, process: Process) {
        let peer = self.peer(process);
        if self.is_lost_for_good(peer, rail) || self.state.recovery.shuns(peer) {
            self.rails[rail].btl.close(endpoint);
        } else {
            self.lane_for(rail, endpoint, peer);
        }
    }

    /// The lane of an endpoint, whichever side called first.
    pub(crate) fn lane_for(&mut self, rail: usize, endpoint: Endpoint, peer: PeerId) -> LaneId {
        self.lane_at(rail, endpoint).unwrap_or_else(|| {
            let (id, index) = (self.new_lane(rail, endpoint, peer), endpoint.0 as usize);
            let lanes = &mut self.rails[rail].lanes;
            lanes.resize(lanes.len().max(index + 1), LaneId::NONE);
            lanes[index] = id;
            self.join_bond(id);
            id
        })
    }

    pub(crate) fn new_lane(&mut self, rail: usize, endpoint: Endpoint, peer: PeerId) -> LaneId {
        let caps = self.rails[rail].btl.caps();
        let (is_of_this_job, is_first) = (peer.0 < self.identity.job_size, self.state.lanes.all_to(peer).is_empty());
        let link = self.state.cm.as_ref().and_then(|cm| cm.link_for(rail, is_of_this_job, is_first));
        let credit = Credit::new(self.state.loans.first_window);
        self.state.lanes.insert(Lane { link, ..Lane::new(rail, caps, endpoint, peer, credit) })
    }

    pub(crate) fn close_lane(&mut self, id: LaneId) {
        let lane = &self.state.lanes[id];
        // A bond only borrows its carrier's endpoint.
        if lane.bond.is_none() {
            let rail = &mut self.rails[lane.rail];
            rail.btl.close(lane.endpoint);
            let table = if lane.owner == id { &mut rail.lanes } else { &mut rail.paths };
            table[lane.endpoint.0 as usize] = LaneId::NONE;
        }
        self.state.lanes.shut(id);
    }

    /// A peer, and its host if that is known.
    pub(crate) fn describe(&self, peer: PeerId) -> String {
        let host = self.state.routes.known.get(&peer).map(|route| format!(" on {}", route.host));
        format!("{}{}", self.process(peer), host.unwrap_or_default())
    }

    /// Ends all lanes to the peer of this one, after a goodbye (no `cause`) or a failure.
    #[cold]
    pub(crate) fn lose_peer(&mut self, lane: LaneId, cause: Option<&dyn std::fmt::Display>) {
        let peer = self.state.lanes[lane].peer;
        let caps = self.rails[self.state.lanes[lane].rail].btl.caps();
        let (me, here) = (self.identity.me, &self.identity.host);
        let ends = format!("{me} on {here} has lost {} ({} rail {})", self.describe(peer), caps.plugin, caps.port);
        let lost = self.state.lanes.live_to(peer);
        for &id in &lost {
            // What the rail held was as good as sent, unless the peer has failed.
            if cause.is_none() {
                self.state.drained(id);
            }
            self.close_lane(id);
        }
        self.state.routes.known.remove(&peer);
        self.state.routes.bonds.remove(&peer);
        self.state.routes.recent.forget(peer);
        if let Some(stranger) = self.stranger(peer) {
            stranger.modex = None;
        }
        match cause.map(|cause| Error::new(format!("{ends}: {cause}"))) {
            None => self.state.note_departure(peer, Departure::Left),
            Some(cause) if self.closing || self.state.recovery.suspect(peer, &cause) => {}
            Some(cause) => _ = self.failure.get_or_insert(PeerLost { peer, cause }),
        }
        self.state.abandon(&lost, if cause.is_some() { Outcome::Failed } else { Outcome::Done });
    }

    /// From here on a peer may close at any time, and that is no failure.
    pub fn begin_closing(&mut self) {
        self.closing = true;
        // The launcher's barrier tells the ranks of this job.
        let strangers =
            self.state.lanes.iter().filter(|(id, lane)| lane.peer.0 >= self.identity.job_size && lane.owner == *id);
        for lane in strangers.map(|(id, _)| id).collect::<Vec<_>>() {
            self.state.lanes.control(lane, Kind::Goodbye, 0, 0);
        }
        self.pump();
    }
}
