//! Allreduce round a ring, which moves the fewest bytes but needs a commutative operation.

use railmpi_datatype::Buffer;

use crate::partition::{Cuts, segments, whole_elements};
use crate::table::RING_SEGMENT;
use crate::team::Team;
use crate::{Channel, Reduction, allgather, reduce_scatter};

pub(super) async fn whole<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction) {
    let cuts = Cuts::even(send.len(), op.unit(), team.size);
    reduce_scatter::ring(team, send, cuts, &cuts.part(recv, team.rank), op).await;
    allgather::ring(team, |rank| cuts.part(recv, rank), None).await;
}

/// Goes round once for each slab, so that a message is still in the cache when it is reduced and passed on.
pub(super) async fn segmented<C: Channel>(team: &mut Team<'_, C>, send: &Buffer, recv: &Buffer, op: &Reduction) {
    for (offset, len) in segments(send.len(), team.size * whole_elements(RING_SEGMENT, op.unit())) {
        whole(team, &send.slice(offset, len), &recv.slice(offset, len), op).await;
    }
}
