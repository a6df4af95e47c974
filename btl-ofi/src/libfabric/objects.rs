//! The libfabric objects behind one endpoint. They are closed in the reverse order of their opening.

use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use railmpi_btl_api::Error;
use railmpi_libfabric_sys::{self as sys, fid, fid_av, fid_cq, fid_domain, fid_ep, fid_fabric};

use super::Description;
use super::library::{check, library};

pub struct Objects {
    pub fabric: *mut fid_fabric,
    pub domain: *mut fid_domain,
    pub addresses: *mut fid_av,
    pub queue: *mut fid_cq,
    pub endpoint: *mut fid_ep,
    /// A registration of the port's own buffers.
    pub buffers: *mut fid,
    /// The queue's descriptor to sleep on, or -1.
    pub descriptor: i32,
    kin: Option<Arc<Kin>>,
}

// SAFETY: `FI_THREAD_DOMAIN` allows calls from any thread, one at a time, and no other endpoint has this domain.
unsafe impl Send for Objects {}

/// The endpoints of `shm` in one process write to each other's memory, which closing unmaps. So those that have been
/// dropped wait here for the last.
type Kin = Mutex<Vec<Objects>>;

fn kin() -> Arc<Kin> {
    static LIVING: Mutex<Weak<Kin>> = Mutex::new(Weak::new());
    let mut living = LIVING.lock();
    let kin = living.upgrade().unwrap_or_default();
    *living = Arc::downgrade(&kin);
    kin
}

/// # Safety
/// `object` is open, and is not used again.
pub unsafe fn close(object: *mut fid) -> i32 {
    // SAFETY: by the caller's promise.
    unsafe { call!(object, ops.close(object)) }
}

impl Objects {
    /// Opens an endpoint whose one completion queue has room for `completions`. With multi-receive, a buffer is given
    /// back once less than `room` is left in it.
    pub fn open(description: &Description, completions: usize, room: usize) -> Result<Self, Error> {
        let mut it = Self {
            fabric: null_mut(),
            domain: null_mut(),
            addresses: null_mut(),
            queue: null_mut(),
            endpoint: null_mut(),
            buffers: null_mut(),
            descriptor: -1,
            kin: (description.facts.provider == "shm").then(kin),
        };
        let (info, none) = (description.info.raw(), null_mut());
        // SAFETY: each object is used only once it is open, and each begins with its `fid`.
        unsafe {
            check("open the fabric", library()?.fi_fabric((*info).fabric_attr, &mut it.fabric, none))?;
            check("open the domain", call!(it.fabric, ops.domain(it.fabric, info, &mut it.domain, none)))?;
            let mut table = sys::fi_av_attr { type_: (*(*info).domain_attr).av_type, ..Default::default() };
            let code = call!(it.domain, ops.av_open(it.domain, &mut table, &mut it.addresses, none));
            check("open an address vector", code)?;
            let can_wait = it.open_queue(completions, description.queue_format())?;
            check("open an endpoint", call!(it.domain, ops.endpoint(it.domain, info, &mut it.endpoint, none)))?;
            let (endpoint, both) = (it.endpoint.cast::<fid>(), u64::from(sys::FI_SEND | sys::FI_RECV));
            // It would name its file after the pid, and so meet one that a killed process has left.
            if description.facts.provider == "shm" {
                let mut name = format!("fi_shm://railmpi-{:x}\0", railmpi_btl_api::host::secret());
                let code = call!(it.endpoint, cm.setname(endpoint, name.as_mut_ptr().cast(), name.len()));
                check("name the endpoint", code)?;
            }
            check("bind the address vector", call!(endpoint, ops.bind(endpoint, it.addresses.cast(), 0)))?;
            check("bind the completion queue", call!(endpoint, ops.bind(endpoint, it.queue.cast(), both)))?;
            let set_room = || {
                let (level, name, room) =
                    (sys::FI_OPT_ENDPOINT as i32, sys::FI_OPT_MIN_MULTI_RECV as i32, (&raw const room).cast());
                let set = || call!(it.endpoint, ops.setopt(endpoint, level, name, room, size_of::<usize>()));
                check("set up multi-receive", if description.facts.has_multi_receive { set() } else { 0 })
            };
            let enable =
                || check("enable the endpoint", call!(endpoint, ops.control(endpoint, sys::FI_ENABLE as i32, none)));
            // The manual asks for the option first, but `shm` of libfabric 1 crashes on that.
            if description.facts.provider == "shm" && library()?.fi_version() >> 16 == 1 {
                enable().and_then(|()| set_room())?;
            } else {
                set_room().and_then(|()| enable())?;
            }
            // usnic gives the descriptor, one `int`, only of a queue that is bound.
            let (queue, mut descriptor) = (it.queue.cast::<fid>(), -1);
            if can_wait && call!(queue, ops.control(queue, sys::FI_GETWAIT as i32, (&raw mut descriptor).cast())) == 0 {
                it.descriptor = descriptor;
            }
        }
        Ok(it)
    }

    /// The longest send, if the endpoint has a limit apart from that of RMA.
    pub fn longest_send(&self) -> Option<usize> {
        /// It is newer than the bindings.
        const FI_OPT_MAX_MSG_SIZE: i32 = 12;
        let (endpoint, level, mut limit, mut len) =
            (self.endpoint, sys::FI_OPT_ENDPOINT as i32, 0usize, size_of::<usize>());
        // SAFETY: the endpoint is open, and the option is one `size_t`.
        let code = unsafe {
            call!(endpoint, ops.getopt(endpoint.cast(), level, FI_OPT_MAX_MSG_SIZE, (&raw mut limit).cast(), &mut len))
        };
        (code == 0 && limit != 0).then_some(limit)
    }

    /// Says whether the queue has a descriptor.
    fn open_queue(&mut self, size: usize, format: sys::fi_cq_format) -> Result<bool, Error> {
        let mut open = |wait_obj| {
            let mut wanted = sys::fi_cq_attr { size, format, wait_obj, ..Default::default() };
            // SAFETY: the domain is open.
            unsafe { call!(self.domain, ops.cq_open(self.domain, &mut wanted, &mut self.queue, null_mut())) }
        };
        if open(sys::FI_WAIT_FD) == 0 {
            Ok(true)
        } else {
            check("open a completion queue", open(sys::FI_WAIT_NONE)).map(|()| false)
        }
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        if let Some(kin) = self.kin.take() {
            return kin.lock().push(Self { kin: None, ..*self });
        }
        // SAFETY: each object that is not null is open, and is closed once.
        let close = |object: *mut fid| object.is_null() || unsafe { close(object) } == 0;
        // Posted receives use the registration, unless it is bound to the endpoint, which then refuses to go first.
        let endpoint_closed = close(self.endpoint.cast());
        close(self.buffers);
        if !endpoint_closed {
            close(self.endpoint.cast());
        }
        for object in [self.queue.cast(), self.addresses.cast(), self.domain.cast(), self.fabric.cast()] {
            close(object);
        }
    }
}
