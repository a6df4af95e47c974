//! Connects iWARP queue pairs, which only the kernel's connection manager can do. librdmacm is loaded for them alone.
//!
//! The two sides have traded their queue pairs' numbers before. A caller shows the callee's random one, and a request
//! that shows none that is expected is rejected.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use railmpi_btl_api::Error;
use railmpi_rdma_core_sys::{self as sys, cm};
use rustix::net::SocketAddrAny;

use super::{Handle, Parent, check, string};
use crate::wire::End;

const RESOLVE_TIMEOUT_MS: i32 = 4000;
const BACKLOG: i32 = 1024;

fn load() -> Result<&'static cm::Cm, Error> {
    static LIBRARY: OnceLock<Result<cm::Cm, Error>> = OnceLock::new();
    // SAFETY: the library's initializers ask nothing of us, and it is never unloaded.
    let open = || unsafe { cm::Cm::new(sys::CM_SONAME) };
    let explain = |cause| Error::new(format!("{cause}; iWARP needs librdmacm (rdma-core)"));
    LIBRARY.get_or_init(|| open().map_err(explain)).as_ref().map_err(Error::clone)
}

fn library() -> &'static cm::Cm {
    load().expect("a dialer was made, so the library is there")
}

/// What has become of the connection of our queue pair with this end.
pub enum DialerEvent {
    Established(End),
    Broken(End, String),
}

/// One connection. It is cut when this is dropped.
struct Line {
    /// None while the peer has yet to call.
    id: Option<Handle<cm::rdma_cm_id>>,
    ours: End,
    theirs: End,
    reads: u8,
}

pub struct Dialer {
    lines: Vec<Line>,
    _listener: Handle<cm::rdma_cm_id>,
    channel: Arc<Handle<cm::rdma_event_channel>>,
    token: u64,
    ip: IpAddr,
    pub port: u16,
}

/// # Safety
/// `id` is new, and belongs to `channel`.
unsafe fn adopt(id: *mut cm::rdma_cm_id, channel: Parent) -> io::Result<Handle<cm::rdma_cm_id>> {
    // SAFETY: the caller's promise. Each event is acknowledged before its id can be dropped.
    unsafe { Handle::new(id, |_, id| library().rdma_destroy_id(id), [Some(channel), None]) }
}

fn create_id(channel: &Arc<Handle<cm::rdma_event_channel>>) -> io::Result<Handle<cm::rdma_cm_id>> {
    let mut id = null_mut();
    // SAFETY: the channel is open.
    unsafe {
        check(library().rdma_create_id(channel.raw(), &raw mut id, null_mut(), cm::RDMA_PS_TCP))?;
        adopt(id, channel.clone())
    }
}

impl Dialer {
    /// Listens on a free port of this address, for callers that show `token`.
    pub fn listen(ip: IpAddr, token: u64) -> Result<Self, Error> {
        unsafe fn destroy(_: &sys::Verbs, channel: *mut cm::rdma_event_channel) -> i32 {
            // SAFETY: its ids have gone before it.
            unsafe { library().rdma_destroy_event_channel(channel) };
            0
        }
        let library = load()?;
        // SAFETY: each object is used once it has been made, and the address is valid during the call.
        let listen = || unsafe {
            let channel = Arc::new(Handle::new(library.rdma_create_event_channel(), destroy, [None, None])?);
            let (listener, mut address) = (create_id(&channel)?, SocketAddrAny::from(SocketAddr::new(ip, 0)));
            check(library.rdma_bind_addr(listener.raw(), address.as_mut_ptr().cast()))?;
            check(library.rdma_listen(listener.raw(), BACKLOG))?;
            let port = u16::from_be(library.rdma_get_src_port(listener.raw()));
            let this = Self { lines: Vec::new(), _listener: listener, channel, token, ip, port };
            rustix::io::ioctl_fionbio(this.doorbell(), true)?;
            io::Result::Ok(this)
        };
        listen().map_err(|cause| Error::os(format_args!("listen on {ip} through /dev/infiniband/rdma_cm"), cause))
    }

    /// Readable while there is an event.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor lives as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }

    /// Lets the peer call, or prepares for [`Dialer::dial`].
    pub fn expect(&mut self, ours: End, theirs: End, reads: u8) {
        self.lines.push(Line { id: None, ours, theirs, reads });
    }

    /// Calls the peer that was expected on our queue pair. `token` is that of its rail.
    pub fn dial(&mut self, ours: End, to: SocketAddr, token: u64) -> io::Result<()> {
        let (id, [mut from, mut to]) =
            (create_id(&self.channel)?, [SocketAddr::new(self.ip, 0), to].map(SocketAddrAny::from));
        let (from, to) = (from.as_mut_ptr().cast(), to.as_mut_ptr().cast());
        // SAFETY: the addresses are valid during the call.
        check(unsafe { library().rdma_resolve_addr(id.raw(), from, to, RESOLVE_TIMEOUT_MS) })?;
        let line = self.lines.iter_mut().find(|line| line.ours == ours).ok_or(io::ErrorKind::NotFound)?;
        (line.id, line.theirs) = (Some(id), password(line.theirs, token));
        Ok(())
    }

    pub fn hang_up(&mut self, ours: End) {
        self.lines.retain(|line| line.ours != ours);
    }

    /// Takes the steps that are due, until one ends in something to report.
    pub fn next_event(&mut self) -> Option<DialerEvent> {
        loop {
            let mut event = null_mut();
            // SAFETY: the event and its private data are read only before it is acknowledged.
            let (id, kind, shown) = unsafe {
                check(library().rdma_get_cm_event(self.channel.raw(), &raw mut event)).ok()?;
                let (id, kind, data) = ((*event).id, (*event).event, (*event).param.conn);
                let is_long = !data.private_data.is_null() && usize::from(data.private_data_len) >= size_of::<End>();
                let shown = (kind == cm::RDMA_CM_EVENT_CONNECT_REQUEST && is_long)
                    .then(|| data.private_data.cast::<End>().read_unaligned());
                library().rdma_ack_cm_event(event);
                (id, kind, shown)
            };
            if let Some(event) = self.on_event(id, kind, shown) {
                return Some(event);
            }
        }
    }

    fn on_event(&mut self, id: *mut cm::rdma_cm_id, kind: u32, shown: Option<End>) -> Option<DialerEvent> {
        if kind == cm::RDMA_CM_EVENT_CONNECT_REQUEST {
            // SAFETY: a request comes with a new id.
            let id = unsafe { adopt(id, self.channel.clone()) }.ok()?;
            let is_called = |line: &&mut Line| line.id.is_none() && Some(password(line.ours, self.token)) == shown;
            let Some(line) = self.lines.iter_mut().find(is_called) else {
                // SAFETY: the id is that of a request.
                unsafe { library().rdma_reject(id.raw(), null_mut(), 0) };
                return None;
            };
            line.id = Some(id);
        }
        let line = self.lines.iter().find(|line| line.id.as_ref().is_some_and(|own| own.raw() == id))?;
        let mut wishes = cm::rdma_conn_param {
            private_data: (&raw const line.theirs).cast(),
            private_data_len: size_of::<End>() as u8,
            responder_resources: line.reads,
            initiator_depth: line.reads,
            qp_num: line.ours.queue_pair,
            ..Default::default()
        };
        // SAFETY: the id is ours, the parameters are valid during the call, and every event has a constant name.
        let step = unsafe {
            match kind {
                cm::RDMA_CM_EVENT_ADDR_RESOLVED => library().rdma_resolve_route(id, RESOLVE_TIMEOUT_MS),
                cm::RDMA_CM_EVENT_ROUTE_RESOLVED => library().rdma_connect(id, &raw mut wishes),
                cm::RDMA_CM_EVENT_CONNECT_REQUEST => library().rdma_accept(id, &raw mut wishes),
                cm::RDMA_CM_EVENT_ESTABLISHED => return Some(DialerEvent::Established(line.ours)),
                cm::RDMA_CM_EVENT_TIMEWAIT_EXIT | cm::RDMA_CM_EVENT_ADDR_CHANGE => 0,
                _ => return Some(DialerEvent::Broken(line.ours, string(library().rdma_event_str(kind)))),
            }
        };
        check(step).err().map(|cause| DialerEvent::Broken(line.ours, cause.to_string()))
    }
}

/// What a caller shows in order to reach this end of the rail with this token.
fn password(end: End, token: u64) -> End {
    bytemuck::cast(bytemuck::cast::<End, u64>(end) ^ token)
}
