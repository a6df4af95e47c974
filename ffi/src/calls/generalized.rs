//! Requests that the program itself completes.

use std::sync::Arc;

use parking_lot::Mutex;
use railmpi_mpi::{Class, Error, Result, bail};

use super::codes::from_callback;
use super::requests::{Handle, Nature, Pending};
use crate::abi::Abi;
use crate::handle::Object;
use crate::kind::Word;
use crate::kind::status::{self, StatusRef};
use crate::state::mpi;

type Query = unsafe extern "C" fn(usize, *mut i32) -> i32;
type Free = unsafe extern "C" fn(usize) -> i32;
type Cancel = unsafe extern "C" fn(usize, i32) -> i32;

enum Stage {
    Running,
    /// The program has freed the handle, but will still pass it to `MPI_Grequest_complete`.
    Orphaned(#[expect(dead_code, reason = "it keeps the handle valid")] Arc<Object<Pending>>),
    Complete,
}

pub struct Generalized {
    query: Box<dyn Fn(StatusRef) -> Result<()> + Send + Sync>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    state: usize,
    stage: Mutex<Stage>,
}

impl Generalized {
    pub fn is_complete(&self) -> bool {
        matches!(*self.stage.lock(), Stage::Complete)
    }

    pub fn query(&self, status: StatusRef) -> Result<()> {
        (self.query)(status)
    }

    pub fn cancel(&self) -> Result<()> {
        // SAFETY: the program vouches for its callbacks.
        self.cancel.map_or(Ok(()), |cancel| from_callback(unsafe { cancel(self.state, self.is_complete().into()) }))
    }

    fn free(&self) -> Result<()> {
        // SAFETY: the program vouches for its callbacks.
        self.free.map_or(Ok(()), |free| from_callback(unsafe { free(self.state) }))
    }

    /// The program has let go of the handle. The request ends once it is complete too.
    pub fn release(&self, object: &Arc<Object<Pending>>) -> Result<()> {
        let mut stage = self.stage.lock();
        if let Stage::Running = *stage {
            *stage = Stage::Orphaned(Arc::clone(object));
            return Ok(());
        }
        drop(stage);
        self.free()
    }
}

pub fn start<A: Abi>(query: Word, free: Word, cancel: Word, Word(state): Word) -> Result<Handle> {
    // SAFETY: these are the types that the standard gives.
    let (query, free, cancel) = unsafe { (query.function::<Query>(), free.function(), cancel.function()) };
    let query = Box::new(move |into: StatusRef| {
        // The callback needs a status even when the program ignores it.
        let mut ints = [0; 8];
        // SAFETY: that is room for a status of either ABI.
        let scratch = unsafe { status::load::<A>(ints.as_mut_ptr()) }?;
        scratch.report_empty();
        // SAFETY: the program vouches for its callbacks.
        let outcome = query.map_or(Ok(()), |query| from_callback(unsafe { query(state, scratch.as_ptr()) }));
        let error = into.get(status::Field::Error);
        into.copy_from(scratch);
        into.set(status::Field::Error, error);
        outcome
    });
    let request = Generalized { query, free, cancel, state, stage: Mutex::new(Stage::Running) };
    Ok(Pending::publish(Nature::Generalized(request), None, None))
}

pub fn complete(request: Handle) -> Result<()> {
    let pending = request.pending()?.hold();
    let Nature::Generalized(request) = &pending.nature else { bail!(Request, "the request is not a generalized one") };
    let before = std::mem::replace(&mut *request.stage.lock(), Stage::Complete);
    mpi()?.stir();
    match before {
        Stage::Running => Ok(()),
        Stage::Orphaned(_) => request.free(),
        Stage::Complete => Err(Error::new(Class::Request, "the request is complete already")),
    }
}
