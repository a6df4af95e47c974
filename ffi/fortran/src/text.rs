//! Strings. Fortran's are padded with blanks, and C's end in a zero.

use std::ptr::null_mut;

use crate::{Pointer, c, special};

/// The length of a string. Some compilers pass 32 bits and some 64, and both put these first.
pub type Length = u32;

/// No string of the C library begins with this, as they are all UTF-8.
const UNWRITTEN: u8 = 0xff;

pub unsafe fn characters<'a>(at: Pointer, len: Length) -> &'a [u8] {
    if len == 0 { &[] } else { std::slice::from_raw_parts(at, len as usize) }
}

/// The room that C needs for `len` characters. Zero only asks for the length.
pub fn with_terminator(len: i32) -> i32 {
    len.saturating_add((len > 0).into())
}

/// A C string.
pub struct Text(Vec<u8>);

impl Text {
    pub fn indented(characters: &[u8]) -> Self {
        let len = characters.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
        Self([&characters[..len], &[0]].concat())
    }

    pub fn trimmed(characters: &[u8]) -> Self {
        Self::indented(&characters[characters.iter().take_while(|&&byte| byte == b' ').count()..])
    }

    /// A place for a result of `len` characters, or for the longest that has a fixed limit.
    pub fn room(len: i32) -> Self {
        let mut bytes = vec![0; len.max(c::MAX_LIBRARY_VERSION_STRING) as usize + 1];
        bytes[0] = UNWRITTEN;
        Self(bytes)
    }

    pub fn pointer(&mut self) -> Pointer {
        self.0.as_mut_ptr()
    }

    /// Copies a result to the program's string, if the call had one.
    pub unsafe fn store(&self, at: Pointer, len: Length) {
        if self.0[0] != UNWRITTEN {
            let padded = self.0.iter().copied().take_while(|&byte| byte != 0).chain(std::iter::repeat(b' '));
            padded.take(len as usize).enumerate().for_each(|(index, byte)| at.add(index).write(byte));
        }
    }
}

/// A C array of strings, or of such arrays, with all that it points to.
#[derive(Default)]
pub struct List {
    pointers: Vec<Pointer>,
    texts: Vec<Text>,
    lists: Vec<Self>,
}

impl List {
    fn of(texts: impl Iterator<Item = Text>) -> Self {
        let mut texts: Vec<_> = texts.collect();
        Self { pointers: texts.iter_mut().map(Text::pointer).chain([null_mut()]).collect(), texts, lists: Vec::new() }
    }

    unsafe fn every(step: usize, first: Pointer, len: Length) -> impl Iterator<Item = Text> {
        (0..).map(move |index| Text::trimmed(characters(first.add(index * step * len as usize), len)))
    }

    pub unsafe fn commands(at: Pointer, len: Length, count: usize) -> Self {
        Self::of(Self::every(1, at, len).take(count))
    }

    /// The first row of a matrix that has `rows`, up to a blank string.
    pub unsafe fn arguments(at: Pointer, len: Length, rows: usize) -> Self {
        if rows == 0 || special::is_no_arguments(at) {
            return Self::default();
        }
        Self::of(Self::every(rows, at, len).take_while(|text| text.0 != [0]))
    }

    pub unsafe fn command_lines(at: Pointer, len: Length, rows: usize) -> Self {
        if special::is_no_arguments(at) {
            return Self::default();
        }
        let mut lists: Vec<_> = (0..rows).map(|row| Self::arguments(at.add(row * len as usize), len, rows)).collect();
        Self { pointers: lists.iter_mut().map(Self::pointer).collect(), texts: Vec::new(), lists }
    }

    pub fn pointer(&mut self) -> Pointer {
        if self.texts.is_empty() && self.lists.is_empty() { null_mut() } else { self.pointers.as_mut_ptr().cast() }
    }
}
