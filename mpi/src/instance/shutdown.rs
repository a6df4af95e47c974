//! The end of a process's part in a job.
//!
//! A rank first lets its sends leave, and then keeps polling until all ranks have come as far. After that nobody needs
//! anything from anybody, so the rails may close in any order.

use std::sync::Arc;

use railmpi_runtime::tell;

use super::params;
use crate::driver::Rouser;
use crate::{Comm, Mpi, Result};

impl Mpi {
    /// Waits until all that has been sent has left this process.
    pub fn drain(&self, call: &'static str) {
        self.wait_for(call, Rouser::Clock, || self.engine().is_drained().then_some(()));
    }

    /// Ends this process's part in the job. It returns once all ranks have called it.
    pub fn shut_down(self: &Arc<Self>) -> Result<()> {
        const CALL: &str = "MPI_Finalize";
        self.stop_progress_thread();
        if self.settings.switch(&params::SHOW_UNMATCHED) {
            self.engine().sweep_all();
            self.progress();
            for message in self.wait_state(CALL, usize::MAX).unmatched {
                let (me, source, bytes) = (self.label(), message.source, message.bytes);
                let (tag, comm) = (message.tag, message.comm);
                tell(format_args!("{me} never received {bytes} bytes from rank {source} with tag {tag} on {comm}"));
            }
        }
        // Peers whose sends nobody will receive must not wait for this rank any longer.
        self.engine().refuse_messages();
        let vigil = self.tolerance.vigil.lock().take();
        if vigil.is_some() {
            // This launcher's barrier would wait for the dead.
            self.wait(CALL, || (!self.engine().has_unfinished_sends(|_| true)).then_some(()));
            self.drain(CALL);
            Comm::meet_surviving_job(self, CALL);
        }
        self.block_on(CALL, Rouser::Engine, self.agreements.ended_up_to(self.agreements.last()));
        self.wait(CALL, || (!self.engine().has_unfinished_sends(|_| true)).then_some(()));
        self.drain(CALL);
        self.engine().begin_closing();
        self.drain(CALL);
        match vigil {
            Some(vigil) => vigil.end(),
            None if self.job.size > 1 => self.fence(CALL)?,
            None => {}
        }
        self.tolerance.alarmed.lock().clear();
        if self.settings.switch(&params::SHOW_TRAFFIC) {
            self.show_traffic();
        }
        self.engine().close();
        self.ports.close_all();
        if !self.ports.has_connected_children() {
            self.launcher.lock().release_children();
        }
        Ok(self.launcher.lock().finalize()?)
    }

    fn show_traffic(&self) {
        let engine = self.engine();
        let rails = engine.rail_names();
        for used in engine.rail_use() {
            let protocols = used.traffic.by_protocol().into_iter().filter(|(_, tally)| tally.count != 0);
            let tallies: Vec<_> =
                protocols.map(|(name, tally)| format!("{name} {} ({} bytes)", tally.count, tally.bytes)).collect();
            if !tallies.is_empty() {
                let ((plugin, port), peer) = (&rails[used.rail], engine.process(used.peer));
                tell(format_args!("{} with {peer} on {plugin} rail {port}: {}", self.label(), tallies.join(", ")));
            }
        }
    }
}
