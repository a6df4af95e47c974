//! One chunk that moves by RDMA, from its registration to its completion.

use railmpi_btl_api::{self as btl, Access, Posted, Region, Remote, Token};
use slab::Slab;

use crate::engine::State;
use crate::lane::{Debt, LaneId, Op};
use crate::pump::Attempt;
use crate::wire::{BY_PUT, Kind, Malformed, Range};
use crate::{Engine, Outcome, RequestId, valgrind};

/// A transfer's place in the slab, and above it a serial number, so that ids do not repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TransferId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A receiver waits for its sender's put.
    Invited,
    /// A sender puts.
    Put,
    /// A receiver gets.
    Get,
    /// An operation on a window.
    OneSided,
}

pub(crate) struct Transfer {
    id: TransferId,
    request: RequestId,
    lane: LaneId,
    purpose: Purpose,
    bytes: std::ops::Range<usize>,
    region: Option<Region>,
    /// Whether the sender of a put waits to hear of its arrival.
    confirmed: bool,
}

#[derive(Default)]
pub(crate) struct Transfers {
    slab: Slab<Transfer>,
    serial: u64,
}

impl Transfers {
    const INDEX_BITS: u32 = 26;

    pub fn add(
        &mut self,
        request: RequestId,
        lane: LaneId,
        purpose: Purpose,
        bytes: std::ops::Range<usize>,
    ) -> TransferId {
        self.serial += 1;
        let id = TransferId(self.serial << Self::INDEX_BITS | self.slab.vacant_key() as u64);
        self.slab.insert(Transfer { id, request, lane, purpose, bytes, region: None, confirmed: false });
        id
    }

    fn index(id: TransferId) -> usize {
        id.0 as usize & ((1 << Self::INDEX_BITS) - 1)
    }

    fn get(&mut self, id: TransferId) -> Option<&mut Transfer> {
        self.slab.get_mut(Self::index(id)).filter(|transfer| transfer.id == id)
    }

    fn on_lanes(&self, lanes: &[LaneId]) -> Vec<TransferId> {
        self.slab
            .iter()
            .filter(|(_, transfer)| lanes.contains(&transfer.lane))
            .map(|(_, transfer)| transfer.id)
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }
}

impl Engine {
    /// Registers a transfer's local bytes, unless an earlier attempt has. `None` means that they cannot be.
    pub(crate) fn pin(&mut self, id: TransferId, access: Access, remote: Remote) -> Option<(usize, btl::Transfer)> {
        let transfer = self.state.transfers.get(id)?;
        let (request, lane) = (self.state.requests.unfinished(transfer.request)?, &self.state.lanes[transfer.lane]);
        let (local, len) = (request.buffer.contiguous()?.wrapping_add(transfer.bytes.start), transfer.bytes.len());
        let btl = &mut self.rails[lane.rail].btl;
        if len > btl.caps().max_transfer {
            return None;
        }
        let region = match transfer.region {
            Some(region) => region,
            // SAFETY: the request completes only after the transfer has ended, and with it the registration.
            None => match unsafe { btl.rdma()?.register(local, len, access) } {
                Ok(region) => *transfer.region.insert(region),
                Err(cause) => {
                    self.warn_once(&format!("large messages are copied, which is slower: {cause}"));
                    return None;
                }
            },
        };
        Some((lane.rail, btl::Transfer { peer: lane.endpoint, local, region, remote, len, token: Token(id.0) }))
    }

    pub(crate) fn attempt_invite(&mut self, id: TransferId) -> Attempt {
        let Some((_, pinned)) = self.pin(id, Access::ReadWrite, Remote::default()) else {
            return self.state.pull_instead(id);
        };
        let transfer = self.state.transfers.get(id).expect("it was just pinned");
        let (Remote { address, key }, offset) = (pinned.region.remote, transfer.bytes.start as u64);
        let range = Some(Range { target: id.0, offset, len: pinned.len as u64, address, key });
        let send = self.state.requests.get(transfer.request).bulk.offer.send;
        let (lane, rail) = (transfer.lane, self.state.lanes[transfer.lane].rail);
        let owner = self.state.lanes[lane].owner;
        let far_rail = self.state.lanes[owner].bond.as_mut().and_then(|bond| bond.path(rail)?.far_rail);
        transfer.confirmed = far_rail.is_some();
        let head = Kind::Invite.header(far_rail.map_or(0, |rail| u64::from(rail) + 1), send);
        self.state.continue_with(lane, Op::Control { head, range, debt: None })
    }

    pub(crate) fn attempt_put(&mut self, id: TransferId, remote: Remote, target: u64) -> Attempt {
        let posted = self.pin(id, Access::Read, remote).and_then(|(rail, transfer)| {
            // SAFETY: the bytes are pinned until the completion.
            Some(unsafe { self.rails[rail].btl.rdma()?.put(transfer, Some(Kind::Landed.header(BY_PUT, target))) })
        });
        match posted.unwrap_or(Posted::Refused) {
            Posted::Started => Attempt::Finished,
            Posted::Full | Posted::Down => Attempt::Stalled(Op::Put { transfer: id, remote, target }),
            Posted::Refused => {
                self.state.retire(id).map_or(Attempt::Finished, |Transfer { request, lane, bytes, .. }| {
                    self.state.continue_with(lane, Op::Stream { send: request, kind: Kind::Substitute, target, bytes })
                })
            }
        }
    }

    pub(crate) fn attempt_get(&mut self, id: TransferId) -> Attempt {
        let Some(transfer) = self.state.transfers.get(id) else { return Attempt::Finished };
        let remote = self.state.requests.get(transfer.request).bulk.offer.remote(transfer.bytes.start);
        // What was queued before, such as the invitation to the other half, should not wait for a long copy.
        self.rails[self.state.lanes[transfer.lane].rail].btl.flush();
        let posted = self.pin(id, Access::ReadWrite, remote).and_then(|(rail, transfer)| {
            // SAFETY: the bytes are pinned until the completion.
            Some(unsafe { self.rails[rail].btl.rdma()?.get(transfer) })
        });
        match posted.unwrap_or(Posted::Refused) {
            Posted::Started => Attempt::Finished,
            Posted::Full | Posted::Down => Attempt::Stalled(Op::Get { transfer: id }),
            Posted::Refused => self.state.pull_instead(id),
        }
    }
}

impl State {
    fn invited(&mut self, lane: LaneId, id: u64) -> Option<&mut Transfer> {
        let transfer = self.transfers.get(TransferId(id))?;
        (self.lanes[transfer.lane].owner == lane && transfer.purpose == Purpose::Invited).then_some(transfer)
    }

    /// Ends a transfer and its registration.
    pub(crate) fn retire(&mut self, id: TransferId) -> Option<Transfer> {
        self.transfers.get(id)?;
        let transfer = self.transfers.slab.remove(Transfers::index(id));
        self.spent.extend(transfer.region.map(|region| (self.lanes[transfer.lane].rail, region)));
        Some(transfer)
    }

    /// Asks for a transfer's bytes as frames, and for all that were to follow them.
    fn pull_instead(&mut self, id: TransferId) -> Attempt {
        let Some(Transfer { request: receive, lane, purpose, bytes, .. }) = self.retire(id) else {
            return Attempt::Finished;
        };
        let Some(request) = self.requests.unfinished(receive) else { return Attempt::Finished };
        if purpose == Purpose::Get {
            self.lanes[lane].features.remove(btl::Features::GET);
        } else if !request.bulk.unasked.is_empty() {
            let rest = super::pull(receive, &request.bulk.offer, std::mem::take(&mut request.bulk.unasked));
            self.lanes.enqueue(self.lanes[lane].owner, rest);
        }
        let pull = super::pull(receive, &request.bulk.offer, bytes);
        self.continue_with(lane, pull)
    }

    pub(crate) fn on_invite(
        &mut self,
        lane: LaneId,
        send: RequestId,
        number: u64,
        range: &Range,
    ) -> Result<(), Malformed> {
        let Some(bytes) = self.asked_for(lane, send, range)? else { return Ok(()) };
        let (rail, target) = (number.checked_sub(1), range.target);
        if rail.is_some() {
            // These bytes are owed twice now: until they have left, and until they are confirmed.
            self.requests.get(send).owed += bytes.len() as u64;
        }
        let path = match &self.lanes[lane].bond {
            None => Some(lane),
            Some(bond) => bond.live().find(|path| Some(path.rail as u64) == rail).map(|path| path.lane),
        };
        if let Some(path) = path {
            let transfer = self.transfers.add(send, path, Purpose::Put, bytes);
            let remote = Remote { address: range.address, key: range.key };
            self.lanes.enqueue(path, Op::Put { transfer, remote, target });
        } else {
            self.lanes.enqueue(lane, Op::Stream { send, kind: Kind::Substitute, target, bytes });
        }
        Ok(())
    }

    pub(crate) fn on_substitute(&mut self, lane: LaneId, id: u64, offset: u64, bytes: &[u8]) -> Result<(), Malformed> {
        match self.invited(lane, id) {
            Some(&mut Transfer { request, .. }) => self.store(lane, request, offset, bytes).map(drop),
            None => Ok(()),
        }
    }

    pub(crate) fn on_landed(&mut self, lane: LaneId, id: u64) {
        if self.invited(lane, id).is_some() {
            self.on_rdma_done(Token(id));
        }
    }

    pub(crate) fn on_rdma_done(&mut self, token: Token) {
        let Some(Transfer { request, lane, purpose, bytes, confirmed, .. }) = self.retire(TransferId(token.0)) else {
            return;
        };
        if confirmed {
            self.settle(request, bytes.len() as u64);
        }
        if purpose != Purpose::Put
            && let Some(base) = self.requests.get(request).buffer.contiguous()
        {
            valgrind::mark_written(base.wrapping_add(bytes.start), bytes.len());
        }
        match purpose {
            Purpose::Invited => self.invite_next(request, lane),
            Purpose::Put => self.lanes[lane].traffic.put.add(bytes.len()),
            Purpose::Get => {
                self.lanes[lane].traffic.got.add(bytes.len());
                self.settle(request, bytes.len() as u64);
            }
            Purpose::OneSided => self.lanes[lane].traffic.one_sided.add(bytes.len()),
        }
        self.pay(Debt { request, amount: bytes.len() as u64 });
    }

    /// Ends a transfer that the rail would not take, and marks its request.
    pub(crate) fn refuse_transfer(&mut self, id: TransferId) {
        if let Some(Transfer { request, bytes, .. }) = self.retire(id) {
            self.requests.get(request).report.outcome = Outcome::Cancelled;
            self.pay(Debt { request, amount: bytes.len() as u64 });
        }
    }

    pub(crate) fn abandon_transfers(&mut self, lanes: &[LaneId]) {
        for id in self.transfers.on_lanes(lanes) {
            self.retire(id);
        }
    }

    /// Ends the transfers of a path that has been closed. A receiver asks for its chunks again, on `heir`, and a
    /// window's operation goes back to its caller.
    pub(crate) fn redo_transfers(&mut self, dead: LaneId, heir: LaneId) {
        for id in self.transfers.on_lanes(&[dead]) {
            if self.transfers.get(id).is_some_and(|transfer| transfer.purpose == Purpose::OneSided) {
                self.refuse_transfer(id);
                continue;
            }
            let Transfer { request, purpose, bytes, .. } = self.retire(id).expect("it was just listed");
            if purpose == Purpose::Put {
                self.pay(Debt { request, amount: bytes.len() as u64 });
            } else {
                let transfer = self.transfers.add(request, heir, Purpose::Invited, bytes);
                self.lanes.enqueue(heir, Op::Invite { transfer });
            }
        }
    }
}
