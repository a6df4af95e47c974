//! The queues of completions, and of receive buffers.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use railmpi_btl_api::Error;
use railmpi_rdma_core_sys as sys;

use super::{Device, Handle, Parent, QueuePair, Slots, check, verbs};

/// How many completions are fetched, and how many buffers are posted, in one call.
const BATCH: usize = 16;

/// Set in the id of a receive, above the number of its buffer. In a queue pair's own queue, its mark is between.
const RECEIVE: u64 = 1 << 63;

fn mark(pair: &QueuePair) -> u64 {
    RECEIVE | 1 << 62 | u64::from(pair.end.first_packet) << 32
}

#[derive(Clone, Copy)]
pub struct Completion {
    id: u64,
    pub queue_pair: u32,
    pub status: sys::ibv_wc_status,
    /// The bytes that were received.
    pub len: usize,
}

impl Completion {
    /// The buffer of a receive, or else the id of what was posted for sending.
    #[inline]
    pub fn buffer(&self) -> Result<usize, u64> {
        if self.id & RECEIVE == 0 { Err(self.id) } else { Ok(self.id as u32 as usize) }
    }

    /// Whether it is left from a queue pair that had the same number before this one.
    #[inline]
    pub fn predates(&self, pair: &QueuePair) -> bool {
        self.id & RECEIVE != 0 && ![RECEIVE, mark(pair)].contains(&(self.id >> 32 << 32))
    }

    #[inline]
    pub fn succeeded(&self) -> bool {
        self.status == sys::IBV_WC_SUCCESS
    }
}

pub struct CompletionQueue {
    pub(super) queue: Arc<Handle<sys::ibv_cq>>,
    channel: Arc<Handle<sys::ibv_comp_channel>>,
    batch: [sys::ibv_wc; BATCH],
    unread: std::ops::Range<usize>,
}

impl CompletionQueue {
    pub fn new(device: &Device, capacity: usize) -> Result<Self, Error> {
        // SAFETY: each object is made from live ones, which become its parents.
        let create = || unsafe {
            let channel = verbs().ibv_create_comp_channel(device.context());
            let channel = Arc::new(Handle::new(channel, sys::Verbs::ibv_destroy_comp_channel, device.as_parent())?);
            let queue = verbs().ibv_create_cq(device.context(), capacity as i32, null_mut(), channel.raw(), 0);
            let queue = Handle::new(queue, sys::Verbs::ibv_destroy_cq, [Some(channel.clone() as Parent), None])?;
            let this = Self { queue: Arc::new(queue), channel, batch: Default::default(), unread: 0..0 };
            rustix::io::ioctl_fionbio(this.doorbell(), true)?;
            Ok(this)
        };
        create().map_err(device.cannot("create a completion queue"))
    }

    /// Whether a completion has been fetched and not yet taken.
    #[inline]
    pub fn has_fetched(&self) -> bool {
        !self.unread.is_empty()
    }

    /// The oldest completion, which stays in the queue.
    #[inline]
    pub fn peek(&mut self) -> Option<Completion> {
        if self.unread.is_empty() {
            let queue = self.queue.raw();
            // SAFETY: every provider has this operation, and the batch has room. A failure also raises an incident.
            let count = unsafe { (*(*queue).context).ops.poll_cq?(queue, BATCH as i32, self.batch.as_mut_ptr()) };
            self.unread = 0..usize::try_from(count).ok().filter(|count| *count > 0)?;
        }
        let entry = &self.batch[self.unread.start];
        Some(Completion {
            id: entry.wr_id,
            queue_pair: entry.qp_num,
            status: entry.status,
            len: entry.byte_len as usize,
        })
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Completion> {
        self.peek().inspect(|_| self.unread.start += 1)
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor lives as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }

    /// Silences the doorbell, and has the next new completion ring it. Older ones must be polled for afterwards.
    pub fn arm(&mut self) {
        let (queue, mut rung, mut context) = (self.queue.raw(), null_mut(), null_mut());
        // SAFETY: the channel serves only this queue, and each event is acknowledged.
        unsafe {
            while verbs().ibv_get_cq_event(self.channel.raw(), &raw mut rung, &raw mut context) == 0 {
                verbs().ibv_ack_cq_events(queue, 1);
            }
            (*(*queue).context).ops.req_notify_cq.map(|request| request(queue, 0));
        }
    }
}

/// Where receive buffers are posted.
enum Target {
    Shared(Arc<Handle<sys::ibv_srq>>),
    Own(QueuePair),
}

/// A receive queue with its buffers: one that queue pairs share, or that of a single one.
pub struct ReceiveQueue {
    target: Target,
    pub buffers: Slots,
    spent: Vec<usize>,
    /// How many spent buffers are worth a call.
    batch: usize,
}

impl ReceiveQueue {
    pub fn shared(device: &Device, count: usize, size: usize) -> Result<Self, Error> {
        let attr = sys::ibv_srq_attr { max_wr: count as u32, max_sge: 1, srq_limit: 0 };
        let mut wanted = sys::ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the queue is made from the domain, which becomes its parent.
        let queue = unsafe {
            let queue = verbs().ibv_create_srq(device.unlocked_domain(), &raw mut wanted);
            Handle::new(queue, sys::Verbs::ibv_destroy_srq, device.as_parent())
        };
        let queue = Arc::new(queue.map_err(device.cannot("create a shared receive queue"))?);
        Self::filled(device, Target::Shared(queue), count, size)
    }

    /// The queue of a queue pair that has been initialized.
    pub fn own(device: &Device, pair: &QueuePair, count: usize, size: usize) -> Result<Self, Error> {
        Self::filled(device, Target::Own(pair.clone()), count, size)
    }

    fn filled(device: &Device, target: Target, count: usize, size: usize) -> Result<Self, Error> {
        let (buffers, batch) = (Slots::private(device, count, size)?, (count / 4).clamp(1, BATCH));
        let mut this = Self { target, buffers, spent: (0..count).collect(), batch };
        this.refill().map_err(device.cannot("post receive buffers"))?;
        Ok(this)
    }

    pub(super) fn as_shared(&self) -> Option<&Arc<Handle<sys::ibv_srq>>> {
        if let Target::Shared(queue) = &self.target { Some(queue) } else { None }
    }

    /// Notes a buffer that has completed. Its bytes stay until [`ReceiveQueue::refill`].
    #[inline]
    pub fn spend(&mut self, buffer: usize) {
        self.spent.push(buffer);
    }

    /// Notes that a reset has taken back the first `count` buffers, which are all.
    pub fn spend_all(&mut self, count: usize) {
        self.spent = (0..count).collect();
    }

    /// Posts the spent buffers again once they are worth a call, and says how many.
    #[inline]
    pub fn refill(&mut self) -> io::Result<usize> {
        if self.spent.len() < self.batch { Ok(0) } else { self.post_spent() }
    }

    fn post_spent(&mut self) -> io::Result<usize> {
        let mark = if let Target::Own(pair) = &self.target { mark(pair) } else { RECEIVE };
        let posted = self.spent.chunks(BATCH).try_for_each(|chunk| {
            let mut list = [(sys::ibv_recv_wr::default(), sys::ibv_sge::default()); BATCH];
            let (mut next, mut refused) = (null_mut(), null_mut());
            for (&slot, (request, element)) in chunk.iter().zip(&mut list).rev() {
                *element = self.buffers.whole(slot);
                *request = sys::ibv_recv_wr { wr_id: mark | slot as u64, next, sg_list: element, num_sge: 1 };
                next = request;
            }
            // SAFETY: the list is valid during the call, and names our own buffers.
            let code = unsafe {
                match &self.target {
                    Target::Shared(queue) => (*(*queue.raw()).context)
                        .ops
                        .post_srq_recv
                        .map(|post| post(queue.raw(), next, &raw mut refused)),
                    Target::Own(pair) => {
                        (*(*pair.raw()).context).ops.post_recv.map(|post| post(pair.raw(), next, &raw mut refused))
                    }
                }
            };
            check(code.unwrap_or(libc::EOPNOTSUPP))
        });
        let count = self.spent.drain(..).len();
        posted.map(|()| count)
    }
}
