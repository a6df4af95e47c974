//! Which cache lines a single producer will probably fill next: as many as it has just filled, as far as they are free.

use super::{LINE, Position, Producer};

impl Position {
    fn with(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        Self { slot: combine(self.slot, other.slot), byte: combine(self.byte, other.byte) }
    }

    fn plus(self, distance: Self) -> Self {
        self.with(distance, u32::wrapping_add)
    }

    /// The distance from a place, or none where that is not behind.
    fn ahead_of(self, place: Self) -> Self {
        self.with(place, |this, other| (this.wrapping_sub(other) as i32).max(0) as u32)
    }

    fn min(self, other: Self) -> Self {
        self.with(other, u32::min)
    }

    fn max(self, other: Self) -> Self {
        self.with(other, u32::max)
    }
}

pub struct Forecast {
    /// Where the producer stood at the last update.
    rested: Position,
    /// The room that has not been given out yet.
    from: Position,
    to: Position,
}

impl Forecast {
    pub fn new(producer: &Producer) -> Self {
        Self { rested: producer.next, from: producer.next, to: producer.next }
    }

    /// Takes account of what has been filled since the last call.
    pub fn update(&mut self, producer: &mut Producer) {
        let (ring, next) = (producer.ring, producer.next);
        let half = Position { slot: ring.slot_count / 2, byte: ring.data_len / 2 };
        let mut ahead = next.ahead_of(self.rested).max(self.to.ahead_of(next)).min(half);
        if !ring.fits(next.plus(ahead), producer.released) {
            producer.released = ring.released();
            ahead = ahead.min(producer.released.plus(half).plus(half).ahead_of(next));
        }
        // The consumer is polling the next slot, and its processor fetches the one after it too.
        let done = self.from.ahead_of(next).max(Position { slot: 2, byte: 0 }).min(ahead);
        *self = Self { rested: next, from: next.plus(done), to: next.plus(ahead) };
    }

    #[inline]
    pub fn next_line(&mut self, producer: &Producer) -> Option<*const u8> {
        let Self { from, to, .. } = self;
        if from.slot != to.slot {
            from.slot = from.slot.wrapping_add(1);
            Some(std::ptr::from_ref(producer.ring.slot(from.slot.wrapping_sub(1))).cast())
        } else {
            (from.byte != to.byte).then(|| {
                from.byte = from.byte.wrapping_add(LINE);
                producer.ring.run_before(*from, LINE as usize).cast_const()
            })
        }
    }
}
