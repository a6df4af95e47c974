//! Control variables: every parameter is one. They can be written until MPI starts. A handle is the index plus one.

use std::ffi::CStr;
use std::sync::LazyLock;

use parking_lot::Mutex;
use railmpi_btl_api::{Kind, Param, Settings};
use railmpi_datatype::Basic;

use super::{Refusal, Result, offer, pick, place_of, ready};
use crate::abi::Abi;
use crate::calls::datatypes::TypeResult;
use crate::kind::{Address, Ints, Text, Word, fitted};
use crate::state;

/// The room for the value of a parameter that is text.
const TEXT: usize = 1024;

/// What the program has written, which beats every other source.
static WRITTEN: Mutex<Vec<(&'static Param, String)>> = Mutex::new(Vec::new());

pub fn apply_written(settings: &mut Settings) {
    WRITTEN
        .lock()
        .iter()
        .for_each(|(param, value)| settings.set(param, value).expect("it was checked when it was written"));
}

pub(super) fn params() -> &'static [&'static Param] {
    static PARAMS: LazyLock<Vec<&'static Param>> = LazyLock::new(|| railmpi_mpi::all_params(&railmpi::plugins()));
    &PARAMS
}

/// The words of a parameter whose value is an int that picks one.
pub(super) fn words(param: &Param) -> Option<&'static [&'static str]> {
    match param.kind {
        Kind::Switch => Some(&["false", "true"]),
        Kind::Tristate => Some(&["false", "true", "auto"]),
        Kind::Choice(words) => Some(words),
        _ => None,
    }
}

fn element(param: &Param) -> Basic {
    match param.kind {
        Kind::Number(..) => Basic::UnsignedLongLong,
        _ if words(param).is_some() => Basic::Int,
        _ => Basic::Char,
    }
}

fn param_of(handle: Word) -> Result<&'static Param> {
    ready()?;
    params().get(handle.0.wrapping_sub(1)).copied().ok_or(Refusal::Handle)
}

pub fn count() -> Result<i32> {
    ready().map(|()| params().len() as i32)
}

type Description = (Option<String>, i32, TypeResult, usize, Option<String>, i32, i32);

pub fn describe<A: Abi>(index: i32, name_room: Ints, help_room: Ints) -> Result<Description> {
    let param = pick(params(), index)?;
    let (name, help) = (offer(param.name, name_room)?, offer(param.help, help_room)?);
    let enumeration = words(param).map_or(0, |_| index as usize + 1);
    Ok((
        name,
        A::T_VERBOSITY_USER_BASIC,
        TypeResult::Basic(element(param)),
        enumeration,
        help,
        A::T_BIND_NO_OBJECT,
        if state::started().is_some() { A::T_SCOPE_READONLY } else { A::T_SCOPE_ALL_EQ },
    ))
}

pub fn find(name: Text) -> Result<i32> {
    place_of(params(), |param| param.name == name.string())
}

pub fn allocate(index: i32, _object: Word) -> Result<(usize, i32)> {
    Ok((index as usize + 1, if element(pick(params(), index)?) == Basic::Char { TEXT as i32 } else { 1 }))
}

pub fn free(handle: &mut Word) -> Result<()> {
    param_of(*handle).map(|_| handle.0 = 0)
}

fn value_of(param: &Param) -> Result<String> {
    if let Some(mpi) = state::started() {
        return Ok(mpi.settings().text(param));
    }
    let mut settings = railmpi_runtime::params::load(params(), &mut |_| {}).map_err(|_| Refusal::Invalid)?;
    apply_written(&mut settings);
    Ok(settings.text(param))
}

pub fn read(handle: Word, into: Address) -> Result<()> {
    let param = param_of(handle)?;
    let value = value_of(param)?;
    let bytes = match (element(param), words(param)) {
        (_, Some(words)) => (words.iter().position(|word| *word == value).unwrap_or(0) as i32).to_ne_bytes().into(),
        (Basic::Char, _) => [fitted(value, TEXT).as_bytes(), &[0]].concat(),
        _ => value.parse::<u64>().map_err(|_| Refusal::Invalid)?.to_ne_bytes().into(),
    };
    // SAFETY: the program vouches for room for the variable.
    unsafe { crate::kind::place(into.pointer(), "buf")?.copy_from(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

pub fn write(handle: Word, from: Address) -> Result<()> {
    let (param, from) = (param_of(handle)?, crate::kind::place(from.pointer(), "buf")?);
    // SAFETY: the program vouches for a value of the variable's type.
    let value = unsafe {
        match (element(param), words(param)) {
            (_, Some(words)) => {
                words.get(from.cast::<i32>().read_unaligned() as usize).ok_or(Refusal::Invalid)?.to_string()
            }
            (Basic::Char, _) => CStr::from_ptr(from.cast()).to_string_lossy().into_owned(),
            _ => from.cast::<u64>().read_unaligned().to_string(),
        }
    };
    let value = param.kind.normalize(&value).map_err(|_| Refusal::Invalid)?;
    if state::started().is_none() {
        WRITTEN.lock().push((param, value));
    } else if value != value_of(param)? {
        return Err(Refusal::SetNotNow);
    }
    Ok(())
}
