//! The `railmpi` command.

use std::process::Command;

fn railmpi(args: &[&str]) -> Result<String, String> {
    let output = Command::new("timeout").args(["60", env!("CARGO_BIN_EXE_railmpi")]).args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

const BRIEFLY: [&str; 6] = ["bench", "--btl=sm", "--only=latency,barrier", "--max-size=32", "--time", "1"];

#[test]
#[cfg(feature = "default")]
fn the_page_of_parameters_is_current() {
    let current = railmpi(&["info", "--markdown"]).unwrap() == include_str!("../../docs/parameters.md");
    assert!(current, "run `cargo run -- info --markdown > docs/parameters.md`");
}

#[test]
fn info_shows_the_value_that_is_in_effect() {
    let program = env!("CARGO_BIN_EXE_railmpi");
    let listing = railmpi(&["mpiexec", "--mca", "btl", "self,sm", program, "info"]).unwrap();
    assert!(listing.contains("btl = \"self,sm\", set") && listing.contains("  sm  ") && listing.contains("memlock"));
    assert!(railmpi(&["info", "nonsense"]).unwrap_err().contains("no parameter"));
}

#[test]
fn bench_starts_its_own_ranks_and_saves_what_it_shows() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("run.json").into_os_string().into_string().unwrap();
    let shown = railmpi(&[&BRIEFLY[..], &["--json", &saved]].concat()).unwrap();
    assert!(shown.split_whitespace().take(5).eq(["latency", "(us)", "bytes", "sm", "8"]), "{shown}");
    assert_eq!(railmpi(&["bench", "show", &saved]).unwrap(), shown);
    let compared = railmpi(&["bench", "compare", &saved, &saved]).unwrap();
    assert_eq!(
        compared.lines().filter(|line| line.ends_with(" ~") || line.ends_with(" busy")).count(),
        3,
        "{compared}"
    );
}

#[test]
fn bench_uses_the_ranks_of_a_launcher() {
    let shown = railmpi(&[&["mpiexec", "-n", "3", env!("CARGO_BIN_EXE_railmpi")], &BRIEFLY[..]].concat()).unwrap();
    assert_eq!(shown.matches("barrier (us)").count(), 1, "{shown}");
}
