//! Addresses, strings, and arrays that have a special value.

#![allow(unsafe_op_in_unsafe_fn, reason = "each function passes the program's promise straight on")]

use std::ffi::{CStr, OsString, c_char};
use std::os::unix::ffi::OsStringExt;

use railmpi_mpi::{Result, ensure};

use super::{kind, load_all, place, put};
use crate::abi::Abi;

/// Memory that the program vouches for, as far as the call's other arguments say, or a special address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(*mut u8);

impl Address {
    pub const IN_PLACE: Self = Self(usize::MAX as *mut u8);
    pub const AUTOMATIC: Self = Self((usize::MAX - 1) as *mut u8);

    pub(crate) fn new(pointer: *mut u8) -> Self {
        Self(pointer)
    }

    /// The bits that the program gave, special or not.
    pub fn as_given<A: Abi>(self) -> isize {
        match self {
            Self::IN_PLACE => A::IN_PLACE,
            Self::AUTOMATIC => A::BUFFER_AUTOMATIC,
            _ => self.0.expose_provenance() as isize,
        }
    }

    /// The string that is here.
    pub fn text(self) -> Result<Text> {
        // SAFETY: the program vouches for it.
        unsafe { text::load::<()>(self.0.cast()) }
    }

    /// The values that are here.
    pub(crate) fn read<T: Copy>(self, name: &'static str, len: usize) -> Result<Vec<T>> {
        let first = place(self.0, name)?.cast::<T>();
        // SAFETY: the program vouches for them.
        Ok((0..len).map(|index| unsafe { first.add(index).read_unaligned() }).collect())
    }

    pub(crate) fn write<T: Copy>(self, name: &'static str, values: &[T]) -> Result<()> {
        // SAFETY: the program vouches for room for them.
        unsafe { place(self.0, name)?.copy_from(values.as_ptr().cast(), size_of_val(values)) };
        Ok(())
    }

    #[inline(always)]
    pub fn pointer(self) -> *mut u8 {
        self.0
    }
}

kind!(address: *mut u8 {
    pub unsafe fn load<A: Abi>(raw: *mut u8) -> Result<Address> {
        Ok(match raw as isize {
            special if special == A::IN_PLACE => Address::IN_PLACE,
            special if special == A::BUFFER_AUTOMATIC => Address::AUTOMATIC,
            _ => Address(raw),
        })
    }
    pub unsafe fn store<A: Abi>(at: *mut *mut u8, value: Address) -> Result<()> {
        put(at, std::ptr::with_exposed_provenance_mut(value.as_given::<A>() as usize))
    }
});

/// A word that means something only to the program: a function, its state, an attribute's value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Word(pub(crate) usize);

impl From<Word> for Option<usize> {
    fn from(word: Word) -> Self {
        Some(word.0)
    }
}

impl Word {
    /// The program's function, unless this is null. It vouches for the type that the standard gives, which `F` spells.
    pub(crate) fn function<F: Copy>(self) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: see above.
        (self.0 != 0).then(|| unsafe { std::mem::transmute_copy(&self.0) })
    }

    /// The memory that it points to.
    pub(crate) fn address(self) -> Address {
        Address(std::ptr::with_exposed_provenance_mut(self.0))
    }
}

/// The state of a callback, with the program's function that ends it.
pub struct State {
    word: usize,
    destructor: Option<extern "C" fn(usize)>,
}

impl State {
    pub(crate) fn new(Word(word): Word, destructor: Word) -> Self {
        Self { word, destructor: destructor.function() }
    }

    pub(crate) fn get(&self) -> usize {
        self.word
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.destructor.into_iter().for_each(|destructor| destructor(self.word));
    }
}

kind!(word: usize {
    pub unsafe fn load<A>(raw: usize) -> Result<Word> {
        Ok(Word(raw))
    }
    pub unsafe fn store<A>(at: *mut usize, value: impl Into<Option<usize>>) -> Result<()> {
        value.into().map_or(Ok(()), |value| put(at, value))
    }
});

/// A string of the program, which need not be UTF-8.
#[derive(Clone)]
pub struct Text(Vec<u8>);

impl Text {
    pub fn string(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }

    pub fn into_os_string(self) -> OsString {
        OsString::from_vec(self.0)
    }
}

kind!(rare text: *const c_char {
    pub unsafe fn load<A>(raw: *const c_char) -> Result<Text> {
        ensure!(!raw.is_null(), Arg, "a string is a null pointer");
        Ok(Text(CStr::from_ptr(raw).to_bytes().to_vec()))
    }
});

kind!(
    /// The called function has cut the string to the room that the program gave.
    rare out_text: u8 {
    pub unsafe fn store<A>(at: *mut u8, value: impl Into<Option<String>>) -> Result<()> {
        let Some(text) = value.into() else { return Ok(()) };
        at.copy_from_nonoverlapping(text.as_ptr(), text.len());
        put(at.add(text.len()), 0)
    }
});

/// The arguments of a program, which are read only where they are significant.
#[derive(Clone, Copy)]
pub struct Argv(*mut *const c_char);

impl Argv {
    pub const NONE: Self = Self(std::ptr::null_mut());

    /// The arguments before the null pointer, or at most `most`.
    pub fn read(self, most: usize) -> Result<Vec<Text>> {
        // SAFETY: the program vouches for strings up to a null pointer.
        unsafe {
            let len = (0..most).take_while(|&index| !self.0.is_null() && !(*self.0.add(index)).is_null()).count();
            load_all(self.0, "argv", len, |raw| text::load::<()>(raw))
        }
    }
}

kind!(rare argv: *mut *const c_char {
    pub unsafe fn load<A>(raw: *mut *const c_char) -> Result<Argv> {
        Ok(Argv(raw))
    }
});

/// An array of ints whose length follows from the call's other arguments.
#[derive(Clone, Copy)]
pub struct Ints(*mut i32);

impl Ints {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn read(self, len: usize) -> Result<Vec<i32>> {
        // SAFETY: the program vouches for the length.
        unsafe { load_all(self.0, "weights", len, Ok) }
    }

    pub fn write(self, index: usize, value: i32) -> Result<()> {
        // SAFETY: the program vouches for the length.
        unsafe { put(place(self.0, "for the results")?.add(index), value) }
    }
}

kind!(ints: *mut i32 {
    pub unsafe fn load<A>(raw: *mut i32) -> Result<Ints> {
        Ok(Ints(raw))
    }
});

kind!(
    /// `None` is `MPI_UNWEIGHTED`.
    weights: *mut i32 {
    pub unsafe fn load<A: Abi>(raw: *mut i32) -> Result<Option<Ints>> {
        let empty = raw as isize == A::WEIGHTS_EMPTY;
        Ok((raw as isize != A::UNWEIGHTED).then_some(Ints(if empty { std::ptr::null_mut() } else { raw })))
    }
});
