//! One process's part in a job, from start-up to shutdown.

mod hang;
mod modex;
mod params;
mod progress_thread;
mod shutdown;
mod tolerance;
mod tools;
#[allow(unsafe_code, reason = "it asks the kernel for the namespace of a socket")]
mod transports;
mod vigil;
mod waiting;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use railmpi_btl_api::{self as btl, Plugin, Scope, Settings};
use railmpi_collectives::Tuning;
use railmpi_pml::{Counters, Engine, Identity, PeerId};
use railmpi_runtime::hang::Reporter;
use railmpi_runtime::host;
use railmpi_runtime::launcher::{self, Job, Launcher};

pub use params::all_params;
pub use transports::{Transport, survey};

use self::modex::Modexes;
use self::tolerance::Tolerance;
use crate::comm::Registry;
use crate::comm::residents::Residents;
use crate::driver::{Driver, EngineGuard, InFlight, Rouser, Worker};
use crate::dynamic::Ports;
use crate::{Class, Error, Group, Result};

/// What an [`Mpi`] is made from.
#[non_exhaustive]
pub struct Options {
    /// The transports besides `self`.
    pub plugins: Vec<Plugin>,
    /// The values of the parameters.
    pub settings: Settings,
    /// What has started the job.
    pub launcher: Box<dyn Launcher>,
    /// What spawns processes where the launcher cannot.
    pub mpiexec: PathBuf,
    /// Ends the job after the loss of a peer, which no call can report. It is given the message.
    pub fatal: fn(&str) -> !,
    /// Whether the caller takes [notes](crate::Comm::take_type_note) after each receive.
    pub reads_notes: bool,
}

impl Options {
    /// Options for a launcher and settings that the caller has made.
    pub fn new(plugins: Vec<Plugin>, settings: Settings, launcher: Box<dyn Launcher>) -> Self {
        let fatal = |message: &str| {
            // If the peer has died, the launcher knows more about it, and is about to end this process.
            std::thread::sleep(Duration::from_secs(1));
            railmpi_runtime::tell(message);
            launcher::abort(1)
        };
        Self { plugins, settings, launcher, mpiexec: "mpiexec".into(), fatal, reads_notes: false }
    }

    /// Reads the parameters, and connects to whatever has started this process.
    pub fn from_environment(plugins: Vec<Plugin>) -> Result<Self> {
        let launcher = launcher::connect()?;
        let speaks = launcher.job().me.rank == 0;
        let settings = railmpi_runtime::params::load(&all_params(&plugins), &mut |message| {
            if speaks {
                warn(message);
            }
        })?;
        Ok(Self::new(plugins, settings, launcher))
    }
}

fn warn(message: &str) {
    railmpi_runtime::tell(format_args!("warning: {message}"));
}

/// One process's part in a job. All its methods may be called from any thread.
pub struct Mpi {
    pub(crate) driver: Arc<Driver>,
    worker: Worker,
    pub(crate) areas: Mutex<Residents>,
    /// Whether all ranks of the host know, without asking each other, that they outnumber their cores.
    pub(crate) launched_oversubscribed: bool,
    /// Whether the progress thread may call the program.
    calls_back_anywhere: AtomicBool,
    pub(crate) hang_report_after: Option<Duration>,
    pub(crate) tuning: Tuning,
    pub(crate) comms: Mutex<Registry>,
    pub(crate) tolerance: Tolerance,
    /// Those that other ranks may still need this one for.
    pub(crate) agreements: InFlight,
    pub(crate) job: Job,
    pub(crate) host: String,
    /// The processes of connected jobs on this host, and of this job.
    neighbours: AtomicU32,
    /// Whoever holds this must not lock the engine.
    pub(crate) launcher: Arc<Mutex<Box<dyn Launcher>>>,
    modexes: Modexes,
    pub(crate) reporter: Option<Mutex<Reporter>>,
    pub(crate) ports: Ports,
    pub(crate) mpiexec: PathBuf,
    settings: Settings,
    plugins: Vec<Plugin>,
    /// How far the open rails reach.
    opened: Mutex<Option<Scope>>,
    fatal: fn(&str) -> !,
    progress_thread: Mutex<Option<JoinHandle<()>>>,
}

impl Mpi {
    /// Opens the transports, and waits until all ranks of the job have.
    pub fn start(options: Options) -> Result<Arc<Self>> {
        let mpi = Self::open(options)?;
        mpi.modexes.sleep_until_known(None)?;
        mpi.start_progress_thread()?;
        Ok(mpi)
    }

    /// The same without waiting for anybody, as a session begins. The world needs [`Mpi::await_job`] first.
    pub fn start_alone(options: Options) -> Result<Arc<Self>> {
        let mpi = Self::open(options)?;
        mpi.start_progress_thread()?;
        Ok(mpi)
    }

    /// Starts alone once more, after [`Mpi::shut_down`]. Nothing of this instance is valid in the new one.
    pub fn successor(&self) -> Result<Arc<Self>> {
        self.launcher.lock().rejoin()?;
        let (plugins, settings, launcher) = (self.plugins.clone(), self.settings.clone(), Arc::clone(&self.launcher));
        let modexes = Modexes::new(Arc::clone(&launcher), self.modexes.generation + 1, self.modexes.reads_notes);
        let mpi = Self::new(plugins, settings, launcher, self.mpiexec.clone(), self.fatal, modexes)?;
        mpi.start_progress_thread()?;
        Ok(mpi)
    }

    fn open(options: Options) -> Result<Arc<Self>> {
        let Options { plugins, settings, launcher, mpiexec, fatal, reads_notes } = options;
        let launcher = Arc::new(Mutex::new(launcher));
        let modexes = Modexes::new(Arc::clone(&launcher), 0, reads_notes);
        Self::new(plugins, settings, launcher, mpiexec, fatal, modexes)
    }

    fn new(
        plugins: Vec<Plugin>,
        settings: Settings,
        launcher: Arc<Mutex<Box<dyn Launcher>>>,
        mpiexec: PathBuf,
        fatal: fn(&str) -> !,
        modexes: Modexes,
    ) -> Result<Arc<Self>> {
        let (job, host) = (launcher.lock().job().clone(), host::name());
        let numa_node = (job.hosts.count() > 1).then(host::numa_node).flatten();
        let identity = Identity { me: job.me, job_size: job.size, host: host.clone(), numa_node, warn };
        let mut engine = Engine::new(identity, &settings, Box::new(modexes.clone()));
        let hang_report_after = Some(settings.number(&params::HANG_REPORT)).filter(|&seconds| seconds != 0);
        let ranks_here = job.hosts.ranks_on(job.hosts.host_of(job.me.rank));
        let (patience, directory) = (Duration::from_micros(settings.number(&params::SLEEP_AFTER)), modexes.clone());
        let mpi = Arc::new(Self {
            comms: Mutex::new(Registry::new(&mut engine)),
            driver: Arc::new(Driver::new(engine, patience, Box::new(move |peer| directory.prefetch(peer.0)))?),
            launched_oversubscribed: host::cores_at_launch().is_some_and(|cores| ranks_here > cores),
            worker: Worker::default(),
            tolerance: Tolerance { is_on: settings.switch(&params::FT_ENABLE), ..Tolerance::default() },
            agreements: InFlight::default(),
            areas: Mutex::default(),
            calls_back_anywhere: AtomicBool::new(false),
            hang_report_after: hang_report_after.map(Duration::from_secs),
            tuning: Tuning::new(&settings),
            neighbours: AtomicU32::new(0),
            reporter: Reporter::open(&job).map(Mutex::new),
            ports: Ports::default(),
            opened: Mutex::new(None),
            progress_thread: Mutex::new(None),
            job,
            host,
            launcher,
            modexes,
            mpiexec,
            settings,
            plugins,
            fatal,
        });
        mpi.join_job()?;
        Ok(mpi)
    }

    fn join_job(self: &Arc<Self>) -> Result<()> {
        let Job { me, size, hosts, .. } = &self.job;
        self.count_neighbours(hosts.ranks_on(hosts.host_of(me.rank)) as i32);
        self.listen_for_deaths()?;
        self.open_rails(match (size, hosts.count()) {
            (1, _) => Scope::Process,
            (_, 1) if !self.has_network_of_its_own() => Scope::Host,
            _ => Scope::Network,
        })?;
        self.choose_pml();
        if *size > 1 {
            let mut modex = self.engine().modex();
            // Under `cm` a message may pass its note.
            modex.reads_notes = self.modexes.reads_notes && self.engine().pml() == "ob1";
            self.modexes.publish(&modex.to_bytes())?;
        }
        self.tolerance.vigil.lock().clone().map_or(Ok(()), |vigil| vigil.start_watching(self)).map_err(Error::from)
    }

    /// The launcher's barrier.
    fn fence(&self, call: &'static str) -> Result<(), btl::Error> {
        self.await_job(call)?;
        let doorbell = {
            let mut launcher = self.launcher.lock();
            launcher.start_fence()?;
            launcher.doorbell().map(|doorbell| doorbell.try_clone_to_owned()).transpose()
        };
        let doorbell = doorbell.map_err(|cause| btl::Error::os("watch the launcher", cause))?;
        let done = || self.launcher.lock().fence_done().map(|done| done.then_some(())).transpose();
        let Some(doorbell) = doorbell else { return self.wait_for(call, Rouser::Clock, done) };
        let doorbell = std::os::fd::AsFd::as_fd(&doorbell);
        self.driver.doorbells().watch(doorbell)?;
        let result = self.wait_for(call, Rouser::Background, done);
        self.driver.doorbells().unwatch(doorbell);
        result
    }

    /// Notes that processes have come to this host or have left, and decides anew whether to yield.
    pub(crate) fn count_neighbours(&self, change: i32) {
        let ranks = self.neighbours.fetch_add(change as u32, Relaxed).wrapping_add(change as u32);
        let ranks_per_core =
            if ranks > 1 { host::usable_cores().map_or(2, |cores| ranks.div_ceil(cores.max(1))) } else { 1 };
        self.driver
            .set_oversubscribed(self.settings.tristate(&params::YIELD).unwrap_or(ranks_per_core > 1), ranks_per_core);
    }

    /// The engine, for setting up and for reports. Requests and progress are the driver's.
    #[inline(always)]
    pub(crate) fn engine(&self) -> EngineGuard<'_> {
        self.driver.engine()
    }

    /// Whether processes of one host may share memory, which the choice of transports decides.
    pub(crate) fn shares_memory(&self) -> bool {
        let rails = self.engine().rail_names();
        let serves_host =
            |plugin: &Plugin| plugin.scope == Scope::Host && rails.iter().any(|(name, _)| *name == plugin.name);
        self.plugins.iter().any(serves_host)
    }

    #[cold]
    pub(crate) fn fail(&self, cause: &btl::Error) -> ! {
        (self.fatal)(&cause.to_string())
    }

    /// Adds what the engine knows about a peer that has gone to an error that says no more.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        let lost = (error.class() == Class::ProcAborted).then(|| self.engine().failure().cloned()).flatten();
        lost.map_or(error, |lost| Error::new(Class::ProcAborted, format_args!("a peer has gone: {}", lost.cause)))
    }

    pub(crate) fn me(&self) -> PeerId {
        PeerId(self.job.me.rank)
    }

    /// This process and its job.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// How many ranks of the job run this one's program. Only our `mpiexec` tells programs apart.
    pub fn program_size(&self) -> u32 {
        launcher::program_size().filter(|_| self.reporter.is_some()).unwrap_or(self.job.size)
    }

    /// The name of this host.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// This process, for the beginning of a message.
    pub fn label(&self) -> String {
        format!("{} on {}", self.job.me, self.host)
    }

    /// `MPI_TAG_UB`.
    pub fn highest_tag(&self) -> i32 {
        self.engine().limits().tag
    }

    /// The values of the parameters.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// All ranks of this job.
    pub fn world_group(&self) -> Group {
        Group::consecutive(0, self.job.size)
    }

    /// This process alone.
    pub fn self_group(&self) -> Group {
        Group::consecutive(self.job.me.rank, 1)
    }

    /// This process's rank in a group.
    pub fn rank_in(&self, group: &Group) -> Option<usize> {
        group.rank_of(self.me())
    }

    /// The sizes of the engine's queues.
    pub fn counters(&self) -> Counters {
        self.engine().counters()
    }

    /// Each rail's plugin and port, and the payload bytes that this process has moved on it.
    pub fn bytes_by_rail(&self) -> Vec<(String, u64)> {
        let engine = self.engine();
        let mut rails: Vec<_> =
            engine.rail_names().into_iter().map(|(plugin, port)| (format!("{plugin}:{port}"), 0)).collect();
        for used in engine.rail_use() {
            let bytes: u64 = used.traffic.by_protocol().iter().map(|(_, tally)| tally.bytes).sum();
            rails.get_mut(used.rail).into_iter().for_each(|(_, total)| *total += bytes);
        }
        rails
    }

    /// Says that memory stays mapped until [`Mpi::release_memory`], so that rails may keep it registered.
    pub fn keep_memory(&self, base: *mut u8, len: usize) {
        self.engine().keep(base, len);
    }

    /// Takes that promise back.
    pub fn release_memory(&self, base: *mut u8, len: usize) {
        self.engine().release(base, len);
    }
}
