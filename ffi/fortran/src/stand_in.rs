//! A contiguous copy that takes the place of an array section.

use crate::section::Section;
use crate::{Pointer, c};

/// What a call does to a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub struct StandIn {
    section: Section,
    access: Access,
    /// Empty if the section is contiguous already. Its type aligns it for every element.
    copy: Vec<u128>,
}

impl StandIn {
    /// The section is copied even for a call that writes it, since that may write only a part.
    #[inline]
    pub unsafe fn new(descriptor: Pointer, access: Access) -> Self {
        let mut new = Self { section: Section::read(descriptor), access, copy: Vec::new() };
        if !new.section.dimensions.is_empty() {
            new.copy = vec![0; new.section.bytes().div_ceil(size_of::<u128>())];
            new.copy_in();
        }
        new
    }

    #[inline]
    pub fn pointer(&mut self) -> Pointer {
        if self.copy.is_empty() { self.section.pointer() } else { self.copy.as_mut_ptr().cast() }
    }

    unsafe fn pair_runs(&mut self, transfer: unsafe fn(Pointer, Pointer, usize)) {
        let (mut at, len) = (self.pointer(), self.section.run);
        self.section.for_each_run(|run| {
            transfer(at, run, len);
            at = at.add(len);
        });
    }

    unsafe fn copy_in(&mut self) {
        self.pair_runs(|copy, run, len| copy.copy_from_nonoverlapping(run, len));
    }

    #[inline]
    pub unsafe fn copy_out(&mut self) {
        if self.access == Access::Write && !self.copy.is_empty() {
            self.pair_runs(|copy, run, len| copy.copy_to_nonoverlapping(run, len));
        }
    }

    /// Leaves the copy to a request, which fills it at each start and empties it at each completion.
    pub unsafe fn follow(self, request: Pointer) {
        unsafe extern "C" fn start(this: &mut StandIn) {
            this.copy_in();
        }
        unsafe extern "C" fn finish(this: &mut StandIn) {
            this.copy_out();
        }
        extern "C" fn release(_: Box<StandIn>) {}

        if !self.copy.is_empty() {
            let (request, this) = (c::request::load(request), Box::into_raw(Box::new(self)).cast());
            c::RAILMPI_Request_stage(request, start as Pointer, finish as Pointer, release as Pointer, this);
        }
    }
}
