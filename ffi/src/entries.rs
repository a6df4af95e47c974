//! The table that every `MPI_` name jumps through. It holds the `PMPI_` functions, until a tool puts its own there.

use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use crate::abi::Abi;

type Entries = &'static [AtomicPtr<()>];

static ENTRIES: OnceLock<Entries> = OnceLock::new();
/// The Fortran library's.
static COPIES: Mutex<Vec<Entries>> = Mutex::new(Vec::new());

/// Defines a name that jumps through a place of the table.
#[macro_export]
macro_rules! entry {
    ($name:ident = $index:literal, $usual:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp [rip + {} + {}]", sym ENTRIES, const 8 * $index);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("adrp x16, {0} + {1}", "ldr x16, [x16, :lo12:{0} + {1}]", "br x16", sym ENTRIES, const 8 * $index);
            // Elsewhere there are no tools.
            #[cfg(target_arch = "riscv64")]
            std::arch::naked_asm!("tail {}", sym $usual);
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")))]
            std::arch::naked_asm!("b {}", sym $usual);
        }
    };
}

/// What each C library has besides its entry points.
#[macro_export]
macro_rules! library {
    () => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static ON_LOAD: extern "C" fn() = {
            extern "C" fn on_load() {
                $crate::entries::on_load::<A>(&exports::ENTRIES);
            }
            on_load
        };

        #[unsafe(no_mangle)]
        unsafe extern "C" fn RAILMPI_Follow_entries(copy: *const std::sync::atomic::AtomicPtr<()>, len: usize) {
            // SAFETY: the Fortran library passes a table that stays.
            $crate::entries::follow(&exports::ENTRIES, unsafe { std::slice::from_raw_parts(copy, len) });
        }
    };
}

pub fn on_load<A: Abi>(entries: Entries) {
    ENTRIES.get_or_init(|| entries);
    crate::rivals::look_for_rivals::<A>();
}

fn copy(entries: Entries, to: Entries) {
    to.iter().zip(entries).for_each(|(place, entry)| place.store(entry.load(Acquire), Release));
}

/// Keeps a copy up to date.
pub fn follow(entries: Entries, to: Entries) {
    assert!(to.len() == entries.len(), "railmpi's Fortran library is of another version than its C library");
    COPIES.lock().push(to);
    copy(entries, to);
}

/// Lets a tool change the table.
pub(crate) fn change<T>(work: impl FnOnce(Entries) -> T) -> T {
    let entries = ENTRIES.get().expect("the loader has run the library's constructor");
    let outcome = work(entries);
    COPIES.lock().iter().for_each(|to| copy(entries, to));
    outcome
}
