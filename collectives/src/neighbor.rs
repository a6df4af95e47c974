//! Neighbourhood collectives. They are all one exchange, with different [`Blocks`].

use crate::team::{Requests, Team};
use crate::{Blocks, Channel, Error};

/// Sends block `i` to `destinations[i]`, and receives block `i` from `sources[i]`. `None` is `MPI_PROC_NULL`.
///
/// Repeated edges match in order. With `cartesian`, neighbours come in pairs, and what is sent in one direction is
/// received from the opposite one, even where both neighbours are the same rank.
pub async fn exchange<C: Channel>(
    channel: &C,
    sources: &[Option<usize>],
    destinations: &[Option<usize>],
    send: &Blocks,
    recv: &Blocks,
    cartesian: bool,
) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    let mut requests = Requests::<C>::new();
    for index in (0..sources.len()).map(|index| index ^ usize::from(cartesian)) {
        requests.extend(sources[index].map(|from| team.start_recv(from, recv.get(index))));
    }
    for (index, to) in destinations.iter().enumerate() {
        requests.extend(to.map(|to| team.start_send(to, send.get(index))));
    }
    team.wait_each(&mut requests).await;
    team.outcome()
}
