//! Says so when a program has loaded an MPI that is not ours, or needs a symbol that ours lacks.
//!
//! The loader ends the process at a missing symbol, and tells no audit library. So we look before it binds: after a
//! `dlopen` when it says that all is mapped, and at start-up, where it says so too late, once no library is wanted.

use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, Ordering::Relaxed};

use crate::kernel::{WRITE, system_call};
use crate::object::{LinkMap, hash};
use crate::{ARGUMENTS, LOADED, Text, is_ours};

/// For C, Fortran and C++: a symbol by which we know our library, and how those begin that a program expects of it.
const LANGUAGES: [(&[u8], &[&[u8]]); 3] = [
    (
        b"PMPI_Init\0",
        &[b"MPI_", b"PMPI", b"MPIX_", b"MPIR_", b"MPID_", b"MPII_", b"I_MPI_", b"ompi_", b"OMPI_", b"opal_"],
    ),
    (b"pmpi_init_\0", &[b"mpi_", b"pmpi", b"mpix_", b"__mpi_"]),
    (b"_ZN3MPI4InitEv\0", &[b"_ZN3MPI", b"_ZNK3MPI", b"_ZTVN3MPI"]),
];

/// The first object that has not been checked.
static UNCHECKED: AtomicPtr<LinkMap> = AtomicPtr::new(null_mut());
/// At start-up, the first that may want a library that is not loaded.
static WANTING: AtomicPtr<LinkMap> = AtomicPtr::new(null_mut());
/// The hashes of the names that the libraries of the start-up go by.
static NAMES: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];
/// A bit for each language whose library of ours is loaded.
static SERVED: AtomicU8 = AtomicU8::new(0);
static LINE: [AtomicU8; 1024] = [const { AtomicU8::new(0) }; 1024];

fn text(terminated: &[u8]) -> Text {
    Text(terminated.as_ptr())
}

fn tell(parts: &[Text]) {
    let filled = parts.iter().flat_map(|part| part.bytes()).zip(&LINE).map(|(byte, place)| place.store(byte, Relaxed));
    // SAFETY: that many bytes are there.
    unsafe { system_call(WRITE, [2, LINE.as_ptr() as usize, filled.fold(0, |len: usize, ()| len.wrapping_add(1)), 0]) };
}

fn name_of(object: &LinkMap) -> Text {
    // SAFETY: the loader has passed a list that ends with a null pointer.
    let program = unsafe { ARGUMENTS.load(Relaxed).as_ref() }.filter(|name| !name.0.is_null());
    program.filter(|_| object.name.byte() == 0).map_or(object.name, |name| *name)
}

/// The place that has a name, or would have it.
fn place_of(name: Text) -> Option<(&'static AtomicU32, u32)> {
    let hash = hash(name.file_name()) | 1;
    let mut places = NAMES.iter().skip(hash as usize % (NAMES.len() / 2));
    places.find(|place| place.load(Relaxed) == 0 || place.load(Relaxed) == hash).map(|place| (place, hash))
}

fn wants_more(object: &&LinkMap) -> bool {
    object.needed().any(|name| place_of(name).is_none_or(|(place, _)| place.load(Relaxed) == 0))
}

/// Takes note of an object that has been mapped.
pub fn note(object: &LinkMap, has_started: bool) {
    if is_ours(object.name) {
        let languages = LANGUAGES.iter().zip([1, 2, 4]).filter(|((mark, _), _)| object.defines(text(mark)));
        let served = languages.fold(0, |served, (_, bit)| served | bit);
        if served & 1 != 0 && LOADED.load(Relaxed).is_null() {
            LOADED.store(object.soname().map_or(null_mut(), |name| name.0.cast_mut()), Relaxed);
        }
        SERVED.store(SERVED.load(Relaxed) | served, Relaxed);
    } else if object.defines(text(LANGUAGES[0].0)) {
        let advice = b" is an MPI that railmpi cannot stand in for, so this program does not run on railmpi; \
            build it again with railmpi's mpicc\n\0";
        tell(&[text(b"railmpi: \0"), name_of(object), text(advice)]);
    }
    for first in [&UNCHECKED, &WANTING].into_iter().filter(|first| first.load(Relaxed).is_null()) {
        first.store(core::ptr::from_ref(object).cast_mut(), Relaxed);
    }
    if !has_started {
        let names = object.soname().into_iter().chain([object.name]);
        names.filter_map(place_of).for_each(|(place, hash)| place.store(hash, Relaxed));
        // SAFETY: no object goes during the start-up.
        let wanting = unsafe { WANTING.load(Relaxed).as_ref() }.and_then(|first| first.onward().find(wants_more));
        WANTING.store(wanting.map_or(null_mut(), |object| core::ptr::from_ref(object).cast_mut()), Relaxed);
        if wanting.is_none() {
            check();
        }
    }
}

/// Some objects may go.
pub fn forget() {
    UNCHECKED.store(null_mut(), Relaxed);
}

/// Names the first missing symbol of each new object.
pub fn check() {
    // SAFETY: it has been forgotten if an object has gone.
    let (first, served) = (unsafe { UNCHECKED.load(Relaxed).as_ref() }, SERVED.load(Relaxed));
    forget();
    let is_expected = |symbol: &Text| {
        let languages = LANGUAGES.iter().zip([1, 2, 4]).filter(|(_, bit)| served & bit != 0);
        languages.flat_map(|((_, starts), _)| *starts).any(|start| symbol.after(start).is_some())
    };
    for object in first.filter(|_| served != 0).into_iter().flat_map(LinkMap::onward).filter(|it| !is_ours(it.name)) {
        let is_missing = |symbol: &Text| !object.all().any(|other| other.defines(*symbol));
        if let Some(symbol) = object.imports().filter(is_expected).find(is_missing) {
            let advice =
                b", which railmpi lacks; build it again with railmpi's mpicc, mpicxx or mpifort, or run it on \
                the MPI that it was built for\n\0";
            tell(&[text(b"railmpi: \0"), name_of(object), text(b" needs the symbol \0"), symbol, text(advice)]);
        }
    }
}
