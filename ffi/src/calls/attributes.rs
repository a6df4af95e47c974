//! Attributes. No lock is held while a callback runs, since it may call MPI, also on the same object.

use std::sync::Arc;

use parking_lot::Mutex;
use railmpi_mpi::{Class, Error, Result, ensure};

use super::codes::from_callback;
use crate::abi::{Abi, Bits};
use crate::handle::{Object, Tabled, tabled};
use crate::handler::Holder;
use crate::kind::pointers::Word;

/// What an attribute holds, which depends on the language that has set it.
#[derive(Clone)]
pub enum Value {
    Address(usize),
    Narrow(Arc<i32>),
    Wide(Arc<i64>),
}

impl Value {
    /// C gets a pointer to an integer that Fortran has set.
    fn address(&self) -> usize {
        match self {
            Self::Address(address) => *address,
            Self::Narrow(number) => Arc::as_ptr(number).expose_provenance(),
            Self::Wide(number) => Arc::as_ptr(number).expose_provenance(),
        }
    }
}

type Callback<T> = Box<dyn Fn(u32, i32, &Value) -> Result<T> + Send + Sync>;

/// A key. Its callbacks take the owner's handle, the key's, and the value.
pub struct Key {
    pub(super) holder: Holder,
    pub(super) copy: Callback<Option<Value>>,
    pub(super) delete: Callback<()>,
}
tabled!(Key, 14);

type KeyRef = Arc<Object<Key>>;

/// The attributes of one object, oldest first.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<(KeyRef, Value)>>);

impl Attributes {
    fn get(&self, key: &Object<Key>) -> Option<Value> {
        self.0.lock().iter().find(|(known, _)| known.handle() == key.handle()).map(|(_, value)| value.clone())
    }
}

/// What has attributes.
pub trait Owner: Tabled {
    const HOLDER: Holder;

    fn attributes(&self) -> &Attributes;

    /// If `key` is a predefined one, its value here.
    fn predefined<A: Abi>(&self, _key: i32) -> Option<Option<usize>> {
        None
    }
}

fn find_key(number: i32, holder: Holder) -> Result<KeyRef> {
    let key = Object::<Key>::find(number as u32).map(Object::hold);
    let key = key.ok_or_else(|| {
        Error::new(Class::Keyval, format_args!("the key {number:#x} is predefined, has been freed, or was never made"))
    })?;
    ensure!(key.holder == holder, Keyval, "the key was made for a {:?}, not for a {holder:?}", key.holder);
    Ok(key)
}

pub fn create_key<A: Abi>(holder: Holder, copy: Word, delete: Word, Word(state): Word) -> Result<i32> {
    type Copy<H> = extern "C" fn(H, i32, usize, usize, *mut usize, *mut i32) -> i32;
    type Delete<H> = extern "C" fn(H, i32, usize, usize) -> i32;
    let duplicates = copy.0 as isize == A::DUP_FN;
    let (copy, delete) = (copy.function::<Copy<A::Handle>>(), delete.function::<Delete<A::Handle>>());
    let copy = Box::new(move |owner, key, value: &Value| {
        let Some(copy) = copy.filter(|_| !duplicates) else { return Ok(duplicates.then(|| value.clone())) };
        let (mut result, mut flag) = (0, 0);
        from_callback(copy(Bits::from_bits(owner), key, state, value.address(), &mut result, &mut flag))?;
        Ok((flag != 0).then_some(Value::Address(result)))
    });
    let delete = Box::new(move |owner, key, value: &Value| {
        let value = value.address();
        delete.map_or(Ok(()), |delete| from_callback(delete(Bits::from_bits(owner), key, value, state)))
    });
    Ok(Object::new(Key { holder, copy, delete }).publish() as i32)
}

pub fn free_key<A: Abi>(holder: Holder, key: &mut i32) -> Result<()> {
    // Libraries free a key from within its own delete callback, and so once for each attribute.
    find_key(*key, holder)?.retract();
    *key = A::KEYVAL_INVALID;
    Ok(())
}

pub fn get<A: Abi, T: Owner>(owner: &Object<T>, key: i32) -> Result<(Option<usize>, bool)> {
    let value = match owner.predefined::<A>(key) {
        Some(value) => value,
        None => value(owner, key)?.as_ref().map(Value::address),
    };
    Ok((value, value.is_some()))
}

pub(super) fn value<T: Owner>(owner: &Object<T>, key: i32) -> Result<Option<Value>> {
    Ok(owner.attributes().get(&*find_key(key, T::HOLDER)?))
}

pub fn set<T: Owner>(owner: &Object<T>, key: i32, Word(address): Word) -> Result<()> {
    set_value(owner, key, Value::Address(address))
}

pub(super) fn set_value<T: Owner>(owner: &Object<T>, key: i32, value: Value) -> Result<()> {
    let key = find_key(key, T::HOLDER)?;
    remove(owner, &key)?;
    owner.attributes().0.lock().push((key, value));
    Ok(())
}

pub fn delete<T: Owner>(owner: &Object<T>, key: i32) -> Result<()> {
    remove(owner, &*find_key(key, T::HOLDER)?)
}

/// If the callback fails, the attribute stays.
fn remove<T: Owner>(owner: &Object<T>, key: &Object<Key>) -> Result<()> {
    if let Some(value) = owner.attributes().get(key) {
        (key.delete)(owner.handle(), key.handle() as i32, &value)?;
        owner.attributes().0.lock().retain(|(known, _)| known.handle() != key.handle());
    }
    Ok(())
}

/// Deletes them youngest first, as the standard demands for `MPI_COMM_SELF`.
pub fn delete_all<T: Owner>(owner: &Object<T>) -> Result<()> {
    let youngest = || owner.attributes().0.lock().last().map(|(key, _)| Arc::clone(key));
    std::iter::from_fn(youngest).try_for_each(|key| remove(owner, &key))
}

pub fn copy_all<T: Owner>(from: &Object<T>, to: &Object<T>) -> Result<()> {
    let attributes = from.attributes().0.lock().clone();
    let copied = attributes.into_iter().try_for_each(|(key, value)| {
        let copy = (key.copy)(from.handle(), key.handle() as i32, &value)?;
        to.attributes().0.lock().extend(copy.map(|copy| (key, copy)));
        Ok(())
    });
    // The first failure is the one to report.
    copied.inspect_err(|_| _ = delete_all(to))
}
