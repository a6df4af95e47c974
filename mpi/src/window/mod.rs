//! One-sided communication.
//!
//! Each target is reached in one of three ways: its memory is mapped here; the rail has true RDMA, which serves
//! contiguous puts and gets; or its [server](server) does the work on active messages. Every accumulate is applied by
//! a processor that holds the target's [guard](control::Control), so all of them exclude each other whichever way
//! they came, unless a hint allows the [adapter's atomics](atomics).

#[allow(unsafe_code, reason = "it changes the words of a target that it has checked")]
mod access;
mod active;
mod active_message;
mod atomics;
mod control;
mod epoch;
#[cfg(fuzzing)]
mod fuzzing;
#[allow(unsafe_code, reason = "it checks each access against the memory that a window has")]
mod memory;
mod passive;
mod remote;
mod server;
mod storage;
mod sync;
mod targets;

use std::sync::Arc;

use parking_lot::Mutex;
use railmpi_datatype::Buffer;
use railmpi_pml::Exposed;

pub use access::{Access, Operation};
pub use control::LockKind;
pub use epoch::Assertions;
pub use remote::Ticket;

use self::epoch::Epochs;
use self::memory::{Memory, Span};
use self::remote::Origin;
use self::server::Server;
use self::storage::{Part, Storage};
use self::targets::{Description, Target, Targets};
use crate::comm::Owner;
use crate::driver::Task;
use crate::{Comm, Info, Rank, Result, bail, ensure};

const CALL: &str = "MPI_Win_create";
const FREE: &str = "MPI_Win_free";
const HINTS: [(&str, &str); 8] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("alloc_shared_noncontig", "false"),
    ("mpi_memory_alloc_kinds", "mpi,system"),
];

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The program has it.
    Create,
    /// The window makes it.
    Allocate,
    /// The window makes it, and all ranks map it.
    Shared,
    /// The program attaches it later.
    Dynamic,
}

/// What the server and the unfinished operations need, and so keep alive.
struct Core {
    comm: Arc<Comm>,
    targets: Targets,
    /// This rank's own.
    memory: Memory,
    origin: Mutex<Origin>,
    server: Mutex<Server>,
    /// What `Target::mapped` points into.
    storage: Storage,
}

/// A window.
pub struct Window {
    core: Arc<Core>,
    flavor: Flavor,
    epochs: Epochs,
    /// Where there is none, all ranks map each other and lock in shared memory.
    server: Mutex<Option<Task<()>>>,
    all_mapped: bool,
    has_adapter_atomics: bool,
    exposed: Mutex<Exposed>,
    hints: Mutex<Info>,
}

impl Window {
    /// A window over the program's contiguous memory, which must stay valid until the window is freed.
    pub fn create(comm: &Comm, memory: &Buffer, unit: usize, hints: &Info) -> Result<Self> {
        Self::new(comm, Flavor::Create, Span::new(memory.contiguous().unwrap_or_default(), memory.len()), unit, hints)
    }

    /// A window with memory of its own, of the flavor [`Flavor::Allocate`] or [`Flavor::Shared`].
    pub fn allocate(comm: &Comm, flavor: Flavor, size: usize, unit: usize, hints: &Info) -> Result<Self> {
        Self::new(comm, flavor, Span::new(std::ptr::null_mut(), size), unit, hints)
    }

    /// A window to which memory is attached later.
    pub fn dynamic(comm: &Comm, hints: &Info) -> Result<Self> {
        Self::new(comm, Flavor::Dynamic, Span::new(std::ptr::null_mut(), 0), 1, hints)
    }

    fn new(parent: &Comm, flavor: Flavor, given: Span, unit: usize, hints: &Info) -> Result<Self> {
        parent.require_intra()?;
        let comm = parent.private_duplicate()?;
        comm.set_name("a window");
        let wants_atomics = hints.is_true(atomics::HINT);
        let (scope, first) = Targets::scope(&comm, flavor, wants_atomics)?.unwrap_or_else(|| (Arc::clone(&comm), 0));
        let mine = Part::new(given.len(), unit, hints);
        let parts = scope.collectively(CALL, async |channels| channels.local.gather_all(mine).await)?;
        let storage = Storage::new(&scope, flavor, given, &parts);
        if scope.size() < comm.size() {
            let outcome = storage.as_ref().map(drop).map_err(Clone::clone);
            comm.collectively(CALL, async |channels| channels.local.agree(outcome).await)?;
        }
        let storage = storage?;
        let own = storage.locate(scope.rank()).expect("a rank reaches itself").0;
        let all_mapped = storage.maps_all() && scope.size() == comm.size();
        let (mut exposed, mut keys) = (Exposed::default(), Vec::new());
        if !all_mapped && flavor != Flavor::Dynamic {
            exposed = comm.mpi().engine().expose(&own.all());
            let port = comm.mpi().engine().atomics_port(&exposed).filter(|_| wants_atomics);
            let mine = Some(exposed.keys()).filter(|keys| keys.iter().any(Option::is_some)).unwrap_or_default();
            keys = scope.collectively(CALL, async |channels| channels.local.share(&(mine, port)).await)?;
        }
        let target = |(place, part): (usize, &Part)| {
            let (keys, atomics_port) = keys.get_mut(place).map(std::mem::take).unwrap_or_default();
            let (size, unit) = (part.size as usize, part.unit as usize);
            Target::new(storage.locate(place), Description { size, unit, keys, atomics_port })
        };
        let core = Arc::new(Core {
            targets: Targets::new(&comm, first, parts.iter().enumerate().map(target).collect())?,
            memory: if flavor == Flavor::Dynamic { Memory::Attached(Mutex::default()) } else { Memory::Fixed(own) },
            origin: Mutex::default(),
            server: Mutex::default(),
            storage,
            comm,
        });
        let mut hints = hints.clone();
        hints.set("alloc_shared_noncontig", flavor == Flavor::Shared && !core.storage.is_contiguous);
        Ok(Self {
            has_adapter_atomics: core.agree_on_adapters(CALL)?,
            server: Mutex::new((!all_mapped).then(|| core.comm.mpi().spawn(Arc::clone(&core).serve()))),
            epochs: Epochs::new(),
            exposed: exposed.into(),
            hints: hints.into(),
            core,
            flavor,
            all_mapped,
        })
    }

    /// Ends the window, once no rank uses it any more.
    pub fn free(&self) -> Result<()> {
        let comm = &self.core.comm;
        if comm.is_healthy() {
            self.epochs.check_closed()?;
        }
        if comm.mpi().tolerates_faults() {
            // The memory must not go while a survivor's access is under way, whoever has died.
            _ = self.core.flush_locally(FREE, &self.core.busy_targets());
            comm.meet_survivors(FREE);
            let is_busy = || comm.mpi().engine().has_transfers(comm.context(Owner::Program).id(), |_| true);
            comm.mpi().wait(FREE, || (!is_busy()).then_some(()));
        } else {
            comm.barrier()?;
        }
        drop(self.server.lock().take());
        self.core.comm.mpi().engine().conceal(std::mem::take(&mut self.exposed.lock()));
        // The server lets go of the memory when it next runs.
        self.core.comm.mpi().catch_up();
        Ok(())
    }

    /// A communicator of the window's ranks, for questions about them.
    pub fn comm(&self) -> &Comm {
        &self.core.comm
    }

    /// Where its memory comes from.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The address here, size and displacement unit of a rank's memory. What cannot be reached has no size.
    /// [`Rank::NULL`] stands for the first rank that has any.
    pub fn memory_of(&self, rank: Rank) -> Result<(*mut u8, usize, usize)> {
        let target = self.core.target(self.core.comm.checked(rank)?.unwrap_or(self.core.targets.first_with_memory))?;
        // An empty part has an address only where programs may count on it: their own, or one among contiguous parts.
        let placed = match self.flavor {
            Flavor::Shared => self.core.storage.is_contiguous,
            flavor => flavor != Flavor::Allocate,
        };
        let span = target.mapped.map(|(span, _)| span).filter(|span| span.len() != 0 || placed);
        let unit = target.facts.unit;
        Ok(span.map_or((std::ptr::null_mut(), 0, unit), |span| (span.base(), span.len(), unit)))
    }

    /// Adds the program's contiguous memory to a dynamic window. It must stay valid until it is detached.
    pub fn attach(&self, memory: &Buffer) -> Result<()> {
        let Memory::Attached(regions) = &self.core.memory else { bail!(RmaFlavor, "the window is not a dynamic one") };
        let (start, mut regions) = (memory.contiguous().unwrap_or_default().expose_provenance(), regions.lock());
        let overlaps =
            regions.range(..start + memory.len()).next_back().is_some_and(|(other, len)| other + len > start);
        ensure!(!overlaps || memory.is_empty(), RmaAttach, "the memory overlaps some that is attached already");
        regions.entry(start).and_modify(|len| *len = memory.len().max(*len)).or_insert(memory.len());
        Ok(())
    }

    /// Takes that memory out again.
    pub fn detach(&self, address: usize) -> Result<()> {
        let Memory::Attached(regions) = &self.core.memory else { bail!(RmaFlavor, "the window is not a dynamic one") };
        ensure!(regions.lock().remove(&address).is_some(), Arg, "no memory is attached at {address:#x}");
        Ok(())
    }

    /// The hints in effect.
    pub fn hints(&self) -> Info {
        let mut hints = Info::overlay(&HINTS, &self.hints.lock());
        if self.has_adapter_atomics {
            hints.set(atomics::HINT, true);
        }
        // This was settled when the memory was allocated.
        self.core
            .storage
            .asked_alignment
            .into_iter()
            .for_each(|bytes| hints.set("mpi_minimum_memory_alignment", bytes));
        hints
    }

    /// Changes the hints that `hints` has.
    pub fn set_hints(&self, hints: &Info) {
        self.hints.lock().merge(hints);
    }
}
