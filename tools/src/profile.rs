//! Times and counts the calls of a rank. What it keeps grows with the program's sites and peers, and not with time.

use std::collections::VecDeque;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use railmpi_mpi::{Comm, Rank, Result, Tag, ensure};
use railmpi_runtime::{site, tell, variables};
use rustc_hash::FxHashMap;

use crate::call::{Call, Parcel};
use crate::record::{Record, Tally};
use crate::sites::{Site, UNKNOWN};
use crate::system::{spawn, ticks};

/// The calls that a timeline keeps.
const TIMELINE: usize = 50_000;
/// A record is saved after a twentieth of the run so far, within these bounds.
const SAVING: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(30)];

#[derive(Clone, Default)]
struct Sums {
    /// The order in which the sites have appeared.
    number: u32,
    count: u64,
    ticks: u64,
    idle_nanoseconds: u64,
    bytes: u64,
}

/// The number of a site, and the ticks at the start of a call and of its length.
type Event = (u32, u64, u64);

/// A peer's rank in the world, and the bytes for it.
type Payload = (Option<u32>, u64);

#[derive(Clone, Default)]
struct Counts {
    sites: FxHashMap<(usize, Site), Sums>,
    /// The number and the bytes, by the logarithm of the size.
    sizes: Vec<[u64; 2]>,
    peers: FxHashMap<u32, [u64; 2]>,
    persistent: FxHashMap<u32, Payload>,
}

pub struct Profile {
    comm: Arc<Comm>,
    files: Vec<String>,
    began: (Instant, u64),
    counts: Mutex<(Counts, Option<VecDeque<Event>>)>,
    /// The call under way, for a rank that never returns from it: its function and site, and its start or zero.
    current: ([AtomicUsize; 2], AtomicU64),
    /// Where the record so far is saved, until the last one has been sent.
    saved: Mutex<Option<PathBuf>>,
}

impl Counts {
    #[inline(always)]
    fn add(&mut self, (peer, bytes): Payload) -> u64 {
        let add = |sums: &mut [u64; 2]| *sums = [sums[0] + 1, sums[1].saturating_add(bytes)];
        add(&mut self.sizes[(u64::BITS - bytes.saturating_sub(1).leading_zeros()).min(63) as usize]);
        peer.into_iter().for_each(|peer| add(self.peers.entry(peer).or_default()));
        bytes
    }

    #[inline(always)]
    fn sums(&mut self, key: (usize, Site)) -> &mut Sums {
        let number = self.sites.len() as u32;
        self.sites.entry(key).or_insert(Sums { number, ..Sums::default() })
    }

    /// A persistent send counts when it is started.
    #[inline(never)]
    fn add_persistent(&mut self, call: &Call, payload: Option<Payload>) -> u64 {
        let requests = call.requests();
        if call.function.stem.starts_with("Start") {
            let started: Vec<_> = requests.iter().filter_map(|request| self.persistent.get(request).copied()).collect();
            return started.into_iter().map(|payload| self.add(payload)).sum();
        }
        // Handles are used again, which bounds the map.
        for request in requests {
            self.persistent.remove(&request);
            self.persistent.extend(payload.map(|payload| (request, payload)));
        }
        0
    }
}

#[inline(always)]
fn payload(call: &Call) -> Option<Payload> {
    let (count, ty) = call.function.payload?;
    let bytes =
        u64::try_from(call.number_at(count)).ok()?.saturating_mul(call.library.datatype(call.words[ty])?.size() as u64);
    let Some((rank, among)) = call.function.peer else {
        // The count of a buffer that is in place means nothing.
        return (!call.library.is_in_place(call.words[0]) || call.function.params[count].name == "count")
            .then_some((None, bytes));
    };
    let (rank, among) = (call.words[rank] as i32, call.words[among]);
    let comm = if call.function.has_window { call.library.window(among)?.comm() } else { call.library.comm(among)? };
    (rank >= 0).then(|| (comm.world_rank_of(rank), bytes))
}

impl Profile {
    pub fn start(world: &Comm, wanted: &str) -> Result<Arc<Self>> {
        let (mpi, is_file) = (world.mpi(), |word: &&str| !["on", "1", "true", "yes"].contains(word));
        let mut files: Vec<String> = wanted.split(',').filter(is_file).map(String::from).collect();
        for file in &mut files {
            let is_known = [".html", ".json", ".trace"].iter().any(|ending| file.ends_with(ending));
            ensure!(is_known, Arg, "mpi_profile names the file {file}, which must end in .html, .json or .trace");
            // The program may change its directory.
            *file = std::path::absolute(&*file).map_or(file.clone(), |path| path.display().to_string());
        }
        // A job that has been spawned must not write over its parent's.
        let is_first = mpi.job().parent_port.is_none();
        files.retain(|_| is_first);
        let folder = std::env::var_os(variables::PROFILE_FOLDER).filter(|_| is_first).map(PathBuf::from);
        let timeline = files.iter().any(|file| file.ends_with(".trace")).then(|| VecDeque::with_capacity(TIMELINE));
        let comm = world.duplicate()?;
        comm.barrier()?;
        mpi.time_idleness();
        let profile = Arc::new(Self {
            comm,
            files,
            began: (Instant::now(), ticks()),
            counts: Mutex::new((Counts { sizes: vec![[0; 2]; 64], ..Counts::default() }, timeline)),
            current: Default::default(),
            saved: Mutex::new(folder.as_ref().map(|folder| folder.join(world.rank().to_string()))),
        });
        if folder.is_some() {
            let profile = Arc::clone(&profile);
            spawn("railmpi-profile", move || {
                while profile.saved.lock().is_some() {
                    profile.save();
                    std::thread::sleep((profile.began.0.elapsed() / 20).clamp(SAVING[0], SAVING[1]));
                }
            })?;
        }
        Ok(profile)
    }

    #[inline(always)]
    pub fn observe(&self, call: &Call) -> i32 {
        let (mpi, key) = (self.comm.mpi(), (call.function.index, call.site));
        let (idle, start) = (mpi.idle_nanoseconds(), ticks());
        self.current.0[0].store(key.0, Relaxed);
        self.current.0[1].store(key.1.0, Relaxed);
        self.current.1.store(start, Relaxed);
        let code = call.run();
        let (took, idle) = (ticks().saturating_sub(start), mpi.idle_nanoseconds() - idle);
        self.current.1.store(0, Relaxed);
        let payload = payload(call).filter(|_| code == 0);
        let (counts, timeline) = &mut *self.counts.lock();
        let bytes = match payload {
            _ if call.function.is_persistent && code == 0 => counts.add_persistent(call, payload),
            Some(payload) => counts.add(payload),
            None => 0,
        };
        let sums = counts.sums(key);
        (sums.count, sums.ticks, sums.idle_nanoseconds) =
            (sums.count + 1, sums.ticks + took, sums.idle_nanoseconds + idle);
        sums.bytes = sums.bytes.saturating_add(bytes);
        if let Some(timeline) = timeline {
            if timeline.len() == TIMELINE {
                timeline.pop_front();
            }
            timeline.push_back((sums.number, start, took));
        }
        code
    }

    fn record(&self, timeline: impl FnOnce() -> Vec<Event>) -> Record {
        let (mut counts, mpi) = (self.counts.lock().0.clone(), self.comm.mpi());
        let (seconds, now) = (self.began.0.elapsed().as_secs_f64(), ticks());
        let tick = seconds / (now - self.began.1).max(1) as f64;
        if let start @ 1.. = self.current.1.load(Relaxed) {
            let [index, site] = self.current.0.each_ref().map(|word| word.load(Relaxed));
            let (sums, took) = (counts.sums((index, Site(site))), now.saturating_sub(start));
            (sums.count, sums.ticks) = (sums.count + 1, sums.ticks + took);
            sums.idle_nanoseconds += (took as f64 * tick * 1e9) as u64;
        }
        let mut sites: Vec<_> = counts.sites.into_iter().collect();
        sites.sort_by_key(|(_, sums)| sums.number);
        let tally = |((index, site), sums): ((usize, Site), Sums)| {
            let function = crate::TOOLS.get().and_then(|tools| tools.functions[index].as_ref());
            let (call, seconds) = (function.map_or("", |function| function.name).into(), sums.ticks as f64 * tick);
            let waiting = seconds.min(sums.idle_nanoseconds as f64 * 1e-9);
            Tally { call, site: site.text(), count: sums.count, seconds, waiting, bytes: sums.bytes }
        };
        let sizes = counts.sizes.iter().enumerate().filter(|(_, [count, _])| *count != 0);
        let event = |(number, start, took): Event| {
            (number, start.saturating_sub(self.began.1) as f64 * tick, took as f64 * tick)
        };
        Record {
            rank: self.comm.rank() as u32,
            ranks: self.comm.size() as u32,
            host: mpi.host().into(),
            finished: false,
            seconds,
            calls: sites.into_iter().map(tally).collect(),
            sizes: sizes.map(|(log, [count, bytes])| (1 << log, *count, *bytes)).collect(),
            peers: counts.peers.into_iter().map(|(peer, [count, bytes])| (peer, count, bytes)).collect(),
            rails: Vec::new(),
            timeline: timeline().into_iter().map(event).collect(),
        }
    }

    /// Leaves the record so far for `mpiexec`, which says so if that has not worked.
    pub fn save(&self) {
        if let Some(file) = &*self.saved.lock() {
            let new = file.with_extension("new");
            _ = std::fs::write(&new, self.record(Vec::new).encode()).and_then(|()| std::fs::rename(new, file));
        }
    }

    /// Rank 0 passes every rank's record to `railmpi report`.
    pub fn finish(&self) -> Result<()> {
        let (mpi, site, arrived) = (self.comm.mpi(), site::current().unwrap_or(UNKNOWN.into()), Instant::now());
        let rails = mpi.bytes_by_rail();
        self.comm.barrier()?;
        let seconds = arrived.elapsed().as_secs_f64();
        let mut record = self.record(|| self.counts.lock().1.take().unwrap_or_default().into());
        record.calls.push(Tally { call: "MPI_Finalize".into(), site, count: 1, seconds, waiting: seconds, bytes: 0 });
        (record.finished, record.rails) = (true, rails);
        _ = self.saved.lock().take().map(std::fs::remove_file);
        let mut parcel = Parcel::send(&self.comm, record.encode(), 0)?;
        if self.comm.rank() == 0 {
            let mut report = site::Report::start(&[&["profile".into()], &self.files[..]].concat());
            report
                .as_ref()
                .err()
                .into_iter()
                .for_each(|cause| tell(format_args!("cannot report the profile: {cause}")));
            for rank in 0..self.comm.size() as i32 {
                let bytes = Parcel::open(mpi, self.comm.claim(Rank(rank), Tag(0))?)?;
                report.iter_mut().for_each(|report| _ = report.input.write_all(&bytes));
            }
            report.into_iter().for_each(site::Report::finish);
        }
        mpi.wait("MPI_Finalize", || parcel.has_left(mpi).then_some(()));
        self.comm.barrier()
    }
}
