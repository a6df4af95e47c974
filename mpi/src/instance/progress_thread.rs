//! Starting and stopping the progress thread, and what it may do.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use railmpi_btl_api::Error;

use super::params::PROGRESS_THREAD;
use crate::Mpi;
use crate::driver::{Rouser, Threads, start_thread};

const NAME: &str = "railmpi-progress";

impl Mpi {
    pub(super) fn start_progress_thread(self: &Arc<Self>) -> Result<(), Error> {
        let thread = match self.settings.tristate(&PROGRESS_THREAD) {
            Some(false) => return Ok(()),
            Some(true) => {
                let mpi = Arc::clone(self);
                start_thread(NAME, move || {
                    mpi.wait_for("", Rouser::Background, || mpi.driver.is_stopping().then_some(()))
                })?
            }
            None => {
                let driver = Arc::clone(&self.driver);
                driver.begin_serving();
                start_thread(NAME, move || driver.serve())?
            }
        };
        *self.progress_thread.lock() = Some(thread);
        Ok(())
    }

    pub(super) fn stop_progress_thread(&self) {
        self.driver.stop_serving();
        if let Some(thread) = self.progress_thread.lock().take() {
            thread.join().expect("the progress thread does not panic");
        }
    }

    /// Says that the program's callbacks may run on any thread, as with `MPI_THREAD_MULTIPLE`.
    pub fn allow_callbacks_anywhere(&self) {
        self.calls_back_anywhere.store(true, Relaxed);
    }

    /// The threads that may run a task which calls the program.
    pub(crate) fn threads_for_callbacks(&self) -> Threads {
        if self.calls_back_anywhere.load(Relaxed) { Threads::Any } else { Threads::Program }
    }
}
