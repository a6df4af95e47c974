//! The formats of C's `long double`, and the conversion of packed bytes between them.
//!
//! Both take 16 bytes, so a datatype has one layout and one packed size on all processors. Binary128 holds every x87
//! value, and is therefore the form in which processors of both kinds exchange them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};

use crate::Datatype;
use crate::basic::Class;

const SIZE: usize = 16;
/// The bytes that pass through the stack at a time.
const CHUNK: usize = 4096;

/// How a processor stores a `long double`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LongDouble {
    /// In 80 bits and padding, as on x86-64.
    X87,
    /// As IEEE binary128, as on aarch64.
    Quad,
}

impl LongDouble {
    /// That of this process.
    pub const NATIVE: Self = if cfg!(target_arch = "x86_64") { Self::X87 } else { Self::Quad };

    /// It is exact, but that a signalling NaN becomes a quiet one.
    pub(crate) fn to_quad(self, bits: u128) -> u128 {
        match self {
            Self::X87 => FloatConvert::<Quad>::convert(x87(bits), &mut false).value.to_bits(),
            Self::Quad => bits,
        }
    }

    /// Rounds a binary128 to the nearest value of this format.
    pub(crate) fn round(self, quad: u128) -> u128 {
        match self {
            Self::X87 => FloatConvert::<X87DoubleExtended>::convert(Quad::from_bits(quad), &mut false).value.to_bits(),
            Self::Quad => quad,
        }
    }
}

pub(crate) fn x87(bits: u128) -> X87DoubleExtended {
    X87DoubleExtended::from_bits(bits & ((1 << 80) - 1))
}

/// The bytes of a binary128 that have come, and one bit for each of them.
#[derive(Debug, Default)]
struct Fragment([u8; SIZE], u16);

/// Shows memory that holds x87 values as packed bytes that hold binary128. Offsets count packed bytes.
#[derive(Debug)]
pub(crate) struct Converter {
    /// Where the values are within one element.
    runs: Vec<Range<usize>>,
    period: usize,
    /// The values that a frame has ended within, by their offsets. None can be rounded until all of it is here.
    fragments: Mutex<HashMap<usize, Fragment>>,
}

impl Converter {
    pub fn new(ty: &Datatype) -> Self {
        let (mut runs, mut period) = (Vec::<Range<usize>>::new(), 0);
        ty.signature(&mut |basic, count| {
            let run = period..period + count * basic.size();
            period = run.end;
            match runs.last_mut() {
                _ if !matches!(basic.class(), Class::LongReal | Class::LongComplex) => {}
                Some(last) if last.end == run.start => last.end = run.end,
                _ => runs.push(run),
            }
        });
        Self { runs, period, fragments: Mutex::default() }
    }

    /// The offset of each value that has a byte in a range, and which of its bytes those are.
    fn values(&self, offset: usize, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let origins = (offset - offset % self.period..offset + len).step_by(self.period);
        let starts = origins.flat_map(move |origin| {
            let from = offset.saturating_sub(origin);
            let runs = &self.runs[self.runs.partition_point(|run| run.end <= from)..];
            runs.iter().flat_map(move |run| {
                (origin + run.start + from.saturating_sub(run.start) / SIZE * SIZE..origin + run.end).step_by(SIZE)
            })
        });
        let part = move |start: usize| (start, offset.saturating_sub(start)..SIZE.min(offset + len - start));
        starts.take_while(move |&start| len != 0 && start < offset + len).map(part)
    }

    /// Converts `packed`, which holds the memory's own bytes from `offset` on. `load` reads those of one value.
    pub fn widen(&self, offset: usize, packed: &mut [u8], load: impl Fn(usize) -> [u8; SIZE]) {
        for (start, part) in self.values(offset, packed.len()) {
            let place = &mut packed[start + part.start - offset..][..part.len()];
            let value = u128::from_ne_bytes((&*place).try_into().unwrap_or_else(|_| load(start)));
            place.copy_from_slice(&LongDouble::X87.to_quad(value).to_ne_bytes()[part]);
        }
    }

    /// Has `store` write what the memory is to hold for `packed`. Ranges may come in any order.
    pub fn narrow(&self, offset: usize, packed: &[u8], store: impl Fn(usize, &[u8])) {
        let round = |bytes| LongDouble::X87.round(u128::from_ne_bytes(bytes)).to_ne_bytes();
        let mut room = [0; CHUNK];
        for (offset, packed) in (offset..).step_by(CHUNK).zip(packed.chunks(CHUNK)) {
            let (room, mut whole) = (&mut room[..packed.len()], 0..packed.len());
            room.copy_from_slice(packed);
            for (start, part) in self.values(offset, packed.len()) {
                let at = start + part.start - offset;
                let place = &mut room[at..][..part.len()];
                if let Ok(value) = <&mut [u8; SIZE]>::try_from(&mut *place) {
                    *value = round(*value);
                    continue;
                }
                whole = if at == 0 { part.len()..whole.end } else { whole.start..at };
                self.complete(start, part, place).into_iter().for_each(|value| store(start, &round(value)));
            }
            store(offset + whole.start, &room[whole]);
        }
    }

    /// Notes some bytes of a value, and gives all of it if they were the last.
    fn complete(&self, start: usize, part: Range<usize>, bytes: &[u8]) -> Option<[u8; SIZE]> {
        let mut fragments = self.fragments.lock().expect("nothing panics under this lock");
        let Fragment(value, present) = fragments.entry(start).or_default();
        value[part.clone()].copy_from_slice(bytes);
        part.for_each(|byte| *present |= 1 << byte);
        (*present == u16::MAX).then(|| fragments.remove(&start))?.map(|fragment| fragment.0)
    }
}
