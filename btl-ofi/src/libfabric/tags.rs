//! A port's tagged sends and receives, which use the caller's memory and no slot.
//!
//! Tags travel mixed with the receiver's token, so that a stranger's message matches no receive of the program.
//!
//! In libfabric 1.17 and 1.18, `shm` forgets a receive's wildcards when it searches the messages that have come before.
//! There a port is *blind*: all messages have one tag, their labels travel as data, and only the sweep receives.

use std::ffi::c_void;
use std::ptr::null_mut;

use railmpi_btl_api::{Endpoint, Error, Label, Pattern, TagLimits, TagOutcome, Token};
use railmpi_libfabric_sys as sys;

use super::library::{failure, library};
use super::port::taken;
use super::{Description, Port, Taken};
use crate::peers::Route;

/// The ranks of a node share a Slingshot adapter's 16,384 entries, and other providers search a list.
const MOST_RECEIVES: usize = 128;
const MOST_SENDS: usize = 512;
const LONGEST: usize = 1 << 20;
/// What a blind port gives a tag of its 64 bits of data.
const BLIND_BITS: u32 = 48;

/// An operation that the provider has.
#[derive(Clone, Copy)]
pub struct Operation {
    pub token: Token,
    /// For a send, its peer.
    pub to: Option<Endpoint>,
}

pub struct Tags {
    limits: TagLimits,
    is_blind: bool,
    mask: u64,
    secret: u64,
    contexts: Box<[sys::fi_context2]>,
    operations: Vec<Option<Operation>>,
    free: Vec<usize>,
    sends: usize,
    /// Takes what a receive has no room for, if a receive can have two parts. `shm` may never end one that is too short.
    overflow: Option<Vec<u8>>,
}

impl Tags {
    pub(super) fn new(description: &Description) -> Option<Self> {
        let (facts, bits) = (&description.facts, description.facts.tag_bits);
        // SAFETY: a description has its attributes.
        let (transmit, receive) = unsafe { (&*(*description.info.raw()).tx_attr, &*(*description.info.raw()).rx_attr) };
        let (receives, longest) = (MOST_RECEIVES.min(receive.size / 4), facts.longest_message.min(LONGEST));
        // SAFETY: the call has no preconditions.
        let version = library().map_or(0, |library| unsafe { library.fi_version() });
        let is_blind = facts.provider == "shm" && (1 << 16 | 17..=1 << 16 | 18).contains(&version);
        let (count, mut limits) =
            (receives + MOST_SENDS, TagLimits::new(bits, receives, transmit.inject_size, longest));
        if is_blind {
            (limits.bits, limits.data_bits, limits.receives) = (BLIND_BITS, u64::BITS - BLIND_BITS, 1);
        }
        (bits != 0).then(|| Self {
            limits,
            is_blind,
            mask: u64::MAX >> (64 - bits),
            secret: 0,
            contexts: vec![Default::default(); count].into(),
            operations: vec![None; count],
            free: (0..count).rev().collect(),
            sends: 0,
            overflow: (receive.iov_limit > 1).then(|| vec![0; longest]),
        })
    }

    pub fn limits(&self) -> TagLimits {
        self.limits
    }

    /// Sets the token that senders must mix in.
    pub fn guard_with(&mut self, token: u64) {
        self.secret = token & self.mask;
    }

    pub(super) fn len(&self) -> usize {
        self.contexts.len()
    }

    /// The peers of the sends that have not ended.
    pub fn receivers(&self) -> impl Iterator<Item = Endpoint> {
        self.operations.iter().flatten().filter_map(|operation| operation.to).take(self.sends)
    }

    /// The tag and the data of a message.
    #[inline]
    fn encode(&self, label: Label, to: Route) -> (u64, u64) {
        let (secret, data) = (to.token & self.mask, u64::from(label.data));
        if self.is_blind { (secret, label.tag | data << BLIND_BITS) } else { (label.tag ^ secret, data) }
    }

    #[inline]
    fn decode(&self, entry: &sys::fi_cq_tagged_entry) -> Label {
        if self.is_blind {
            Label { tag: entry.data & ((1 << BLIND_BITS) - 1), data: (entry.data >> BLIND_BITS) as u32 }
        } else {
            Label { tag: (entry.tag ^ self.secret) & self.mask, data: entry.data as u32 }
        }
    }

    #[inline]
    fn start(&mut self, operation: Operation, post: impl FnOnce(*mut c_void) -> isize) -> Result<Taken, Error> {
        let Some(&place) = self.free.last() else { return Ok(Taken::NotNow) };
        let code = post(self.contexts.as_mut_ptr().wrapping_add(place).cast());
        if code == 0 {
            self.free.pop();
            self.operations[place] = Some(operation);
            self.sends += usize::from(operation.to.is_some());
        }
        // Unexpected messages can use up the entries of `shm`, until a receive takes them.
        taken("post a tagged message", if -code as i32 == libc::ENOMEM { -libc::EAGAIN as isize } else { code })
    }

    /// Ends the operation of a completion, if it is one of these. `code` is its error, or zero.
    #[inline]
    pub(super) fn finish(
        &mut self,
        entry: &sys::fi_cq_tagged_entry,
        code: i32,
    ) -> Option<(Operation, Result<TagOutcome, Error>)> {
        let place = entry.op_context.addr().wrapping_sub(self.contexts.as_ptr().addr()) / size_of::<sys::fi_context2>();
        let operation = self.operations.get_mut(place)?.take()?;
        self.free.push(place);
        self.sends -= usize::from(operation.to.is_some());
        let label = self.decode(entry);
        let outcome = match code {
            _ if code != 0 && code != sys::FI_ETRUNC as i32 && code != libc::ECANCELED => None,
            libc::ECANCELED => operation.to.is_none().then_some(TagOutcome::Cancelled),
            _ if operation.to.is_some() => Some(TagOutcome::Sent),
            _ => Some(TagOutcome::Received(label, entry.len)),
        };
        Some((operation, outcome.ok_or_else(|| failure("move a tagged message", code))))
    }
}

/// These are only for a port that has [`Tags`].
impl Port {
    #[inline]
    fn tagging(&mut self) -> (*mut sys::fid_ep, &mut Tags) {
        (self.objects.endpoint, self.tags.as_mut().expect("the provider has tags"))
    }

    #[inline]
    pub fn inject_tagged(&mut self, to: Route, label: Label, bytes: &[u8]) -> Result<Taken, Error> {
        let (endpoint, tags) = self.tagging();
        let (base, (tag, data)) = (bytes.as_ptr().cast(), tags.encode(label, to));
        // SAFETY: the bytes are valid during the call.
        taken("send", unsafe {
            call!(endpoint, tagged.injectdata(endpoint, base, bytes.len(), data, to.destination.0, tag))
        })
    }

    /// # Safety
    /// The bytes must stay valid until the completion.
    pub unsafe fn send_tagged(
        &mut self,
        operation: Operation,
        to: Route,
        label: Label,
        bytes: *const [u8],
    ) -> Result<Taken, Error> {
        let (endpoint, tags) = self.tagging();
        if tags.sends == MOST_SENDS {
            return Ok(Taken::NotNow);
        }
        let (base, len, (tag, data)) = (bytes.cast(), bytes.len(), tags.encode(label, to));
        // SAFETY: the caller vouches for the bytes, and the context is left alone until the completion.
        tags.start(operation, |context| unsafe {
            call!(endpoint, tagged.senddata(endpoint, base, len, null_mut(), data, to.destination.0, tag, context))
        })
    }

    /// # Safety
    /// The room must stay valid until the completion.
    #[inline]
    pub unsafe fn recv_tagged(&mut self, token: Token, pattern: Pattern, room: *mut [u8]) -> Result<Taken, Error> {
        let (endpoint, tags) = self.tagging();
        let pattern = if tags.is_blind { Pattern { tag: 0, ignored: 0 } } else { pattern };
        let rest = tags.overflow.as_mut().map_or(&mut [][..], |all| all.get_mut(room.len()..).unwrap_or_default());
        let parts = [room, rest].map(|part| sys::iovec { iov_base: part.cast(), iov_len: part.len() });
        let parts = &parts[usize::from(room.is_empty() && parts[1].iov_len != 0)..][..];
        let (count, ignored) = (parts.len() - usize::from(rest.is_empty()), pattern.ignored & tags.mask);
        let (tag, mut descriptors) = ((pattern.tag ^ tags.secret) & !ignored, [null_mut(); 2]);
        // SAFETY: as for a send. The provider keeps no pointer to the lists, and nobody reads the overflow.
        tags.start(Operation { token, to: None }, |context| unsafe {
            let (parts, descriptors) = (parts.as_ptr(), descriptors.as_mut_ptr());
            call!(endpoint, tagged.recvv(endpoint, parts, descriptors, count, !0, tag, ignored, context))
        })
    }

    pub fn cancel_tagged(&mut self, token: Token) {
        let (endpoint, tags) = self.tagging();
        let is_it = |slot: &Option<Operation>| slot.is_some_and(|it| it.token == token && it.to.is_none());
        if let Some(place) = tags.operations.iter().position(is_it) {
            // SAFETY: the endpoint is open. The completion says what has become of the receive.
            unsafe { call!(endpoint, ops.cancel(endpoint.cast(), tags.contexts.as_mut_ptr().add(place).cast())) };
        }
    }
}
