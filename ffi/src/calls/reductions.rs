//! The collectives that combine data.

use railmpi_datatype::{Basic, Datatype, Op};
use railmpi_mpi::{Collective, Operands, Reduction, Result, Root};

use super::bundle;
use super::collectives::{check_apart, check_in_place, roles};
use super::communicator::CommRef;
use super::datatypes::TypeRef;
use super::operations::Operation;
use crate::kind::Array;
use crate::kind::pointers::Address;

/// `count` elements to combine, of which this rank keeps `kept`.
#[inline(always)]
fn operands(send: Address, recv: Address, count: usize, kept: usize, ty: TypeRef, comm: CommRef) -> Result<Operands> {
    check_in_place(send, comm)?;
    check_apart(send, recv, kept != 0 && !comm.is_inter())?;
    let send = (send != Address::IN_PLACE).then_some(send);
    bundle::operands(send, Some((recv, if send.is_some() { kept } else { count })), count, ty)
}

pub fn reduce(
    send: Address,
    recv: Address,
    count: Result<usize>,
    ty: Result<TypeRef>,
    op: Result<Operation>,
    root: Root,
    comm: CommRef,
) -> Result<Collective> {
    let (is_root, has_block) = roles(root, comm)?;
    if !is_root && !has_block {
        let unused = Reduction::builtin(Op::Sum, Datatype::basic(Basic::Int)).expect("ints can be added");
        return Ok(Collective::Reduce(bundle::no_operands(), unused, root));
    }
    let (count, ty) = (count?, ty?);
    let operands = match (is_root, has_block) {
        (true, true) => operands(send, recv, count, count, ty, comm)?,
        (true, false) => bundle::operands(None, Some((recv, count)), count, ty)?,
        (false, _) => bundle::operands(Some(send), None, count, ty)?,
    };
    Ok(Collective::Reduce(operands, op?.on(ty)?, root))
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub fn allreduce(
    send: Address,
    recv: Address,
    count: usize,
    ty: TypeRef,
    op: Operation,
    comm: CommRef,
) -> Result<Collective> {
    Ok(Collective::Allreduce(operands(send, recv, count, count, ty, comm)?, op.on(ty)?))
}

pub fn scan(
    send: Address,
    recv: Address,
    count: usize,
    ty: TypeRef,
    op: Operation,
    comm: CommRef,
) -> Result<Collective> {
    Ok(Collective::Scan(operands(send, recv, count, count, ty, comm)?, op.on(ty)?))
}

pub fn exscan(
    send: Address,
    recv: Address,
    count: usize,
    ty: TypeRef,
    op: Operation,
    comm: CommRef,
) -> Result<Collective> {
    check_apart(send, recv, count != 0)?;
    Ok(Collective::Exscan(operands(send, recv, count, if comm.rank() == 0 { 0 } else { count }, ty, comm)?, op.on(ty)?))
}

pub fn reduce_scatter(
    send: Address,
    recv: Address,
    counts: Array<'_, usize>,
    ty: TypeRef,
    op: Operation,
    comm: CommRef,
) -> Result<Collective> {
    let counts = counts(comm.size())?;
    let total = counts.iter().fold(0usize, |total, count| total.saturating_add(*count));
    Ok(Collective::ReduceScatter(operands(send, recv, total, counts[comm.rank()], ty, comm)?, counts, op.on(ty)?))
}

pub fn reduce_scatter_block(
    send: Address,
    recv: Address,
    count: usize,
    ty: TypeRef,
    op: Operation,
    comm: CommRef,
) -> Result<Collective> {
    reduce_scatter(send, recv, &|ranks| Ok(vec![count; ranks]), ty, op, comm)
}
