//! What a request handle stands for.
//!
//! A send that is complete at once has a constant handle, and a plain send or receive that of its place in the engine,
//! so neither allocates. Every other request is an object in a table.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use railmpi_mpi::{Class, ContextId, Error, Lookup, Messages, Mpi, PartialId, Partitioned, Persistent, Request};
use railmpi_mpi::{RequestId, Restartable, Result, Status, bail};

use super::communicator::CommRef;
use super::request_callbacks::Generalized;
use super::staged::Staged;
use super::world;
use crate::handle::{self, Object, tabled};
use crate::handler::{Failure, Subject};
use crate::kind::status::StatusRef;
use crate::state::mpi;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle(u32);

/// How many bits of its id the handle of a plain send or receive has. Those above them are all set.
const ID_BITS: u32 = 29;
const PLAIN: u32 = u32::MAX << ID_BITS;

/// What a request is in the library.
pub enum Nature {
    /// With the partitions, if it has any.
    Operation(Restartable, Option<Arc<Partitioned>>),
    Generalized(Generalized),
}

pub struct Pending {
    pub nature: Nature,
    subject: Option<Subject>,
    /// Only Fortran has any.
    pub staged: OnceLock<Mutex<Vec<Staged>>>,
}
tabled!(Pending, 6);

/// What an attempt to end a request on the fast path has come to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    Ended,
    /// It is a plain one that is under way.
    NotYet,
    /// It is of another kind, or has not gone well.
    Unusual,
}

/// A handle that has been checked.
#[derive(Clone, Copy)]
pub enum Found {
    /// Null, or persistent and not started.
    Inactive,
    Complete(Handle),
    Plain(RequestId, ContextId),
    Object(&'static Object<Pending>),
}

impl Pending {
    pub fn publish(nature: Nature, subject: Option<Subject>) -> Handle {
        Handle(Object::new(Self { nature, subject, staged: OnceLock::new() }).publish())
    }

    fn each_staged(&self, act: fn(&mut Staged)) {
        self.staged.get().into_iter().for_each(|staged| staged.lock().iter_mut().for_each(act));
    }

    pub fn blame(&self, error: Error) -> Failure {
        Failure::on(self.subject.clone(), error)
    }

    /// Whether a wait would return at once.
    pub fn is_settled(&self) -> bool {
        match (&self.nature, mpi()) {
            (Nature::Generalized(request), _) => request.is_complete(),
            (Nature::Operation(request, _), Ok(mpi)) => request.status(mpi).is_some(),
            (_, Err(_)) => true,
        }
    }
}

impl Handle {
    pub const NULL: Self = Self(0x8000_0000);
    pub const SENT: Self = Self(0x8000_0001);
    const FROM_NOBODY: Self = Self(0x8000_0002);

    #[inline(always)]
    pub(crate) fn new(bits: Option<u32>) -> Self {
        bits.map_or(Self::NULL, Self)
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> Option<u32> {
        (!self.is_null()).then_some(self.0)
    }

    /// The bits of one that is not null.
    #[inline(always)]
    pub(super) fn raw(self) -> u32 {
        self.0
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    #[inline(always)]
    pub fn is_object(self) -> bool {
        handle::is_made(self.0, handle::MARK)
    }

    #[inline(always)]
    pub fn with(request: Request, subject: impl FnOnce() -> Option<Subject>) -> Self {
        match request {
            Request::Message(id) => Self::plain(id),
            Request::Done => Self::SENT,
            other => Self::of_other(other, subject),
        }
    }

    #[inline(always)]
    pub fn plain(id: RequestId) -> Self {
        Self(PLAIN | id.low_bits(ID_BITS) as u32)
    }

    #[inline(never)]
    fn of_other(request: Request, subject: impl FnOnce() -> Option<Subject>) -> Self {
        match request {
            Request::Complete(Status::NULL) => Self::FROM_NOBODY,
            _ => Pending::publish(Nature::Operation(Restartable::once(request), None), subject()),
        }
    }

    /// What it names, if it is the handle of a plain send or receive.
    #[inline(always)]
    pub fn look_up(self, messages: &Messages<'_>) -> Lookup {
        messages.look_up(self.partial_id())
    }

    /// A handle that is not plain gives bits beyond the width, which no request has.
    #[inline(always)]
    fn partial_id(self) -> PartialId {
        PartialId { bits: (self.0 ^ PLAIN).into(), width: ID_BITS }
    }

    /// Ends a request that was complete at once, or a plain one that has gone well.
    #[inline(always)]
    pub fn try_end(&mut self, messages: &mut Messages<'_>, status: StatusRef) -> Attempt {
        let done = if *self == Self::SENT { Some(Status::EMPTY) } else { messages.collect_done(self.partial_id()) };
        let Some(done) = done else {
            return if matches!(self.look_up(messages), Lookup::Pending(_)) {
                Attempt::NotYet
            } else {
                self.try_end_persistent(messages, status)
            };
        };
        (_, *self) = (status.report(done), Self::NULL);
        Attempt::Ended
    }

    #[inline(never)]
    fn try_end_persistent(self, messages: &mut Messages<'_>, status: StatusRef) -> Attempt {
        match self.plain_persistent().map(|request| request.try_finish(messages)) {
            Some(Ok(done)) => {
                _ = status.report(done);
                Attempt::Ended
            }
            Some(Err(true)) => Attempt::NotYet,
            Some(Err(false)) | None => Attempt::Unusual,
        }
    }

    /// An active persistent request that is one send or receive of the program's own buffer.
    #[inline]
    fn plain_persistent(self) -> Option<&'static Restartable> {
        let pending = Object::<Pending>::find(self.0)?;
        let Nature::Operation(request, None) = &pending.nature else { return None };
        (request.is_plain() && pending.staged.get().is_none()).then_some(request)
    }

    /// Whether [`Handle::try_end`] is worth a try.
    #[inline(always)]
    pub fn may_be_plain(self) -> bool {
        !self.is_object() || self.plain_persistent().is_some()
    }

    #[inline(always)]
    pub fn of(request: Request, comm: CommRef) -> Self {
        Self::with(request, || Some(comm.into()))
    }

    /// One that no other request has, in place of a constant.
    pub(crate) fn singled_out(self) -> Self {
        let status = if self == Self::SENT { Status::EMPTY } else { Status::NULL };
        let object = || Pending::publish(Nature::Operation(Restartable::once(Request::Complete(status)), None), None);
        if self == Self::SENT || self == Self::FROM_NOBODY { object() } else { self }
    }

    pub fn persistent(operation: Persistent, comm: CommRef) -> Self {
        Pending::publish(Nature::Operation(Restartable::new(operation), None), Some(comm.into()))
    }

    #[cold]
    fn invalid(self) -> Error {
        match self {
            Self::NULL => Error::new(Class::Request, "the request is the null handle"),
            _ => Error::new(
                Class::Request,
                format_args!("the request {:#x} has ended, or is not one that this call takes", self.0),
            ),
        }
    }

    /// The object of a request that has one.
    pub fn pending(self) -> Result<&'static Object<Pending>> {
        Object::find(self.0).ok_or_else(|| self.invalid())
    }

    #[inline(always)]
    pub fn find(self, mpi: &Mpi) -> Result<Found> {
        if self.0 >= PLAIN {
            mpi.messages(|messages| match self.look_up(messages) {
                Lookup::Pending(id) | Lookup::Complete(id, _) => Ok(Found::Plain(id, messages.context_of(id))),
                Lookup::Unknown => Err(self.invalid()),
            })
        } else if self == Self::SENT || self == Self::FROM_NOBODY {
            Ok(Found::Complete(self))
        } else if self.is_object() {
            self.find_object()
        } else if self.is_null() {
            Ok(Found::Inactive)
        } else {
            Err(self.invalid())
        }
    }

    fn find_object(self) -> Result<Found> {
        let pending = self.pending()?;
        let active = !matches!(&pending.nature, Nature::Operation(it, _) if it.is_persistent() && !it.is_active());
        Ok(if active { Found::Object(pending) } else { Found::Inactive })
    }
}

impl Found {
    #[inline(always)]
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Inactive)
    }

    /// Whether a wait would return at once.
    #[inline(always)]
    pub fn is_settled(self, mpi: &Mpi) -> bool {
        match self {
            Self::Inactive | Self::Complete(_) => true,
            Self::Plain(id, _) => mpi.messages(|messages| messages.peek(id).is_some()),
            Self::Object(pending) => pending.is_settled(),
        }
    }

    fn blame(self, error: Error) -> Failure {
        match self {
            Self::Plain(_, context) => Failure::on(world::subject_of_context(context), error),
            Self::Object(pending) => pending.blame(error),
            Self::Inactive | Self::Complete(_) => error.into(),
        }
    }

    /// Writes the status of a request that is settled.
    pub fn inspect(self, mpi: &Mpi, status: StatusRef) -> Result<(), Failure> {
        let known = match self {
            Self::Inactive => None,
            Self::Complete(handle) => Some(if handle == Handle::SENT { Status::EMPTY } else { Status::NULL }),
            Self::Plain(id, _) => mpi.messages(|messages| messages.peek(id)),
            Self::Object(pending) => match &pending.nature {
                Nature::Generalized(request) => return Ok(request.callbacks.query(status)?),
                Nature::Operation(request, _) => {
                    pending.each_staged(Staged::finish);
                    request.status(mpi).flatten()
                }
            },
        };
        let Some(known) = known else {
            status.report_empty();
            return Ok(());
        };
        status.report(known).map_err(|error| self.blame(error))
    }

    /// Waits for a request, writes its status, and ends it or makes it inactive.
    #[inline(always)]
    pub fn finish(self, mpi: &Mpi, call: &'static str, handle: &mut Handle, status: StatusRef) -> Result<(), Failure> {
        match self {
            Self::Plain(id, _) => {
                let done = mpi.wait_messages(call, |messages| messages.collect_unless_pending(id));
                if !done.is_pending() {
                    *handle = Handle::NULL;
                }
                status.report(done).map_err(|error| self.blame(error))
            }
            Self::Complete(Handle::SENT) => {
                *handle = Handle::NULL;
                Ok(status.report(Status::EMPTY)?)
            }
            _ => self.finish_other(mpi, call, handle, status),
        }
    }

    #[inline(never)]
    fn finish_other(
        self,
        mpi: &Mpi,
        call: &'static str,
        handle: &mut Handle,
        status: StatusRef,
    ) -> Result<(), Failure> {
        if let Self::Object(pending) = self
            && let Nature::Operation(request, _) = &pending.nature
        {
            let done = request.finish(mpi, call).unwrap_or(Status::EMPTY);
            if done.is_pending() {
                return status.report(done).map_err(|error| pending.blame(error));
            }
            pending.each_staged(Staged::finish);
            let outcome = status.report(done).map_err(|error| pending.blame(error));
            if !request.is_persistent() {
                pending.take_back(Class::Request)?;
                *handle = Handle::NULL;
            }
            return outcome;
        }
        mpi.wait(call, || self.is_settled(mpi).then_some(()));
        let outcome = self.inspect(mpi, status);
        if self.is_active() { outcome.and(free(handle).map_err(Failure::from)) } else { outcome }
    }
}

pub fn start(request: &mut Handle) -> Result<(), Failure> {
    let pending = request.pending()?;
    let start = || match &pending.nature {
        Nature::Operation(request, _) => request.start(|| pending.each_staged(Staged::start)),
        Nature::Generalized(_) => bail!(Request, "the request is not a persistent one"),
    };
    start().map_err(|error| pending.blame(error))
}

pub fn start_all(requests: &mut [Handle]) -> Result<(), Failure> {
    requests.iter_mut().try_for_each(start)
}

pub fn cancel(request: &mut Handle) -> Result<()> {
    let mpi = mpi()?;
    match request.find(mpi)? {
        Found::Inactive if request.is_null() => return Err(request.invalid()),
        Found::Inactive | Found::Complete(_) => {}
        Found::Plain(id, _) => Request::Message(id).cancel(mpi),
        Found::Object(pending) => match &pending.nature {
            Nature::Generalized(request) => request.cancel()?,
            Nature::Operation(request, _) => request.cancel(mpi),
        },
    }
    Ok(())
}

pub fn free(request: &mut Handle) -> Result<()> {
    let (mpi, handle) = (mpi()?, std::mem::replace(request, Handle::NULL));
    // Nobody will wait for it, and so end the burst.
    mpi.end_burst();
    match handle.find(mpi)? {
        Found::Complete(_) => {}
        Found::Plain(id, _) => Request::Message(id).release(mpi),
        Found::Inactive | Found::Object(_) => {
            let pending = handle.pending()?.take_back(Class::Request)?;
            match &pending.nature {
                Nature::Generalized(request) => request.release(Arc::clone(&pending))?,
                Nature::Operation(request, _) => request.release(mpi),
            }
        }
    }
    Ok(())
}
