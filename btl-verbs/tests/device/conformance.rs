//! The conformance suite, with eager RDMA off, on, and on for one side only.

use railmpi_btl_api::testkit::conformance;

use crate::pair::{open, turn};

macro_rules! checks {
    ($eager:expr; $($check:ident)*) => {
        $(#[test]
        fn $check() {
            let _turn = turn();
            conformance::$check(&|me| {
                let eager = $eager[me.rank as usize % 2];
                let small_rings = [("eager_rdma_threshold", "1"), ("eager_rdma_num", "8"), ("max_eager_rdma", "4")];
                let quick = [("use_eager_rdma", eager), ("connect_timeout", "3"), ("receive_buffers", "32")];
                open(me, &[small_rings, quick].concat())
            });
        })*
    };
}

mod eager_rdma_off {
    use super::*;
    railmpi_btl_api::conformance_checks!(checks, ["off", "off"];);
}

mod eager_rdma_on {
    use super::*;
    railmpi_btl_api::conformance_checks!(checks, ["on", "on"];);
}

mod eager_rdma_mixed {
    use super::*;
    railmpi_btl_api::conformance_checks!(checks, ["off", "on"];);
}
