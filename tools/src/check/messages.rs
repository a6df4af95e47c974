//! Pairs each receive with the note of its message.
//!
//! Messages with one source and tag are received in the order in which the receives were posted. So a receive that has
//! ended takes the oldest such note, once no earlier receive is open that might have taken that.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::State;
use super::notes::{Note, Origin, PartyId};
use super::signature::Signature;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sent {
    pub party: PartyId,
    /// The sender's rank there, and the tag.
    pub envelope: (i32, i32),
    pub signature: Signature,
    pub origin: Origin,
    /// The number to answer with, if the sender cares when it is matched.
    pub serial: Option<u64>,
    /// Whether the notes of its sender are in the order of its messages.
    pub is_ordered: bool,
}

/// A source and a tag, of which each may be any.
pub type Pattern = (Option<i32>, Option<i32>);

pub struct Receive {
    pub pattern: Pattern,
    pub signature: Option<Signature>,
    pub origin: Origin,
    /// What it has taken, once it has ended.
    pub envelope: Option<(i32, i32)>,
}

/// The notes of one envelope, oldest first.
#[derive(Default)]
struct Queue {
    sent: VecDeque<Sent>,
    /// So many of the first need no answer, which a flood must not have looked at again and again.
    answered: usize,
}

impl Queue {
    fn pop(&mut self) -> Option<Sent> {
        self.answered = self.answered.saturating_sub(1);
        self.sent.pop_front()
    }

    fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    /// The oldest sender that waits for an answer, and its number.
    fn next_answer(&mut self) -> Option<(u32, u64)> {
        self.sent.range_mut(self.answered..).find_map(|sent| {
            self.answered += 1;
            Some((sent.origin.rank, sent.serial.take()?))
        })
    }
}

#[derive(Default)]
struct Inbox {
    notes: BTreeMap<(i32, i32), Queue>,
    receives: BTreeMap<u64, Receive>,
    /// How many receives have each pattern, and how many have ended.
    patterns: FxHashMap<Pattern, usize>,
    ended: usize,
    is_blurred: bool,
}

#[derive(Default)]
pub struct Messages {
    inboxes: FxHashMap<PartyId, Inbox>,
    /// The numbers of our sends for which no receive is known.
    pub unmatched: FxHashSet<u64>,
    has_stopped: bool,
}

fn patterns_of((source, tag): (i32, i32)) -> [Pattern; 4] {
    [(Some(source), Some(tag)), (Some(source), None), (None, Some(tag)), (None, None)]
}

impl Inbox {
    fn queues(&mut self, pattern: Pattern) -> impl Iterator<Item = &mut Queue> {
        let (first, last) = match pattern {
            (Some(source), tag) => ((source, tag.unwrap_or(0)), (source, tag.unwrap_or(i32::MAX))),
            (None, _) => ((0, 0), (i32::MAX, i32::MAX)),
        };
        self.notes
            .range_mut(first..=last)
            .filter(move |(key, _)| patterns_of(**key).contains(&pattern))
            .map(|(_, queue)| queue)
    }

    fn remove(&mut self, serial: u64) -> Option<Receive> {
        let receive = self.receives.remove(&serial)?;
        self.ended -= usize::from(receive.envelope.is_some());
        match self.patterns.get_mut(&receive.pattern) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.patterns.remove(&receive.pattern),
        }
        Some(receive)
    }

    /// Takes out the receives that have ended and whose notes are known.
    fn pair(&mut self) -> Vec<(Receive, Sent)> {
        let (mut open, mut pairs, mut left) = (FxHashSet::default(), Vec::new(), self.ended);
        for (serial, receive) in &self.receives {
            if left == 0 {
                break;
            }
            let Some(envelope) = receive.envelope else {
                open.insert(receive.pattern);
                continue;
            };
            left -= 1;
            if !patterns_of(envelope).iter().any(|pattern| open.contains(pattern)) {
                pairs.extend(self.notes.get_mut(&envelope).and_then(Queue::pop).map(|sent| (*serial, sent)));
                if self.notes.get(&envelope).is_some_and(Queue::is_empty) {
                    self.notes.remove(&envelope);
                }
            }
        }
        pairs.into_iter().filter_map(|(serial, sent)| Some((self.remove(serial)?, sent))).collect()
    }
}

impl State {
    fn answer(&mut self, answers: impl IntoIterator<Item = (u32, u64)>) {
        answers.into_iter().for_each(|(to, serial)| self.post.send(to, &Note::Matched(serial)));
    }

    fn inbox(&mut self, party: PartyId) -> &mut Inbox {
        self.messages.inboxes.entry(party).or_default()
    }

    pub(super) fn message_announced(&mut self, mut sent: Sent) {
        let (party, has_stopped) = (sent.party, self.messages.has_stopped);
        let inbox = self.inbox(party);
        let is_awaited = patterns_of(sent.envelope).iter().any(|pattern| inbox.patterns.contains_key(pattern));
        let answer =
            sent.serial.take_if(|_| is_awaited || inbox.is_blurred || has_stopped).map(|it| (sent.origin.rank, it));
        if !inbox.is_blurred {
            inbox.notes.entry(sent.envelope).or_default().sent.push_back(sent);
        }
        self.answer(answer);
        self.compare_pairs(party);
    }

    pub(super) fn post_receive(&mut self, party: PartyId, receive: Receive) -> u64 {
        let serial = self.next_serial();
        let inbox = self.inbox(party);
        let answers: Vec<_> = inbox.queues(receive.pattern).filter_map(Queue::next_answer).collect();
        if !inbox.is_blurred {
            *inbox.patterns.entry(receive.pattern).or_default() += 1;
            inbox.receives.insert(serial, receive);
        }
        self.answer(answers);
        serial
    }

    /// One that has been cancelled has no envelope.
    pub(super) fn end_receive(&mut self, party: PartyId, serial: u64, envelope: Option<(i32, i32)>) {
        self.read_notes();
        let inbox = self.inbox(party);
        match inbox.receives.get_mut(&serial).filter(|_| envelope.is_some()) {
            Some(receive) => (receive.envelope, inbox.ended) = (envelope, inbox.ended + 1),
            None => _ = inbox.remove(serial),
        }
        self.compare_pairs(party);
    }

    fn compare_message(&mut self, receive: &Receive, sent: &Sent) {
        let Some(wanted) = receive.signature.as_ref().filter(|_| sent.is_ordered && self.only_thread.is_some()) else {
            return;
        };
        if !wanted.agrees_with(&sent.signature) || wanted.bytes < sent.signature.bytes {
            let sides =
                [(&sent.origin, format!("sends {}", sent.signature)), (&receive.origin, format!("takes {wanted}"))];
            self.report("a receive's type signature differs from its message's", &sides);
        }
    }

    fn compare_pairs(&mut self, party: PartyId) {
        for (receive, sent) in self.inbox(party).pair() {
            self.answer(sent.serial.map(|serial| (sent.origin.rank, serial)));
            self.compare_message(&receive, &sent);
        }
        let inbox = self.inbox(party);
        if inbox.notes.is_empty() && inbox.receives.is_empty() && !inbox.is_blurred {
            self.messages.inboxes.remove(&party);
        }
    }

    /// The job ends with an error. If that is a truncation, the oldest receive of its kind has met the oldest note.
    pub(super) fn explain_failed_receive(&mut self) {
        for mut inbox in std::mem::take(&mut self.messages.inboxes).into_values() {
            for receive in std::mem::take(&mut inbox.receives).into_values() {
                let mut queues: Vec<_> = inbox.queues(receive.pattern).filter(|queue| !queue.is_empty()).collect();
                match &mut queues[..] {
                    [] => {}
                    [only] => only.pop().into_iter().for_each(|sent| self.compare_message(&receive, &sent)),
                    _ => break,
                }
            }
        }
    }

    /// Whether a message has been sent that a receive or probe would accept.
    pub(super) fn has_message(&mut self, party: PartyId, pattern: Pattern) -> bool {
        self.messages
            .inboxes
            .get_mut(&party)
            .is_some_and(|inbox| inbox.is_blurred || inbox.queues(pattern).next().is_some())
    }

    fn answer_all(&mut self, party: PartyId) {
        let notes = self.inbox(party).notes.values_mut().flat_map(|queue| &mut queue.sent);
        let answers: Vec<_> = notes.filter_map(|sent| Some((sent.origin.rank, sent.serial.take()?))).collect();
        self.answer(answers);
    }

    /// Gives up on the messages of a communicator.
    pub(super) fn blur(&mut self, party: PartyId) {
        self.answer_all(party);
        *self.inbox(party) = Inbox { is_blurred: true, ..Inbox::default() };
    }

    /// No sender need wait for a receive any longer. What is left is reported as such.
    pub(super) fn stop_receiving(&mut self) {
        self.messages.has_stopped = true;
        self.messages.inboxes.keys().copied().collect::<Vec<_>>().into_iter().for_each(|party| self.answer_all(party));
    }

    pub(super) fn report_unreceived(&mut self, end: &Origin) {
        for inbox in std::mem::take(&mut self.messages.inboxes).into_values() {
            // A receive that is still open has been reported, and may have any of them.
            let is_taken = |sent: &&Sent| patterns_of(sent.envelope).iter().any(|it| inbox.patterns.contains_key(it));
            for sent in inbox.notes.values().flat_map(|queue| &queue.sent).filter(|sent| !is_taken(sent)) {
                let what = format!("sends {} with tag {}", sent.signature, sent.envelope.1);
                self.report("a message has never been received", &[(&sent.origin, what), (end, "comes first".into())]);
            }
        }
    }
}
