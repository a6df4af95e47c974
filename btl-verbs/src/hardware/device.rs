//! An open device with its protection domain: what it says about itself, and what happens to it.

use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use railmpi_btl_api::Error;
use railmpi_rdma_core_sys as sys;

use super::{Handle, Parent, check, load, string, verbs};
use crate::diagnosis;

#[derive(Clone)]
pub struct Device {
    pub name: String,
    pub is_iwarp: bool,
    pub limits: sys::ibv_device_attr,
    context: Arc<Handle<sys::ibv_context>>,
    domain: Arc<Handle<sys::ibv_pd>>,
    /// The same domain, for queues that only one thread at a time posts to.
    unlocked: Arc<Handle<sys::ibv_pd>>,
}

/// The extended operations of a context, if they include those of thread domains.
///
/// # Safety
/// The context is open.
unsafe fn extended(context: *mut sys::ibv_context) -> Option<*const sys::verbs_context> {
    const NEEDED: usize = size_of::<sys::verbs_context>() - offset_of!(sys::verbs_context, alloc_parent_domain);
    let whole = context.wrapping_byte_sub(offset_of!(sys::verbs_context, context)).cast::<sys::verbs_context>();
    // SAFETY: a context with this mark ends a `verbs_context`, which grows at its front and has `sz` bytes.
    unsafe { ((*context).abi_compat.addr() == usize::MAX && (*whole).sz >= NEEDED).then_some(whole.cast_const()) }
}

/// An asynchronous event.
pub enum Incident {
    Port(u8, sys::ibv_event_type),
    /// The queue pair with this number has failed.
    QueuePair(u32, String),
    /// The device or a shared queue has failed.
    Fatal(String),
    Harmless,
}

impl Device {
    /// Opens a device anew, so that the caller has its events to itself.
    pub fn open(name: &str) -> Result<Self, Error> {
        let (verbs, mut count) = (load()?, 0);
        let unseen =
            || Error::new("libibverbs does not see it; install its provider, and give a container /dev/infiniband");
        // SAFETY: the list has `count` devices, and is freed after its last use. An open device outlives it.
        unsafe {
            let list = verbs.ibv_get_device_list(&raw mut count);
            if list.is_null() {
                return Err(unseen());
            }
            let devices = std::slice::from_raw_parts(list, count as usize);
            let found = devices.iter().find(|device| string((***device).name.as_ptr()) == name);
            let opened = found.map(|device| Self::from_raw(name, *device)).transpose();
            verbs.ibv_free_device_list(list);
            opened.map_err(|cause| diagnosis::refusal("open the device", name, cause))?.ok_or_else(unseen)
        }
    }

    /// # Safety
    /// `device` is from a list that has not been freed.
    unsafe fn from_raw(name: &str, device: *mut sys::ibv_device) -> io::Result<Self> {
        let mut limits = sys::ibv_device_attr::default();
        // SAFETY: the caller's promise; each further call is given the context that was just opened.
        let this = unsafe {
            let context = Handle::new(verbs().ibv_open_device(device), sys::Verbs::ibv_close_device, [None, None])?;
            let context = Arc::new(context);
            check(verbs().ibv_query_device(context.raw(), &raw mut limits))?;
            let parents = [Some(context.clone() as Parent), None];
            let domain = Handle::new(verbs().ibv_alloc_pd(context.raw()), sys::Verbs::ibv_dealloc_pd, parents)?;
            let (domain, is_iwarp) = (Arc::new(domain), (*device).transport_type == sys::IBV_TRANSPORT_IWARP);
            Self { name: name.into(), is_iwarp, limits, context, unlocked: domain.clone(), domain }
        };
        rustix::io::ioctl_fionbio(this.incidents(), true)?;
        Ok(this)
    }

    /// Has the provider leave out the locks of reliable queue pairs and receive queues, where it can. Only one thread
    /// at a time may then post to any of them.
    pub fn drop_locks(&mut self) {
        unsafe fn free(_: &sys::Verbs, threads: *mut sys::ibv_td) -> i32 {
            // SAFETY: the domain came from these operations.
            unsafe { extended((*threads).context).and_then(|ops| (*ops).dealloc_td).map_or(0, |free| free(threads)) }
        }
        // SAFETY: each object is made from live ones, which become its parents.
        let create = || unsafe {
            let ops = extended(self.context())?;
            let threads = (*ops).alloc_td?(self.context(), &mut Default::default());
            let threads = Handle::new(threads, free, self.as_parent()).ok()?;
            let (pd, td) = (self.domain(), threads.raw());
            let mut wanted = sys::ibv_parent_domain_init_attr { pd, td, ..Default::default() };
            let domain = (*ops).alloc_parent_domain?(self.context(), &raw mut wanted);
            Handle::new(domain, sys::Verbs::ibv_dealloc_pd, [Some(Arc::new(threads) as Parent), None]).ok()
        };
        if let Some(domain) = create() {
            self.unlocked = Arc::new(domain);
        }
    }

    pub fn has_atomics(&self) -> bool {
        self.limits.atomic_cap != sys::IBV_ATOMIC_NONE
    }

    pub fn port(&self, port: u8) -> io::Result<sys::ibv_port_attr> {
        let mut state = sys::ibv_port_attr::default();
        // SAFETY: the call fills a prefix of the structure.
        check(unsafe { verbs().ibv_query_port(self.context(), port, (&raw mut state).cast()) })?;
        Ok(state)
    }

    /// An entry of the port's GID table, unless it is empty.
    pub fn gid(&self, port: u8, index: u8) -> Option<[u8; 16]> {
        let mut gid = sys::ibv_gid::default();
        // SAFETY: the call checks port and index, and any bytes make a GID.
        let (code, gid) = unsafe { (verbs().ibv_query_gid(self.context(), port, index.into(), &raw mut gid), gid.raw) };
        (code == 0 && gid[8..] != [0; 8]).then_some(gid)
    }

    pub fn partition_key(&self, port: u8, index: u16) -> Option<u16> {
        let mut key = 0;
        // SAFETY: the call checks port and index.
        let code = unsafe { verbs().ibv_query_pkey(self.context(), port, index.into(), &raw mut key) };
        (code == 0).then_some(u16::from_be(key))
    }

    /// Readable while there is an incident.
    pub fn incidents(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor lives as long as the context.
        unsafe { BorrowedFd::borrow_raw((*self.context()).async_fd) }
    }

    pub fn next_incident(&self) -> Option<Incident> {
        let mut event = sys::ibv_async_event::default();
        // SAFETY: the type says which member of the union is set. A queue pair lives until its event is acknowledged.
        unsafe {
            check(verbs().ibv_get_async_event(self.context(), &raw mut event)).ok()?;
            let (kind, name) = (event.event_type, string(verbs().ibv_event_type_str(event.event_type)));
            let incident = match kind {
                sys::IBV_EVENT_DEVICE_FATAL | sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR => Incident::Fatal(name),
                sys::IBV_EVENT_QP_FATAL | sys::IBV_EVENT_QP_REQ_ERR | sys::IBV_EVENT_QP_ACCESS_ERR => {
                    Incident::QueuePair((*event.element.qp).qp_num, name)
                }
                sys::IBV_EVENT_PORT_ACTIVE
                | sys::IBV_EVENT_PORT_ERR
                | sys::IBV_EVENT_LID_CHANGE
                | sys::IBV_EVENT_PKEY_CHANGE
                | sys::IBV_EVENT_GID_CHANGE => Incident::Port(event.element.port_num as u8, kind),
                _ => Incident::Harmless,
            };
            verbs().ibv_ack_async_event(&raw mut event);
            Some(incident)
        }
    }

    pub(super) fn context(&self) -> *mut sys::ibv_context {
        self.context.raw()
    }

    pub(super) fn domain(&self) -> *mut sys::ibv_pd {
        self.domain.raw()
    }

    pub(super) fn unlocked_domain(&self) -> *mut sys::ibv_pd {
        self.unlocked.raw()
    }

    pub(super) fn as_parent(&self) -> [Option<Parent>; 2] {
        [Some(self.unlocked.clone()), None]
    }

    pub(super) fn cannot(&self, attempt: &str) -> impl Fn(io::Error) -> Error {
        move |cause| diagnosis::refusal(attempt, &self.name, cause)
    }
}
