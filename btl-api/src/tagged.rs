//! Messages that the rail matches to receives by itself, for the PML `cm`.
//!
//! A message has a tag, and goes to the oldest posted receive whose [`Pattern`] accepts it. If there is none it waits
//! in the rail, and a later receive takes the oldest that it accepts. The messages of one sender are matched in the
//! order of their sending. They have no order relative to frames.

use crate::{Endpoint, Posted, Token};

/// Whether a plugin should give one of its rails [`Tagged`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Matching {
    /// No.
    #[default]
    Unwanted,
    /// If it has one rail, and that matches in hardware or in the vendor's own library.
    IfNative,
    /// If it can. It then opens that rail alone.
    Wanted,
}

/// What travels with a message's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// What is matched. Only the lowest [`TagLimits::bits`] may be set.
    pub tag: u64,
    /// What is only carried.
    pub data: u32,
}

/// The tags that a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// What the other bits must be.
    pub tag: u64,
    /// The bits that may be anything.
    pub ignored: u64,
}

/// The limits of a rail's matching.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TagLimits {
    /// The width of a tag.
    pub bits: u32,
    /// How many of the lowest bits of a label's data arrive: at least 16.
    pub data_bits: u32,
    /// The most receives that may be posted at once. If that is one, its pattern need not be heeded.
    pub receives: usize,
    /// The longest message of [`Tagged::inject`].
    pub longest_injected: usize,
    /// The longest message of all.
    pub longest: usize,
}

impl TagLimits {
    /// The limits of a rail that carries all of a label's data.
    pub const fn new(bits: u32, receives: usize, longest_injected: usize, longest: usize) -> Self {
        Self { bits, data_bits: u32::BITS, receives, longest_injected, longest }
    }
}

/// How an operation of [`Tagged`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TagOutcome {
    /// The bytes of a send may be changed.
    Sent,
    /// A receive has met a message of this length, and holds as much of it as fits. All of it comes from a peer.
    Received(Label, usize),
    /// A receive was taken back before it had met any.
    Cancelled,
    /// It has failed. An [`Event::Down`](crate::Event::Down) gives the cause.
    Failed,
}

/// A rail's tagged messages. Each token comes back once, in [`Event::Tagged`](crate::Event::Tagged).
pub trait Tagged {
    /// They never change.
    fn limits(&self) -> TagLimits;

    /// Sends a message whose bytes are free again when the call returns. It has no token.
    fn inject(&mut self, to: Endpoint, label: Label, bytes: &[u8]) -> Posted;

    /// Sends a message from where it is. It may not end before a receive has matched it.
    ///
    /// # Safety
    /// The bytes must stay valid until the token is back or the rail is dropped.
    unsafe fn send(&mut self, to: Endpoint, label: Label, bytes: *const [u8], token: Token) -> Posted;

    /// Posts a receive.
    ///
    /// # Safety
    /// As for [`Tagged::send`].
    unsafe fn recv(&mut self, pattern: Pattern, room: *mut [u8], token: Token) -> Posted;

    /// Takes a receive back, unless it has met a message.
    fn cancel(&mut self, token: Token);
}
