//! An address, a count and a datatype.

use railmpi_datatype::{pack_external32, unpack_external32};
use railmpi_mpi::{Buffer, Operands, Reduction, Result, ensure};

use crate::calls::datatypes::TypeRef;
use crate::kind::pointers::Address;

/// Null and the special addresses, as both ABIs and [`Address`] have them, lie within this of zero.
pub const SPECIAL: usize = 8;

/// The memory of a buffer that is one run of bytes, and needs no closer look.
#[inline(always)]
pub fn plain_run(at: *mut u8, count: usize, ty: TypeRef) -> Option<*mut [u8]> {
    let size = ty.plain_size()?;
    // With such a count the length cannot overflow.
    let count = usize::try_from(i32::try_from(count).ok()?).ok()?;
    if at.addr().wrapping_add(SPECIAL) <= 2 * SPECIAL {
        return None;
    }
    Some(std::ptr::slice_from_raw_parts_mut(at, size * count))
}

/// So many bytes, which the call's other arguments vouch for.
#[inline(always)]
pub fn bytes(at: Address, len: usize) -> Buffer {
    // SAFETY: the program vouches for them until the operation is complete.
    unsafe { Buffer::bytes(at.pointer(), len) }
}

/// Checks that `count` elements at an address can be memory of the program.
#[inline(always)]
pub fn checked(at: Address, count: usize, ty: TypeRef) -> Result<*mut u8> {
    if plain_run(at.pointer(), count, ty).is_none() {
        check_closely(at, count, ty)?;
    }
    Ok(at.pointer())
}

#[inline(never)]
fn check_closely(at: Address, count: usize, ty: TypeRef) -> Result<()> {
    let size = ty.committed()?.size();
    ensure!(
        size.checked_mul(count).is_some_and(|len| len <= isize::MAX as usize),
        Count,
        "{count} elements of {size} bytes are more than memory holds"
    );
    if size != 0 && count != 0 {
        ensure!(
            at != Address::IN_PLACE && at != Address::AUTOMATIC,
            Buffer,
            "MPI_IN_PLACE is not allowed for this buffer"
        );
        ensure!(!at.pointer().is_null() || ty.layout.true_lb() != 0, Buffer, "the buffer is a null pointer");
    }
    Ok(())
}

#[inline(always)]
pub fn buffer(at: Address, count: usize, ty: impl MaybeType) -> Result<Buffer> {
    let ty = ty.into_result();
    match ty.as_ref().ok().and_then(|ty| plain_run(at.pointer(), count, ty)) {
        // SAFETY: the program vouches for the elements until the operation is complete.
        Some(run) => Ok(unsafe { Buffer::bytes(run.cast(), run.len()) }),
        None => any_buffer(at, count, ty),
    }
}

#[inline(never)]
fn any_buffer(at: Address, count: usize, ty: Result<TypeRef>) -> Result<Buffer> {
    match ty {
        // Programs that move nothing often give the null datatype.
        Err(_) if count == 0 => Ok(Buffer::EMPTY),
        // SAFETY: the program vouches for the elements until the operation is complete.
        ty => ty.and_then(|ty| Ok(unsafe { Buffer::new(checked(at, count, ty)?, count, &ty.layout) })),
    }
}

/// A datatype that has been checked, or the outcome of checking one.
pub trait MaybeType {
    fn into_result(self) -> Result<TypeRef>;
}

impl MaybeType for TypeRef {
    #[inline(always)]
    fn into_result(self) -> Result<TypeRef> {
        Ok(self)
    }
}

impl MaybeType for Result<TypeRef> {
    #[inline(always)]
    fn into_result(self) -> Self {
        self
    }
}

/// A buffer of the hot path. It is made only if the fast path fails, and so stays in registers.
pub struct Data(Address, usize, Result<TypeRef>);

#[inline(always)]
pub fn data(at: Address, count: usize, ty: impl MaybeType) -> Result<Data> {
    Ok(Data(at, count, ty.into_result()))
}

impl Data {
    /// Its memory, if that is plainly one run of bytes.
    #[inline(always)]
    pub fn run(&self) -> Option<*mut [u8]> {
        plain_run(self.0.pointer(), self.1, self.2.as_ref().ok()?)
    }

    /// Goes the long way.
    #[inline(always)]
    pub fn then<T>(self, go: impl FnOnce(Buffer) -> Result<T>) -> Result<T> {
        #[inline(never)]
        fn aside<T>(at: Address, count: usize, ty: Result<TypeRef>, go: impl FnOnce(Buffer) -> Result<T>) -> Result<T> {
            go(buffer(at, count, ty)?)
        }
        aside(self.0, self.1, self.2, go)
    }
}

/// A buffer whose elements matter, and not only its bytes.
pub struct Typed {
    pub buffer: Buffer,
    pub count: usize,
    pub ty: TypeRef,
}

#[inline(always)]
pub fn typed(at: Address, count: usize, ty: TypeRef) -> Result<Typed> {
    Ok(Typed { buffer: buffer(at, count, ty)?, count, ty })
}

impl Typed {
    pub fn pack_external(&self, to: Address, len: usize) {
        // SAFETY: the program vouches for both buffers.
        unsafe {
            pack_external32(&self.buffer, &self.ty.layout, &mut *std::ptr::slice_from_raw_parts_mut(to.pointer(), len))
        };
    }

    pub fn unpack_external(&self, from: Address, len: usize) {
        // SAFETY: the program vouches for both buffers.
        unsafe {
            unpack_external32(&self.buffer, &self.ty.layout, &*std::ptr::slice_from_raw_parts(from.pointer(), len))
        };
    }
}

/// The buffers of a reduction of `count` elements. Each is given if it is significant, the second with its own count.
#[inline(always)]
pub fn operands(send: Option<Address>, recv: Option<(Address, usize)>, count: usize, ty: TypeRef) -> Result<Operands> {
    let send = send.map(|send| checked(send, count, ty)).transpose()?;
    let recv = recv.map_or(Ok(std::ptr::null_mut()), |(recv, kept)| checked(recv, kept, ty))?;
    // SAFETY: the program vouches for those that are significant until the operation is complete.
    Ok(unsafe { Operands::new(send.map(<*mut u8>::cast_const), recv, count) })
}

/// Those of a rank that takes no part.
pub fn no_operands() -> Operands {
    // SAFETY: there are no elements.
    unsafe { Operands::new(None, std::ptr::null_mut(), 0) }
}

pub fn apply(reduction: &Reduction, input: Address, inout: Address, count: usize, ty: TypeRef) -> Result<()> {
    // SAFETY: the program vouches for both buffers.
    unsafe { reduction.apply(checked(input, count, ty)?, checked(inout, count, ty)?, count) };
    Ok(())
}
