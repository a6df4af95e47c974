//! Sending, from taking a slot to its completion.
//!
//! A message that is short enough is injected, and frees its slot at once. Small frames that follow each other to one
//! peer form a *burst*, which is one message.

use railmpi_btl_api::{Endpoint, Error, Event, Header, Pace, Sent, Token};

use super::{Core, WINDOW, weight};
use crate::libfabric::{Slot, Taken};
use crate::peers::State;
use crate::wire::{self, GATHERED_HEAD, HEAD, Kind, Numbers, PREAMBLE};

/// One peer gets this part of the slots at most, so that one that is dead does not hold up the others.
const SHARE: usize = 4;
/// The longest frame that joins a burst, and the longest burst, which `shm` can still inject.
const LONGEST_GATHERED: usize = 1024;
const FULL_BURST: usize = 4096;

/// What a slot is in use for, and with whom.
pub type Errand = (Endpoint, Task);

#[derive(Clone, Copy)]
pub enum Task {
    Hello,
    Frames,
    /// A message with no number.
    Remark,
    /// A put or get, and the notice that follows it.
    Transfer(Token, Option<Header>),
    Notice(Token),
}

/// The peer of the last frame that more may follow, and the slot and length of its burst once there has been a second.
#[derive(Clone, Copy)]
pub struct Run {
    to: Endpoint,
    burst: Option<(Slot, usize)>,
}

impl Core {
    /// A slot for an open peer, which has been greeted by then; or else what to tell the caller.
    #[inline]
    pub(super) fn reserve(&mut self, to: Endpoint, task: Task) -> Result<Slot, Sent> {
        self.end_burst();
        self.note_activity();
        let peer = &mut self.peers[to];
        let stream = &mut peer.stream;
        if peer.state != State::Open {
            return Err(Sent::Down);
        }
        self.liveness.note_use(to, &mut stream.pulse);
        let is_ahead = stream.spent.wrapping_sub(stream.repaid) >= WINDOW;
        if is_ahead || stream.slots > self.port.send_slots() / SHARE || self.port.free_slots() < 2 {
            self.turned_away = true;
            return Err(Sent::Full);
        }
        if !std::mem::replace(&mut stream.is_greeted, true) {
            let (slot, len) = (self.assign(to, Task::Hello), self.peers.address.len());
            self.port.bytes(slot)[PREAMBLE..][..len].copy_from_slice(&self.peers.address);
            self.post(to, slot, Kind::Hello, PREAMBLE + len);
        }
        Ok(self.assign(to, task))
    }

    #[inline]
    fn assign(&mut self, to: Endpoint, task: Task) -> Slot {
        let (slot, stream) = (self.port.take().expect("a slot is free"), &mut self.peers[to].stream);
        self.errands[slot.0] = Some((to, task));
        stream.slots += 1;
        stream.frames += usize::from(matches!(task, Task::Frames));
        slot
    }

    #[inline]
    pub(super) fn free(&mut self, slot: Slot) -> Option<Errand> {
        self.port.give_back(slot);
        self.errands[slot.0].take().inspect(|(to, _)| self.peers[*to].stream.slots -= 1)
    }

    /// Whether it matters that this errand finishes.
    pub(super) fn awaits(&self, to: Endpoint, task: &Task) -> bool {
        !matches!(task, Task::Remark) && !self.peers[to].stream.pulse.is_dead()
    }

    #[inline]
    pub(super) fn send_frame(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pace: Pace,
        fill: impl FnOnce(&mut [u8]),
    ) -> Sent {
        let stream = &self.peers[to].stream;
        let flows = stream.is_established && stream.waiting.is_empty();
        let run =
            self.run.filter(|run| run.to == to && flows && pace == Pace::MoreMayFollow && len <= LONGEST_GATHERED);
        let fits = |end: usize| end + GATHERED_HEAD + len <= FULL_BURST.min(self.port.room());
        let (slot, start) = match run.and_then(|run| run.burst).filter(|(_, end)| fits(*end)) {
            Some(burst) => burst,
            None => match self.reserve(to, Task::Frames) {
                Ok(slot) => (slot, PREAMBLE),
                Err(refusal) => return refusal,
            },
        };
        if run.is_some() && start + GATHERED_HEAD + len <= self.port.room() {
            let (prefix, body) = self.port.bytes(slot)[start..].split_at_mut(GATHERED_HEAD);
            prefix.copy_from_slice(&wire::gathered_head(head, len));
            fill(&mut body[..len]);
            self.run = Some(Run { to, burst: Some((slot, start + GATHERED_HEAD + len)) });
            return Sent::Done;
        }
        // The first leaves at once, so that a lone frame costs no more than at the other pace.
        fill(&mut self.port.bytes(slot)[PREAMBLE + HEAD..][..len]);
        self.post_frame(to, slot, head, len);
        self.run = (pace == Pace::MoreMayFollow).then_some(Run { to, burst: None });
        let stream = &mut self.peers[to].stream;
        if stream.frames == 0 || stream.is_established && stream.waiting.is_empty() {
            return Sent::Done;
        }
        stream.holds = true;
        Sent::Held
    }

    #[inline]
    pub(super) fn end_burst(&mut self) {
        if let Some(Run { to, burst: Some((slot, len)) }) = self.run.take() {
            self.post(to, slot, Kind::Burst, len);
        }
    }

    #[inline]
    fn post_frame(&mut self, to: Endpoint, slot: Slot, head: Header, len: usize) {
        self.port.bytes(slot)[PREAMBLE..][..HEAD].copy_from_slice(&wire::frame_head(head));
        self.post(to, slot, Kind::Frame, PREAMBLE + HEAD + len);
    }

    /// Sends a message with no number, now or once a slot is free.
    #[cold]
    pub(super) fn tell(&mut self, to: Endpoint, kind: Kind) {
        let peer = &mut self.peers[to];
        if peer.route.is_none() || peer.stream.owed.contains(&kind) {
            return;
        }
        if self.port.free_slots() == 0 {
            peer.stream.owed.push(kind);
            return self.stall(to);
        }
        let slot = self.assign(to, Task::Remark);
        self.post(to, slot, kind, PREAMBLE);
    }

    /// Sends a message of `len` bytes whose body is in its slot, now or once the provider has room.
    #[inline]
    fn post(&mut self, to: Endpoint, slot: Slot, kind: Kind, len: usize) {
        let (me, peer) = (self.peers.me, &mut self.peers[to]);
        let (route, stream) = (peer.route.expect("an open peer has a route"), &mut peer.stream);
        let numbers = Numbers { sequence: stream.sent, consumed: stream.consumed, arrived: 0 };
        self.port.bytes(slot)[..PREAMBLE].copy_from_slice(&route.preamble(me, kind, numbers).to_bytes());
        stream.told = stream.consumed;
        if matches!(kind, Kind::Hello | Kind::Frame | Kind::Burst) {
            (stream.sent, stream.spent) = (stream.sent.wrapping_add(1), stream.spent.wrapping_add(weight(len)));
        }
        if !stream.waiting.is_empty() || !self.attempt(to, slot, len) {
            self.peers[to].stream.waiting.push_back((slot, len));
            self.stall(to);
        }
    }

    fn stall(&mut self, to: Endpoint) {
        if !self.stalled.contains(&to) {
            self.stalled.push(to);
        }
    }

    /// Whether the message is off our hands.
    #[inline]
    fn attempt(&mut self, to: Endpoint, slot: Slot, len: usize) -> bool {
        let peer = &self.peers[to];
        let (destination, injects) = (
            peer.route.expect("it has been posted").destination,
            peer.stream.is_established && self.port.can_inject(len),
        );
        match if injects { self.port.inject(slot, len, destination) } else { self.port.send(slot, len, destination) } {
            Ok(Taken::NotNow) => return false,
            Ok(Taken::Yes) if !injects => {}
            outcome => self.on_finished(slot, outcome.map(drop)),
        }
        true
    }

    #[inline]
    pub(super) fn retry(&mut self) {
        if !self.stalled.is_empty() {
            std::mem::take(&mut self.stalled).into_iter().for_each(|to| self.retry_peer(to));
        }
    }

    fn retry_peer(&mut self, to: Endpoint) {
        while let Some((slot, len)) = self.peers[to].stream.waiting.pop_front() {
            if self.peers[to].stream.pulse.is_dead() {
                self.free(slot);
            } else if !self.attempt(to, slot, len) {
                self.peers[to].stream.waiting.push_front((slot, len));
                return self.stall(to);
            }
        }
        std::mem::take(&mut self.peers[to].stream.owed).into_iter().for_each(|kind| self.tell(to, kind));
    }

    #[inline]
    pub(super) fn on_finished(&mut self, slot: Slot, outcome: Result<(), Error>) {
        let Some((to, task)) = self.free(slot) else { return };
        if let Err(cause) = outcome {
            self.peers[to].stream.pulse.stop();
            self.peers.fail(to, cause);
        }
        let peer = &mut self.peers[to];
        match task {
            Task::Hello => peer.stream.is_established = true,
            _ if peer.state != State::Open => {}
            Task::Remark => {}
            Task::Frames => {
                peer.stream.frames -= 1;
                self.drained.extend((peer.stream.frames == 0 && peer.stream.holds).then_some(to));
            }
            Task::Transfer(token, Some(notice)) => {
                let slot = self.assign(to, Task::Notice(token));
                self.post_frame(to, slot, notice, 0);
            }
            Task::Transfer(token, None) | Task::Notice(token) => self.peers.events.push_back(Event::RdmaDone(token)),
        }
    }

    pub(super) fn close(&mut self, endpoint: Endpoint) {
        self.end_burst();
        self.peers.close(endpoint);
        self.peers[endpoint].stream.early = Default::default();
        for (slot, _) in
            self.errands.iter().enumerate().filter(|(_, errand)| errand.is_some_and(|(to, _)| to == endpoint))
        {
            self.port.abandon(Slot(slot));
        }
    }
}
