//! Describes what this rank waits for, in the program's terms.

use std::cmp::Ordering;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use railmpi_pml::{ANY, PeerId, Pending};
use railmpi_runtime::hang::{Envelope, STRANGER, Wait, WaitKind, WaitState};

use crate::Mpi;
use crate::comm::{Form, Owner};
use crate::driver::Witness;

/// The most entries of one kind in a description.
const LISTED: usize = 32;
/// How long a wait lasts before `mpiexec` hears of it.
const POST_AFTER: Duration = Duration::from_millis(100);

/// Whether a call may be waiting for an operation that is pending. The waits do not say, so that they cost nothing.
fn may_await(call: &str, owner: Owner, item: &Pending) -> bool {
    let (is_send, tag) = match *item {
        Pending::Send(.., tag) => (true, tag),
        Pending::Receive(_, wanted) => (false, wanted.tag),
        Pending::Message(..) => return false,
    };
    match (call, owner) {
        ("MPI" | "MPI_Wait" | "MPI_Waitall" | "MPI_Waitany" | "MPI_Waitsome", _) => true,
        ("MPI_Probe" | "MPI_Mprobe" | "MPI_Mrecv", _) => false,
        ("MPI_Sendrecv" | "MPI_Sendrecv_replace", _) => owner == Owner::Program,
        ("MPI_Recv", _) => owner == Owner::Program && !is_send,
        ("MPI_Send" | "MPI_Ssend" | "MPI_Buffer_detach" | "MPI_Finalize", _) => owner == Owner::Program && is_send,
        ("MPI_Comm_disconnect", Owner::Program) => is_send,
        _ => owner == Owner::Library && Form::is_blocking(tag),
    }
}

impl Mpi {
    pub(crate) fn wait_state(&self, call: &str, most: usize) -> WaitState {
        let pending: Vec<Pending> = self.engine().pending().collect();
        let mut state = WaitState { call: call.into(), ..WaitState::default() };
        let in_world = |peer: PeerId| if peer.0 < self.job.size { peer.0 } else { STRANGER };
        for (index, item) in pending.iter().enumerate() {
            let (Pending::Receive(context, _) | Pending::Send(context, ..) | Pending::Message(context, _)) = *item;
            let Some((comm, owner)) = self.comm_of(context) else { continue };
            // A blocking receive is the last that has been posted.
            let is_earlier = call == "MPI_Recv"
                && !self.calls_back_anywhere.load(Relaxed)
                && matches!(pending.get(index + 1), Some(Pending::Receive(next, _)) if *next == context);
            let (kind, peer, tag) = match *item {
                Pending::Message(_, message) => {
                    let source = comm.peer_at(message.source).map(in_world).filter(|&source| source != STRANGER);
                    if let (Some(source), Owner::Program, true) = (source, owner, state.unmatched.len() < most) {
                        let (tag, bytes) = (message.tag, message.len as u64);
                        state.unmatched.push(Envelope { source, tag, comm: comm.label(), bytes });
                    }
                    continue;
                }
                _ if is_earlier || !may_await(call, owner, item) => continue,
                Pending::Receive(_, wanted) => {
                    let stranger = || (0..comm.peer_count()).filter_map(|rank| comm.peer_at(rank as i32)).max();
                    let anyone = || stranger().map(in_world).filter(|&peer| peer == STRANGER);
                    (WaitKind::Receive, comm.peer_at(wanted.source).map(in_world).or_else(anyone), wanted.tag)
                }
                Pending::Send(_, peer, tag) => (WaitKind::Send, Some(in_world(peer)), tag),
            };
            let wait = match owner {
                Owner::Program => Wait { kind, peer, tag: (tag != ANY).then_some(tag), comm: comm.label() },
                Owner::Library => Wait { kind: WaitKind::Collective, peer, tag: None, comm: comm.label() },
            };
            match state.waits.len().cmp(&most) {
                Ordering::Less => state.waits.push(wait),
                // What is left out might be ended by anyone.
                Ordering::Equal => state.waits.push(Wait { peer: None, ..wait }),
                Ordering::Greater => {}
            }
        }
        if let "MPI_Comm_accept" | "MPI_Comm_connect" | "MPI_Comm_spawn" | "MPI_Comm_join" = call {
            state.waits.push(Wait {
                kind: WaitKind::Collective,
                peer: Some(STRANGER),
                tag: None,
                comm: "a port".into(),
            });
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
