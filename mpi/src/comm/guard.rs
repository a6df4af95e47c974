//! Gives up a collective that cannot finish.
//!
//! A step that meets a dead peer never completes, so an algorithm never passes on what it has not got. The future is
//! dropped instead, once the engine has let go of all its buffers.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use railmpi_pml::{Alarm, Selector};

use super::{Comm, Owner, TrafficClass};
use crate::driver::{Rouser, output_now};
use crate::{Error, Result};

impl Comm {
    /// Runs the steps of a collective on this thread.
    #[inline(always)]
    pub(crate) fn run_steps<T>(
        &self,
        call: &'static str,
        rouser: Rouser<'_>,
        steps: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.run_pinned_steps(call, rouser, pin!(steps))
    }

    /// The same for steps that are too large to move.
    #[inline(always)]
    pub(crate) fn run_pinned_steps<T>(
        &self,
        call: &'static str,
        rouser: Rouser<'_>,
        mut steps: Pin<&mut impl Future<Output = Result<T>>>,
    ) -> Result<T> {
        if self.is_broken() {
            return Err(self.ailment());
        }
        self.mpi().wait_for(call, rouser, || output_now(steps.as_mut()).or_else(|| self.obstacle().map(Err)))
    }

    /// The same within a task.
    pub(crate) fn guarded<T>(
        &self,
        mut steps: Pin<&mut impl Future<Output = Result<T>>>,
    ) -> impl Future<Output = Result<T>> {
        let is_futile = self.is_broken();
        poll_fn(move |task| {
            if is_futile {
                return Poll::Ready(Err(self.ailment()));
            }
            let outcome = steps.as_mut().poll(task);
            if outcome.is_ready() || !self.is_broken() {
                return outcome;
            }
            self.obstacle().map_or_else(
                || {
                    task.waker().wake_by_ref();
                    Poll::Pending
                },
                |error| Poll::Ready(Err(error)),
            )
        })
    }

    /// Why a collective that is waiting may be dropped now, if it may.
    #[inline(always)]
    pub(crate) fn obstacle(&self) -> Option<Error> {
        if self.is_healthy() { None } else { self.find_obstacle() }
    }

    #[cold]
    fn find_obstacle(&self) -> Option<Error> {
        if !self.is_broken() && self.area_misses_the_dead() {
            self.raise(Alarm::Broken);
        }
        let is_collective = |label: Selector| TrafficClass::of(label.source).0.is_collective();
        let is_quiet = || !self.mpi().engine().has_transfers(self.context(Owner::Library).id(), is_collective);
        (self.is_broken() && is_quiet()).then(|| self.ailment())
    }
}
