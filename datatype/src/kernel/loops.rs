//! The loops that apply an operation to arrays. They assume no alignment, and read before they write, so that the
//! output may be either input.

use super::Kernel;
use super::number::Ordered;

/// A function of two elements.
pub(super) trait Combine<T> {
    fn combine(left: T, right: T) -> T;
}

/// The best loop for this CPU. `LANES` elements are combined at a time.
pub(super) fn elementwise<T: Copy, F: Combine<T>, const LANES: usize>() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    if LANES > 1 && std::arch::is_x86_feature_detected!("avx2") {
        return Kernel(avx2::<T, F, LANES>);
    }
    Kernel(portable::<T, F, LANES>)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn avx2<T: Copy, F: Combine<T>, const LANES: usize>(left: *const u8, right: *const u8, out: *mut u8, n: usize) {
    // SAFETY: the contract is the same.
    unsafe { portable::<T, F, LANES>(left, right, out, n) }
}

/// Whole groups are loaded into values first: a plain loop would not be vectorised where `out` is an input.
#[inline(always)]
unsafe fn portable<T: Copy, F: Combine<T>, const LANES: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    // SAFETY: every index is below `count`, for which the caller of `Kernel::apply` vouches.
    unsafe {
        for group in 0..count / LANES {
            let mut a = left.cast::<[T; LANES]>().add(group).read_unaligned();
            let b = right.cast::<[T; LANES]>().add(group).read_unaligned();
            for lane in 0..LANES {
                a[lane] = F::combine(a[lane], b[lane]);
            }
            out.cast::<[T; LANES]>().add(group).write_unaligned(a);
        }
        for i in count - count % LANES..count {
            out.add(i).write_unaligned(F::combine(left.add(i).read_unaligned(), right.add(i).read_unaligned()));
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Located<V, I> {
    pub value: V,
    pub index: I,
}

/// Goes field by field: the padding of a pair is not the user's data, and that of the last may not exist.
pub(super) unsafe fn pairwise<V: Ordered, I: Ordered, F: Combine<Located<V, I>>>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
) {
    let index_at = std::mem::offset_of!(Located<V, I>, index);
    for at in (0..count).map(|i| i * size_of::<Located<V, I>>()) {
        // SAFETY: both fields of the first `count` pairs are vouched for by the caller of `Kernel::apply`.
        unsafe {
            let read = |base: *const u8| Located {
                value: base.add(at).cast::<V>().read_unaligned(),
                index: base.add(at + index_at).cast::<I>().read_unaligned(),
            };
            let result = F::combine(read(left), read(right));
            out.add(at).cast::<V>().write_unaligned(result.value);
            out.add(at + index_at).cast::<I>().write_unaligned(result.index);
        }
    }
}

/// Copies the right operand if `RIGHT`, else the left.
pub(super) unsafe fn choose<const SIZE: usize, const RIGHT: bool>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
) {
    let chosen = if RIGHT { right } else { left };
    if count > 0 && chosen != out {
        // SAFETY: the caller of `Kernel::apply` vouches for `count` elements of `SIZE` bytes.
        unsafe { std::ptr::copy(chosen, out, count * SIZE) };
    }
}
