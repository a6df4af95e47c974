//! Info objects. They work before `MPI_Init` and after `MPI_Finalize`.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use railmpi_mpi::{Class, Info, Mpi, Result, bail, ensure};
use railmpi_runtime::launcher::program_size;

use crate::abi::{Abi, ThreadLevel};
use crate::handle::{Object, tabled};
use crate::kind::pointers::{Address, Argv, Text};
use crate::state;
use crate::strings::{fitted, negotiate};

pub struct InfoObject(pub Mutex<Info>);
tabled!(InfoObject, 16);

pub type InfoRef = &'static Object<InfoObject>;

/// The values of the key `thread_level`, in the order of [`ThreadLevel`].
pub const LEVEL_NAMES: [&str; 4] =
    ["MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED", "MPI_THREAD_MULTIPLE"];

/// `MPI_INFO_ENV`, which has this handle.
pub fn environment(handle: u32) -> InfoRef {
    static ENVIRONMENT: OnceLock<Arc<Object<InfoObject>>> = OnceLock::new();
    ENVIRONMENT.get_or_init(|| Object::predefined(InfoObject(describe(Vec::new()).into()), handle))
}

/// Completes `MPI_INFO_ENV` when MPI starts, which is before the program has had much time to change its folder.
pub fn note_start<A: Abi>(mpi: &Mpi, level: Option<ThreadLevel>) {
    let mut info = environment(A::INFO_ENV).0.lock();
    info.set("maxprocs", mpi.program_size());
    level.into_iter().for_each(|level| info.set("thread_level", LEVEL_NAMES[level as usize]));
}

fn describe(mut words: Vec<String>) -> Info {
    if words.is_empty() {
        words = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    }
    let facts = [
        ("command", words.first().cloned()),
        ("argv", words.get(1..).map(|rest| rest.join(" "))),
        ("maxprocs", state::started().map(Mpi::program_size).or_else(program_size).map(|size| size.to_string())),
        ("mpi_initial_errhandler", Some("mpi_errors_are_fatal".into())),
        ("mpi_memory_alloc_kinds", Some("mpi,system".into())),
        ("host", Some(railmpi_runtime::host::name())),
        ("arch", Some(std::env::consts::ARCH.into())),
        ("wdir", std::env::current_dir().ok().map(|folder| folder.display().to_string())),
    ];
    facts
        .into_iter()
        .filter_map(|(key, value)| Some((key, fitted(value.filter(|value| !value.is_empty())?, 1024))))
        .collect()
}

pub fn create() -> Result<Info> {
    Ok(Info::default())
}

pub fn of_environment(argc: i32, argv: Argv) -> Result<Info> {
    Ok(describe(argv.read(argc.max(0) as usize)?.iter().map(Text::string).collect()))
}

pub fn duplicate(info: InfoRef) -> Result<Info> {
    Ok(info.0.lock().clone())
}

pub fn free(info: InfoRef) -> Result<()> {
    info.take_back(Class::Info).map(drop)
}

fn checked_key<A: Abi>(key: &Text) -> Result<String> {
    let key = key.string();
    ensure!(
        (1..A::MAX_INFO_KEY as usize).contains(&key.len()),
        InfoKey,
        "a key has 1 to {} bytes, not {}",
        A::MAX_INFO_KEY - 1,
        key.len()
    );
    Ok(key)
}

fn value_of<A: Abi>(info: InfoRef, key: &Text) -> Result<Option<String>> {
    Ok(info.0.lock().get(&checked_key::<A>(key)?).map(String::from))
}

pub fn set<A: Abi>(info: InfoRef, key: Text, value: Text) -> Result<()> {
    set_string::<A>(info, &key, value.string())
}

fn set_string<A: Abi>(info: InfoRef, key: &Text, value: String) -> Result<()> {
    let key = checked_key::<A>(key)?;
    ensure!(
        value.len() <= A::MAX_INFO_VAL as usize,
        InfoValue,
        "a value has at most {} bytes, not {}",
        A::MAX_INFO_VAL,
        value.len()
    );
    info.0.lock().set(&key, value);
    Ok(())
}

pub fn set_hex<A: Abi>(info: InfoRef, key: Text, value: Address, len: usize) -> Result<()> {
    let digits: String = value.read::<u8>("value", len)?.iter().map(|byte| format!("{byte:02x}")).collect();
    set_string::<A>(info, &key, digits)
}

/// Leaves out the library's hints whose keys a program of this ABI could neither list nor ask for.
pub fn within_limits<A: Abi>(info: Info) -> Info {
    info.iter().filter(|(key, _)| key.len() < A::MAX_INFO_KEY as usize).collect()
}

pub fn delete<A: Abi>(info: InfoRef, key: Text) -> Result<()> {
    let key = checked_key::<A>(&key)?;
    ensure!(info.0.lock().remove(&key), InfoNokey, "the info object has no key \"{key}\"");
    Ok(())
}

pub fn get<A: Abi>(info: InfoRef, key: Text, most: usize) -> Result<(Option<String>, bool)> {
    let value = value_of::<A>(info, &key)?;
    let found = value.is_some();
    Ok((value.map(|value| fitted(value, most + 1)), found))
}

pub fn get_string<A: Abi>(info: InfoRef, key: Text, room: &mut i32) -> Result<(Option<String>, bool)> {
    value_of::<A>(info, &key)?.map_or(Ok((None, false)), |value| Ok((negotiate(value, room)?, true)))
}

pub fn value_length<A: Abi>(info: InfoRef, key: Text) -> Result<(Option<i32>, bool)> {
    let len = value_of::<A>(info, &key)?.map(|value| value.len() as i32);
    Ok((len, len.is_some()))
}

pub fn count(info: InfoRef) -> Result<usize> {
    Ok(info.0.lock().iter().len())
}

pub fn key<A: Abi>(info: InfoRef, index: usize) -> Result<String> {
    let Some(key) = info.0.lock().iter().nth(index).map(|(key, _)| key.to_owned()) else {
        bail!(Arg, "the info object has no key number {index}")
    };
    Ok(fitted(key, A::MAX_INFO_KEY as usize))
}
