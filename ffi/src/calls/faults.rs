//! Going on when a rank has died.

use railmpi_mpi::{Group, Result};

use super::communicator::{CommRef, NewComm};
use super::requests::Handle;
use crate::abi::Bits;
use crate::handle::Object;
use crate::kind::pointers::Word;

pub fn revoke(comm: CommRef) -> Result<()> {
    comm.revoke();
    Ok(())
}

pub fn is_revoked(comm: CommRef) -> Result<bool> {
    Ok(comm.mpi().test(|| comm.is_revoked().then_some(())).is_some())
}

pub fn failed(comm: CommRef) -> Result<Group> {
    Ok(comm.failed())
}

pub fn acknowledge(comm: CommRef, count: i32) -> Result<Option<usize>> {
    comm.acknowledge(count).map(Some)
}

pub fn acknowledge_all(comm: CommRef) -> Result<()> {
    comm.mpi().catch_up();
    comm.acknowledge(i32::MAX).map(drop)
}

pub fn acknowledged(comm: CommRef) -> Result<Group> {
    Ok(comm.acknowledged())
}

/// The flag is a result even where the call fails.
pub fn agree(comm: CommRef, flag: Word) -> Result<()> {
    let (agreed, outcome) = comm.agree(flag.address().read("flag", 1)?[0]);
    flag.address().write("flag", &[agreed]).and(outcome)
}

pub fn start_agree(comm: CommRef, flag: Word) -> Result<Handle> {
    let own = flag.address().read("flag", 1)?[0];
    Ok(Handle::of(comm.start_agree(own, move |agreed| _ = flag.address().write("flag", &[agreed])), comm))
}

pub fn shrink(comm: CommRef) -> Result<NewComm> {
    Ok(comm.child(comm.shrink()?))
}

/// The handle is stored as an `H` when the request completes, since its group is not known before.
pub fn start_shrink<H: Bits>(comm: CommRef, place: Word) -> Result<Handle> {
    place.address().read::<H>("newcomm", 1)?;
    let parent = comm.hold();
    let deliver =
        move |shrunk| _ = place.address().write("newcomm", &[H::from_bits(Object::publish(parent.child(shrunk)))]);
    Ok(Handle::of(comm.start_shrink(deliver), comm))
}
