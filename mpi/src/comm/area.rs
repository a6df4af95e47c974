//! The shared-memory area of a communicator's blocking collectives.
//!
//! Making one costs as much as it saves in hundreds of short collectives, which most of the many communicators that some
//! programs create never run. So it is made once it would have paid. All ranks count alike, and make it in the same call.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use railmpi_btl_api::host::{SharedMemory, Ticket, processor};
use railmpi_collectives::{Area, Channel, Placement};
use railmpi_datatype::Op;

use super::registry::WORLD;
use super::residents::Resident;
use super::{Channels, Comm, CommChannel, Form, TrafficClass};
use crate::Result;
use crate::driver::Rouser;

/// After so many blocking collectives the world gets an area, and so does a communicator with long ones.
const FEW_CALLS: u32 = 8;
/// The same where ranks outnumber cores, and each collective saves context switches.
const SOME_CALLS: u32 = 32;
/// The same for any.
const MANY_CALLS: u32 = 256;
/// What a rank has sent, if its collectives count as long.
const MANY_BYTES: usize = 256 << 10;

struct Agreed {
    placement: Placement,
    area: Option<(Area, SharedMemory)>,
    has_retired: AtomicBool,
}

impl Resident for Agreed {
    fn retire(&self) -> bool {
        let has_retired = self.area.as_ref().is_some_and(|(area, _)| area.retire());
        self.has_retired.fetch_or(has_retired, Relaxed);
        has_retired
    }
}

#[derive(Default)]
pub(super) struct LateArea {
    calls: AtomicU32,
    agreed: OnceLock<Arc<Agreed>>,
}

impl CommChannel<'_> {
    /// Maps `len` bytes that a leader makes for all ranks of its host, whom `spread` tells its ticket. If any rank
    /// fails or is not `willing`, none has them.
    pub(crate) async fn share_memory(
        &self,
        (is_leader, willing): (bool, bool),
        len: usize,
        spread: impl AsyncFnOnce([u64; 3]) -> Result<[u64; 3]>,
    ) -> Result<Option<SharedMemory>> {
        let mut memory = (willing && is_leader).then(|| SharedMemory::create(len).ok()).flatten();
        let ticket = spread(memory.as_ref().map_or([0; 3], |memory| memory.ticket().to_words())).await?;
        if willing && !is_leader {
            memory = SharedMemory::open(Ticket::from_words(ticket)).ok().filter(|memory| memory.size() == len);
        }
        let has_failed = self.is_anywhere(memory.is_none()).await?;
        memory.iter_mut().for_each(SharedMemory::stop_sharing);
        Ok(memory.filter(|_| !has_failed))
    }
}

impl Comm {
    /// Runs a blocking collective, with the area if there is one.
    #[inline(always)]
    pub(crate) fn collectively<T>(
        &self,
        call: &'static str,
        run: impl AsyncFnOnce(&Channels<'_>) -> Result<T>,
    ) -> Result<T> {
        let agreed = match self.area.agreed.get() {
            None => self.consider_area(call)?,
            Some(agreed) => Some(&**agreed),
        };
        let mut channels = self.channels(self.next_tag(Form::Blocking));
        if let Some(agreed) = agreed {
            (channels.local.placement, channels.local.area) =
                (&agreed.placement, agreed.area.as_ref().map(|(area, _)| area));
        }
        let rouser = channels.local.area.map_or(Rouser::Engine, Rouser::Area);
        let outcome = self.run_pinned_steps(call, rouser, pin!(run(&channels)));
        channels.local.area.and_then(Area::end_collective).into_iter().for_each(|bytes| self.account_for_area(bytes));
        outcome
    }

    #[cold]
    fn account_for_area(&self, bytes: usize) {
        // A rank that died while it gave pages back would keep the others out.
        if self.mpi().tolerates_faults() {
            return;
        }
        let agreed = self.area.agreed.get().expect("it has an area");
        self.mpi().areas.lock().admit(&(Arc::clone(agreed) as _), bytes, agreed.has_retired.swap(false, Relaxed));
    }

    /// Whether a dead rank of this host has not come as far in the area as this one.
    pub(super) fn area_misses_the_dead(&self) -> bool {
        let Some(Agreed { placement, area: Some((area, _)), .. }) = self.area.agreed.get().map(|it| &**it) else {
            return false;
        };
        let engine = self.mpi().engine();
        let mut dead = engine.dead().iter().filter_map(|peer| placement.local_index(self.group().rank_of(*peer)?));
        dead.any(|place| area.is_ahead_of(place))
    }

    /// The channel of a blocking collective that sends no message, once there is an area.
    #[inline(always)]
    pub(crate) fn channel_in_area(&self) -> Option<(CommChannel<'_>, &Area)> {
        let Agreed { placement, area: Some((area, _)), .. } = &**self.area.agreed.get()? else { return None };
        Some((CommChannel { area: Some(area), ..self.channel_with(placement, TrafficClass::PEERS, 0) }, area))
    }

    #[inline(never)]
    fn consider_area(&self, call: &'static str) -> Result<Option<&Agreed>> {
        if self.is_inter() || self.size() == 1 {
            return Ok(None);
        }
        let calls = self.area.calls.fetch_add(1, Relaxed);
        if ![FEW_CALLS, SOME_CALLS, MANY_CALLS].contains(&calls) {
            return Ok(None);
        }
        let (mpi, channel) = (self.mpi(), self.channels(self.next_tag(Form::Blocking)).local);
        if calls != MANY_CALLS && self.own.id != WORLD {
            let has_paid = self.peers.bytes_sent.load(Relaxed) >= MANY_BYTES
                || (calls == SOME_CALLS && mpi.driver.is_oversubscribed());
            if !self.run_steps(call, Rouser::Engine, channel.is_anywhere(has_paid))? {
                return Ok(None);
            }
        }
        let agreed = self.run_steps(call, Rouser::Engine, async {
            let local_ranks = channel.placement().local_ranks().len();
            let role = (channel.placement().local_rank() == 0, mpi.shares_memory() || local_ranks == 1);
            let spread = async |ticket| channel.first_on_host(ticket).await;
            let memory = channel.share_memory(role, Area::bytes_needed(local_ranks), spread).await?;
            let long_blocks =
                processor::attaches_slowly() && (mpi.driver.is_oversubscribed() || !processor::invalidates_slowly());
            let mut traits = [mpi.driver.is_oversubscribed(), long_blocks].map(u64::from);
            channel.combine(&mut traits, Op::Bor).await?;
            let [oversubscribed, long_blocks] = traits.map(|anywhere| anywhere != 0);
            let area = memory.filter(|_| local_ranks > 1).map(|memory| {
                // SAFETY: the mapping is new, has the size that was asked for, and is kept beside the area.
                let area = unsafe { Area::new(memory.base(), channel.placement().local_rank(), local_ranks) };
                (area.serving_long_blocks(long_blocks), memory)
            });
            Result::<_>::Ok(Agreed {
                placement: self.placement().or_oversubscribed(oversubscribed),
                area,
                has_retired: AtomicBool::new(false),
            })
        })?;
        Ok(Some(self.area.agreed.get_or_init(|| Arc::new(agreed))))
    }
}
