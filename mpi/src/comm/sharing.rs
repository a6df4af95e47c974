//! Splitting a communicator by what its ranks share.

use std::sync::Arc;

use railmpi_btl_api::host;
use railmpi_runtime::hardware::Resource;

use super::Comm;
use super::create::hash_of;
use crate::{Info, Result};

/// The hint that names a resource.
pub const RESOURCE_KEY: &str = "mpi_hw_resource_type";

/// What ranks must share in order to land in one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitType {
    /// Memory.
    Shared,
    /// The hardware resource or process set that the hints name.
    Guided,
    /// The largest hardware resource that not all of them share.
    Unguided,
}

impl Comm {
    /// Splits by what ranks share. The hint [`RESOURCE_KEY`] of a part names the hardware that its ranks share.
    pub fn split_by_type(&self, kind: Option<SplitType>, key: i32, hints: &Info) -> Result<Option<Arc<Self>>> {
        let (me, host) = (self.mpi().job.me, host::identity());
        let name = hints.get(RESOURCE_KEY).or(hints.get("mpi_pset_name")).map(|it| it.trim().to_ascii_lowercase());
        let mut resource = name.as_deref().filter(|_| kind == Some(SplitType::Guided)).and_then(Resource::parse);
        let color = match (kind, name.as_deref()) {
            (None, _) => None,
            (Some(SplitType::Shared | SplitType::Unguided), _) | (_, Some("mpi_shared_memory")) => Some(host),
            (_, Some("mpi://world")) => Some(me.job),
            (_, Some("mpi://self")) => Some(hash_of(me)),
            _ => resource.and_then(Resource::confining).map(|part| hash_of((host, part))),
        };
        let part_of = |resource: Resource| resource.confining().map(|part| hash_of((host, part)));
        let is_unguided = kind == Some(SplitType::Unguided);
        // All ranks take part in this, as one that joins nothing does not know the type.
        let extremes = |it| part_of(it).filter(|_| is_unguided).map_or([0, !0], |part| [part, !part]);
        let mut least = Resource::ALL.map(extremes);
        self.collectively("MPI_Comm_split_type", async |channels| channels.least(least.as_flattened_mut()).await)?;
        if is_unguided {
            resource = Resource::ALL.into_iter().zip(least).find(|(_, [low, high])| *low != !high).map(|(it, _)| it);
        }
        let part = self.split(if is_unguided { resource.and_then(part_of) } else { color }, key)?;
        Ok(part.inspect(|part| part.extras.lock().resource = resource))
    }
}
