//! `MPIX_Quiesce`.

use crate::clusters::HYDRA;
use crate::harness::{Program, SM, TCP, run};

#[test]
fn quiescing_at_random_points_changes_no_bit_of_the_result() {
    let program = Program::new("quiesce");
    let two_rails = format!("with-hosts 2 {HYDRA} -hosts h1:2,h2:2");
    for (environment, launcher) in [(SM, "mpiexec"), (TCP, "mpiexec"), (SM, &two_rails)] {
        let digests = [0, 1, 2].map(|seed| run(environment, &format!("{launcher} -n 4 {program} {seed}")).clean());
        assert!(!digests[0].is_empty() && digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");
    }
}
