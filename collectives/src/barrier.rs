//! Barrier.

use railmpi_datatype::Buffer;

use crate::area::movement;
use crate::partition::doublings;
use crate::table::{Algorithm, Operation};
use crate::team::Team;
use crate::{Channel, Error};

/// Returns once every rank has entered.
pub async fn barrier<C: Channel>(channel: &C) -> Result<(), Error> {
    let team = &mut Team::new(channel);
    match team.choose(Operation::Barrier, 0, None) {
        Algorithm::TwoLevel => two_level(team).await,
        algorithm => run(team, algorithm).await,
    }
    team.outcome().map_err(|error| if error == Error::Truncated { Error::NotABarrier } else { error })
}

async fn two_level<C: Channel>(team: &mut Team<'_, C>) {
    team.enter_host(0);
    run(team, team.choose(Operation::Barrier, 0, None)).await;
    if team.enter_leaders(0).is_some() {
        run(team, team.choose(Operation::Barrier, 0, None)).await;
    }
    team.enter_host(0);
    crate::bcast::one_level(team, &Buffer::EMPTY, 0).await;
}

async fn run<C: Channel>(team: &mut Team<'_, C>, algorithm: Algorithm) {
    match algorithm {
        _ if team.size == 1 => {}
        Algorithm::Shared => movement::barrier(team).await,
        Algorithm::Linear => team.exchange_with_all(|_| Some(Buffer::EMPTY), |_| Some(Buffer::EMPTY)).await,
        _ => dissemination(team).await,
    }
}

async fn dissemination<C: Channel>(team: &mut Team<'_, C>) {
    for distance in doublings(team.size) {
        team.exchange(team.ahead(distance), Buffer::EMPTY, team.behind(distance), Buffer::EMPTY).await;
    }
}
