//! A send whose parts are filled apart, often by several threads.
//!
//! The engine reads a partition only once it is ready, and by then the program has given up its way to it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use railmpi_mpi::{self as mpi, Class};

use crate::envelope::narrow;
use crate::persistent::lasting_view;
use crate::request::Ending;
use crate::{Comm, Element, Error, Peer, Request, Result, Tag};

/// A send in equal partitions that can be started again and again. [`Comm::partitioned_recv`] receives it.
///
/// ```
/// # railmpi::run(|world| {
/// let receiving = world.partitioned_recv(vec![0; 4], world.rank(), 0)?.start()?;
/// let sending = world.partitioned_send(vec![0; 4], 2, world.rank(), 0)?.start(|partitions| {
///     std::thread::scope(|threads| {
///         for (value, mut partition) in (1..).zip(partitions) {
///             threads.spawn(move || {
///                 partition.fill(value);
///                 partition.ready();
///             });
///         }
///     })
/// });
/// assert_eq!(*receiving.wait()?, [1, 1, 2, 2]);
/// # sending.wait().map(drop) }).unwrap();
/// ```
///
/// A partition cannot be kept beyond its round:
///
/// ```compile_fail,E0521
/// fn keep(sender: railmpi::Partitioned<'_, u8>) {
///     let mut kept = None;
///     let request = sender.start(|partitions| kept = Some(partitions));
/// }
/// ```
pub struct Partitioned<'comm, T> {
    comm: &'comm Comm,
    raw: Arc<mpi::Partitioned>,
    data: Vec<T>,
    partitions: usize,
}

/// One part of a [`Partitioned`] send, as the slice of its elements. They are as the last round has left them.
pub struct Partition<'round, T> {
    /// Not a reference, which would have to stay exclusive throughout [`Partition::ready`].
    elements: *mut [T],
    index: usize,
    round: &'round Round,
    lent: PhantomData<&'round mut [T]>,
}

// SAFETY: it is an exclusive borrow of its elements, and the round is shared safely.
unsafe impl<T: Element> Send for Partition<'_, T> {}

struct Round {
    raw: Arc<mpi::Partitioned>,
    ready: Vec<AtomicBool>,
}

impl Round {
    fn mark_ready(&self, index: usize) {
        if !self.ready[index].swap(true, Relaxed) {
            self.raw.mark_ready([narrow(index)]).expect("the round is under way, and has this partition");
        }
    }
}

/// # Messages that are filled in parts
impl Comm {
    /// Prepares a send of these elements, in this many partitions of one length.
    pub fn partitioned_send<T: Element>(
        &self,
        mut data: Vec<T>,
        partitions: usize,
        to: usize,
        tag: u32,
    ) -> Result<Partitioned<'_, T>> {
        if !(1..1 << 31).contains(&partitions) || !data.len().is_multiple_of(partitions) {
            let cause = format_args!("{} elements cannot be {partitions} partitions of one length", data.len());
            return Err(Error::new(Class::Count, cause));
        }
        // SAFETY: the engine uses the view only during a round, whose request has the vector.
        let view = unsafe { lasting_view(&mut data) };
        let raw = mpi::Partitioned::sender(&self.raw, view, partitions, Peer::from(to).0, Tag::from(tag).0);
        Ok(Partitioned { comm: self, raw: raw.map_err(Error::of)?, data, partitions })
    }
}

impl<'comm, T: Element> Partitioned<'comm, T> {
    /// Starts a round, and lends `fill` the partitions. When it returns, all count as ready. The request gives this back.
    pub fn start(mut self, fill: impl FnOnce(Vec<Partition<'_, T>>)) -> Request<'comm, Self> {
        let (base, count, each) = (self.data.as_mut_ptr(), self.partitions, self.data.len() / self.partitions);
        let round = Round { raw: Arc::clone(&self.raw), ready: (0..count).map(|_| AtomicBool::new(false)).collect() };
        // It has the vector before `fill` runs, whose panic must not free that.
        let request = Request::new(self.comm, round.raw.start(), self, Ending::Send);
        let partition = |index| {
            let elements = std::ptr::slice_from_raw_parts_mut(base.wrapping_add(index * each), each);
            Partition { elements, index, round: &round, lent: PhantomData }
        };
        fill((0..count).map(partition).collect());
        (0..count).for_each(|index| round.mark_ready(index));
        request
    }
}

impl<T> Partition<'_, T> {
    /// Says that it may be sent.
    pub fn ready(self) {
        self.round.mark_ready(self.index);
    }
}

impl<T> Deref for Partition<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are this partition's alone until it is ready.
        unsafe { &*self.elements }
    }
}

impl<T> DerefMut for Partition<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.elements }
    }
}

impl<T> fmt::Debug for Partitioned<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partitioned").field("partitions", &self.partitions).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Partition<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("index", &self.index).finish_non_exhaustive()
    }
}
