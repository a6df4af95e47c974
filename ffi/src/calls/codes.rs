//! Error codes. The library's own are their classes, which suits programs that compare a result with a class.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use railmpi_mpi::{Error, Result, bail, ensure};

use crate::abi::Abi;
use crate::kind::pointers::Text;
use crate::strings::with_length;

struct Added {
    class: i32,
    string: Option<String>,
}

/// The classes and codes that the program has added. A class is its own class.
static ADDED: Mutex<BTreeMap<i32, Added>> = Mutex::new(BTreeMap::new());
/// The value of the attribute `MPI_LASTUSEDCODE`, or zero while nothing has been added.
static LAST_USED: AtomicI32 = AtomicI32::new(0);

thread_local! {
    /// The last error of this thread, so that `MPI_Error_string` can give its cause.
    static LATEST: RefCell<Option<Error>> = const { RefCell::new(None) };
}

#[cold]
pub fn of<A: Abi>(error: &Error) -> i32 {
    let _ = LATEST.try_with(|latest| latest.replace(Some(error.clone())));
    error.callback_code().unwrap_or_else(|| A::encode_class(error.class()))
}

pub fn from_callback(code: i32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::from_callback(code)) }
}

/// Brings the attribute up to date, and says where it is.
pub fn last_used<A: Abi>() -> &'static AtomicI32 {
    LAST_USED.store(ADDED.lock().last_key_value().map_or(A::ERR_LASTCODE, |(last, _)| *last), Relaxed);
    &LAST_USED
}

pub fn class<A: Abi>(code: i32) -> Result<i32> {
    match ADDED.lock().get(&code) {
        Some(added) => Ok(added.class),
        None if (A::SUCCESS..=A::ERR_LASTCODE).contains(&code) => Ok(code),
        None => bail!(Arg, "{code} is not an error code"),
    }
}

pub fn string<A: Abi>(code: i32) -> Result<(String, usize)> {
    class::<A>(code)?;
    let text = match A::decode_class(code) {
        Some(class) => {
            let latest = LATEST
                .try_with(|latest| latest.borrow().clone())
                .ok()
                .flatten()
                .filter(|latest| latest.class() == class);
            latest.map_or_else(|| format!("{} ({})", class.meaning(), class.name()), |latest| latest.to_string())
        }
        None if code == A::SUCCESS => "no error (MPI_SUCCESS)".into(),
        None => ADDED
            .lock()
            .get(&code)
            .map_or_else(|| format!("error {code}"), |added| added.string.clone().unwrap_or_default()),
    };
    with_length(text, A::MAX_ERROR_STRING)
}

fn add<A: Abi>(class: Option<i32>) -> Result<i32> {
    let mut added = ADDED.lock();
    let code = added.last_key_value().map_or(A::ERR_LASTCODE, |(last, _)| *last) + 1;
    added.insert(code, Added { class: class.unwrap_or(code), string: None });
    LAST_USED.store(code, Relaxed);
    Ok(code)
}

pub fn add_class<A: Abi>() -> Result<i32> {
    add::<A>(None)
}

pub fn add_code<A: Abi>(of_class: i32) -> Result<i32> {
    ensure!(class::<A>(of_class)? == of_class, Arg, "{of_class} is a code, not a class");
    add::<A>(Some(of_class))
}

fn with_added<T>(code: i32, change: impl FnOnce(&mut Added) -> Result<T>) -> Result<T> {
    match ADDED.lock().get_mut(&code) {
        Some(added) => change(added),
        None => bail!(Arg, "{code} is not a code or class that the program has added"),
    }
}

pub fn add_string(code: i32, text: Text) -> Result<()> {
    with_added(code, |added| Ok(added.string.replace(text.string()))).map(drop)
}

pub fn remove_string(code: i32) -> Result<()> {
    with_added(code, |added| {
        ensure!(added.string.take().is_some(), Arg, "code {code} has no string");
        Ok(())
    })
}

fn remove(code: i32, is_class: bool) -> Result<()> {
    with_added(code, |added| {
        ensure!(
            (added.class == code) == is_class,
            Arg,
            "{code} is not {}",
            if is_class { "a class" } else { "a code" }
        );
        ensure!(added.string.is_none(), Arg, "{code} still has a string");
        Ok(())
    })?;
    let mut added = ADDED.lock();
    ensure!(
        added.iter().all(|(other, entry)| *other == code || entry.class != code),
        Arg,
        "class {code} still has codes"
    );
    added.remove(&code);
    Ok(())
}

pub fn remove_class(class: i32) -> Result<()> {
    remove(class, true)
}

pub fn remove_code(code: i32) -> Result<()> {
    remove(code, false)
}
