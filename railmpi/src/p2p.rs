//! Sends, receives and probes that wait. Each borrows its buffer until the engine has finished with it.

use railmpi_mpi::{Class, Message, SendMode};

use crate::element::zero;
use crate::lent::{Sink, Source};
use crate::{Comm, Element, Error, Peer, Result, Status, Tag};

/// # Messages
impl Comm {
    /// Sends a message. It may wait until that is received.
    #[inline(always)]
    pub fn send<T: Element>(&self, data: &[T], to: impl Into<Peer>, tag: impl Into<Tag>) -> Result<()> {
        Source::of(data).send(self, to.into().0, tag.into().0, SendMode::Standard)
    }

    /// Sends a message, and waits until a receive has matched it.
    pub fn send_synchronous<T: Element>(&self, data: &[T], to: impl Into<Peer>, tag: impl Into<Tag>) -> Result<()> {
        Source::of(data).send(self, to.into().0, tag.into().0, SendMode::Synchronous)
    }

    /// Sends a copy of a message, and never waits. The copies take memory until they are received, with no limit.
    pub fn send_buffered<T: Element>(&self, data: &[T], to: impl Into<Peer>, tag: impl Into<Tag>) -> Result<()> {
        let copies = self.raw.send_buffer();
        if !copies.is_attached() {
            // It fails only if another thread has just done the same.
            _ = copies.attach(0, None);
        }
        Source::of(data).send_copy(&copies, self, to.into().0, tag.into().0)
    }

    /// Receives a message into the beginning of `into`. A longer one is an error.
    #[inline(always)]
    pub fn recv<T: Element>(&self, into: &mut [T], from: impl Into<Peer>, tag: impl Into<Tag>) -> Result<Status> {
        Sink::of(into).recv(self, from.into().0, tag.into().0)
    }

    /// Receives a message of exactly one element.
    #[inline]
    pub fn recv_one<T: Element>(&self, from: impl Into<Peer>, tag: impl Into<Tag>) -> Result<(T, Status)> {
        let mut one = [zero()];
        let status = self.recv(&mut one, from, tag)?;
        expect_bytes(status, T::DATA_BYTES).map(|()| (one[0], status))
    }

    /// Receives a message of any length.
    pub fn recv_vec<T: Element>(&self, from: impl Into<Peer>, tag: impl Into<Tag>) -> Result<(Vec<T>, Status)> {
        self.recv_claimed(self.raw.claim(from.into().0, tag.into().0).map_err(Error::of)?)
    }

    /// The same, if one has begun to arrive. Unlike a probe and a receive, it cannot lose that to another thread.
    pub fn try_recv_vec<T: Element>(
        &self,
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Option<(Vec<T>, Status)>> {
        let message = self.raw.try_claim(from.into().0, tag.into().0).map_err(Error::of)?;
        message.map(|message| self.recv_claimed(message)).transpose()
    }

    fn recv_claimed<T: Element>(&self, message: Message) -> Result<(Vec<T>, Status)> {
        let mut data = vec![zero(); Status::of(message.status())?.count::<T>()];
        let status = Sink::of(&mut data).recv_claimed(self, message)?;
        Ok((data, status))
    }

    /// Sends and receives at the same time, with one tag, so that a ring of ranks cannot deadlock.
    pub fn exchange<T: Element, U: Element>(
        &self,
        data: &[T],
        to: impl Into<Peer>,
        into: &mut [U],
        from: impl Into<Peer>,
        tag: u32,
    ) -> Result<Status> {
        let tag = Tag::from(tag).0;
        Source::of(data).exchange(Sink::of(into), self, to.into().0, from.into().0, tag)
    }

    /// Waits for a message, and leaves it to be received.
    pub fn probe(&self, from: impl Into<Peer>, tag: impl Into<Tag>) -> Result<Status> {
        Status::of(self.raw.probe(from.into().0, tag.into().0).map_err(Error::of)?)
    }

    /// The message that a receive would get now, if there is one.
    pub fn try_probe(&self, from: impl Into<Peer>, tag: impl Into<Tag>) -> Result<Option<Status>> {
        self.raw.try_probe(from.into().0, tag.into().0).map_err(Error::of)?.map(Status::of).transpose()
    }
}

#[inline]
fn expect_bytes(status: Status, expected: usize) -> Result<()> {
    if status.bytes == expected {
        return Ok(());
    }
    Err(Error::new(Class::Truncate, format_args!("the message has {} bytes, not {expected}", status.bytes)))
}
