//! How a busy peer gets a connection, and how an idle one gives it up. Order holds across both.
//!
//! The handshake is `Call`, `Answer`, and a `Switch` from each side, all in the stream of datagrams. Two calls that
//! cross join the same two queue pairs. A side uses its queue pair only once its `Switch` has arrived, so the receiver
//! of a frame from there can always consume all datagrams before it. It then leaves the stream alone until `Retire`
//! comes on the queue pair. The queue pair goes when both sides have said `Retired`: that all on it has arrived.

use std::net::SocketAddr;

use railmpi_btl_api::{Error, Sent, host};

use super::Rail;
use super::peer::{Connection, Credits, Phase, State};
use crate::hardware::{DialerEvent, QueuePair, ReceiveQueue, Receives};
use crate::plan::{OWN_RECEIVES, Rings};
use crate::wire::{Address, End, Handshake, Kind, Purpose};

/// After a call has come to nothing, the next waits for this much demand, doubled up to this often.
const BACKOFF: i64 = 32;
const DOUBLINGS: u32 = 6;

impl Rail {
    /// Counts what has gone to a peer without a connection, and calls it when that is enough.
    pub(super) fn note_demand(&mut self, id: usize, weight: i64) {
        let peer = &mut self.peers[id];
        peer.demand += weight;
        if peer.demand >= self.policy.connect_threshold && peer.connection.is_none() {
            self.call(id);
        }
    }

    #[cold]
    pub(super) fn call(&mut self, id: usize) {
        if self.create_connection(id) { self.shake_hands(id, Kind::Call) } else { self.back_off(id) }
    }

    fn back_off(&mut self, id: usize) {
        let peer = &mut self.peers[id];
        peer.demand = self.policy.connect_threshold - (BACKOFF << peer.refusals.min(DOUBLINGS));
        peer.refusals = peer.refusals.saturating_add(1);
    }

    /// Says whether there was room for one. If not, it begins to make some for the next time.
    fn create_connection(&mut self, id: usize) -> bool {
        let created = self.outlet.signals.take().map(|signal| {
            self.new_connection(signal).inspect_err(|cause| {
                self.outlet.signals.give_back(signal);
                self.warn_of_shortage(cause);
            })
        });
        let Some(Ok(connection)) = created else {
            self.retire_idlest(|_| true);
            return false;
        };
        self.by_queue_pair.insert(connection.pair.end.queue_pair, id);
        self.peers[id].connection = Some(Box::new(connection));
        self.manager.want_ticks(true);
        true
    }

    fn new_connection(&self, signal: usize) -> Result<Connection, Error> {
        let (device, port) = (&self.device, &self.port);
        let receives = self.receives.as_ref().map_or(Receives::Own(OWN_RECEIVES), Receives::Shared);
        let pair = QueuePair::reliable(device, &port.path, &self.completions, receives, port.sizes.depth, port.inline)?;
        let own = self.receives.is_none().then(|| ReceiveQueue::own(device, &pair, OWN_RECEIVES, port.sizes.buffer));
        Ok(Connection::new(pair, own.transpose()?, port.is_iwarp().then(Credits::new), signal, self.ticks))
    }

    fn warn_of_shortage(&mut self, cause: &Error) {
        if let Some(warn) = self.warn.take()
            && host::is_first_to_claim(self.job, "verbs lacks a queue pair")
        {
            warn(&format!(
                "port {} reaches some busy peers by datagrams, which is slower: {cause}",
                self.port.caps.port
            ));
        }
    }

    fn shake_hands(&mut self, id: usize, kind: Kind) {
        let Some(connection) = self.peers[id].connection.as_ref() else { return };
        let signal = self.outlet.signals.remote(connection.signal);
        let handshake = Handshake {
            senders_end: connection.pair.end,
            receivers_end: connection.remote.unwrap_or_default(),
            signal_address: signal.address,
            signal_key: signal.key as u32,
            listener: self.manager.dialer().map_or(0, |dialer| dialer.port.into()),
        };
        self.tell(id, kind, bytemuck::bytes_of(&handshake));
    }

    /// Gives up a connection that has carried nothing, or one that the peer asks for.
    fn decline(&mut self, id: usize, receivers_end: End) {
        self.destroy_connection(id);
        self.tell(id, Kind::Decline, bytemuck::bytes_of(&Handshake { receivers_end, ..Handshake::default() }));
    }

    pub(super) fn on_call(&mut self, id: usize, call: &Handshake) {
        match self.connection(id).map(|connection| connection.phase) {
            None if !self.create_connection(id) => self.decline(id, call.senders_end),
            None | Some(Phase::Calling) if self.join(id, call) => self.shake_hands(id, Kind::Answer),
            None | Some(Phase::Calling) => {}
            Some(_) => self.fail(id, &"it has called twice"),
        }
    }

    pub(super) fn on_answer(&mut self, id: usize, answer: &Handshake) {
        let Some(connection) = self.connection(id).filter(|it| it.pair.end == answer.receivers_end) else { return };
        let (phase, Address { token, location, .. }) = (connection.phase, self.peers[id].address);
        if !(phase == Phase::Answered || phase == Phase::Calling && self.join(id, answer)) {
            return;
        }
        let Some(mut dialer) = self.manager.dialer() else { return self.switch(id) };
        // Of two that have called each other, only one may dial.
        if phase == Phase::Calling || self.manager.address.token < token {
            let dialed =
                dialer.dial(answer.receivers_end, SocketAddr::new(location.ip(), answer.listener as u16), token);
            drop(dialer);
            self.connection(id).and_then(|it| it.credits.as_mut()).into_iter().for_each(|it| it.must_greet = true);
            dialed.unwrap_or_else(|cause| self.give_up(id, &Error::os("connect a queue pair", cause)));
        }
    }

    pub(super) fn on_decline(&mut self, id: usize, refusal: &Handshake) {
        match self.connection(id).filter(|it| it.pair.end == refusal.receivers_end).map(|it| it.phase) {
            Some(Phase::Calling | Phase::Answered) => {
                self.destroy_connection(id);
                self.back_off(id);
            }
            Some(_) => self.fail(id, &"it has dropped the connection"),
            None => {}
        }
    }

    /// Connects our queue pair to the one that the peer names, and says whether that has worked.
    fn join(&mut self, id: usize, theirs: &Handshake) -> bool {
        let (there, path) = (self.peers[id].address.location, &self.port.path);
        let connection = self.peers[id].connection.as_mut().expect("the peer is being called");
        (connection.phase, connection.remote) = (Phase::Answered, Some(theirs.senders_end));
        connection.remote_signal = theirs.signal();
        if let Some(mut dialer) = self.manager.dialer() {
            dialer.expect(connection.pair.end, theirs.senders_end, path.here.reads.min(there.reads));
            return true;
        }
        let connected = connection.pair.connect(&self.device, path, &there, theirs.senders_end);
        connection.may_have_ring = match self.port.rings {
            Rings::IfInOrder => there.reads > 0 && connection.pair.writes_land_in_order(),
            rings => there.reads > 0 && rings == Rings::Always,
        };
        connected.map_err(|cause| self.give_up(id, &cause)).is_ok()
    }

    fn give_up(&mut self, id: usize, cause: &Error) {
        let theirs = self.connection(id).and_then(|connection| connection.remote).unwrap_or_default();
        self.warn_of_shortage(cause);
        self.decline(id, theirs);
        self.back_off(id);
    }

    pub(super) fn on_dialer_event(&mut self, event: DialerEvent) {
        let (DialerEvent::Established(end) | DialerEvent::Broken(end, _)) = event;
        let Some(&id) = self.by_queue_pair.get(&end.queue_pair) else { return };
        let Some(connection) = self.connection(id).filter(|it| it.pair.end == end) else { return };
        match event {
            DialerEvent::Established(_) => {
                connection.is_established = true;
                if connection.credits.as_ref().is_some_and(|credits| credits.must_greet) {
                    self.switch(id);
                }
            }
            // The failure then shows in the completion queue, behind the frames that have come.
            DialerEvent::Broken(..) if connection.is_established => connection.pair.halt(),
            DialerEvent::Broken(_, cause) => {
                self.give_up(id, &Error::new(format!("cannot connect a queue pair: {cause}")))
            }
        }
    }

    /// Sends our last datagram, now that the peer's queue pair is known to be connected.
    pub(super) fn switch(&mut self, id: usize) {
        if let Some(connection) = self.connection(id).filter(|it| it.phase == Phase::Answered) {
            connection.phase = Phase::Switching;
            self.tell(id, Kind::Switch, &[]);
            self.add_chore(id);
        }
    }

    pub(super) fn on_switch(&mut self, id: usize) {
        let Some(connection) = self.connection(id).filter(|it| it.remote.is_some() && !it.has_heard_retire) else {
            return self.fail(id, &"it has switched to a connection that is not there");
        };
        connection.is_source = true;
        if connection.credits.is_none() {
            self.switch(id);
        }
    }

    /// Begins to retire the connection that has been idle for longest, among those that `helps` accepts.
    pub(super) fn retire_idlest(&mut self, helps: impl Fn(&Connection) -> bool) {
        let idleness = |&id: &usize| {
            let connection = self.peers[id].connection.as_deref().filter(|_| self.peers[id].state == State::Open)?;
            let may_go = connection.phase == Phase::Up && connection.is_source && !connection.is_kept;
            let idle = self.ticks.wrapping_sub(connection.used);
            (may_go && idle > self.policy.idle_ticks && helps(connection)).then_some((idle, id))
        };
        if let Some((_, id)) = self.by_queue_pair.values().filter_map(idleness).max() {
            self.leave(id);
        }
    }

    fn leave(&mut self, id: usize) {
        if let Some(connection) = self.connection(id).filter(|it| matches!(it.phase, Phase::Switching | Phase::Up)) {
            connection.phase = Phase::Leaving;
        }
        self.add_chore(id);
    }

    pub(super) fn on_retire(&mut self, id: usize) {
        let Some(connection) = self.connection(id) else { return };
        (connection.is_source, connection.has_heard_retire) = (false, true);
        self.manager.exchange().resume(self.peers[id].stream);
        self.datagrams.warm();
        self.leave(id);
    }

    pub(super) fn on_retired(&mut self, id: usize) {
        self.connection(id).into_iter().for_each(|connection| connection.has_heard_retired = true);
        self.add_chore(id);
    }

    pub(super) fn add_chore(&mut self, id: usize) {
        if self.take_steps(id) && !self.chores.contains(&id) {
            self.chores.push(id);
        }
    }

    /// Called after a completion or a datagram, since each step waits for one of those.
    #[inline]
    pub(super) fn do_chores(&mut self) {
        if !self.chores.is_empty() {
            std::mem::take(&mut self.chores).into_iter().for_each(|id| self.add_chore(id));
        }
    }

    /// Takes the steps that a connection can, and says whether it waits for another.
    fn take_steps(&mut self, id: usize) -> bool {
        loop {
            let Some(peer) = self.peers.get_mut(id).filter(|peer| peer.state == State::Open) else { return false };
            let Some(connection) = &mut peer.connection else { return false };
            let phase = match connection.phase {
                Phase::Switching if self.manager.exchange().stream(peer.stream).is_delivered() => {
                    (peer.demand, peer.refusals, connection.used) = (0, 0, self.ticks);
                    Phase::Up
                }
                Phase::Up if connection.credits.as_ref().is_some_and(Credits::are_due) => {
                    return self.send_control(id, Purpose::Credit, [0; 2]) == Sent::Full;
                }
                Phase::Calling | Phase::Answered | Phase::Up => return false,
                Phase::Leaving => match self.send_control(id, Purpose::Retire, [0; 2]) {
                    Sent::Done => Phase::Left,
                    sent => return sent == Sent::Full,
                },
                Phase::Left if connection.has_heard_retire && connection.pending.is_empty() => {
                    self.tell(id, Kind::Retired, &[]);
                    Phase::Retired
                }
                Phase::Retired if connection.has_heard_retired => {
                    self.destroy_connection(id);
                    return false;
                }
                _ => return true,
            };
            self.connection(id).into_iter().for_each(|connection| connection.phase = phase);
        }
    }
}
