//! The primitives that the rings and the lobby are built from. The loom tests put loom's in their place.

pub use std::sync::atomic::{AtomicU32, AtomicU64};

/// A fence as far as a sleeper's second look is concerned. It costs nothing.
#[inline(always)]
pub fn light_fence() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// [`std::cell::UnsafeCell`] with the interface of loom's.
#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    #[inline(always)]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
