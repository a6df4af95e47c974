//! Prints a backtrace when a fatal signal arrives, and then lets the signal end the process.
//!
//! All text is prepared beforehand, because the handler may interrupt the allocator.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

const FATAL: [(c_int, &str); 5] = [
    (libc::SIGSEGV, "SIGSEGV (segmentation fault)"),
    (libc::SIGBUS, "SIGBUS (bus error)"),
    (libc::SIGFPE, "SIGFPE (arithmetic error)"),
    (libc::SIGILL, "SIGILL (illegal instruction)"),
    (libc::SIGABRT, "SIGABRT (abort)"),
];
const STACK_BYTES: usize = 128 << 10;

static LABEL: OnceLock<String> = OnceLock::new();

/// Handles each fatal signal that has no handler yet. `label` begins the message. Only the first call counts.
pub fn install(label: String) {
    if LABEL.set(label).is_err() {
        return;
    }
    for (signal, _) in FATAL {
        // SAFETY: all zeros is a valid action, and `report` is fit to be a handler.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(signal, null(), &mut action) != 0 || action.sa_sigaction != libc::SIG_DFL {
                continue;
            }
            action.sa_sigaction = report as extern "C" fn(c_int) as usize;
            // Only an overflow needs another stack, and one that a thread has from elsewhere may be too small to unwind on.
            action.sa_flags = libc::SA_RESETHAND | if signal == libc::SIGSEGV { libc::SA_ONSTACK } else { 0 };
            libc::sigaction(signal, &action, null_mut());
        }
        if signal == libc::SIGSEGV {
            provide_stack();
        }
    }
}

/// Gives this thread a stack for the handler, which could not otherwise report an overflow. One that the
/// program has set stays.
fn provide_stack() {
    // SAFETY: all zeros is a valid description of a stack, and the mapping is never freed.
    unsafe {
        let mut stack: libc::stack_t = std::mem::zeroed();
        if libc::sigaltstack(null(), &mut stack) != 0 || stack.ss_flags & libc::SS_DISABLE == 0 {
            return;
        }
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let base = libc::mmap(null_mut(), STACK_BYTES, access, flags, -1, 0);
        if base != libc::MAP_FAILED {
            libc::sigaltstack(&libc::stack_t { ss_sp: base, ss_flags: 0, ss_size: STACK_BYTES }, null_mut());
        }
    }
}

extern "C" fn report(signal: c_int) {
    let name = FATAL.iter().find(|(fatal, _)| *fatal == signal).map_or("a signal", |(_, name)| name);
    // An allocation that fails aborts, in Rust and in C++, and leaves its cause in errno.
    let starved = signal == libc::SIGABRT && std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM);
    let advice =
        if starved { " after running out of memory (check `ulimit -v` and the job's memory limit)" } else { "" };
    let parts = [LABEL.get().map_or("", String::as_str), ": caught ", name, advice, " at\n"];
    let parts = parts.map(|part| std::io::IoSlice::new(part.as_bytes()));
    let mut frames = [null_mut::<c_void>(); 64];
    // SAFETY: the buffers are valid for their lengths, and `IoSlice` is laid out as `iovec`.
    unsafe {
        libc::writev(libc::STDERR_FILENO, parts.as_ptr().cast(), parts.len() as c_int);
        // The first backtrace loads the unwinder, which hangs if the crash was inside the allocator.
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::alarm(1);
        let depth = libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int);
        libc::alarm(0);
        libc::backtrace_symbols_fd(frames.as_ptr(), depth, libc::STDERR_FILENO);
        // A handler that the program has installed later may have called this one.
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

pub(crate) fn ignore_unless_handled(signal: c_int) {
    // SAFETY: all zeros is a valid action, and ignoring a signal runs no code.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        if libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
}

/// Ends the process without the exit handlers, which might call MPI.
pub fn exit_at_once(status: u8) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(status.into()) }
}
