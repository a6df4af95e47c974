//! The callbacks of requests that the program itself completes.

use railmpi_mpi::{Callbacks, Result};

use super::codes::from_callback;
use crate::abi::Abi;
use crate::kind::pointers::Word;
use crate::kind::status::{self, StatusRef};

type Query = extern "C" fn(usize, *mut i32) -> i32;
type Free = extern "C" fn(usize) -> i32;
type Cancel = extern "C" fn(usize, i32) -> i32;

pub type Generalized = railmpi_mpi::Generalized<Functions>;

pub struct Functions {
    query: Box<dyn Fn(StatusRef) -> Result<()> + Send + Sync>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    state: usize,
}

impl Functions {
    pub fn new<A: Abi>(query: Word, free: Word, cancel: Word, state: usize) -> Self {
        let query = query.function::<Query>();
        // The callback needs a status even when the program ignores it.
        let query = Box::new(move |into: StatusRef| {
            status::with_scratch::<A, _>(|scratch| {
                scratch.report_empty();
                let outcome = query.map_or(Ok(()), |query| from_callback(query(state, scratch.as_ptr())));
                let error = into.get(status::Field::Error);
                into.copy_from(scratch);
                into.set(status::Field::Error, error);
                outcome
            })
        });
        Self { query, free: free.function(), cancel: cancel.function(), state }
    }

    pub fn query(&self, status: StatusRef) -> Result<()> {
        (self.query)(status)
    }
}

impl Callbacks for Functions {
    fn cancel(&self, is_complete: bool) -> Result<()> {
        self.cancel.map_or(Ok(()), |cancel| from_callback(cancel(self.state, is_complete.into())))
    }

    fn free(&self) -> Result<()> {
        self.free.map_or(Ok(()), |free| from_callback(free(self.state)))
    }
}
