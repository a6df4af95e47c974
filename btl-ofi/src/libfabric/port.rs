//! One endpoint with its buffers: sending, receiving and completions.
//!
//! Every operation uses one slot, whose bytes cannot be reached while the provider has it.

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use railmpi_btl_api::registration::{self, Cache};
use railmpi_btl_api::{Error, Setup, TagOutcome};
use railmpi_libfabric_sys::{self as sys, fid};

use super::buffers::{Buffers, Row};
use super::library::{check, failure};
use super::memory::Registrar;
use super::objects::Objects;
use super::tags::{Operation, Tags};
use super::transfer::CopyOut;
use super::{Description, Message, Prefixes, Reader, Slot};
use crate::wire::LONGEST_NAME;

/// The most slots for sending. Where they must be pinned there are only as many as for receiving.
const SEND_SLOTS: usize = 512;
const RECEIVE_SLOTS: usize = 128;
const MULTI_RECEIVE: Row = Row { count: 8, len: 128 << 10 };
/// The shortest message, which tells how many completions those buffers can make.
const SHORTEST: usize = 40;
/// How many completions are fetched in one call.
const BATCH: usize = 16;

/// The provider's handle of a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Destination(pub(super) sys::fi_addr_t);

/// How a buffer is divided.
#[derive(Clone, Copy)]
pub struct Shape {
    pub prefixes: Prefixes,
    /// The longest message.
    pub room: usize,
}

pub enum Completion {
    Received(Message),
    /// The slot is its taker's again.
    Finished(Slot, Result<(), Error>),
    Tagged(Operation, Result<TagOutcome, Error>),
}

/// Whether the provider had room for an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    Yes,
    NotNow,
}

/// The fields are dropped in this order, which providers need.
pub struct Port {
    pub(super) cache: Option<Cache<Registrar>>,
    pub(super) objects: Objects,
    buffers: Buffers,
    pub tags: Option<Tags>,
    pub(super) descriptor: *mut c_void,
    pub(super) shape: Shape,
    pub(super) pins: bool,
    longest_injected: usize,
    is_multi: bool,
    /// Whether the provider has each slot, and how many messages in it have not been released.
    lent: Vec<bool>,
    readers: Vec<usize>,
    /// Whether each slot was last posted for many messages.
    takes_many: Vec<bool>,
    pub(super) copies_out: Vec<Option<CopyOut>>,
    free: Vec<Slot>,
    /// Receiving slots that are to be posted again.
    spent: Vec<Slot>,
    deafness: Option<Error>,
    batch: [sys::fi_cq_tagged_entry; BATCH],
    /// An entry of the shorter format is the beginning of one of those, so such entries come one at a time.
    longest_batch: usize,
    unread: Range<usize>,
}

// SAFETY: `FI_THREAD_DOMAIN` allows calls from any thread, one at a time, and the port has its domain to itself.
unsafe impl Send for Port {}

#[inline]
pub(super) fn taken(attempt: &str, code: isize) -> Result<Taken, Error> {
    match -code as i32 {
        0 => Ok(Taken::Yes),
        libc::EAGAIN => Ok(Taken::NotNow),
        code => Err(failure(attempt, code)),
    }
}

/// A provider that pins nothing gains nothing from watching the program's mappings.
fn cache_for(registrar: Registrar, setup: &Setup<'_>) -> Cache<Registrar> {
    let (leave_pinned, mut settings) = (registration::PARAMS[0], setup.settings.clone());
    if !registrar.pins() && settings.tristate(leave_pinned).is_none() {
        settings.set(leave_pinned, "false").expect("it is a switch");
    }
    let mut setup = *setup;
    setup.settings = &settings;
    Cache::new(registrar, &setup)
}

impl Port {
    pub fn open(setup: &Setup<'_>, description: &Description, mut shape: Shape) -> Result<Self, Error> {
        // SAFETY: a description has its attributes.
        let (transmit, receive, domain) = unsafe {
            let info = &*description.info.raw();
            (&*info.tx_attr, &*info.rx_attr, &*info.domain_attr)
        };
        let (len, is_multi) = (shape.prefixes.longer() + shape.room, description.facts.has_multi_receive);
        let most = if domain.mr_mode as u32 & sys::FI_MR_LOCAL == 0 { SEND_SLOTS } else { RECEIVE_SLOTS };
        let sending = Row { count: transmit.size.clamp(2, most), len };
        let receiving = if is_multi { MULTI_RECEIVE } else { Row { count: receive.size.clamp(2, RECEIVE_SLOTS), len } };
        let (buffers, slots) = (Buffers::new(sending, receiving)?, sending.count + receiving.count);
        let completions = if is_multi { slots + receiving.count * receiving.len / SHORTEST } else { 2 * slots };
        let tags = Tags::new(description);
        let mut objects = Objects::open(description, completions + tags.as_ref().map_or(0, Tags::len), len)?;
        shape.room = shape.room.min(objects.longest_send().unwrap_or(usize::MAX));
        let (mut registrar, mut descriptor, (base, size)) =
            (Registrar::new(description, &objects), null_mut(), buffers.whole());
        if registrar.wants_local_buffers() {
            let transfers = if description.facts.has_rma { sys::FI_READ | sys::FI_WRITE } else { 0 };
            let registration = registrar.register(base, size, sys::FI_SEND | sys::FI_RECV | transfers)?;
            (objects.buffers, descriptor) = (registration.object, registration.descriptor);
        }
        let mut port = Self {
            pins: registrar.pins(),
            cache: description.facts.has_rma.then(|| cache_for(registrar, setup)),
            objects,
            buffers,
            tags,
            descriptor,
            shape,
            longest_injected: if shape.prefixes.sending == 0 { transmit.inject_size } else { 0 },
            is_multi,
            lent: vec![false; slots],
            readers: vec![0; slots],
            takes_many: vec![false; slots],
            copies_out: vec![None; sending.count],
            free: (0..sending.count).rev().map(Slot).collect(),
            spent: (sending.count..slots).rev().map(Slot).collect(),
            deafness: None,
            batch: Default::default(),
            longest_batch: if description.queue_format() == sys::FI_CQ_FORMAT_TAGGED { BATCH } else { 1 },
            unread: 0..0,
        };
        port.post_receives()?;
        Ok(port)
    }

    /// The longest message.
    pub fn room(&self) -> usize {
        self.shape.room
    }

    pub fn reader(&self) -> Reader {
        self.buffers.reader.clone()
    }

    pub fn name(&self) -> Result<Vec<u8>, Error> {
        let (mut name, mut len, endpoint) = (vec![0u8; LONGEST_NAME], LONGEST_NAME, self.objects.endpoint);
        // SAFETY: the provider writes at most `len` bytes.
        let code = unsafe { call!(endpoint, cm.getname(endpoint.cast(), name.as_mut_ptr().cast(), &mut len)) };
        name.truncate(len);
        check("read the endpoint's address", code).map(|()| name)
    }

    pub fn resolve(&mut self, name: &[u8]) -> Result<Destination, Error> {
        // The provider is not told the length. So whatever a peer has sent is padded with zeros, and aligned.
        let (mut padded, mut handle, table) = ([0u64; LONGEST_NAME / 4], 0, self.objects.addresses);
        bytemuck::bytes_of_mut(&mut padded)[..name.len()].copy_from_slice(name);
        // SAFETY: `padded` is longer than any name of this provider, and ends with a zero.
        match unsafe { call!(table, ops.insert(table, padded.as_ptr().cast(), 1, &mut handle, 0, null_mut())) } {
            1 => Ok(Destination(handle)),
            code => Err(failure("resolve the peer's address", if code < 0 { code } else { libc::EADDRNOTAVAIL })),
        }
    }

    pub fn send_slots(&self) -> usize {
        self.buffers.sending.count
    }

    pub fn free_slots(&self) -> usize {
        self.free.len()
    }

    pub fn take(&mut self) -> Option<Slot> {
        self.free.pop()
    }

    pub fn give_back(&mut self, slot: Slot) {
        self.free.push(slot);
    }

    /// The context and the buffer of a slot that the provider does not have.
    #[inline]
    pub(super) fn parts(&self, slot: Slot) -> (*mut c_void, *mut c_void) {
        assert!(!self.lent[slot.0], "the provider has the slot");
        self.buffers.parts(slot.0)
    }

    /// The room for a message in a slot that was taken.
    #[inline]
    pub fn bytes(&mut self, slot: Slot) -> &mut [u8] {
        assert!(slot.0 < self.send_slots());
        // SAFETY: the bytes lie within the mapping, and the provider does not have them.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.parts(slot).1.byte_add(self.shape.prefixes.sending).cast(),
                self.shape.room,
            )
        }
    }

    #[inline]
    pub(super) fn lend(&mut self, slot: Slot, attempt: &str, code: isize) -> Result<Taken, Error> {
        self.lent[slot.0] = code == 0;
        taken(attempt, code)
    }

    #[inline]
    pub fn can_inject(&self, len: usize) -> bool {
        len <= self.longest_injected
    }

    /// Has the provider copy the first `len` of a slot's bytes. There is no completion.
    #[inline]
    pub fn inject(&mut self, slot: Slot, len: usize, to: Destination) -> Result<Taken, Error> {
        let (endpoint, bytes) = (self.objects.endpoint, self.bytes(slot)[..len].as_ptr());
        // SAFETY: the bytes are valid during the call.
        taken("send", unsafe { call!(endpoint, msg.inject(endpoint, bytes.cast(), len, to.0)) })
    }

    /// Sends the first `len` of a slot's bytes.
    pub fn send(&mut self, slot: Slot, len: usize, to: Destination) -> Result<Taken, Error> {
        assert!(len <= self.shape.room, "the message is longer than its slot");
        let ((context, buffer), endpoint, len) =
            (self.parts(slot), self.objects.endpoint, self.shape.prefixes.sending + len);
        // SAFETY: the slot is left alone until its completion.
        let code = unsafe { call!(endpoint, msg.send(endpoint, buffer, len, self.descriptor, to.0, context)) };
        self.lend(slot, "send", code)
    }

    fn post_receives(&mut self) -> Result<(), Error> {
        let (endpoint, flags) = (self.objects.endpoint, u64::from(sys::FI_COMPLETION | sys::FI_MULTI_RECV));
        let longest = self.shape.prefixes.receiving + self.shape.room;
        while let Some(&slot) = self.spent.last() {
            let ((context, buffer), mut descriptor) = (self.parts(slot), self.descriptor);
            let bytes = sys::iovec { iov_base: buffer, iov_len: self.buffers.receiving.len };
            let many = sys::fi_msg { msg_iov: &bytes, desc: &mut descriptor, iov_count: 1, addr: !0, context, data: 0 };
            // SAFETY: the slot is left alone until its completion.
            let for_many = self.is_multi.then(|| unsafe { call!(endpoint, msg.recvmsg(endpoint, &many, flags)) });
            // In `shm` of libfabric 1.17, unexpected messages can use up the entries of which such a buffer needs one.
            // A receive of a single message needs none, and frees one.
            let for_many = for_many.filter(|code| -code as i32 != libc::ENOMEM);
            self.takes_many[slot.0] = for_many.is_some();
            // SAFETY: as above.
            let for_one = || unsafe { call!(endpoint, msg.recv(endpoint, buffer, longest, descriptor, !0, context)) };
            let code = for_many.unwrap_or_else(for_one);
            // Tagged messages may have used them up too, and will be taken.
            let must_wait = self.tags.is_some() && -code as i32 == libc::ENOMEM;
            if must_wait || self.lend(slot, "post a receive", code)? == Taken::NotNow {
                break;
            }
            self.spent.pop();
        }
        Ok(())
    }

    /// Lets the provider use a message's bytes again.
    #[inline]
    pub fn release(&mut self, Message { slot, .. }: Message) {
        self.readers[slot] -= 1;
        self.spend_if_unused(slot);
    }

    #[inline]
    fn spend_if_unused(&mut self, slot: usize) {
        if self.readers[slot] == 0 && !self.lent[slot] {
            self.spent.push(Slot(slot));
        }
    }

    /// Makes progress, and returns the next completion.
    #[inline]
    pub fn complete(&mut self) -> Option<Completion> {
        loop {
            let posted = if self.spent.is_empty() { Ok(()) } else { self.post_receives() };
            let Some((entry, code)) = self.read_queue() else {
                // While any slot is in use, a receive that cannot be posted is only tried again the next time.
                self.deafness = posted.err().filter(|_| self.spent.len() == self.buffers.receiving.count);
                return None;
            };
            if let Some((operation, outcome)) = self.tags.as_mut().and_then(|tags| tags.finish(&entry, code)) {
                return Some(Completion::Tagged(operation, outcome));
            }
            let slot = self.buffers.slot_of(entry.op_context);
            let outcome = if code == 0 { Ok(()) } else { Err(failure("deliver to the peer", code)) };
            // Some providers also report errors that belong to no operation, or to one that was injected.
            if !self.lent.get(slot).is_some_and(|lent| *lent) {
                continue;
            }
            let (is_sending, takes_many) = (slot < self.send_slots(), self.takes_many[slot]);
            self.lent[slot] = takes_many && entry.flags & u64::from(sys::FI_MULTI_RECV) == 0;
            if is_sending {
                if outcome.is_ok() {
                    self.copy_out(Slot(slot))
                } else {
                    self.abandon(Slot(slot))
                }
                return Some(Completion::Finished(Slot(slot), outcome));
            }
            let first = self.buffers.offset(slot);
            let start = if takes_many { entry.buf.addr().wrapping_sub(self.buffers.whole().0.addr()) } else { first };
            let bytes = start.saturating_add(self.shape.prefixes.receiving)..start.saturating_add(entry.len);
            let is_inside = start >= first && bytes.end <= first + self.buffers.receiving.len;
            if outcome.is_ok() && is_inside && (1..=self.shape.room).contains(&bytes.len()) {
                self.readers[slot] += 1;
                return Some(Completion::Received(Message { slot, bytes }));
            }
            self.spend_if_unused(slot);
        }
    }

    /// Why nothing can arrive, if the provider has just refused a receive while it had none.
    pub fn deafness(&self) -> Option<&Error> {
        self.deafness.as_ref()
    }

    /// The next entry, and its error or zero.
    #[inline]
    fn read_queue(&mut self) -> Option<(sys::fi_cq_tagged_entry, i32)> {
        if self.unread.is_empty() {
            let (queue, most) = (self.objects.queue, self.longest_batch);
            // SAFETY: the batch has room for that many.
            let code = unsafe { call!(queue, ops.read(queue, self.batch.as_mut_ptr().cast(), most)) };
            if code == -(sys::FI_EAVAIL as isize) {
                return self.read_error();
            }
            self.unread = 0..code.max(0) as usize;
        }
        self.unread.next().map(|index| (self.batch[index], 0))
    }

    #[cold]
    fn read_error(&mut self) -> Option<(sys::fi_cq_tagged_entry, i32)> {
        // The second one is room for the fields that later versions have added.
        let (queue, mut errors) = (self.objects.queue, [sys::fi_cq_err_entry::default(); 2]);
        // SAFETY: the provider writes one entry.
        let code = unsafe { call!(queue, ops.readerr(queue, errors.as_mut_ptr(), 0)) };
        let sys::fi_cq_err_entry { op_context, flags, len, olen, data, tag, err, .. } = errors[0];
        let entry = sys::fi_cq_tagged_entry { op_context, flags, len: len + olen, data, tag, buf: null_mut() };
        (code > 0).then_some((entry, if err == 0 { libc::EIO } else { err.abs() }))
    }

    /// What becomes readable when there is work, if the provider has such a thing.
    pub fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the descriptor lives as long as the queue.
        (self.objects.descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(self.objects.descriptor) })
    }

    /// Arms the doorbell, unless there is work already.
    pub fn may_sleep(&mut self) -> bool {
        let (fabric, mut queue) = (self.objects.fabric, self.objects.queue.cast::<fid>());
        // SAFETY: the queue is open, and has a wait object.
        let is_idle = |_| unsafe { call!(fabric, ops.trywait(fabric, &mut queue, 1)) } != -libc::EAGAIN;
        self.unread.is_empty() && self.doorbell().is_none_or(is_idle)
    }
}

impl Drop for Port {
    /// With no shared receive queue, `verbs;ofi_rxm` crashes in closing an endpoint that has completions left to handle.
    /// Its own messages give us none, so an empty queue does not show that it has finished.
    fn drop(&mut self) {
        (0..SEND_SLOTS + RECEIVE_SLOTS).for_each(|_| _ = self.read_queue());
    }
}
