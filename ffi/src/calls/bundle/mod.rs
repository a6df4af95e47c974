//! Arguments that mean something only together, such as an address, a count and a datatype.

#[allow(unsafe_code)]
mod buffers;
mod commands;
#[allow(unsafe_code)]
mod sides;

use railmpi_mpi::{Buffer, Group, Place, Rank, Result, Tag, bail};

pub use self::buffers::*;
pub use self::commands::*;
pub use self::sides::*;
use super::datatypes::TypeRef;
use super::files::FileRef;
use super::groups::GroupRef;
use crate::kind::pointers::Address;

pub type Route = (Buffer, Rank, Tag);

pub fn route(at: Address, count: usize, ty: TypeRef, peer: Rank, tag: Tag) -> Result<Route> {
    Ok((buffer(at, count, ty)?, peer, tag))
}

pub fn partitions(at: Address, partitions: usize, count: i64, ty: TypeRef) -> Result<(Buffer, usize)> {
    let Some(total) = usize::try_from(count).ok().and_then(|count| count.checked_mul(partitions)) else {
        bail!(Count, "{partitions} partitions cannot have {count} elements each")
    };
    Ok((buffer(at, total, ty)?, partitions))
}

pub fn led(group: GroupRef, leader: Rank) -> Result<(&'static Group, Rank)> {
    Ok((&group.0, leader))
}

pub fn distributions(kinds: Vec<i32>, arguments: Vec<i32>, grid: Vec<i32>) -> Result<[Vec<i32>; 3]> {
    Ok([kinds, arguments, grid])
}

/// The rank, displacement, count and datatype of a one-sided operation's target.
pub type Target = (Rank, i64, usize, TypeRef);

#[inline(always)]
pub fn target(rank: Rank, displacement: i64, count: usize, ty: TypeRef) -> Result<Target> {
    Ok((rank, displacement, count, ty))
}

/// A buffer and its address, which the conversion functions of a file need.
pub fn located(at: Address, count: usize, ty: TypeRef) -> Result<(Address, Typed)> {
    Ok((at, typed(at, count, ty)?))
}

pub fn at(file: FileRef, offset: i64) -> Result<(FileRef, Place)> {
    Ok((file, Place::At(offset)))
}

pub fn individual(file: FileRef) -> Result<(FileRef, Place)> {
    Ok((file, Place::Individual))
}

pub fn shared(file: FileRef) -> Result<(FileRef, Place)> {
    Ok((file, Place::Shared))
}
