//! One chunk that moves by RDMA, from its registration to its completion.

use railmpi_btl_api::{self as btl, Access, Posted, Region, Remote, Token};
use slab::Slab;

use crate::engine::State;
use crate::lane::{Debt, LaneId, Op};
use crate::pump::Attempt;
use crate::wire::{Kind, Malformed, Range};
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
        self.slab.insert(Transfer { id, request, lane, purpose, bytes, region: None });
        id
    }

    fn index(id: TransferId) -> usize {
        id.0 as usize & ((1 << Self::INDEX_BITS) - 1)
    }

    fn get(&mut self, id: TransferId) -> Option<&mut Transfer> {
        self.slab.get_mut(Self::index(id)).filter(|transfer| transfer.id == id)
    }

    fn invited(&mut self, lane: LaneId, id: u64) -> Option<&mut Transfer> {
        self.get(TransferId(id)).filter(|transfer| transfer.lane == lane && transfer.purpose == Purpose::Invited)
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
        Attempt::Next(Op::Control { head: Kind::Invite.header(0, send), range, debt: None })
    }

    pub(crate) fn attempt_put(&mut self, id: TransferId, remote: Remote, target: u64) -> Attempt {
        let posted = self.pin(id, Access::Read, remote).and_then(|(rail, transfer)| {
            // SAFETY: the bytes are pinned until the completion.
            Some(unsafe { self.rails[rail].btl.rdma()?.put(transfer, Some(Kind::Landed.header(0, target))) })
        });
        match posted.unwrap_or(Posted::Refused) {
            Posted::Started => Attempt::Finished,
            Posted::Full | Posted::Down => Attempt::Stalled(Op::Put { transfer: id, remote, target }),
            Posted::Refused => {
                self.state.retire(id).map_or(Attempt::Finished, |Transfer { request, bytes, .. }| {
                    Attempt::Next(Op::Stream { send: request, kind: Kind::Substitute, target, bytes })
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
            self.lanes
                .enqueue(lane, super::pull(receive, &request.bulk.offer, std::mem::take(&mut request.bulk.unasked)));
        }
        Attempt::Next(super::pull(receive, &request.bulk.offer, bytes))
    }

    pub(crate) fn on_invite(&mut self, lane: LaneId, send: RequestId, range: &Range) -> Result<(), Malformed> {
        if let Some(bytes) = self.asked_for(lane, send, range)? {
            let transfer = self.transfers.add(send, lane, Purpose::Put, bytes);
            let remote = Remote { address: range.address, key: range.key };
            self.lanes.enqueue(lane, Op::Put { transfer, remote, target: range.target });
        }
        Ok(())
    }

    pub(crate) fn on_substitute(&mut self, lane: LaneId, id: u64, offset: u64, bytes: &[u8]) -> Result<(), Malformed> {
        match self.transfers.invited(lane, id) {
            Some(&mut Transfer { request, .. }) => self.store(lane, request, offset, bytes).map(drop),
            None => Ok(()),
        }
    }

    pub(crate) fn on_landed(&mut self, lane: LaneId, id: u64) {
        if self.transfers.invited(lane, id).is_some() {
            self.on_rdma_done(Token(id));
        }
    }

    pub(crate) fn on_rdma_done(&mut self, token: Token) {
        let Some(Transfer { request, lane, purpose, bytes, .. }) = self.retire(TransferId(token.0)) else { return };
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
        let stranded = self.transfers.slab.iter().filter(|(_, transfer)| lanes.contains(&transfer.lane));
        for id in stranded.map(|(_, transfer)| transfer.id).collect::<Vec<_>>() {
            self.retire(id);
        }
    }
}
