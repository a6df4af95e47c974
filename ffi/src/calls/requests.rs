//! What a request handle stands for.
//!
//! A send that is complete at once has a constant handle, and a plain send or receive that of its place in the engine,
//! so neither allocates. Every other request is an object in a table.

use std::sync::Arc;

use parking_lot::Mutex;
use railmpi_mpi::{
    Class, Collector, Error, Mpi, Partitioned, Persistent, Request, RequestId, Result, Status, bail, ensure,
};

use super::fortran::Staged;
use super::generalized::Generalized;
use super::{CommRef, comms};
use crate::handle::{self, Object, tabled};
use crate::kind::status::StatusRef;
use crate::raise::{Failure, Subject};
use crate::state::mpi;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle(u32);

/// The top bits of the handle of a plain send or receive.
const PLAIN: u32 = 0b111 << 29;

/// How a request lives.
pub enum Nature {
    /// It ends with its operation.
    Once,
    Persistent(Persistent),
    Partitioned(Arc<Partitioned>),
    Generalized(Generalized),
}

pub struct Pending {
    pub nature: Nature,
    active: Mutex<Option<Request>>,
    subject: Option<Subject>,
    pub staged: Mutex<Vec<Staged>>,
}
tabled!(Pending, 6);

/// A handle that has been checked.
#[derive(Clone, Copy)]
pub enum Found {
    /// Null, or persistent and not started.
    Inactive,
    Complete(Handle),
    Plain(RequestId, u32),
    Object(&'static Object<Pending>),
}

impl Pending {
    pub fn publish(nature: Nature, active: Option<Request>, subject: Option<Subject>) -> Handle {
        Handle(Object::new(Self { nature, active: active.into(), subject, staged: Mutex::default() }).publish())
    }

    pub fn blame(&self, error: Error) -> Failure {
        Failure::on(self.subject.clone(), error)
    }

    /// Whether a wait would return at once.
    pub fn is_settled(&self) -> bool {
        match (&self.nature, mpi()) {
            (Nature::Generalized(request), _) => request.is_complete(),
            (_, Ok(mpi)) => self.active.lock().as_mut().is_none_or(|request| request.status(mpi).is_some()),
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
    pub fn with(request: Request, subject: impl FnOnce() -> Option<Subject>) -> Self {
        match request {
            Request::Message(id) => Self::plain(id),
            Request::Done => Self::SENT,
            other => Self::of_other(other, subject),
        }
    }

    #[inline(always)]
    pub fn plain(id: RequestId) -> Self {
        Self(PLAIN | id.short())
    }

    #[inline(never)]
    fn of_other(request: Request, subject: impl FnOnce() -> Option<Subject>) -> Self {
        match request {
            Request::Complete(Status::NULL) => Self::FROM_NOBODY,
            _ => Pending::publish(Nature::Once, Some(request), subject()),
        }
    }

    /// Ends a request that is complete at once, or a plain one that has gone well, and says whether it was one.
    #[inline(always)]
    pub fn collect(&mut self, collector: &mut Collector<'_>, status: StatusRef) -> bool {
        let done = match *self {
            Self::SENT => Some(Status::EMPTY),
            Self(bits @ PLAIN..) => collector.collect(bits & !PLAIN),
            _ => None,
        };
        done.map(|done| status.report(done)).inspect(|_| *self = Self::NULL).is_some()
    }

    /// Ends the first of some requests, as far as they are receives whose messages arrive in order, and says how many.
    #[inline(always)]
    pub fn collect_arrivals(requests: &mut [Self], collector: &mut Collector<'_>, statuses: StatusRef) -> usize {
        // What is not a plain request gives a number that no request has.
        let shorts = requests.iter().map(|request| request.0 ^ PLAIN);
        let count = if statuses.is_ignored() {
            collector.collect_arrivals(shorts, |_, _| {})
        } else {
            collector.collect_arrivals(shorts, move |index, done| drop(statuses.at(index).report(done)))
        };
        requests[..count].fill(Self::NULL);
        count
    }

    #[inline(always)]
    pub fn of(request: Request, comm: CommRef) -> Self {
        Self::with(request, || Some(comm.into()))
    }

    pub fn persistent(operation: Persistent, comm: CommRef) -> Self {
        Pending::publish(Nature::Persistent(operation), None, Some(comm.into()))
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
        // SAFETY: MPI forbids ending a request while another thread passes it to a call.
        unsafe { Object::find(self.0) }.ok_or_else(|| self.invalid())
    }

    #[inline(always)]
    pub fn find(self, mpi: &Mpi) -> Result<Found> {
        if self.0 >= PLAIN {
            mpi.find_message(self.0 & !PLAIN)
                .map(|(id, context)| Found::Plain(id, context))
                .ok_or_else(|| self.invalid())
        } else if self == Self::SENT || self == Self::FROM_NOBODY {
            Ok(Found::Complete(self))
        } else if handle::is_made(self.0) {
            self.find_object()
        } else if self.is_null() {
            Ok(Found::Inactive)
        } else {
            Err(self.invalid())
        }
    }

    fn find_object(self) -> Result<Found> {
        let pending = self.pending()?;
        let active = matches!(pending.nature, Nature::Once | Nature::Generalized(_)) || pending.active.lock().is_some();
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
            Self::Plain(id, _) => mpi.is_complete(id),
            Self::Object(pending) => pending.is_settled(),
        }
    }

    fn blame(self, error: Error) -> Failure {
        match self {
            Self::Plain(_, context) => Failure::on(comms::subject_of_context(context), error),
            Self::Object(pending) => pending.blame(error),
            Self::Inactive | Self::Complete(_) => error.into(),
        }
    }

    /// Writes the status of a request that is settled.
    pub fn inspect(self, mpi: &Mpi, status: StatusRef) -> Result<(), Failure> {
        let known = match self {
            Self::Inactive => None,
            Self::Complete(handle) => Some(if handle == Handle::SENT { Status::EMPTY } else { Status::NULL }),
            Self::Plain(id, _) => mpi.peek(id),
            Self::Object(pending) => match &pending.nature {
                Nature::Generalized(request) => return Ok(request.query(status)?),
                _ => {
                    pending.staged.lock().iter_mut().for_each(Staged::finish);
                    pending.active.lock().as_mut().and_then(|request| request.status(mpi).cloned())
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
                *handle = Handle::NULL;
                status.report(mpi.wait_message(call, id)).map_err(|error| self.blame(error))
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
            && let Nature::Once = pending.nature
        {
            let done = mpi.wait(call, || pending.active.lock().as_mut().map(|request| request.status(mpi).cloned())?);
            let pending = super::retract(pending, Class::Request)?;
            *handle = Handle::NULL;
            pending.staged.lock().iter_mut().for_each(Staged::finish);
            return status.report(done).map_err(|error| pending.blame(error));
        }
        mpi.wait(call, || self.is_settled(mpi).then_some(()));
        let outcome = self.inspect(mpi, status);
        match self {
            Self::Inactive => outcome,
            Self::Object(pending) if matches!(pending.nature, Nature::Persistent(_) | Nature::Partitioned(_)) => {
                *pending.active.lock() = None;
                outcome
            }
            _ => outcome.and(free(handle).map_err(Failure::from)),
        }
    }
}

pub fn start(request: &mut Handle) -> Result<(), Failure> {
    let pending = request.pending()?;
    let start = || {
        ensure!(pending.active.lock().is_none(), Request, "the request is active already");
        pending.staged.lock().iter_mut().for_each(Staged::start);
        match &pending.nature {
            Nature::Persistent(operation) => operation.start(),
            Nature::Partitioned(operation) => Ok(operation.start()),
            Nature::Once | Nature::Generalized(_) => bail!(Request, "the request is not a persistent one"),
        }
    };
    let started = start().map_err(|error| pending.blame(error))?;
    *pending.active.lock() = Some(started);
    Ok(())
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
            _ => pending.active.lock().iter().for_each(|request| request.cancel(mpi)),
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
            let pending = super::retract(handle.pending()?, Class::Request)?;
            if let Nature::Generalized(generalized) = &pending.nature {
                return generalized.release(&pending);
            }
            let active = pending.active.lock().take();
            active.into_iter().for_each(|request| request.release(mpi));
        }
    }
    Ok(())
}
