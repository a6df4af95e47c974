//! The launcher client against `mpiexec`. Each test starts this very program again, as the ranks of its job.

use std::process::Output;

use railmpi_runtime::hang::{Reporter, Wait, WaitKind, WaitState};
use railmpi_runtime::launcher::{self, Command, Launcher};
use rustix::event::{PollFd, PollFlags, poll};

const MPIEXEC: &str = env!("CARGO_BIN_EXE_mpiexec");

fn this_test() -> Command {
    let args = ["--exact", std::thread::current().name().unwrap(), "--nocapture"].map(Into::into).into();
    Command { program: std::env::current_exe().unwrap().into(), args, count: 2, info: Vec::new() }
}

/// Runs `rank` in each process that `starter` starts.
fn job(starter: &[&str], rank: impl Fn(&mut dyn Launcher)) -> Output {
    if std::env::var_os("AS_RANK").is_some() {
        let mut launcher = launcher::connect().unwrap();
        rank(&mut *launcher);
        launcher.finalize().unwrap();
        std::process::exit(0);
    }
    let Command { program, args, .. } = this_test();
    std::process::Command::new("timeout")
        .arg("60")
        .args(starter)
        .arg(program)
        .args(args)
        .env("AS_RANK", "1")
        .output()
        .unwrap()
}

#[track_caller]
fn assert_clean(output: Output) {
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr)), (Some(0), "".into()));
}

fn await_fence(launcher: &mut dyn Launcher) {
    while !launcher.fence_done().unwrap() {
        poll(&mut [PollFd::new(&launcher.doorbell().unwrap(), PollFlags::IN)], None).unwrap();
    }
}

#[test]
fn long_values_can_be_looked_up_during_a_later_fence() {
    assert_clean(job(&[MPIEXEC, "-n", "4"], |launcher| {
        let value = |rank: u32| vec![rank as u8; rank as usize * 1800];
        assert!(launcher.job().size == 4 && launcher.job().hosts.ranks_on(0) * launcher.job().hosts.count() == 4);
        launcher.publish("modex", &value(launcher.job().me.rank)).unwrap();
        launcher.start_fence().unwrap();
        await_fence(launcher);
        launcher.start_fence().unwrap();
        (0..4).for_each(|rank| assert_eq!(launcher.lookup(rank, "modex").unwrap(), value(rank)));
        await_fence(launcher);
    }));
}

#[test]
fn spawned_jobs_get_the_port_and_share_names_even_with_a_singleton() {
    for starter in [&[MPIEXEC][..], &[]] {
        assert_clean(job(starter, |launcher| {
            let port = "a =%".repeat(250);
            if let Some(given) = launcher.job().parent_port.clone() {
                assert_eq!((given, launcher.lookup_name("my service").unwrap()), (port.clone(), Some(port)));
                return;
            }
            launcher.publish_name("my service", &port).unwrap();
            let missing = Command { program: "no such".into(), ..this_test() };
            let error = launcher.spawn(&[this_test(), missing], &port, MPIEXEC.as_ref()).unwrap_err();
            assert!(error.to_string().contains("cannot find the program no such"), "{error}");
            assert!(
                launcher.publish_name("my service", "again").is_err() && !launcher.unpublish_name("other").unwrap()
            );
            launcher.spawn(&[this_test(), this_test()], &port, MPIEXEC.as_ref()).unwrap();
        }));
    }
}

#[test]
fn a_program_that_a_rank_starts_is_a_singleton() {
    assert_clean(job(&[MPIEXEC, "-n", "2"], |launcher| {
        if std::env::var_os("AS_CHILD").is_some() {
            return assert!(launcher.job().size == 1 && Reporter::open(launcher.job()).is_none());
        }
        let Command { program, args, .. } = this_test();
        assert!(std::process::Command::new(program).args(args).env("AS_CHILD", "1").status().unwrap().success());
    }));
}

#[test]
fn one_of_many_tasks_without_a_launcher_says_so() {
    // With the variables of a living rank, such as one of another run of this test, it would count as that one's child.
    let own_job = format!("SLURM_JOB_ID={}", std::process::id());
    let output = job(&["env", "SLURM_STEP_NUM_TASKS=4", &own_job], |_| {});
    assert!(String::from_utf8_lossy(&output.stderr).contains("srun --mpi=pmi2"));
}

#[test]
fn abort_ends_the_job_silently_with_its_code() {
    let output = job(&[MPIEXEC, "-n", "2"], |launcher| match launcher.job().me.rank {
        0 => std::thread::park(),
        _ => launcher::abort(42),
    });
    assert_eq!((output.status.code(), output.stderr), (Some(42), Vec::new()));
}

#[test]
fn a_crash_prints_a_backtrace_and_keeps_its_signal() {
    let output = job(&[MPIEXEC], |_| {
        railmpi_runtime::crash::install("the label".into());
        std::process::abort();
    });
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(134) && errors.starts_with("the label: caught SIGABRT"), "{errors}");
    // This program lies in no tree, and so has only the loader's names.
    assert!(errors.contains(" abort in ") && errors.contains("the label: there are no source lines"), "{errors}");
}

#[test]
fn a_timeout_reports_the_deadlock() {
    let output = job(&[MPIEXEC, "-n", "2", "--timeout", "2"], |launcher| {
        let peer = Some(1 - launcher.job().me.rank);
        let waits = vec![Wait { kind: WaitKind::Receive, peer, tag: Some(77), comm: "MPI_COMM_WORLD".into() }];
        Reporter::open(launcher.job()).unwrap().blocked(&WaitState {
            call: "MPI_Recv".into(),
            waits,
            unmatched: Vec::new(),
        });
        std::thread::park();
    });
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(124) && errors.contains("deadlock") && errors.contains("tag 77"), "{errors}");
}
