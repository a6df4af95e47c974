//! Counts operations that end by themselves, so that a flush can wait for those that came before it.

use std::collections::BTreeSet;

use super::Signal;

#[derive(Default)]
struct Ledger {
    unfinished: BTreeSet<u64>,
    last: u64,
}

#[derive(Default)]
pub(crate) struct InFlight(Signal<Ledger>);

impl InFlight {
    /// Counts an operation, and gives it a number.
    pub fn begin(&self) -> u64 {
        self.0.update(|ledger| {
            ledger.last += 1;
            ledger.unfinished.insert(ledger.last);
            ledger.last
        })
    }

    pub fn end(&self, number: u64) {
        self.0.update(|ledger| ledger.unfinished.remove(&number));
    }

    /// The number of the last operation to begin.
    pub fn last(&self) -> u64 {
        self.0.read(|ledger| ledger.last)
    }

    /// Waits for all operations up to that number. Later ones cannot hold it up.
    pub async fn ended_up_to(&self, number: u64) {
        self.0.until(|ledger| ledger.unfinished.first().is_none_or(|&oldest| oldest > number).then_some(())).await;
    }
}
