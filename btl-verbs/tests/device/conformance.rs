//! The conformance suite, on each way that frames can take.

use railmpi_btl_api::testkit::conformance;

use crate::pair::{Options, open, turn};

const QUICK: Options<'_> = &[("connect_timeout", "3"), ("receive_buffers", "32"), ("connect_threshold", "1")];
const SMALL_RINGS: Options<'_> = &[("eager_rdma_threshold", "1"), ("eager_rdma_num", "8"), ("max_eager_rdma", "4")];
const RINGS: Options<'_> = &[("use_eager_rdma", "on")];

/// Ranks take the two lists of options in turn.
macro_rules! checks {
    ($options:expr; $($check:ident)*) => {
        $(#[test]
        fn $check() {
            let _turn = turn();
            let options: [Options<'_>; 2] = $options;
            conformance::$check(&|me| open(me, &[QUICK, SMALL_RINGS, options[me.rank as usize % 2]].concat()));
        })*
    };
}

mod connected {
    use super::*;
    railmpi_btl_api::conformance_checks!(checks, [&[]; 2];);
}

mod rings {
    use super::*;
    railmpi_btl_api::conformance_checks!(checks, [RINGS; 2];);
}

/// One side has rings, and the other no shared receive queue.
mod mixed {
    use super::*;
    const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/device/no-shared-queue.ini");
    railmpi_btl_api::conformance_checks!(checks, [&[("device_param_files", FILE)], RINGS];);
}

/// Until a transfer needs a connection.
mod datagrams {
    use super::*;
    railmpi_btl_api::conformance_checks!(checks, [&[("connect_threshold", "1G")]; 2];);
}
