//! Buffered sends, and the buffers of the process, of a communicator and of a session.

use std::sync::{Arc, LazyLock};

use railmpi_mpi::{Buffer, Persistent, Rank, Request, Result, SendBuffer, Tag, bail, ensure};

use super::communicator::CommRef;
use super::requests::Handle;
use super::sessions::Session;
use crate::handle::Object;
use crate::kind::pointers::Address;
use crate::state::mpi;

/// What can have a buffer.
pub trait Owner {
    fn buffer(self) -> Arc<SendBuffer>;
}

/// Stands for the process.
pub struct Process;

impl Owner for Process {
    fn buffer(self) -> Arc<SendBuffer> {
        static BUFFER: LazyLock<Arc<SendBuffer>> = LazyLock::new(Arc::default);
        Arc::clone(&BUFFER)
    }
}

impl Owner for CommRef {
    fn buffer(self) -> Arc<SendBuffer> {
        self.send_buffer()
    }
}

impl Owner for &Object<Session> {
    fn buffer(self) -> Arc<SendBuffer> {
        Arc::clone(&self.buffer)
    }
}

fn send_on(comm: &super::communicator::Communicator, data: &Buffer, to: Rank, tag: Tag) -> Result<Request> {
    let of_session = || Object::<Session>::search(|session| session.buffer.is_attached()).filter(|_| comm.of_session);
    let own = Some(comm.send_buffer()).filter(|buffer| buffer.is_attached());
    let buffer = own.or_else(|| of_session().map(|session| session.buffer())).unwrap_or_else(|| Process.buffer());
    buffer.send(comm, data, to, tag).map(|()| Request::Done)
}

pub fn send(data: Buffer, to: Rank, tag: Tag, comm: CommRef) -> Result<()> {
    send_on(comm, &data, to, tag).map(drop)
}

pub fn start_send(data: Buffer, to: Rank, tag: Tag, comm: CommRef) -> Result<Handle> {
    Ok(Handle::of(send_on(comm, &data, to, tag)?, comm))
}

pub fn prepare_send(data: Buffer, to: Rank, tag: Tag, comm: CommRef) -> Result<Handle> {
    let held = comm.hold();
    Ok(Handle::persistent(Persistent::new(move || send_on(&held, &data, to, tag)), comm))
}

pub fn attach(owner: impl Owner, at: Address, size: i64) -> Result<()> {
    if at == Address::AUTOMATIC {
        return owner.buffer().attach(0, None);
    }
    let Ok(size) = usize::try_from(size) else { bail!(Arg, "a buffer cannot have {size} bytes") };
    ensure!(size == 0 || !at.pointer().is_null(), Buffer, "the buffer is a null pointer");
    owner.buffer().attach(at.pointer().expose_provenance(), Some(size))
}

pub fn detach(owner: impl Owner) -> Result<(Address, usize)> {
    Ok(match owner.buffer().detach(mpi()?).unwrap_or((0, Some(0))) {
        (address, Some(size)) => (Address::new(address as *mut u8), size),
        (_, None) => (Address::AUTOMATIC, 0),
    })
}

pub fn flush(owner: impl Owner) -> Result<()> {
    owner.buffer().start_flush(mpi()?).wait(mpi()?, "MPI_Buffer_flush").checked().map(drop)
}

pub fn start_flush(owner: impl Owner) -> Result<Handle> {
    Ok(Handle::with(owner.buffer().start_flush(mpi()?), || None))
}
