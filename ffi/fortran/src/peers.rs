//! The lengths of arrays that follow from a communicator. Each is zero if the communicator is invalid.

use crate::{Pointer, c, place, read};

/// How many processes a collective exchanges data with.
pub unsafe fn all(comm: Pointer) -> i64 {
    let (comm, mut inter, mut size) = (c::comm::load(comm), 0i32, 0i32);
    if c::PMPI_Comm_test_inter(comm, place(&mut inter)) == 0 {
        (if inter == 0 { c::PMPI_Comm_size } else { c::PMPI_Comm_remote_size })(comm, place(&mut size));
    }
    size.into()
}

/// How many neighbors send to this process, and how many it sends to.
pub unsafe fn neighbors(comm: Pointer) -> (i64, i64) {
    let comm = c::comm::load(comm);
    let [mut topology, mut rank, mut sources, mut destinations, mut weighted] = [0i32; 5];
    c::PMPI_Topo_test(comm, place(&mut topology));
    if topology == c::CART {
        c::PMPI_Cartdim_get(comm, place(&mut sources));
        (sources, destinations) = (2 * sources, 2 * sources);
    } else if topology == c::GRAPH {
        c::PMPI_Comm_rank(comm, place(&mut rank));
        c::PMPI_Graph_neighbors_count(comm, rank, place(&mut sources));
        destinations = sources;
    } else if topology == c::DIST_GRAPH {
        c::PMPI_Dist_graph_neighbors_count(comm, place(&mut sources), place(&mut destinations), place(&mut weighted));
    }
    (sources.into(), destinations.into())
}

/// `len` at the root. Elsewhere the array is insignificant, and must not be read.
pub unsafe fn at_root(comm: Pointer, root: Pointer, len: i32) -> usize {
    let mut rank = -1;
    c::PMPI_Comm_rank(c::comm::load(comm), place(&mut rank));
    if rank == read::<i32>(root) { len.max(0) as usize } else { 0 }
}
