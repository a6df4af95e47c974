//! The profile, the check, the status and the doctor.

use crate::harness::{Outcome, Program, SM, run, source};

/// Runs a command line in a new folder.
fn apart(line: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    run(SM, &format!("cd '{}' && {line}", folder.path().display()))
}

/// `FILE:LINE` for each line of a file that passes a test.
fn lines_of(file: &str, is_meant: impl Fn(&str) -> bool) -> Vec<String> {
    let (text, name) = (std::fs::read_to_string(source(file)).unwrap(), file.rsplit('/').next().unwrap());
    let lines: Vec<_> =
        (1..).zip(text.lines()).filter(|(_, line)| is_meant(line)).map(|(at, _)| format!("{name}:{at}")).collect();
    assert!(!lines.is_empty());
    lines
}

fn marked(name: &str) -> Vec<String> {
    lines_of("programs/mistakes.c", |line| {
        line.split_once("; // ").is_some_and(|(_, it)| it.split(' ').any(|it| it == name))
    })
}

#[track_caller]
fn assert_has(text: &str, phrases: impl IntoIterator<Item = impl AsRef<str>>) {
    for phrase in phrases {
        assert!(text.contains(phrase.as_ref()), "`{}` is not in\n{text}", phrase.as_ref());
    }
}

fn build_uneven() -> String {
    format!("mpicc -g -O1 '{}' -o uneven", source("../examples/c/uneven.c").display())
}

#[test]
fn the_check_names_both_lines_of_each_mistake() {
    let programs =
        ["standard", "mpich", "openmpi"].map(|abi| Program::with_flags("mistakes", &format!("-O0 --abi={abi}")));
    let mistakes = [
        ("order", "different collective calls"),
        ("root", "differ in its root"),
        ("operation", "has MPI_MAX"),
        ("blocks", "expects 2 MPI_INT"),
        ("signature", "sends 2 MPI_DOUBLE"),
        ("changed", "has been changed"),
        ("shared", "is shared"),
        ("buffered", "needs its sends buffered"),
        ("deadlock", "wait for each other"),
        ("epoch", "MPI_ERR_RMA_SYNC"),
        ("conflict", "reads byte 4 of rank 1"),
        ("request", "never been completed"),
        ("message", "never been received"),
    ];
    for ((name, phrase), program) in mistakes.into_iter().zip(programs.iter().cycle()) {
        let outcome = run(SM, &format!("mpiexec --check --timeout 60 -n 2 {program} {name}"));
        assert_has(&outcome.stderr, marked(name).into_iter().chain([phrase.into()]));
        assert_eq!(outcome.code == Some(0), !["order", "root", "deadlock", "epoch"].contains(&name), "{outcome:#?}");
    }
    assert_eq!(run(SM, &format!("mpiexec --check -n 2 {} leak", programs[0])).clean(), "");
    assert_has(&run(SM, &format!("mpiexec --check=leaks -n 2 {} leak", programs[0])).stderr, marked("leak"));
}

#[test]
fn a_program_with_sessions_alone_is_told_that_it_has_no_profile() {
    let case = source("cases/life-session-restart.c");
    let outcome = apart(&format!("mpicc '{}' -o case && mpiexec --profile -n 2 ./case", case.display()));
    assert_eq!((outcome.code, outcome.stderr.matches("has only had sessions").count()), (Some(0), 1), "{outcome:#?}");
}

#[test]
fn the_check_is_silent_on_correct_programs() {
    let cases = "coll-all[rt]*.c coll-p*.c comm-keyval-*.c comm-split-*.c p2p-iprobe-*.c p2p-mrecv-*.c p2p-part*.c \
        rma-accumulate-*.c rma-unlock-*.c io-interleaved-c*.c thread-*.c type-*.c dyn-spawn-d*.c";
    let outcome =
        run(&[("RAILMPI_MPI_CHECK", "on")], &format!("cd '{}' && ./run-cases {cases}", source("cases").display()));
    assert!(outcome.clean().ends_with(" passed, 0 failed\n"));
}

#[test]
fn the_check_finds_the_mistakes_that_cases_make_on_purpose() {
    for (case, mistake) in [
        ("coll-barrier-meets-allreduce.c", "different collective calls"),
        ("coll-forms-in-either-order.c", "different collective calls"),
        ("life-finalize-unmatched-sends.c", "never been received"),
    ] {
        let outcome =
            run(&[("RAILMPI_MPI_CHECK", "on")], &format!("cd '{}' && ./run-cases {case}", source("cases").display()));
        assert_has(&outcome.stdout, [mistake]);
    }
}

#[test]
fn the_profile_names_the_late_rank_and_the_hot_call() {
    let files = "--profile=p.html --profile=p.json,p.trace";
    let outcome =
        apart(&format!("{} && mpiexec -n 4 {files} ./uneven && ls -A && cat p.json p.trace p.html", build_uneven()));
    let hot = &lines_of("../examples/c/uneven.c", |line| line.contains("MPI_Allreduce"))[0];
    let first_row = outcome.stderr.lines().skip_while(|line| !line.contains("share")).nth(1).unwrap_or(&outcome.stderr);
    assert_has(first_row, ["MPI_Allreduce", hot, " 80 "]);
    assert_has(&outcome.stderr, ["Rank 2 on", "is late", "Rails: ", "80 of up to 64 KiB (2.5 MiB)"]);
    assert!(outcome.stdout.starts_with("p.html\np.json\np.trace\nuneven\n{\"version\":1,"), "{}", outcome.stderr);
    assert_has(&outcome.stdout, ["[3,20,655360]", "\"ph\":\"X\"", "<svg", &format!("<td>{hot}</td>")]);
}

#[test]
fn a_job_that_does_not_finish_gets_its_profile() {
    let program = Program::with_flags("mistakes", "-O0");
    let outcome = apart(&format!("mpiexec --profile --timeout 3 -n 2 {program} deadlock; ls -A"));
    assert_has(&outcome.stderr, marked("deadlock").into_iter().chain(["has not reached MPI_Finalize".into()]));
    assert_eq!(outcome.stdout, "");
    apart(&format!("mpiexec --profile -n 2 {program} epoch")).failed_saying(&["MPI_Win_create", "has not reached"]);
}

#[test]
fn names_from_the_program_stay_text_in_the_page() {
    let copy = format!("cp '{}' '<b>&.c' && mpicc -g '<b>&.c'", source("../examples/c/uneven.c").display());
    let page = apart(&format!("{copy} && mpiexec --profile=p.html ./a.out 1 && cat p.html")).stdout;
    assert!(page.contains("&lt;b&gt;&amp;.c:") && !page.contains("<b>"), "{page}");
}

#[test]
fn a_parameter_does_for_the_flag_and_fortran_has_its_own_lines() {
    let lines = lines_of("fortran/peers.f90", |line| line.contains("MPI_Allreduce(MPI_IN_PLACE, total"));
    let build = |abi| format!("mpifort --abi={abi} -g -I'{0}' '{0}/peers.f90'", source("fortran").display());
    for abi in ["standard", "mpich"] {
        let line = format!("{} && RAILMPI_MPI_PROFILE=p.json mpiexec.hydra -n 2 ./a.out && cat p.json", build(abi));
        assert_has(&apart(&line).stdout, &lines);
    }
}

#[test]
fn the_status_has_the_line_of_each_rank_and_the_job_says_nothing() {
    let program = Program::with_flags("mistakes", "-O0");
    let ask = "for try in $(seq 100); do railmpi status $! >status 2>&1; grep -q 'rank 1: in' status && grep -q 'rank 0: in' status && break; sleep 0.1; done";
    let outcome = apart(&format!(
        "{{ mpiexec -n 2 {program} deadlock 2>said & }}; {ask}; cat said >&2; railmpi status; cat status; kill $!"
    ));
    assert_has(
        &outcome.clean(),
        marked("deadlock").into_iter().chain(["a message from rank 1".into(), "is pid".into()]),
    );
    run(SM, "railmpi status 1").failed_saying(&["no job 1"]);
}

#[test]
fn the_doctor_knows_a_program_and_the_rails() {
    let library = "echo 'int MPIX_Novel(); int main() { return MPIX_Novel(); }' | mpicc --abi=openmpi -shared -fPIC -Wl,--no-as-needed -xc - -o a.so";
    let report = apart(&format!(
        "{library} && RAILMPI_BTL_TCP_NOSUCH=1 railmpi doctor --thorough a.so && cat railmpi-doctor.json"
    ))
    .clean();
    assert_has(&report, ["It has the ABI openmpi", "would lack MPIX_Novel", "WARNING", "\"version\": 1", "\"survey\""]);
    for rail in [", sm ", ", tcp lo"] {
        for end in ["MB/s", "passes the conformance suite"] {
            assert!(report.lines().any(|line| line.contains(rail) && line.ends_with(end)), "{report}");
        }
    }
}
