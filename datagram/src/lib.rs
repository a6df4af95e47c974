//! The sliding window that makes datagrams reliable, for usNIC and for verbs. It does no I/O, and is told the time.
//!
//! Every datagram says how far its sender has *consumed* the opposite stream, which moves the window, and which later
//! datagrams have *arrived*, which stops their retransmission. So a receiver that is busy holds at most one window,
//! and still shows that it is alive. A datagram is sent again when acknowledgements show that three later ones have
//! passed it, or when the timer runs out.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

/// What a transport's datagrams are for. The window only carries it.
pub trait Label: Copy + Default + PartialEq {
    /// That of a datagram with no body and no number, which only acknowledges.
    const ACK: Self;
}

/// A datagram's place in its stream, and what its sender has of the opposite stream. Numbers wrap around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Numbers {
    /// Its own number.
    pub sequence: u32,
    /// The first datagram that its sender has not consumed.
    pub consumed: u32,
    /// One bit for that datagram and each later one, set if it has arrived.
    pub arrived: u64,
}

/// How many datagrams may be unconsumed: one for each bit of [`Numbers::arrived`].
pub const WINDOW: usize = 64;
/// How many later datagrams must pass one before it counts as lost, and not as late.
const PASSES: u64 = 3;
/// How long an acknowledgement waits for a datagram to ride on.
const ACK_DELAY: Duration = Duration::from_micros(200);
/// How much news is worth a datagram of its own.
const ACK_EVERY: u32 = 16;
/// The timer doubles at most this often.
const DOUBLINGS: u32 = 5;

#[derive(Default)]
struct Segment<K> {
    kind: K,
    bytes: Vec<u8>,
    /// For one of ours, which transmission was its last.
    transmission: u64,
}

/// Segments by their number. Their memory comes with first use, and is kept.
#[derive(Default)]
struct Ring<K>(Vec<Segment<K>>);

impl<K: Label> Ring<K> {
    fn at(&mut self, sequence: u32) -> &mut Segment<K> {
        self.0.resize_with(WINDOW, Segment::default);
        &mut self.0[sequence as usize % WINDOW]
    }

    fn store(&mut self, sequence: u32, kind: K, parts: &[&[u8]]) {
        let segment = self.at(sequence);
        (segment.kind, segment.transmission) = (kind, 0);
        segment.bytes.clear();
        parts.iter().for_each(|part| segment.bytes.extend_from_slice(part));
    }
}

/// The positions of a word's set bits, lowest first.
fn bits(word: u64) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)))
        .take_while(|word| *word != 0)
        .map(u64::trailing_zeros)
}

/// Both directions between two processes.
#[derive(Default)]
pub struct Window<K> {
    outgoing: Ring<K>,
    /// The oldest of our datagrams that the peer has not consumed. The bits of the next two count from it.
    oldest: u32,
    /// Those that are not known to have arrived.
    missing: u64,
    /// Those that are to be sent, for the first time or again.
    due: u64,
    next: u32,
    transmissions: u64,
    /// When the timer was last started, and how often it has run out since there was progress.
    timer: Option<Instant>,
    timeouts: u32,
    /// Since when an answer has been awaited.
    silent_since: Option<Instant>,

    incoming: Ring<K>,
    consumed: u32,
    arrived: u64,
    /// How much has happened that the peer has not been told, and since when that has been seen to wait.
    news: u32,
    news_since: Option<Instant>,
}

impl<K: Label> Window<K> {
    /// How many more datagrams can be pushed.
    pub fn room(&self) -> usize {
        WINDOW - self.next.wrapping_sub(self.oldest) as usize
    }

    /// Whether all that was pushed has arrived.
    pub fn is_delivered(&self) -> bool {
        self.missing == 0
    }

    /// Whether nothing is left to do until the next push or arrival.
    pub fn is_idle(&self) -> bool {
        self.room() == WINDOW && self.news == 0
    }

    /// Gives back the memory of a window that holds nothing, so that a quiet peer costs little.
    pub fn shrink(&mut self) {
        if self.room() == WINDOW && self.arrived == 0 {
            (self.outgoing, self.incoming) = Default::default();
        }
    }

    /// For how long the peer has not answered.
    pub fn silence(&self, now: Instant) -> Duration {
        self.silent_since.map_or(Duration::ZERO, |since| now - since)
    }

    /// Adds a datagram made of `parts`. There must be room.
    pub fn push(&mut self, kind: K, parts: &[&[u8]]) {
        assert!(self.room() > 0, "the window is full");
        let bit = 1 << self.next.wrapping_sub(self.oldest);
        self.outgoing.store(self.next, kind, parts);
        (self.missing, self.due, self.next) = (self.missing | bit, self.due | bit, self.next.wrapping_add(1));
    }

    /// Makes the next [`Window::transmit`] give up waiting for a datagram that its acknowledgement could ride on.
    pub fn hurry(&mut self) {
        if self.news != 0 {
            self.news = ACK_EVERY;
        }
    }

    /// What a datagram that only acknowledges would say.
    pub fn numbers(&self) -> Numbers {
        Numbers { sequence: 0, consumed: self.consumed, arrived: self.arrived }
    }

    /// The next datagram to send. `timeout` is the timer's first period.
    pub fn transmit(&mut self, now: Instant, timeout: Duration) -> Option<(K, Numbers, &[u8])> {
        if self.timer.is_some_and(|started| now - started >= timeout * (1 << self.timeouts)) {
            // With none missing, the oldest asks again whether the window has moved.
            self.due |= 1 << bits(self.missing).next().unwrap_or(0);
            (self.timer, self.timeouts) = (None, DOUBLINGS.min(self.timeouts + 1));
        }
        let mut numbers = self.numbers();
        let place = bits(self.due).next();
        if place.is_none()
            && (self.news == 0 || self.news < ACK_EVERY && now - *self.news_since.get_or_insert(now) < ACK_DELAY)
        {
            return None;
        }
        (self.news, self.news_since) = (0, None);
        let Some(place) = place else { return Some((K::ACK, numbers, &[])) };
        self.due &= !(1 << place);
        self.timer.get_or_insert(now);
        self.silent_since.get_or_insert(now);
        self.transmissions += 1;
        numbers.sequence = self.oldest.wrapping_add(place);
        let segment = self.outgoing.at(numbers.sequence);
        segment.transmission = self.transmissions;
        Some((segment.kind, numbers, &segment.bytes))
    }

    /// Takes in a datagram, whatever its numbers are.
    pub fn receive(&mut self, now: Instant, kind: K, numbers: Numbers, body: &[u8]) {
        self.acknowledge(now, numbers);
        if kind == K::ACK {
            return;
        }
        let place = numbers.sequence.wrapping_sub(self.consumed);
        // A gap or a repeat means that the peer needs to hear from us at once.
        self.news = if place == self.arrived.trailing_ones() { self.news.saturating_add(1) } else { ACK_EVERY };
        if place < WINDOW as u32 && self.arrived & 1 << place == 0 {
            self.arrived |= 1 << place;
            self.incoming.store(numbers.sequence, kind, &[body]);
        }
    }

    fn acknowledge(&mut self, now: Instant, Numbers { consumed, arrived, .. }: Numbers) {
        let advance = consumed.wrapping_sub(self.oldest);
        if advance > self.next.wrapping_sub(self.oldest) {
            return;
        }
        let confirmed = self.missing & (arrived.unbounded_shl(advance) | !u64::MAX.unbounded_shl(advance));
        let mut transmission = |place| self.outgoing.at(self.oldest.wrapping_add(place)).transmission;
        let latest = bits(confirmed).map(&mut transmission).max();
        self.missing &= !confirmed;
        if let Some(latest) = latest {
            let lost = bits(self.missing).filter(|place| transmission(*place) + PASSES <= latest);
            self.due = lost.fold(self.due & !confirmed, |due, place| due | 1 << place);
        }
        self.oldest = consumed;
        (self.missing, self.due) = (self.missing.unbounded_shr(advance), self.due.unbounded_shr(advance));
        self.silent_since = (self.oldest != self.next).then_some(now);
        if advance != 0 || confirmed != 0 {
            (self.timer, self.timeouts) = (self.silent_since, 0);
        }
    }

    /// Whether [`Window::consume`] has a datagram.
    pub fn has_next(&self) -> bool {
        self.arrived & 1 != 0
    }

    /// The label of that datagram.
    pub fn next_label(&mut self) -> Option<K> {
        self.has_next().then(|| self.incoming.at(self.consumed).kind)
    }

    /// The peer's next datagram, in order and once.
    pub fn consume(&mut self) -> Option<(K, &[u8])> {
        if !self.has_next() {
            return None;
        }
        let segment = self.incoming.at(self.consumed);
        (self.consumed, self.arrived) = (self.consumed.wrapping_add(1), self.arrived >> 1);
        self.news = self.news.saturating_add(1);
        Some((segment.kind, &segment.bytes))
    }
}

#[cfg(test)]
mod tests;
