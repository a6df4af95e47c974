//! Reading and writing the fields of a status.

use railmpi_mpi::{Result, bail};

use super::datatypes::TypeRef;
use crate::kind::status::{Field, StatusRef};

pub fn count(status: StatusRef, ty: TypeRef) -> Result<Option<usize>> {
    let (len, size) = (status.outcome().0, ty.layout.size());
    Ok(if len == 0 { Some(0) } else { (len.checked_rem(size) == Some(0)).then(|| len / size) })
}

pub fn elements(status: StatusRef, ty: TypeRef) -> Result<Option<usize>> {
    Ok(ty.layout.elements_in(status.outcome().0 as u64).map(|count| count as usize))
}

pub fn set_elements(status: StatusRef, ty: TypeRef, count: i64) -> Result<()> {
    let Ok(count) = u64::try_from(count) else { bail!(Count, "a count of {count} is negative") };
    status.set_outcome(ty.layout.bytes_of_elements(count) as usize, status.outcome().1);
    Ok(())
}

pub fn cancelled(status: StatusRef) -> Result<bool> {
    Ok(status.outcome().1)
}

pub fn set_cancelled(status: StatusRef, cancelled: bool) -> Result<()> {
    status.set_outcome(status.outcome().0, cancelled);
    Ok(())
}

pub fn get(field: Field, status: StatusRef) -> Result<i32> {
    Ok(status.get(field))
}

pub fn set(field: Field, status: StatusRef, value: i32) -> Result<()> {
    status.set(field, value);
    Ok(())
}

/// A status has one layout in all languages.
pub fn copy(from: StatusRef, to: StatusRef) -> Result<()> {
    to.copy_from(from);
    Ok(())
}
