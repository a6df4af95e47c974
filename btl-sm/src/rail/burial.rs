//! What a sender that has died may leave behind: a ring of its own, or a claim on the shared ring that it never filled.

#![deny(unsafe_code)]

use railmpi_btl_api::{Error, Process};

use super::{Sender, SharedMemoryRail};
use crate::address::Address;
use crate::ring::Claim;

impl SharedMemoryRail {
    pub(super) fn bury_sender(&mut self, process: Process) {
        let lobby = &self.segment.lobby;
        let is_its = |seat: &u16| Address::from_words(lobby.seat(*seat).address()).owner() == process;
        for seat in Vec::from_iter(lobby.seats_in_use().filter(is_its)) {
            self.senders.resize(self.senders.len().max(usize::from(seat) + 1), Sender::Stranger);
            self.senders[usize::from(seat)] = Sender::Shunned;
            self.unsettled.push(seat);
            if let Some(place) = self.inboxes.iter().position(|inbox| inbox.seat == Some(seat)) {
                while let Some(label) = self.inboxes[place].consumer.peek() {
                    self.inboxes[place].consumer.take(label);
                }
                self.release_current();
                self.current = place;
                self.free_ring(place);
            }
        }
        self.settle_claims();
    }

    /// Fills the slots that dead senders have claimed. One that a living sender has also tried for must wait until that
    /// one has filled it or has moved on.
    #[cold]
    pub(super) fn settle_claims(&mut self) {
        let (lobby, dead) = (&self.segment.lobby, std::mem::take(&mut self.unsettled));
        for &seat in &dead {
            let noted = Claim::noted_in(&lobby.seat(seat).intent);
            // Asked before the rivals are read, so that the winner's note is among them, and after, in case it has moved on.
            let Some(claim) = noted.filter(|claim| self.inboxes[0].consumer.awaits(*claim)) else { continue };
            let intents =
                lobby.seats_in_use().filter_map(|other| Some((other, Claim::noted_in(&lobby.seat(other).intent)?)));
            let rivals = Vec::from_iter(intents.filter(|(other, its)| *other != seat && its.slot == claim.slot));
            if !self.inboxes[0].consumer.awaits(claim) {
                continue;
            } else if rivals.iter().any(|(other, _)| !dead.contains(other)) {
                self.unsettled.push(seat);
            } else if rivals.iter().all(|(_, its)| *its == claim) {
                self.inboxes[0].consumer.fill(claim, seat);
            } else {
                self.peers
                    .fail_all(&Error::new("two senders have died while they claimed one place in its shared memory"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use railmpi_btl_api::{Btl, Event, Header, Pace, Scope, Sent, Settings, Setup};

    use super::*;

    #[test]
    fn frames_behind_one_whose_sender_has_died_halfway_are_delivered() {
        let process = |rank| Process { job: 1, rank };
        let open =
            |rank| SharedMemoryRail::open(&Setup::new(process(rank), &Settings::default(), Scope::Host)).unwrap();
        for len in [0, 40, 41, 30_000] {
            let [mut receiver, mut victim, mut survivor] = [0, 1, 2].map(open);
            let [from_victim, from_survivor] =
                [&mut victim, &mut survivor].map(|it| it.connect(process(0), receiver.address()).unwrap());
            let die =
                || victim.send_packed(from_victim, Header(0, 0), len, &mut |_| std::panic::resume_unwind(Box::new(())));
            assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(die)).is_err());
            assert_eq!(survivor.send(from_survivor, Header(7, 7), &[9; 100], Pace::Now), Sent::Done);
            assert!((0..10).all(|_| receiver.poll().is_none()));
            receiver.bury(process(1));
            assert!(matches!(receiver.poll(), Some(Event::Accepted(_, sender)) if sender == process(2)));
            assert!(
                matches!(receiver.poll(), Some(Event::Frame(it)) if it.head == Header(7, 7) && it.body == [9; 100])
            );
        }
    }
}
