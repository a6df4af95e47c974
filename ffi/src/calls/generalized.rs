//! The callbacks of requests that the program itself completes.

use railmpi_mpi::{Callbacks, Result, bail};

use super::codes::from_callback;
use super::requests::{Handle, Nature, Pending};
use crate::abi::Abi;
use crate::kind::Word;
use crate::kind::status::{self, StatusRef};
use crate::state::mpi;

type Query = unsafe extern "C" fn(usize, *mut i32) -> i32;
type Free = unsafe extern "C" fn(usize) -> i32;
type Cancel = unsafe extern "C" fn(usize, i32) -> i32;

pub type Generalized = railmpi_mpi::Generalized<Functions>;

pub struct Functions {
    query: Box<dyn Fn(StatusRef) -> Result<()> + Send + Sync>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    state: usize,
}

impl Functions {
    pub fn query(&self, status: StatusRef) -> Result<()> {
        (self.query)(status)
    }
}

impl Callbacks for Functions {
    fn cancel(&self, is_complete: bool) -> Result<()> {
        // SAFETY: the program vouches for its callbacks.
        self.cancel.map_or(Ok(()), |cancel| from_callback(unsafe { cancel(self.state, is_complete.into()) }))
    }

    fn free(&self) -> Result<()> {
        // SAFETY: the program vouches for its callbacks.
        self.free.map_or(Ok(()), |free| from_callback(unsafe { free(self.state) }))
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
    Ok(Pending::publish(Nature::Generalized(Generalized::new(Functions { query, free, cancel, state })), None))
}

pub fn complete(request: Handle) -> Result<()> {
    let pending = request.pending()?.hold();
    let Nature::Generalized(request) = &pending.nature else { bail!(Request, "the request is not a generalized one") };
    request.complete(mpi()?)
}
