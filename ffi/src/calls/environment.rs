//! Facts about the library and the host.

use railmpi_mpi::{Info, Result};
use railmpi_runtime::hardware::Resource;
use railmpi_runtime::host;

use crate::abi::{Abi, Constants, Mpich};
use crate::strings::with_length;
use crate::system;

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
    Ok(Resource::ALL.into_iter().map(|resource| (resource.name(), resource.confining().is_some())).collect())
}

pub fn time() -> f64 {
    system::time()
}

pub fn tick() -> f64 {
    system::tick()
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
