//! Starts threads of the library that the program never notices.

use std::thread::JoinHandle;

use railmpi_btl_api::Error;

/// With a time slice this short, the kernel lets a thread run as soon as it wakes, even beside one that computes.
const SLICE_NS: u64 = 100_000;

/// Starts a thread that takes none of the program's signals.
pub(crate) fn start_thread(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Error> {
    let body = || {
        ask_for_short_slices();
        body();
    };
    // SAFETY: all zeros is a valid set. The new thread inherits the full mask, and the caller's is restored.
    let started = unsafe {
        let (mut all, mut old) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        let started = std::thread::Builder::new().name(name.into()).spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
        started
    };
    started.map_err(|cause| Error::os(format_args!("start the thread {name}"), cause))
}

/// Linux heeds it from 6.12 on. The thread's share of its core stays the same.
fn ask_for_short_slices() {
    const SIZE: usize = size_of::<libc::sched_attr>();
    // SAFETY: all zeros is a valid value, and the kernel reads and writes no more than its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, SIZE, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
