//! Handles, and the tables that turn them into objects without a lock.
//!
//! A handle is a mark of three bits, five bits of generation and 24 bits of index; no ABI has a predefined one like it.
//! It is valid while its object lives, which the program's handles and the library's references both ensure. The
//! generation changes when the last of them goes, so a stale handle is usually an error, and never a dangling pointer.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use parking_lot::Mutex;
use railmpi_mpi::{Class, Error, Result};

pub const MARK: u32 = 0b110 << 29;
/// In Fortran a file is a positive number on every MPI, and programs such as CP2K keep it where they keep unit numbers.
pub const FILE_MARK: u32 = 0b011 << 29;
const INDEX_BITS: u32 = 24;
const GENERATIONS: u32 = 32;

fn index_of(handle: u32) -> usize {
    handle as usize & ((1 << INDEX_BITS) - 1)
}

/// Whether a handle has the form of those that tables with this mark give out.
#[inline(always)]
pub fn is_made(handle: u32, mark: u32) -> bool {
    handle >> 29 == mark >> 29
}

struct Slot<T: Tabled> {
    handle: AtomicU32,
    object: AtomicPtr<Object<T>>,
}

pub struct Table<T: Tabled> {
    slots: boxcar::Vec<Slot<T>>,
    /// The next handle of each free slot. The oldest is used first, so that a stale handle stays stale for long.
    free: Mutex<VecDeque<u32>>,
}

/// What has a table.
pub trait Tabled: Send + Sync + Sized + 'static {
    /// The generation that its handles begin with, so that a handle of another kind rarely passes for one.
    const FIRST_GENERATION: u32;
    const MARK: u32;

    fn table() -> &'static Table<Self>;
}

/// Gives a type its table.
macro_rules! tabled {
    ($type:ty, $generation:literal) => {
        tabled!($type, $generation, $crate::handle::MARK);
    };
    ($type:ty, $generation:literal, $mark:expr) => {
        impl $crate::handle::Tabled for $type {
            const FIRST_GENERATION: u32 = $generation;
            const MARK: u32 = $mark;

            #[inline(always)]
            fn table() -> &'static $crate::handle::Table<Self> {
                static TABLE: $crate::handle::Table<$type> = $crate::handle::Table::new();
                &TABLE
            }
        }
    };
}
pub(crate) use tabled;

impl<T: Tabled> Table<T> {
    pub(crate) const fn new() -> Self {
        Self { slots: boxcar::Vec::new(), free: Mutex::new(VecDeque::new()) }
    }
}

/// A value with a handle. It is always inside an `Arc`, and each handle that the program holds owns one reference.
pub struct Object<T: Tabled> {
    value: T,
    handle: u32,
    /// How many of the references are the program's.
    users: AtomicU32,
}

impl<T: Tabled> Deref for Object<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Tabled> Object<T> {
    pub fn new(value: T) -> Arc<Self> {
        let table = T::table();
        let reused = table.free.lock().pop_front();
        let handle = reused.unwrap_or_else(|| {
            let index = table.slots.push(Slot { handle: AtomicU32::new(0), object: AtomicPtr::default() });
            assert!(index < 1 << INDEX_BITS, "more than 16 million MPI objects of one kind exist");
            T::MARK | T::FIRST_GENERATION << INDEX_BITS | index as u32
        });
        let (object, slot) =
            (Arc::new(Self { value, handle, users: AtomicU32::new(0) }), &table.slots[index_of(handle)]);
        slot.object.store(Arc::as_ptr(&object).cast_mut(), Relaxed);
        slot.handle.store(handle, Release);
        object
    }

    /// An object with a handle that the ABI has fixed. It is in no table.
    pub fn predefined(value: T, handle: u32) -> Arc<Self> {
        Arc::new(Self { value, handle, users: AtomicU32::new(0) })
    }

    /// The object of a handle that the program has passed. MPI forbids it to free the last one during the call, and a
    /// reference that outlasts the call comes from [`Self::hold`].
    #[inline(always)]
    pub(crate) fn find(handle: u32) -> Option<&'static Self> {
        let slot = T::table()
            .slots
            .get(index_of(handle))
            .filter(|slot| is_made(handle, T::MARK) && slot.handle.load(Acquire) == handle)?;
        // SAFETY: a slot has its handle only while the object lives.
        unsafe { slot.object.load(Relaxed).as_ref() }
    }

    /// The first living object that `is_it` recognises. It must not make or drop one.
    pub fn search(is_it: impl Fn(&T) -> bool) -> Option<Arc<Self>> {
        // An object that is being dropped waits for this lock before its memory goes.
        let _no_drops = T::table().free.lock();
        // One that the program still has a handle for is not being dropped.
        let mut living = T::table().slots.iter().filter_map(|(_, slot)| Self::find(slot.handle.load(Acquire)));
        living.find(|object| object.users.load(Acquire) != 0 && is_it(object)).map(Self::hold)
    }

    #[inline(always)]
    pub fn handle(&self) -> u32 {
        self.handle
    }

    pub fn is_predefined(&self) -> bool {
        !is_made(self.handle, T::MARK)
    }

    /// Another reference.
    pub fn hold(&self) -> Arc<Self> {
        // SAFETY: every object is made inside an `Arc`.
        unsafe {
            Arc::increment_strong_count(self);
            Arc::from_raw(self)
        }
    }

    /// Turns a reference into a handle for the program.
    pub fn publish(self: Arc<Self>) -> u32 {
        let handle = self.handle;
        if !self.is_predefined() {
            self.users.fetch_add(1, Release);
            std::mem::forget(self);
        }
        handle
    }

    /// How many handles the program has.
    pub fn users(&self) -> u32 {
        self.users.load(Acquire)
    }

    /// Turns one of the program's handles back into a reference, unless it has none.
    pub fn retract(&self) -> Option<Arc<Self>> {
        self.users.fetch_update(AcqRel, Acquire, |users| users.checked_sub(1)).ok()?;
        // SAFETY: `publish` has left this reference behind.
        Some(unsafe { Arc::from_raw(self) })
    }

    /// The same for `MPI_*_free`, which fails with this class.
    pub fn take_back(&self, class: Class) -> Result<Arc<Self>> {
        let cause = if self.is_predefined() {
            "a predefined object cannot be freed"
        } else {
            "the handle has been freed already"
        };
        self.retract().ok_or_else(|| Error::new(class, cause))
    }
}

/// A place for an object that lives for ever, which is read with one load.
pub struct Shortcut<T: Tabled>(AtomicPtr<Object<T>>);

impl<T: Tabled> Shortcut<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static Object<T>> {
        // SAFETY: it is null, or came from a static reference.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, object: Option<&'static Object<T>>) {
        self.0.store(object.map_or(std::ptr::null(), std::ptr::from_ref).cast_mut(), Release);
    }
}

impl<T: Tabled> Drop for Object<T> {
    fn drop(&mut self) {
        if !self.is_predefined() {
            let (table, index) = (T::table(), index_of(self.handle));
            table.slots[index].handle.store(0, Release);
            let generation = ((self.handle >> INDEX_BITS) + 1) % GENERATIONS;
            table.free.lock().push_back(T::MARK | generation << INDEX_BITS | index as u32);
        }
    }
}
