//! Ports, names and spawning.

use std::sync::Arc;

use railmpi_mpi::{Class, Comm, Error, Info, Rank, Result, ensure};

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
    // For each process that the root asks for, whether the hint `soft` leaves it in.
    let mut wanted = Vec::new();
    let soften = |mut commands: Vec<railmpi_runtime::launcher::Command>| {
        for command in &mut commands {
            let (asked, granted) = (command.count, command.soft_count());
            wanted.extend((0..asked).map(|index| granted.as_ref().map_or(true, |granted| index < *granted)));
            command.count = granted.map_err(|cause| Error::new(Class::Spawn, cause))?;
        }
        Ok(commands)
    };
    let children = comm.spawn(|| programs().and_then(soften), root);
    wanted.resize(wanted.len().max(children.as_ref().map_or(0, |children| children.peer_count())), true);
    let code = children.as_ref().map_or_else(codes::of::<A>, |_| A::SUCCESS);
    for (index, is_wanted) in wanted.into_iter().enumerate().take_while(|_| !codes.is_null()) {
        codes.write(index, if is_wanted { code } else { A::ERR_SPAWN })?;
    }
    Ok(comm.child(children?))
}

pub fn disconnect(comm: CommRef) -> Result<()> {
    if !comm.is_predefined() {
        comm.disconnect()?;
    }
    comms::free(comm)
}
