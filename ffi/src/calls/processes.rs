//! Ports, names and spawning.

use std::sync::Arc;

use railmpi_mpi::{Comm, Info, Rank, Result, ensure};

use super::bundle::Programs;
use super::communicator::{CommRef, NewComm};
pub use super::world::parent;
use super::{codes, comms, world};
use crate::abi::Abi;
use crate::kind::pointers::{Address, Ints, Text};
use crate::state::mpi;

pub fn open_port(_: Info) -> Result<String> {
    mpi()?.open_port()
}

pub fn close_port(port: Text) -> Result<()> {
    mpi()?.close_port(&port.string())
}

pub fn publish(service: Text, _: Info, port: Text) -> Result<()> {
    mpi()?.publish_name(&service.string(), &port.string())
}

pub fn unpublish(service: Text, _: Info, _port: Text) -> Result<()> {
    mpi()?.unpublish_name(&service.string())
}

pub fn look_up(service: Text, _: Info) -> Result<String> {
    mpi()?.lookup_name(&service.string())
}

type Meeting = fn(&Comm, &dyn Fn() -> Result<String>, &Info, Rank) -> Result<Arc<Comm>>;

pub fn meet(how: Meeting, port: Address, hints: Result<Info>, root: Rank, comm: CommRef) -> Result<NewComm> {
    Ok(comm.child(how(comm, &|| port.text().map(|port| port.string()), &hints.unwrap_or_default(), root)?))
}

pub fn join(socket: i32) -> Result<NewComm> {
    ensure!(socket >= 0, Arg, "{socket} is not a descriptor");
    let myself = world::myself()?;
    Ok(myself.child(crate::system::with_descriptor(socket, |socket| myself.join(socket))?))
}

pub fn spawn<A: Abi>(programs: Programs<'_>, root: Rank, comm: CommRef, codes: Ints) -> Result<NewComm> {
    let mut asked = 0;
    let count = |commands: &Vec<railmpi_runtime::launcher::Command>| {
        asked = commands.iter().map(|command| command.count as usize).sum()
    };
    let children = comm.spawn(|| programs().inspect(count), root);
    let (count, code) = children
        .as_ref()
        .map_or_else(|error| (asked, codes::of::<A>(error)), |children| (children.peer_count(), A::SUCCESS));
    (0..count).take_while(|_| !codes.is_null()).try_for_each(|index| codes.write(index, code))?;
    Ok(comm.child(children?))
}

pub fn disconnect(comm: CommRef) -> Result<()> {
    if !comm.is_predefined() {
        comm.disconnect()?;
    }
    comms::free(comm)
}
