//! Where an error goes: to the handler of the object that the call was on.
//!
//! An error with no object is raised on `MPI_COMM_SELF`. While the program has set no handler there, the one of
//! `MPI_COMM_WORLD` applies, as older programs expect.

use crate::abi::Abi;
use crate::calls::tools::events::Event;
use crate::calls::tools::registrations;
use crate::calls::{codes, world};
use crate::handler::{Errhandler, Failure, Holder, Raising, Subject};
use crate::{state, system};

impl Subject {
    fn of_nothing() -> Self {
        match world::predefined_comms() {
            Some([_, myself]) if myself.handler().lock().is_some() => myself.into(),
            Some([world, _]) => world.into(),
            None => Self::Unborn(Holder::Comm, Errhandler::Fatal),
        }
    }

    /// Runs the handler. If it returns, so does this, with the code for the program.
    pub fn notify<A: Abi>(&self, code: i32, describe: impl FnOnce() -> String) -> i32 {
        registrations::raise(Event::ErrorRaised, self.handle::<A>(), code.into());
        match self.handler() {
            Errhandler::Return => code,
            Errhandler::User(handler) => (handler.call)(self.handle::<A>(), code),
            Errhandler::Fatal | Errhandler::Abort => end_job(code, &describe()),
        }
    }
}

/// The subject that a handle names, if it is valid. Entry points share this, in place of a copy of `load` for each.
#[cold]
#[inline(never)]
#[allow(unsafe_code, reason = "it passes the program's promise straight on")]
pub unsafe fn subject_of<R, T: Into<Subject>>(raw: R, load: unsafe fn(R) -> railmpi_mpi::Result<T>) -> Option<Subject> {
    // SAFETY: the program has passed it to the current call.
    unsafe { load(raw) }.ok().map(Into::into)
}

/// What an entry point returns.
#[inline(always)]
pub fn conclude<A: Abi>(
    call: &'static str,
    outcome: Result<(), Failure>,
    subject: impl FnOnce() -> Option<Subject>,
) -> i32 {
    match outcome {
        Ok(()) => A::SUCCESS,
        Err(failure) => raise::<A>(call, failure, subject()),
    }
}

#[cold]
#[inline(never)]
fn raise<A: Abi>(call: &'static str, failure: Failure, subject: Option<Subject>) -> i32 {
    let (error, blamed) = failure.into_parts();
    let code = codes::of::<A>(&error);
    blamed.or(subject).unwrap_or_else(Subject::of_nothing).notify::<A>(code, || format!("{call} has failed: {error}"))
}

/// Prints a last message, and ends every rank. It takes no lock of MPI, so it works from anywhere.
pub fn end_job(code: i32, message: &str) -> ! {
    let unnumbered = || {
        let rank = ["PMI_RANK", "PMIX_RANK"].iter().find_map(|name| std::env::var(name).ok());
        format!("rank {} on {}", rank.as_deref().unwrap_or("0"), railmpi_runtime::host::name())
    };
    let who = state::started().map_or_else(unnumbered, |mpi| mpi.label());
    system::flush_streams();
    match railmpi_tools::last_words() {
        Some(site) => railmpi_runtime::site::tell(&format!("{who}, at {site}: {message}")),
        None => railmpi_runtime::tell(format_args!("{who}: {message}")),
    }
    railmpi_runtime::launcher::abort(code)
}
