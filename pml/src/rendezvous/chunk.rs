//! One chunk that moves by RDMA, from its registration to its completion.

use railmpi_btl_api::{Access, Features, Posted, Region, Remote, Token};
use slab::Slab;

use crate::engine::State;
use crate::lane::{LaneId, Op};
use crate::pump::Attempt;
use crate::rdma::{self, Pinned};
use crate::request::{Debt, Frames};
use crate::wire::{ALL_BYTES, BY_PUT, Kind, Malformed, Range};
use crate::{Engine, Outcome, RequestId, valgrind};

/// A chunk's place in the slab, and above it a serial number, so that ids do not repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ChunkId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A receiver waits for its sender's put.
    AwaitPut,
    /// A sender puts.
    Put,
    /// A receiver gets.
    Get,
    /// A receiver gets what it had asked for as frames.
    Takeover,
    /// An operation on a window.
    OneSided,
}

pub(crate) struct Chunk {
    id: ChunkId,
    request: RequestId,
    lane: LaneId,
    purpose: Purpose,
    bytes: std::ops::Range<usize>,
    region: Option<Region>,
    /// Whether the sender of a put waits to hear of its arrival.
    confirmed: bool,
}

#[derive(Default)]
pub(crate) struct Chunks {
    slab: Slab<Chunk>,
    serial: u64,
}

impl Chunks {
    const INDEX_BITS: u32 = 26;

    pub fn add(
        &mut self,
        request: RequestId,
        lane: LaneId,
        purpose: Purpose,
        bytes: std::ops::Range<usize>,
    ) -> ChunkId {
        self.serial += 1;
        let id = ChunkId(self.serial << Self::INDEX_BITS | self.slab.vacant_key() as u64);
        self.slab.insert(Chunk { id, request, lane, purpose, bytes, region: None, confirmed: false });
        id
    }

    fn index(id: ChunkId) -> usize {
        id.0 as usize & ((1 << Self::INDEX_BITS) - 1)
    }

    fn get(&mut self, id: ChunkId) -> Option<&mut Chunk> {
        self.slab.get_mut(Self::index(id)).filter(|chunk| chunk.id == id)
    }

    fn on_lanes(&self, lanes: &[LaneId]) -> Vec<ChunkId> {
        self.slab.iter().filter(|(_, chunk)| lanes.contains(&chunk.lane)).map(|(_, chunk)| chunk.id).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }
}

impl Engine {
    /// Registers a chunk's local bytes, unless an earlier attempt has. `None` means that they cannot be.
    pub(crate) fn pin(&mut self, id: ChunkId, access: Access, remote: Remote) -> Option<(usize, Pinned)> {
        let chunk = self.state.chunks.get(id)?;
        let (request, lane) = (self.state.requests.unfinished(chunk.request)?, &self.state.lanes[chunk.lane]);
        let (local, btl) =
            (request.buffer.slice(chunk.bytes.start, chunk.bytes.len()), &mut *self.rails[lane.rail].btl);
        if local.contiguous().is_none() || local.len() > btl.caps().max_transfer || btl.rdma().is_none() {
            return None;
        }
        // Only memory that a peer will name needs a registration however short it is.
        if chunk.purpose != Purpose::AwaitPut && local.len() <= btl.caps().max_unregistered {
            return Some((lane.rail, Pinned::new(&local, Region::default(), lane.endpoint, remote, Token(id.0))?));
        }
        let region = match chunk.region.map_or_else(|| rdma::register(btl, &local, access), Ok) {
            Ok(region) => *chunk.region.insert(region),
            Err(cause) => {
                self.warn_once(&format!("large messages are copied, which is slower: {cause}"));
                return None;
            }
        };
        Some((lane.rail, Pinned::new(&local, region, lane.endpoint, remote, Token(id.0))?))
    }

    pub(crate) fn attempt_cts_put(&mut self, id: ChunkId) -> Attempt {
        let Some((_, pinned)) = self.pin(id, Access::ReadWrite, Remote::default()) else {
            return self.state.copy_instead(id);
        };
        let chunk = self.state.chunks.get(id).expect("it was just pinned");
        let (Remote { address, key }, offset) = (pinned.address_for_peers(), chunk.bytes.start as u64);
        let range = Some(Range { target: id.0, offset, len: chunk.bytes.len() as u64, address, key });
        let send = self.state.requests.get(chunk.request).bulk.rts.send;
        let (lane, rail) = (chunk.lane, self.state.lanes[chunk.lane].rail);
        let owner = self.state.lanes[lane].owner;
        let far_rail = self.state.lanes[owner].bond.as_mut().and_then(|bond| bond.path(rail)?.far_rail);
        chunk.confirmed = far_rail.is_some();
        let head = Kind::CtsPut.header(far_rail.map_or(0, |rail| u64::from(rail) + 1), send);
        self.state.continue_with(lane, Op::Control { head, range, debt: None })
    }

    pub(crate) fn attempt_put(&mut self, id: ChunkId, remote: Remote, target: u64) -> Attempt {
        let notice = Some(Kind::PutDone.header(BY_PUT, target));
        let posted =
            self.pin(id, Access::Read, remote).map(|(rail, pinned)| pinned.put(&mut *self.rails[rail].btl, notice));
        match posted.unwrap_or(Posted::Refused) {
            Posted::Started => Attempt::Finished,
            Posted::Full | Posted::Down => Attempt::Stalled(Op::Put { chunk: id, remote, target }),
            Posted::Refused => {
                self.state.retire(id).map_or(Attempt::Finished, |Chunk { request, lane, bytes, .. }| {
                    self.state.continue_with(lane, Op::Stream { send: request, kind: Kind::Substitute, target, bytes })
                })
            }
        }
    }

    fn post_get(&mut self, id: ChunkId) -> Option<Posted> {
        let chunk = self.state.chunks.get(id)?;
        let remote = self.state.requests.get(chunk.request).bulk.rts.remote(chunk.bytes.start);
        // What was queued before, such as the CTS for the other half, should not wait for a long copy.
        self.rails[self.state.lanes[chunk.lane].rail].btl.flush();
        self.pin(id, Access::ReadWrite, remote).map(|(rail, pinned)| pinned.get(&mut *self.rails[rail].btl))
    }

    /// Starts a get outside the backlog, and says whether the rail has taken it.
    pub(super) fn start_get(&mut self, id: ChunkId) -> bool {
        matches!(self.post_get(id), Some(Posted::Started))
    }

    pub(crate) fn attempt_get(&mut self, id: ChunkId) -> Attempt {
        match self.post_get(id).unwrap_or(Posted::Refused) {
            Posted::Started => Attempt::Finished,
            Posted::Full | Posted::Down => Attempt::Stalled(Op::Get { chunk: id }),
            Posted::Refused => self.state.copy_instead(id),
        }
    }
}

impl State {
    fn awaited_put(&mut self, lane: LaneId, id: u64) -> Option<&mut Chunk> {
        let chunk = self.chunks.get(ChunkId(id))?;
        (self.lanes[chunk.lane].owner == lane && chunk.purpose == Purpose::AwaitPut).then_some(chunk)
    }

    /// Ends a chunk and its registration.
    pub(crate) fn retire(&mut self, id: ChunkId) -> Option<Chunk> {
        self.chunks.get(id)?;
        let chunk = self.chunks.slab.remove(Chunks::index(id));
        self.spent.extend(chunk.region.map(|region| (self.lanes[chunk.lane].rail, region)));
        Some(chunk)
    }

    /// Asks for a chunk's bytes as frames, and for all that were to follow them.
    fn copy_instead(&mut self, id: ChunkId) -> Attempt {
        let Some(Chunk { request: receive, lane, purpose, bytes, .. }) = self.retire(id) else {
            return Attempt::Finished;
        };
        let Some(request) = self.requests.unfinished(receive) else { return Attempt::Finished };
        if purpose == Purpose::Get {
            // The kernel's refusal is for good. An adapter may have a queue pair for this peer the next time.
            let features = &mut self.lanes[lane].features;
            features.set(Features::GET, features.contains(Features::GET) && !features.contains(Features::CPU_COPY));
        } else if !request.bulk.unasked.is_empty() {
            let rest =
                super::cts(receive, &request.bulk.rts, std::mem::take(&mut request.bulk.unasked), Frames::Stored);
            self.lanes.enqueue(self.lanes[lane].owner, rest);
        }
        let cts = super::cts(receive, &request.bulk.rts, bytes, Frames::Stored);
        self.continue_with(lane, cts)
    }

    pub(crate) fn on_cts_put(
        &mut self,
        lane: LaneId,
        send: RequestId,
        number: u64,
        range: &Range,
    ) -> Result<(), Malformed> {
        let Some(bytes) = self.asked_for(lane, send, range)? else { return Ok(()) };
        let (rail, target) = (number.checked_sub(1), range.target);
        if rail.is_some() {
            // These bytes are due twice now: until they have left, and until they are confirmed.
            self.requests.get(send).due.bytes += bytes.len() as u64;
        }
        let path = match &self.lanes[lane].bond {
            None => Some(lane),
            Some(bond) => bond.live().find(|path| Some(path.rail as u64) == rail).map(|path| path.lane),
        };
        if let Some(path) = path {
            let chunk = self.chunks.add(send, path, Purpose::Put, bytes);
            let remote = Remote { address: range.address, key: range.key };
            self.lanes.enqueue(path, Op::Put { chunk, remote, target });
        } else {
            self.lanes.enqueue(lane, Op::Stream { send, kind: Kind::Substitute, target, bytes });
        }
        Ok(())
    }

    pub(crate) fn on_substitute(&mut self, lane: LaneId, id: u64, offset: u64, bytes: &[u8]) -> Result<(), Malformed> {
        match self.awaited_put(lane, id) {
            Some(&mut Chunk { request, .. }) => self.store(lane, request, offset, bytes).map(drop),
            None => Ok(()),
        }
    }

    pub(crate) fn on_put_done(&mut self, lane: LaneId, id: u64) {
        if self.awaited_put(lane, id).is_some() {
            self.on_rdma_done(Token(id));
        }
    }

    pub(crate) fn on_rdma_done(&mut self, token: Token) {
        let Some(Chunk { request, lane, purpose, bytes, confirmed, .. }) = self.retire(ChunkId(token.0)) else {
            return;
        };
        if confirmed {
            self.fin(request, bytes.len() as u64);
        }
        if purpose != Purpose::Put
            && let Some(base) = self.requests.get(request).buffer.contiguous()
        {
            valgrind::mark_written(base.wrapping_add(bytes.start), bytes.len());
        }
        match purpose {
            Purpose::AwaitPut => self.clear_next_put(request, lane),
            Purpose::Put => self.lanes[lane].traffic.put.add(bytes.len()),
            Purpose::Get | Purpose::Takeover => {
                self.lanes[lane].traffic.got.add(bytes.len());
                self.fin(request, if purpose == Purpose::Get { bytes.len() as u64 } else { ALL_BYTES });
            }
            Purpose::OneSided => self.lanes[lane].traffic.one_sided.add(bytes.len()),
        }
        self.pay(Debt::bytes(request, bytes.len()));
    }

    /// Ends a chunk that the rail would not take, and marks its request.
    pub(crate) fn refuse_chunk(&mut self, id: ChunkId) {
        if let Some(Chunk { request, bytes, .. }) = self.retire(id) {
            self.requests.get(request).report.outcome = Outcome::Cancelled;
            self.pay(Debt::bytes(request, bytes.len()));
        }
    }

    pub(crate) fn abandon_chunks(&mut self, lanes: &[LaneId]) {
        for id in self.chunks.on_lanes(lanes) {
            self.retire(id);
        }
    }

    /// Ends the chunks of a path that has been closed. A receiver asks for its chunks again, on `heir`, and a
    /// window's operation goes back to its caller.
    pub(crate) fn redo_chunks(&mut self, dead: LaneId, heir: LaneId) {
        for id in self.chunks.on_lanes(&[dead]) {
            if self.chunks.get(id).is_some_and(|chunk| chunk.purpose == Purpose::OneSided) {
                self.refuse_chunk(id);
                continue;
            }
            let Chunk { request, purpose, bytes, .. } = self.retire(id).expect("it was just listed");
            if purpose == Purpose::Put {
                self.pay(Debt::bytes(request, bytes.len()));
            } else {
                let chunk = self.chunks.add(request, heir, Purpose::AwaitPut, bytes);
                self.lanes.enqueue(heir, Op::CtsPut { chunk });
            }
        }
    }
}
