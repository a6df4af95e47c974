//! What deaths and a revocation do to a communicator.
//!
//! A dead member fails only what needs it, so a collective that it had served still succeeds. The first rank whose
//! collective does miss it raises an alarm, which *breaks* the collectives on all ranks for good. So does the passing of
//! a second, for ranks that no alarm reaches. A revocation is a graver alarm, which ends messages too.
//!
//! An alarm floods: each member passes it to those 1, 2, 4, ... places ahead, or to the next that can take it.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;
use railmpi_pml::{ANY, Alarm, Engine, Outcome, PeerId, Prospect, RECOVERY_SOURCE, Selector};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Comm, Owner, Side, TrafficClass};
use crate::{Class, Error, Group, Result, bail};

const BEREAVED: u8 = 1;
const BROKEN: u8 = 2;
const REVOKED: u8 = 4;

#[derive(Default)]
struct Record {
    /// How many of the engine's dead have been looked at, and the place among them of the first member.
    seen: usize,
    first: Option<usize>,
    /// The dead members, in the order in which they became known, and how many of them the program has acknowledged.
    failed: Vec<PeerId>,
    acknowledged: usize,
    /// Whether it serves a window or a file, whose messages all depend on each other.
    is_private: bool,
    /// The members that need no alarm up to this one.
    told: FxHashMap<PeerId, Alarm>,
    /// Those that have freed it.
    absent: FxHashSet<PeerId>,
}

#[derive(Default)]
pub(super) struct Health {
    flags: AtomicU8,
    /// It is locked before the engine.
    record: Mutex<Record>,
}

/// The members of both groups, numbered alike on all of them.
pub(super) struct Roll<'a> {
    pub sides: [Option<&'a Side>; 2],
    pub me: usize,
}

impl Roll<'_> {
    pub fn len(&self) -> usize {
        self.sides.iter().flatten().map(|side| side.group.size()).sum()
    }

    /// The side of a member, as its place in `sides`, and its rank there.
    pub fn locate(&self, member: usize) -> (usize, usize) {
        member.checked_sub(self.side(0).group.size()).map_or((0, member), |rank| (1, rank))
    }

    pub fn side(&self, place: usize) -> &Side {
        self.sides[place].expect("the member exists")
    }

    pub fn peer(&self, member: usize) -> PeerId {
        let (place, rank) = self.locate(member);
        self.side(place).group.peer(rank)
    }

    pub fn member_of(&self, peer: PeerId) -> Option<usize> {
        let second = || Some(self.side(0).group.size() + self.sides[1]?.group.rank_of(peer)?);
        self.side(0).group.rank_of(peer).or_else(second)
    }

    /// What a member calls the library's context.
    pub fn context_at(&self, member: usize) -> railmpi_pml::ContextId {
        let (place, rank) = self.locate(member);
        self.side(place).id_of(rank).context(Owner::Library)
    }
}

impl Comm {
    pub(super) fn roll(&self, engine: &Engine) -> Roll<'_> {
        let Some(near) = &self.near else { return Roll { sides: [Some(&self.peers), None], me: self.rank } };
        if engine.process(near.group.peer(0)) < engine.process(self.peers.group.peer(0)) {
            Roll { sides: [Some(near), Some(&self.peers)], me: self.rank }
        } else {
            Roll { sides: [Some(&self.peers), Some(near)], me: self.peer_count() + self.rank }
        }
    }

    /// Brings it up to date with what the engine knows.
    pub(crate) fn review(&self) {
        self.amend(|_| {});
    }

    fn amend<T>(&self, change: impl FnOnce(&mut Record) -> T) -> T {
        let (mut record, mut engine) = (self.health.record.lock(), self.mpi().engine());
        let roll = self.roll(&engine);
        for (place, &peer) in engine.dead().iter().enumerate().skip(record.seen) {
            if roll.member_of(peer).is_some() {
                record.first.get_or_insert(place);
                record.failed.push(peer);
            }
        }
        record.seen = engine.dead().len();
        let (output, alarm) = (change(&mut record), engine.alarm_in(self.context(Owner::Library)));
        // An error must not come before the death that `MPIX_Comm_get_failed` would then be asked for.
        let flags = match (alarm, record.first) {
            (Some(Alarm::Revoked), _) => REVOKED | BROKEN,
            (_, None) => return output,
            (None, Some(first)) if first >= engine.long_dead() => BEREAVED,
            _ => BEREAVED | BROKEN,
        };
        self.health.flags.store(flags, Release);
        if flags & REVOKED != 0 {
            self.fast_tags.store(0, Relaxed);
        }
        self.foretell(&mut engine, &record, flags);
        if let Some(alarm) = alarm.filter(|_| roll.sides.iter().flatten().all(|side| side.has_ids())) {
            self.flood(&mut engine, &mut record, &roll, alarm);
        }
        output
    }

    fn foretell(&self, engine: &mut Engine, record: &Record, flags: u8) {
        let ranks_in =
            |side: &Side| FxHashSet::from_iter(record.failed.iter().filter_map(|it| side.group.rank_of(*it)));
        let (far, near, is_revoked) = (ranks_in(&self.peers), ranks_in(self.local()), flags & REVOKED != 0);
        let is_doubtful = record.failed[record.acknowledged..].iter().any(|it| self.peers.group.rank_of(*it).is_some());
        let (dead, is_private) = (far.clone(), record.is_private);
        let of_program = move |wanted: Selector| match wanted.source {
            _ if is_revoked => Prospect::Void(Outcome::Revoked),
            _ if is_private => Prospect::Void(Outcome::Dead),
            ANY if is_doubtful => Prospect::Doubtful,
            source if dead.contains(&(source as usize)) => Prospect::Orphaned,
            _ => Prospect::Fine,
        };
        let of_library = move |wanted: Selector| match TrafficClass::of(wanted.source) {
            _ if wanted.source == RECOVERY_SOURCE => Prospect::Fine,
            _ if is_revoked => Prospect::Void(Outcome::Revoked),
            (class, _) if class.is_collective() && flags & BROKEN != 0 => Prospect::Void(Outcome::Dead),
            (class, rank) if if class == TrafficClass::NEAR { &near } else { &far }.contains(&rank) => {
                Prospect::Orphaned
            }
            _ => Prospect::Fine,
        };
        engine.set_forecast(self.context(Owner::Program), Box::new(of_program));
        engine.set_forecast(self.context(Owner::Library), Box::new(of_library));
    }

    fn flood(&self, engine: &mut Engine, record: &mut Record, roll: &Roll<'_>, alarm: Alarm) {
        let (len, context) = (roll.len(), self.context(Owner::Library));
        for step in (0..).map(|power| 1 << power).take_while(|step| *step < len) {
            let can_take = |member: &usize| {
                engine.departure_of(roll.peer(*member)).is_none() && !record.absent.contains(&roll.peer(*member))
            };
            let Some(member) = (step..len).map(|ahead| (roll.me + ahead) % len).find(can_take) else { return };
            if record.told.insert(roll.peer(member), alarm) < Some(alarm) {
                engine.send_alarm(context, (roll.peer(member), roll.context_at(member)), alarm);
            }
        }
    }

    pub(crate) fn note_absence(&self, peer: PeerId) {
        self.amend(|record| record.absent.insert(peer));
    }

    pub(super) fn make_private(&self) {
        self.amend(|record| record.is_private = true);
    }

    pub(crate) fn raise(&self, alarm: Alarm) {
        self.mpi().engine().raise_alarm(self.context(Owner::Library).id(), alarm);
        self.review();
    }

    /// Whether no member is known to be dead, and it is not revoked.
    #[inline(always)]
    pub(crate) fn is_healthy(&self) -> bool {
        self.health.flags.load(Acquire) == 0
    }

    #[inline(always)]
    pub(super) fn is_broken(&self) -> bool {
        self.health.flags.load(Acquire) & BROKEN != 0
    }

    /// Whether this process knows that it is revoked.
    #[inline(always)]
    pub fn is_revoked(&self) -> bool {
        self.health.flags.load(Acquire) & REVOKED != 0
    }

    #[inline(always)]
    pub(crate) fn require_health(&self) -> Result<()> {
        if self.is_healthy() { Ok(()) } else { Err(self.ailment()) }
    }

    pub(crate) fn refuse_if_revoked(&self) -> Result<()> {
        if self.is_revoked() { Err(self.ailment()) } else { Ok(()) }
    }

    /// What is wrong with one that is not healthy.
    #[cold]
    pub(crate) fn ailment(&self) -> Error {
        let first = self.health.record.lock().failed.first().copied();
        match first.filter(|_| !self.is_revoked()).map(|peer| (self.group().rank_of(peer), peer)) {
            Some((Some(rank), _)) => {
                Error::new(Class::ProcFailed, format_args!("rank {rank} of {} has died", self.label()))
            }
            Some(_) => Error::new(Class::ProcFailed, format_args!("a remote rank of {} has died", self.label())),
            None => Error::new(Class::Revoked, format_args!("{} has been revoked", self.label())),
        }
    }

    /// Makes all operations on it fail, here at once and on the other ranks soon, except agreeing and shrinking.
    pub fn revoke(&self) {
        self.raise(Alarm::Revoked);
        self.mpi().catch_up();
    }

    /// The members that this process knows to be dead, in the order in which it has learnt of them.
    pub fn failed(&self) -> Group {
        self.mpi().catch_up();
        self.amend(|record| record.failed.iter().copied().collect())
    }

    /// The first of those, which have been acknowledged.
    pub fn acknowledged(&self) -> Group {
        let record = self.health.record.lock();
        record.failed[..record.acknowledged].iter().copied().collect()
    }

    /// Acknowledges up to so many of [`Comm::failed`], and says how many are. Those no longer disturb a receive from any
    /// rank, or an agreement.
    pub fn acknowledge(&self, count: i32) -> Result<usize> {
        let Ok(count) = usize::try_from(count) else { bail!(Arg, "a number of {count} failures is negative") };
        Ok(self.amend(|record| {
            record.acknowledged = count.clamp(record.acknowledged, record.failed.len());
            record.acknowledged
        }))
    }
}
