//! The libraries of the other ABIs, which must not be in the same process: each would get the other's handles.

use std::ffi::CStr;

use railmpi_mpi::{Class, Error, Result};

use crate::abi::{Abi, Mpich, OpenMpi, Standard};
use crate::system;

const LIBRARIES: [(&CStr, &str); 3] =
    [(Standard::SONAME, "standard"), (Mpich::SONAME, "mpich"), (OpenMpi::<usize>::SONAME, "openmpi")];

fn complaint<A: Abi>(is_rival: fn(&CStr) -> bool) -> Option<String> {
    let (rival, flag) = LIBRARIES.into_iter().find(|(library, _)| *library != A::SONAME && is_rival(library))?;
    let (own, rival) = (A::SONAME.to_string_lossy(), rival.to_string_lossy());
    Some(format!(
        "this process has loaded both {own} and {rival}, whose handles do not mix; build all its parts for one ABI \
         (mpicc --abi={flag} builds for {rival}, and MPI4PY_MPIABI chooses for mpi4py)"
    ))
}

/// Fails if another is loaded when MPI starts.
pub fn check<A: Abi>() -> Result<()> {
    complaint::<A>(system::is_loaded).map_or(Ok(()), |cause| Err(Error::new(Class::Other, cause)))
}

/// Runs when the library is loaded, and says so if MPI has started in another. The program may only be looking around.
pub fn look_for_rivals<A: Abi>() {
    complaint::<A>(system::has_started).into_iter().for_each(railmpi_runtime::tell);
}
