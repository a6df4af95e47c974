//! `MPI_Pack` and its kin. The packed form is the bytes of the elements as a message on the communicator has them.

use railmpi_mpi::{Buffer, Result, bail, ensure};

use super::bundle::{Typed, bytes};
use super::communicator::CommRef;
use super::datatypes::TypeRef;
use crate::kind::pointers::{Address, Text};

/// The next `len` bytes of a packed buffer of `size`.
fn advance(packed: Address, size: i64, position: &mut i64, len: usize) -> Result<Address> {
    ensure!(size >= 0 && *position >= 0, Arg, "the size or the position of the packed buffer is negative");
    ensure!(len == 0 || !packed.pointer().is_null(), Arg, "the packed buffer is a null pointer");
    ensure!(
        len as i64 <= (size - *position).max(0),
        Truncate,
        "{len} bytes do not fit at position {position} of a buffer of {size}"
    );
    let start = if len == 0 { std::ptr::dangling_mut() } else { packed.pointer().wrapping_add(*position as usize) };
    *position += len as i64;
    Ok(Address::new(start))
}

fn next_buffer(packed: Address, size: i64, position: &mut i64, len: usize) -> Result<Buffer> {
    advance(packed, size, position, len).map(|next| bytes(next, len))
}

pub fn pack(data: Buffer, packed: Address, size: i64, position: &mut i64, comm: CommRef) -> Result<()> {
    next_buffer(packed, size, position, data.len()).map(|next| next.copy_from(&comm.packed(data)))
}

pub fn unpack(packed: Address, size: i64, position: &mut i64, into: Buffer, comm: CommRef) -> Result<()> {
    next_buffer(packed, size, position, into.len()).map(|next| comm.packed(into).copy_from(&next))
}

pub fn size(count: usize, ty: TypeRef, _: CommRef) -> Result<Option<usize>> {
    Ok(ty.layout.size().checked_mul(count))
}

pub fn external_size(representation: Text, count: usize, ty: TypeRef) -> Result<i64> {
    let name = representation.string();
    ensure!(name.eq_ignore_ascii_case("external32"), UnsupportedDatarep, "\"{name}\" is not external32");
    let Some(len) = (ty.layout.external32_size() as i64).checked_mul(count as i64) else {
        bail!(Count, "{count} elements are more than memory holds")
    };
    Ok(len)
}

pub fn pack_external(representation: Text, data: Typed, packed: Address, size: i64, position: &mut i64) -> Result<()> {
    let len = external_size(representation, data.count, data.ty)? as usize;
    data.pack_external(advance(packed, size, position, len)?, len);
    Ok(())
}

pub fn unpack_external(
    representation: Text,
    packed: Address,
    size: i64,
    position: &mut i64,
    into: Typed,
) -> Result<()> {
    let len = external_size(representation, into.count, into.ty)? as usize;
    into.unpack_external(advance(packed, size, position, len)?, len);
    Ok(())
}
