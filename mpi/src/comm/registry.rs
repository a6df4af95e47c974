//! Context ids. Each process picks its own for a new communicator, and tells the others.
//!
//! An id stands for two contexts, so that the library's traffic is out of reach of the program's wildcards. Ids count
//! upwards and skip live ones on wrap, so that a late message for a freed communicator meets no new one.

use std::sync::{Arc, Weak};

use railmpi_pml::{Context, Engine};
use rustc_hash::FxHashMap;

use super::Comm;
use crate::Mpi;

/// The id on which constructors with no parent exchange theirs.
pub(super) const BOOTSTRAP: u32 = 0;
pub(super) const WORLD: u32 = 1;
pub(super) const SELF: u32 = 2;
const FIRST_FREE: u32 = 3;
const IDS: u32 = 1 << 31;

/// Whose messages a context carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    Program,
    Library,
}

impl Traffic {
    #[inline(always)]
    pub(super) fn context_number(self, id: u32) -> u32 {
        id << 1 | self as u32
    }
}

pub(crate) struct Registry {
    next: u32,
    /// The contexts that exist from the start, since a peer may send before this process has asked for them.
    predefined: [[Context; 2]; FIRST_FREE as usize],
    live: FxHashMap<u32, Weak<Comm>>,
}

fn open(engine: &mut Engine, id: u32) -> [Context; 2] {
    [Traffic::Program, Traffic::Library].map(|traffic| engine.open_context(traffic.context_number(id)))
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
    pub id: u32,
    pub contexts: [Context; 2],
}

impl Reservation {
    pub fn new(mpi: &Arc<Mpi>) -> Self {
        let (mut registry, mut engine) = (mpi.comms.lock(), mpi.engine());
        loop {
            let id = registry.next;
            registry.next = if id + 1 == IDS { FIRST_FREE } else { id + 1 };
            if [Traffic::Program, Traffic::Library]
                .iter()
                .all(|traffic| !engine.has_context(traffic.context_number(id)))
            {
                return Self { mpi: Arc::clone(mpi), id, contexts: open(&mut engine, id) };
            }
        }
    }

    pub fn predefined(mpi: &Arc<Mpi>, id: u32) -> Self {
        Self { mpi: Arc::clone(mpi), id, contexts: mpi.comms.lock().predefined[id as usize] }
    }

    pub fn register(&self, comm: &Arc<Comm>) {
        self.mpi.comms.lock().live.insert(self.id, Arc::downgrade(comm));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.id >= FIRST_FREE {
            self.mpi.comms.lock().live.remove(&self.id);
            let mut engine = self.mpi.engine();
            self.contexts.into_iter().for_each(|context| engine.retire_context(context));
        }
    }
}

impl Mpi {
    /// The communicator that a context belongs to, unless it has been freed.
    pub(crate) fn comm_of(&self, context: u32) -> Option<(Arc<Comm>, Traffic)> {
        let comm = self.comms.lock().live.get(&(context >> 1))?.upgrade()?;
        Some((comm, if context & 1 == 0 { Traffic::Program } else { Traffic::Library }))
    }
}
