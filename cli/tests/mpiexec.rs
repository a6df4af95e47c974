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
        command.env_clear().env("PATH", folder.path()).args(["--launcher", "hydra", "-f"]).arg(&hosts);
        finish(command.args(["-x", "A=1", "app"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    };
    assert!(run().2.contains("package mpich"));
    std::os::unix::fs::symlink("/bin/echo", folder.path().join("mpiexec.hydra")).unwrap();
    assert_eq!(run().1, ["-hosts h1:2,h2:2 -ppn 2 -n 4 env A=1 app"]);
}

/// Runs two ranks in a folder of their own, and gives their output and the files there as `NAME=CONTENTS`.
fn with_files(flags: &str) -> (Vec<String>, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("-n 2 {}", flags.replace('@', &format!("{}/", folder.path().display())));
    let (status, lines, errors) = finish(start(&flags, "echo o$PMI_RANK; echo e$PMI_RANK >&2"));
    assert_eq!(status, 0, "{errors}");
    let listing = Command::new("grep").args(["-r", "."]).current_dir(&folder).output().unwrap();
    let mut files: Vec<_> = listing.stdout.lines().map(|line| line.unwrap().replace(':', "=")).collect();
    files.sort();
    (lines, files)
}

#[test]
fn each_rank_gets_files_of_its_own_in_each_launcher_s_spelling() {
    let tree = "d/1/rank.0/stderr=e0 d/1/rank.0/stdout=o0 d/1/rank.1/stderr=e1 d/1/rank.1/stdout=o1";
    for (flags, shown, files) in [
        ("-outfile-pattern @o.%r -errfile-pattern @e.%g.%r", "", "e.0.0=e0 e.0.1=e1 o.0=o0 o.1=o1"),
        ("--output-filename @d", "o0 o1", tree),
        ("--output dir=@d:nocopy", "", tree),
        ("--output merge,file=@f:nocopy", "", "f.1.0.out=e0 f.1.0.out=o0 f.1.1.out=e1 f.1.1.out=o1"),
    ] {
        let (lines, found) = with_files(flags);
        assert_eq!((lines.join(" "), found.join(" ")), (shown.into(), files.into()), "{flags}");
    }
    let (status, _, errors) = finish(start("-outfile-pattern /proc/none/%r", "echo; sleep 60"));
    assert!(status == 1 && errors.contains("cannot write /proc/none/0"), "{errors}");
}

#[test]
fn lines_get_tags_and_time_stamps_in_each_launcher_s_spelling() {
    assert_eq!(with_files("-l").0, ["[0] o0", "[1] o1"]);
    assert_eq!(with_files("-prepend-pattern %r%%").0, ["0%o0", "1%o1"]);
    for flags in ["--timestamp-output", "--output timestamp", "-prepend-timestamp"] {
        let line = with_files(flags).0.remove(0);
        let (stamp, text) = line.split_once(' ').unwrap();
        let age = humantime::parse_rfc3339(stamp).unwrap().elapsed().unwrap();
        assert!(age < Duration::from_secs(600) && text.starts_with('o'), "{line}");
    }
}

#[test]
fn ranks_run_on_the_processors_that_are_listed_for_them() {
    let mask = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| mask.is_set(*cpu)).collect();
    let (first, last) = (cpus[0], cpus[cpus.len() - 1]);
    let placed = |flags: &str| finish(start(flags, "echo $PMI_RANK $(grep allowed_list /proc/$$/status | head -1)"));
    let expected = [format!("0 Cpus_allowed_list: {last}"), format!("1 Cpus_allowed_list: {first}")];
    assert_eq!(placed(&format!("-n 2 -bind-to user:{last},{first}")).1, expected);
    assert_eq!(placed(&format!("-n 2 -genv I_MPI_PIN_PROCESSOR_LIST {last},{first}")).1, expected);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "rank 0=localhost slot=0\n").unwrap();
    for flag in ["--rankfile ", "--map-by rankfile:file="] {
        let lines = placed(&format!("--use-hwthread-cpus {flag}{}", file.path().display())).1;
        assert_eq!(lines, [format!("0 Cpus_allowed_list: {first}")]);
    }
    let (status, _, errors) = placed("--cpu-set 60000");
    assert!(status == 1 && errors.contains("there is no core 60000"), "{errors}");
}

#[test]
fn a_map_is_shown_in_each_launcher_s_spelling() {
    for flag in ["--display-map", "--display map", "-print-rank-map"] {
        assert!(finish(start(&format!("-n 3 {flag}"), "true")).1[0].ends_with(": ranks 0-2"));
    }
}

#[test]
fn a_process_that_a_rank_leaves_behind_in_silence_does_not_keep_the_job() {
    assert_eq!(finish(start("", "sleep 600 & echo left")), (0, vec!["left".into()], String::new()));
}

#[test]
fn a_reader_that_has_stalled_does_not_keep_sigterm_from_ending_the_job() {
    let mut child = start("", "trap 'seq 999999; exit 143' TERM; yes");
    first_line(&mut child);
    Command::new("kill").arg(child.id().to_string()).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(143));
}
