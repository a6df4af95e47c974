//! Eager RDMA: a ring of slots that one peer writes and this process polls.
//!
//! A frame ends where its slot ends, so its last byte is always at the same place. The reader clears that byte, and
//! returns the slot with a later frame of its own.

use std::sync::atomic::Ordering;

use railmpi_btl_api::{Error, Remote};

use super::{announcement, sync};
use crate::hardware::{Bytes, Device, Slots};
use crate::wire::Footer;

pub const SLOT: usize = 1024;

/// What the writer has been told about the reader's sleep, since its last frame.
#[derive(Clone, Copy)]
pub enum Watch {
    Polled,
    /// Its flag is raised once the work with this id has completed.
    Asked(u64),
}

pub struct Reader {
    /// The ring, and one more slot for what the writer has announced.
    pub slots: Slots,
    pub watch: Watch,
    count: usize,
    next: usize,
    /// The slots that were read and not yet returned.
    owed: u16,
}

impl Reader {
    pub fn new(device: &Device, count: usize) -> Result<Self, Error> {
        Ok(Self { slots: Slots::exposed(device, count + 1, SLOT)?, watch: Watch::Polled, count, next: 0, owed: 0 })
    }

    /// The header of the frame that grants this ring.
    pub fn grant(&self) -> [u64; 2] {
        let Remote { address, key } = self.slots.remote(0);
        [address, (self.count as u64) << 32 | key]
    }

    /// Whether the next slot holds the frame with this sequence number, or one that is malformed.
    #[inline]
    pub fn holds(&self, sequence: u16) -> bool {
        self.slots.is_marked(self.next) && {
            sync::finish_loads();
            Footer::parse(self.peek()).is_none_or(|(footer, ..)| footer.sequence == sequence)
        }
    }

    #[inline]
    pub fn peek(&self) -> &[u8] {
        self.slots.get(self.next)
    }

    /// Moves on, and returns the slot. Its body stays intact until `owed` has been sent.
    #[inline]
    pub fn advance(&mut self) -> usize {
        let slot = self.next;
        self.slots.get_mut(slot)[SLOT - 1] = 0;
        self.next = if slot + 1 == self.count { 0 } else { slot + 1 };
        self.owed = self.owed.saturating_add(1);
        slot
    }

    /// The slots to return with a frame that is about to be posted. The writer may then overwrite them.
    #[inline]
    pub fn take_owed(&mut self) -> u16 {
        if self.owed != 0 {
            sync::finish_loads();
        }
        std::mem::take(&mut self.owed)
    }

    /// Where to read the writer's announcement to.
    pub fn answer(&self) -> Bytes<'static> {
        self.slots.bytes(self.count, 4)
    }

    /// Whether that announcement is of a frame that has not come.
    pub fn expects_more_than(&self, received: u32) -> bool {
        (1..1 << 16).contains(&self.slots.word(self.count, 0).load(Ordering::Acquire).wrapping_sub(received))
    }

    #[inline]
    pub fn is_half_owed(&self) -> bool {
        usize::from(self.owed) * 2 >= self.count
    }
}

/// The peer's ring. By default it has no slots.
#[derive(Default)]
pub struct Writer {
    first: Remote,
    count: u16,
    next: u16,
    free: u16,
}

impl Writer {
    pub fn granted([address, rest]: [u64; 2]) -> Self {
        let count = (rest >> 32) as u16;
        Self { first: Remote { address, key: rest & u64::from(u32::MAX) }, count, next: 0, free: count }
    }

    /// Takes slots back. `None` if they are more than were used.
    #[inline]
    pub fn credit(&mut self, slots: u16) -> Option<()> {
        self.free = self.free.checked_add(slots).filter(|free| *free <= self.count)?;
        Some(())
    }

    #[inline]
    pub fn has_slot_for(&self, len: usize) -> bool {
        self.free != 0 && len <= SLOT
    }

    /// Takes that slot, and says where to write.
    #[inline]
    pub fn claim(&mut self, len: usize) -> Remote {
        let end = (usize::from(self.next) + 1) * SLOT;
        (self.free, self.next) = (self.free - 1, if self.next + 1 == self.count { 0 } else { self.next + 1 });
        Remote { address: self.first.address.wrapping_add((end - len) as u64), ..self.first }
    }
}

/// Two words for each connection that a rail may have: the flag that a sleeping reader raises, and the number of frames
/// that the writer has announced. Having none left is what bounds the connections.
pub struct Signals {
    /// The last slot holds a raised flag, for readers to write from.
    slots: Slots,
    free: Vec<usize>,
    count: usize,
}

impl Signals {
    pub fn new(device: &Device, count: usize) -> Result<Self, Error> {
        let slots = Slots::exposed(device, count + 1, 8)?;
        slots.word(count, 0).store(1, Ordering::Relaxed);
        Ok(Self { slots, free: (0..count).collect(), count })
    }

    pub fn take(&mut self) -> Option<usize> {
        self.free.pop().inspect(|&slot| self.slots.word(slot, 1).store(0, Ordering::Relaxed))
    }

    pub fn give_back(&mut self, slot: usize) {
        self.free.push(slot);
    }

    pub fn remote(&self, slot: usize) -> Remote {
        self.slots.remote(slot)
    }

    pub fn raised(&self) -> Bytes<'static> {
        self.slots.bytes(self.count, 4)
    }

    /// Announces that this many frames will have been sent, and says whether the last of them may take the ring.
    #[inline]
    pub fn announce(&self, slot: usize, frames: u32) -> bool {
        announcement::announce(self.slots.word(slot, 1), frames, self.slots.word(slot, 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_never_passes_its_reader_or_believes_false_credit() {
        let mut writer = Writer::granted([0, 2 << 32]);
        let claim = |writer: &mut Writer, len| writer.has_slot_for(len).then(|| writer.claim(len).address);
        assert_eq!([SLOT + 1, 24, SLOT, 24].map(|len| claim(&mut writer, len)), [None, Some(1000), Some(1024), None]);
        assert_eq!((writer.credit(3), writer.credit(1)), (None, Some(())));
        assert_eq!([24, 24].map(|len| claim(&mut writer, len)), [Some(1000), None]);
    }
}
