//! The parameters that force an algorithm, and the state that collectives keep between calls.

use railmpi_btl_api::{Kind, Param, Settings};

use crate::scratch::Pool;
use crate::table::{Algorithm, Operation};

macro_rules! params {
    ($($operation:literal: $($algorithm:ident)*;)*) => {
        &[$(&Param::new(
            concat!("coll_", $operation, "_algorithm"),
            Kind::Choice(&["auto", $(Algorithm::$algorithm.name()),*]),
            "auto",
            concat!("The algorithm of ", $operation, ". Where it cannot apply, the table chooses."),
        )),*]
    };
}

/// The parameters of the collectives. All ranks must give them the same values.
// In the order of `Operation::ALL`.
pub static PARAMS: &[&Param] = params! {
    "barrier": Shared TwoLevel Linear Dissemination;
    "bcast": Shared TwoLevel Binomial Pipeline ScatterAllgather;
    "gather": TwoLevel Linear Binomial;
    "scatter": TwoLevel Linear Binomial;
    "allgather": Shared TwoLevel Linear Bruck RecursiveDoubling NeighborExchange Ring;
    "alltoall": Shared TwoLevel Linear Bruck Pairwise;
    "alltoallv": Shared TwoLevel Linear Pairwise;
    "reduce": Shared SharedSplit TwoLevel Binomial Pipeline ScatterGather Split;
    "allreduce": Shared SharedSplit TwoLevel Linear Star RecursiveDoubling ScatterAllgather Ring SegmentedRing Split;
    "reduce_scatter": Shared TwoLevel RecursiveHalving Ring Pairwise Split;
    "gatherv": TwoLevel Linear;
    "scatterv": TwoLevel Linear;
    "scan": Shared TwoLevel RecursiveDoubling;
};

/// The user's choices, and scratch memory for reuse. One serves all communicators and threads of a process.
#[derive(Default)]
pub struct Tuning {
    forced: [Option<Algorithm>; Operation::ALL.len()],
    pub(crate) pool: Pool,
}

impl Tuning {
    /// Reads [`PARAMS`].
    pub fn new(settings: &Settings) -> Self {
        let forced = std::array::from_fn(|operation| {
            let name = settings.text(PARAMS[operation]);
            Algorithm::ALL.iter().copied().find(|algorithm| algorithm.name() == name)
        });
        Self { forced, pool: Pool::default() }
    }

    /// The scratch memory that is being kept for later calls.
    pub fn scratch_bytes(&self) -> usize {
        self.pool.bytes()
    }

    #[inline]
    pub(crate) fn forced(&self, operation: Operation) -> Option<Algorithm> {
        self.forced[operation as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_parameter_forces_the_operation_that_it_names() {
        assert_eq!(PARAMS.len(), Operation::ALL.len());
        for (operation, name) in Operation::ALL {
            assert_eq!(PARAMS[operation as usize].name, format!("coll_{name}_algorithm"));
        }
    }
}
