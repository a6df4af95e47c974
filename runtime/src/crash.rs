//! Prints a backtrace when a fatal signal arrives, and then lets the signal end the process.
//!
//! All text is prepared beforehand, because the handler may interrupt the allocator.

use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use crate::backtrace::{Printer, Stack};

const FATAL: [(c_int, &str); 5] = [
    (libc::SIGSEGV, "SIGSEGV (segmentation fault)"),
    (libc::SIGBUS, "SIGBUS (bus error)"),
    (libc::SIGFPE, "SIGFPE (arithmetic error)"),
    (libc::SIGILL, "SIGILL (illegal instruction)"),
    (libc::SIGABRT, "SIGABRT (abort)"),
];
/// How long `railmpi backtrace` may take. It then fails, and the frames are printed as addresses.
pub const TOOL_SECONDS: u32 = 10;
const STACK_BYTES: usize = 128 << 10;

static PRINTER: OnceLock<Printer> = OnceLock::new();

/// Handles each fatal signal that has no handler yet. `label` begins each line. Only the first call counts.
pub fn install(label: String) {
    if PRINTER.set(Printer::new(label)).is_err() {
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
    let printer = PRINTER.get().expect("it is set before the handlers");
    printer.line(&[b"caught ", name.as_bytes(), advice.as_bytes(), b" at"]);
    // SAFETY: these calls have no preconditions.
    unsafe {
        // The unwinder takes a lock of the loader, which the crash may have left held.
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::alarm(1);
        let stack = Stack::capture();
        libc::alarm(2 * TOOL_SECONDS);
        printer.print(&stack);
        libc::alarm(0);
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
