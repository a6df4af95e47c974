//! The queues that queue pairs share: one of completions, and one of receive buffers.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use railmpi_btl_api::Error;
use railmpi_rdma_core_sys as sys;

use super::{Device, Handle, Parent, Slots, check, verbs};

/// How many completions are fetched, and how many buffers are posted, in one call.
const BATCH: usize = 16;

/// Set in the id of a receive, above the number of its buffer.
const RECEIVE: u64 = 1 << 63;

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
        if self.id & RECEIVE == 0 { Err(self.id) } else { Ok((self.id ^ RECEIVE) as usize) }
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

/// Hands buffers to a call that posts a list of receives.
pub(super) fn post_receives(
    slots: &Slots,
    which: &[usize],
    post: impl Fn(*mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> Option<i32>,
) -> io::Result<()> {
    which.chunks(BATCH).try_for_each(|chunk| {
        let mut list = [(sys::ibv_recv_wr::default(), sys::ibv_sge::default()); BATCH];
        let (mut next, mut refused) = (null_mut(), null_mut());
        for (&slot, (request, element)) in chunk.iter().zip(&mut list).rev() {
            *element = slots.whole(slot);
            *request = sys::ibv_recv_wr { wr_id: RECEIVE | slot as u64, next, sg_list: element, num_sge: 1 };
            next = request;
        }
        check(post(next, &raw mut refused).unwrap_or(libc::EOPNOTSUPP))
    })
}

/// A shared receive queue with its buffers.
pub struct SharedQueue {
    pub(super) queue: Arc<Handle<sys::ibv_srq>>,
    pub buffers: Slots,
    spent: Vec<usize>,
}

impl SharedQueue {
    pub fn new(device: &Device, count: usize, size: usize) -> Result<Self, Error> {
        let attr = sys::ibv_srq_attr { max_wr: count as u32, max_sge: 1, srq_limit: 0 };
        let mut wanted = sys::ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the queue is made from the domain, which becomes its parent.
        let queue = unsafe {
            let queue = verbs().ibv_create_srq(device.domain(), &raw mut wanted);
            Handle::new(queue, sys::Verbs::ibv_destroy_srq, device.as_parent())
        };
        let queue = Arc::new(queue.map_err(device.cannot("create a shared receive queue"))?);
        let mut this = Self { queue, buffers: Slots::private(device, count, size)?, spent: (0..count).collect() };
        this.post_spent().map_err(device.cannot("post receive buffers"))?;
        Ok(this)
    }

    /// Notes a buffer that has completed. Its bytes stay until [`SharedQueue::refill`].
    #[inline]
    pub fn spend(&mut self, buffer: usize) {
        self.spent.push(buffer);
    }

    /// Posts the spent buffers again, once they are worth a call.
    #[inline]
    pub fn refill(&mut self) -> io::Result<()> {
        if self.spent.len() < BATCH { Ok(()) } else { self.post_spent() }
    }

    fn post_spent(&mut self) -> io::Result<()> {
        let queue = self.queue.raw();
        // SAFETY: the list is valid during the call, and names our own buffers.
        let post = |list, refused| Some(unsafe { (*(*queue).context).ops.post_srq_recv?(queue, list, refused) });
        let posted = post_receives(&self.buffers, &self.spent, post);
        self.spent.clear();
        posted
    }
}
