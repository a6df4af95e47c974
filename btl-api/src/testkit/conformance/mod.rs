//! The rules of [`Btl`], as checks that any plugin can run.
//!
//! `open` makes a rail for the given process; all rails that it makes must reach each other. They live in one
//! thread, and every wait has a time limit. The suite expects an address to **end with its token**: it changes only
//! the last byte, so that it never calls a port that is not its own.

mod frames;
mod node;
mod one_sided;

pub use frames::*;
pub use one_sided::*;

use crate::{Btl, Process};

/// What makes the rails under test.
pub type Open<'a> = &'a dyn Fn(Process) -> Box<dyn Btl>;

/// Hands the names of all checks to another macro.
#[doc(hidden)]
#[macro_export]
macro_rules! conformance_checks {
    ($($then:ident)::+, $($before:tt)*) => {
        $($then)::+! {
            $($before)*
            frames_of_all_sizes_arrive_in_order
            packed_frames_keep_their_place
            a_burst_arrives_without_a_flush
            full_takes_nothing_and_loses_nothing
            held_frames_are_followed_by_drained
            calling_from_both_sides_gives_one_endpoint
            accepted_comes_first_and_takes_replies
            many_senders_keep_their_own_order
            a_bad_address_or_token_is_refused
            a_frame_wakes_an_armed_rail
            room_wakes_an_armed_sender
            nothing_arrives_after_close
            a_notice_follows_the_bytes_of_its_put
            a_get_fetches_exactly_its_bytes
            atomics_return_the_old_value
        }
    };
}

/// Defines one `#[test]` for each check. Its argument is a `Fn(Process) -> Box<dyn Btl>`.
#[macro_export]
macro_rules! conformance_tests {
    ($open:expr) => {
        $crate::conformance_checks!($crate::conformance_tests, $open;);
    };
    ($open:expr; $($check:ident)*) => {
        $(#[test]
        fn $check() {
            $crate::testkit::conformance::$check(&$open);
        })*
    };
}

pub use conformance_tests;

/// Runs all checks, and panics at the first that fails.
pub fn run(open: impl Fn(Process) -> Box<dyn Btl>) {
    macro_rules! call {
        ($($check:ident)*) => { $($check(&open);)* };
    }
    conformance_checks!(call,);
}
