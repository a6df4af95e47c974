//! Whether a message that has no registration yet is worth one.
//!
//! A long one always is. A middling one is copied until the copies of that buffer have taken as long as registering
//! would, which never costs more than twice what foresight could have saved.

use std::time::Instant;

use memmap2::MmapMut;

use super::Pin;
use crate::{Access, LONGEST_COPIED};

/// Below this, the round trip of a get takes longer than the copies that it saves.
const LEAST_GAIN: usize = 32 << 10;
const SAMPLE: usize = 64 << 10;
const BUFFERS: usize = 64;

pub struct Costs {
    /// How many bytes are copied in the time of one registration.
    break_even: usize,
    /// Recent buffers, and the bytes that have been copied from each.
    copied: [(usize, usize); BUFFERS],
}

impl Costs {
    fn new(break_even: usize) -> Self {
        Self { break_even, copied: [(0, 0); BUFFERS] }
    }

    /// Times a registration on this device, and a copy.
    pub fn measure(device: &mut impl Pin) -> Self {
        let Ok(mut memory) = MmapMut::map_anon(2 * SAMPLE) else { return Self::new(LONGEST_COPIED) };
        memory.fill(1);
        let mut best_of_three = |work: &mut dyn FnMut(&mut [u8]) -> Option<()>| {
            let mut time = |start: Instant| work(&mut memory).map(|()| start.elapsed().as_nanos().max(1));
            (0..3).filter_map(|_| time(Instant::now())).min()
        };
        let copying = best_of_three(&mut |bytes| {
            std::hint::black_box(bytes).copy_within(..SAMPLE, SAMPLE);
            Some(())
        });
        let pinning = best_of_three(&mut |bytes| {
            device.pin(bytes.as_mut_ptr(), SAMPLE, Access::ReadWrite).ok().map(|key| device.unpin(key))
        });
        let ratio = pinning.zip(copying).map(|(pinning, copying)| (pinning * SAMPLE as u128 / copying) as usize);
        Self::new(ratio.unwrap_or(usize::MAX))
    }

    /// Whether one use pays for a registration.
    pub fn pays_at_once(&self, len: usize) -> bool {
        len >= self.break_even
    }

    /// Counts one more use of a buffer, and says whether a registration that lasts has been earned.
    pub fn is_earned(&mut self, address: usize, len: usize) -> bool {
        let (buffer, copied) = &mut self.copied[(address >> 12).wrapping_mul(0x9e37_79b9) >> 20 & (BUFFERS - 1)];
        *copied = if std::mem::replace(buffer, address) == address { copied.saturating_add(len) } else { len };
        len >= LEAST_GAIN && *copied >= self.break_even
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_buffer_that_keeps_coming_back_earns_a_registration() {
        let mut costs = Costs::new(160 << 10);
        assert_eq!([(); 4].map(|()| costs.is_earned(1 << 20, 64 << 10)), [false, false, true, true]);
        assert!((2..1000).all(|fresh| !costs.is_earned(fresh << 20, 64 << 10)));
        assert!((0..1000).all(|_| !costs.is_earned(0x5000, 16 << 10)));
    }
}
