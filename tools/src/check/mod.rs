//! Finds the mistakes that work by luck.
//!
//! The program's calls reach the library unchanged. Beside them each rank sends [notes](notes) on a communicator of its
//! own, and the rank that gets one compares it with its own calls. A thread reads them while the program is elsewhere.
//! Where the standard would let a call wait, the check holds it back, and [`stalls`] finds the cycles that this makes.

mod buffers;
mod collectives;
mod messages;
mod notes;
mod requests;
mod signature;
mod stalls;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{JoinHandle, ThreadId};
use std::time::{Duration, Instant};

use notes::{Note, Origin, Post};
use parking_lot::Mutex;
use railmpi_mpi::{Comm, Result};
use railmpi_runtime::site;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Library;
use crate::call::Call;
use crate::sites::{Site, UNKNOWN};

/// How often the thread looks for notes.
const PERIOD: Duration = Duration::from_millis(2);
/// How long a call is held back at most, and how often that may happen before none is.
const PATIENCE: (Duration, u32) = (Duration::from_secs(10), 3);

pub struct Check {
    state: Mutex<State>,
    comm: Arc<Comm>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// For each C type and handle, the call that has given it out, and how many of it the program has.
type Unfreed = BTreeMap<(&'static str, u32), (Origin, u32)>;

/// No lock is held during a call of the program's.
struct State {
    post: Post,
    rank: u32,
    serial: u64,
    /// The only thread that has called. With a second, the order of messages is not known, and no rank seems blocked.
    only_thread: Option<ThreadId>,
    sites: FxHashMap<Site, String>,
    /// The pairs of places that have been reported.
    told: FxHashSet<String>,
    has_ended: bool,
    /// The handles that the program has not freed, if it has asked for them.
    unfreed: Option<Unfreed>,
    buffers: buffers::Buffers,
    collectives: collectives::Collectives,
    messages: messages::Messages,
    requests: requests::Requests,
    stalls: stalls::Stalls,
    windows: windows::Windows,
}

impl State {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn origin(&mut self, call: &Call) -> Origin {
        self.only_thread.take_if(|only| *only != std::thread::current().id());
        let site = self.sites.entry(call.site).or_insert_with(|| call.site.text()).clone();
        Origin { rank: self.rank, call: call.function.name.into(), site }
    }

    /// Tells of a mistake once for its places. Each side is a call, and what is to be said of it.
    fn report(&mut self, mistake: &str, sides: &[(&Origin, String)]) {
        if self.told.insert(sides.iter().fold(mistake.into(), |key: String, (origin, _)| key + &origin.site)) {
            let lines: String =
                sides.iter().map(|(origin, what)| format!("\n  {origin} {what}").trim_end().to_owned()).collect();
            site::tell(&format!("check: {mistake}{lines}"));
        }
    }

    /// For a mistake after which the job would hang.
    fn end_job(&self) -> ! {
        crate::system::flush_streams();
        railmpi_runtime::launcher::abort(1)
    }

    fn read_notes(&mut self) {
        while let Some((from, note)) = self.post.take() {
            match note {
                Note::Message(sent) => self.message_announced(sent),
                Note::Matched(serial) => _ = self.messages.unmatched.remove(&serial),
                Note::Blur(party) => self.blur(party),
                Note::Part(key, part) => self.compare(key, [None, Some(part)]),
                Note::Access(access) => self.access_announced(access),
                Note::Probe(probe) => self.follow(from, probe),
                Note::Release => self.stalls.holds_left = 0,
            }
        }
    }

    fn note_handles(&mut self, call: &Call, origin: &Origin, mode: &str) {
        let Some(unfreed) = &mut self.unfreed else { return };
        let kinds =
            ["MPI_Comm", "MPI_Datatype", "MPI_Errhandler", "MPI_File", "MPI_Group", "MPI_Info", "MPI_Op", "MPI_Win"];
        for (place, param) in call.function.params.iter().enumerate() {
            let is_counted = param.mode == mode && kinds.contains(&param.c_type) && !param.name.starts_with("array");
            let id = is_counted.then(|| call.handle_in(place, 0)).flatten().map(|handle| call.library.id(handle));
            // These give a handle that is not the program's to free.
            let is_lent = call.function.stem.starts_with("Type_create_f90") || call.function.stem == "Comm_get_parent";
            if let Some(id) = id.filter(|id| call.library.is_made(*id) && !is_lent) {
                let count = &mut unfreed.entry((param.c_type, id)).or_insert((origin.clone(), 0)).1;
                *count = if mode == "Out" { *count + 1 } else { count.saturating_sub(1) };
                if *count == 0 {
                    unfreed.remove(&(param.c_type, id));
                }
            }
        }
    }
}

impl Check {
    pub fn start(library: &dyn Library, world: &Arc<Comm>, lists_leaks: bool) -> Result<Arc<Self>> {
        let comm = world.duplicate()?;
        let state = State {
            post: Post::new(Arc::clone(&comm)),
            rank: comm.rank() as u32,
            serial: 0,
            only_thread: Some(std::thread::current().id()),
            sites: FxHashMap::default(),
            told: FxHashSet::default(),
            has_ended: false,
            unfreed: lists_leaks.then(BTreeMap::new),
            buffers: Default::default(),
            collectives: collectives::Collectives::new(library.world(), world),
            messages: Default::default(),
            requests: Default::default(),
            stalls: stalls::Stalls::new(PATIENCE.1),
            windows: Default::default(),
        };
        let check = Arc::new(Self { state: Mutex::new(state), comm, thread: Mutex::new(None) });
        let shared = Arc::clone(&check);
        *check.thread.lock() = Some(crate::system::spawn("railmpi-check", move || {
            while !shared.state.lock().has_ended {
                std::thread::sleep(PERIOD);
                let mut state = shared.state.lock();
                state.read_notes();
                state.probe_if_stalled();
            }
        })?);
        Ok(check)
    }

    /// Keeps the caller until the library, had it buffered nothing, would have let it go.
    fn hold(&self, origin: &Origin, waits: Vec<stalls::Wait>) {
        let began = Instant::now();
        let mut state = self.state.lock();
        state.block(origin, waits.clone(), stalls::Blocker::Check);
        for round in 0u32.. {
            state.read_notes();
            if state.stalls.holds_left == 0
                || state.only_thread.is_none()
                || !waits.iter().any(|wait| state.lasts(wait))
            {
                break;
            } else if began.elapsed() > PATIENCE.0 {
                state.stalls.holds_left -= 1;
                break;
            }
            let pause = || if round < 1000 { std::thread::yield_now() } else { std::thread::sleep(PERIOD / 10) };
            parking_lot::MutexGuard::unlocked(&mut state, pause);
        }
        state.unblock();
    }

    pub fn observe(&self, call: &mut Call, run: &dyn Fn(&Call) -> i32) -> i32 {
        let mut state = self.state.lock();
        if state.has_ended {
            drop(state);
            return run(call);
        }
        let origin = state.origin(call);
        state.note_handles(call, &origin, "Free");
        state.before_window_call(call, &origin);
        let (step, doomed) = (state.begin_collective(call, &origin), state.doomed_party(call));
        let mut plan = state.begin_operations(call, &origin);
        if let Some(step) = step.as_ref().filter(|step| step.blocks) {
            parking_lot::MutexGuard::unlocked(&mut state, || {
                self.hold(&origin, vec![step.wait(stalls::Blocker::Check)])
            });
            plan.waits.push(step.wait(stalls::Blocker::Library));
        }
        state.block(&origin, std::mem::take(&mut plan.waits), stalls::Blocker::Library);
        let code = parking_lot::MutexGuard::unlocked(&mut state, || run(call));
        state.unblock();
        if code == 0 {
            state.note_handles(call, &origin, "Out");
            state.note_parties(call, step.as_ref());
            doomed
                .and_then(|handle| state.forget_party(handle))
                .into_iter()
                .for_each(|party| state.forget_window(party.id));
        }
        let sends = state.end_operations(call, &origin, plan, code);
        drop(state);
        if !sends.is_empty() {
            self.hold(&origin, sends);
        }
        code
    }

    /// A fatal error may have a cause in the notes. Its own thread may have the lock.
    pub fn last_words(&self) {
        if let Some(mut state) = self.state.try_lock_for(Duration::from_secs(1)).filter(|state| !state.has_ended) {
            state.read_notes();
            state.explain_failed_receive();
        }
    }

    pub fn finish(&self) -> Result<()> {
        let site = site::current().unwrap_or(UNKNOWN.into());
        let origin = Origin { rank: self.comm.rank() as u32, call: "MPI_Finalize".into(), site };
        let step = self.state.lock().begin_finalize(&origin);
        self.state.lock().stop_receiving();
        self.state.lock().block(&origin, vec![step.wait(stalls::Blocker::Library)], stalls::Blocker::Library);
        self.comm.barrier()?;
        self.state.lock().has_ended = true;
        self.thread.lock().take().into_iter().for_each(|thread| _ = thread.join());
        self.comm.quiesce()?;
        let mut state = self.state.lock();
        state.unblock();
        state.read_notes();
        state.report_open_requests(&origin);
        state.report_unreceived(&origin);
        for ((kind, _), (made, _)) in state.unfreed.take().unwrap_or_default() {
            state.report(&format!("an {kind} has not been freed"), &[(&made, "has made it".into())]);
        }
        drop(state);
        // The answers to the last notes must have arrived before a rank can find them unread.
        self.comm.quiesce()?;
        self.state.lock().read_notes();
        Ok(())
    }
}
