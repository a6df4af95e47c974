//! Prefix reductions. A rank's partial result covers a window of ranks that ends with itself and doubles in each step.

use railmpi_datatype::Buffer;

use crate::partition::doublings;
use crate::staging::Staging;
use crate::team::Team;
use crate::{Channel, Error, Operands, Reduction};

/// Combines the operands of all ranks up to and including this one.
pub async fn scan<C: Channel>(channel: &C, operands: &Operands, reduction: &Reduction) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    let staging = Staging::new(team, operands, reduction, operands.count());
    let (send, recv) = staging.pack();
    recv.copy_from(&send);
    widen(team, &recv, None, reduction).await;
    staging.unpack();
    team.outcome()
}

/// Combines the operands of all ranks below this one. Rank 0's result is left as it is.
pub async fn exscan<C: Channel>(channel: &C, operands: &Operands, reduction: &Reduction) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    let received = if team.rank == 0 { 0 } else { operands.count() };
    let staging = Staging::new(team, operands, reduction, received);
    let (send, recv) = staging.pack();
    let window = team.scratch(send.len());
    window.all().copy_from(&send);
    widen(team, &window.all(), Some(&recv), reduction).await;
    staging.unpack();
    team.outcome()
}

/// `below` receives the window without this rank.
async fn widen<C: Channel>(team: &mut Team<'_, C>, window: &Buffer, below: Option<&Buffer>, op: &Reduction) {
    let incoming = team.scratch(window.len());
    for distance in doublings(team.size) {
        let (to, from) = (team.rank + distance, team.rank.checked_sub(distance));
        let sending = (to < team.size).then(|| team.start_send(to, window.clone()));
        let receiving = from.map(|from| team.start_recv(from, incoming.all()));
        team.wait(sending.into_iter().chain(receiving)).await;
        if from.is_some() {
            op.combine(&incoming.all(), window, window);
            match below {
                Some(below) if distance == 1 => below.copy_from(&incoming.all()),
                Some(below) => op.combine(&incoming.all(), below, below),
                None => {}
            }
        }
    }
}
