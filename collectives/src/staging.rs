//! Gives a reduction algorithm contiguous operands, whatever the user's datatype.

use railmpi_datatype::Buffer;

use crate::scratch::Scratch;
use crate::team::Team;
use crate::{Channel, Operands, Reduction};

/// Like a [`Scratch`], it must stay where it is once `pack` has been called.
pub(crate) struct Staging<'a> {
    input: Buffer,
    output: Buffer,
    /// `None` where the user's memory serves as it is.
    packed: Option<Scratch<'a>>,
}

impl<'a> Staging<'a> {
    /// For a rank that receives either all of the result or nothing.
    #[inline]
    pub fn new<C: Channel>(
        team: &mut Team<'a, C>,
        operands: &Operands,
        reduction: &Reduction,
        received: usize,
    ) -> Self {
        let (input, output) = (operands.input(reduction), operands.output(received, reduction));
        team.demand_exact_lengths();
        let packed = input.contiguous().is_none().then(|| team.scratch(input.len()));
        Self { input, output, packed }
    }

    /// The input and the output, which may be the same memory.
    #[inline]
    pub fn pack(&self) -> (Buffer, Buffer) {
        let Some(packed) = &self.packed else { return (self.input.clone(), self.output.clone()) };
        packed.all().copy_from(&self.input);
        (packed.all(), packed.slice(0, self.output.len()))
    }

    #[inline]
    pub fn unpack(&self) {
        if let Some(packed) = &self.packed {
            self.output.copy_from(&packed.all());
        }
    }
}
