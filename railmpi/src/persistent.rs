//! Sends and receives that are prepared once, and started again and again.
//!
//! Each owns its vector. Starting it moves it into a [`Request`], so nothing can reach the elements in flight.

use std::fmt;
use std::ops::{Deref, DerefMut};

use railmpi_mpi::{self as mpi, Buffer, SendMode};

use crate::element::view;
use crate::request::Ending;
use crate::scalars::Scalars;
use crate::{Comm, Element, Error, Peer, Request, Result, Status, Tag};

/// A send or receive that can be started again and again. Between its rounds it is the slice of its elements.
///
/// ```
/// # railmpi::run(|world| {
/// let mut receiver = world.persistent_recv(vec![0], world.rank(), 0)?;
/// for round in 0..3 {
///     let request = receiver.start()?;
///     world.send(&[round], world.rank(), 0)?;
///     receiver = request.wait()?;
///     assert_eq!(receiver[0], round);
/// }
/// # railmpi::Result::<()>::Ok(()) }).unwrap();
/// ```
///
/// They cannot be touched in flight:
///
/// ```compile_fail,E0382
/// fn touch(mut sender: railmpi::Persistent<'_, u8>) {
///     let request = sender.start();
///     sender[0] = 1;
/// }
/// ```
pub struct Persistent<'comm, T> {
    comm: &'comm Comm,
    /// It comes before the elements, as it must end their registration before they are freed.
    raw: mpi::Persistent,
    data: Vec<T>,
    /// That of the last round.
    status: Status,
    role: Role,
}

#[derive(Clone, Copy)]
enum Role {
    Send(Peer, Tag),
    Receive(Scalars),
}

/// The engine's view of a vector that is lent as a slice between its transfers.
///
/// # Safety
/// The vector must be neither resized, dropped nor accessed while the engine uses the view.
pub(crate) unsafe fn lasting_view<T: Element>(data: &mut Vec<T>) -> Buffer {
    // SAFETY: the caller vouches for it. No reference is made here, which later ones would invalidate.
    unsafe { view(std::ptr::slice_from_raw_parts(data.as_mut_ptr(), data.len())) }
}

/// # Messages that are sent again and again
impl Comm {
    /// Prepares a send of these elements.
    pub fn persistent_send<T: Element>(
        &self,
        data: Vec<T>,
        to: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Persistent<'_, T>> {
        let (to, tag) = (to.into(), tag.into());
        let prepare = |data| self.raw.persistent_send(data, to.0, tag.0, SendMode::Standard);
        Persistent::new(self, data, Role::Send(to, tag), prepare)
    }

    /// Prepares a receive into these elements.
    pub fn persistent_recv<T: Element>(
        &self,
        into: Vec<T>,
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Persistent<'_, T>> {
        let prepare = |into| self.raw.persistent_recv(into, from.into().0, tag.into().0);
        Persistent::new(self, into, Role::Receive(Scalars::of::<T>()), prepare)
    }

    /// Prepares the receive for a [`Comm::partitioned_send`]. Those with one peer and tag pair up in the order in which
    /// they were prepared. A round cannot be cancelled, so dropping its request waits.
    pub fn partitioned_recv<T: Element>(&self, into: Vec<T>, from: usize, tag: u32) -> Result<Persistent<'_, T>> {
        Persistent::new(self, into, Role::Receive(Scalars::NONE), |into| {
            let receiver = mpi::Partitioned::receiver(&self.raw, into, 1, Peer::from(from).0, Tag::from(tag).0)?;
            Ok(mpi::Persistent::new(move || Ok(receiver.start())))
        })
    }
}

impl<'comm, T: Element> Persistent<'comm, T> {
    fn new(
        comm: &'comm Comm,
        mut data: Vec<T>,
        role: Role,
        prepare: impl FnOnce(Buffer) -> mpi::Result<mpi::Persistent>,
    ) -> Result<Self> {
        // SAFETY: the engine uses the view only during a round, whose request has the vector.
        let raw = prepare(unsafe { lasting_view(&mut data) }).map_err(Error::of)?;
        Ok(Self { comm, raw, data, status: Status::default(), role })
    }

    /// Starts a round, whose request gives this back.
    pub fn start(self) -> Result<Request<'comm, Self>> {
        let ending = match self.role {
            Role::Receive(scalars) => Ending::Receive(|this: &mut Self, status| this.status = status, scalars),
            Role::Send(to, tag) => {
                self.comm.announce(Scalars::of::<T>(), self.data.len() * T::DATA_BYTES, to.0, tag.0);
                Ending::Send
            }
        };
        Ok(Request::new(self.comm, self.raw.start().map_err(Error::of)?, self, ending))
    }

    /// What the last round has received. That of a send, or before any round, has no source.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl<T> Deref for Persistent<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.data
    }
}

impl<T> DerefMut for Persistent<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.data
    }
}

impl<T> fmt::Debug for Persistent<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").finish_non_exhaustive()
    }
}
