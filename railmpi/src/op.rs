//! How a reduction combines two elements.
//!
//! A closure runs in the middle of a collective, whose buffers are in flight, so its panic must not unwind from there.
//! Nor may that of its destructor, which any later call can run if the request was forgotten.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use railmpi_datatype::{self as datatype, Basic, Datatype};
use railmpi_mpi::{Class, Reduction};

use crate::{Element, Error, Result};

mod sealed {
    pub trait Predefined {
        const BASIC: railmpi_datatype::Basic;
    }
}

/// The floating-point and [`Integer`] types, which have predefined operators.
pub trait Number: Element + sealed::Predefined {}

/// The integer types of up to 64 bits.
pub trait Integer: Number {}

macro_rules! numbers {
    ($($number:ty: $basic:ident $(+ $more:ident)?),*) => {$(
        impl sealed::Predefined for $number {
            const BASIC: Basic = Basic::$basic;
        }
        impl Number for $number {}
        $(impl $more for $number {})?
    )*};
}

numbers!(u8: Uint8 + Integer, u16: Uint16 + Integer, u32: Uint32 + Integer, u64: Uint64 + Integer);
numbers!(i8: Int8 + Integer, i16: Int16 + Integer, i32: Int32 + Integer, i64: Int64 + Integer);
numbers!(usize: UnsignedLong + Integer, isize: Long + Integer, f32: Float, f64: Double);

pub(crate) fn datatype_of<T: Number>() -> &'static Datatype {
    Datatype::basic(T::BASIC)
}

/// The operator of a reduction: a predefined one such as [`Op::SUM`], or a closure.
#[derive(Clone)]
pub struct Op<T>(Kind<T>);

type Combine<T> = Arc<dyn Fn(T, T) -> T + Send + Sync>;

#[derive(Clone)]
enum Kind<T> {
    Predefined(datatype::Op, Basic),
    Closure { combine: Combine<T>, commutative: bool },
}

impl<T: Number> Op<T> {
    /// The sum. Integers wrap around.
    pub const SUM: Self = Self(Kind::Predefined(datatype::Op::Sum, T::BASIC));
    /// The product. Integers wrap around.
    pub const PRODUCT: Self = Self(Kind::Predefined(datatype::Op::Prod, T::BASIC));
    /// The least.
    pub const MIN: Self = Self(Kind::Predefined(datatype::Op::Min, T::BASIC));
    /// The greatest.
    pub const MAX: Self = Self(Kind::Predefined(datatype::Op::Max, T::BASIC));
}

impl<T: Integer> Op<T> {
    /// Bitwise and.
    pub const AND: Self = Self(Kind::Predefined(datatype::Op::Band, T::BASIC));
    /// Bitwise or.
    pub const OR: Self = Self(Kind::Predefined(datatype::Op::Bor, T::BASIC));
    /// Bitwise exclusive or.
    pub const XOR: Self = Self(Kind::Predefined(datatype::Op::Bxor, T::BASIC));
}

impl<T: Element> Op<T> {
    /// An associative operator, whose first operand comes from the lower ranks.
    ///
    /// If it panics, the reduction fails on that rank, and the others' results mean nothing.
    pub fn new(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self(Kind::Closure { combine: Arc::new(combine), commutative: false })
    }

    /// The same, for one whose operands may be swapped. That allows faster algorithms.
    pub fn commutative(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self(Kind::Closure { combine: Arc::new(combine), commutative: true })
    }

    pub(crate) fn predefined(&self) -> Result<datatype::Op> {
        match self.0 {
            Kind::Predefined(op, _) => Ok(op),
            Kind::Closure { .. } => Err(Error::new(Class::Op, "a window takes only the predefined operators")),
        }
    }

    #[inline]
    pub(crate) fn reduction(self) -> (Reduction, Panicked) {
        let (combine, commutative) = match self.0 {
            Kind::Closure { combine, commutative } => (combine, commutative),
            Kind::Predefined(op, basic) => {
                let reduction = Reduction::builtin(op, Datatype::basic(basic));
                return (reduction.expect("the bounds allow only what applies"), Panicked::default());
            }
        };
        let panicked = Arc::new(AtomicBool::new(false));
        let contained = Contained { combine: Some(combine), panicked: Arc::clone(&panicked) };
        let function = move |left: *const u8, right: *mut u8, count: usize| {
            let Some(combine) = contained.usable() else { return };
            // SAFETY: a reduction passes `count` elements of its datatype at both, with no promise of alignment.
            let step = |index| unsafe {
                let (left, right) = (left.cast::<T>().add(index), right.cast::<T>().add(index));
                right.write_unaligned(combine(left.read_unaligned(), right.read_unaligned()));
            };
            contained.run(|| (0..count).for_each(step));
        };
        (Reduction::user(Arc::new(function), commutative, crate::element::datatype::<T>()), Panicked(Some(panicked)))
    }
}

/// A closure that never unwinds, neither when it runs nor when it is dropped.
struct Contained<T> {
    combine: Option<Combine<T>>,
    panicked: Arc<AtomicBool>,
}

impl<T> Contained<T> {
    fn usable(&self) -> Option<&Combine<T>> {
        self.combine.as_ref().filter(|_| !self.panicked.load(Relaxed))
    }

    fn run(&self, work: impl FnOnce()) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(work)) {
            // Its destructor is the program's too.
            std::mem::forget(payload);
            self.panicked.store(true, Relaxed);
        }
    }
}

impl<T> Drop for Contained<T> {
    fn drop(&mut self) {
        let combine = self.combine.take();
        self.run(|| drop(combine));
    }
}

impl<T> fmt::Debug for Op<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Predefined(op, _) => op.fmt(f),
            Kind::Closure { .. } => f.write_str("Closure"),
        }
    }
}

/// Whether the closure of a reduction has panicked, if there is one.
#[derive(Default)]
pub(crate) struct Panicked(Option<Arc<AtomicBool>>);

impl Panicked {
    #[inline]
    pub fn check(self) -> Result<()> {
        match self.0 {
            Some(flag) if flag.load(Relaxed) => Err(Error::new(Class::Other, "the reduction's closure has panicked")),
            _ => Ok(()),
        }
    }
}
