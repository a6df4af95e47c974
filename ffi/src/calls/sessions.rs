//! Sessions, and their process sets.

use std::sync::Arc;

use railmpi_mpi::{Class, Group, Info, Mpi, Result, SendBuffer, bail};

use super::infos::LEVEL_NAMES;
use crate::abi::{Abi, ThreadLevel};
use crate::handle::{Object, tabled};
use crate::handler::{Errhandler, Failure, HandlerSlot, Holder, Raising, Subject, check_suits};
use crate::kind::pointers::Text;
use crate::state::{self, User, mpi};
use crate::strings::negotiate;

type Members = fn(&Mpi) -> Group;

const SETS: [(&str, Members); 2] = [("mpi://WORLD", Mpi::world_group), ("mpi://SELF", Mpi::self_group)];

pub struct Session {
    handler: HandlerSlot,
    hints: Info,
    pub buffer: Arc<SendBuffer>,
}
tabled!(Session, 18);

type SessionRef = &'static Object<Session>;

impl Raising for Session {
    const HOLDER: Holder = Holder::Session;

    fn handler(&self) -> &HandlerSlot {
        &self.handler
    }
}

pub fn open<A: Abi>(hints: Info, handler: Errhandler) -> Result<Arc<Object<Session>>, Failure> {
    check_suits(&handler, Holder::Session)?;
    let unborn = |error| Failure::on(Some(Subject::Unborn(Holder::Session, handler.clone())), error);
    super::infos::note_start::<A>(state::enter::<A>(User::Session).map_err(unborn)?, None);
    let asked = LEVEL_NAMES.into_iter().find(|name| hints.get("thread_level").map(str::trim) == Some(name));
    let level = asked.unwrap_or(LEVEL_NAMES[ThreadLevel::Multiple as usize]);
    let hints = [("thread_level", level), ("mpi_memory_alloc_kinds", "mpi,system")].into_iter().collect();
    Ok(Object::new(Session { handler: Some(handler).into(), hints, buffer: Arc::default() }))
}

pub fn close(session: SessionRef) -> Result<()> {
    session.buffer.detach(mpi()?);
    session.take_back(Class::Session)?;
    state::leave(User::Session)
}

pub fn hints(session: SessionRef) -> Result<Info> {
    Ok(session.hints.clone())
}

/// No hint of an open session can change, and the standard lets a library ignore any.
pub fn set_hints(_: SessionRef, _: Info) -> Result<()> {
    Ok(())
}

pub fn count_sets(_: SessionRef, _: Info) -> Result<usize> {
    Ok(SETS.len())
}

pub fn set_name(_: SessionRef, _: Info, index: usize, room: &mut i32) -> Result<Option<String>> {
    let Some((name, _)) = SETS.get(index) else { bail!(Arg, "there is no process set number {index}") };
    negotiate((*name).into(), room)
}

pub fn group(_: SessionRef, name: Text) -> Result<Group> {
    let name = name.string();
    let Some((_, members)) = SETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name)) else {
        bail!(Arg, "there is no process set \"{name}\"; there are mpi://WORLD and mpi://SELF")
    };
    Ok(members(mpi()?))
}

pub fn set_info(session: SessionRef, name: Text) -> Result<Info> {
    Ok([("mpi_size", group(session, name)?.size())].into_iter().collect())
}
