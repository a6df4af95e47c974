//! Where the ranks' parts of a window lie, and the memory of those that are allocated.

use railmpi_btl_api::host::{self, SharedMemory};

use super::Flavor;
use super::control::Control;
use super::memory::Span;
use crate::{Class, Comm, Error, Info, Result, ensure};

const CALL: &str = "MPI_Win_allocate";
/// Every mapping begins at a multiple of this, the smallest page.
const PAGE: u64 = 4096;
/// Parts that lie apart share no cache line, even on A64FX.
const LEAST_ALIGNMENT: u64 = 256;

/// What each rank tells the others when a window is made.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Part {
    host: u64,
    pub size: u64,
    pub unit: u64,
    /// What its hints ask for, or zero.
    alignment: u32,
    may_lie_apart: u32,
}

impl Part {
    pub fn new(size: usize, unit: usize, hints: &Info) -> Self {
        let (alignment, may_lie_apart) =
            (hints.alignment().unwrap_or(0) as u32, hints.is_true("alloc_shared_noncontig").into());
        Self { host: host::identity(), size: size as u64, unit: unit as u64, alignment, may_lie_apart }
    }

    fn alignment(&self) -> u64 {
        LEAST_ALIGNMENT.max(self.alignment.into())
    }
}

pub(super) struct Storage {
    mapping: Option<SharedMemory>,
    /// For each rank that can be reached from here, its memory and its place among the control words.
    places: Vec<Option<(Span, usize)>>,
    /// This rank's words, where there is no mapping.
    private: Box<Control>,
    /// Whether each part begins where the last ends.
    pub is_contiguous: bool,
    pub asked_alignment: Option<u32>,
}

/// Where each rank that `is_here` lies in a mapping, after the control words, and the size of it all.
fn lay_out(parts: &[Part], is_here: impl Fn(usize) -> bool, is_contiguous: bool) -> (Vec<Option<u64>>, u64) {
    let ranks = (0..parts.len()).filter(|&rank| is_here(rank)).count();
    let mut end = ((ranks * size_of::<Control>()) as u64).next_multiple_of(PAGE);
    let place = |(rank, part): (usize, &Part)| {
        is_here(rank).then(|| {
            let start = if is_contiguous { end } else { end.next_multiple_of(part.alignment().min(PAGE)) };
            // A rank finds an address that is aligned to more than a page only once it has mapped the memory.
            end = start
                .saturating_add(part.size)
                .saturating_add(part.alignment().saturating_sub(PAGE) * u64::from(!is_contiguous || rank == 0));
            end = end.min(1 << 60);
            start
        })
    };
    let places = parts.iter().enumerate().map(place).collect();
    (places, end)
}

/// Shared memory is only promised, so beyond this a store would be answered with a signal.
fn check_room(bytes: u64) -> Result<()> {
    let system = rustix::system::sysinfo();
    let room = (system.totalram + system.totalswap).saturating_mul(system.mem_unit.into());
    ensure!(bytes <= room, NoMem, "the window needs {bytes} bytes on a host that has {room}, its swap included");
    Ok(())
}

impl Storage {
    pub fn new(comm: &Comm, flavor: Flavor, given: Span, parts: &[Part]) -> Result<Self> {
        let (me, is_contiguous) =
            (comm.rank(), flavor == Flavor::Shared && parts.iter().any(|part| part.may_lie_apart == 0));
        let mut storage = Self {
            mapping: None,
            places: vec![None; parts.len()],
            private: Box::default(),
            is_contiguous,
            asked_alignment: None,
        };
        if let Flavor::Create | Flavor::Dynamic = flavor {
            storage.places[me] = Some((given, 0));
            return Ok(storage);
        }
        let (mapping, starts) = Self::map(comm, flavor, parts, is_contiguous)?;
        let mut shifts = vec![0; parts.len()];
        if parts.iter().any(|part| part.alignment() > PAGE) {
            let address = mapping.base().addr() as u64 + starts[me].expect("this rank is on its host");
            let shift = address.next_multiple_of(parts[me].alignment()) - address;
            shifts = comm.collectively(CALL, async |channels| channels.local.gather_all(shift).await)?;
        }
        let mut end = None;
        for (place, (rank, start)) in
            starts.iter().enumerate().filter_map(|(rank, start)| Some((rank, (*start)?))).enumerate()
        {
            let start = end
                .filter(|_| is_contiguous)
                .unwrap_or(start + shifts[rank].min(parts[rank].alignment().saturating_sub(PAGE)));
            end = Some(start + parts[rank].size);
            storage.places[rank] =
                Some((Span::new(mapping.base().wrapping_add(start as usize), parts[rank].size as usize), place));
        }
        storage.asked_alignment = Some(parts[me].alignment).filter(|&bytes| bytes != 0 && (!is_contiguous || me == 0));
        Ok(Self { mapping: Some(mapping), ..storage })
    }

    /// One mapping for the ranks of each host, or else one for each rank.
    fn map(
        comm: &Comm,
        flavor: Flavor,
        parts: &[Part],
        is_contiguous: bool,
    ) -> Result<(SharedMemory, Vec<Option<u64>>)> {
        let (me, shared) = (comm.rank(), flavor == Flavor::Shared);
        let (starts, len) = lay_out(parts, |rank| parts[rank].host == parts[me].host, is_contiguous);
        let (leader, room) =
            (starts.iter().position(Option::is_some).expect("this rank is on its host"), check_room(len));
        ensure!(
            !shared || starts.iter().all(Option::is_some),
            RmaShared,
            "the ranks of a shared window are on different hosts"
        );
        comm.collectively(CALL, async |channels| {
            let willing = room.is_ok() && (shared || comm.mpi().shares_memory());
            let spread = async |ticket| Ok(channels.local.gather_all(ticket).await?[leader]);
            if let Some(mapping) = channels.local.share_memory((leader == me, willing), len as usize, spread).await? {
                return Ok((mapping, starts));
            }
            let (starts, len) = lay_out(parts, |rank| rank == me, false);
            let mapping =
                room.and_then(|()| SharedMemory::create(len as usize).map_err(|cause| Error::new(Class::NoMem, cause)));
            channels.local.agree(mapping.as_ref().map(drop).map_err(Error::clone)).await?;
            ensure!(!shared, RmaShared, "the ranks cannot map each other's memory; they may be in separate containers");
            let mut mapping = mapping?;
            mapping.stop_sharing();
            Ok((mapping, starts))
        })
    }

    /// A rank's memory and control words, if they can be reached from here. They must not outlive this.
    pub fn locate(&self, rank: usize) -> Option<(Span, &'static Control)> {
        let (span, place) = self.places[rank]?;
        Some((
            span,
            self.mapping.as_ref().map_or_else(|| self.private.kept(), |mapping| Control::within(mapping, place)),
        ))
    }

    pub fn maps_all(&self) -> bool {
        self.mapping.is_some() && self.places.iter().all(Option::is_some)
    }
}
