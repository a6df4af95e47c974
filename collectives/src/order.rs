//! The one order in which operands are combined, wherever the choice of algorithm may differ between two calls.
//!
//! That choice follows the form of a call, the load, and whether the communicator has an area yet, and none of them
//! may change a result's bits. The order is recursive doubling's: the ranks that share a seat, and then neighbouring
//! groups of 1, 2, 4 and so on seats, with the lower ranks on the left. Scans have [an order of their own](Prefixes).

use std::ops::Range;

use railmpi_datatype::Buffer;

use crate::partition::{Seating, doublings, segments, whole_elements};
use crate::table::FOLD_SEGMENT;
use crate::team::Team;
use crate::{Call, Channel, Reduction};

/// The left and the right ranks of each combination that takes in the operand of `rank`, from the first to the last.
pub(crate) fn merges(rank: usize, size: usize) -> impl Iterator<Item = [Range<usize>; 2]> + Clone {
    let seating = Seating::new(size);
    let seat = seating.seat_of(rank).unwrap_or(rank / 2);
    let pair = seating.shares(rank).then(|| [2 * seat..2 * seat + 1, 2 * seat + 1..2 * seat + 2]);
    let halves = move |width: usize| {
        let first = seat & !(2 * width - 1);
        [first, first + width].map(|seat| seating.first_rank(seat)..seating.first_rank(seat + width))
    };
    pair.into_iter().chain(doublings(seating.seats).map(halves))
}

/// Combines two or more operands by `combine(left, right, out)`, and leaves the result in `room(0)`.
///
/// That may be one of the last two operands. The other rooms, up to the logarithm of `size`, hold partial results.
#[inline(always)]
pub(crate) fn fold<T>(size: usize, operand: impl Fn(usize) -> T, room: impl Fn(usize) -> T, combine: impl Fn(T, T, T)) {
    let seating = Seating::new(size);
    // Going from right to left, each result replaces its right operand, as a user's function wants it.
    for done in 0..seating.seats / 2 {
        let (seat, mut depth) = (seating.seats - 2 - 2 * done, done.count_ones() as usize);
        let of_seat = |seat: usize, depth: usize| {
            let first = seating.first_rank(seat);
            if !seating.shares(first) {
                return operand(first);
            }
            combine(operand(first), operand(first + 1), room(depth));
            room(depth)
        };
        let right = of_seat(seat + 1, depth);
        combine(of_seat(seat, depth + 1), right, room(depth));
        for _ in 0..done.trailing_ones() {
            combine(room(depth), room(depth - 1), room(depth - 1));
            depth -= 1;
        }
    }
}

/// The operands of a scan, the rooms for its partial results, and `combine(left, right, out)`.
pub(crate) struct Prefixes<O, R, F> {
    pub operand: O,
    pub room: R,
    pub combine: F,
}

impl<T, O: Fn(usize) -> T, R: Fn(usize) -> T, F: Fn(T, T, T)> Prefixes<O, R, F> {
    /// The result of a scan or an exscan at `rank`, if it has any. That is an operand, or else `room(0)`.
    ///
    /// The order is that of messages over doubling distances. It takes rooms up to the logarithm of `rank + 1`.
    #[inline(always)]
    pub fn result(&self, call: Call, rank: usize) -> Option<T> {
        self.widen(0..rank + 1, (call == Call::Scan).then(|| (self.operand)(rank)), 0)
    }

    /// Adds to `sum` what the last of `ranks` would hear from the others.
    #[inline(always)]
    fn widen(&self, ranks: Range<usize>, mut sum: Option<T>, depth: usize) -> Option<T> {
        for distance in doublings(ranks.len()) {
            let end = ranks.end - distance;
            let window = end.saturating_sub(distance).max(ranks.start)..end;
            let left = if window.len() == 1 { (self.operand)(window.start) } else { self.window(window, depth + 1) };
            sum = Some(match sum {
                None => left,
                Some(right) => {
                    (self.combine)(left, right, (self.room)(depth));
                    (self.room)(depth)
                }
            });
        }
        sum
    }

    fn window(&self, ranks: Range<usize>, depth: usize) -> T {
        let last = (self.operand)(ranks.end - 1);
        self.widen(ranks, Some(last), depth).expect("it began with an operand")
    }
}

impl<C: Channel> Team<'_, C> {
    /// Reduces an operand of each member into one of the last two, or into memory that is apart from all.
    #[inline]
    pub fn fold(&mut self, op: &Reduction, operand: impl Fn(usize) -> Buffer, out: &Buffer) {
        if self.size == 2 {
            return op.combine(&operand(0), &operand(1), out);
        }
        let most = whole_elements(FOLD_SEGMENT, op.unit()).min(out.len().max(1));
        let partials = self.scratch(self.size.ilog2() as usize * most);
        for (offset, len) in segments(out.len(), most) {
            let room =
                |depth| if depth == 0 { out.slice(offset, len) } else { partials.slice((depth - 1) * most, len) };
            let combine = |left, right, out| op.combine(&left, &right, &out);
            fold(self.size, |rank| operand(rank).slice(offset, len), room, combine);
        }
    }
}
