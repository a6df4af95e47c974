//! One-sided communication.
//!
//! Each target is reached in one of three ways: its memory is mapped here; the rail has true RDMA, which serves
//! contiguous puts and gets; or its [server](server) does the work on active messages. Every accumulate is applied by
//! a processor that holds the target's [guard](memory::Control), so all of them exclude each other whichever way
//! they came.

mod access;
mod epoch;
#[cfg(fuzzing)]
mod fuzzing;
mod memory;
mod order;
mod remote;
mod server;

use std::sync::Arc;

use parking_lot::Mutex;
use railmpi_btl_api::host::{self, SharedMemory};
use railmpi_datatype::Buffer;
use railmpi_pml::Exposed;
use serde::{Deserialize, Serialize};

pub use access::{Access, Operation};
pub use epoch::{Assertions, LockKind};

use self::epoch::Epochs;
use self::memory::{Control, Memory, Span};
use self::remote::Link;
use crate::driver::Task;
use crate::{Class, Comm, Error, Info, Rank, Result, bail, ensure};

const HINTS: [(&str, &str); 7] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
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

/// What each rank tells the others when a window is made.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, Serialize, Deserialize)]
#[repr(C)]
struct Description {
    host: u64,
    size: u64,
    unit: u64,
    alignment: u64,
}

struct Target {
    /// Its memory and control words, if they can be reached from here.
    mapped: Option<(Span, &'static Control)>,
    size: usize,
    unit: usize,
    link: Link,
}

/// What the server and the unfinished operations need, and so keep alive.
struct Core {
    comm: Arc<Comm>,
    targets: Box<[Target]>,
    /// This rank's own.
    memory: Memory,
    /// Keeps each order and its reply in step.
    posting: Mutex<()>,
    /// What `Target::mapped` points into.
    _storage: (Option<SharedMemory>, Box<Control>),
}

/// A window.
pub struct Window {
    core: Arc<Core>,
    flavor: Flavor,
    epochs: Epochs,
    /// Where there is none, all ranks map each other and lock in shared memory.
    server: Mutex<Option<Task<()>>>,
    all_mapped: bool,
    exposed: Mutex<Exposed>,
    hints: Mutex<Info>,
}

/// Where each rank of a host lies in its mapping, after the control words, and the size of it all.
fn lay_out(parts: &[Description], host: u64, packed: bool) -> (Vec<Option<usize>>, usize) {
    let mut end = (parts.len() * size_of::<Control>()).next_multiple_of(4096);
    let place = |part: &Description| {
        (part.host == host).then(|| {
            let start = if packed { end } else { end.next_multiple_of(part.alignment as usize) };
            end = start.saturating_add(part.size as usize).min(1 << 60);
            start
        })
    };
    (parts.iter().map(place).collect(), end)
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
        const CALL: &str = "MPI_Win_create";
        parent.require_intra()?;
        let (comm, me) = (parent.duplicate()?, parent.rank());
        comm.set_name("a window");
        let asked = hints.get("mpi_minimum_memory_alignment").and_then(|bytes| bytes.parse().ok());
        let alignment = asked.filter(|bytes: &u64| bytes.is_power_of_two()).unwrap_or(0).clamp(128, 4096);
        let mine = Description { host: host::identity(), size: given.len() as u64, unit: unit as u64, alignment };
        let parts = comm.collectively(CALL, async |channels| channels.local.gather_all(mine).await)?;
        let (mut places, mut storage) = (vec![None; parts.len()], None);
        if let Flavor::Allocate | Flavor::Shared = flavor {
            (places, storage) =
                Self::allocate_storage(&comm, flavor, &parts).map(|(places, storage)| (places, Some(storage)))?;
        }
        let private = Box::<Control>::default();
        // SAFETY: the core keeps the mapping and the private words as long as the targets, and zero is their start.
        let locate = |rank: usize| unsafe {
            match storage.as_ref().zip(places[rank]) {
                Some((storage, place)) => Some((
                    Span::new(storage.base().add(place), parts[rank].size as usize),
                    &*storage.base().cast::<Control>().add(rank),
                )),
                None => (rank == me).then(|| (given, &*std::ptr::from_ref(&*private))),
            }
        };
        let (own, all_mapped) = (locate(me).expect("a rank reaches itself").0, places.iter().all(Option::is_some));
        let (exposed, links) = Link::establish(&comm, own, all_mapped || flavor == Flavor::Dynamic)?;
        let target = |(rank, link)| Target {
            mapped: locate(rank),
            size: parts[rank].size as usize,
            unit: parts[rank].unit as usize,
            link,
        };
        let core = Arc::new(Core {
            targets: links.into_iter().enumerate().map(target).collect(),
            memory: if flavor == Flavor::Dynamic { Memory::Attached(Mutex::default()) } else { Memory::Fixed(own) },
            posting: Mutex::new(()),
            _storage: (storage, private),
            comm,
        });
        Ok(Self {
            server: Mutex::new((!all_mapped).then(|| core.comm.mpi().spawn(Arc::clone(&core).serve()))),
            epochs: Epochs::new(parts.len()),
            exposed: exposed.into(),
            hints: hints.clone().into(),
            core,
            flavor,
            all_mapped,
        })
    }

    /// One mapping for the ranks of each host, or else one for each rank.
    fn allocate_storage(
        comm: &Comm,
        flavor: Flavor,
        parts: &[Description],
    ) -> Result<(Vec<Option<usize>>, SharedMemory)> {
        let (me, shared) = (comm.rank(), flavor == Flavor::Shared);
        let (mut places, len) = lay_out(parts, parts[me].host, shared);
        let leader = places.iter().position(Option::is_some).expect("this rank is on its host");
        ensure!(
            !shared || places.iter().all(Option::is_some),
            RmaShared,
            "the ranks of a shared window are on different hosts"
        );
        comm.collectively("MPI_Win_allocate", async |channels| {
            if let Some(storage) =
                channels.local.share_memory(leader, len, shared || comm.mpi().shares_memory()).await?
            {
                return Ok((places, storage));
            }
            let mut alone = parts.to_vec();
            alone[me].host = !alone[me].host;
            let len;
            (places, len) = lay_out(&alone, alone[me].host, false);
            let storage = SharedMemory::create(len).map_err(|cause| Error::new(Class::NoMem, cause));
            channels.local.agree(storage.as_ref().map(drop).map_err(Error::clone)).await?;
            ensure!(!shared, RmaShared, "the ranks cannot map each other's memory; they may be in separate containers");
            let mut storage = storage?;
            storage.stop_sharing();
            Ok((places, storage))
        })
    }

    /// Ends the window, once no rank uses it any more.
    pub fn free(&self) -> Result<()> {
        self.epochs.check_closed()?;
        self.core.comm.barrier()?;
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
        let targets = &self.core.targets;
        let first = || targets.iter().position(|target| target.size != 0).unwrap_or(0);
        let target = &targets[self.core.comm.checked(rank)?.unwrap_or_else(first)];
        // An empty part has an address only where programs may count on it: their own, or one among contiguous parts.
        let placed = match self.flavor {
            Flavor::Shared => !self.hints.lock().is_true("alloc_shared_noncontig"),
            flavor => flavor != Flavor::Allocate,
        };
        let span = target.mapped.map(|(span, _)| span).filter(|span| span.len() != 0 || placed);
        Ok(span.map_or((std::ptr::null_mut(), 0, target.unit), |span| (span.base(), span.len(), target.unit)))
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
        Info::overlay(&HINTS, &self.hints.lock())
    }

    /// Changes the hints that `hints` has.
    pub fn set_hints(&self, hints: &Info) {
        self.hints.lock().merge(hints);
    }
}
