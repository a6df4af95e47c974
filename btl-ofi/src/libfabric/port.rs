//! One endpoint with its buffers.
//!
//! Every operation uses one *slot*: a buffer and the context that providers may scribble on. The first slots are for
//! sending, and the rest stay posted for receiving. A slot's bytes cannot be reached while the provider has it.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use memmap2::{MmapMut, MmapRaw};
use railmpi_btl_api::registration::Cache;
use railmpi_btl_api::{Access, Error, Region, Remote, Setup, Transfer};
use railmpi_libfabric_sys::{self as sys, fid};

use super::library::{check, failure};
use super::memory::Registrar;
use super::objects::Objects;
use super::{Offer, Prefixes};
use crate::wire::LONGEST_NAME;

/// The most slots of each direction.
const SLOTS: usize = 128;
/// The bytes at the start of a slot that are its context.
const CONTEXT: usize = size_of::<sys::fi_context2>();

/// The provider's handle of a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Destination(sys::fi_addr_t);

#[derive(Clone, Copy)]
pub struct Slot(pub usize);

/// The layout of a buffer.
#[derive(Clone, Copy)]
pub struct Shape {
    pub prefixes: Prefixes,
    /// The longest message.
    pub room: usize,
}

pub enum Completion {
    /// A message of this length, which stays in its slot until the next call of [`Port::complete`].
    Received(Slot, usize),
    /// The slot is its taker's again.
    Finished(Slot, Result<(), Error>),
}

/// Whether the provider had room for an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    Yes,
    NotNow,
}

#[derive(Clone, Copy)]
pub enum Direction {
    Put,
    Get,
}

/// The fields are dropped in this order, which providers need.
pub struct Port {
    cache: Option<Cache<Registrar>>,
    objects: Objects,
    memory: MmapRaw,
    descriptor: *mut c_void,
    shape: Shape,
    stride: usize,
    send_slots: usize,
    /// Whether the provider has each slot.
    lent: Vec<bool>,
    free: Vec<Slot>,
    /// Receiving slots that are to be posted again.
    spent: Vec<Slot>,
}

// SAFETY: `FI_THREAD_DOMAIN` allows calls from any thread, one at a time, and the port has its domain to itself.
unsafe impl Send for Port {}

impl Port {
    pub fn open(setup: &Setup<'_>, offer: &Offer, shape: Shape) -> Result<Self, Error> {
        // SAFETY: an offer has its attributes.
        let depths = unsafe { [(*(*offer.info.raw()).tx_attr).size, (*(*offer.info.raw()).rx_attr).size] };
        let [send_slots, receive_slots] = depths.map(|depth| depth.clamp(2, SLOTS));
        let (slots, stride) =
            (send_slots + receive_slots, (CONTEXT + shape.prefixes.longer() + shape.room).next_multiple_of(64));
        let memory = MmapMut::map_anon(slots * stride).map_err(|cause| Error::os("map message buffers", cause))?;
        let (memory, mut objects) = (MmapRaw::from(memory), Objects::open(offer, 2 * slots)?);
        let (mut registrar, mut descriptor) = (Registrar::new(offer, &objects), null_mut());
        if registrar.wants_local_buffers() {
            let buffers = registrar.register(memory.as_mut_ptr(), memory.len(), sys::FI_SEND | sys::FI_RECV)?;
            (objects.buffers, descriptor) = (buffers.object, buffers.descriptor);
        }
        let cache = offer.has_rma.then(|| Cache::new(registrar, setup));
        let (free, spent) = ((0..send_slots).map(Slot).collect(), (send_slots..slots).map(Slot).collect());
        let lent = vec![false; slots];
        let mut port = Self { cache, objects, memory, descriptor, shape, stride, send_slots, lent, free, spent };
        port.post_receives()?;
        Ok(port)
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
        self.send_slots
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
    fn parts(&self, slot: Slot) -> (*mut c_void, *mut c_void) {
        assert!(!self.lent[slot.0], "the provider has the slot");
        let context = self.memory.as_mut_ptr().wrapping_add(slot.0 * self.stride);
        (context.cast(), context.wrapping_add(CONTEXT).cast())
    }

    /// The room for a message.
    pub fn bytes(&mut self, slot: Slot) -> &mut [u8] {
        let Prefixes { sending, receiving } = self.shape.prefixes;
        let prefix = if slot.0 < self.send_slots { sending } else { receiving };
        // SAFETY: the bytes lie within the mapping, and the provider does not have them.
        unsafe { std::slice::from_raw_parts_mut(self.parts(slot).1.byte_add(prefix).cast(), self.shape.room) }
    }

    fn lend(&mut self, slot: Slot, attempt: &str, code: isize) -> Result<Taken, Error> {
        self.lent[slot.0] = code == 0;
        match -code as i32 {
            0 => Ok(Taken::Yes),
            libc::EAGAIN => Ok(Taken::NotNow),
            code => Err(failure(attempt, code)),
        }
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
        let (endpoint, len) = (self.objects.endpoint, self.shape.prefixes.receiving + self.shape.room);
        while let Some(&slot) = self.spent.last() {
            let (context, buffer) = self.parts(slot);
            // SAFETY: the slot is left alone until its completion.
            let code = unsafe { call!(endpoint, msg.recv(endpoint, buffer, len, self.descriptor, !0, context)) };
            if self.lend(slot, "post a receive", code)? == Taken::NotNow {
                break;
            }
            self.spent.pop();
        }
        Ok(())
    }

    /// Starts a transfer that finishes once its bytes are in place.
    ///
    /// # Safety
    /// The local bytes must lie in their region, and stay valid until then.
    pub unsafe fn transfer(
        &mut self,
        slot: Slot,
        to: Destination,
        direction: Direction,
        transfer: &Transfer,
    ) -> Result<Taken, Error> {
        let registration = self.cache.as_ref().and_then(|cache| cache.key(transfer.region.id));
        let mut descriptor = registration.expect("the region is registered").descriptor;
        let local = sys::iovec { iov_base: transfer.local.cast(), iov_len: transfer.len };
        let remote = sys::fi_rma_iov { addr: transfer.remote.address, len: transfer.len, key: transfer.remote.key };
        let message = sys::fi_msg_rma {
            msg_iov: &local,
            desc: &mut descriptor,
            iov_count: 1,
            addr: to.0,
            rma_iov: &remote,
            rma_iov_count: 1,
            context: self.parts(slot).0,
            data: 0,
        };
        let (endpoint, delivered) = (self.objects.endpoint, sys::FI_COMPLETION | sys::FI_DELIVERY_COMPLETE);
        // SAFETY: the caller vouches for the bytes. Without `FI_ASYNC_IOV` the provider keeps no pointer to `message`.
        let code = unsafe {
            match direction {
                Direction::Put => call!(endpoint, rma.writemsg(endpoint, &message, delivered.into())),
                Direction::Get => call!(endpoint, rma.readmsg(endpoint, &message, sys::FI_COMPLETION.into())),
            }
        };
        self.lend(slot, "start a transfer", code)
    }

    /// Makes progress, and returns the next completion.
    pub fn complete(&mut self) -> Option<Completion> {
        loop {
            // A receive that cannot be posted is tried again the next time.
            _ = self.post_receives();
            let (context, outcome) = self.read_queue()?;
            let index = context.addr().wrapping_sub(self.memory.as_ptr().addr()) / self.stride;
            // Some providers also report errors that belong to no operation.
            if !self.lent.get_mut(index).is_some_and(std::mem::take) {
                continue;
            }
            if index < self.send_slots {
                return Some(Completion::Finished(Slot(index), outcome.map(drop)));
            }
            self.spent.push(Slot(index));
            let len = outcome.ok().and_then(|len| len.checked_sub(self.shape.prefixes.receiving));
            if let Some(len) = len.filter(|len| *len <= self.shape.room) {
                return Some(Completion::Received(Slot(index), len));
            }
        }
    }

    fn read_queue(&mut self) -> Option<(*mut c_void, Result<usize, Error>)> {
        let (queue, mut entry) = (self.objects.queue, sys::fi_cq_msg_entry::default());
        // SAFETY: the queue has this format.
        let code = unsafe { call!(queue, ops.read(queue, (&raw mut entry).cast(), 1)) };
        if code != -(sys::FI_EAVAIL as isize) {
            return (code == 1).then_some((entry.op_context, Ok(entry.len)));
        }
        // The second one is room for the fields that later versions have added.
        let mut errors = [sys::fi_cq_err_entry::default(); 2];
        // SAFETY: the provider writes one entry.
        let code = unsafe { call!(queue, ops.readerr(queue, errors.as_mut_ptr(), 0)) };
        (code > 0).then(|| (errors[0].op_context, Err(failure("deliver to the peer", errors[0].err))))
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
        self.doorbell().is_none() || unsafe { call!(fabric, ops.trywait(fabric, &mut queue, 1)) } != -libc::EAGAIN
    }

    /// Only for a port whose offer has RMA.
    pub fn cache(&mut self) -> &mut Cache<Registrar> {
        self.cache.as_mut().expect("the provider has RMA")
    }

    pub fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Region, Error> {
        let pinned = self.cache().register(base, len, access)?;
        let remote = Remote { address: pinned.key.address + pinned.offset as u64, key: pinned.key.key };
        Ok(Region { id: pinned.id, remote })
    }
}

impl Drop for Port {
    /// `verbs;ofi_rxm` of libfabric 1.17 crashes in closing an endpoint that has completions left to handle. Its own
    /// messages give us none, so an empty queue does not show that it has finished.
    fn drop(&mut self) {
        (0..self.lent.len()).for_each(|_| _ = self.read_queue());
    }
}
