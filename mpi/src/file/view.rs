//! A view: the endless repetition of a filetype, from a displacement on. A *position* counts its visible bytes.

use railmpi_datatype::{Basic, Datatype};

use super::Representation;
use crate::{Result, ensure};

#[derive(Clone)]
pub(super) struct View {
    pub displacement: u64,
    /// The bytes of one etype in the file.
    pub unit: u64,
    /// As it lies in the file.
    pub filetype: Datatype,
    pub representation: Representation,
    /// Whether a later position is always a later byte. Only a view for reading may have overlaps.
    pub rises: bool,
}

impl Default for View {
    fn default() -> Self {
        let filetype = Datatype::basic(Basic::Byte).clone();
        Self { displacement: 0, unit: 1, filetype, representation: Representation::Native, rises: true }
    }
}

impl View {
    pub fn new(
        displacement: i64,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Representation,
        written: bool,
    ) -> Result<Self> {
        ensure!(displacement >= 0, Arg, "a displacement of {displacement} is negative");
        let (unit, filetype) = (representation.in_file(etype)?.size(), representation.in_file(filetype)?);
        ensure!(unit != 0 || filetype.size() == 0, Type, "the etype is empty");
        ensure!(filetype.size().is_multiple_of(unit), Type, "the filetype is not made of whole etypes");
        let (mut start, mut end, mut ordered, mut rises) = (0, 0, true, true);
        filetype.blocks(0, filetype.size(), &mut |at, len| {
            (ordered, rises) = (ordered && at >= start, rises && at >= end);
            (start, end) = (at, at + len as isize);
        });
        ensure!(ordered, Io, "the filetype's displacements are negative, or fall");
        ensure!(
            rises || !written,
            Io,
            "the filetype overlaps itself, which only a file that is opened read-only allows"
        );
        rises &= filetype.size() == 0 || filetype.extent() >= filetype.true_extent();
        Ok(Self { displacement: displacement as u64, unit: unit.max(1) as u64, filetype, representation, rises })
    }

    /// The runs of the file behind some positions, as offset and length.
    pub fn runs(&self, position: u64, len: usize, visit: &mut dyn FnMut(u64, usize)) {
        if len != 0 && self.filetype.size() != 0 {
            self.filetype.blocks(position as usize, len, &mut |at, len| {
                visit(self.displacement.wrapping_add_signed(at as i64), len)
            });
        }
    }

    pub fn offset_of(&self, position: u64) -> u64 {
        let mut offset = self.displacement;
        self.runs(position, 1, &mut |at, _| offset = at);
        offset
    }

    /// The first of these positions whose byte is at `offset` or later, or else their end.
    pub fn position_at(&self, offset: u64, mut among: std::ops::Range<u64>) -> u64 {
        while !among.is_empty() {
            let middle = among.start.midpoint(among.end);
            if self.offset_of(middle) < offset { among.start = middle + 1 } else { among.end = middle }
        }
        among.end
    }

    /// The position of the first etype that begins at or after the end of a file of this size.
    pub fn end_of(&self, size: u64) -> u64 {
        let tiles = size / self.filetype.extent().max(1) as u64 + 2;
        self.position_at(size, 0..tiles.saturating_mul(self.filetype.size() as u64)).next_multiple_of(self.unit)
    }
}
