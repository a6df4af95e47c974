//! Groups.

use railmpi_mpi::{Class, Group, Likeness, Rank, Result};

use crate::handle::{Object, tabled};
use crate::state;

pub struct ProcessGroup(pub Group);
tabled!(ProcessGroup, 10);

pub type GroupRef = &'static Object<ProcessGroup>;

type Pick = fn(&Group, &[i32]) -> Result<Group>;

pub fn size(group: GroupRef) -> Result<usize> {
    Ok(group.0.size())
}

pub fn rank(group: GroupRef) -> Result<Option<usize>> {
    Ok(state::started().and_then(|mpi| mpi.rank_in(&group.0)))
}

pub fn translate(group: GroupRef, ranks: Vec<Rank>, other: GroupRef) -> Result<Vec<Option<Rank>>> {
    group.0.translate(&ranks, &other.0)
}

pub fn compare(one: GroupRef, other: GroupRef) -> Result<Likeness> {
    Ok(one.0.compare(&other.0))
}

pub fn combine(how: fn(&Group, &Group) -> Group, one: GroupRef, other: GroupRef) -> Result<Group> {
    Ok(how(&one.0, &other.0))
}

pub fn pick(how: Pick, group: GroupRef, ranks: Vec<i32>) -> Result<Group> {
    how(&group.0, &ranks)
}

pub fn pick_ranges(how: Pick, group: GroupRef, ranges: Vec<[i32; 3]>) -> Result<Group> {
    how(&group.0, &group.0.expand(&ranges)?)
}

/// Constructors return `MPI_GROUP_EMPTY`, so that may be freed like any other.
pub fn free(group: GroupRef) -> Result<()> {
    if group.is_predefined() { Ok(()) } else { group.take_back(Class::Group).map(drop) }
}
