//! What the profile and the check ask of an instance.

use super::params::{CHECK, PROFILE};
use crate::{Comm, Mpi};

impl Mpi {
    /// The values of `mpi_profile` and `mpi_check`, for those that are not off.
    pub fn wanted_tools(&self) -> [Option<String>; 2] {
        [&PROFILE, &CHECK].map(|param| Some(self.settings.text(param)).filter(|it| !["", "off"].contains(&&**it)))
    }

    /// Begins to count [`Mpi::idle_nanoseconds`].
    pub fn time_idleness(&self) {
        self.driver.time_lulls();
    }

    /// How long waits have gone on with nothing arriving or leaving, apart from the first microseconds of each.
    #[inline]
    pub fn idle_nanoseconds(&self) -> u64 {
        self.driver.lull_nanoseconds()
    }
}

impl Comm {
    /// The rank in the world of a peer, unless that is none or belongs to another job.
    #[inline]
    pub fn world_rank_of(&self, rank: i32) -> Option<u32> {
        self.peer_at(rank).map(|peer| peer.0).filter(|peer| *peer < self.mpi().job.size)
    }
}
