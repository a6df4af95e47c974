//! One module for each kind of argument. `Raw` is its C type, `load` checks and converts it, and `store` writes a result.

pub mod numbers;
pub mod objects;
pub mod pointers;
pub mod status;

use railmpi_mpi::{Class, Error, Result};

/// An array that is usually short.
pub type Few<T> = smallvec::SmallVec<[T; 64]>;

/// An array whose length only the called function knows. It reads that many elements.
pub type Array<'a, T> = &'a dyn Fn(usize) -> Result<Vec<T>>;

/// Defines the module of one kind. That of a `rare` one is not inlined, which the libraries take less time to build for.
macro_rules! kind {
    ($(#[$doc:meta])* $name:ident: $raw:ty { $($item:item)* }) => {
        kind!([inline(always)] $(#[$doc])* $name: $raw { $($item)* });
    };
    ($(#[$doc:meta])* rare $name:ident: $raw:ty { $($item:item)* }) => {
        kind!([inline(never)] $(#[$doc])* $name: $raw { $($item)* });
    };
    ([$inlining:meta] $(#[$doc:meta])* $name:ident: $raw:ty { $($item:item)* }) => {
        $(#[$doc])*
        #[allow(clippy::extra_unused_type_parameters, reason = "all kinds are called alike")]
        pub mod $name {
            #[allow(unused_imports, reason = "some kinds need nothing")]
            use super::*;

            pub type Raw<A> = <(A, $raw) as $crate::kind::Second>::Type;

            $(#[cfg_attr(not(debug_assertions), $inlining)] $item)*
        }
    };
}
use kind;

/// Lets a type alias have a parameter that it may not use.
pub trait Second {
    type Type;
}

impl<A, T> Second for (A, T) {
    type Type = T;
}

#[cold]
fn null(name: &str) -> Error {
    Error::new(Class::Arg, format_args!("the argument {name} is a null pointer"))
}

/// Checks the place of a result.
#[inline(always)]
pub fn place<T>(pointer: *mut T, name: &'static str) -> Result<*mut T> {
    if pointer.is_null() { Err(null(name)) } else { Ok(pointer) }
}

#[inline(always)]
pub unsafe fn load_all<R: Copy, T, C: FromIterator<T>>(
    array: *mut R,
    name: &'static str,
    len: usize,
    load: impl Fn(R) -> Result<T>,
) -> Result<C> {
    // SAFETY: the program vouches for `len` elements.
    let raw = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(place(array, name)?, len) } };
    // Collecting a `Result` would hide the length, and grow the collection step by step.
    let mut failure = None;
    let values = raw.iter().map_while(|&raw| load(raw).map_err(|error| failure = Some(error)).ok()).collect();
    failure.map_or(Ok(values), Err)
}

/// The same for plain values, in a loop that the compiler can vectorise. Returning them would copy all their room.
#[inline(always)]
pub unsafe fn load_few<R: Copy, T: Copy>(
    values: &mut Few<T>,
    array: *mut R,
    name: &'static str,
    len: usize,
    load: impl Fn(R) -> Result<T>,
) -> Result<()> {
    let array = if len == 0 { array } else { place(array, name)? };
    if len > values.capacity() {
        values.grow(len);
    }
    let room = values.as_mut_ptr();
    // SAFETY: the program vouches for `len` elements, and each of the vector's is written.
    unsafe {
        (0..len).try_for_each(|index| load(array.add(index).read()).map(|value| room.add(index).write(value)))?;
        values.set_len(len);
    }
    Ok(())
}

#[inline(always)]
pub fn store_all<R, T>(
    array: *mut R,
    name: &'static str,
    most: usize,
    values: impl IntoIterator<Item = T>,
    store: impl Fn(*mut R, T) -> Result<()>,
) -> Result<()> {
    values
        .into_iter()
        .take(most)
        .enumerate()
        .try_for_each(|(index, value)| store(place(array, name)?.wrapping_add(index), value))
}

/// The last step of every `store`.
#[inline(always)]
unsafe fn put<T>(at: *mut T, value: T) -> Result<()> {
    // SAFETY: the program vouches for the place.
    unsafe { at.write(value) };
    Ok(())
}
