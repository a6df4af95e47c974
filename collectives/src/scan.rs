//! Prefix reductions. A rank's partial result covers a window of ranks that ends with itself and doubles in each step.

use railmpi_datatype::Buffer;

use crate::area::reducing;
use crate::partition::doublings;
use crate::staging::Staging;
use crate::table::{Algorithm, Operation};
use crate::team::Team;
use crate::{Call, Channel, Error, Operands, Reduction, bcast};

/// Combines the operands of all ranks up to and including this one.
pub async fn scan<C: Channel>(channel: &C, operands: &Operands, reduction: &Reduction) -> Result<(), Error> {
    run(channel, Call::Scan, operands, reduction).await
}

/// Combines the operands of all ranks below this one. Rank 0's result is left as it is.
pub async fn exscan<C: Channel>(channel: &C, operands: &Operands, reduction: &Reduction) -> Result<(), Error> {
    run(channel, Call::Exscan, operands, reduction).await
}

async fn run<C: Channel>(channel: &C, call: Call, operands: &Operands, op: &Reduction) -> Result<(), Error> {
    let (team, is_exclusive) = (&mut Team::new(channel), call == Call::Exscan);
    let received = if is_exclusive && team.rank == 0 { 0 } else { operands.count() };
    let staging = Staging::new(team, operands, op, received);
    let (send, recv) = staging.pack();
    match team.choose(Operation::Scan, send.len(), Some(op)) {
        Algorithm::Shared => reducing::prefix(team, call, &send, &recv, op).await,
        algorithm => {
            let apart = team.scratch(if is_exclusive { send.len() } else { 0 });
            // `below` receives the window without this rank.
            let (window, below) = if is_exclusive { (apart.all(), Some(&recv)) } else { (recv.clone(), None) };
            window.copy_from(&send);
            if algorithm == Algorithm::TwoLevel {
                Box::pin(two_level(team, &window, below, op)).await;
            } else {
                widen(team, &window, below, op).await;
            }
        }
    }
    staging.unpack();
    team.outcome()
}

/// Each host scans by itself, the leaders scan the hosts' totals, and each tells its host what lies before that.
async fn two_level<C: Channel>(team: &mut Team<'_, C>, window: &Buffer, below: Option<&Buffer>, op: &Reduction) {
    let is_first_host = team.channel.placement().host_of(team.rank) == 0;
    let room = team.scratch(2 * window.len());
    let (total, before) = (room.slice(0, window.len()), room.slice(window.len(), window.len()));
    team.enter_host(0);
    widen(team, window, below, op).await;
    match (team.rank, team.size - 1) {
        (0, 0) => total.copy_from(window),
        (0, last) => team.recv(last, total.clone()).await,
        (rank, last) if rank == last => team.send(0, window.clone()).await,
        _ => {}
    }
    if team.enter_leaders(0).is_some() {
        widen(team, &total, Some(&before), op).await;
    }
    team.enter_host(0);
    if !is_first_host {
        bcast::one_level(team, &before, 0).await;
        match below {
            None => op.combine(&before, window, window),
            Some(below) if team.rank == 0 => below.copy_from(&before),
            Some(below) => op.combine(&before, below, below),
        }
    }
}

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
