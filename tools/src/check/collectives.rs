//! Compares the collective calls of each rank with those of the rank before it, and varying blocks with their senders'.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use railmpi_mpi::Comm;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use super::State;
use super::notes::{Note, Origin, PartyId};
use super::signature::Signature;
use super::stalls::{Blocker, Wait};
use crate::call::{Call, Data};

/// The other calls that all ranks of a communicator, window or file make in one order. So do those of files that have
/// `_all` or `_ordered` in their names.
const OTHERS: &str = "Comm_dup Comm_dup_with_info Comm_idup Comm_idup_with_info Comm_split Comm_split_type Comm_create \
    Cart_create Cart_sub Graph_create Dist_graph_create Dist_graph_create_adjacent Intercomm_create Comm_spawn \
    Comm_spawn_multiple Win_create Win_allocate Win_allocate_shared Win_create_dynamic Win_fence Win_free File_open \
    File_close File_set_view File_set_size File_preallocate File_set_atomicity File_seek_shared";
/// The names of the argument that says which ranks those are.
const SUBJECTS: [&str; 6] = ["comm", "comm_old", "local_comm", "intercomm", "win", "fh"];

/// A communicator, window or file whose processes are all of this job.
pub struct Party {
    pub id: PartyId,
    pub comm: Arc<Comm>,
    /// How many collective calls this rank has made on it.
    steps: u64,
}

/// A collective call, and for a block its sender.
pub type Key = (PartyId, u64, Option<u32>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    origin: Origin,
    root: Option<i64>,
    op: Option<String>,
    signature: Option<Signature>,
}

pub struct Collectives {
    /// By the first letter of the handle's kind, and its number.
    parties: FxHashMap<(u8, u32), Party>,
    /// How many have been made in each way, which their other ranks have counted alike.
    made: FxHashMap<u64, u64>,
    /// Ours and theirs, until both are known.
    parts: FxHashMap<Key, [Option<Part>; 2]>,
    world: u32,
}

/// A collective call of this rank.
pub struct Step {
    key: Key,
    before: u32,
    pub blocks: bool,
}

impl Step {
    pub fn wait(&self, blocker: Blocker) -> Wait {
        Wait::Collective { before: self.before, key: self.key, blocker }
    }
}

fn handle(call: &Call, place: usize) -> Option<(u8, u32)> {
    let param = &call.function.params[place];
    let kind = ["MPI_Comm", "MPI_File", "MPI_Win"].contains(&param.c_type).then(|| param.c_type.as_bytes()[4])?;
    Some((
        kind,
        call.library.id(if matches!(param.mode, "Out" | "Free") {
            call.handle_in(place, 0)?
        } else {
            call.words[place]
        }),
    ))
}

fn subject(call: &Call) -> Option<(u8, u32)> {
    let place = call.function.params.iter().position(|param| SUBJECTS.contains(&param.name) && param.mode != "Out")?;
    handle(call, place)
}

/// Names the members of both sides in a way that does not depend on the side, unless some are of another job.
fn membership(comm: &Comm) -> Option<u64> {
    let (world, hash) = (comm.mpi().world_group(), |ranks: Vec<i32>| FxBuildHasher.hash_one(ranks));
    let of = |group: &railmpi_mpi::Group| {
        let ranks = group.translate(&Vec::from_iter((0..group.size() as i32).map(railmpi_mpi::Rank)), &world).ok()?;
        ranks.into_iter().map(|rank| rank.map(|rank| rank.0)).collect::<Option<_>>().map(hash)
    };
    Some(of(comm.group())?.wrapping_add(comm.remote_group().map_or(Some(0), of)?))
}

impl Collectives {
    pub fn new(world: u32, comm: &Arc<Comm>) -> Self {
        let parties = [((b'C', world), Party { id: 0, comm: Arc::clone(comm), steps: 0 })].into_iter().collect();
        Self { parties, made: FxHashMap::default(), parts: FxHashMap::default(), world }
    }

    pub fn party(&self, call: &Call, name: &str) -> Option<&Party> {
        self.parties.get(&handle(call, call.function.place(name)?)?)
    }

    /// Whether this rank has made a collective call.
    pub fn has_reached(&self, (id, step, _): Key) -> bool {
        self.parties.values().find(|party| party.id == id).is_none_or(|party| party.steps > step)
    }

    /// Whether the rank before this one has yet to make a call that this one has made.
    pub fn is_ahead(&self, key: Key) -> bool {
        self.parts.get(&key).is_some_and(|[_, theirs]| theirs.is_none())
    }

    fn count(&mut self, way: impl Hash) -> PartyId {
        let way = FxBuildHasher.hash_one(way);
        FxBuildHasher.hash_one((way, *self.made.entry(way).and_modify(|count| *count += 1).or_default()))
    }
}

/// The blocks that a rank sends to others, and those that it expects of others.
fn blocks(call: &Call, kind: &str, comm: &Comm, root: usize) -> [Vec<(usize, Option<Data>)>; 2] {
    let (me, size) = (comm.rank(), comm.size());
    let in_place = |name| call.word(name).is_some_and(|address| call.library.is_in_place(address));
    let sent = |peer, place| {
        call.block(if in_place("sendbuf") { "recv" } else { "send" }, if in_place("sendbuf") { place } else { peer })
    };
    let (all, only) = (|| 0..size, |rank: usize, data| vec![(rank, data)]);
    let expected = || all().map(|peer| (peer, call.block("recv", peer))).collect();
    match kind {
        "gather" | "gatherv" => [only(root, sent(root, me)), if me == root { expected() } else { Vec::new() }],
        "scatter" | "scatterv" => {
            let taken = call.block(if in_place("recvbuf") { "send" } else { "recv" }, me);
            [all().filter(|_| me == root).map(|peer| (peer, call.block("send", peer))).collect(), only(root, taken)]
        }
        "allgather" | "allgatherv" | "alltoall" => {
            let before = (me + size - 1) % size;
            [only((me + 1) % size, sent(0, me)), only(before, call.block("recv", before))]
        }
        "alltoallv" | "alltoallw" => [all().map(|peer| (peer, sent(peer, peer))).collect(), expected()],
        _ => Default::default(),
    }
}

impl State {
    fn step(&mut self, subject: (u8, u32), part: Part) -> Option<Step> {
        let party = self.collectives.parties.get_mut(&subject).filter(|party| !party.comm.is_inter())?;
        let (key, comm) = ((party.id, party.steps, None), Arc::clone(&party.comm));
        party.steps += 1;
        let [before, after] =
            [comm.size() - 1, 1].map(|ahead| comm.world_rank_of(((comm.rank() + ahead) % comm.size()) as i32));
        self.post.send(after?, &Note::Part(key, part.clone()));
        self.compare(key, [Some(part), None]);
        Some(Step { key, before: before?, blocks: true })
    }

    pub(super) fn begin_collective(&mut self, call: &Call, origin: &Origin) -> Option<Step> {
        let (stem, subject) = (call.function.stem, subject(call)?);
        let is_of_file = stem.starts_with("File_")
            && (stem.contains("_all") || stem.contains("_ordered"))
            && !stem.ends_with("_end");
        (call.function.collective.is_some() || is_of_file || OTHERS.split(' ').any(|other| other == stem))
            .then_some(())?;
        let comm = Arc::clone(&self.collectives.parties.get(&subject)?.comm);
        // The library refuses such a call at once.
        let root = call.number("root").or(call.number("local_leader"));
        root.is_none_or(|root| (0..comm.size() as i64).contains(&root)).then_some(())?;

        let kind = call.function.collective.unwrap_or_default();
        let data = call
            .data(["", "count", "datatype"])
            .or(call.data(["", "recvcount", "datatype"]))
            .filter(|_| !kind.is_empty());
        let name = |op| {
            call.library.op(op).map_or("an operation of the program".into(), |op| format!("MPI_{op:?}").to_uppercase())
        };
        let part = |signature| Part { origin: origin.clone(), root, op: call.word("op").map(name), signature };
        let step = self.step(subject, part(data.as_ref().map(Signature::of)))?;
        let [sent, expected] = blocks(call, kind, &comm, root.unwrap_or(0) as usize);
        let key = |from: usize| (step.key.0, step.key.1, Some(from as u32));
        for (peer, data) in sent {
            self.post.send(
                comm.world_rank_of(peer as i32)?,
                &Note::Part(key(comm.rank()), part(data.as_ref().map(Signature::of))),
            );
        }
        for (peer, data) in expected {
            self.compare(key(peer), [Some(part(data.as_ref().map(Signature::of))), None]);
        }
        Some(Step { blocks: call.word("request").is_none() && !stem.ends_with("_begin"), ..step })
    }

    pub(super) fn begin_finalize(&mut self, origin: &Origin) -> Step {
        let part = Part { origin: origin.clone(), root: None, op: None, signature: None };
        self.step((b'C', self.collectives.world), part).expect("the world is a party")
    }

    /// Takes our part or theirs, and compares them once both are there.
    pub(super) fn compare(&mut self, key: Key, new: [Option<Part>; 2]) {
        let ([ours, theirs], [our_new, their_new]) = (self.collectives.parts.remove(&key).unwrap_or_default(), new);
        let (ours, theirs) = match [ours.or(our_new), theirs.or(their_new)] {
            [Some(ours), Some(theirs)] => (ours, theirs),
            known => return drop(self.collectives.parts.insert(key, known)),
        };
        let mut report = |mistake: &str, verbs: [&str; 2], detail: &dyn Fn(&Part) -> Option<String>| {
            let side = |part: &Part, verb| detail(part).map_or(String::new(), |detail| format!("{verb} {detail}"));
            self.report(mistake, &[(&theirs.origin, side(&theirs, verbs[0])), (&ours.origin, side(&ours, verbs[1]))]);
        };
        let is_call = key.2.is_none();
        if ours.origin.call.trim_end_matches("_c") != theirs.origin.call.trim_end_matches("_c") {
            report("the ranks make different collective calls, or make them in another order", [""; 2], &|_| None);
            self.end_job();
        } else if ours.root != theirs.root {
            report("the ranks of a collective differ in its root", ["has root"; 2], &|part| {
                Some(part.root?.to_string())
            });
            self.end_job();
        } else if is_call && ours.op != theirs.op {
            report("the ranks of a collective differ in its operation", ["has"; 2], &|part| part.op.clone());
        } else if ours.signature.as_ref().zip(theirs.signature.as_ref()).is_some_and(|(one, other)| !one.equals(other))
        {
            let verbs = if is_call { ["has"; 2] } else { ["sends", "expects"] };
            report("the ranks of a collective differ in a type signature", verbs, &|part| {
                Some(part.signature.as_ref()?.to_string())
            });
        }
    }

    /// Takes in the communicator, window or file that a call has made.
    pub(super) fn note_parties(&mut self, call: &Call, step: Option<&Step>) {
        let mut places = (0..call.function.params.len()).filter(|place| call.function.params[*place].mode == "Out");
        let Some((place, new)) = places.find_map(|place| Some((place, handle(call, place)?))) else { return };
        let parent = subject(call).and_then(|subject| self.collectives.parties.get(&subject));
        let own = call.handle_in(place, 0).filter(|_| new.0 == b'C').and_then(|handle| call.library.comm(handle));
        let Some(comm) = (if new.0 == b'C' { own } else { parent.map(|parent| &parent.comm) }).cloned() else { return };
        // The two sides of a bridge come from different communicators.
        let parent = parent.filter(|_| call.function.stem != "Intercomm_create").map(|parent| parent.id);
        let step = step.filter(|_| parent.is_some()).map(|step| step.key);
        let Some(members) =
            membership(&comm).filter(|_| !matches!(call.function.stem, "Comm_accept" | "Comm_connect" | "Comm_join"))
        else {
            return drop(self.collectives.parties.remove(&new));
        };
        let tag = call.number("tag").map(|tag| tag.to_string().into_bytes()).or_else(|| call.text("stringtag"));
        let id = match step {
            Some(step) => FxBuildHasher.hash_one((step, members)),
            None => self.collectives.count((parent, members, tag)),
        };
        self.collectives.parties.insert(new, Party { id, comm, steps: 0 });
    }

    /// The party that a call is about to free.
    pub(super) fn doomed_party(&self, call: &Call) -> Option<(u8, u32)> {
        handle(call, call.function.params.iter().position(|param| param.mode == "Free")?)
    }

    pub(super) fn forget_party(&mut self, handle: (u8, u32)) -> Option<Party> {
        self.collectives.parties.remove(&handle)
    }
}
