//! The agreement that deaths cannot split.
//!
//! The members form a tree, in which an orphan reports to its nearest living ancestor, or else to the root: the lowest
//! living member. Votes are gathered up it. The root then sends three stages down, each once its whole tree has reached
//! the one before. So before anybody returns an answer everybody holds it, and a new root can only propose the same.
//!
//! Nothing is remembered of what has happened, only of how things stand: after every note and every death a member looks
//! anew at who its parent and children are, and tells each what it has not been told.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use railmpi_pml::{Departure, Envelope, Message, Mode, RECOVERY_SOURCE, Selector};
use serde::{Deserialize, Serialize};

use super::health::Roll;
use super::registry::CommId;
use super::{Comm, Owner};
use crate::Request;
use crate::driver::Signal;
use crate::owned::Owned;

const FAN_OUT: usize = 8;

/// What some members have contributed. Members are numbered as in their [`Roll`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Votes {
    /// Of each side.
    pub flags: [i32; 2],
    /// Those that any knows to be dead, and those whose death all have acknowledged.
    pub dead: BTreeSet<usize>,
    pub acknowledged: BTreeSet<usize>,
    /// What each has picked for a shrunk communicator.
    pub ids: BTreeMap<usize, CommId>,
}

impl Votes {
    fn merge(&mut self, mut other: Self) {
        self.flags = [0, 1].map(|side| self.flags[side] & other.flags[side]);
        self.dead.append(&mut other.dead);
        self.acknowledged.retain(|member| other.acknowledged.contains(member));
        self.ids.append(&mut other.ids);
    }

    fn are_of(&self, members: usize) -> bool {
        self.dead.last().max(self.ids.keys().next_back()).is_none_or(|highest| *highest < members)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Stage {
    Gathered,
    /// By this root. A later root is a higher member.
    Proposed(usize),
    Committed,
    /// All have their answer.
    Over,
}

#[derive(Serialize, Deserialize)]
enum Note {
    /// The sender's whole subtree has come so far. The first to each parent has the votes.
    Report { from: usize, reached: Stage, votes: Option<Votes> },
    /// A proposal has them too.
    Order { stage: Stage, votes: Option<Votes> },
}

/// The tree, as one member sees it.
struct Tree {
    members: usize,
    gone: BTreeSet<usize>,
    root: usize,
}

impl Tree {
    fn new(members: usize, gone: BTreeSet<usize>) -> Self {
        Self { root: (0..).find(|member| !gone.contains(member)).expect("some member lives"), members, gone }
    }

    fn parent(&self, member: usize) -> Option<usize> {
        let mut ancestors = std::iter::successors(Some(member), |child| Some(child.checked_sub(1)? / FAN_OUT)).skip(1);
        ancestors.find(|it| !self.gone.contains(it)).or(Some(self.root)).filter(|_| member != self.root)
    }

    fn children(&self, parent: usize) -> Vec<usize> {
        let below = |member: usize| member * FAN_OUT + 1..self.members.min((member + 1) * FAN_OUT + 1);
        let heads = std::iter::once(parent).chain(self.gone.iter().copied());
        heads.flat_map(below).filter(|it| !self.gone.contains(it) && self.parent(*it) == Some(parent)).collect()
    }
}

/// One member's part.
struct Standing {
    me: usize,
    stage: Stage,
    /// Those gathered so far, and from the first proposal on, its.
    votes: Votes,
    /// For each that has reported, how far it has come and what it has been told.
    below: BTreeMap<usize, (Stage, Stage)>,
    /// The last report, and where it has gone.
    reported: Option<(usize, Stage)>,
}

impl Standing {
    fn hear(&mut self, note: Note, members: usize) {
        let (Note::Report { votes, .. } | Note::Order { votes, .. }) = &note;
        if votes.as_ref().is_some_and(|votes| !votes.are_of(members)) {
            return;
        }
        match note {
            Note::Report { from, reached, votes } => {
                let (known, _) = self.below.entry(from).or_insert((reached, Stage::Gathered));
                *known = reached.max(*known);
                votes.into_iter().filter(|_| self.stage == Stage::Gathered).for_each(|votes| self.votes.merge(votes));
            }
            Note::Order { stage, votes } if stage > self.stage => {
                self.stage = stage;
                votes.into_iter().for_each(|votes| self.votes = votes);
            }
            Note::Order { .. } => {}
        }
    }

    /// Goes as far as it can, and gives the notes to send.
    fn advance(&mut self, tree: &Tree) -> Vec<(usize, Note)> {
        let (children, parent, mut notes) = (tree.children(self.me), tree.parent(self.me), Vec::new());
        let slowest = children.iter().map(|child| self.below.get(child).map(|(reached, _)| *reached)).min();
        let slowest = slowest.unwrap_or(Some(Stage::Over));
        while let (None, Some(slowest)) = (parent, slowest) {
            self.stage = match self.stage {
                stage if stage < Stage::Proposed(self.me) => Stage::Proposed(self.me),
                Stage::Proposed(_) if slowest >= self.stage => Stage::Committed,
                Stage::Committed if slowest >= self.stage => Stage::Over,
                _ => break,
            };
        }
        for child in children {
            if let Some((_, told)) =
                self.below.get_mut(&child).filter(|(reached, told)| self.stage > *reached.max(told))
            {
                *told = self.stage;
                let votes = matches!(self.stage, Stage::Proposed(_)).then(|| self.votes.clone());
                notes.push((child, Note::Order { stage: self.stage, votes }));
            }
        }
        let report = parent.zip(slowest.map(|slowest| slowest.min(self.stage))).filter(|_| self.stage != Stage::Over);
        if let Some((parent, reached)) = report.filter(|_| report != self.reported) {
            let is_first = std::mem::replace(&mut self.reported, report).is_none_or(|(last, _)| last != parent);
            notes.push((parent, Note::Report { from: self.me, reached, votes: is_first.then(|| self.votes.clone()) }));
        }
        notes
    }
}

impl Comm {
    /// Agrees on the votes of all living members, and puts them into `answer`. It then goes on, for the sake of members
    /// that a death has kept from hearing it.
    pub(super) async fn reach_agreement(self: Arc<Self>, tag: i32, votes: Votes, answer: Arc<Signal<Option<Votes>>>) {
        let (mpi, roll) = (self.mpi(), self.roll(&self.mpi().engine()));
        let mut standing =
            Standing { me: roll.me, stage: Stage::Gathered, votes, below: BTreeMap::new(), reported: None };
        let (duty, mut departures, mut has_answered) = (mpi.agreements.begin(), mpi.engine().departures(), false);
        let (mut tree, at_first) = (Tree::new(roll.len(), self.gone_members(&roll, &mut standing)), departures);
        loop {
            standing.advance(&tree).into_iter().for_each(|(to, note)| self.send_note(&roll, to, tag, &note));
            if standing.stage >= Stage::Committed && !std::mem::replace(&mut has_answered, true) {
                standing.votes.dead.iter().for_each(|member| mpi.engine().bury(roll.peer(*member)));
                answer.update(|answer| *answer = Some(standing.votes.clone()));
            }
            // A death in the last stage may leave it waiting for good, with nobody who needs it.
            if standing.stage == Stage::Over || has_answered && departures != at_first {
                mpi.agreements.end(duty);
            }
            if standing.stage == Stage::Over {
                let waker = poll_fn(|task| Poll::Ready(task.waker().clone())).await;
                return mpi.engine().forget_waker(&waker);
            }
            let Some(message) = self.next_note(tag, &mut departures).await else {
                tree = Tree::new(roll.len(), self.gone_members(&roll, &mut standing));
                continue;
            };
            let (room, start) = (vec![0; message.summary().len], |room| mpi.driver.recv_message(message, room));
            let receiving = Owned::start(mpi, room, |room| Ok(Request::Message(start(room))));
            let (status, bytes) = receiving.expect("it always starts").await;
            let note = postcard::from_bytes(&bytes).ok().filter(|_| status.error.is_none());
            note.into_iter().for_each(|note| standing.hear(note, roll.len()));
        }
    }

    /// Those that the tree must do without. The dead among them join the votes, while those are being gathered.
    fn gone_members(&self, roll: &Roll<'_>, standing: &mut Standing) -> BTreeSet<usize> {
        let gone =
            Vec::from_iter(self.mpi().engine().gone().filter_map(|(peer, how)| Some((roll.member_of(peer)?, how))));
        let dead = gone.iter().filter(|(_, how)| *how == Departure::Died && standing.stage == Stage::Gathered);
        standing.votes.dead.extend(dead.map(|(member, _)| member));
        gone.into_iter().map(|(member, _)| member).filter(|member| *member != roll.me).collect()
    }

    /// A member that cannot be reached is about to be known as gone.
    fn send_note(&self, roll: &Roll<'_>, to: usize, tag: i32, note: &Note) {
        let (mpi, bytes) = (self.mpi(), postcard::to_allocvec(note).expect("a vector takes any length"));
        let address = (roll.peer(to), Envelope { context: roll.context_at(to), source: RECOVERY_SOURCE, tag });
        let send = |bytes| Ok(mpi.driver.send(self.context(Owner::Library), address, bytes, Mode::NONBLOCKING)?.into());
        _ = Owned::start(mpi, bytes, send);
    }

    /// Waits for a note, or else until the number of departures has changed.
    fn next_note(&self, tag: i32, departures: &mut usize) -> impl Future<Output = Option<Message>> {
        poll_fn(move |task| {
            let mut engine = self.mpi().engine();
            if std::mem::replace(departures, engine.departures()) != *departures {
                return Poll::Ready(None);
            }
            engine.wake_on_notice(task.waker());
            drop(engine);
            let wanted = Selector { source: RECOVERY_SOURCE, tag };
            self.mpi().driver.poll_claim(self.context(Owner::Library), wanted, task).map(Some)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_living_member_is_the_child_of_its_parent_and_of_no_other() {
        let tree = Tree::new(100, BTreeSet::from([0, 1, 3, 9, 25, 99]));
        let mut all = Vec::from_iter((0..100).filter(|it| !tree.gone.contains(it)).flat_map(|it| tree.children(it)));
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter((3..100).filter(|member| !tree.gone.contains(member))));
        assert_eq!([2, 73, 17].map(|member| tree.parent(member)), [None, Some(2), Some(2)]);
    }
}
