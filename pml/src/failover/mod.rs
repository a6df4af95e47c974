//! Failover: a peer that several rails reach has one lane, a *bond*, which outlives any of them.
//!
//! The bond's *paths* are its lanes on the rails. All its frames take one path, the *carrier*, and are kept until the
//! peer acknowledges them. They bear no numbers: `Resume` says which one comes next on a path, and the receiver counts.
//! When the carrier dies, the sender resumes on another path with all that it has kept, and the receiver skips what it
//! has had. Puts use every path, and their senders wait for the receiver's word, so that it can ask for them again.

mod journal;
mod loss;
mod revival;

use std::time::Instant;

use railmpi_btl_api::{Btl, Endpoint, Features, Header, Pace, Sent};

pub(crate) use journal::Journal;

use crate::arrival::Verdict;
use crate::engine::State;
use crate::lane::{LaneId, Lanes, Op};
use crate::pump::Attempt;
use crate::wire::{self, Kind, Malformed};
use crate::{Engine, PeerId};

/// A receipt is due after this part of the sender's window.
const RECEIPTS_PER_WINDOW: usize = 256;
/// The window of a rank whose own failover is off, towards a peer that has it on.
const FALLBACK_WINDOW: usize = 8 << 20;

/// The bond's part on one rail.
pub(crate) struct Path {
    pub rail: usize,
    /// [`LaneId::NONE`] once it is lost.
    pub lane: LaneId,
    /// Which of the peer's rails it leads to.
    pub far_rail: Option<u16>,
    /// The number of the next frame to arrive here.
    next: Option<u64>,
    /// Why this end gave it up, unless that was on the peer's word.
    cause: Option<String>,
    /// Whether the peer has yet to hear, on this carrier, that it is lost.
    untold: bool,
    /// Whether it has been opened anew, and nothing has come over it yet.
    is_on_trial: bool,
    probe_is_due: bool,
    retry_at: Option<Instant>,
}

pub(crate) struct Bond {
    pub journal: Journal,
    pub paths: Vec<Path>,
    pub carrier: LaneId,
    /// Whether frames left before the bond was made, and so have no copy. Only ends that differ on their rails do that.
    unprotected: bool,
    resume_is_due: bool,
    received: u64,
    /// The weight of the frames since the last receipt, and how much the peer wants one for.
    unacknowledged: usize,
    receipt_weight: usize,
    receipt_is_due: bool,
}

impl Bond {
    pub fn path(&mut self, rail: usize) -> Option<&mut Path> {
        self.paths.iter_mut().find(|path| path.rail == rail)
    }

    fn path_or_new(&mut self, rail: usize, lane: LaneId) -> &mut Path {
        if self.path(rail).is_none() {
            let (far_rail, next, cause, untold, is_on_trial, probe_is_due, retry_at) = Default::default();
            self.paths.push(Path { rail, lane, far_rail, next, cause, untold, is_on_trial, probe_is_due, retry_at });
        }
        self.path(rail).expect("it is there now")
    }

    /// The paths that are not lost.
    pub fn live(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter(|path| path.lane != LaneId::NONE && !path.is_on_trial)
    }

    fn has_path_to_revive(&self) -> bool {
        self.paths.iter().any(|path| path.lane == LaneId::NONE || path.probe_is_due)
    }

    /// Sends one of the frames that keep the bond going, if any is due. They are not numbered, and never kept.
    fn keep_up(&mut self, btl: &mut dyn Btl, to: Endpoint, rail: usize, window: usize) -> Option<Sent> {
        let mut say = |head: Header, is_due: &mut bool| {
            let sent = btl.send(to, head, &[], Pace::MoreMayFollow);
            *is_due = matches!(sent, Sent::Full | Sent::Down);
            Some(sent)
        };
        if self.resume_is_due {
            let wishes = ((window / RECEIPTS_PER_WINDOW) as u64) << 16 | rail as u64;
            return say(Kind::Resume.header(self.journal.rewind(), wishes), &mut self.resume_is_due);
        }
        if let Some(Path { rail, far_rail: Some(far_rail), untold, .. }) =
            self.paths.iter_mut().find(|path| path.untold && path.far_rail.is_some())
        {
            return say(Kind::Lost.header((*far_rail).into(), *rail as u64), untold);
        }
        if self.receipt_is_due {
            return say(Kind::Receipt.header(self.received, 0), &mut self.receipt_is_due);
        }
        self.journal.replay(btl, to)
    }
}

impl Lanes {
    pub(crate) fn bond(&mut self, id: LaneId) -> &mut Bond {
        self[id].bond.as_mut().expect("the lane is a bond")
    }

    /// Has the lane, if it is a bond, tell its peer how many frames have come.
    pub(crate) fn acknowledge(&mut self, id: LaneId) {
        if let Some(bond) = &mut self[id].bond {
            (bond.receipt_is_due, bond.unacknowledged) = (true, 0);
            self.call_for_upkeep(id);
        }
    }
}

impl State {
    fn window(&self) -> usize {
        if self.config.failover_window == 0 { FALLBACK_WINDOW } else { self.config.failover_window }
    }

    pub(crate) fn on_path_frame(&mut self, lane: LaneId, head: Header, body: &[u8]) -> Result<Verdict, Malformed> {
        let (id, rail, number) = (self.lanes[lane].owner, self.lanes[lane].rail, wire::number(head));
        let path = self.lanes.bond(id).path_or_new(rail, lane);
        if std::mem::take(&mut path.is_on_trial) {
            (path.probe_is_due, path.cause) = (true, None);
            self.lanes.call_for_upkeep(id);
        }
        let bond = self.lanes.bond(id);
        let (received, path) = (bond.received, bond.path_or_new(rail, lane));
        match (Kind::of(head), &mut path.next) {
            (Some(Kind::Resume), _) if number > received => return Err(Malformed("a replay that leaves frames out")),
            (Some(Kind::Resume), _) => {
                (path.next, path.far_rail) = (Some(number), Some(head.1 as u16));
                bond.receipt_weight = (head.1 >> 16) as usize;
                // The last receipt may have been lost with the old path.
                if received != 0 {
                    self.lanes.acknowledge(id);
                }
            }
            (Some(Kind::Receipt), _) if head.1 == revival::PROBE => {}
            (Some(Kind::Receipt), _) => {
                bond.journal.acknowledge(number)?;
                if bond.has_path_to_revive() {
                    self.lanes.call_for_upkeep(id);
                }
            }
            (Some(Kind::Lost), _) => return Ok(Verdict::Lost { rail: number as usize, far_rail: head.1 as u16 }),
            (Some(Kind::PutDone), _) if number == wire::BY_PUT => return self.on_frame(id, head, body),
            (_, None) => return self.on_frame(id, head, body),
            (_, Some(next)) => {
                *next += 1;
                if *next > received {
                    bond.received = *next;
                    bond.unacknowledged += journal::weight(body.len());
                    if bond.unacknowledged >= bond.receipt_weight {
                        self.lanes.acknowledge(id);
                    }
                    return self.on_frame(id, head, body);
                }
            }
        }
        Ok(Verdict::Carry)
    }
}

impl Engine {
    /// The bond with a peer, if it has one on the plugin of this rail.
    pub(crate) fn bond_for(&self, peer: PeerId, rail: usize) -> Option<LaneId> {
        let id = *self.state.routes.bonds.get(&peer)?;
        (self.rails[self.state.lanes[id].rail].btl.caps().plugin == self.rails[rail].btl.caps().plugin).then_some(id)
    }

    /// Whether the peer's path on this rail has been given up.
    pub(crate) fn is_lost(&mut self, peer: PeerId, rail: usize) -> bool {
        let bond = self.bond_for(peer, rail).map(|id| self.state.lanes.bond(id));
        bond.and_then(|bond| bond.path(rail)).is_some_and(|path| path.lane == LaneId::NONE)
    }

    /// Turns a lane into the bond with its peer. It keeps its id, which requests and messages may have.
    pub(crate) fn form_bond(&mut self, id: LaneId) {
        let (peer, rail) = (self.state.lanes[id].peer, self.state.lanes[id].rail);
        let carrier = self.new_lane(rail, self.state.lanes[id].endpoint, peer);
        let window = self.state.window();
        self.state.routes.bonds.insert(peer, id);
        let lane = &mut self.state.lanes[id];
        // A get's key is good on one rail only.
        lane.features.remove(Features::GET);
        lane.bond = Some(Box::new(Bond {
            journal: Journal::new(window),
            paths: Vec::new(),
            carrier,
            unprotected: lane.has_spoken(),
            resume_is_due: true,
            received: 0,
            unacknowledged: 0,
            receipt_weight: 0,
            receipt_is_due: false,
        }));
        self.state.lanes.call_for_upkeep(id);
        for other in self.state.lanes.live_to(peer).into_iter().filter(|&other| other != id) {
            self.join_bond(other);
        }
    }

    /// Makes a lane a path, if its peer has a bond.
    pub(crate) fn join_bond(&mut self, id: LaneId) {
        let lane = &self.state.lanes[id];
        let (rail, index, has_spoken) = (lane.rail, lane.endpoint.0 as usize, lane.has_spoken());
        let Some(owner) = self.bond_for(lane.peer, rail) else { return };
        self.state.lanes[id].owner = owner;
        // The rest of a payload that is arriving here will count as the bond's.
        if let Some(taking) = self.state.lanes[id].ahead.taking.take() {
            self.state.lanes[owner].ahead.taking = Some(taking);
        }
        let bond = self.state.lanes.bond(owner);
        bond.unprotected |= has_spoken;
        let path = bond.path_or_new(rail, id);
        if path.lane == LaneId::NONE {
            path.begin_trial(id);
        }
        let rail = &mut self.rails[rail];
        rail.paths.resize(rail.lanes.len(), LaneId::NONE);
        (rail.lanes[index], rail.paths[index]) = (LaneId::NONE, id);
    }

    /// Handles the `Resume` with which a peer opens its bond.
    pub(crate) fn accept_bond(&mut self, id: LaneId, resume: Header) -> Result<Verdict, Malformed> {
        if self.state.routes.bonds.contains_key(&self.state.lanes[id].peer) {
            return Err(Malformed("a second bond"));
        }
        self.form_bond(id);
        let carrier = self.state.lanes.bond(id).carrier;
        self.state.on_path_frame(carrier, resume, &[])
    }

    pub(crate) fn attempt_upkeep(&mut self, id: LaneId) -> Attempt {
        if self.state.lanes.bond(id).has_path_to_revive() {
            self.revive_paths(id);
        }
        let (window, lane) = (self.state.window(), &self.state.lanes[id]);
        let (rail, endpoint) = (lane.rail, lane.endpoint);
        match self.state.lanes.bond(id).keep_up(&mut *self.rails[rail].btl, endpoint, rail, window) {
            None => Attempt::Finished,
            Some(Sent::Done | Sent::Held) => Attempt::Next(Op::Upkeep),
            Some(Sent::Full | Sent::Down) => Attempt::Stalled(Op::Upkeep),
        }
    }
}
