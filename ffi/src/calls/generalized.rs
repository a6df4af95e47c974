//! Requests that the program itself completes.

use railmpi_mpi::{Result, bail};

use super::request_callbacks::{Functions, Generalized};
use super::requests::{Handle, Nature, Pending};
use crate::abi::Abi;
use crate::kind::pointers::Word;
use crate::state::mpi;

pub fn start<A: Abi>(query: Word, free: Word, cancel: Word, Word(state): Word) -> Result<Handle> {
    Ok(Pending::publish(Nature::Generalized(Generalized::new(Functions::new::<A>(query, free, cancel, state))), None))
}

pub fn complete(request: Handle) -> Result<()> {
    let pending = request.pending()?.hold();
    let Nature::Generalized(request) = &pending.nature else { bail!(Request, "the request is not a generalized one") };
    request.complete(mpi()?)
}
