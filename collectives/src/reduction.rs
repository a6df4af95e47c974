//! A reduction's operation and operands.
//!
//! Algorithms see only contiguous packed bytes. Where elements lie otherwise in memory, the operands are packed on
//! entry, and the operation is shown a few elements at a time in the layout that it expects.

use std::mem::MaybeUninit;
use std::sync::Arc;

use railmpi_datatype::{Basic, Buffer, Datatype, Kernel, LongDouble, Op, common_kernel, kernel};

use crate::partition::segments;
use crate::scratch::Line;
use crate::{Area, Call, order};

/// The stack space, in lines, for the two operands of a staged step.
const STAGE_LINES: usize = 128;

/// Sets `inout[i] = in[i] op inout[i]` for a count of elements.
pub type UserFunction = dyn Fn(*const u8, *mut u8, usize) + Send + Sync;

/// An operation on the elements of one datatype.
#[derive(Clone)]
pub struct Reduction {
    function: Function,
    ty: Datatype,
    unit: usize,
    commutative: bool,
    /// Whether the operands are packed as among processors of both kinds.
    is_common: bool,
}

#[derive(Clone)]
enum Function {
    /// A kernel on elements that lie in an array just as they are packed.
    Dense(Kernel, Basic, Op),
    Padded(Kernel, Basic, Op),
    User(Arc<UserFunction>),
}

impl Reduction {
    /// A predefined operation, if it allows the one predefined type that `ty` is made of.
    #[inline(always)]
    pub fn builtin(op: Op, ty: &Datatype) -> Option<Self> {
        let basic = ty.uniform()?;
        let (kernel, element) = (kernel(op, basic)?, Datatype::basic(basic));
        let function =
            if element.is_dense() { Function::Dense(kernel, basic, op) } else { Function::Padded(kernel, basic, op) };
        let commutative = !matches!(op, Op::Replace | Op::NoOp);
        Some(Self { function, ty: ty.clone(), unit: element.size(), commutative, is_common: false })
    }

    /// A user's operation. It may be called on any part of the elements.
    pub fn user(function: Arc<UserFunction>, commutative: bool, ty: &Datatype) -> Self {
        let (function, unit) = (Function::User(function), ty.size().max(1));
        Self { function, ty: ty.clone(), unit, commutative, is_common: false }
    }

    /// Whether x86-64 and Arm would disagree on its operands or its result.
    #[inline(always)]
    pub fn depends_on_processor(&self) -> bool {
        self.ty.has_long_double() || self.compares_characters()
    }

    #[inline(always)]
    fn compares_characters(&self) -> bool {
        matches!(self.function, Function::Dense(_, Basic::Char | Basic::Character, Op::Max | Op::Min))
    }

    /// The same among processors of both kinds. A predefined operation then computes in binary128 on every rank, so that
    /// only the result is rounded.
    #[must_use]
    pub fn in_common(&self) -> Self {
        let mut function = self.function.clone();
        if let Function::Dense(kernel, basic, op) | Function::Padded(kernel, basic, op) = &mut function {
            *kernel = common_kernel(*op, *basic).expect("all processors allow the same operations");
        }
        Self { function, is_common: true, ..self.clone() }
    }

    /// Whether its packed operands differ from those in memory.
    pub(crate) fn converts(&self) -> bool {
        self.is_common && self.ty.has_long_double()
    }

    /// Views elements of the program.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    #[inline]
    unsafe fn view(&self, base: *mut u8, count: usize) -> Buffer {
        // SAFETY: the caller vouches for them.
        let buffer = unsafe { Buffer::new(base, count, &self.ty) };
        match (self.ty.has_long_double(), self.is_common) {
            (false, _) => buffer,
            (true, false) => buffer.verbatim(),
            (true, true) => buffer.in_quad(LongDouble::NATIVE),
        }
    }

    /// Whether the operands may be taken in any order.
    #[inline]
    pub fn is_commutative(&self) -> bool {
        self.commutative
    }

    /// Whether it calls a function of the program.
    pub fn is_users(&self) -> bool {
        matches!(self.function, Function::User(_))
    }

    /// Sets `inout[i] = input[i] op inout[i]`.
    ///
    /// # Safety
    /// Both point to `count` elements of the datatype, and do not overlap.
    pub unsafe fn apply(&self, input: *const u8, inout: *mut u8, count: usize) {
        // SAFETY: the caller vouches for the elements; `input` is only read.
        let (left, right) = unsafe { (self.view(input.cast_mut(), count), self.view(inout, count)) };
        match &self.function {
            _ if left.is_empty() => {}
            Function::User(function) => function(input, inout, count),
            _ => self.combine(&left, &right, &right),
        }
    }

    /// The packed bytes at whose multiples operands may be cut.
    #[inline]
    pub(crate) fn unit(&self) -> usize {
        self.unit
    }

    #[inline]
    pub(crate) fn bytes(&self, count: usize) -> usize {
        count * self.ty.size()
    }

    /// Sets `out = left op right`. All are equally long, and `out` is either an input or apart from both.
    #[inline]
    pub(crate) fn combine(&self, left: &Buffer, right: &Buffer, out: &Buffer) {
        assert!(left.len() == out.len() && right.len() == out.len(), "operands are equally long");
        match (&self.function, left.contiguous(), right.contiguous(), out.contiguous()) {
            _ if out.is_empty() => {}
            (Function::Dense(kernel, ..), Some(left), Some(right), Some(to)) => {
                // SAFETY: each buffer holds that many elements, and the size of a dense one is a power of two.
                unsafe { kernel.apply(left, right, to, out.len() >> self.unit.trailing_zeros()) }
            }
            (Function::User(function), Some(left), Some(from), Some(to))
                if self.ty.is_dense() && to != left && !self.converts() =>
            {
                if from != to {
                    out.copy_from(right);
                }
                let origin = |first: *mut u8| first.wrapping_offset(self.ty.true_lb().wrapping_neg());
                function(origin(left), origin(to), out.len() / self.unit);
            }
            _ => self.combine_staged(left, right, out),
        }
    }

    #[inline(never)]
    fn combine_staged(&self, left: &Buffer, right: &Buffer, out: &Buffer) {
        let ty = match self.function {
            Function::Dense(_, basic, _) | Function::Padded(_, basic, _) => Datatype::basic(basic),
            Function::User(_) => &self.ty,
        };
        // A user's function may assign whole structs, so the padding within the bounds must exist too.
        let (lb, ub) = (ty.lb(), ty.lb() + ty.extent());
        let low = ty.true_lb().min(lb).min(ub) & !(align_of::<Line>() as isize - 1);
        let one = (ty.true_lb() + ty.true_extent()).max(lb).max(ub).abs_diff(low);
        let stride = ty.extent().unsigned_abs();
        // Elements that overlap or run backwards go one by one.
        let apart = ty.extent() >= ty.true_extent();
        let batch = 1 + if apart { (STAGE_LINES / 2 * Line::BYTES).saturating_sub(one) / stride } else { 0 };
        let lines = (one + (batch - 1) * stride).div_ceil(Line::BYTES);

        let mut stack = MaybeUninit::<[Line; STAGE_LINES]>::uninit();
        let mut heap = Vec::<Line>::with_capacity(if 2 * lines > STAGE_LINES { 2 * lines } else { 0 });
        let room: *mut u8 = if heap.capacity() > 0 { heap.as_mut_ptr().cast() } else { stack.as_mut_ptr().cast() };
        let input = room.wrapping_offset(low.wrapping_neg());
        let inout = input.wrapping_add(lines * Line::BYTES);
        for (offset, len) in segments(out.len(), batch * self.unit) {
            let count = len / self.unit;
            // SAFETY: each half of the room spans `batch` elements from its origin.
            let [a, b] = [input, inout].map(|half| unsafe {
                if self.is_users() { self.view(half, count) } else { Buffer::new(half, count, ty) }
            });
            a.copy_from(&left.slice(offset, len));
            b.copy_from(&right.slice(offset, len));
            match &self.function {
                // SAFETY: both halves now hold `count` elements.
                Function::Dense(kernel, ..) | Function::Padded(kernel, ..) => unsafe {
                    kernel.apply(input, inout, inout, count)
                },
                Function::User(function) => function(input, inout, count),
            }
            out.slice(offset, len).copy_from(&b);
        }
    }
}

/// The buffers of a reduction.
#[derive(Clone, Copy, Debug)]
pub struct Operands {
    send: Option<*const u8>,
    recv: *mut u8,
    count: usize,
}

// SAFETY: as with a `Buffer`, whoever makes one vouches for the memory on whichever thread uses it.
unsafe impl Send for Operands {}
// SAFETY: as for `Send`.
unsafe impl Sync for Operands {}

/// Operands of a predefined operation that are plain arrays, and not empty.
#[derive(Clone, Copy)]
pub(crate) struct Dense {
    operands: Operands,
    kernel: Kernel,
    len: usize,
    /// How many predefined elements that is.
    elements: usize,
}

type Partial = [Line; Area::SHORT.div_ceil(Line::BYTES)];
type Partials = MaybeUninit<[Partial; u16::BITS as usize]>;

impl Dense {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn input(&self) -> Buffer {
        // SAFETY: the maker of the operands has vouched for them, and an input is only read.
        unsafe { Buffer::bytes(self.operands.send.map_or(self.operands.recv, <*const u8>::cast_mut), self.len) }
    }

    /// Reduces operands that each fit into a post, into the output.
    #[inline(always)]
    pub fn fold(&self, operands: usize, operand: impl Fn(usize) -> Buffer) {
        let operand = |index| self.start_of(&operand(index));
        if operands == 2 {
            return self.combine(operand(0), operand(1), self.operands.recv);
        }
        let mut partials = Partials::uninit();
        let combine = |left, right, out| self.combine(left, right, out);
        order::fold(operands, operand, self.rooms(operands, &mut partials), combine);
    }

    /// The same for a scan or an exscan at `rank`.
    #[inline(always)]
    pub fn fold_prefix(&self, call: Call, rank: usize, operand: impl Fn(usize) -> Buffer) {
        let mut partials = Partials::uninit();
        let prefixes = order::Prefixes {
            operand: |index| self.start_of(&operand(index)),
            room: self.rooms(rank + 1, &mut partials),
            combine: |left, right, out| self.combine(left, right, out),
        };
        if let Some(result) = prefixes.result(call, rank).filter(|result| *result != self.operands.recv) {
            // SAFETY: it is an operand, which is as long as the output.
            unsafe { self.operands.recv.copy_from(result, self.len) };
        }
    }

    #[inline(always)]
    fn start_of(&self, operand: &Buffer) -> *mut u8 {
        operand.contiguous().filter(|_| operand.len() == self.len).expect("operands are equally long")
    }

    /// The output, and then a room for each level of partial results.
    #[inline(always)]
    fn rooms(&self, operands: usize, partials: &mut Partials) -> impl Fn(usize) -> *mut u8 {
        assert!(self.len <= Area::SHORT && operands <= u16::MAX.into());
        let first = partials.as_mut_ptr().cast::<Partial>();
        move |depth| if depth == 0 { self.operands.recv } else { first.wrapping_add(depth).cast() }
    }

    /// Each of the three is from [`Dense::start_of`] or [`Dense::rooms`].
    #[inline(always)]
    fn combine(&self, left: *mut u8, right: *mut u8, out: *mut u8) {
        // SAFETY: all three have that many elements, and a room is written before it is read.
        unsafe { self.kernel.apply(left, right, out, self.elements) };
    }
}

impl Operands {
    /// These, of a rank that receives the whole result, if they are dense and all processors would reduce them alike.
    #[inline(always)]
    pub(crate) fn dense(&self, reduction: &Reduction) -> Option<Dense> {
        let (Function::Dense(kernel, ..), len) = (&reduction.function, reduction.bytes(self.count)) else {
            return None;
        };
        let elements = len >> reduction.unit.trailing_zeros();
        (reduction.ty.is_plain() && !reduction.compares_characters() && len != 0).then_some(Dense {
            operands: *self,
            kernel: *kernel,
            len,
            elements,
        })
    }

    /// `count` elements at `send`, or at `recv` if that is `None`, with the result going to `recv`.
    ///
    /// # Safety
    /// As for [`Buffer::new`] with the reduction's datatype, on as many elements of each pointer as MPI makes
    /// significant on this rank in the operation that it is passed to.
    #[inline]
    pub unsafe fn new(send: Option<*const u8>, recv: *mut u8, count: usize) -> Self {
        Self { send, recv, count }
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub(crate) fn is_in_place(&self) -> bool {
        self.send.is_none()
    }

    #[inline]
    pub(crate) fn input(&self, reduction: &Reduction) -> Buffer {
        // SAFETY: the caller of `new` vouched for it, and inputs are only read.
        unsafe { reduction.view(self.send.map_or(self.recv, <*const u8>::cast_mut), self.count) }
    }

    /// The `count` elements that this rank receives.
    #[inline]
    pub(crate) fn output(&self, count: usize, reduction: &Reduction) -> Buffer {
        // SAFETY: the caller of `new` vouched for the elements that are significant.
        unsafe { reduction.view(self.recv, count) }
    }
}
