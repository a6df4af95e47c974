//! The exchange in which each rank learns how to reach the others.
//!
//! A rank publishes its entry and enters the launcher's barrier when it starts. The world model then waits for that
//! barrier. A session does not: it waits only once it needs other processes, and then only for those.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use railmpi_btl_api::Error;
use railmpi_datatype::LongDouble;
use railmpi_pml::{Directory, Modex, PeerId};
use railmpi_runtime::launcher::Launcher;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::driver::Rouser;
use crate::{Group, Mpi};

/// How often the launcher is asked about ranks that have not come yet.
const ASKING_PERIOD: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct Modexes {
    launcher: Arc<Mutex<Box<dyn Launcher>>>,
    /// How many instances this process has shut down before.
    pub generation: u32,
    /// Whether the barrier is done, or there is none.
    complete: Arc<AtomicBool>,
    /// Entries that were fetched for the engine, before it was locked.
    fetched: Arc<Mutex<FxHashMap<u32, Vec<u8>>>>,
    /// How peers store a `long double`: those of other jobs, and the ranks of this one that were asked about.
    formats: Arc<Mutex<FxHashMap<PeerId, LongDouble>>>,
    is_all_x87: Arc<OnceLock<bool>>,
    /// Whether this process reads notes, and whether the ranks do that it has had one for.
    pub reads_notes: bool,
    readers: Arc<Mutex<FxHashMap<PeerId, bool>>>,
}

impl Modexes {
    pub fn new(launcher: Arc<Mutex<Box<dyn Launcher>>>, generation: u32, reads_notes: bool) -> Self {
        let (fetched, formats, is_all_x87, readers) = Default::default();
        Self {
            launcher,
            generation,
            complete: Arc::new(true.into()),
            fetched,
            formats,
            is_all_x87,
            reads_notes,
            readers,
        }
    }

    fn key(&self) -> String {
        if self.generation == 0 { "railmpi".into() } else { format!("railmpi{}", self.generation) }
    }

    /// The mark that ranks without x87 set. It spares those of an x86-64 job from asking about each other.
    fn quad_mark(&self) -> String {
        format!("quad{}", self.generation)
    }

    pub fn publish(&self, entry: &[u8]) -> Result<(), Error> {
        let mut launcher = self.launcher.lock();
        launcher.publish(&self.key(), entry)?;
        if LongDouble::NATIVE == LongDouble::Quad {
            launcher.mark(&self.quad_mark())?;
        }
        self.complete.store(false, Relaxed);
        launcher.start_fence()
    }

    fn is_complete(&self) -> Result<bool, Error> {
        if !self.complete.load(Relaxed) && self.launcher.lock().fence_done()? {
            self.complete.store(true, Relaxed);
        }
        Ok(self.complete.load(Relaxed))
    }

    /// Sleeps, with no progress, until one rank's entry can be fetched, or with `None` everybody's.
    pub fn sleep_until_known(&self, rank: Option<u32>) -> Result<(), Error> {
        let is_early = |rank| self.launcher.lock().has_published(rank, &self.key());
        while !self.is_complete()? && !rank.map_or(Ok(false), is_early)? {
            let doorbell = self.launcher.lock().doorbell().and_then(|it| it.try_clone_to_owned().ok());
            let mut watched: Vec<_> = doorbell.iter().map(|doorbell| PollFd::new(doorbell, PollFlags::IN)).collect();
            // Another thread may take the launcher's answer, and some launchers have no doorbell.
            let nap = if doorbell.is_some() { ASKING_PERIOD } else { Duration::from_micros(200) };
            _ = rustix::event::poll(&mut watched, Timespec::try_from(nap).ok().as_ref());
        }
        Ok(())
    }

    fn fetch(&self, rank: u32) -> Result<Vec<u8>, Error> {
        self.fetch_value(rank, &self.key())
    }

    /// What a rank has published no later than its entry.
    pub fn fetch_value(&self, rank: u32, key: &str) -> Result<Vec<u8>, Error> {
        // A peer that is through the barrier may be heard from before this rank is.
        self.sleep_until_known(Some(rank))?;
        self.launcher.lock().lookup(rank, key)
    }

    /// Whether all ranks of the job are known to have x87.
    fn is_all_x87(&self) -> Result<bool, Error> {
        if self.is_all_x87.get().is_none() && self.is_complete()? {
            _ = self.is_all_x87.set(self.launcher.lock().lacks_mark(&self.quad_mark())?);
        }
        Ok(self.is_all_x87.get() == Some(&true))
    }

    /// Fetches an entry that the engine is about to ask for. A failure is left for it to meet.
    pub fn prefetch(&self, rank: u32) {
        self.fetch(rank).into_iter().for_each(|entry| _ = self.fetched.lock().insert(rank, entry));
    }
}

impl Directory for Modexes {
    fn modex(&mut self, rank: u32) -> Result<Vec<u8>, Error> {
        let fetched = self.fetched.lock().remove(&rank);
        fetched.map_or_else(|| self.fetch(rank), Ok)
    }
}

impl Mpi {
    /// Notes how a process of another job stores a `long double`. Its messages may outlast its modex.
    pub(crate) fn note_long_double(&self, peer: PeerId, format: LongDouble) {
        self.modexes.formats.lock().insert(peer, format);
    }

    /// How a peer stores a `long double`. Its peers would misread each other, so a failure ends the job.
    pub(crate) fn long_double_of(&self, peer: PeerId) -> LongDouble {
        let ask = || {
            if peer.0 >= self.job.size {
                return Err(Error::new("it has never been connected to this process"));
            } else if LongDouble::NATIVE == LongDouble::X87 && self.modexes.is_all_x87()? {
                return Ok(LongDouble::X87);
            }
            let format = Modex::parse(&self.modexes.fetch(peer.0)?)?.long_double();
            self.note_long_double(peer, format);
            Ok(format)
        };
        let known = self.modexes.formats.lock().get(&peer).copied();
        known.or((peer == self.me()).then_some(LongDouble::NATIVE)).map_or_else(ask, Ok).unwrap_or_else(|cause| {
            let process = self.engine().process(peer);
            self.fail(&Error::new(format!("{} cannot learn the processor of {process}: {cause}", self.label())))
        })
    }

    /// Whether a peer is of this job, and takes the notes that it is sent.
    pub(crate) fn reads_notes(&self, peer: PeerId) -> bool {
        let known = self.modexes.readers.lock().get(&peer).copied();
        known.unwrap_or_else(|| {
            let entry = || Modex::parse(&self.modexes.fetch(peer.0)?);
            let reads = match peer == self.me() {
                true => self.modexes.reads_notes,
                false => peer.0 < self.job.size && entry().is_ok_and(|entry| entry.reads_notes),
            };
            *self.modexes.readers.lock().entry(peer).or_insert(reads)
        })
    }

    /// Whether any member stores a `long double` as binary128.
    pub(crate) fn has_quad_member(&self, group: &Group) -> bool {
        let is_spared = self.is_of_one_job(group) && self.modexes.is_all_x87().unwrap_or(false);
        !is_spared && group.peers().any(|peer| self.long_double_of(peer) == LongDouble::Quad)
    }

    /// Waits until all ranks of the job have started.
    pub fn await_job(&self, call: &'static str) -> Result<(), Error> {
        self.wait_for(call, Rouser::Clock, || self.modexes.is_complete().map(|done| done.then_some(())).transpose())
    }

    /// Waits until the members of a group have started.
    pub(crate) fn await_members(&self, call: &'static str, group: &Group) -> Result<(), Error> {
        let mut missing = group.peers().filter(|peer| *peer != self.me() && peer.0 < self.job.size).peekable();
        let mut asked = Instant::now();
        let mut are_here = || {
            if self.modexes.is_complete()? {
                return Ok(true);
            }
            if group.size() < self.job.size as usize && asked.elapsed() >= ASKING_PERIOD {
                while let Some(peer) = missing.peek()
                    && self.launcher.lock().has_published(peer.0, &self.modexes.key())?
                {
                    missing.next();
                }
                asked = Instant::now();
            }
            Ok(missing.peek().is_none())
        };
        self.wait_for(call, Rouser::Clock, || are_here().map(|done| done.then_some(())).transpose())
    }
}
