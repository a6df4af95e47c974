//! What the C library is told about the Fortran compiler, and tells others.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;
use railmpi_mpi::{Info, Result, ensure};

use super::infos::InfoObject;
use crate::handle::Object;
use crate::kind::pointers::{Address, Word};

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

fn logicals(size: usize, places: [Word; 2]) -> Result<[Address; 2]> {
    ensure!([1, 2, 4, 8, 16].contains(&size), Arg, "no LOGICAL has {size} bytes");
    ensure!(places.iter().all(|place| place.0 != 0), Arg, "a LOGICAL is a null pointer");
    Ok(places.map(Word::address))
}

pub fn fortran_booleans(size: usize, yes: Word, no: Word) -> Result<bool> {
    let (places, known) = (logicals(size, [yes, no])?, FORTRAN_BOOLEANS.lock());
    for (place, bytes) in places.into_iter().zip(known.get(&size).into_iter().flatten()) {
        place.write("logical", bytes)?;
    }
    Ok(known.contains_key(&size))
}

pub fn set_fortran_booleans(size: usize, yes: Word, no: Word) -> Result<()> {
    let (places, mut known) = (logicals(size, [yes, no])?, FORTRAN_BOOLEANS.lock());
    ensure!(!known.contains_key(&size), Abi, "the LOGICALs of {size} bytes have been described already");
    known.insert(size, [places[0].read("logical", size)?, places[1].read("logical", size)?]);
    Ok(())
}
