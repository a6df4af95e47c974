//! `mpiexec` with shell programs as its ranks.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

fn start(flags: &str, script: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mpiexec"));
    command.args(["--timeout", "30"]).args(flags.split_whitespace()).args(["bash", "-c", script]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The exit status, the sorted lines of output, and the errors.
fn finish(child: Child) -> (i32, Vec<String>, String) {
    let output = child.wait_with_output().unwrap();
    let mut lines: Vec<_> = output.stdout.lines().map(Result::unwrap).collect();
    lines.sort();
    (output.status.code().unwrap_or(-1), lines, String::from_utf8(output.stderr).unwrap())
}

fn first_line(child: &mut Child) -> String {
    BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
}

#[test]
fn each_program_gets_its_ranks_variables_and_directory() {
    let flags = "--oversubscribe -x A=1 -genv B 2 --mca btl tcp --wdir=/usr -np 1 pwd : -n 2 -env A 3";
    let (status, lines, _) = finish(start(flags, "echo $OMPI_COMM_WORLD_RANK/$PMI_SIZE $A$B $RAILMPI__MCA_btl"));
    assert_eq!((status, lines.join("|")), (0, "/usr|1/3 32 tcp|2/3 32 tcp".into()));
}

#[test]
fn many_ranks_keep_their_lines_whole() {
    let (status, lines, _) = finish(start("-n 256 --tag-output", "printf a; printf 'b\\n'"));
    assert_eq!((status, lines.len(), lines[0].as_str()), (0, 256, "[1,0]<stdout>: ab"));
}

#[test]
fn a_prompt_appears_and_only_rank_zero_reads_the_answer() {
    let mut child = start("-n 2", "[ $PMI_RANK = 0 ] && printf 'n? '; read n && echo $PMI_RANK got $n; true");
    let mut prompt = [0; 3];
    child.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    child.stdin.take().unwrap().write_all(b"7\n8\n").unwrap();
    assert_eq!((&prompt, finish(child).1), (b"n? ", vec!["0 got 7".into()]));
}

#[test]
fn a_killed_rank_is_named_and_ends_even_stubborn_peers() {
    let (status, _, errors) = finish(start("-n 2", "trap '' TERM; [ $PMI_RANK = 1 ] && kill -9 $$; sleep 60"));
    assert_eq!((status, errors.lines().count()), (137, 1), "{errors}");
    assert!(errors.contains("rank 1 on ") && errors.contains("SIGKILL"), "{errors}");
}

#[test]
fn leaving_without_finalize_or_without_init_ends_the_job() {
    let init = "echo cmd=init pmi_version=1 >&$PMI_FD; read -u $PMI_FD";
    for (script, expected) in [
        (format!("{init}; [ $PMI_RANK = 1 ] || sleep 60"), "without calling MPI_Finalize"),
        (format!("[ $PMI_RANK = 1 ] && exit; {init}; sleep 60"), "without calling MPI_Init"),
    ] {
        let (status, _, errors) = finish(start("-n 2", &script));
        assert!(status == 1 && errors.contains("rank 1") && errors.contains(expected), "{errors}");
    }
}

#[test]
fn the_first_failure_gives_the_status() {
    assert_eq!(finish(start("-n 2", "[ $PMI_RANK = 1 ] && exit 3; sleep 60")).0, 3);
    assert_eq!(finish(start("no-such-program :", "true")).0, 127);
    assert!(finish(start("--bind-too core", "true")).2.contains("did you mean --bind-to?"));
}

#[test]
fn signals_are_passed_on() {
    let mut child = start("", "trap 'exit 5' USR1; echo ready; while :; do sleep 1 & wait; done");
    first_line(&mut child);
    Command::new("kill").args(["-USR1", &child.id().to_string()]).status().unwrap();
    assert_eq!(finish(child).0, 5);
}

#[test]
fn a_rank_behind_a_script_dies_with_a_killed_mpiexec() {
    let mut child = start("", "trap '' HUP; sleep 60 & echo $!; wait");
    let stat = format!("/proc/{}/stat", first_line(&mut child));
    child.kill().and_then(|()| child.wait()).unwrap();
    let limit = Instant::now() + Duration::from_secs(10);
    while std::fs::read_to_string(&stat).is_ok_and(|text| !text.contains(") Z")) {
        assert!(Instant::now() < limit, "the rank is still there");
        std::thread::yield_now();
    }
}

#[test]
fn flags_keep_their_meaning_for_hydra() {
    let folder = tempfile::tempdir().unwrap();
    let hosts = folder.path().join("hosts");
    std::fs::write(&hosts, "\u{feff}# rack\r\nh1 slots = 2\r\n\r\nh2\r\nh2 # again\r\n").unwrap();
    let run = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mpiexec"));
        command.env_clear().env("PATH", folder.path()).arg("-f").arg(&hosts).args(["-x", "A=1", "app"]);
        finish(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    };
    assert!(run().2.contains("package mpich"));
    std::os::unix::fs::symlink("/bin/echo", folder.path().join("mpiexec.hydra")).unwrap();
    assert_eq!(run().1, ["-hosts h1:2,h2:2 -n 4 env A=1 app"]);
}
