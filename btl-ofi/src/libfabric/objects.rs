//! The libfabric objects behind one endpoint. They are closed in the reverse order of their opening.

use std::ptr::null_mut;

use railmpi_btl_api::Error;
use railmpi_libfabric_sys::{self as sys, fid, fid_av, fid_cq, fid_domain, fid_ep, fid_fabric};

use super::Offer;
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
}

/// # Safety
/// `object` is open, and is not used again.
pub unsafe fn close(object: *mut fid) -> i32 {
    // SAFETY: by the caller's promise.
    unsafe { call!(object, ops.close(object)) }
}

impl Objects {
    /// Opens an endpoint whose one completion queue has room for `completions`.
    pub fn open(offer: &Offer, completions: usize) -> Result<Self, Error> {
        let mut it = Self {
            fabric: null_mut(),
            domain: null_mut(),
            addresses: null_mut(),
            queue: null_mut(),
            endpoint: null_mut(),
            buffers: null_mut(),
            descriptor: -1,
        };
        let (info, none) = (offer.info.raw(), null_mut());
        // SAFETY: each object is used only once it is open, and each begins with its `fid`.
        unsafe {
            check("open the fabric", library()?.fi_fabric((*info).fabric_attr, &mut it.fabric, none))?;
            check("open the domain", call!(it.fabric, ops.domain(it.fabric, info, &mut it.domain, none)))?;
            let mut table = sys::fi_av_attr { type_: (*(*info).domain_attr).av_type, ..Default::default() };
            let code = call!(it.domain, ops.av_open(it.domain, &mut table, &mut it.addresses, none));
            check("open an address vector", code)?;
            it.open_queue(completions)?;
            check("open an endpoint", call!(it.domain, ops.endpoint(it.domain, info, &mut it.endpoint, none)))?;
            let (endpoint, both) = (it.endpoint.cast::<fid>(), u64::from(sys::FI_SEND | sys::FI_RECV));
            check("bind the address vector", call!(endpoint, ops.bind(endpoint, it.addresses.cast(), 0)))?;
            check("bind the completion queue", call!(endpoint, ops.bind(endpoint, it.queue.cast(), both)))?;
            check("enable the endpoint", call!(endpoint, ops.control(endpoint, sys::FI_ENABLE as i32, none)))?;
        }
        Ok(it)
    }

    fn open_queue(&mut self, size: usize) -> Result<(), Error> {
        let mut open = |wait_obj| {
            let mut wanted = sys::fi_cq_attr { size, format: sys::FI_CQ_FORMAT_MSG, wait_obj, ..Default::default() };
            // SAFETY: the domain is open.
            unsafe { call!(self.domain, ops.cq_open(self.domain, &mut wanted, &mut self.queue, null_mut())) }
        };
        if open(sys::FI_WAIT_FD) != 0 {
            return check("open a completion queue", open(sys::FI_WAIT_NONE));
        }
        let (queue, mut descriptor) = (self.queue.cast::<fid>(), -1);
        // SAFETY: the queue is open, and its wait object is one `int`.
        if unsafe { call!(queue, ops.control(queue, sys::FI_GETWAIT as i32, (&raw mut descriptor).cast())) } == 0 {
            self.descriptor = descriptor;
        }
        Ok(())
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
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
