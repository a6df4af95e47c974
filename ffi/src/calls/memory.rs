//! `MPI_Alloc_mem`: memory whose lifetime is known, so that rails may keep it registered.

use std::alloc::Layout;
use std::collections::BTreeMap;

use parking_lot::Mutex;
use railmpi_mpi::{Info, Result, bail, ensure};

use crate::kind::pointers::Address;
use crate::state;

static ALLOCATED: Mutex<BTreeMap<usize, Layout>> = Mutex::new(BTreeMap::new());

pub fn allocate(size: i64, hints: Info) -> Result<Address> {
    ensure!(size >= 0, Arg, "a size of {size} is negative");
    let alignment = hints.alignment().unwrap_or(0).max(if size < 4096 { 64 } else { 4096 });
    let layout = Layout::from_size_align(size.max(1) as usize, alignment).ok();
    // SAFETY: the size is not zero.
    let Some((layout, base)) =
        layout.map(|layout| (layout, unsafe { std::alloc::alloc(layout) })).filter(|(_, base)| !base.is_null())
    else {
        bail!(NoMem, "{size} bytes are not available; check `ulimit -v` and the job's memory limit")
    };
    ALLOCATED.lock().insert(base.addr(), layout);
    state::started().into_iter().for_each(|mpi| mpi.keep_memory(base, layout.size()));
    Ok(Address::new(base))
}

pub fn free(at: Address) -> Result<()> {
    let base = at.pointer();
    let Some(layout) = ALLOCATED.lock().remove(&base.addr()) else {
        ensure!(base.is_null(), Base, "the memory at {base:p} is not from MPI_Alloc_mem, or has been freed");
        return Ok(());
    };
    state::started().into_iter().for_each(|mpi| mpi.release_memory(base, layout.size()));
    // SAFETY: it was allocated with this layout.
    unsafe { std::alloc::dealloc(base, layout) };
    Ok(())
}
