//! Queue pairs, reliable and for datagrams: their states, and the work that is posted to them.

use std::io;
use std::ptr::null_mut;
use std::sync::Arc;

use railmpi_btl_api::{Atomic, Error, Remote};
use railmpi_rdma_core_sys as sys;

use super::memory::remote_access;
use super::{CompletionQueue, Device, Handle, Parent, ReceiveQueue, check, verbs};
use crate::plan::Path;
use crate::wire::{End, Location, NUMBER_MASK};

/// Datagrams with another key are dropped by the device.
const QUEUE_KEY: u32 = 0x7261_696c;
/// A sender whose receiver has no buffer tries again after 0.16 ms, for ever: the receiver may be computing.
const NOT_READY_DELAY: u8 = 8;
const NOT_READY_RETRIES: u8 = 7;

impl Path {
    fn to(&self, there: &Location) -> sys::ibv_ah_attr {
        let grh = sys::ibv_global_route {
            dgid: sys::ibv_gid { raw: there.gid },
            flow_label: 0,
            sgid_index: self.gid_index,
            hop_limit: 64,
            traffic_class: self.traffic_class,
        };
        let is_global = (self.always_global || there.gid[..8] != self.here.gid[..8]).into();
        let (dlid, sl, port_num) = (there.lid, self.service_level, self.port);
        sys::ibv_ah_attr { grh, dlid, sl, is_global, port_num, ..Default::default() }
    }
}

/// A port that datagrams go to.
pub struct Destination(Handle<sys::ibv_ah>);

impl Destination {
    /// On RoCE this waits until the neighbour is resolved.
    pub fn new(device: &Device, path: &Path, there: &Location) -> io::Result<Self> {
        // SAFETY: the handle is made from the domain, which becomes its parent.
        unsafe {
            let handle = verbs().ibv_create_ah(device.domain(), &mut path.to(there));
            Handle::new(handle, sys::Verbs::ibv_destroy_ah, device.as_parent()).map(Self)
        }
    }
}

#[derive(Clone, Copy)]
pub enum Bytes<'a> {
    /// Two parts that the provider copies during the call. Together they have at most the queue pair's inline size.
    Inline(&'a [u8], &'a [u8]),
    Registered {
        address: usize,
        len: usize,
        key: u32,
    },
}

impl Bytes<'_> {
    /// The elements, and how many of them count. Some devices take one of length 0 for one of 2 GiB.
    #[inline(always)]
    fn elements(self) -> ([sys::ibv_sge; 2], i32) {
        let element =
            |address: usize, len: usize, lkey| sys::ibv_sge { addr: address as u64, length: len as u32, lkey };
        let inline = |bytes: &[u8]| element(bytes.as_ptr().expose_provenance(), bytes.len(), 0);
        match self {
            Self::Inline([], only) | Self::Inline(only, []) => ([inline(only); 2], (!only.is_empty()).into()),
            Self::Inline(first, second) => ([inline(first), inline(second)], 2),
            Self::Registered { address, len, key } => ([element(address, len, key); 2], 1),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Send,
    /// A datagram for the queue pair with this number.
    SendTo(&'a Destination, u32),
    Write(Remote),
    Read(Remote),
    Atomic(Remote, Atomic),
}

pub struct Work<'a> {
    pub action: Action<'a>,
    pub bytes: Bytes<'a>,
    /// What its completion carries, below 2^63.
    pub id: u64,
    /// Whether success makes a completion. Failure always does.
    pub signaled: bool,
}

/// Where a reliable queue pair finds its receive buffers.
#[derive(Clone, Copy)]
pub enum Receives<'a> {
    Shared(&'a ReceiveQueue),
    /// In a queue of its own, of this length.
    Own(usize),
}

/// It is destroyed with its last clone.
#[derive(Clone)]
pub struct QueuePair {
    handle: Arc<Handle<sys::ibv_qp>>,
    pub end: End,
    /// The bytes that a request can carry itself.
    pub inline: usize,
}

impl QueuePair {
    /// A reliable queue pair that takes receive buffers, and is not yet connected.
    pub fn reliable(
        device: &Device,
        path: &Path,
        completions: &CompletionQueue,
        receives: Receives<'_>,
        depth: usize,
        inline: usize,
    ) -> Result<Self, Error> {
        let mut wanted = sys::ibv_qp_init_attr { qp_type: sys::IBV_QPT_RC, ..Default::default() };
        (wanted.cap.max_send_wr, wanted.cap.max_send_sge, wanted.cap.max_inline_data) =
            (depth as u32, 2, inline as u32);
        let shared = match receives {
            Receives::Shared(queue) => queue.as_shared().inspect(|queue| wanted.srq = queue.raw()),
            Receives::Own(count) => {
                (wanted.cap.max_recv_wr, wanted.cap.max_recv_sge) = (count as u32, 1);
                None
            }
        };
        let shared = shared.map(|queue| queue.clone() as Parent);
        // No attribute gives the inline size: a device only refuses one that is too large.
        let pair = loop {
            match Self::create(device, device.unlocked_domain(), completions, wanted, shared.clone()) {
                Err(_) if wanted.cap.max_inline_data > 0 => {
                    wanted.cap.max_inline_data = (wanted.cap.max_inline_data * 3 / 4) / 16 * 16;
                }
                result => break result?,
            }
        };
        let (port_num, pkey_index, qp_access_flags) = (path.port, path.partition_index, remote_access(device));
        let attributes = sys::ibv_qp_attr { port_num, pkey_index, qp_access_flags, ..Default::default() };
        let partition = if device.is_iwarp { 0 } else { sys::IBV_QP_PKEY_INDEX };
        pair.enter(sys::IBV_QPS_INIT, attributes, sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS | partition)
            .map_err(device.cannot("initialize a queue pair"))?;
        Ok(pair)
    }

    /// A datagram queue pair that has not yet been started.
    pub fn datagram(
        device: &Device,
        completions: &CompletionQueue,
        sends: usize,
        receives: usize,
    ) -> Result<Self, Error> {
        let (max_send_wr, max_recv_wr) = (sends as u32, receives as u32);
        let cap = sys::ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge: 1, max_recv_sge: 1, max_inline_data: 0 };
        let wanted = sys::ibv_qp_init_attr { cap, qp_type: sys::IBV_QPT_UD, ..Default::default() };
        Self::create(device, device.domain(), completions, wanted, None)
    }

    fn create(
        device: &Device,
        domain: *mut sys::ibv_pd,
        completions: &CompletionQueue,
        mut wanted: sys::ibv_qp_init_attr,
        receives: Option<Parent>,
    ) -> Result<Self, Error> {
        (wanted.send_cq, wanted.recv_cq) = (completions.queue.raw(), completions.queue.raw());
        let (first_packet, inline) = (railmpi_btl_api::host::secret() as u32 & NUMBER_MASK, wanted.cap.max_inline_data);
        // SAFETY: the queues become its parents, and keep the domain alive.
        unsafe {
            let pair = verbs().ibv_create_qp(domain, &raw mut wanted);
            let handle = Handle::new(pair, sys::Verbs::ibv_destroy_qp, [Some(completions.queue.clone()), receives])
                .map_err(device.cannot("create a queue pair"))?;
            let end = End { queue_pair: (*pair).qp_num, first_packet };
            Ok(Self { handle: Arc::new(handle), end, inline: inline as usize })
        }
    }

    pub(super) fn raw(&self) -> *mut sys::ibv_qp {
        self.handle.raw()
    }

    fn enter(&self, qp_state: sys::ibv_qp_state, attributes: sys::ibv_qp_attr, mask: u32) -> io::Result<()> {
        let (mut attributes, mask) = (sys::ibv_qp_attr { qp_state, ..attributes }, sys::IBV_QP_STATE | mask);
        // SAFETY: the kernel checks the transition.
        check(unsafe { verbs().ibv_modify_qp(self.handle.raw(), &raw mut attributes, mask as i32) })
    }

    /// Makes a reliable queue pair ready to receive from the peer's, and to send to it. On iWARP a
    /// [`Dialer`](super::Dialer) does that instead.
    pub fn connect(&self, device: &Device, path: &Path, there: &Location, end: End) -> Result<(), Error> {
        let all = sys::ibv_qp_attr {
            ah_attr: path.to(there),
            path_mtu: path.here.mtu.min(there.mtu).into(),
            dest_qp_num: end.queue_pair,
            rq_psn: end.first_packet,
            max_dest_rd_atomic: path.here.reads,
            min_rnr_timer: NOT_READY_DELAY,
            sq_psn: self.end.first_packet,
            max_rd_atomic: path.here.reads.min(there.reads),
            timeout: path.timeout,
            retry_cnt: path.retries,
            rnr_retry: NOT_READY_RETRIES,
            ..Default::default()
        };
        let peer = sys::IBV_QP_AV | sys::IBV_QP_PATH_MTU | sys::IBV_QP_DEST_QPN | sys::IBV_QP_RQ_PSN;
        let receiving = sys::IBV_QP_MAX_DEST_RD_ATOMIC | sys::IBV_QP_MIN_RNR_TIMER;
        let sending = sys::IBV_QP_SQ_PSN | sys::IBV_QP_MAX_QP_RD_ATOMIC;
        let retrying = sys::IBV_QP_TIMEOUT | sys::IBV_QP_RETRY_CNT | sys::IBV_QP_RNR_RETRY;
        [(sys::IBV_QPS_RTR, peer | receiving), (sys::IBV_QPS_RTS, sending | retrying)]
            .into_iter()
            .try_for_each(|(state, mask)| self.enter(state, all, mask))
            .map_err(device.cannot("connect a queue pair"))
    }

    /// Drops all work without completions. It is only for one that has failed, since irdma takes it for a halt.
    pub fn reset(&self) -> io::Result<()> {
        self.enter(sys::IBV_QPS_RESET, Default::default(), 0)
    }

    /// Makes a new or reset datagram queue pair ready.
    pub fn start(&self, path: &Path) -> io::Result<()> {
        let (port_num, pkey_index) = (path.port, path.partition_index);
        let all = sys::ibv_qp_attr { port_num, pkey_index, qkey: QUEUE_KEY, ..Default::default() };
        self.enter(sys::IBV_QPS_INIT, all, sys::IBV_QP_PORT | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_QKEY)?;
        self.enter(sys::IBV_QPS_RTR, all, 0)?;
        self.enter(sys::IBV_QPS_RTS, all, sys::IBV_QP_SQ_PSN)
    }

    /// Shuts the peer out of our memory. Sending goes on.
    pub fn forbid_access(&self) -> io::Result<()> {
        self.enter(sys::IBV_QPS_RTS, Default::default(), sys::IBV_QP_ACCESS_FLAGS)
    }

    /// Ends all work in both directions.
    pub fn halt(&self) {
        // It fails only on a device that has stopped anyway.
        let _ = self.enter(sys::IBV_QPS_ERR, Default::default(), 0);
    }

    /// Whether the driver promises that the bytes of a write land in order. It says so only once it is connected.
    pub fn writes_land_in_order(&self) -> bool {
        let query = verbs().ibv_query_qp_data_in_order.as_ref();
        // SAFETY: the call only reads the queue pair.
        query.is_ok_and(|query| unsafe { query(self.handle.raw(), sys::IBV_WR_RDMA_WRITE, 0) } == 1)
    }

    #[inline(always)]
    pub fn post(&self, work: Work<'_>) -> io::Result<()> {
        let (mut elements, num_sge) = work.bytes.elements();
        let is_inline = matches!(work.bytes, Bytes::Inline(..)) && num_sge != 0;
        let mut request = sys::ibv_send_wr {
            wr_id: work.id,
            sg_list: elements.as_mut_ptr(),
            num_sge,
            send_flags: (u32::from(work.signaled) * sys::IBV_SEND_SIGNALED)
                | (u32::from(is_inline) * sys::IBV_SEND_INLINE),
            ..Default::default()
        };
        request.opcode = match work.action {
            Action::Send => sys::IBV_WR_SEND,
            Action::SendTo(destination, queue_pair) => {
                request.wr.ud.ah = destination.0.raw();
                (request.wr.ud.remote_qpn, request.wr.ud.remote_qkey) = (queue_pair, QUEUE_KEY);
                sys::IBV_WR_SEND
            }
            Action::Write(remote) | Action::Read(remote) => {
                (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (remote.address, remote.key as u32);
                if let Action::Write(_) = work.action { sys::IBV_WR_RDMA_WRITE } else { sys::IBV_WR_RDMA_READ }
            }
            Action::Atomic(remote, atomic) => {
                let (opcode, operand, new) = match atomic {
                    Atomic::FetchAdd(term) => (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, term, 0),
                    Atomic::CompareSwap { expected, new } => (sys::IBV_WR_ATOMIC_CMP_AND_SWP, expected, new),
                    _ => return Err(io::ErrorKind::Unsupported.into()),
                };
                (request.wr.atomic.remote_addr, request.wr.atomic.rkey) = (remote.address, remote.key as u32);
                (request.wr.atomic.compare_add, request.wr.atomic.swap) = (operand, new);
                opcode
            }
        };
        let (pair, mut refused) = (self.handle.raw(), null_mut());
        // SAFETY: the request and any inline bytes are valid during the call. The device checks other bytes by key.
        check(unsafe {
            (*(*pair).context)
                .ops
                .post_send
                .map_or(libc::EOPNOTSUPP, |post| post(pair, &raw mut request, &raw mut refused))
        })
    }
}
