use std::time::Duration;

use railmpi::{Builder, test};

#[test]
#[should_panic(expected = "rank 1 of 3 has failed: out of luck")]
fn a_rank_that_panics_fails_the_test_while_others_wait() {
    test(3, |world| if world.rank() == 1 { panic!("out of luck") } else { world.barrier() });
}

#[test]
#[should_panic(expected = "MPI_ERR_RANK")]
fn a_rank_that_returns_an_error_fails_the_test() {
    test(2, |world| world.send(&[0u8], world.rank() + 1, 0));
}

#[test]
#[should_panic(expected = "rank 1 is in MPI, waiting for a message from rank 0 with tag 4")]
fn a_stuck_rank_fails_the_test_with_what_it_waits_for() {
    let builder = Builder::new().test_limit(Duration::from_secs(3));
    builder.test(2, |world| if world.rank() == 1 { world.recv(&mut [0u8], 0, 4).map(drop) } else { Ok(()) });
}

#[test]
#[should_panic(expected = "no parameter is called btl_nothing")]
fn an_unknown_parameter_is_refused() {
    Builder::new().param("btl_nothing", "1").test(1, |_| Ok(()));
}
