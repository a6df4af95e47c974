//! The bytes that one connection has yet to write. The rail shares them with the timer thread, under a lock.
//!
//! At most one put is under way. Its payload stays in the caller's memory, at a marked place among the bytes.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;

use railmpi_btl_api::Token;
use railmpi_btl_api::host::processor;
use rustix::net::SendFlags;
use socket2::Socket;

use crate::wire::{FRAME_PREFIX, filler};

/// A buffer that has grown beyond this is given back to the rail once it is empty.
const SMALL: usize = 8 << 10;

pub struct Payload {
    /// How many of the bytes precede it.
    pub after: usize,
    /// The exposed address of its next byte.
    pub address: usize,
    pub len: usize,
    pub token: Token,
}

#[derive(Default)]
pub struct Outbox {
    /// It is set while the connection can be written to.
    pub socket: Option<Arc<Socket>>,
    pub bytes: Vec<u8>,
    written: usize,
    pub payload: Option<Payload>,
    /// Whether the timer thread has this outbox on its list.
    pub timed: bool,
}

impl Outbox {
    pub fn waiting(&self) -> usize {
        self.bytes.len() - self.written
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.payload.is_none()
    }

    /// Makes room for `len` more bytes, in one of the rail's large buffers if need be.
    #[inline]
    pub fn reserve(&mut self, len: usize, spare: &mut Vec<Vec<u8>>) {
        if self.bytes.capacity() - self.bytes.len() < len {
            self.grow(len, spare);
        }
    }

    #[cold]
    fn grow(&mut self, len: usize, spare: &mut Vec<Vec<u8>>) {
        self.bytes.drain(..self.written);
        self.payload.iter_mut().for_each(|payload| payload.after -= self.written);
        self.written = 0;
        if self.bytes.capacity() <= SMALL
            && self.bytes.len() + len > SMALL
            && let Some(mut large) = spare.pop()
        {
            large.extend(&self.bytes);
            self.bytes = large;
        }
        self.bytes.reserve(len);
    }

    /// Appends the prefix of a payload that will be written from where it lies. The kernel most often copies a write to the
    /// start of a page.
    pub fn announce(&mut self, prefix: &[u8], payload: *const u8, spare: &mut Vec<Vec<u8>>) {
        self.reserve(FRAME_PREFIX + prefix.len(), spare);
        if processor::copies_slowly(payload.addr() as u64, (self.waiting() + prefix.len()) as u64) {
            self.bytes.extend_from_slice(&filler());
        }
        self.bytes.extend_from_slice(prefix);
    }

    /// Hands an empty large buffer back, unless the rail has some already, so that memory does not grow with peers.
    pub fn shrink(&mut self, spare: &mut Vec<Vec<u8>>) {
        if self.bytes.is_empty() && self.bytes.capacity() > SMALL {
            let large = std::mem::take(&mut self.bytes);
            spare.extend((spare.len() < 8).then_some(large));
        }
    }

    /// Writes, in one system call, the bytes that precede any payload and then `tail`. Returns how much of that left.
    ///
    /// After an error the outbox has no socket. The reading side finds the cause.
    pub fn write(&mut self, tail: &[u8]) -> usize {
        let end = self.payload.as_ref().map_or(self.bytes.len(), |payload| payload.after);
        let head = &self.bytes[self.written..end];
        let Some(socket) = self.socket.as_ref().filter(|_| head.len() + tail.len() > 0) else { return 0 };
        let result = if tail.is_empty() {
            rustix::net::send(socket, head, SendFlags::NOSIGNAL).map_err(io::Error::from)
        } else {
            socket.send_vectored_with_flags(&[IoSlice::new(head), IoSlice::new(tail)], libc::MSG_NOSIGNAL)
        };
        let count = match result {
            Ok(count) => count,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => 0,
            Err(_) => {
                self.socket = None;
                0
            }
        };
        let of_head = count.min(head.len());
        self.written += of_head;
        if self.written == self.bytes.len() && self.payload.is_none() {
            self.bytes.clear();
            self.written = 0;
        }
        count - of_head
    }

    /// Writes as much as the socket takes, and returns the token of a put that has left.
    pub fn advance(&mut self) -> Option<Token> {
        let Some(&Payload { address, len, .. }) = self.payload.as_ref() else {
            self.write(&[]);
            return None;
        };
        // SAFETY: the caller of `put` keeps the bytes valid until completion or close, which both remove the payload.
        let count = self.write(unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), len) });
        let payload = self.payload.take_if(|payload| {
            (payload.address, payload.len) = (address + count, len - count);
            payload.len == 0
        })?;
        self.write(&[]);
        Some(payload.token)
    }

    /// Gives up a put, and what follows it.
    pub fn drop_payload(&mut self) {
        if let Some(payload) = self.payload.take() {
            self.bytes.truncate(payload.after);
        }
    }
}
