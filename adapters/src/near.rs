//! Which of a host's ports one rank opens.

use railmpi_btl_api::{FAR_SLOWER, Seat};

use crate::Host;

/// A port that could be opened.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// The node of its adapter.
    pub numa_node: Option<u32>,
    /// Its speed.
    pub bandwidth_mbs: u32,
    /// As in [`Caps::subnet`](railmpi_btl_api::Caps::subnet).
    pub subnet: u128,
}

/// What a rank does with a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It carries the rank's traffic.
    Open,
    /// It is far slower than the others, and is open only for peers that those do not reach.
    Spare,
    /// It is opened when a peer is on no other subnet.
    OnDemand,
    /// The ports above reach all that it would.
    Unused,
}

/// The role of each candidate. At most `most` are open or spare, and ranks that share the nearest ones take turns.
pub fn roles(host: &Host, seat: Seat, candidates: &[Candidate], most: usize) -> Vec<Role> {
    let fastest = candidates.iter().map(|port| port.bandwidth_mbs).max().unwrap_or(0);
    let is_slow = |port: &Candidate| port.bandwidth_mbs.saturating_mul(FAR_SLOWER) < fastest;
    let merit =
        |index: &usize| (is_slow(&candidates[*index]), host.distance(seat.numa_node, candidates[*index].numa_node));
    let mut order: Vec<usize> = (0..candidates.len()).collect();
    order.sort_by_key(merit);
    let near = order.iter().take_while(|index| merit(index) == merit(&order[0])).count();
    let mut roles = vec![Role::Unused; candidates.len()];
    let group = turn(seat.local_rank as usize, near.div_ceil(most));
    (0..most.min(near)).for_each(|place| roles[order[(group * most + place) % near]] = Role::Open);

    let mut room = most.saturating_sub(near);
    for index in order {
        let port = &candidates[index];
        let serves = |(other, role): (&Candidate, &Role)| other.subnet == port.subnet && *role != Role::Unused;
        if candidates.iter().zip(&roles).any(serves) {
            continue;
        }
        roles[index] = if is_slow(port) && room > 0 { Role::Spare } else { Role::OnDemand };
        room -= usize::from(roles[index] == Role::Spare);
    }
    roles
}

/// Which of `groups` a rank takes. The sum of its digits spreads the ranks of one node evenly, whether the launcher
/// gave that node a block of ranks or every second or fourth.
fn turn(rank: usize, groups: usize) -> usize {
    if groups < 2 {
        return 0;
    }
    std::iter::successors(Some(rank), |rest| Some(rest / groups).filter(|rest| *rest > 0)).sum::<usize>() % groups
}
