//! Context ids. Each process picks its own for a new communicator, and tells the others.
//!
//! An id stands for two contexts, so that the library's traffic is out of reach of the program's wildcards. Ids count
//! upwards and skip live ones on wrap, so that a late message for a freed communicator meets no new one.

use std::sync::{Arc, Weak};

use railmpi_pml::{Context, ContextId, Engine};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Comm;
use crate::{Mpi, Result, ensure};

/// One process's number for a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable, Serialize, Deserialize)]
#[repr(transparent)]
pub(super) struct CommId(pub u32);

/// The id on which constructors with no parent exchange theirs.
pub(super) const BOOTSTRAP: CommId = CommId(0);
pub(super) const WORLD: CommId = CommId(1);
pub(super) const SELF: CommId = CommId(2);
const FIRST_FREE: u32 = 3;
/// Ids from here on tell the other members that a process has no free one.
const EXHAUSTED: u32 = 1 << 30;

/// Whose messages a context carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Program,
    Library,
}

impl CommId {
    #[inline(always)]
    pub fn context(self, owner: Owner) -> ContextId {
        ContextId(self.0 << 1 | owner as u32)
    }

    pub fn check(self) -> Result<()> {
        ensure!(
            self.0 < EXHAUSTED,
            Other,
            "a rank has as many communicators, windows and files as the provider's tag bits allow under the PML cm; \
             free some, or choose --mca pml ob1"
        );
        Ok(())
    }

    pub fn of(context: ContextId) -> (Self, Owner) {
        (Self(context.0 >> 1), if context.0 & 1 == 0 { Owner::Program } else { Owner::Library })
    }
}

pub(crate) struct Registry {
    next: u32,
    /// The contexts that exist from the start, since a peer may send before this process has asked for them.
    predefined: [[Context; 2]; FIRST_FREE as usize],
    live: FxHashMap<CommId, Weak<Comm>>,
}

fn open(engine: &mut Engine, id: CommId) -> [Context; 2] {
    [Owner::Program, Owner::Library].map(|owner| engine.open_context(id.context(owner)))
}

fn id_count(engine: &Engine) -> u32 {
    (engine.limits().contexts / 2).min(EXHAUSTED.into()) as u32
}

impl Registry {
    pub fn new(engine: &mut Engine) -> Self {
        Self {
            next: FIRST_FREE,
            predefined: [BOOTSTRAP, WORLD, SELF].map(|id| open(engine, id)),
            live: FxHashMap::default(),
        }
    }
}

/// An id and its contexts, which last until this is dropped.
pub(super) struct Reservation {
    pub mpi: Arc<Mpi>,
    pub id: CommId,
    pub contexts: [Context; 2],
}

impl Reservation {
    pub fn new(mpi: &Arc<Mpi>) -> Self {
        let (mut registry, mut engine) = (mpi.comms.lock(), mpi.engine());
        let end = id_count(&engine);
        let next = registry.next.min(end);
        let is_free =
            |id: &CommId| [Owner::Program, Owner::Library].iter().all(|it| !engine.has_context(id.context(*it)));
        let mut ids = (next..end).chain(FIRST_FREE..next).chain(EXHAUSTED..).map(CommId);
        let id = ids.find(is_free).expect("there is no end to them");
        registry.next = id.0 + 1;
        Self { mpi: Arc::clone(mpi), id, contexts: open(&mut engine, id) }
    }

    /// Has the next id be none below this one, as far as there are any.
    pub fn skip_to(mpi: &Mpi, id: CommId) {
        let next = &mut mpi.comms.lock().next;
        *next = id.0.max(*next);
    }

    pub fn predefined(mpi: &Arc<Mpi>, id: CommId) -> Self {
        Self { mpi: Arc::clone(mpi), id, contexts: mpi.comms.lock().predefined[id.0 as usize] }
    }

    pub fn register(&self, comm: &Arc<Comm>) {
        self.mpi.comms.lock().live.insert(self.id, Arc::downgrade(comm));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.id.0 >= FIRST_FREE {
            self.mpi.comms.lock().live.remove(&self.id);
            let mut engine = self.mpi.engine();
            self.contexts.into_iter().for_each(|context| engine.retire_context(context));
        }
    }
}

impl Mpi {
    pub(crate) fn all_comms(&self) -> Vec<Arc<Comm>> {
        self.comms.lock().live.values().filter_map(Weak::upgrade).collect()
    }

    /// The communicator that a context belongs to, unless it has been freed.
    pub(crate) fn comm_of(&self, context: ContextId) -> Option<(Arc<Comm>, Owner)> {
        let (id, owner) = CommId::of(context);
        Some((self.comms.lock().live.get(&id)?.upgrade()?, owner))
    }
}
