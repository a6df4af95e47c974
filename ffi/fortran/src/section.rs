//! Array sections, as `mpi_f08` passes them.

use smallvec::SmallVec;

use crate::{Pointer, special, text};

/// The start of a `CFI_cdesc_t`, as GCC and LLVM lay it out. One [`Bounds`] follows for each dimension.
#[repr(C)]
pub struct Descriptor {
    pub first: Pointer,
    pub element_bytes: usize,
    pub _version: i32,
    pub rank: u8,
}

#[repr(C)]
pub struct Bounds {
    pub _lower: isize,
    /// -1 in the last dimension of an array of assumed size.
    pub extent: isize,
    pub stride: isize,
}

/// A dimension along which the runs of a section lie.
#[derive(Clone, Copy)]
pub struct Dimension {
    pub len: usize,
    pub stride: isize,
}

/// Runs of adjacent bytes, in the order of the array's elements.
pub struct Section {
    first: Pointer,
    pub run: usize,
    /// The fastest comes first. There is none if all elements are adjacent.
    pub dimensions: SmallVec<[Dimension; 3]>,
}

impl Section {
    #[inline]
    pub unsafe fn read(descriptor: Pointer) -> Self {
        let descriptor = descriptor.cast::<Descriptor>();
        let all = std::slice::from_raw_parts(descriptor.add(1).cast::<Bounds>(), (*descriptor).rank.into());
        let mut section =
            Self { first: (*descriptor).first, run: (*descriptor).element_bytes, dimensions: SmallVec::new() };
        if section.run == 0 || all.iter().any(|bounds| bounds.extent <= 0) {
            return section;
        }
        for bounds in all.iter().filter(|bounds| bounds.extent > 1) {
            if section.dimensions.is_empty() && bounds.stride == section.run as isize {
                section.run *= bounds.extent as usize;
            } else {
                section.dimensions.push(Dimension { len: bounds.extent as usize, stride: bounds.stride });
            }
        }
        section
    }

    /// Its first element, or the special address that it stands for.
    #[inline]
    pub fn pointer(&self) -> Pointer {
        special::buffer(special::usual_buffer(self.first))
    }

    pub fn adjacent(self) -> Option<Self> {
        self.dimensions.is_empty().then_some(self)
    }

    pub unsafe fn characters<'a>(&self) -> &'a [u8] {
        text::characters(self.first, self.run as text::Length)
    }

    pub fn bytes(&self) -> usize {
        self.dimensions.iter().fold(self.run, |bytes, dimension| bytes * dimension.len)
    }

    /// Visits the start of each run.
    pub fn for_each_run(&self, mut visit: impl FnMut(Pointer)) {
        fn walk(at: Pointer, dimensions: &[Dimension], visit: &mut impl FnMut(Pointer)) {
            let Some((slowest, rest)) = dimensions.split_last() else { return visit(at) };
            (0..slowest.len as isize).for_each(|index| walk(at.wrapping_offset(index * slowest.stride), rest, visit));
        }
        walk(self.first, &self.dimensions, &mut visit);
    }
}
