//! Facts about the library, the host and the Fortran compiler.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;
use railmpi_mpi::{Info, Result, ensure};
use railmpi_runtime::host;

use super::infos::InfoObject;
use super::with_length;
use crate::abi::{Abi, Constants, Mpich};
use crate::handle::Object;
use crate::kind::Word;

pub fn version<A: Abi>() -> Result<(i32, i32)> {
    Ok((A::VERSION, A::SUBVERSION))
}

pub fn library_version<A: Abi>() -> Result<(String, usize)> {
    with_length(format!("railmpi {} ({})", env!("CARGO_PKG_VERSION"), A::NAME), A::MAX_LIBRARY_VERSION_STRING)
}

pub fn processor_name() -> Result<(String, usize)> {
    with_length(host::name(), Mpich::MAX_PROCESSOR_NAME)
}

/// For each kind of resource, whether this process is confined to one of it.
pub fn resources() -> Result<Info> {
    Ok([("hwloc://Machine", true), ("hwloc://NUMANode", host::numa_node().is_some())].into_iter().collect())
}

fn seconds(read: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the clock exists, and `time` is a place for the result.
    unsafe { read(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub fn time() -> f64 {
    seconds(libc::clock_gettime)
}

pub fn tick() -> f64 {
    seconds(libc::clock_getres)
}

/// The standard gives this call no effect of its own: it is there for a profiler to intercept.
pub fn control_profiling(_level: i32) -> Result<()> {
    Ok(())
}

pub fn abi_version<A: Abi>() -> Result<(i32, i32)> {
    Ok((A::ABI_VERSION, A::ABI_SUBVERSION))
}

pub fn abi_info() -> Result<Info> {
    let sizes = [("mpi_aint_size", size_of::<isize>()), ("mpi_count_size", 8), ("mpi_offset_size", 8)];
    Ok(sizes.into_iter().collect())
}

/// What a Fortran library has said about its compiler.
static FORTRAN_INFO: OnceLock<Info> = OnceLock::new();
/// The bytes of true and false, for each size of LOGICAL.
static FORTRAN_BOOLEANS: Mutex<BTreeMap<usize, [Vec<u8>; 2]>> = Mutex::new(BTreeMap::new());

pub fn fortran_info() -> Result<Option<Info>> {
    Ok(FORTRAN_INFO.get().cloned())
}

pub fn set_fortran_info(info: &Object<InfoObject>) -> Result<()> {
    ensure!(FORTRAN_INFO.set(info.0.lock().clone()).is_ok(), Abi, "the Fortran compiler has been described already");
    Ok(())
}

fn logicals(size: usize, places: [Word; 2]) -> Result<[*mut [u8]; 2]> {
    ensure!([1, 2, 4, 8, 16].contains(&size), Arg, "no LOGICAL has {size} bytes");
    ensure!(places.iter().all(|place| place.0 != 0), Arg, "a LOGICAL is a null pointer");
    Ok(places.map(|place| std::ptr::slice_from_raw_parts_mut(place.0 as *mut u8, size)))
}

pub fn fortran_booleans(size: usize, yes: Word, no: Word) -> Result<bool> {
    let (places, known) = (logicals(size, [yes, no])?, FORTRAN_BOOLEANS.lock());
    for (place, bytes) in places.into_iter().zip(known.get(&size).into_iter().flatten()) {
        // SAFETY: the program vouches for `size` bytes.
        unsafe { (*place).copy_from_slice(bytes) };
    }
    Ok(known.contains_key(&size))
}

pub fn set_fortran_booleans(size: usize, yes: Word, no: Word) -> Result<()> {
    let (places, mut known) = (logicals(size, [yes, no])?, FORTRAN_BOOLEANS.lock());
    ensure!(!known.contains_key(&size), Abi, "the LOGICALs of {size} bytes have been described already");
    // SAFETY: the program vouches for `size` bytes.
    known.insert(size, places.map(|place| unsafe { (*place).to_vec() }));
    Ok(())
}
