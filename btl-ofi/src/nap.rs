//! How long a rail lets its caller sleep when work may come that rings no doorbell.

use std::time::{Duration, Instant};

use railmpi_btl_api::Sleep;

const SHORTEST: Duration = Duration::from_micros(20);
/// The longest sleep while only polling can notice what is awaited.
pub const UNWATCHED: Duration = Duration::from_millis(4);
/// The longest sleep with a doorbell, which another thread's poll may have silenced.
pub const WATCHED: Duration = Duration::from_millis(50);

/// A sleep grows with the time for which nothing has happened, so that it adds only a fraction to any wait.
#[derive(Default)]
pub struct Nap {
    quiet_since: Option<Instant>,
}

impl Nap {
    pub fn note_activity(&mut self) {
        self.quiet_since = None;
    }

    pub fn sleep(&mut self, now: Instant, longest: Duration) -> Sleep {
        let quiet = now - *self.quiet_since.get_or_insert(now);
        Sleep::Until(now + (quiet / 4).clamp(SHORTEST, longest))
    }
}
