//! A communicator, and the making of one from another.

use std::fmt;
use std::sync::{Arc, Mutex, TryLockError};

use railmpi_mpi::{self as mpi, Class, Info, SplitType};

use crate::attribute::Attributes;
use crate::scalars::Notes;
use crate::{Error, InterComm, Result};

/// A set of ranks whose messages are kept apart from all others.
///
/// Any number of threads may send and receive on it at once. A *collective* call, such as a broadcast or the making of
/// a communicator, window or file, is made by all its ranks, in the same order, and by one thread of each at a time.
pub struct Comm {
    pub(crate) raw: Arc<mpi::Comm>,
    in_collective: Mutex<()>,
    pub(crate) attributes: Attributes,
    pub(crate) notes: Notes,
    pub(crate) parent: Option<Box<InterComm>>,
}

impl Comm {
    pub(crate) fn new(raw: Arc<mpi::Comm>) -> Self {
        Self {
            raw,
            in_collective: Mutex::new(()),
            attributes: Attributes::default(),
            notes: Notes::default(),
            parent: None,
        }
    }

    /// Makes a collective call. Its slices were checked for one group, and would be too short between two.
    #[inline]
    pub(crate) fn collectively<T>(&self, call: impl FnOnce(&Arc<mpi::Comm>) -> mpi::Result<T>) -> Result<T> {
        if self.raw.is_inter() {
            return Err(Error::new(Class::Arg, "this collective is not for an intercommunicator; merge that first"));
        }
        self.exclusively(call)
    }

    /// Two collective calls at once would use the communicator's shared memory in conflict.
    #[inline]
    pub(crate) fn exclusively<T>(&self, call: impl FnOnce(&Arc<mpi::Comm>) -> mpi::Result<T>) -> Result<T> {
        let alone = self.in_collective.try_lock();
        if let Err(TryLockError::WouldBlock) = alone {
            let cause = "two collective calls are under way on one communicator; give each thread a duplicate";
            return Err(Error::new(Class::Other, cause));
        }
        call(&self.raw).map_err(Error::of)
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.raw.rank()
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.raw.size()
    }

    /// What errors and hang reports call it.
    pub fn name(&self) -> String {
        self.raw.label()
    }

    /// Sets that, for this process.
    pub fn set_name(&self, name: &str) {
        self.raw.set_name(name);
    }

    /// The name of this process's host.
    pub fn host(&self) -> &str {
        self.raw.mpi().host()
    }

    /// The rails on which this process has moved data so far, on any communicator, each as `transport:port`.
    pub fn rails_used(&self) -> Vec<String> {
        self.raw.mpi().bytes_by_rail().into_iter().filter(|(_, bytes)| *bytes > 0).map(|(name, _)| name).collect()
    }

    /// Ends all ranks of the job, which exits with this code.
    pub fn abort(&self, code: i32) -> ! {
        railmpi_runtime::launcher::abort(code)
    }

    /// Another communicator of the same ranks, with the attributes that are [inherited](crate::Attribute::inherit).
    /// Collective.
    pub fn duplicate(&self) -> Result<Self> {
        let twin = Self::new(self.collectively(|raw| raw.duplicate())?);
        Ok(Self { attributes: self.attributes.inherit(), ..twin })
    }

    /// The communicator of the ranks that give the same `color`, in the order of their keys and then of their ranks.
    /// Collective.
    pub fn split(&self, color: usize, key: i32) -> Result<Self> {
        let part = self.collectively(|raw| raw.split(Some(color as u64), key))?;
        Ok(Self::new(part.expect("a rank with a color gets a communicator")))
    }

    /// The communicator of the ranks on this host. Collective.
    pub fn split_by_host(&self) -> Result<Self> {
        let part = self.collectively(|raw| raw.split_by_type(Some(SplitType::Shared), 0, &Info::default()))?;
        Ok(Self::new(part.expect("every rank is on a host")))
    }

    /// The communicator of these ranks, in this order. The others get `None`. Collective.
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Self>> {
        self.split_by_group(&self.group().include(ranks.iter().copied())?)
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
