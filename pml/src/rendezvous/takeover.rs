//! Getting the rest of a payload whose sender has stopped copying it, because it has gone back to computing.
//!
//! A nonblocking send that is asked for as frames stays incomplete until its receiver's FIN. So its buffer can still be
//! read when the frames stop coming, wherever the rail can do that by itself.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Purpose;
use crate::request::Frames;
use crate::{Engine, RequestId};

/// How long the frames may pause, at least and at most.
pub(crate) const PATIENCE: Duration = Duration::from_micros(50);
const MOST_PATIENCE: Duration = Duration::from_micros(500);
/// What a slow get moves in a nanosecond.
const BYTES_PER_NANOSECOND: usize = 2;
/// The fewest and the most messages that are got at once after a sender was absent.
const DISTRUST: (u32, u32) = (8, 4096);

#[derive(Default)]
pub(crate) struct Takeover {
    /// The receives that could be taken over, oldest first. Some may have ended.
    pub watched: VecDeque<RequestId>,
    /// The bytes that have been watched since none were.
    bytes: usize,
    /// Since when none of their frames has come, if that has been looked at.
    quiet_since: Option<Instant>,
    /// How many of the next messages are got at once, and how many after the next absence.
    distrust: u32,
    penalty: u32,
}

impl Takeover {
    pub fn watch(&mut self, id: RequestId, len: usize) {
        self.bytes = if self.watched.is_empty() { len } else { self.bytes.saturating_add(len) };
        self.watched.push_back(id);
    }

    /// In an exchange the sender may be getting as many bytes from here. If that counted as an absence, each side's gets
    /// would keep the other distrustful.
    fn patience(&self) -> Duration {
        Duration::from_nanos((self.bytes / BYTES_PER_NANOSECOND) as u64).clamp(PATIENCE, MOST_PATIENCE)
    }

    pub fn note_frame(&mut self) {
        self.quiet_since = None;
    }

    pub fn note_completion(&mut self, mut has_ended: impl FnMut(RequestId) -> bool) {
        self.penalty /= 2;
        while self.watched.pop_front_if(|oldest| has_ended(*oldest)).is_some() {}
    }

    /// Whether the sender of the next message is expected to be there.
    pub fn trusts(&mut self) -> bool {
        let trusts = self.distrust == 0;
        self.distrust = self.distrust.saturating_sub(1);
        trusts
    }

    fn is_due(&mut self, now: Instant) -> bool {
        let patience = self.patience();
        self.quiet_since.get_or_insert(now);
        self.quiet_since.take_if(|since| now - *since >= patience).is_some()
    }

    fn note_absence(&mut self) {
        self.penalty = (2 * self.penalty).clamp(DISTRUST.0, DISTRUST.1);
        self.distrust = self.penalty;
    }
}

impl Engine {
    /// Takes over from senders that have paused, and says whether it has. It is for a caller with nothing else to do.
    #[inline(always)]
    pub fn take_over(&mut self, now: impl FnOnce() -> Instant) -> bool {
        !self.state.takeover.watched.is_empty() && self.state.takeover.is_due(now()) && self.get_the_rest()
    }

    #[inline(never)]
    fn get_the_rest(&mut self) -> bool {
        let mut any = false;
        while let Some(id) = self.state.takeover.watched.pop_front() {
            let Some(request) = self.state.requests.unfinished(id).filter(|it| it.due.bytes != 0) else { continue };
            // Frames come in order, so those that are missing are the last.
            let rest = request.report.len.saturating_sub(request.due.bytes as usize)..request.report.len;
            let chunk = self.state.chunks.add(id, request.bulk.lane, Purpose::Takeover, rest);
            if self.start_get(chunk) {
                (self.state.requests.get(id).bulk.frames, any) = (Frames::Dropped, true);
            } else {
                self.state.retire(chunk);
            }
        }
        if any {
            self.state.takeover.note_absence();
        }
        any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_that_keeps_being_absent_is_asked_ever_more_rarely() {
        let mut takeover = Takeover::default();
        let mut is_asked = || takeover.trusts().then(|| takeover.note_absence()).is_some();
        let asked = (0..1000).filter(|_| is_asked()).count();
        assert_eq!(asked, 7);
    }

    #[test]
    fn a_sender_may_pause_for_as_long_as_it_would_take_to_get_as_much() {
        let (mut takeover, start) = (Takeover::default(), Instant::now());
        (0..4).for_each(|id| takeover.watch(RequestId(id), 100_000));
        let is_due = [0, 199, 200].map(|pause| takeover.is_due(start + Duration::from_micros(pause)));
        assert_eq!(is_due, [false, false, true]);
    }

    #[test]
    fn only_a_pause_with_no_frame_in_it_counts() {
        let (mut takeover, start) = (Takeover::default(), Instant::now());
        assert!(!takeover.is_due(start));
        takeover.note_frame();
        assert!(!takeover.is_due(start + PATIENCE) && takeover.is_due(start + 2 * PATIENCE));
    }
}
