//! What only the Fortran libraries call. They keep no state, so their attributes and staged buffers live here.

use std::sync::Arc;

use railmpi_mpi::{Result, bail};

use super::attributes::{self, Key, Owner, Value};
use super::codes::from_callback;
use super::errors;
use super::operations::{self, UserOp};
use super::requests::Handle;
use super::staged::Staged;
use crate::abi::{Abi, Width};
use crate::handle::Object;
use crate::handler::{Errhandler, Holder};
use crate::kind::pointers::{Address, Word};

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

fn handle<A: Abi>(holder: Holder, bits: u32) -> u32 {
    let null = match holder {
        Holder::Comm => A::COMM_NULL,
        Holder::Datatype => A::DATATYPE_NULL,
        Holder::File => A::FILE_NULL,
        Holder::Session => A::SESSION_NULL,
        Holder::Win => A::WIN_NULL,
    };
    A::to_fortran(null, bits)
}

pub fn create_op<A: Abi>(width: Width, function: Word, commutative: bool) -> Result<Arc<Object<UserOp>>> {
    operations::create_with(width, function, commutative, |ty| handle::<A>(Holder::Datatype, ty))
}

pub fn create_handler<A: Abi>(holder: Holder, function: Word) -> Result<Errhandler> {
    errors::create_with(holder, function, move |subject| handle::<A>(holder, subject))
}

pub fn create_key<A: Abi, I: Integer>(holder: Holder, copy: Word, delete: Word, state: I) -> Result<i32> {
    type Copy<I> = extern "C" fn(&mut u32, &mut i32, &mut I, &mut I, &mut I, &mut i32, &mut i32);
    type Delete<I> = extern "C" fn(&mut u32, &mut i32, &mut I, &mut I, &mut i32);
    let (Some(copy), Some(delete)) = (copy.function::<Copy<I>>(), delete.function::<Delete<I>>()) else {
        bail!(Arg, "a callback is a null pointer")
    };
    let copy = Box::new(move |owner, mut key, value: &Value| {
        let (mut result, mut flag, mut code) = (I::default(), 0, 0);
        copy(
            &mut handle::<A>(holder, owner),
            &mut key,
            &mut { state },
            &mut integer(value),
            &mut result,
            &mut flag,
            &mut code,
        );
        from_callback(code).map(|()| (flag != 0).then(|| result.kept()))
    });
    let delete = Box::new(move |owner, mut key, value: &Value| {
        let mut code = 0;
        delete(&mut handle::<A>(holder, owner), &mut key, &mut integer(value), &mut { state }, &mut code);
        from_callback(code)
    });
    Ok(Object::new(Key { holder, copy, delete }).publish() as i32)
}

pub fn set<T: Owner>(owner: &Object<T>, key: i32, value: impl Integer) -> Result<()> {
    attributes::set_value(owner, key, value.kept())
}

pub fn get<A: Abi, T: Owner, I: Integer>(owner: &Object<T>, key: i32) -> Result<(I, bool)> {
    let key = Some(key.wrapping_sub(A::FORTRAN_KEY_OFFSET))
        .filter(|key| owner.predefined::<A>(*key).is_some())
        .unwrap_or(key);
    // C is given the address of a predefined attribute, in its type, except for the base of a window.
    let predefined = |address: usize| match key {
        _ if key == A::WIN_BASE => Ok(address as i64),
        _ if key == A::WIN_SIZE => Word(address).address().read("attribute", 1).map(|wide| wide[0]),
        _ => Word(address).address().read::<i32>("attribute", 1).map(|narrow| narrow[0].into()),
    };
    let value = match owner.predefined::<A>(key) {
        Some(address) => address.map(predefined).transpose()?.map(I::low_bits_of),
        None => attributes::value(owner, key)?.as_ref().map(integer),
    };
    Ok((value.unwrap_or_default(), value.is_some()))
}

/// Only the low bits fit. Differences between nearby addresses are still right.
pub fn address(of: Address) -> Result<i32> {
    Ok(of.pointer().addr() as i32)
}

pub fn stage(request: Handle, start: Word, finish: Word, release: Word, Word(state): Word) -> Result<()> {
    let [Some(start), Some(finish), Some(release)] = [start, finish, release].map(|word| word.function()) else {
        bail!(Arg, "a callback is a null pointer")
    };
    let mut staged = Staged::new([start, finish, release], state);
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
