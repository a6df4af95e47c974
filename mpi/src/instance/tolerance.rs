//! Fault tolerance for the whole process: where word of deaths comes from, and how it reaches the communicators.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use railmpi_btl_api::{Error, Process};
use railmpi_pml::{Departure, Notice};
use railmpi_runtime::launcher::Obituary;
use rustc_hash::FxHashSet;

use super::params;
use super::vigil::Vigil;
use crate::driver::start_thread;
use crate::{Comm, Mpi};

/// So many communicators with an alarm outlive the program's use of them, to pass it on anew after further deaths.
const REMEMBERED: usize = 8;

#[derive(Default)]
pub(crate) struct Tolerance {
    pub is_on: bool,
    /// Where the launcher does not tell of deaths.
    pub vigil: Mutex<Option<Arc<Vigil>>>,
    pub alarmed: Mutex<VecDeque<Arc<Comm>>>,
    /// The tags of the constructors with no parent that have been given up.
    pub void_tags: Mutex<FxHashSet<i32>>,
}

impl Mpi {
    /// Whether the job goes on without a rank that has died.
    #[inline(always)]
    pub fn tolerates_faults(&self) -> bool {
        self.tolerance.is_on
    }

    /// Does what an obituary does, at once. It is for a simulation, which must choose the moment.
    pub fn declare_dead(&self, process: Process) {
        let mut engine = self.engine();
        let peer = engine.peer(process);
        engine.bury(peer);
    }

    /// It comes before the first fence.
    pub(super) fn listen_for_deaths(self: &Arc<Self>) -> Result<(), Error> {
        self.spawn(keep_informing(Arc::downgrade(self))).detach();
        if !self.tolerates_faults() {
            return Ok(());
        }
        let patience = Duration::from_secs(self.settings.number(&params::FT_PATIENCE));
        let (obituaries, driver) = (self.engine().tolerate(patience), Arc::downgrade(&self.driver));
        let post = move |Obituary { process, is_dead }| {
            obituaries.post(process, if is_dead { Departure::Died } else { Departure::Left });
            driver.upgrade().map(|driver| driver.alert()).is_some()
        };
        let stream = self.launcher.lock().tolerate_faults()?;
        match stream {
            Some(stream) => {
                _ = start_thread("railmpi-deaths", move || while Obituary::read(&stream).is_ok_and(&post) {})?
            }
            None if self.job.size > 1 => {
                *self.tolerance.vigil.lock() = Some(Vigil::begin(self, patience, Box::new(post))?)
            }
            None => {}
        }
        Ok(())
    }

    /// Has each communicator that the engine's notices concern look at itself.
    pub(crate) fn inform_comms(&self) {
        let mut notices = self.engine().take_notices();
        notices.dedup();
        for notice in notices {
            match notice {
                Notice::Deaths => self.all_comms().iter().for_each(|comm| comm.review()),
                Notice::Absent(context, peer) => self.comm_of(context).iter().for_each(|(it, _)| it.note_absence(peer)),
                Notice::Alarm(context) => self.comm_of(context).into_iter().for_each(|(comm, _)| self.remember(comm)),
                Notice::Farewell => {}
            }
        }
    }

    fn remember(&self, comm: Arc<Comm>) {
        comm.review();
        let mut alarmed = self.tolerance.alarmed.lock();
        if !alarmed.iter().any(|other| Arc::ptr_eq(other, &comm)) {
            alarmed.push_front(comm);
            alarmed.truncate(REMEMBERED);
        }
    }
}

async fn keep_informing(mpi: Weak<Mpi>) {
    poll_fn(|task| {
        let Some(mpi) = mpi.upgrade() else { return Poll::Ready(()) };
        mpi.engine().wake_on_notice(task.waker());
        mpi.inform_comms();
        Poll::Pending
    })
    .await;
}
