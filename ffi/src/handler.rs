//! Error handlers, and what has one.

use std::sync::Arc;

use parking_lot::Mutex;
use railmpi_mpi::{Error, Result, ensure};

use crate::abi::Abi;
use crate::handle::{Object, Tabled, tabled};

/// The kinds of object that have attributes or an error handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Comm,
    Datatype,
    File,
    Session,
    Win,
}

/// A handler that the program has written. It is called with a handle and a code, and may change the code.
pub struct UserHandler {
    /// What it may be set on, unless that is anything.
    pub holder: Option<Holder>,
    pub call: Box<dyn Fn(u32, i32) -> i32 + Send + Sync>,
}
tabled!(UserHandler, 2);

#[derive(Clone)]
pub enum Errhandler {
    Fatal,
    Abort,
    Return,
    User(Arc<Object<UserHandler>>),
}

pub fn check_suits(handler: &Errhandler, holder: Holder) -> Result<()> {
    if let Errhandler::User(user) = handler
        && let Some(meant) = user.holder
    {
        ensure!(meant == holder, Arg, "the error handler was made for a {meant:?}, not for a {holder:?}");
    }
    Ok(())
}

/// An object's handler. `None` is the default that it began with.
pub type HandlerSlot = Mutex<Option<Errhandler>>;

/// The handler of `MPI_FILE_NULL`, which new files inherit.
pub static NO_FILE: HandlerSlot = Mutex::new(None);

/// What has an error handler.
pub trait Raising: Tabled {
    const HOLDER: Holder;

    fn handler(&self) -> &HandlerSlot;
}

pub trait AnyRaising: Send + Sync {
    fn parts(&self) -> (Holder, u32, &HandlerSlot);
}

impl<T: Raising> AnyRaising for Object<T> {
    fn parts(&self) -> (Holder, u32, &HandlerSlot) {
        (T::HOLDER, self.handle(), self.handler())
    }
}

/// Whose handler gets an error.
#[derive(Clone)]
pub enum Subject {
    Object(Arc<dyn AnyRaising>),
    NoFile,
    /// An object that could not be made, with the handler that it was to have.
    Unborn(Holder, Errhandler),
}

impl<T: Raising> From<&Object<T>> for Subject {
    fn from(object: &Object<T>) -> Self {
        Self::Object(object.hold())
    }
}

impl Subject {
    pub fn slot(&self) -> Option<(Holder, &HandlerSlot)> {
        match self {
            Self::Object(object) => Some((object.parts().0, object.parts().2)),
            Self::NoFile => Some((Holder::File, &NO_FILE)),
            Self::Unborn(..) => None,
        }
    }

    pub fn handler(&self) -> Errhandler {
        match (self, self.slot()) {
            (Self::Unborn(_, handler), _) => handler.clone(),
            (_, Some((Holder::File, slot))) => slot.lock().clone().unwrap_or(Errhandler::Return),
            (_, slot) => slot.and_then(|(_, slot)| slot.lock().clone()).unwrap_or(Errhandler::Fatal),
        }
    }

    pub(crate) fn handle<A: Abi>(&self) -> u32 {
        match self {
            Self::Object(object) => object.parts().1,
            Self::NoFile => A::FILE_NULL,
            Self::Unborn(Holder::Session, _) => A::SESSION_NULL,
            Self::Unborn(..) => A::COMM_NULL,
        }
    }
}

/// An error, and whose handler gets it if the call's arguments do not say.
pub struct Failure(Box<(Error, Option<Subject>)>);

impl Failure {
    #[cold]
    pub fn on(subject: Option<Subject>, error: Error) -> Self {
        Self(Box::new((error, subject)))
    }

    pub fn error(&self) -> &Error {
        &self.0.0
    }

    pub(crate) fn into_parts(self) -> (Error, Option<Subject>) {
        *self.0
    }

    /// Another error, for the same handler.
    pub fn replace(mut self, error: Error) -> Self {
        self.0.0 = error;
        self
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        Self::on(None, error)
    }
}
