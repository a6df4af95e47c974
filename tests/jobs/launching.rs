//! The launcher stays out of the way of programs, and TCP of large jobs.

use crate::harness::{Program, SM, TCP, run, source};

#[test]
fn the_scripts_of_cases_pass() {
    let line = format!("cd '{}' && ./run-cases launch-*.sh dyn-*.sh", source("cases").display());
    assert!(run(SM, &line).clean().ends_with(" passed, 0 failed\n"));
}

#[test]
fn an_allocator_or_a_sanitizer_loads_although_libraries_are_redirected() {
    let (plain, checked) = (Program::new("limits"), Program::with_flags("limits", "-fsanitize=leak"));
    for line in [format!("-x LD_PRELOAD=libjemalloc.so.2 {plain}"), format!("-x LSAN_OPTIONS=detect_leaks=0 {checked}")]
    {
        assert_eq!(run(SM, &format!("mpiexec -n 2 {line} hello")).clean(), "2 ranks\n");
    }
}

#[test]
fn a_process_that_starts_again_for_that_keeps_its_name_arguments_and_tunables() {
    let script = "'echo $0 $1 $(</proc/$$/comm) ${GLIBC_TUNABLES%%:*}' first second";
    let line =
        format!("mpiexec -x LD_PRELOAD=libjemalloc.so.2 -x GLIBC_TUNABLES=glibc.malloc.check=0 bash -c {script}");
    assert_eq!(run(SM, &line).clean(), "first second bash glibc.malloc.check=0\n");
}

#[test]
fn a_rank_whose_wrapper_has_closed_its_descriptors_is_in_the_hang_report() {
    let program = Program::new("faults");
    let wrapper = "python3 -c 'import subprocess, sys; subprocess.call(sys.argv[1:])'";
    let line =
        format!("mpiexec -n 2 {wrapper} {program} deadlock 2>&1 & sleep 1; while kill -QUIT $!; do sleep 1; done");
    assert_eq!(run(SM, &format!("({line}) 2>/dev/null | grep -m 1 -c 'deadlock: '")).clean(), "1\n");
}

#[test]
fn more_callers_than_even_the_hard_limit_allows_end_the_job_and_name_it() {
    let (folder, cases) = (tempfile::tempdir().unwrap(), source("cases"));
    let (folder, cases) = (folder.path().display(), cases.display());
    let build = format!("mpicc -I'{cases}' '{cases}/p2p-more-callers-than-descriptors.c' -o '{folder}/callers'");
    let outcome =
        run(TCP, &format!("{build} && mpiexec -n 60 --timeout 100 sh -c 'ulimit -n 64; exec {folder}/callers'"));
    outcome.failed_saying(&["rank 0", "open files", "ulimit -n"]);
    assert_ne!(outcome.code, Some(124));
}
