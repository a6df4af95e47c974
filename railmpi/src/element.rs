//! The types that messages are made of, and their description for the engine.
//!
//! A type without padding travels as plain bytes. Any other gets a datatype that leaves its padding out.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::RwLock;

use railmpi_datatype::{Basic, Buffer, Datatype};
use railmpi_mpi::Class;

use crate::{Error, Result};

/// A type that can be sent and received: a number, an array or short tuple of elements, or a struct that derives
/// this trait.
///
/// ```
/// #[derive(Clone, Copy, railmpi::Element)]
/// struct Particle {
///     position: [f64; 3],
///     charge: i8,
/// }
/// ```
///
/// A message may hold any bit pattern, so neither a `bool` nor a reference can be received:
///
/// ```compile_fail,E0277
/// fn receive(world: &railmpi::Comm) { world.recv(&mut [false], 0, 0); }
/// ```
/// ```compile_fail,E0277
/// fn receive(world: &railmpi::Comm) { world.recv(&mut [&1u8], 0, 0); }
/// ```
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, railmpi::Element)]
/// struct Flagged(u32, bool);
/// ```
///
/// # Safety
/// A type for which this is implemented by hand must have no padding, and be valid for every bit pattern.
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// One bit for each kind of number in it.
    #[doc(hidden)]
    const SCALARS: u16 = 0;

    /// The bytes that are not padding.
    #[doc(hidden)]
    const DATA_BYTES: usize = size_of::<Self>();

    /// Visits their offsets and lengths, for a value at `offset`.
    #[doc(hidden)]
    fn data_runs(offset: usize, visit: &mut dyn FnMut(usize, usize)) {
        visit(offset, size_of::<Self>());
    }
}

macro_rules! elements {
    ($($number:ty = $bit:literal),*) => {$(
        // SAFETY: a number has no padding and no invalid value.
        unsafe impl Element for $number {
            const SCALARS: u16 = 1 << $bit;
        }
    )*};
}

elements!(u8 = 0, i8 = 1, u16 = 2, i16 = 3, u32 = 4, i32 = 5, u64 = 6, usize = 6, i64 = 7, isize = 7);
elements!(u128 = 8, i128 = 9, f32 = 10, f64 = 11);

// SAFETY: an array has only the bytes of its elements, and describes them as they do.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    const SCALARS: u16 = T::SCALARS;
    const DATA_BYTES: usize = N * T::DATA_BYTES;

    fn data_runs(offset: usize, visit: &mut dyn FnMut(usize, usize)) {
        if is_dense::<T>() {
            return visit(offset, size_of::<Self>());
        }
        (0..N).for_each(|index| T::data_runs(offset + index * size_of::<T>(), visit));
    }
}

macro_rules! tuples {
    ($(($($field:tt $name:ident),*))*) => {$(
        // SAFETY: as for a struct that derives it.
        unsafe impl<$($name: Element),*> Element for ($($name,)*) {
            const SCALARS: u16 = 0 $(| $name::SCALARS)*;
            const DATA_BYTES: usize = 0 $(+ $name::DATA_BYTES)*;

            fn data_runs(offset: usize, visit: &mut dyn FnMut(usize, usize)) {
                $($name::data_runs(offset + std::mem::offset_of!(Self, $field), visit);)*
            }
        }
    )*};
}

tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D));

const fn is_dense<T: Element>() -> bool {
    T::DATA_BYTES == size_of::<T>()
}

/// The datatype of one `T`. It is made once, and kept for the life of the process.
pub(crate) fn datatype<T: Element>() -> &'static Datatype {
    static KNOWN: RwLock<BTreeMap<TypeId, &'static Datatype>> = RwLock::new(BTreeMap::new());
    const UNPOISONED: &str = "nothing panics under this lock";
    if let Some(known) = KNOWN.read().expect(UNPOISONED).get(&TypeId::of::<T>()) {
        return known;
    }
    let mut runs = Vec::new();
    T::data_runs(0, &mut |offset, len| runs.push((offset as i64, len as i64)));
    // In the order of memory, which is how a type without padding travels.
    runs.sort_unstable();
    let (offsets, lengths): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    let made = Datatype::hindexed(&lengths, &offsets, Datatype::basic(Basic::Byte))
        .and_then(|data| Datatype::resized(&data, 0, size_of::<T>() as i64))
        .expect("the runs lie within one value");
    KNOWN.write().expect(UNPOISONED).entry(TypeId::of::<T>()).or_insert_with(|| Box::leak(Box::new(made)))
}

/// A count and a datatype that stand for `len` elements.
#[inline(always)]
pub(crate) fn shape<T: Element>(len: usize) -> (usize, &'static Datatype) {
    if is_dense::<T>() { (len * size_of::<T>(), Datatype::basic(Basic::Byte)) } else { (len, datatype::<T>()) }
}

/// The engine's view of a slice.
///
/// # Safety
/// The slice stays borrowed until the engine has finished with the view; mutably, if the view is written.
#[inline(always)]
pub(crate) unsafe fn view<T: Element>(slice: *const [T]) -> Buffer {
    let base = slice.cast::<u8>().cast_mut();
    // SAFETY: the caller vouches for the memory, and `Element` for whatever is written to it.
    unsafe {
        if is_dense::<T>() {
            Buffer::bytes(base, slice.len() * size_of::<T>())
        } else {
            Buffer::new(base, slice.len(), datatype::<T>())
        }
    }
}

/// The same for those of its elements that a layout's datatype names, which has no negative offset.
///
/// # Safety
/// As for [`view`].
pub(crate) unsafe fn part_view<T: Element>(slice: *const [T], ty: &Datatype) -> Result<Buffer> {
    if ty.size() == 0 {
        return Ok(Buffer::EMPTY);
    }
    let needed = (ty.true_lb() as usize + ty.true_extent() as usize).div_ceil(size_of::<T>());
    if needed > slice.len() {
        let cause = format_args!("the layout needs a slice of {needed} elements, not {}", slice.len());
        return Err(Error::new(Class::Count, cause));
    }
    // SAFETY: the type's bytes lie within the slice, for which the caller vouches.
    Ok(unsafe { Buffer::new(slice.cast::<u8>().cast_mut(), 1, ty) })
}

#[inline(always)]
pub(crate) fn zero<T: Element>() -> T {
    // SAFETY: an element is valid for every bit pattern.
    unsafe { std::mem::zeroed() }
}
