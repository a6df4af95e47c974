//! Prepares for the caller's sleep, so that the next frame wakes it whichever way it comes.
//!
//! A write to a ring wakes nobody. So the reader first *hushes* each ring: it raises a flag at the writer, which makes
//! the next frame a send, and then reads how many frames the writer has announced. The writer announces a frame before
//! it looks at the flag, so either it sees the flag or the reader sees the frame.

use std::time::{Duration, Instant};

use railmpi_btl_api::{Remote, Sleep};

use super::Rail;
use super::peer::{Pending, Phase};
use super::ring::Watch;
use crate::hardware::{Action, Bytes};

/// The sleep while a ring cannot be hushed, as when the question waits behind sends that the peer has no buffers for.
const NAP: Duration = Duration::from_millis(1);

impl Rail {
    pub(super) fn prepare_for_sleep(&mut self, now: Instant) -> Sleep {
        if self.inlet.is_unpacking() {
            return Sleep::Busy;
        }
        self.end_burst();
        self.recycle();
        self.manager.bell().silence();
        self.completions.arm();
        let mut sleep = Sleep::Armed;
        for id in self.rings.clone() {
            match self.hush(id) {
                Sleep::Armed => {}
                Sleep::Busy => return Sleep::Busy,
                Sleep::Until(_) => sleep = Sleep::Until(now + NAP),
            }
        }
        let mut exchange = self.manager.exchange();
        exchange.carrier.arm();
        let has_all = exchange.receive();
        exchange.hurry();
        exchange.sweep();
        if !has_all || exchange.is_stirred || exchange.has_ready() {
            self.datagrams.warm();
            return Sleep::Busy;
        }
        let has_work = self.manager.has_news() || !self.events.is_empty() || self.completions.peek().is_some();
        if has_work { Sleep::Busy } else { sleep }
    }

    fn hush(&mut self, id: usize) -> Sleep {
        let not_yet = Sleep::Until(Instant::now());
        let Some(connection) = self.peers.get_mut(id).and_then(|peer| peer.connection.as_deref_mut()) else {
            return Sleep::Busy;
        };
        let (completed, has_room) =
            (connection.posted - connection.pending.len() as u64, self.outlet.has_room(connection, 2, false));
        let has_frame = connection.ring_has_next_frame();
        let Some(reader) = connection.reader.as_mut().filter(|_| connection.is_source) else { return Sleep::Armed };
        match reader.watch {
            _ if has_frame => Sleep::Busy,
            Watch::Asked(work) if work > completed => not_yet,
            Watch::Asked(_) if reader.expects_more_than(connection.next_received) => Sleep::Busy,
            Watch::Asked(_) => Sleep::Armed,
            Watch::Polled if !has_room || connection.phase != Phase::Up => not_yet,
            Watch::Polled => {
                reader.watch = Watch::Asked(connection.posted + 2);
                let (flag, answer) = (connection.remote_signal, reader.answer());
                let count = Remote { address: flag.address.wrapping_add(4), ..flag };
                let _reported_by_an_event = [
                    self.post_work(id, Action::Write(flag), self.outlet.signals.raised(), Pending::default(), false),
                    self.post_work(id, Action::Read(count), answer, Pending::default(), true),
                ];
                not_yet
            }
        }
    }

    /// Posts an empty write, which the peer's device acknowledges by itself. It completes after all earlier work.
    pub(super) fn probe(&mut self, id: usize) {
        if self.peers[id].connection.as_ref().is_some_and(|connection| self.outlet.has_room(connection, 1, false)) {
            let (nowhere, nothing) = (Action::Write(Remote::default()), Bytes::Inline(&[], &[]));
            let _reported_by_an_event = self.post_work(id, nowhere, nothing, Pending::default(), true);
        }
    }
}
