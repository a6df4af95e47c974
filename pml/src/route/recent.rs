//! The primary lanes of the peers that were sent to lately, in a table whose size does not depend on the job's.

use super::PeerId;
use crate::lane::LaneId;

const BITS: u32 = 9;
const EMPTY: (PeerId, LaneId) = (PeerId(u32::MAX), LaneId::NONE);

pub(crate) struct Recent([(PeerId, LaneId); 1 << BITS]);

impl Default for Recent {
    fn default() -> Self {
        Self([EMPTY; _])
    }
}

impl Recent {
    /// Multiplying by the golden ratio keeps the peers of any stride apart.
    #[inline(always)]
    fn slot(peer: PeerId) -> usize {
        (peer.0.wrapping_mul(0x9e37_79b9) >> (32 - BITS)) as usize
    }

    #[inline(always)]
    pub fn get(&self, peer: PeerId) -> Option<LaneId> {
        let (known, lane) = self.0[Self::slot(peer)];
        (known == peer).then_some(lane)
    }

    pub fn set(&mut self, peer: PeerId, lane: LaneId) {
        self.0[Self::slot(peer)] = (peer, lane);
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.0[Self::slot(peer)] = EMPTY;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranks_of_a_large_host_all_fit() {
        let (mut recent, peers) = (Recent::default(), 9000..9192);
        peers.clone().for_each(|peer| recent.set(PeerId(peer), LaneId(peer)));
        assert!(peers.into_iter().all(|peer| recent.get(PeerId(peer)) == Some(LaneId(peer))));
        assert_eq!(recent.get(PeerId(0)), None);
    }
}
