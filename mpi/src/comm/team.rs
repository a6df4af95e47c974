//! The channel of one collective call: some ranks, a context of the library, and one tag.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll};

use railmpi_collectives::{self as coll, Area, Blocks, Channel, Layout, Tuning};
use railmpi_datatype::Buffer;
use railmpi_pml::{Context, Mode, Outcome, RequestId, Selector, Started};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Comm, Side, Traffic};
use crate::progress::NO_WAKER;
use crate::{Class, Error, Group, Mpi, Result};

/// The forms of collective. Each has its own range of tags, since programs in wide use start a blocking and a
/// nonblocking one in different orders on different ranks.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

const TAGS_PER_FORM: u32 = 1 << 29;

/// Keeps kinds of library traffic on one context apart. It is added to the source field of an envelope.
#[derive(Clone, Copy)]
pub(crate) struct Lane(i32);

impl Lane {
    /// Collectives among the ranks that the communicator's ranks refer to.
    pub const PEERS: Self = Self(0);
    /// Collectives within the local group of an intercommunicator.
    const NEAR: Self = Self(1 << 29);
    /// Between the leaders that make an intercommunicator.
    pub const BRIDGE: Self = Self(2 << 29);
    /// The plans of partitioned sends, and their pieces.
    pub const PLANS: Self = Self(6 << 28);
    pub const PIECES: Self = Self(7 << 28);
}

impl From<coll::Error> for Error {
    fn from(cause: coll::Error) -> Self {
        Self::new(if cause == coll::Error::Truncated { Class::Truncate } else { Class::ProcAborted }, cause)
    }
}

/// A send or receive that can be awaited. Dropping it early waits until it has let go of its buffer.
pub(crate) struct Transfer<'a> {
    mpi: &'a Mpi,
    request: Option<RequestId>,
}

impl<'a> Transfer<'a> {
    pub fn new(mpi: &'a Mpi, started: Started) -> Self {
        Self { mpi, request: if let Started::Pending(id) = started { Some(id) } else { None } }
    }

    #[inline]
    fn poll_done(&mut self, context: &task::Context<'_>) -> Poll<Option<railmpi_pml::Completion>> {
        let Some(id) = self.request else { return Poll::Ready(None) };
        let mut engine = self.mpi.engine();
        if let Some(done) = engine.collect(id) {
            self.request = None;
            return Poll::Ready(Some(done));
        }
        if !std::ptr::eq(context.waker(), NO_WAKER) {
            engine.wake_on_completion(id, context.waker());
        }
        Poll::Pending
    }
}

impl Future for Transfer<'_> {
    type Output = Result<(), coll::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.poll_done(context).map(|done| match done.map_or(Outcome::Done, |done| done.outcome) {
            Outcome::Done => Ok(()),
            Outcome::Truncated => Err(coll::Error::Truncated),
            Outcome::Cancelled | Outcome::Failed => Err(coll::Error::Unreachable),
        })
    }
}

impl Drop for Transfer<'_> {
    #[inline]
    fn drop(&mut self) {
        // While unwinding from a lost peer, the engine is never polled again.
        if let Some(id) = self.request.filter(|_| !std::thread::panicking()) {
            let mut engine = self.mpi.engine();
            engine.cancel(id);
            self.mpi.finish("a collective that has failed", engine, id);
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Team<'a> {
    pub mpi: &'a Mpi,
    pub(super) side: &'a Side,
    pub(super) rank: usize,
    pub(super) lane: Lane,
    pub(super) context: Context,
    pub(super) tag: i32,
    pub(super) layout: &'a Layout,
    pub(super) area: Option<&'a Area>,
}

/// The channels of one collective call on any communicator.
pub(crate) struct Teams<'a> {
    pub local: Team<'a>,
    pub remote: Option<Team<'a>>,
}

impl<'a> Team<'a> {
    #[inline]
    pub fn start_send(&self, to: usize, data: Buffer) -> Started {
        let (peer, envelope) = self.side.address(to, Traffic::Library, self.rank as i32 | self.lane.0, self.tag);
        let started = self.mpi.engine().send(self.context, peer, envelope, data, Mode::NONBLOCKING);
        // The other ranks would wait for ever, so this cannot be left to an error handler.
        started.unwrap_or_else(|cause| self.mpi.fail(&cause))
    }

    #[inline]
    pub fn start_recv(&self, from: usize, into: Buffer) -> RequestId {
        self.mpi.engine().recv(self.context, Selector { source: from as i32 | self.lane.0, tag: self.tag }, into)
    }
}

impl<'a> Channel for Team<'a> {
    type Request = Transfer<'a>;

    #[inline]
    fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    fn size(&self) -> usize {
        self.side.group.size()
    }

    #[inline(never)]
    fn send(&self, to: usize, data: Buffer) -> Transfer<'a> {
        Transfer::new(self.mpi, self.start_send(to, data))
    }

    #[inline(never)]
    fn recv(&self, from: usize, into: Buffer) -> Transfer<'a> {
        Transfer::new(self.mpi, Started::Pending(self.start_recv(from, into)))
    }

    #[inline]
    fn layout(&self) -> &Layout {
        self.layout
    }

    #[inline]
    fn tuning(&self) -> &Tuning {
        &self.mpi.tuning
    }

    #[inline]
    fn area(&self) -> Option<&Area> {
        self.area
    }

    fn wake(&self, rank: usize) {
        let roused = self.mpi.engine().rouse(self.side.group.peer(rank));
        roused.unwrap_or_else(|cause| self.mpi.fail(&cause));
    }
}

/// The bytes of some plain values.
///
/// # Safety
/// The values must outlive all use of the buffer.
unsafe fn view<T: bytemuck::Pod>(values: &mut [T]) -> Buffer {
    // SAFETY: the caller vouches for the lifetime.
    unsafe { Buffer::bytes(values.as_mut_ptr().cast(), size_of_val(values)) }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("a vector takes any length")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| Error::new(Class::Intern, "the ranks are not in the same collective call"))
}

/// What the library's own protocols need. In all of them the memory is a local that outlives its awaited transfer.
impl Team<'_> {
    /// Makes `count` blocks of one value each.
    fn slots<T: bytemuck::Pod>(count: usize) -> (Vec<T>, Blocks) {
        let mut values = vec![T::zeroed(); count];
        let byte = railmpi_datatype::Datatype::basic(railmpi_datatype::Basic::Byte);
        // SAFETY: callers keep the vector until the collective has ended.
        let blocks = unsafe { Blocks::equal(values.as_mut_ptr().cast(), size_of::<T>(), byte) };
        (values, blocks)
    }

    /// Every rank's value.
    pub async fn gather_all<T: bytemuck::Pod>(&self, value: T) -> Result<Vec<T>> {
        let (mut values, blocks) = Self::slots(self.size());
        values[self.rank] = value;
        coll::allgather(self, None, &blocks).await?;
        Ok(values)
    }

    /// Gives each rank one of `values`, and returns what each had for this one.
    pub async fn transpose<T: bytemuck::Pod>(&self, values: &[T]) -> Result<Vec<T>> {
        let (mut traded, blocks) = Self::slots(self.size());
        traded.copy_from_slice(values);
        coll::alltoall(self, None, &blocks).await?;
        Ok(traded)
    }

    /// The root's value. Other ranks give none.
    pub async fn announce<T: Serialize + DeserializeOwned>(&self, value: Option<&T>, root: usize) -> Result<T> {
        let mut bytes = value.map(encode).unwrap_or_default();
        let mut len = [bytes.len() as u64];
        // SAFETY: see above.
        coll::bcast(self, &unsafe { view(&mut len) }, root).await?;
        bytes.resize(len[0] as usize, 0);
        // SAFETY: see above.
        coll::bcast(self, &unsafe { view(&mut bytes) }, root).await?;
        decode(&bytes)
    }

    /// Every rank's value, of any size.
    pub async fn share<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let mine = encode(value);
        let lens = self.gather_all(mine.len() as u64).await?;
        let mut parts: Vec<Vec<u8>> = lens.iter().map(|&len| vec![0; len as usize]).collect();
        parts[self.rank] = mine;
        // SAFETY: see above.
        let blocks = Blocks::each(parts.iter_mut().map(|part| unsafe { view(part) }).collect());
        coll::allgatherv(self, None, &blocks).await?;
        parts.iter().map(|part| decode(part)).collect()
    }

    /// Gives each rank its list of `lists`, and returns what each had for this one.
    pub async fn deal<T: bytemuck::Pod>(&self, mut lists: Vec<Vec<T>>) -> Result<Vec<Vec<T>>> {
        let lens = self.transpose(&lists.iter().map(|list| list.len() as u64).collect::<Vec<_>>()).await?;
        let mut dealt: Vec<Vec<T>> = lens.iter().map(|&len| vec![T::zeroed(); len as usize]).collect();
        // SAFETY: see above.
        let [out, back] = [&mut lists, &mut dealt]
            .map(|lists| Blocks::each(lists.iter_mut().map(|list| unsafe { view(list) }).collect()));
        coll::alltoallv(self, Some(&out), &back).await?;
        Ok(dealt)
    }

    /// Trades bytes with one rank.
    pub async fn trade(&self, partner: usize, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let (mut len, mut their_len) = ([bytes.len() as u64], [0u64]);
        // SAFETY: see above.
        let sends = unsafe { [self.send(partner, view(&mut len)), self.send(partner, view(&mut bytes))] };
        // SAFETY: see above.
        self.recv(partner, unsafe { view(&mut their_len) }).await?;
        let mut theirs = vec![0; their_len[0] as usize];
        // SAFETY: see above.
        self.recv(partner, unsafe { view(&mut theirs) }).await?;
        for send in sends {
            send.await?;
        }
        Ok(theirs)
    }

    /// Succeeds on all ranks, or gives all of them the error of the lowest that has one.
    pub async fn agree(&self, outcome: Result<()>) -> Result<()> {
        let failed = self.gather_all(u8::from(outcome.is_err())).await?;
        match failed.iter().position(|&failed| failed != 0) {
            None => Ok(()),
            Some(first) => Err(self.announce(outcome.as_ref().err().filter(|_| first == self.rank), first).await?),
        }
    }
}

impl Teams<'_> {
    /// The value of every local rank, and of every remote one.
    pub async fn gather_all<T: bytemuck::Pod>(&self, value: T) -> Result<(Vec<T>, Option<Vec<T>>)> {
        let near = self.local.gather_all(value).await?;
        let Some(remote) = &self.remote else { return Ok((near, None)) };
        let ((far, blocks), mut mine) = (Team::slots(remote.size()), [value]);
        // SAFETY: `mine` outlives the collective.
        coll::inter::allgather(&self.local, remote, Some(&unsafe { view(&mut mine) }), &blocks).await?;
        Ok((near, Some(far)))
    }
}

impl Mpi {
    /// Which members share a host, as far as each of them knows without asking.
    pub(super) fn layout_of(&self, group: &Group, rank: usize, crowded: bool) -> Layout {
        let hosts = &self.job.hosts;
        if *group != self.world_group() && group.peers().any(|peer| peer.0 >= self.job.size) {
            Layout::new(0..group.size() as u64, rank, crowded)
        } else if hosts.count() == 1 {
            Layout::one_host(group.size(), rank, crowded || self.launched_crowded)
        } else {
            Layout::new(group.peers().map(|peer| hosts.host_of(peer.0).into()), rank, crowded)
        }
    }
}

impl Comm {
    /// Ranks start collectives in one order, so counting them gives all the same tag.
    #[inline(always)]
    pub(crate) fn next_tag(&self, form: Form) -> i32 {
        // No atomic addition is needed: a program must not start two collectives on one communicator at once.
        let count = self.sequence[form as usize].load(Relaxed);
        self.sequence[form as usize].store((count + 1) % TAGS_PER_FORM, Relaxed);
        (form as u32 * TAGS_PER_FORM + count) as i32
    }

    /// A channel to the ranks that this communicator's ranks refer to.
    #[inline(always)]
    pub(crate) fn team(&self, lane: Lane, tag: i32) -> Team<'_> {
        self.team_with(self.layout.get_or_init(|| self.mpi().layout_of(self.group(), self.rank, false)), lane, tag)
    }

    #[inline(always)]
    pub(super) fn team_with<'a>(&'a self, layout: &'a Layout, lane: Lane, tag: i32) -> Team<'a> {
        let context = self.context(Traffic::Library);
        Team { mpi: self.mpi(), side: &self.peers, rank: self.rank, lane, context, tag, layout, area: None }
    }

    /// The channels of a collective that uses messages alone.
    #[inline(always)]
    pub(crate) fn teams(&self, tag: i32) -> Teams<'_> {
        let peers = self.team(Lane::PEERS, tag);
        match &self.near {
            None => Teams { local: peers, remote: None },
            Some(side) => Teams { local: Team { side, lane: Lane::NEAR, ..peers }, remote: Some(peers) },
        }
    }
}
