//! How the members of a new communicator learn each other's ids.
//!
//! A few tell each other. Many look whether all have picked the same, and if not, all pick the highest. Only where
//! threads or live communicators get in the way of that too do they keep a list.

use std::sync::Arc;

use railmpi_collectives::Channel;
use railmpi_datatype::Op;

use super::registry::{BOOTSTRAP, CommId, Reservation};
use super::{CommChannel, FEW};
use crate::{Mpi, Result};

pub(super) enum Ids {
    Common(CommId),
    /// By rank in the channel, with [`BOOTSTRAP`] for one that has none.
    Each(Vec<CommId>),
}

impl CommChannel<'_> {
    /// The id of all that have one, if it is the same. If not, their next ones will be.
    async fn common_id(&self, own: Option<CommId>) -> Result<Option<CommId>> {
        let mut highest = own.map_or([0; 2], |id| [id.0, !id.0].map(u64::from));
        self.combine(&mut highest, Op::Max).await?;
        let id = CommId(highest[0] as u32);
        if id.0 == !(highest[1] as u32) || id == BOOTSTRAP {
            return Ok(Some(id));
        }
        Reservation::skip_to(self.mpi, CommId(id.0.saturating_add(1)));
        Ok(None)
    }

    /// The ids that the ranks have picked.
    pub(super) async fn learn_ids(&self, own: Option<CommId>) -> Result<Ids> {
        if self.size() > FEW
            && let Some(id) = self.common_id(own).await?
        {
            return Ok(Ids::Common(id));
        }
        Ok(Ids::Each(self.gather_all(own.unwrap_or(BOOTSTRAP)).await?))
    }

    /// Picks an id if this rank `joins`, and learns those of the others.
    pub(super) async fn pick_ids(&self, mpi: &Arc<Mpi>, joins: bool) -> Result<(Option<Reservation>, Ids)> {
        let mut own = joins.then(|| Reservation::new(mpi));
        if self.size() > FEW {
            if let Some(id) = self.common_id(own.as_ref().map(|own| own.id)).await? {
                return Ok((own, Ids::Common(id)));
            }
            own = joins.then(|| Reservation::new(mpi));
        }
        let ids = self.learn_ids(own.as_ref().map(|own| own.id)).await?;
        Ok((own, ids))
    }
}
