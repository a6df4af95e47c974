//! Flow control: how many payload bytes a receiver holds for messages that it has not asked for.
//!
//! A sender spends credit on each eager payload. The receiver gives it back on arrival while its budget lasts, and
//! beyond that only when the message is received. A sender with no credit sends just an RTS; if the budget has room by
//! then, the receiver grants it, since many programs count on small sends not blocking.
//!
//! In a large job every sender begins with a small *window* of credit. One that starves is lent more, from a reserve
//! that is refilled by recalling the loans of senders who have gone quiet.

use std::collections::VecDeque;

use crate::engine::State;
use crate::lane::LaneId;
use crate::message::{Occupant, Payload, Pool, Room, TINY};
use crate::wire::{Kind, MAX_CREDIT, Rts};

/// How many loans one starving sender has looked at.
const LOANS_PER_LOOK: usize = 4;

/// One lane's credit, in both directions.
pub(crate) struct Credit {
    /// The payload bytes that may be sent unasked.
    available: usize,
    /// What the peer has earned back, and has not been told of.
    earned: usize,
    /// All the credit that the peer has, wherever it is now.
    window: usize,
    /// Whether the peer has used any since its loan was last looked at.
    used: bool,
}

/// The credit that an eager frame spends, and the credit that it carries back to the peer.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    cost: usize,
    pub returned: usize,
}

impl Credit {
    pub fn new(window: usize) -> Self {
        Self { available: window, earned: 0, window, used: false }
    }

    /// The charge for a payload, unless it is too long to be eager or there is no credit for it.
    #[inline(always)]
    pub fn charge(&self, len: usize, eager_limit: usize) -> Option<Charge> {
        let (cost, returned) = if len <= TINY { (0, 0) } else { (len, self.earned.min(MAX_CREDIT)) };
        (cost <= eager_limit.min(self.available)).then_some(Charge { cost, returned })
    }

    pub fn has(&self, cost: usize) -> bool {
        cost <= self.available
    }

    /// Spends credit on a tagged message, which carries none back.
    pub fn pay(&mut self, cost: usize) {
        self.spend(Charge { cost, returned: 0 });
    }

    #[inline(always)]
    pub fn spend(&mut self, charge: Charge) {
        self.available -= charge.cost;
        self.earned -= charge.returned;
    }
}

/// The credit that is not in any sender's first window.
pub(crate) struct Loans {
    pub first_window: usize,
    widest_window: usize,
    reserve: usize,
    /// The lanes that have one, in the order in which they are looked at.
    borrowers: VecDeque<LaneId>,
}

impl Loans {
    /// All windows together stay within `total`, and each within `widest_window`.
    pub fn new(total: usize, widest_window: usize, senders: usize) -> Self {
        let first_window = if total / senders >= widest_window { widest_window } else { total / 2 / senders };
        Self { first_window, widest_window, reserve: total - first_window * senders, borrowers: VecDeque::new() }
    }
}

impl State {
    #[inline(always)]
    pub(crate) fn take_credit(&mut self, id: LaneId, credit: usize) {
        if credit != 0 {
            let available = &mut self.lanes[id].credit.available;
            *available = available.saturating_add(credit);
        }
    }

    /// Lets the sender spend again what a payload of `len` bytes cost it.
    #[inline(always)]
    pub(crate) fn return_credit(&mut self, id: LaneId, len: usize) {
        if len > TINY {
            let credit = &mut self.lanes[id].credit;
            (credit.earned, credit.used) = (credit.earned + len, true);
            if credit.earned >= credit.window / 2 {
                let earned = std::mem::take(&mut credit.earned);
                self.lanes.control(id, Kind::Credit, earned as u64, 0);
            }
        }
    }

    /// Widens the window of a sender that has lacked the credit for `len` bytes.
    pub(crate) fn lend_credit(&mut self, id: LaneId, len: usize) {
        let (loans, credit) = (&mut self.loans, &mut self.lanes[id].credit);
        let wanted = (2 * credit.window).max(8 * len).min(loans.widest_window) - credit.window;
        let lent = wanted.min(loans.reserve);
        if lent != 0 {
            loans.borrowers.extend((credit.window == loans.first_window).then_some(id));
            (loans.reserve, credit.window, credit.used) = (loans.reserve - lent, credit.window + lent, true);
            self.lanes.control(id, Kind::Credit, lent as u64, 0);
        }
        if lent < wanted {
            self.recall_idle_loans();
        }
    }

    fn recall_idle_loans(&mut self) {
        for _ in 0..LOANS_PER_LOOK.min(self.loans.borrowers.len()) {
            let Some(id) = self.loans.borrowers.pop_front() else { return };
            let lane = &mut self.lanes[id];
            let loan = lane.credit.window - self.loans.first_window;
            if std::mem::take(&mut lane.credit.used) {
                self.loans.borrowers.push_back(id);
            } else if lane.down {
                self.on_refund(id, loan);
            } else if loan != 0 {
                // What it has earned goes first, so that it can give all back.
                let earned = std::mem::take(&mut lane.credit.earned);
                self.lanes.control(id, Kind::Recall, loan as u64, earned as u64);
            }
        }
    }

    pub(crate) fn on_recall(&mut self, id: LaneId, loan: usize, earned: usize) {
        self.take_credit(id, earned);
        let available = &mut self.lanes[id].credit.available;
        let refund = loan.min(*available);
        *available -= refund;
        self.lanes.control(id, Kind::Refund, refund as u64, 0);
    }

    pub(crate) fn on_refund(&mut self, id: LaneId, refund: usize) {
        let (loans, credit) = (&mut self.loans, &mut self.lanes[id].credit);
        let refund = refund.min(credit.window - loans.first_window);
        (loans.reserve, credit.window) = (loans.reserve + refund, credit.window - refund);
        if credit.window != loans.first_window && !loans.borrowers.contains(&id) {
            loans.borrowers.push_back(id);
        }
    }

    fn reserve(&mut self, len: usize) -> bool {
        self.buffered += Pool::footprint(len);
        self.buffered <= self.config.budget
    }

    /// Keeps the payload of an unexpected eager message that is not tiny.
    pub(crate) fn keep_payload(&mut self, lane: LaneId, bytes: &[u8]) -> Payload {
        let withheld = if self.reserve(bytes.len()) { 0 } else { bytes.len() };
        self.return_credit(lane, bytes.len() - withheld);
        Payload::Buffered { bytes: self.pool.copy_of(bytes), withheld }
    }

    /// Keeps an unexpected RTS, and sends for its payload if only credit was lacking.
    pub(crate) fn keep_rts(&mut self, lane: LaneId, rts: Rts) -> Payload {
        let len = rts.len as usize;
        if !rts.has(Rts::STARVED) || self.buffered + Pool::footprint(len) > self.config.budget {
            return Payload::Rts(rts);
        }
        self.reserve(len);
        let room = self.rooms.insert(Room { lane, len, occupant: Occupant::Nothing });
        self.lanes.control(lane, Kind::Grant, room as u64, rts.send);
        Payload::Late(room)
    }

    pub(crate) fn free_payload(&mut self, bytes: Vec<u8>) {
        self.buffered -= Pool::footprint(bytes.len());
        self.pool.recycle(bytes);
    }
}
