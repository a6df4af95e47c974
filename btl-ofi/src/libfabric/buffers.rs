//! The memory of a port, in *slots*: each a context that providers may scribble on, and then a buffer.
//!
//! The first slots are for sending, and the rest stay posted for receiving. With multi-receive, one of those takes many
//! messages. It is posted again once the provider has given it back, and every [`Message`] in it has been released.

use std::ffi::c_void;
use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};
use railmpi_btl_api::Error;
use railmpi_libfabric_sys as sys;

const CONTEXT: usize = size_of::<sys::fi_context2>();

#[derive(Clone, Copy)]
pub struct Slot(pub usize);

/// Bytes that have arrived. They stay as they are until this is given to [`Port::release`](super::Port::release).
pub struct Message {
    pub(super) slot: usize,
    pub(super) bytes: std::ops::Range<usize>,
}

/// Reads messages, even while another thread has the port.
#[derive(Clone)]
pub struct Reader(Arc<MmapRaw>);

impl Reader {
    #[inline]
    pub fn read<'a>(&'a self, message: &'a Message) -> &'a [u8] {
        assert!(message.bytes.end <= self.0.len());
        // SAFETY: the bytes are within the mapping, and the provider has finished with them.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().add(message.bytes.start), message.bytes.len()) }
    }
}

/// A number of slots, and the bytes of the buffer of each.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub count: usize,
    pub len: usize,
}

impl Row {
    fn stride(self) -> usize {
        (CONTEXT + self.len).next_multiple_of(64)
    }
}

pub(super) struct Buffers {
    pub reader: Reader,
    pub sending: Row,
    pub receiving: Row,
}

impl Buffers {
    pub fn new(sending: Row, receiving: Row) -> Result<Self, Error> {
        let memory = MmapMut::map_anon(sending.count * sending.stride() + receiving.count * receiving.stride());
        let memory = memory.map_err(|cause| Error::os("map message buffers", cause))?;
        Ok(Self { reader: Reader(Arc::new(memory.into())), sending, receiving })
    }

    pub fn whole(&self) -> (*mut u8, usize) {
        (self.reader.0.as_mut_ptr(), self.reader.0.len())
    }

    /// Where a slot's buffer begins in the mapping.
    #[inline]
    pub fn offset(&self, slot: usize) -> usize {
        let sending = slot.min(self.sending.count);
        sending * self.sending.stride() + (slot - sending) * self.receiving.stride() + CONTEXT
    }

    /// The context and the buffer of a slot.
    #[inline]
    pub fn parts(&self, slot: usize) -> (*mut c_void, *mut c_void) {
        let buffer = self.whole().0.wrapping_add(self.offset(slot));
        (buffer.wrapping_sub(CONTEXT).cast(), buffer.cast())
    }

    /// The slot of a context, which is beyond all slots if it is not ours.
    #[inline]
    pub fn slot_of(&self, context: *mut c_void) -> usize {
        let offset = context.addr().wrapping_sub(self.whole().0.addr());
        match offset.checked_sub(self.sending.count * self.sending.stride()) {
            Some(rest) => self.sending.count + rest / self.receiving.stride(),
            None => offset / self.sending.stride(),
        }
    }
}
