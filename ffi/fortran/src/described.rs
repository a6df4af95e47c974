//! A datatype that describes an array section where it lies, for calls that return before the data has moved.

use crate::c::{self, Handle};
use crate::section::{Dimension, Section};
use crate::{Pointer, place};

/// A buffer, count and datatype for C.
pub struct Described {
    pointer: Pointer,
    pub count: i64,
    pub datatype: Handle,
    /// The datatypes made here. An operation keeps the one that it uses.
    made: Vec<Handle>,
}

impl Described {
    /// `None` if the section is too short, or the datatype has gaps and straddles its runs.
    #[inline]
    pub unsafe fn new(descriptor: Pointer, count: i64, datatype: Handle) -> Option<Self> {
        let section = Section::read(descriptor);
        let mut new = Self { pointer: section.pointer(), count, datatype, made: Vec::new() };
        if count > 0 && !section.dimensions.is_empty() {
            new.spread_over(&section)?;
        }
        Some(new)
    }

    pub fn pointer(&self) -> Pointer {
        self.pointer
    }

    fn make(&mut self, constructor: impl FnOnce(Pointer) -> i32) -> Option<Handle> {
        let mut made = c::datatype::of(c::DATATYPE_NULL);
        (constructor(place(&mut made)) == 0).then(|| self.made.push(made))?;
        Some(made)
    }

    unsafe fn spread_over(&mut self, section: &Section) -> Option<()> {
        let [mut lower, mut extent, mut size] = [0i64; 3];
        c::PMPI_Type_get_extent(self.datatype, place(&mut lower), place(&mut extent));
        c::PMPI_Type_size_c(self.datatype, place(&mut size));
        let bytes = self.count.checked_mul(extent).filter(|&bytes| bytes > 0 && bytes <= section.bytes() as i64)?;
        if section.run as i64 % extent != 0 {
            (lower == 0 && size == extent).then_some(())?;
            (self.count, self.datatype, extent) = (bytes, c::datatype::of(c::BYTE), 1);
        }
        // The count is a number whose digits say how many steps along each dimension it covers.
        let within_run = Dimension { len: section.run / extent as usize, stride: extent as isize };
        let (mut rest, mut step) = (self.count, self.datatype);
        let (mut parts, mut spans) = (Vec::new(), Vec::new());
        for (level, dimension) in std::iter::once(&within_run).chain(&section.dimensions).enumerate() {
            let (len, stride) = (dimension.len as i64, dimension.stride as i64);
            let digit = if level == section.dimensions.len() { rest } else { rest % len };
            parts.push(self.make(|new| c::PMPI_Type_create_hvector_c(digit, 1, stride, step, new))?);
            spans.push(digit * stride);
            step = self.make(|new| c::PMPI_Type_create_hvector_c(len, 1, stride, step, new))?;
            rest /= len;
        }
        parts.reverse();
        let starts = spans.iter().rev().scan(0, |end, span| Some(std::mem::replace(end, *end + span)));
        let (mut starts, mut ones): (Vec<i64>, Vec<i32>) = starts.map(|start| (start, 1)).unzip();
        let [ones, starts, types] = [ones.as_mut_ptr().cast(), starts.as_mut_ptr().cast(), parts.as_mut_ptr().cast()];
        self.datatype = self.make(|new| c::PMPI_Type_create_struct(parts.len() as i32, ones, starts, types, new))?;
        self.count = 1;
        (c::PMPI_Type_commit(place(&mut self.datatype)) == 0).then_some(())
    }
}

impl Drop for Described {
    #[inline]
    fn drop(&mut self) {
        for made in &mut self.made {
            // SAFETY: this is a place that holds a datatype.
            unsafe { c::PMPI_Type_free(place(made)) };
        }
    }
}
