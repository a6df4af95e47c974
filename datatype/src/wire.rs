//! The form in which a datatype travels to a one-sided target.
//!
//! It lists descriptions, each once and after those that it names, as zigzag varints; the last is the type. Decoding
//! compiles them afresh, so no bound is taken on trust, and time and memory are linear in the bytes.

use std::collections::HashMap;

use crate::datatype::Type;
use crate::form::{Axis, Block, Form, Unit};
use crate::{Basic, Datatype, Error};

const BASIC: i64 = 0;
/// Never accepted: a target relies on basic types having their native sizes.
const FOREIGN: i64 = 1;
const VECTOR: i64 = 2;
const INDEXED: i64 = 3;
const STRUCT: i64 = 4;
const RESIZED: i64 = 5;
const AXIS: i64 = 6;

impl Datatype {
    /// Appends the wire form. That of a type from [`with_sizes`](Self::with_sizes) decodes to plain bytes in the same
    /// places, since no kernel fits its elements.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self.get().form {
            Form::Basic(basic) => put(out, &[BASIC, basic as i64]),
            _ => {
                let mut numbers = HashMap::new();
                self.bottom_up().into_iter().for_each(|ty| ty.describe(out, &mut numbers));
            }
        }
    }

    fn describe(&self, out: &mut Vec<u8>, numbers: &mut HashMap<*const Type, i64>) {
        let form = &self.get().form;
        let number = |ty: &Self| numbers[&std::ptr::from_ref(ty.get())];
        match form {
            Form::Basic(basic) => put(out, &[BASIC, *basic as i64]),
            Form::Foreign(basic, size) => put(out, &[FOREIGN, *basic as i64, *size]),
            Form::Vector { count, length, stride, unit, old } => {
                put(out, &[VECTOR, *count, *length, *stride, *unit as i64, number(old)]);
            }
            Form::Indexed { blocks, unit, old } => {
                put(out, &[INDEXED, blocks.len() as i64]);
                blocks.iter().for_each(|block| put(out, &[block.length, block.at]));
                put(out, &[*unit as i64, number(old)]);
            }
            Form::Struct(members) => {
                put(out, &[STRUCT, members.len() as i64]);
                members.iter().for_each(|(block, ty)| put(out, &[block.length, block.at, number(ty)]));
            }
            Form::Resized { lb, extent, old } => put(out, &[RESIZED, *lb, *extent, number(old)]),
            Form::Axis(Axis { size, first, count, length, stride, tail }, old) => {
                put(out, &[AXIS, *size, *first, *count, *length, *stride, *tail, number(old)]);
            }
        }
        numbers.insert(self.get(), numbers.len() as i64);
    }

    /// Rebuilds a type from exactly the bytes that [`encode`](Self::encode) wrote. They need not be trusted.
    ///
    /// # Errors
    /// The bytes describe no valid type.
    pub fn decode(bytes: &[u8]) -> Result<Datatype, Error> {
        let mut reader = Reader { bytes, known: Vec::new() };
        loop {
            let ty = match reader.form()? {
                Form::Basic(basic) => Self::basic(basic).clone(),
                form => Self::derive(form)?,
            };
            if reader.bytes.is_empty() {
                return Ok(ty);
            }
            reader.known.push(ty);
        }
    }
}

fn put(out: &mut Vec<u8>, numbers: &[i64]) {
    for number in numbers {
        let mut rest = ((number << 1) ^ (number >> 63)) as u64;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    known: Vec<Datatype>,
}

fn pick<T: Clone>(choices: &[T], index: i64) -> Result<T, Error> {
    usize::try_from(index).ok().and_then(|index| choices.get(index)).cloned().ok_or(Error::Malformed)
}

impl Reader<'_> {
    fn number(&mut self) -> Result<i64, Error> {
        let mut value = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.bytes.split_off_first().ok_or(Error::Malformed)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((value >> 1) as i64 ^ -((value & 1) as i64));
            }
        }
        Err(Error::Malformed)
    }

    fn unit(&mut self) -> Result<Unit, Error> {
        pick(&[Unit::Bytes, Unit::Extents], self.number()?)
    }

    fn old(&mut self) -> Result<Datatype, Error> {
        let index = self.number()?;
        pick(&self.known, index)
    }

    fn block(&mut self) -> Result<Block, Error> {
        Ok(Block { length: self.number()?, at: self.number()? })
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T, Error>) -> Result<Box<[T]>, Error> {
        let len = usize::try_from(self.number()?).ok().filter(|&len| len <= self.bytes.len());
        (0..len.ok_or(Error::Malformed)?).map(|_| item(self)).collect()
    }

    fn form(&mut self) -> Result<Form, Error> {
        Ok(match self.number()? {
            BASIC => Form::Basic(pick(Basic::ALL, self.number()?)?),
            FOREIGN => {
                let (_basic, length, old) = (self.number()?, self.number()?, Datatype::basic(Basic::Byte).clone());
                Form::Vector { count: 1, length, stride: 0, unit: Unit::Bytes, old }
            }
            VECTOR => {
                let (count, length, stride) = (self.number()?, self.number()?, self.number()?);
                Form::Vector { count, length, stride, unit: self.unit()?, old: self.old()? }
            }
            INDEXED => Form::Indexed { blocks: self.list(Self::block)?, unit: self.unit()?, old: self.old()? },
            STRUCT => Form::Struct(self.list(|reader| Ok((reader.block()?, reader.old()?)))?),
            RESIZED => Form::Resized { lb: self.number()?, extent: self.number()?, old: self.old()? },
            AXIS => {
                let (size, first, count) = (self.number()?, self.number()?, self.number()?);
                let (length, stride, tail) = (self.number()?, self.number()?, self.number()?);
                Form::Axis(Axis { size, first, count, length, stride, tail }, self.old()?)
            }
            _ => return Err(Error::Malformed),
        })
    }
}
