//! Describes what this rank waits for, in the program's terms.

use std::time::Duration;

use railmpi_pml::{ANY, PeerId, Pending};
use railmpi_runtime::hang::{Envelope, Wait, WaitKind, WaitState};

use crate::Mpi;
use crate::comm::Owner;
use crate::driver::Witness;

/// The most entries of one kind in a description.
const LISTED: usize = 32;
/// How long a wait lasts before `mpiexec` hears of it.
const POST_AFTER: Duration = Duration::from_millis(100);

impl Mpi {
    pub(crate) fn wait_state(&self, call: &str, most: usize) -> WaitState {
        let pending: Vec<Pending> = self.engine().pending().collect();
        let mut state = WaitState { call: call.into(), ..WaitState::default() };
        for item in pending {
            let (Pending::Receive(context, _) | Pending::Send(context, ..) | Pending::Message(context, _)) = item;
            let Some((comm, owner)) = self.comm_of(context) else { continue };
            let in_world = |peer: PeerId| Some(peer.0).filter(|&rank| rank < self.job.size);
            let rank_in_world = |rank: i32| comm.peer_at(rank).and_then(in_world);
            let wait = |kind, peer, tag: i32| match owner {
                Owner::Program => Wait { kind, peer, tag: (tag != ANY).then_some(tag), comm: comm.label() },
                Owner::Library => Wait { kind: WaitKind::Collective, peer, tag: None, comm: comm.label() },
            };
            match item {
                Pending::Message(_, message) if owner == Owner::Program && state.unmatched.len() < most => {
                    let (tag, bytes) = (message.tag, message.len as u64);
                    let envelope = |source| Envelope { source, tag, comm: comm.label(), bytes };
                    state.unmatched.extend(rank_in_world(message.source).map(envelope));
                }
                _ if state.waits.len() >= most => {}
                Pending::Receive(_, wanted) => {
                    state.waits.push(wait(WaitKind::Receive, rank_in_world(wanted.source), wanted.tag))
                }
                Pending::Send(_, peer, tag) => state.waits.push(wait(WaitKind::Send, in_world(peer), tag)),
                Pending::Message(..) => {}
            }
        }
        state
    }

    /// What this rank waits for, as a phrase that may follow its name. Any thread may ask.
    pub fn describe_wait(&self) -> String {
        let state = self.wait_state("MPI", LISTED);
        if state.waits.is_empty() {
            "is in a collective or a probe, or outside MPI".into()
        } else {
            format!("is {state}")
        }
    }
}

/// The first stage posts the description for `mpiexec`, and the second prints it.
impl Witness for Mpi {
    fn is_blocked(&self, call: &'static str, waited: Duration, stage: &mut u8) -> Option<Duration> {
        if call.is_empty() {
            return None;
        }
        if *stage == 0 && waited >= POST_AFTER {
            *stage = 1;
            if let Some(reporter) = &self.reporter {
                let state = self.wait_state(call, LISTED);
                reporter.lock().blocked(&state);
            }
        }
        if *stage == 1 && self.hang_report_after.is_some_and(|due| waited >= due) {
            *stage = 2;
            let state = self.wait_state(call, LISTED);
            railmpi_runtime::tell(format_args!("{} has waited for {} s: {state}", self.label(), waited.as_secs()));
        }
        [Some(POST_AFTER), self.hang_report_after, None][usize::from(*stage)]
    }

    fn is_running(&self) {
        self.reporter.iter().for_each(|reporter| reporter.lock().running());
    }
}
