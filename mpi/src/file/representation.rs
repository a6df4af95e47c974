//! How elements are written in a file.

use std::sync::Arc;

use railmpi_datatype::{Basic, Buffer, Datatype};

use super::Direction;
use super::memory::{convert_external32, lend};
use super::view::View;
use crate::Result;

/// A representation that the program has registered. Its conversions come with each access, since they need the
/// program's own name for the datatype.
pub trait Conversion: Send + Sync {
    /// Its name.
    fn name(&self) -> &str;

    /// The bytes of a predefined type in the file.
    fn size_of(&self, basic: Basic) -> Result<usize>;
}

/// Converts this many predefined elements between the program's buffer and their bytes in the file. It returns false
/// if the native bytes serve as they are.
pub(super) type Converter<'a> = &'a dyn Fn(Direction, usize, &mut [u8]) -> Result<bool>;

/// How elements are written in a file.
#[derive(Clone)]
pub enum Representation {
    /// As in memory.
    Native,
    /// The same, but with `long double` as binary128 if the file's ranks have processors of both kinds.
    Internal,
    /// As the standard lays down.
    External32,
    /// As the program says.
    Registered(Arc<dyn Conversion>),
}

impl Representation {
    /// Those that the standard defines.
    pub const PREDEFINED: [Self; 3] = [Self::Native, Self::Internal, Self::External32];

    /// Its name.
    pub fn name(&self) -> &str {
        match self {
            Self::Native => "native",
            Self::Internal => "internal",
            Self::External32 => "external32",
            Self::Registered(conversion) => conversion.name(),
        }
    }

    pub(super) fn is_native(&self) -> bool {
        matches!(self, Self::Native | Self::Internal)
    }

    /// A datatype as it lies in the file.
    pub(super) fn in_file(&self, ty: &Datatype) -> Result<Datatype> {
        match self {
            Self::Native | Self::Internal => Ok(ty.clone()),
            Self::External32 => Ok(ty.with_sizes(&Basic::external32_size)?),
            Self::Registered(conversion) => {
                let failure = std::cell::OnceCell::new();
                let scaled =
                    ty.with_sizes(&|basic| conversion.size_of(basic).map_err(|error| failure.set(error)).unwrap_or(1));
                failure.into_inner().map_or_else(|| Ok(scaled?), Err)
            }
        }
    }

    /// Converts between whole elements in memory and their bytes in the file.
    fn convert(
        &self,
        direction: Direction,
        memory: &Buffer,
        ty: &Datatype,
        bytes: &mut [u8],
        converter: Converter<'_>,
    ) -> Result<()> {
        let elements = ty.elements_in(memory.len() as u64).unwrap_or(0) as usize;
        match (self, direction) {
            (Self::External32, _) => convert_external32(direction, memory, ty, bytes),
            _ if elements == 0 || converter(direction, elements, bytes)? => {}
            (_, Direction::Write) => lend(bytes, |bytes| bytes.copy_from(memory)),
            (_, Direction::Read) => lend(bytes, |bytes| memory.copy_from(&bytes)),
        }
        Ok(())
    }
}

impl View {
    /// The bytes that the elements of a buffer have in the file.
    pub fn len_in_file(&self, memory: &Buffer, ty: &Datatype) -> Result<usize> {
        Ok(memory.len().checked_div(ty.size()).unwrap_or(0) * self.representation.in_file(ty)?.size())
    }

    /// Has `mover` read or write elements as they are in the file. Gives the bytes that have moved there, and in memory.
    pub fn converting(
        &self,
        direction: Direction,
        memory: &Buffer,
        ty: &Datatype,
        converter: Converter<'_>,
        mover: impl FnOnce(&Buffer) -> Result<usize>,
    ) -> Result<(usize, usize)> {
        if self.representation.is_native() {
            return mover(memory).map(|moved| (moved, moved));
        }
        let (in_file, mut bytes) = (self.representation.in_file(ty)?.size(), vec![0; self.len_in_file(memory, ty)?]);
        if direction == Direction::Write {
            self.representation.convert(direction, memory, ty, &mut bytes, converter)?;
        }
        let moved = lend(&mut bytes, |bytes| mover(&bytes))?;
        let whole = moved.checked_div(in_file).unwrap_or(0);
        if direction == Direction::Read {
            let (memory, bytes) = (memory.slice(0, whole * ty.size()), &mut bytes[..whole * in_file]);
            self.representation.convert(direction, &memory, ty, bytes, converter)?;
        }
        Ok((moved, whole * ty.size()))
    }
}
