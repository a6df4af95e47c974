//! The rails' own put and get, for windows.
//!
//! All of them use the lane of a peer's envelopes, so that they keep their order.

use railmpi_btl_api::{Access, Atomic, Error, Features, Posted, Region, Remote};
use railmpi_datatype::Buffer;

use crate::lane::{LaneId, Op};
use crate::pump::Attempt;
use crate::rendezvous::{ChunkId, Purpose};
use crate::request::{Due, Phase};
use crate::{Context, Engine, PeerId, RequestId, rdma};

/// Memory that peers may read and write: for each rail that can, its registration there.
#[derive(Debug, Default)]
pub struct Exposed(Vec<Option<Region>>);

impl Exposed {
    /// What peers need: the address and key on each rail, in the order of this process's modex.
    pub fn keys(&self) -> Vec<Option<(u64, u64)>> {
        self.0.iter().map(|region| region.map(|region| (region.remote.address, region.remote.key))).collect()
    }
}

/// What a one-sided operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OneSided {
    /// Writes the local bytes. It is complete at the target once a later get is.
    Put,
    /// Reads into the local bytes.
    Get,
    /// Changes an aligned word, whose old value goes to the local bytes.
    Atomic(Atomic),
}

/// Whether a rail moves bytes with no help from either processor.
fn is_true_rdma(features: Features) -> bool {
    features.contains(Features::PUT | Features::GET)
        && !features.intersects(Features::EMULATED_RDMA | Features::CPU_COPY)
}

impl Engine {
    /// Says that this memory stays mapped until [`Engine::release`], so that rails may keep it registered.
    pub fn keep(&mut self, base: *mut u8, len: usize) {
        self.rails.iter_mut().filter_map(|rail| rail.btl.rdma()).for_each(|rdma| rdma.keep(base, len));
    }

    /// Takes that promise back.
    pub fn release(&mut self, base: *mut u8, len: usize) {
        self.rails.iter_mut().filter_map(|rail| rail.btl.rdma()).for_each(|rdma| rdma.release(base, len));
    }

    /// Registers memory on every network rail with true RDMA that will take it.
    pub fn expose(&mut self, memory: &Buffer) -> Exposed {
        let mut regions = Vec::new();
        for rail in 0..self.rails.len() {
            let btl = &mut *self.rails[rail].btl;
            let (features, plugin) = (btl.caps().features, btl.caps().plugin);
            let serves = is_true_rdma(features) && plugin != "self" && !features.contains(Features::ON_DEMAND);
            let region = (serves && !memory.is_empty()).then(|| rdma::expose(btl, memory)).transpose();
            let warn = |cause| self.warn_once(&format!("a window is served by messages, which is slower: {cause}"));
            regions.push(region.map_err(warn).ok().flatten());
        }
        Exposed(regions)
    }

    /// Ends those registrations.
    pub fn conceal(&mut self, exposed: Exposed) {
        for (rail, region) in self.rails.iter_mut().zip(exposed.0) {
            rail.btl.rdma().zip(region).into_iter().for_each(|(rdma, region)| rdma.deregister(region));
        }
    }

    /// Which of a peer's [`Exposed::keys`] is the one for [`Engine::one_sided`], if its rail has true RDMA.
    ///
    /// # Errors
    /// The peer cannot be reached.
    pub fn rdma_port(&mut self, peer: PeerId) -> Result<Option<usize>, Error> {
        let lane = match self.primary_lane(peer) {
            Err(_) if self.is_tolerant() => return Ok(None),
            lane => lane?,
        };
        let (features, rail) = (self.state.lanes[self.carrier_of(lane)].features, self.state.lanes[lane].rail);
        let port = match &mut self.state.lanes[lane].bond {
            None => Some(self.state.routes.known[&peer].remote_port),
            // Only a put that has not completed can be done again.
            Some(_) if !features.contains(Features::CONFIRMED_PUT) => None,
            Some(bond) => bond.path(rail).and_then(|path| path.far_rail).map(usize::from),
        };
        Ok(port.filter(|_| is_true_rdma(features)))
    }

    /// Whether a put to this peer is complete at the target once it is here, so that a flush needs no get.
    pub fn puts_are_delivered(&self, peer: PeerId) -> bool {
        self.state.routes.known.get(&peer).is_some_and(|route| route.delivers_puts)
    }

    fn carrier_of(&self, lane: LaneId) -> LaneId {
        self.state.lanes[lane].bond.as_ref().map_or(lane, |bond| bond.carrier)
    }

    /// Starts an operation between contiguous local bytes, at least one, and a peer's exposed memory. It ends with
    /// [`Outcome::Cancelled`](crate::Outcome::Cancelled) if the rail refuses it, or is lost while others are left.
    ///
    /// # Errors
    /// The peer cannot be reached.
    pub fn one_sided(
        &mut self,
        context: Context,
        peer: PeerId,
        operation: OneSided,
        local: Buffer,
        remote: Remote,
    ) -> Result<RequestId, Error> {
        let (lane, len) = (self.primary_lane(peer)?, local.len());
        let request = self.state.requests.start(Phase::OneSided, context.id(), local);
        (request.due, request.bulk.lane) = (Due::bytes(len as u64), lane);
        let (id, most) = (request.id, self.rails[self.state.lanes[lane].rail].btl.caps().max_transfer);
        let lane = self.carrier_of(lane);
        for start in (0..len).step_by(most) {
            let chunk = self.state.chunks.add(id, lane, Purpose::OneSided, start..len.min(start + most));
            let remote = Remote { address: remote.address + start as u64, ..remote };
            self.state.lanes.enqueue(lane, Op::OneSided { chunk, operation, remote });
        }
        self.pump();
        Ok(id)
    }

    /// Which of our ports all origins should use for atomics on this memory, if any has them.
    pub fn atomics_port(&self, exposed: &Exposed) -> Option<usize> {
        let caps = |rail: &usize| self.rails[*rail].btl.caps();
        let fit = (0..exposed.0.len())
            .filter(|rail| exposed.0[*rail].is_some() && caps(rail).features.contains(Features::ATOMICS));
        fit.max_by_key(|rail| caps(rail).bandwidth_mbs)
    }

    /// Starts an atomic through the peer's [`Engine::atomics_port`], even if a nearer transport has its messages. It ends
    /// as [`Engine::one_sided`] does.
    ///
    /// # Errors
    /// No rail leads to that port.
    pub fn atomic(
        &mut self,
        context: Context,
        peer: PeerId,
        port: usize,
        operation: Atomic,
        old: Buffer,
        remote: Remote,
    ) -> Result<RequestId, Error> {
        let (lane, len) = match self.lane_to_port(peer, port) {
            Ok(lane) => (lane, old.len()),
            Err(cause) if self.state.recovery.shuns(peer) => return self.start_in_vain(context, peer, cause),
            Err(cause) => return Err(cause),
        };
        let request = self.state.requests.start(Phase::OneSided, context.id(), old);
        (request.due, request.bulk.lane) = (Due::bytes(len as u64), self.state.lanes[lane].owner);
        let id = request.id;
        let chunk = self.state.chunks.add(id, lane, Purpose::OneSided, 0..len);
        self.state.lanes.enqueue(lane, Op::OneSided { chunk, operation: OneSided::Atomic(operation), remote });
        self.pump();
        Ok(id)
    }

    pub(crate) fn attempt_one_sided(&mut self, id: ChunkId, operation: OneSided, remote: Remote) -> Attempt {
        let access = if operation == OneSided::Put { Access::Read } else { Access::ReadWrite };
        let posted = self.pin(id, access, remote).map(|(rail, pinned)| match operation {
            OneSided::Put => pinned.put(&mut *self.rails[rail].btl, None),
            OneSided::Atomic(atomic) => pinned.atomic(&mut *self.rails[rail].btl, atomic),
            OneSided::Get => pinned.get(&mut *self.rails[rail].btl),
        });
        match posted.unwrap_or(Posted::Refused) {
            Posted::Started => {}
            Posted::Full | Posted::Down => return Attempt::Stalled(Op::OneSided { chunk: id, operation, remote }),
            Posted::Refused => self.state.refuse_chunk(id),
        }
        Attempt::Finished
    }
}
