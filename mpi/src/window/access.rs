//! The operations on a window: their checks, and what they do to memory that can be reached.

use railmpi_datatype::{Basic, Buffer, Datatype, Kernel, LongDouble, Op, common_kernel, kernel};
use smallvec::SmallVec;

use super::active_message::{Action, malformed};
use super::control::Control;
use super::epoch::Epoch;
use super::memory::{check_range, combine};
use super::remote::Dispatch;
use super::{Ticket, Window};
use crate::{Comm, Flavor, Rank, Result, bail, ensure};

/// The elements of a target that an operation is on.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    /// The target.
    pub rank: Rank,
    /// Where they begin, in the target's displacement units.
    pub displacement: i64,
    /// How many there are.
    pub count: usize,
    /// Their datatype.
    pub ty: &'a Datatype,
}

/// What is done to them. Each buffer must stay valid until the operation is complete at the origin.
#[derive(Clone)]
pub enum Operation {
    /// They are overwritten from the buffer.
    Put(Buffer),
    /// They are read into it.
    Get(Buffer),
    /// The buffer is combined into them, atomically. Their old values go to the second buffer, if there is one.
    Accumulate(Op, Buffer, Option<Buffer>),
    /// One element is replaced, atomically, if it equals `expected`.
    CompareSwap {
        /// The value that it then gets.
        new: Buffer,
        /// The value that it must have.
        expected: Buffer,
        /// Where its old value goes.
        old: Buffer,
    },
}

/// Those of this processor, or those for packed bytes in binary128.
pub(super) type Kernels = fn(Op, Basic) -> Option<Kernel>;

/// What excludes the other accumulates on a target, and the ranks that may hold it.
#[derive(Clone, Copy)]
pub(super) struct Guard<'a>(pub &'a Control, pub &'a Comm);

impl Guard<'_> {
    /// An accumulate that is given up fails the call that would complete it.
    #[inline(always)]
    fn atomically(self, change: impl FnOnce()) {
        self.0.atomically(|| has_lost_a_rank(self.1), change);
    }
}

/// It runs no task, since its caller may be one.
#[cold]
fn has_lost_a_rank(comm: &Comm) -> bool {
    if comm.mpi().tolerates_faults() {
        comm.mpi().engine().attend();
        comm.review();
    }
    !comm.is_healthy()
}

/// The largest element that can be compared and swapped.
const WIDEST: usize = 16;

/// The bytes of one such element, and then zeros.
fn word_of(element: &Buffer) -> [u8; WIDEST] {
    let mut word = [0; WIDEST];
    // SAFETY: the view ends with this statement.
    unsafe { Buffer::bytes(word.as_mut_ptr(), WIDEST) }.copy_from(element);
    word
}

impl Operation {
    /// Checks it against the target's elements, and returns their predefined type where that matters.
    #[inline(always)]
    pub(super) fn check(&self, len: usize, uniform: Option<Basic>) -> Result<Basic> {
        let (given, taken) = match self {
            Self::Put(data) => (data.len(), usize::MAX),
            Self::Get(into) => (0, into.len()),
            Self::Accumulate(_, data, old) => (data.len(), old.as_ref().map_or(usize::MAX, Buffer::len)),
            Self::CompareSwap { new, expected, old } => (new.len().max(expected.len()), old.len()),
        };
        ensure!(
            given <= len && len <= taken,
            Truncate,
            "the origin's buffer does not match the {len} bytes at the target"
        );
        match (self, uniform) {
            (Self::Put(_) | Self::Get(_), _) => Ok(Basic::Byte),
            (&Self::Accumulate(op, ..), Some(basic)) if kernel(op, basic).is_some() => Ok(basic),
            (Self::Accumulate(op, ..), _) => bail!(Op, "the operation {op:?} does not apply to the target's datatype"),
            (_, Some(basic)) if len <= WIDEST && (kernel(Op::Band, basic).or(kernel(Op::Land, basic))).is_some() => {
                Ok(basic)
            }
            _ => bail!(Type, "only one integer, logical or byte can be compared and swapped"),
        }
    }

    /// The same on other views of its buffers.
    fn with_buffers(self, view: impl Fn(Buffer) -> Buffer) -> Self {
        match self {
            Self::Put(data) => Self::Put(view(data)),
            Self::Get(into) => Self::Get(view(into)),
            Self::Accumulate(op, data, old) => Self::Accumulate(op, view(data), old.map(view)),
            Self::CompareSwap { .. } => self,
        }
    }

    /// Does what a message of this kind asks for, and returns the old bytes if they are wanted.
    pub(super) fn serve(
        action: Action,
        data: &[u8],
        target: &Buffer,
        (uniform, kernels): (Option<Basic>, Kernels),
        guard: Guard<'_>,
    ) -> Result<SmallVec<[u8; WIDEST]>> {
        let mut before = SmallVec::from_elem(0, if action.is_answered() { target.len() } else { 0 });
        let half = data.len() / 2;
        // SAFETY: the operation ends within this call, and only reads the data.
        let (data, old) = unsafe {
            (Buffer::bytes(data.as_ptr().cast_mut(), data.len()), Buffer::bytes(before.as_mut_ptr(), before.len()))
        };
        let operation = match action {
            Action::Accumulate(op, fetches) => {
                Self::Accumulate(*Op::ALL.get(usize::from(op)).ok_or_else(malformed)?, data, fetches.then_some(old))
            }
            Action::CompareSwap => {
                Self::CompareSwap { new: data.slice(0, half), expected: data.slice(half, half), old }
            }
            Action::Put | Action::Get => Self::Put(data),
        };
        operation.apply(target, operation.check(target.len(), uniform)?, kernels, guard);
        Ok(before)
    }

    /// Does it, after [`Operation::check`].
    #[inline(always)]
    pub(super) fn apply(&self, target: &Buffer, basic: Basic, kernels: Kernels, guard: Guard<'_>) {
        match self {
            Self::Put(data) => target.copy_from(data),
            Self::Get(into) => into.copy_from(target),
            Self::Accumulate(op, data, old) => guard.atomically(|| {
                old.iter().for_each(|old| old.copy_from(target));
                if *op != Op::NoOp {
                    combine(target, data, kernels(*op, basic).expect("it has been checked"), basic);
                }
            }),
            Self::CompareSwap { new, expected, old } => {
                // The old value may go where one of the others is.
                let (new, expected) = (word_of(new), word_of(expected));
                guard.atomically(|| {
                    old.copy_from(target);
                    if word_of(target) == expected {
                        target.unpack(0, &new[..target.len()]);
                    }
                });
            }
        }
    }
}

impl Window {
    /// Where a run of a target's bytes is, if it is mapped here and may be accessed now. This and
    /// [`Window::fetch_mapped`] are fast paths; with `None`, [`Window::start`] does the work or finds the error.
    #[inline(always)]
    pub fn mapped_run(&self, rank: Rank, displacement: i64, len: usize) -> Option<*mut u8> {
        let target = self.core.targets.listed(rank.0 as usize)?;
        let ((span, _), offset) = (target.mapped?, usize::try_from(displacement).ok()?.checked_mul(target.facts.unit)?);
        let inside = len != 0 && offset.checked_add(len)? <= span.len();
        (inside && self.epochs.allows(target)).then(|| span.base().wrapping_add(offset))
    }

    /// Combines one word into a target that is mapped here, and fetches its old value.
    ///
    /// # Safety
    /// `operand` and `old` must each point to one element of the predefined type `ty`.
    #[inline(always)]
    pub unsafe fn fetch_mapped(
        &self,
        rank: Rank,
        displacement: i64,
        ty: &Datatype,
        op: Op,
        operand: *const u8,
        old: *mut u8,
    ) -> Option<()> {
        let (kernel, size) = (kernel(op, ty.uniform()?)?, ty.size());
        let word = self
            .mapped_run(rank, displacement, size)
            .filter(|_| ty.is_plain() && operand != old && !self.has_adapter_atomics)?;
        // SAFETY: all three are one element.
        Guard(self.core.targets.listed(rank.0 as usize)?.mapped?.1, &self.core.comm).atomically(|| unsafe {
            if size == 8 {
                old.copy_from(word, 8)
            } else {
                old.copy_from(word, size)
            }
            if op != Op::NoOp {
                kernel.apply(operand, word, word, 1);
            }
        });
        Some(())
    }

    /// Starts an operation. Unless it is complete at the origin, it gives a ticket, which need not be used.
    #[inline(always)]
    pub fn start(&self, operation: Operation, access: Access<'_>) -> Result<Option<Ticket>> {
        let Access { count, ty, .. } = access;
        let Some(rank) = self.core.comm.checked(access.rank)? else { return Ok(None) };
        let (target, len) = (self.core.target(rank)?, count.saturating_mul(ty.size()));
        if !self.epochs.allows(target) {
            self.open_to(rank)?;
        }
        if len == 0 {
            return Ok(None);
        }
        let basic = operation.check(len, ty.uniform())?;
        let dynamic = self.flavor == Flavor::Dynamic;
        ensure!(access.displacement >= 0 || dynamic, Disp, "a displacement of {} is negative", access.displacement);
        let offset = access.displacement.saturating_mul(target.facts.unit as i64);
        if self.has_adapter_atomics && self.core.accumulates_by_adapter(rank, &operation, (offset, count, ty), basic)? {
            return Ok(None);
        }
        let Some((span, control)) = target.mapped else {
            if !dynamic {
                check_range(offset, count, ty, 0, target.facts.size)?;
            }
            let operation = if ty.has_long_double() { self.packed(operation) } else { operation };
            let is_active = self.epochs.window.is([Epoch::FencedAndUsed, Epoch::Started]) && !self.has_adapter_atomics;
            let dispatch = if is_active { Dispatch::WithOthers } else { Dispatch::Now };
            return self.core.start_remote(rank, (operation, dispatch), offset, count, ty);
        };
        let elements = if dynamic { self.core.memory.view(offset, count, ty)? } else { span.view(offset, count, ty)? };
        let guard = Guard(control, &self.core.comm);
        if ty.has_long_double() {
            self.apply_to_long_doubles(operation, (rank, elements), basic, guard);
        } else {
            operation.apply(&elements, basic, kernel, guard);
        }
        Ok(None)
    }

    #[cold]
    fn packed(&self, operation: Operation) -> Operation {
        operation.with_buffers(|buffer| self.core.comm.packed(buffer))
    }

    /// Under emulation even a target that is mapped here may be of the other kind.
    #[cold]
    fn apply_to_long_doubles(&self, operation: Operation, target: (usize, Buffer), basic: Basic, guard: Guard<'_>) {
        let (stored, elements) = (self.core.long_double_of(target.0), target.1);
        if stored == LongDouble::NATIVE && !self.core.comm.converts() {
            return operation.with_buffers(Buffer::verbatim).apply(&elements.verbatim(), basic, kernel, guard);
        }
        let operation = operation.with_buffers(|buffer| buffer.in_quad(LongDouble::NATIVE));
        operation.apply(&elements.in_quad(stored), basic, common_kernel, guard);
    }
}
