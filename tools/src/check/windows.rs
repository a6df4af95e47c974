//! Finds accesses to a window that conflict: those of one origin between two synchronizations, and those of all
//! origins between two fences. Their target compares them.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::State;
use super::buffers::{self, Guard, Use};
use super::notes::{Note, Origin, PartyId};
use crate::call::Call;

/// How many of the latest accesses of an epoch a new one is compared with.
const REMEMBERED: usize = 128;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Effect {
    Read,
    Write,
    Atomic,
}

#[derive(Serialize, Deserialize)]
pub struct Access {
    window: PartyId,
    /// The origin, unless all share the epoch, and the epoch's number.
    epoch: (Option<u32>, u64),
    effect: Effect,
    displacement: i64,
    /// Bytes from there on.
    runs: Vec<[isize; 2]>,
    origin: Origin,
}

#[derive(Default)]
struct Window {
    /// The bytes of a unit of displacement here, once this rank has made a call on the window.
    unit: Option<i64>,
    fences: u64,
    /// All other calls that synchronize, and how many locks and access epochs are open.
    others: u64,
    open: u64,
    guards: Vec<Guard>,
    /// The latest epochs for which this rank is the target, by the origin, or by the parity of the fence.
    seen: FxHashMap<(Option<u32>, u64), Vec<Access>>,
}

#[derive(Default)]
pub struct Windows(FxHashMap<PartyId, Window>);

impl Access {
    fn overlap(&self, other: &Self, unit: i64) -> Option<i64> {
        let placed = |access: &Self| {
            let base = access.displacement.wrapping_mul(unit);
            access.runs.iter().map(|run| run.map(|at| base.wrapping_add(at as i64))).collect::<Vec<_>>()
        };
        let (ours, theirs) = (placed(self), placed(other));
        let common = |[start, end]: &[i64; 2]| {
            theirs.iter().find(|[from, to]| from < end && start < to).map(|run| run[0].max(*start))
        };
        ours.iter().find_map(common)
    }
}

impl State {
    pub(super) fn before_window_call(&mut self, call: &Call, origin: &Origin) {
        let Some(party) = self.collectives.party(call, "win") else { return };
        let (id, target) = (party.id, call.rank("target_rank").and_then(|rank| party.comm.world_rank_of(rank.0)));
        let own = railmpi_mpi::Rank(party.comm.rank() as i32);
        let window = self.windows.0.entry(id).or_default();
        window.unit =
            window.unit.or_else(|| Some(call.library.window(call.word("win")?)?.memory_of(own).ok()?.2 as i64));
        match call.function.stem.strip_prefix("Win_") {
            Some("fence") => window.fences += 1,
            Some("lock" | "lock_all" | "start") => window.open += 1,
            Some("unlock" | "unlock_all" | "complete") => window.open = window.open.saturating_sub(1),
            Some(other) if other.starts_with("flush") || other == "free" => {}
            Some(_) => return,
            // A request may end such an access in the middle of an epoch.
            None => {
                return target
                    .filter(|_| call.word("request").is_none())
                    .map_or((), |target| self.announce(call, id, target, origin));
            }
        }
        // Each of these is taken to end all accesses of this rank, which errs towards silence.
        window.others += 1;
        std::mem::take(&mut window.guards).into_iter().for_each(|guard| self.release(guard, Some(origin)));
    }

    fn announce(&mut self, call: &Call, id: PartyId, target: u32, origin: &Origin) {
        let one = || {
            Some(crate::call::Data { address: 0, count: 1, ty: call.library.datatype(call.word("datatype")?)?.clone() })
        };
        let Some(data) = call.data(["", "target_count", "target_datatype"]).or_else(one) else { return };
        let effect = match call.function.stem {
            "Get" => Effect::Read,
            "Put" => Effect::Write,
            // It is an atomic read, which conflicts with no more than any other read does.
            _ if call.word("op").and_then(|op| call.library.op(op)) == Some(railmpi_datatype::Op::NoOp) => return,
            _ => Effect::Atomic,
        };
        let how = if effect == Effect::Read { Use::Write } else { Use::Read };
        let guard =
            call.data(["origin_addr", "origin_count", "origin_datatype"]).filter(|_| self.only_thread.is_some());
        let guard = guard.and_then(|data| self.guard(&data, how, origin));
        let window = self.windows.0.entry(id).or_default();
        window.guards.extend(guard);
        let epoch = if window.open == 0 { (None, window.fences) } else { (Some(self.rank), window.others) };
        let runs = buffers::runs(&data).into_iter().map(|run| run.map(|at| at as isize)).collect();
        let displacement = call.number("target_disp").unwrap_or(0);
        if self.only_thread.is_some() || epoch.0.is_none() {
            self.post.send(
                target,
                &Note::Access(Access { window: id, epoch, effect, displacement, runs, origin: origin.clone() }),
            );
        }
    }

    pub(super) fn access_announced(&mut self, access: Access) {
        let window = self.windows.0.entry(access.window).or_default();
        let seen = window.seen.entry((access.epoch.0, access.epoch.0.map_or(access.epoch.1 % 2, |_| 0))).or_default();
        seen.retain(|earlier| earlier.epoch == access.epoch);
        let is_rival = |earlier: &&Access| earlier.effect != access.effect || access.effect == Effect::Write;
        // Until the unit is known, only equal displacements can be compared.
        let unit = |earlier: &Access| window.unit.or((earlier.displacement == access.displacement).then_some(1));
        let conflict =
            seen.iter().filter(is_rival).find_map(|earlier| Some((earlier, earlier.overlap(&access, unit(earlier)?)?)));
        let side = |access: &Access, at| {
            let verb = ["reads", "writes", "updates"][access.effect as usize];
            let place = window.unit.map_or(format!("displacement {}", access.displacement), |_| format!("byte {at}"));
            (access.origin.clone(), format!("{verb} {place} of rank {}", self.rank))
        };
        let sides = conflict.map(|(earlier, at)| [side(earlier, at), side(&access, at)]);
        seen.drain(..seen.len().saturating_sub(REMEMBERED - 1));
        seen.push(access);
        if let Some([(one, first), (other, second)]) = sides {
            self.report("two accesses to a window conflict within an epoch", &[(&one, first), (&other, second)]);
        }
    }

    pub(super) fn forget_window(&mut self, id: PartyId) {
        self.windows.0.remove(&id);
    }
}
