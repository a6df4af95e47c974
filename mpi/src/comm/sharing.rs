//! Splitting a communicator by what its ranks share.

use std::sync::Arc;

use railmpi_btl_api::host;
use railmpi_runtime::hardware::Resource;

use super::Comm;
use super::create::{Wish, hash_of};
use super::registry::{BOOTSTRAP, Reservation};
use crate::{Info, Result};

/// The hint that names a resource.
pub const RESOURCE_KEY: &str = "mpi_hw_resource_type";
/// In place of a part, for a rank that is not confined to one.
const UNCONFINED: u32 = u32::MAX;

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

/// What each rank tells the others. All tell the same things, as one that joins nothing does not know the type.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Whereabouts {
    wish: Wish,
    /// In an unguided split, the part of each sort that it is confined to. The wish's color is then its host.
    parts: [u32; Resource::ALL.len()],
}

impl Whereabouts {
    fn color(&self, resource: Resource) -> Option<u64> {
        let part = self.parts[resource as usize];
        (part != UNCONFINED).then(|| hash_of((self.wish.color, part)))
    }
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
        let is_unguided = kind == Some(SplitType::Unguided);
        let own = color.map(|_| Reservation::new(self.mpi()));
        let parts = Resource::ALL.map(|it| is_unguided.then(|| it.confining()).flatten().unwrap_or(UNCONFINED));
        let mine = Whereabouts { wish: Wish::new(color.unwrap_or(0), key, own.as_ref()), parts };
        let (near, far) = self.collectively("MPI_Comm_split_type", async |channels| channels.gather_all(mine).await)?;
        if is_unguided {
            let all = || near.iter().chain(far.iter().flatten());
            resource = Resource::ALL.into_iter().find(|&it| all().any(|rank| rank.color(it) != mine.color(it)));
        }
        let wish = |rank: &Whereabouts| match resource.and_then(|it| rank.color(it)) {
            _ if !is_unguided => rank.wish,
            Some(color) => Wish { color, ..rank.wish },
            None => Wish { id: BOOTSTRAP, ..rank.wish },
        };
        let wishes = |side: &Vec<Whereabouts>| side.iter().map(wish).collect::<Vec<_>>();
        let part = own.and_then(|own| self.part(own, &wishes(&near), far.as_ref().map(wishes).as_deref()));
        Ok(part.inspect(|part| part.extras.lock().resource = resource))
    }
}
