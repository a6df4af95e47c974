//! Reads and writes of files. The split collective ones do their work in the call that begins them.

use railmpi_mpi::{Direction, Place, Request, Result, Sharing, Status, bail, ensure};

use super::bundle::Typed;
use super::files::FileRef;
use super::representations;
use super::requests::Handle;
use super::tools::events::Event;
use super::tools::registrations::raise;
use crate::kind::pointers::Address;
use crate::kind::status::StatusRef;

type Position = (FileRef, Place);

fn announce(direction: Direction, file: FileRef, data: &Typed) {
    let event = if direction == Direction::Read { Event::FileRead } else { Event::FileWritten };
    raise(event, file.handle(), data.buffer.len() as i64);
}

fn transfer(
    direction: Direction,
    sharing: Sharing,
    (file, place): Position,
    (at, data): (Address, Typed),
) -> Result<usize> {
    let convert = |direction, count, bytes: &mut [u8]| {
        representations::convert(file.view_origin().1.name(), direction, at, data.ty, count, bytes)
    };
    announce(direction, file, &data);
    file.transfer(direction, place, sharing, &data.buffer, &data.ty.layout, &convert)
}

pub fn run(
    direction: Direction,
    sharing: Sharing,
    position: Position,
    data: (Address, Typed),
    status: StatusRef,
) -> Result<()> {
    status.report(Status::of(transfer(direction, sharing, position, data)))
}

fn start_access(
    direction: Direction,
    sharing: Sharing,
    (file, place): Position,
    data: (Address, Typed),
) -> Result<Handle> {
    let request = if file.can_start() {
        announce(direction, file, &data.1);
        file.file().start(direction, place, sharing, data.1.buffer, &data.1.ty.layout)?
    } else {
        Request::Complete(Status::of(Ok(transfer(direction, Sharing::Alone, (file, place), data)?)))
    };
    Ok(Handle::with(request, || Some(file.into())))
}

pub fn start(direction: Direction, position: Position, data: (Address, Typed)) -> Result<Handle> {
    start_access(direction, Sharing::Alone, position, data)
}

pub fn start_together(direction: Direction, position: Position, data: (Address, Typed)) -> Result<Handle> {
    start_access(direction, Sharing::Together, position, data)
}

pub fn begin(direction: Direction, position: Position, data: (Address, Typed)) -> Result<()> {
    ensure!(position.0.split.lock().is_none(), Io, "the last split collective access has not ended");
    let moved = transfer(direction, Sharing::Together, position, data)?;
    *position.0.split.lock() = Some((direction, moved));
    Ok(())
}

pub fn end(direction: Direction, file: FileRef, _: Address, status: StatusRef) -> Result<()> {
    let Some((_, moved)) = file.split.lock().take_if(|(begun, _)| *begun == direction) else {
        bail!(Io, "no split collective access of this kind has begun")
    };
    status.report(Status::of(Ok(moved)))
}
