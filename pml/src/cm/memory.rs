//! Hands the memory of tagged messages to the rail.
//!
//! A [`Buffer`]'s maker vouches for its bytes until its request is complete, and a [`Staging`] is kept with its
//! operation. The engine ends neither before the token is back, unless the peer is lost or the rails are closed.

use std::mem::MaybeUninit;
use std::ptr::slice_from_raw_parts_mut;

use railmpi_btl_api::{Endpoint, Label, Pattern, Posted, Tagged, Token};
use railmpi_datatype::Buffer;

/// Memory of the engine's own, which stays in place when this is moved.
pub(super) struct Staging(Vec<MaybeUninit<u8>>);

impl Staging {
    pub fn new(len: usize) -> Self {
        Self(Box::new_uninit_slice(len).into())
    }

    pub fn copy_of(data: &Buffer) -> Self {
        let mut copy = Self::new(data.len());
        data.pack(0, &mut copy.0);
        copy
    }

    pub fn buffer(&mut self) -> Buffer {
        // SAFETY: see above.
        unsafe { Buffer::bytes(self.0.as_mut_ptr().cast(), self.0.len()) }
    }

    /// What a receive has stored of a message of `len` bytes.
    pub fn received(&self, len: usize) -> &[u8] {
        // SAFETY: the rail has written so many.
        unsafe { self.0[..len.min(self.0.len())].assume_init_ref() }
    }
}

fn bytes_of(memory: &Buffer) -> *mut [u8] {
    slice_from_raw_parts_mut(memory.contiguous().expect("other buffers are staged"), memory.len())
}

pub(super) fn send(rail: &mut dyn Tagged, to: Endpoint, label: Label, data: &Buffer, token: Token) -> Posted {
    // SAFETY: see above.
    unsafe { rail.send(to, label, bytes_of(data), token) }
}

pub(super) fn recv(rail: &mut dyn Tagged, pattern: Pattern, into: &Buffer, token: Token) -> Posted {
    // SAFETY: see above.
    unsafe { rail.recv(pattern, bytes_of(into), token) }
}
