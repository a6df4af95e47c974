//! Bringing all traffic among some ranks to rest, for checkpoint tools.
//!
//! In a round each rank flushes its lanes with markers, and after a barrier looks whether it has taken on any work
//! meanwhile. When no rank has, all that was sent has been handled, and has caused nothing more.

use railmpi_collectives::{self as coll, Operands, Reduction};
use railmpi_datatype::{Basic, Datatype, Op};

use super::Rouser;
use crate::comm::Form;
use crate::{Comm, Mpi, Result};

const CALL: &str = "MPIX_Quiesce";

impl Mpi {
    /// A mark that stays the same for as long as nothing happens, unless something is happening now.
    fn activity(&self) -> Option<(u64, u64)> {
        let engine = self.engine();
        engine.is_drained().then(|| engine.activity()).zip(self.tasks.activity())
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
        loop {
            let before = mpi.wait_for(CALL, Rouser::Clock, || mpi.activity());
            mpi.engine().send_markers(|peer| self.group().rank_of(peer).is_some());
            mpi.wait(CALL, || (!mpi.engine().awaits_echoes()).then_some(()));
            self.anywhere(false)?;
            if !self.anywhere(mpi.activity() != Some(before))? {
                return Ok(());
            }
        }
    }

    /// Whether the flag is set on any rank. Its messages are too short to need credit, and so cause no other frame.
    fn anywhere(&self, flag: bool) -> Result<bool> {
        let (mut flag, byte) = (u8::from(flag), Datatype::basic(Basic::Byte));
        let any = Reduction::builtin(Op::Bor, byte).expect("bytes have a bitwise or");
        // SAFETY: the flag outlives the collective.
        let operands = unsafe { Operands::new(None, &raw mut flag, 1) };
        let teams = self.teams(self.next_tag(Form::Blocking));
        self.mpi().block_on(CALL, Rouser::Engine, coll::allreduce(&teams.local, &operands, &any))?;
        Ok(flag != 0)
    }
}
