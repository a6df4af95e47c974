//! A communicator as the program knows it: with an error handler and attributes.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use railmpi_mpi::{Comm, Mpi, Result};

use super::attributes::{Attributes, Owner};
use super::codes;
use super::tools::events::Event;
use super::tools::registrations::raise;
use crate::abi::{Abi, CommKey};
use crate::handle::{Object, tabled};
use crate::handler::{Errhandler, HandlerSlot, Holder, Raising};

pub struct Communicator {
    comm: Arc<Comm>,
    handler: HandlerSlot,
    pub attributes: Attributes,
    /// Whether it descends from a group, and not from the world.
    pub of_session: bool,
}
tabled!(Communicator, 12);

pub type CommRef = &'static Object<Communicator>;
pub type NewComm = Arc<Object<Communicator>>;

impl Deref for Communicator {
    type Target = Arc<Comm>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Comm> {
        &self.comm
    }
}

impl Raising for Communicator {
    const HOLDER: Holder = Holder::Comm;

    fn handler(&self) -> &HandlerSlot {
        &self.handler
    }
}

impl Communicator {
    pub fn new(comm: Arc<Comm>) -> Self {
        Self { comm, handler: HandlerSlot::default(), attributes: Attributes::default(), of_session: false }
    }

    /// A communicator that was made from this one, and inherits its error handler.
    pub fn child(&self, comm: Arc<Comm>) -> NewComm {
        let handler = self.handler.lock().clone().into();
        Self { handler, of_session: self.of_session, ..Self::new(comm) }.into_object()
    }

    /// One that was made from a group, and so has no parent to inherit from.
    pub fn orphan(comm: Arc<Comm>, handler: Errhandler) -> NewComm {
        Self { handler: Some(handler).into(), of_session: true, ..Self::new(comm) }.into_object()
    }

    fn into_object(self) -> NewComm {
        let comm = Object::new(self);
        raise(Event::CommCreated, comm.handle(), comm.size() as i64);
        comm
    }

    pub fn maybe_child(&self, comm: Result<Option<Arc<Comm>>>) -> Result<Option<NewComm>> {
        Ok(comm?.map(|comm| self.child(comm)))
    }
}

impl Owner for Communicator {
    const HOLDER: Holder = Holder::Comm;

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn predefined<A: Abi>(&self, key: i32) -> Option<Option<usize>> {
        A::decode_comm_key(key).map(|key| attribute::<A>(self.mpi(), key))
    }
}

/// The address of a predefined attribute's int, if it has a value.
fn attribute<A: Abi>(mpi: &Mpi, key: CommKey) -> Option<usize> {
    static VALUES: [AtomicI32; 8] = [const { AtomicI32::new(0) }; 8];
    let value = match key {
        CommKey::TagUb => mpi.highest_tag(),
        CommKey::Ft => mpi.tolerates_faults().into(),
        CommKey::Io => A::ANY_SOURCE,
        CommKey::Host => A::PROC_NULL,
        CommKey::WtimeIsGlobal => 0,
        CommKey::Appnum => mpi.job().appnum? as i32,
        CommKey::UniverseSize => mpi.job().universe? as i32,
        CommKey::Lastusedcode => return Some(codes::last_used::<A>().as_ptr().expose_provenance()),
    };
    VALUES[key as usize].store(value, Relaxed);
    Some(VALUES[key as usize].as_ptr().expose_provenance())
}
