//! The runs of adjacent bytes that make up a datatype, as MPICH's extension lists them.

use railmpi_mpi::{Result, bail};

use super::datatypes::TypeRef;
use crate::kind::pointers::Address;

/// The offset and length of each.
fn of(ty: TypeRef) -> Result<Vec<[isize; 2]>> {
    let mut runs: Vec<[isize; 2]> = Vec::new();
    ty.committed()?.blocks(0, ty.layout.size(), &mut |at, len| match runs.last_mut() {
        Some([start, so_far]) if *start + *so_far == at => *so_far += len as isize,
        _ => runs.push([at, len as isize]),
    });
    Ok(runs)
}

/// How many whole runs fit into some bytes, and the bytes of those. A negative limit is none.
pub fn count(ty: TypeRef, most: i64) -> Result<(usize, usize)> {
    let (mut fitting, mut bytes) = (0, 0);
    for [_, len] in of(ty)? {
        if bytes + len as usize > most as usize {
            break;
        }
        (fitting, bytes) = (fitting + 1, bytes + len as usize);
    }
    Ok((fitting, bytes))
}

pub fn list(ty: TypeRef, first: i64, into: Address, most: i64) -> Result<usize> {
    let (Ok(first), Ok(most)) = (usize::try_from(first), usize::try_from(most)) else {
        bail!(Arg, "the offset or the length is negative")
    };
    let runs: Vec<_> = of(ty)?.into_iter().skip(first).take(most).collect();
    into.write("iov", &runs).map(|()| runs.len())
}
