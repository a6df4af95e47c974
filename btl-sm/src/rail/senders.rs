//! Who sends to this process, and which of them have a ring of their own.

#![deny(unsafe_code)]

use railmpi_btl_api::{Error, Event};

use super::{Inbox, Sender, SharedMemoryRail};
use crate::address::Address;
use crate::lobby::RINGS;
use crate::outbox::{LEAVE, Outbox, RECALL, RETURN, SWITCH};
use crate::ring::Label;
use crate::segment::MAX_SENDERS;

impl SharedMemoryRail {
    /// Who is in a seat. A process that has no endpoint gets one, and is announced.
    pub(super) fn sender_in(&mut self, seat: u16) -> Sender {
        let index = usize::from(seat);
        self.senders.resize(self.senders.len().max(index + 1), Sender::Stranger);
        if self.senders[index] == Sender::Stranger {
            let address = Address::from_words(self.segment.lobby.seat(seat).address());
            self.senders[index] = Sender::Known(self.peers.endpoint_of(address.owner()).unwrap_or_else(|| {
                let endpoint = self.peers.accept(address);
                self.events.push_back(Event::Accepted(endpoint, address.owner()));
                endpoint
            }));
        }
        self.senders[index]
    }

    /// Deals with a frame that is not simply data from a known sender.
    #[cold]
    pub(super) fn handle_unusual(&mut self, label: Label) {
        let seat = label.sender % MAX_SENDERS as u16;
        let leaves = label.sender & LEAVE != 0;
        let sender = match self.senders.get(usize::from(seat)) {
            None | Some(Sender::Stranger) if leaves => Sender::Stranger,
            _ => self.sender_in(seat),
        };
        if label.sender == seat && sender != Sender::Shunned {
            return;
        }
        self.inboxes[self.current].consumer.take(label);
        let index = label.head[0] as usize;
        let place = self.inboxes.iter().position(|inbox| inbox.index == index);
        if leaves {
            self.unseat(seat, sender);
        } else if label.sender & SWITCH != 0 && index < RINGS && place.is_none() {
            self.inboxes.push(Inbox::new(&self.segment, index, Some(seat)));
        } else if let Some(place) =
            place.filter(|&place| label.sender & RETURN != 0 && self.inboxes[place].seat == Some(seat))
        {
            self.free_ring(place);
        } else if let (RECALL, Sender::Known(owner)) = (label.sender & RECALL, sender) {
            self.peers.mapped(owner).into_iter().for_each(Outbox::return_ring);
        }
    }

    /// If a busy sender has found no ring, asks for those that have been idle since the last review.
    #[cold]
    pub(super) fn review_rings(&mut self) {
        if !self.segment.lobby.take_demand_for_rings() {
            return;
        }
        for inbox in &mut self.inboxes {
            let delivered = inbox.consumer.delivered();
            let is_idle = inbox.reviewed.replace(delivered) == Some(delivered);
            inbox.recalled &= is_idle;
            if is_idle
                && !inbox.recalled
                && let Some(&Sender::Known(sender)) = inbox.seat.and_then(|seat| self.senders.get(usize::from(seat)))
                && let Ok(outbox) = self.peers.outbox(sender)
            {
                inbox.recalled = outbox.recall_ring();
            }
        }
    }

    pub(super) fn free_ring(&mut self, place: usize) {
        self.release_current();
        self.segment.lobby.return_ring(self.inboxes.swap_remove(place).index);
        self.current = 0;
    }

    fn unseat(&mut self, seat: u16, sender: Sender) {
        if self.current != 0 {
            self.free_ring(self.current);
        }
        if let Sender::Known(endpoint) = sender {
            self.peers.fail(endpoint, Error::new("the peer has closed its shared-memory connection"));
        }
        if let Some(entry) = self.senders.get_mut(usize::from(seat)) {
            *entry = Sender::Stranger;
        }
        self.segment.lobby.seat(seat).vacate();
    }
}

#[cfg(test)]
mod tests {
    use railmpi_btl_api::{Btl, Header, Pace, Process, Scope, Sent, Settings, Setup};

    use super::*;

    #[test]
    fn the_rings_go_to_the_senders_that_are_busy_now() {
        const OWN: usize = RINGS - 1;
        let process = |rank| Process { job: 1, rank };
        let open =
            |rank| SharedMemoryRail::open(&Setup::new(process(rank), &Settings::default(), Scope::Host)).unwrap();
        let mut receiver = open(0);
        let mut senders: Vec<_> = (1..=2 * OWN as u32).map(open).collect();
        let endpoints: Vec<_> =
            senders.iter_mut().map(|it| it.connect(process(0), receiver.address()).unwrap()).collect();
        let (mut sent, mut received) = ([0; 2 * OWN], [0; 2 * OWN]);
        for busy in [0..OWN, OWN..2 * OWN, 4..OWN + 4] {
            for _ in 0..400 {
                for index in busy.clone() {
                    let head = Header(index as u64, sent[index]);
                    assert_eq!(senders[index].send(endpoints[index], head, &[], Pace::Now), Sent::Done);
                    sent[index] += 1;
                }
                for _ in 0..200 {
                    if let Some(Event::Frame(frame)) = receiver.poll() {
                        assert_eq!(frame.head.1, received[frame.head.0 as usize], "a frame has overtaken another");
                        received[frame.head.0 as usize] += 1;
                    }
                }
                senders.iter_mut().for_each(|sender| _ = sender.poll());
            }
            let mut seats: Vec<_> = receiver.inboxes.iter().filter_map(|inbox| inbox.seat).collect();
            seats.sort_unstable();
            let rank_in = |seat| Address::from_words(receiver.segment.lobby.seat(seat).address()).owner().rank as usize;
            assert_eq!(seats.into_iter().map(|seat| rank_in(seat) - 1).collect::<Vec<_>>(), Vec::from_iter(busy));
            assert_eq!(sent, received);
        }
    }
}
