//! Control variables: every parameter is one. They can be written until MPI starts. A handle is the index plus one.

use std::sync::LazyLock;

use railmpi_btl_api::{Kind, Param};
use railmpi_datatype::Basic;

use super::refusal::{Refusal, Result, offer, pick, place_of, ready};
use crate::abi::Abi;
use crate::calls::datatypes::TypeResult;
use crate::kind::pointers::{Address, Ints, Text, Word};
use crate::state;
use crate::strings::fitted;

/// The room for the value of a parameter that is text.
const TEXT: usize = 1024;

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
    state::apply_written(&mut settings);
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
    Ok(into.write("buf", &bytes)?)
}

pub fn write(handle: Word, from: Address) -> Result<()> {
    let param = param_of(handle)?;
    let value = match (element(param), words(param)) {
        (_, Some(words)) => words.get(from.read::<i32>("buf", 1)?[0] as usize).ok_or(Refusal::Invalid)?.to_string(),
        (Basic::Char, _) => from.text()?.string(),
        _ => from.read::<u64>("buf", 1)?[0].to_string(),
    };
    let value = param.kind.normalize(&value).map_err(|_| Refusal::Invalid)?;
    if state::started().is_none() {
        state::WRITTEN.lock().push((param, value));
    } else if value != value_of(param)? {
        return Err(Refusal::SetNotNow);
    }
    Ok(())
}
