//! Sends and receives that borrow their buffers.
//!
//! The requests belong to the scope, which the program cannot forget, and whose end completes them on every path.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use railmpi_mpi::{self as mpi, Buffer, Mpi, SendMode};

use crate::element::{part_view, view};
use crate::scalars::Scalars;
use crate::{Comm, Element, Error, Layout, Peer, Result, Status, Tag};

/// Starts transfers on slices that live for `'env`. [`Comm::scope`] makes one.
pub struct Scope<'env> {
    comm: &'env Comm,
    requests: RefCell<Vec<Option<Transfer>>>,
    /// Were `'env` allowed to shrink, a buffer could be local to the closure.
    invariant: PhantomData<&'env mut &'env ()>,
}

struct Transfer {
    request: mpi::Request,
    wanted: Scalars,
}

impl Transfer {
    #[inline(always)]
    fn wait(self, comm: &Comm, call: &'static str) -> Result<Status> {
        comm.received(self.wanted, self.request.wait(comm.raw.mpi(), call))
    }
}

/// A receive within a [`Scope`]. It may be dropped, since the end of the scope waits for it.
pub struct Pending<'scope, 'env, T> {
    scope: &'scope Scope<'env>,
    index: usize,
    into: *mut [T],
}

/// # Messages that borrow their buffers
impl Comm {
    /// Runs `body`, and then waits for all the transfers that it has started. If it fails or panics, those that have
    /// not been matched are cancelled.
    ///
    /// ```
    /// # railmpi::run(|world| {
    /// let (edge, mut halo) = ([1.0; 8], [0.0; 8]);
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// world.scope(|scope| {
    ///     scope.recv(&mut halo, previous, 0)?;
    ///     scope.send(&edge, next, 0)
    /// })?;
    /// assert_eq!(halo, edge);
    /// # railmpi::Result::<()>::Ok(()) }).unwrap();
    /// ```
    ///
    /// A buffer cannot be touched while it is in flight:
    ///
    /// ```compile_fail,E0506
    /// fn touch(world: &railmpi::Comm, buffer: &mut [u8]) -> railmpi::Result<()> {
    ///     world.scope(|scope| {
    ///         scope.send(buffer, 0, 0)?;
    ///         Ok(buffer[0] = 1)
    ///     })
    /// }
    /// ```
    ///
    /// Nor can it be dropped:
    ///
    /// ```compile_fail,E0597
    /// fn lose(world: &railmpi::Comm) -> railmpi::Result<()> {
    ///     world.scope(|scope| {
    ///         let mut buffer = [0u8; 4];
    ///         scope.recv(&mut buffer, 0, 0)?;
    ///         Ok(())
    ///     })
    /// }
    /// ```
    pub fn scope<'env, R>(&'env self, body: impl FnOnce(&Scope<'env>) -> Result<R>) -> Result<R> {
        let mut scope = Scope { comm: self, requests: RefCell::default(), invariant: PhantomData };
        let output = body(&scope)?;
        scope.finish().map(|()| output)
    }
}

impl<'env> Scope<'env> {
    /// Starts a send.
    #[inline]
    pub fn send<T: Element>(&self, data: &'env [T], to: impl Into<Peer>, tag: impl Into<Tag>) -> Result<()> {
        // SAFETY: the slice is borrowed beyond the end of the scope, which completes the send.
        self.start_send::<T>(unsafe { view(data) }, to.into(), tag.into())
    }

    /// Starts a send of the elements that a layout names.
    pub fn send_part<T: Element>(
        &self,
        data: &'env [T],
        part: &Layout<T>,
        to: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<()> {
        // SAFETY: as for `send`.
        self.start_send::<T>(unsafe { part_view(data, part.in_memory()) }?, to.into(), tag.into())
    }

    #[inline(always)]
    fn start_send<T: Element>(&self, data: Buffer, to: Peer, tag: Tag) -> Result<()> {
        self.comm.announce(Scalars::of::<T>(), data.len(), to.0, tag.0);
        match self.comm.raw.start_send(data, to.0, tag.0, SendMode::Standard).map_err(Error::of)? {
            mpi::Request::Complete(_) => {}
            request => self.requests.borrow_mut().push(Some(Transfer { request, wanted: Scalars::NONE })),
        }
        Ok(())
    }

    /// Starts a receive.
    #[inline]
    pub fn recv<T: Element>(
        &self,
        into: &'env mut [T],
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Pending<'_, 'env, T>> {
        let into = &raw mut *into;
        // SAFETY: the slice is borrowed beyond the end of the scope, which completes the receive.
        self.start_recv(into, unsafe { view(into) }, from.into(), tag.into())
    }

    /// Starts a receive into the elements that a layout names.
    pub fn recv_part<T: Element>(
        &self,
        into: &'env mut [T],
        part: &Layout<T>,
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Pending<'_, 'env, T>> {
        let into = &raw mut *into;
        // SAFETY: as for `recv`.
        self.start_recv(into, unsafe { part_view(into, part.in_memory()) }?, from.into(), tag.into())
    }

    #[inline(always)]
    fn start_recv<T: Element>(
        &self,
        into: *mut [T],
        view: Buffer,
        from: Peer,
        tag: Tag,
    ) -> Result<Pending<'_, 'env, T>> {
        let request = self.comm.raw.start_recv(view, from.0, tag.0).map_err(Error::of)?;
        let mut requests = self.requests.borrow_mut();
        requests.push(Some(Transfer { request, wanted: Scalars::of::<T>() }));
        Ok(Pending { scope: self, index: requests.len() - 1, into })
    }

    fn mpi(&self) -> &'env Mpi {
        self.comm.raw.mpi()
    }

    /// Completes every request, and gives the first error.
    fn finish(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for transfer in self.requests.get_mut().drain(..).flatten() {
            outcome = outcome.and(transfer.wait(self.comm, "MPI_Waitall").map(drop));
        }
        outcome
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let mpi = self.mpi();
        if !self.requests.get_mut().is_empty() {
            self.requests.get_mut().iter().flatten().for_each(|transfer| transfer.request.cancel(mpi));
            _ = self.finish();
        }
    }
}

impl<'env, T> Pending<'_, 'env, T> {
    /// Waits for the receive, and gives its slice back before the scope ends.
    pub fn wait(self) -> Result<(&'env mut [T], Status)> {
        let transfer = self.scope.requests.borrow_mut()[self.index].take().expect("only this takes the request");
        let status = transfer.wait(self.scope.comm, "MPI_Wait")?;
        // SAFETY: the slice was lent for `'env`, and the engine has finished with it.
        Ok((unsafe { &mut *self.into }, status))
    }

    /// Makes progress, and says whether [`Pending::wait`] would return at once.
    pub fn test(&self) -> bool {
        let (mpi, mut requests) = (self.scope.mpi(), self.scope.requests.borrow_mut());
        requests[self.index].as_mut().is_none_or(|it| mpi.test(|| it.request.status(mpi).map(drop)).is_some())
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Pending<'_, '_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
