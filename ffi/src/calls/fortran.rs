//! What only the Fortran libraries call. They keep no state, so their attributes and staged buffers live here.

use std::sync::Arc;

use railmpi_mpi::{Result, bail};

use super::attributes::{self, Key, Owner, Value};
use super::codes::from_callback;
use super::requests::Handle;
use crate::abi::Abi;
use crate::handle::Object;
use crate::kind::{Address, Word};
use crate::raise::Holder;

/// The type of an attribute in Fortran.
pub trait Integer: Copy + Default + Send + Sync + 'static {
    fn low_bits_of(wide: i64) -> Self;
    fn kept(self) -> Value;
}

impl Integer for i32 {
    fn low_bits_of(wide: i64) -> Self {
        wide as Self
    }

    fn kept(self) -> Value {
        Value::Narrow(Arc::new(self))
    }
}

impl Integer for i64 {
    fn low_bits_of(wide: i64) -> Self {
        wide
    }

    fn kept(self) -> Value {
        Value::Wide(Arc::new(self))
    }
}

/// An address that C has set is an integer to Fortran.
fn integer<I: Integer>(value: &Value) -> I {
    I::low_bits_of(match value {
        Value::Address(address) => *address as i64,
        Value::Narrow(number) => (**number).into(),
        Value::Wide(number) => **number,
    })
}

pub fn create_key<I: Integer>(holder: Holder, copy: Word, delete: Word, state: I) -> Result<i32> {
    type Copy<I> = unsafe extern "C" fn(&mut u32, &mut i32, &mut I, &mut I, &mut I, &mut i32, &mut i32);
    type Delete<I> = unsafe extern "C" fn(&mut u32, &mut i32, &mut I, &mut I, &mut i32);
    // SAFETY: these are the types that the standard gives.
    let (Some(copy), Some(delete)) = (unsafe { (copy.function::<Copy<I>>(), delete.function::<Delete<I>>()) }) else {
        bail!(Arg, "a callback is a null pointer")
    };
    let copy = Box::new(move |mut owner, mut key, value: &Value| {
        let (mut result, mut flag, mut code) = (I::default(), 0, 0);
        // SAFETY: the program vouches for its callbacks.
        unsafe { copy(&mut owner, &mut key, &mut { state }, &mut integer(value), &mut result, &mut flag, &mut code) };
        from_callback(code).map(|()| (flag != 0).then(|| result.kept()))
    });
    let delete = Box::new(move |mut owner, mut key, value: &Value| {
        let mut code = 0;
        // SAFETY: the program vouches for its callbacks.
        unsafe { delete(&mut owner, &mut key, &mut integer(value), &mut { state }, &mut code) };
        from_callback(code)
    });
    Ok(Object::new(Key { holder, copy, delete }).publish() as i32)
}

pub fn set<T: Owner>(owner: &Object<T>, key: i32, value: impl Integer) -> Result<()> {
    attributes::set_value(owner, key, value.kept())
}

pub fn get<A: Abi, T: Owner, I: Integer>(owner: &Object<T>, key: i32) -> Result<(I, bool)> {
    // SAFETY: C is given the address of a predefined attribute, in its type, except for the base of a window.
    let predefined = |address: usize| unsafe {
        match key {
            _ if key == A::WIN_BASE => address as i64,
            _ if key == A::WIN_SIZE => *(address as *const i64),
            _ => (*(address as *const i32)).into(),
        }
    };
    let value = match owner.predefined::<A>(key) {
        Some(address) => address.map(predefined).map(I::low_bits_of),
        None => attributes::value(owner, key)?.as_ref().map(integer),
    };
    Ok((value.unwrap_or_default(), value.is_some()))
}

/// Only the low bits fit. Differences between nearby addresses are still right.
pub fn address(of: Address) -> Result<i32> {
    Ok(of.pointer().addr() as i32)
}

/// A contiguous copy of an array section, which a request uses in its place.
pub struct Staged {
    start: extern "C" fn(usize),
    finish: extern "C" fn(usize),
    release: extern "C" fn(usize),
    state: usize,
    /// A request may be inspected many times, and the program may write the section after the first.
    finished: bool,
}

impl Staged {
    pub fn start(&mut self) {
        self.finished = false;
        (self.start)(self.state);
    }

    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.finished, true) {
            (self.finish)(self.state);
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        (self.release)(self.state);
    }
}

pub fn stage(request: Handle, start: Word, finish: Word, release: Word, Word(state): Word) -> Result<()> {
    // SAFETY: this is the type of the functions that the Fortran library passes.
    let [Some(start), Some(finish), Some(release)] = [start, finish, release].map(|word| unsafe { word.function() })
    else {
        bail!(Arg, "a callback is a null pointer")
    };
    let mut staged = Staged { start, finish, release, state, finished: false };
    if let Ok(pending) = request.pending() {
        pending.staged.get_or_init(Default::default).lock().push(staged);
    } else {
        // A collective without an object was complete at once.
        staged.finish();
    }
    Ok(())
}

pub fn refuse_section() -> Result<()> {
    bail!(Buffer, "the count and datatype do not fit the elements of this array section; pass a contiguous array")
}
