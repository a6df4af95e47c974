//! Message buffers between guard bytes. A test keeps each alive for as long as an engine may touch it.

use railmpi_datatype::{Basic, Buffer, Datatype};

const GUARD: usize = 16;
const BLANK: u8 = 0xee;

pub fn payload(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + at / 251 + number * 13) as u8).collect()
}

pub struct Memory {
    bytes: Vec<u8>,
    len: usize,
    stride: usize,
}

impl Memory {
    /// Room for `len` bytes, which lie `stride` apart.
    pub fn blank(len: usize, stride: usize) -> Self {
        Self { bytes: vec![BLANK; len * stride + 2 * GUARD], len, stride }
    }

    pub fn holding(payload: &[u8], stride: usize) -> Self {
        let mut memory = Self::blank(payload.len(), stride);
        memory.bytes[GUARD..].iter_mut().step_by(stride).zip(payload).for_each(|(place, byte)| *place = *byte);
        memory
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn buffer(&mut self) -> Buffer {
        let ty = Datatype::hvector(self.len as i64, 1, self.stride as i64, Datatype::basic(Basic::Byte)).unwrap();
        // SAFETY: the type's bytes lie within the vector, which is never resized.
        unsafe { Buffer::new(self.bytes.as_mut_ptr().add(GUARD), 1, &ty) }
    }

    pub fn wipe(&mut self) {
        self.bytes.fill(BLANK);
    }

    /// Whether it begins with `payload`, and no other byte has been written.
    pub fn holds(&self, payload: &[u8]) -> bool {
        let mut expected = Self::holding(payload, self.stride).bytes;
        expected.resize(self.bytes.len(), BLANK);
        expected == self.bytes
    }

    /// Whether the guards and the gaps are untouched.
    pub fn is_intact(&self) -> bool {
        self.holds(&self.bytes[GUARD..].iter().step_by(self.stride).take(self.len).copied().collect::<Vec<_>>())
    }
}
