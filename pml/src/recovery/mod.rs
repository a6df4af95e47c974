//! Going on without a peer.
//!
//! A rail only *suspects*: it cannot tell a death from a partition. So when a tolerant engine loses a peer, it closes
//! the lanes and *strands* their requests. They fail once an obituary says that the peer is dead. If none comes in time,
//! the loss is the engine's [failure](Engine::failure), as it is without tolerance.

mod alarm;
mod prospect;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::Waker;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Error, Process};
use railmpi_datatype::Buffer;
use rustc_hash::FxHashMap;

pub use self::alarm::{Alarm, Notice};
pub use self::prospect::{Forecast, Prospect, RECOVERY_SOURCE};
use crate::engine::State;
use crate::request::Phase;
use crate::{Context, Engine, Outcome, PeerId, PeerLost, RequestId};

/// After so long, whatever a dead peer had sent has been used.
const MOURNING: Duration = Duration::from_secs(1);
/// How often the rails are emptied before a burial, so that last messages are delivered and a flood cannot put it off.
const LAST_POLLS: usize = 16;

/// How a process has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// Without finalizing.
    Died,
    /// In good order. Its last frames may still be on their way.
    Left,
}

/// Tells an engine who has gone, from any thread. A sleeping owner must be woken afterwards.
#[derive(Clone)]
pub struct Obituaries(Sender<(Process, Departure)>, Arc<AtomicBool>);

impl Obituaries {
    /// It must be certain.
    pub fn post(&self, process: Process, departure: Departure) {
        _ = self.0.send((process, departure));
        self.1.store(true, SeqCst);
    }
}

struct Tolerance {
    patience: Duration,
    obituaries: Receiver<(Process, Departure)>,
    has_news: Arc<AtomicBool>,
}

struct Suspect {
    due: Instant,
    cause: Error,
    stranded: Vec<RequestId>,
}

#[derive(Default)]
pub(crate) struct Recovery {
    tolerance: Option<Box<Tolerance>>,
    gone: FxHashMap<PeerId, Departure>,
    departures: usize,
    dead: Vec<PeerId>,
    /// When the mourning for each of the last dead ends.
    mourning: VecDeque<Instant>,
    suspects: FxHashMap<PeerId, Suspect>,
    /// The next end of a mourning or a suspicion, or earlier.
    pub deadline: Option<Instant>,
    notices: Vec<Notice>,
    wakers: Vec<Waker>,
}

impl Recovery {
    /// Whether no lane may lead to this peer again.
    pub fn shuns(&self, peer: PeerId) -> bool {
        self.gone.get(&peer) == Some(&Departure::Died) || self.suspects.contains_key(&peer)
    }

    /// A process that has left may connect again, from a session.
    pub fn note_return(&mut self, peer: PeerId) {
        if self.gone.get(&peer) == Some(&Departure::Left) {
            self.gone.remove(&peer);
        }
    }

    fn look_at(&mut self, time: Instant) {
        self.deadline = Some(self.deadline.map_or(time, |earlier| earlier.min(time)));
    }

    /// Says whether the engine is tolerant.
    pub fn suspect(&mut self, peer: PeerId, cause: &Error) -> bool {
        let Some(tolerance) = &self.tolerance else { return false };
        if !self.gone.contains_key(&peer) && !self.suspects.contains_key(&peer) {
            let (due, seconds) = (Instant::now() + tolerance.patience, tolerance.patience.as_secs());
            let cause = Error::new(format!("{cause}; no word that it is dead has come within {seconds} s"));
            self.suspects.insert(peer, Suspect { due, cause, stranded: Vec::new() });
            self.look_at(due);
        }
        true
    }
}

impl State {
    fn notify(&mut self, notice: Notice) {
        self.recovery.notices.push(notice);
        self.recovery.wakers.drain(..).for_each(Waker::wake);
        self.requests.stirred = true;
    }

    /// Ends a request whose peer cannot be reached, unless that is yet to be explained.
    #[cold]
    pub(crate) fn strand(&mut self, id: RequestId, peer: PeerId) {
        let request = self.requests.get(id);
        if let Some(suspect) = self.recovery.suspects.get_mut(&peer) {
            request.phase = Phase::Stranded;
            return suspect.stranded.push(id);
        }
        let is_dead = self.recovery.gone.get(&peer) == Some(&Departure::Died);
        request.report.outcome = if is_dead { Outcome::Dead } else { Outcome::Failed };
        self.requests.complete(id);
    }

    pub(crate) fn note_departure(&mut self, peer: PeerId, departure: Departure) {
        self.recovery.gone.insert(peer, departure);
        self.recovery.departures += 1;
        let stranded = self.recovery.suspects.remove(&peer).map(|suspect| suspect.stranded);
        stranded.into_iter().flatten().for_each(|id| self.strand(id, peer));
        self.notify(if departure == Departure::Died { Notice::Deaths } else { Notice::Farewell });
    }
}

impl Engine {
    /// From here on a lost peer is no failure, if its obituary comes within `patience`.
    pub fn tolerate(&mut self, patience: Duration) -> Obituaries {
        let ((sender, obituaries), has_news) = (channel(), Arc::<AtomicBool>::default());
        self.state.recovery.tolerance = Some(Box::new(Tolerance { patience, obituaries, has_news: has_news.clone() }));
        Obituaries(sender, has_news)
    }

    /// Whether [`Engine::tolerate`] has been called.
    pub fn is_tolerant(&self) -> bool {
        self.state.recovery.tolerance.is_some()
    }

    /// The peers that have died, in the order in which that became known.
    pub fn dead(&self) -> &[PeerId] {
        &self.state.recovery.dead
    }

    /// How many of those have been dead for so long that nothing can still be making use of their last messages.
    pub fn long_dead(&self) -> usize {
        self.state.recovery.dead.len() - self.state.recovery.mourning.len()
    }

    /// How a peer has gone, if it has.
    pub fn departure_of(&self, peer: PeerId) -> Option<Departure> {
        self.state.recovery.gone.get(&peer).copied()
    }

    /// All that have gone.
    pub fn gone(&self) -> impl Iterator<Item = (PeerId, Departure)> {
        self.state.recovery.gone.iter().map(|(peer, how)| (*peer, *how))
    }

    /// A number that grows whenever one goes.
    pub fn departures(&self) -> usize {
        self.state.recovery.departures
    }

    /// Forgets a waker that is no longer waiting for a notice.
    pub fn forget_waker(&mut self, waker: &Waker) {
        self.state.recovery.wakers.retain(|known| !known.will_wake(waker));
    }

    /// Has `waker` woken once, with the next notice.
    pub fn wake_on_notice(&mut self, waker: &Waker) {
        let wakers = &mut self.state.recovery.wakers;
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
    }

    /// What has happened since the last call.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.state.recovery.notices)
    }

    /// Reads the obituaries and the clock, if there is cause to, and says whether anything has come of it.
    #[inline(always)]
    pub fn attend(&mut self) -> bool {
        let Recovery { tolerance, deadline, .. } = &self.state.recovery;
        tolerance.as_ref().is_some_and(|it| it.has_news.load(SeqCst) || deadline.is_some()) && self.attend_closely()
    }

    #[inline(never)]
    fn attend_closely(&mut self) -> bool {
        let tolerance = self.state.recovery.tolerance.as_ref().expect("the engine is tolerant");
        let has_news = tolerance.has_news.load(Relaxed) && tolerance.has_news.swap(false, SeqCst);
        if has_news {
            let news = Vec::from_iter(tolerance.obituaries.try_iter());
            _ = (0..LAST_POLLS).all(|_| self.poll_all());
            for (process, departure) in news {
                let peer = self.peer(process);
                match departure {
                    Departure::Died => self.bury(peer),
                    // The ranks of this job leave only after all have finalized, and may come back for a session.
                    Departure::Left if peer.0 < self.identity.job_size => {}
                    Departure::Left => self.state.note_departure(peer, departure),
                }
            }
        }
        let now = Instant::now();
        if self.state.recovery.deadline.take_if(|due| *due <= now).is_none() {
            return has_news;
        }
        let recovery = &mut self.state.recovery;
        while recovery.mourning.pop_front_if(|end| *end <= now).is_some() {}
        if let Some((&peer, suspect)) = recovery.suspects.iter().find(|(_, suspect)| suspect.due <= now) {
            self.failure.get_or_insert(PeerLost { peer, cause: suspect.cause.clone() });
        }
        let dues = recovery.suspects.values().map(|suspect| suspect.due).filter(|due| *due > now);
        recovery.deadline = dues.chain(recovery.mourning.front().copied()).min();
        self.state.notify(Notice::Deaths);
        true
    }

    /// Takes a peer for dead, if the engine is tolerant.
    pub fn bury(&mut self, peer: PeerId) {
        let process = self.process(peer);
        if !self.is_tolerant() || process == self.identity.me || self.departure_of(peer) == Some(Departure::Died) {
            return;
        }
        let (recovery, end) = (&mut self.state.recovery, Instant::now() + MOURNING);
        recovery.dead.push(peer);
        recovery.mourning.push_back(end);
        recovery.look_at(end);
        self.state.note_departure(peer, Departure::Died);
        if let Some(&lane) = self.state.lanes.live_to(peer).first() {
            self.lose_peer(lane, Some(&"it has died"));
        }
        self.rails.iter_mut().for_each(|rail| rail.btl.bury(process));
    }

    /// A request that has ended like this.
    pub fn doomed(&mut self, context: Context, outcome: Outcome) -> RequestId {
        let request = self.state.requests.start(Phase::Complete, context.id(), Buffer::EMPTY);
        request.report = crate::Completion { context: context.id(), outcome, ..crate::Completion::BLANK };
        request.id
    }

    /// What becomes of an operation on a peer that no lane leads to.
    #[cold]
    pub(crate) fn start_in_vain(&mut self, context: Context, peer: PeerId, cause: Error) -> Result<RequestId, Error> {
        if self.departure_of(peer) == Some(Departure::Left) || !self.state.recovery.suspect(peer, &cause) {
            return Err(cause);
        }
        let id = self.doomed(context, Outcome::Failed);
        self.state.strand(id, peer);
        Ok(id)
    }
}
