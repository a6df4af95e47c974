//! Sends, receives and probes.

use parking_lot::Mutex;
use railmpi_mpi::{Buffer, Class, Error, Message, Rank, Result, SendMode, Tag};

use super::bundle::Route;
use super::communicator::CommRef;
use super::requests::Handle;
use super::world;
use crate::handle::tabled;
use crate::handler::Failure;
use crate::kind::status::StatusRef;
use crate::state::mpi;

/// A message that a matched probe has taken.
pub struct Claimed(pub Mutex<Option<Message>>);
tabled!(Claimed, 4);

#[inline]
pub fn send(mode: SendMode, data: Buffer, to: Rank, tag: Tag, comm: CommRef) -> Result<()> {
    comm.send(data, to, tag, mode)
}

#[inline]
pub fn start_send(mode: SendMode, data: Buffer, to: Rank, tag: Tag, comm: CommRef) -> Result<Handle> {
    Ok(Handle::of(comm.start_send(data, to, tag, mode)?, comm))
}

pub fn prepare_send(mode: SendMode, data: Buffer, to: Rank, tag: Tag, comm: CommRef) -> Result<Handle> {
    Ok(Handle::persistent(comm.persistent_send(data, to, tag, mode)?, comm))
}

#[inline]
pub fn recv(into: Buffer, from: Rank, tag: Tag, comm: CommRef, status: StatusRef) -> Result<()> {
    status.report(comm.recv(into, from, tag)?)
}

#[inline]
pub fn start_recv(into: Buffer, from: Rank, tag: Tag, comm: CommRef) -> Result<Handle> {
    Ok(Handle::of(comm.start_recv(into, from, tag)?, comm))
}

pub fn prepare_recv(into: Buffer, from: Rank, tag: Tag, comm: CommRef) -> Result<Handle> {
    Ok(Handle::persistent(comm.persistent_recv(into, from, tag)?, comm))
}

pub fn exchange(send: Route, recv: Route, comm: CommRef, status: StatusRef) -> Result<()> {
    status.report(comm.exchange(send, recv)?)
}

pub fn start_exchange(send: Route, recv: Route, comm: CommRef) -> Result<Handle> {
    Ok(Handle::of(comm.start_exchange(send, recv)?, comm))
}

pub fn replace(send: Route, from: Rank, tag: Tag, comm: CommRef, status: StatusRef) -> Result<()> {
    const CALL: &str = "MPI_Sendrecv_replace";
    let at_once = comm.exchange_runs(CALL, (&send.0, send.1, send.2), (&send.0, from, tag));
    status.report(at_once.unwrap_or_else(|| Ok(comm.start_replace(send, from, tag)?.wait(comm.mpi(), CALL)))?)
}

pub fn start_replace(send: Route, from: Rank, tag: Tag, comm: CommRef) -> Result<Handle> {
    Ok(Handle::of(comm.start_replace(send, from, tag)?, comm))
}

pub fn probe(from: Rank, tag: Tag, comm: CommRef, status: StatusRef) -> Result<()> {
    status.report(comm.probe(from, tag)?)
}

pub fn try_probe(from: Rank, tag: Tag, comm: CommRef, status: StatusRef) -> Result<bool> {
    comm.try_probe(from, tag)?.map_or(Ok(false), |found| status.report(found).map(|()| true))
}

pub fn claim(from: Rank, tag: Tag, comm: CommRef, status: StatusRef) -> Result<Message> {
    let message = comm.claim(from, tag)?;
    status.report(message.status()).map(|()| message)
}

pub fn try_claim(from: Rank, tag: Tag, comm: CommRef, status: StatusRef) -> Result<(bool, Option<Message>)> {
    let message = comm.try_claim(from, tag)?;
    message.iter().try_for_each(|message| status.report(message.status()))?;
    Ok((message.is_some(), message))
}

fn taken(message: &mut Option<Message>) -> Result<Message> {
    message.take().ok_or_else(|| Error::new(Class::Request, "the message has been received already"))
}

pub fn recv_claimed(into: Buffer, message: &mut Option<Message>, status: StatusRef) -> Result<(), Failure> {
    let (message, mpi) = (taken(message)?, mpi()?);
    let context = message.context();
    let outcome = status.report(message.start_recv(mpi, into).wait(mpi, "MPI_Mrecv"));
    outcome.map_err(|error| Failure::on(context.and_then(world::subject_of_context), error))
}

pub fn start_recv_claimed(into: Buffer, message: &mut Option<Message>) -> Result<Handle> {
    Ok(Handle::with(taken(message)?.start_recv(mpi()?, into), || None))
}
