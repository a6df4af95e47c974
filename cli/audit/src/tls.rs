//! Makes room for the thread-local storage of a program's libraries.
//!
//! Under an audit library glibc fixes the size of that storage before it has seen them, so an allocator or a sanitizer
//! that needs a few kilobytes of it fails to load. Only a tunable enlarges it, and that is read at `exec`. So when the
//! libraries turn out to need more, the process starts again with the tunable set. None of its code has run by then.

use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize, Ordering::Relaxed};

use crate::kernel::{EXECVE, MADVISE, READLINKAT, system_call};
use crate::{ARGUMENTS, ENVIRONMENT, Text};

const VARIABLE: &[u8] = b"GLIBC_TUNABLES=";
const TUNABLE: &[u8] = b"glibc.rtld.optional_static_tls=";
/// What the tunable is by default, and what is added so that a few small libraries cause no further start.
const USUAL: usize = 512;
const SLACK: usize = 4096;
const PT_TLS: u32 = 7;
const AT_BASE: usize = 7;

static NEEDED: AtomicUsize = AtomicUsize::new(0);
// These take no memory unless they are used.
static NEW_ENVIRONMENT: [AtomicPtr<u8>; 1 << 15] = [const { AtomicPtr::new(core::ptr::null_mut()) }; 1 << 15];
static NEW_VARIABLE: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; 4096];
static EXECUTABLE: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; 4096];

/// Counts a library that is loaded at start-up, and does not return if the process has to start again.
///
/// # Safety
/// `base` is what the loader has added to the addresses of a shared object.
pub unsafe fn count(base: *const u8) {
    // An object that was linked for an address of its own does not begin there.
    // SAFETY: advice to do as usual changes nothing, and fails unless the page is mapped.
    if unsafe { system_call(MADVISE, [base as usize, 1, 0, 0]) } != 0 || Text(base).after(b"\x7fELF").is_none() {
        return;
    }
    // SAFETY: its header is there.
    let needed = NEEDED.load(Relaxed).wrapping_add(unsafe { size_of_storage(base) });
    NEEDED.store(needed, Relaxed);
    if needed > USUAL && needed > granted() {
        start_again(needed.wrapping_add(SLACK));
    }
}

/// # Safety
/// A shared object is mapped at `base`, from its first byte on.
unsafe fn size_of_storage(base: *const u8) -> usize {
    // SAFETY: the offsets are those of a 64-bit ELF header and of its program headers, which lie in the first segment.
    unsafe {
        let word = |at: usize| base.wrapping_add(at).cast::<usize>().read_volatile();
        let (table, entries) = (word(32), usize::from(base.wrapping_add(56).cast::<u16>().read_volatile()));
        let mut headers = (0..entries).map(|index| table.wrapping_add(index.wrapping_mul(56)));
        headers
            .find(|at| word(*at) as u32 == PT_TLS)
            .map_or(0, |at| word(at.wrapping_add(40)).wrapping_add(word(at.wrapping_add(48))))
    }
}

/// The entries of the environment, and last its null pointer.
fn entries() -> impl Iterator<Item = *mut Text> {
    // SAFETY: the loader passed a list that ends with a null pointer, and the walk ends there.
    let next = |entry: &*mut Text| (!unsafe { entry.read_volatile() }.0.is_null()).then(|| entry.wrapping_add(1));
    core::iter::successors(Some(ENVIRONMENT.load(Relaxed)).filter(|first| !first.is_null()), next)
}

pub fn variables() -> impl Iterator<Item = Text> {
    // SAFETY: each entry is within the list.
    entries().map(|entry| unsafe { entry.read_volatile() }).filter(|text| !text.0.is_null())
}

/// What the tunable is now. Its last mention counts.
fn granted() -> usize {
    let (mut bytes, mut rest) = (USUAL, variables().find_map(|text| text.after(VARIABLE)));
    while let Some(text) = rest.filter(|text| text.byte() != 0) {
        if let Some(number) = text.after(TUNABLE) {
            let digits = number.bytes().take_while(u8::is_ascii_digit);
            bytes = digits.fold(0, |sum: usize, digit| sum.wrapping_mul(10).wrapping_add(usize::from(digit & 15)));
        }
        rest = Some(text.next());
    }
    bytes
}

/// Whether the kernel has loaded the program. If the loader was run by name, its own arguments are gone.
fn was_run_directly() -> bool {
    let Some(end) = entries().last() else { return false };
    // SAFETY: the auxiliary vector follows the environment, in pairs that end with a zero key.
    let pair = |index: usize| unsafe { end.wrapping_add(1).cast::<[usize; 2]>().wrapping_add(index).read_volatile() };
    (0..64).map(pair).take_while(|[key, _]| *key != 0).any(|[key, value]| key == AT_BASE && value != 0)
}

/// Returns only if that cannot be done, and then the loader goes on as it would have.
fn start_again(bytes: usize) -> Option<()> {
    was_run_directly().then_some(())?;
    let mut places = NEW_VARIABLE.iter();
    let mut push = |byte: u8| places.next().map(|place| place.store(byte, Relaxed));
    VARIABLE.iter().copied().try_for_each(&mut push)?;
    if let Some(old) = variables().find_map(|text| text.after(VARIABLE)) {
        old.bytes().try_for_each(&mut push)?;
        push(b':')?;
    }
    TUNABLE.iter().copied().try_for_each(&mut push)?;
    let mut power = 1_000_000_000_000;
    while let Some(digits) = bytes.checked_div(power) {
        if digits > 0 {
            push(b'0' | (digits % 10) as u8)?;
        }
        power /= 10;
    }
    push(0)?;

    let mut places = NEW_ENVIRONMENT.iter();
    let mut push = |entry: *const u8| places.next().map(|place| place.store(entry.cast_mut(), Relaxed));
    variables().filter(|text| text.after(VARIABLE).is_none()).try_for_each(|text| push(text.0))?;
    push(NEW_VARIABLE.as_ptr().cast())?;
    push(core::ptr::null())?;
    let (own, path) = (c"/proc/self/exe".as_ptr() as usize, EXECUTABLE.as_ptr() as usize);
    // SAFETY: the buffer is longer than the kernel is told, and starts as zeros. Both lists end with a null pointer.
    unsafe {
        // By its own name, the process keeps that name.
        (system_call(READLINKAT, [0, own, path, EXECUTABLE.len() - 1]) > 0).then_some(())?;
        system_call(EXECVE, [path, ARGUMENTS.load(Relaxed) as usize, NEW_ENVIRONMENT.as_ptr() as usize, 0]);
    }
    None
}
