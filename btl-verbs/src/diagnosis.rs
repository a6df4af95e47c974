//! Turns the device's codes into a likely cause, and what to do about it.

use std::io;

use railmpi_btl_api::Error;
use railmpi_rdma_core_sys as sys;
use rustix::process::{Resource, getrlimit};

use crate::hardware;

/// A call that has failed. Queues are pinned just as buffers are, so any of them may meet the memlock limit.
pub fn refusal(attempt: &str, device: &str, cause: io::Error) -> Error {
    let attempt = format!("{attempt} on {device}");
    match (cause.raw_os_error(), getrlimit(Resource::Memlock).current) {
        (Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN), Some(limit)) => Error::new(format!(
            "cannot {attempt}: {cause}; the memlock limit is {} KiB, so raise it with `ulimit -l unlimited` where \
             the ranks start (limits.conf, or LimitMEMLOCK for a systemd service)",
            limit >> 10
        )),
        (Some(libc::ENOMEM | libc::EAGAIN), None) => Error::new(format!(
            "cannot {attempt}: {cause}; check `rdma.max` of the job's cgroup, and what others hold with `rdma resource`"
        )),
        _ => Error::os(attempt, cause),
    }
}

pub fn completion(status: sys::ibv_wc_status) -> String {
    let cause = match status {
        sys::IBV_WC_RETRY_EXC_ERR => {
            "the peer has died or the path to it is broken; check cables and switches, or on a congested fabric raise \
             btl_verbs_timeout"
        }
        sys::IBV_WC_WR_FLUSH_ERR => "the connection has broken; check whether the link is up",
        sys::IBV_WC_REM_ACCESS_ERR | sys::IBV_WC_REM_INV_REQ_ERR => {
            "the peer has closed the connection, or has freed the memory that was addressed"
        }
        sys::IBV_WC_LOC_PROT_ERR => "a buffer was probably freed while in use",
        _ => "see the kernel's log on both hosts",
    };
    format!("{}: {cause}", hardware::status_name(status))
}

/// What an event means for a port, unless it is harmless.
pub fn port_event(event: sys::ibv_event_type) -> Option<&'static str> {
    Some(match event {
        sys::IBV_EVENT_PORT_ERR => "the port's link has gone down",
        sys::IBV_EVENT_LID_CHANGE => "the subnet manager has changed the port's LID",
        sys::IBV_EVENT_PKEY_CHANGE => "the port's partition keys have changed",
        sys::IBV_EVENT_GID_CHANGE => "the port's addresses have changed",
        _ => return None,
    })
}
