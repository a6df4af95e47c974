//! Bringing all traffic among some ranks to rest, for checkpoint tools.
//!
//! In a round each rank flushes its lanes with markers, and after a barrier looks whether it has taken on any work
//! meanwhile. When no rank has, all that was sent has been handled, and has caused nothing more.

use super::{CommChannel, Form, TrafficClass};
use crate::driver::Rouser;
use crate::{Comm, Mpi, Result};

const CALL: &str = "MPIX_Quiesce";

impl Mpi {
    /// A mark that stays the same for as long as nothing happens, unless something is happening now.
    fn activity(&self) -> Option<(u64, u64)> {
        let engine = self.engine();
        engine.is_drained().then(|| engine.activity()).zip(self.driver.task_activity())
    }
}

impl Comm {
    /// Returns once no byte is in flight among the ranks, in any communicator or window. Posted receives have taken
    /// their messages, and all other envelopes wait at their receivers. No other thread may start an operation.
    pub fn quiesce(&self) -> Result<()> {
        self.require_intra()?;
        let mpi = self.mpi();
        // Until all ranks are here, they may start anything.
        self.anywhere(false)?;
        let rank_of = self.group().rank_finder();
        loop {
            let before = mpi.wait_for(CALL, Rouser::Clock, || mpi.activity());
            mpi.engine().send_markers(|peer| rank_of(peer).is_some());
            mpi.wait(CALL, || (!mpi.engine().awaits_echoes()).then_some(()));
            self.anywhere(false)?;
            if !self.anywhere(mpi.activity() != Some(before))? {
                return Ok(());
            }
        }
    }

    /// Whether the flag is set on any rank. Its messages are too short to need credit, and so cause no other frame.
    fn anywhere(&self, flag: bool) -> Result<bool> {
        let channel =
            CommChannel { class: TrafficClass::QUIESCE, ..self.channels(self.next_tag(Form::Blocking)).local };
        self.run_steps(CALL, Rouser::Engine, channel.is_anywhere(flag))
    }
}
