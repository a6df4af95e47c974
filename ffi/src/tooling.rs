//! Tells the profile and the check what the words of an ABI mean.

use std::marker::PhantomData;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;

use railmpi_datatype::{Datatype, Op};
use railmpi_mpi::{Comm, Rank, Result, Status, Tag, Window};
use railmpi_tools::Library;

use crate::abi::{Abi, Bits};
use crate::calls::requests::Handle;
use crate::handle;
use crate::kind::numbers::rank;
use crate::kind::objects::{comm, datatype, win};
use crate::kind::status::{self, Field};

struct Words<A>(PhantomData<A>);

pub fn start<A: Abi>(world: &Arc<Comm>) -> Result<()> {
    crate::entries::change(|entries| railmpi_tools::start(&Words::<A>(PhantomData), entries, world))
}

/// The handle in the low bytes of a word.
fn handle<A: Abi>(word: usize) -> A::Handle {
    // SAFETY: a handle is an integer or a pointer, and any bits are one.
    unsafe { std::mem::transmute_copy(&word) }
}

impl<A: Abi> Library for Words<A> {
    fn sizes(&self) -> [usize; 3] {
        [size_of::<A::Handle>(), size_of::<A::File>(), 4 * A::F_STATUS_SIZE as usize]
    }

    fn id(&self, word: usize) -> u32 {
        handle::<A>(word).to_bits()
    }

    fn is_made(&self, id: u32) -> bool {
        handle::is_made(id, handle::MARK) || handle::is_made(id, handle::FILE_MARK)
    }

    fn world(&self) -> u32 {
        A::COMM_WORLD
    }

    fn comm(&self, word: usize) -> Option<&Arc<Comm>> {
        // SAFETY: the program has passed it to the current call.
        Some(unsafe { comm::load::<A>(handle::<A>(word)) }.ok()?)
    }

    fn datatype(&self, word: usize) -> Option<&Datatype> {
        // SAFETY: the program has passed it to the current call.
        unsafe { datatype::load::<A>(handle::<A>(word)) }.ok()?.committed().ok()
    }

    fn op(&self, word: usize) -> Option<Op> {
        A::decode_op(self.id(word))
    }

    fn window(&self, word: usize) -> Option<&Window> {
        // SAFETY: the program has passed it to the current call.
        Some(unsafe { win::load::<A>(handle::<A>(word)) }.ok()?)
    }

    fn rank(&self, raw: i32) -> Option<Rank> {
        rank::load::<A>(raw).ok()
    }

    fn is_any_tag(&self, raw: i32) -> bool {
        raw == A::ANY_TAG
    }

    fn is_in_place(&self, address: usize) -> bool {
        address as isize == A::IN_PLACE
    }

    fn is_ignored(&self, status: usize) -> bool {
        status as isize == A::STATUS_IGNORE
    }

    fn status(&self, address: usize) -> Option<Status> {
        // SAFETY: the current call has written it.
        let status = unsafe { status::plain::<A>(with_exposed_provenance_mut(address)) }?;
        let (source, (len, cancelled)) = (self.rank(status.get(Field::Source))?, status.outcome());
        Some(Status { source, tag: Tag(status.get(Field::Tag)), len, cancelled, error: None })
    }

    fn single_out(&self, request: usize) -> u32 {
        // SAFETY: the current call has written it.
        let place = unsafe { &mut *with_exposed_provenance_mut::<A::Handle>(request) };
        let own = Handle::new(Some(place.to_bits())).singled_out().bits().unwrap_or(A::REQUEST_NULL);
        *place = Bits::from_bits(own);
        own
    }
}
