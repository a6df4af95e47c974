//! `cargo xtask test`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use crate::install::{self, output_folder};
use crate::{cross, dist};

/// The time limit of one part, in seconds.
const LIMIT: &str = "1800";

/// A file that the tests need, as a command or a library, and the Debian package that has it.
const NEEDS: &[(&str, &str)] = &[
    ("g++", "g++"),
    ("gfortran", "gfortran"),
    ("cmake", "cmake"),
    ("make", "make"),
    ("valgrind", "valgrind"),
    ("ip", "iproute2"),
    ("nft", "nftables"),
    ("ssh", "openssh-client"),
    ("libjemalloc.so.2", "libjemalloc2"),
    ("mpiexec.hydra", "mpich"),
    ("libpmix.so.2", "libpmix2"),
    ("libfabric.so.1", "libfabric1"),
    ("libibverbs.so.1", "libibverbs1"),
    ("librdmacm.so.1", "librdmacm1"),
    ("libibverbs", "ibverbs-providers"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("busybox", "busybox-static"),
    ("cpio", "cpio"),
    ("depmod", "kmod"),
    ("xz", "xz-utils"),
    ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
    ("/usr/aarch64-linux-gnu/include/stdio.h", "libc6-dev-arm64-cross"),
    ("qemu-aarch64", "qemu-user"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// The tests of each crate, and whole jobs of C programs.
    Crates,
    /// The safe Rust API under AddressSanitizer.
    Sanitizer,
    /// Fortran programs, and the examples.
    Programs,
    /// One binary under Slurm, Hydra and PRRTE.
    Launchers,
    /// Verbs, on this host's adapter or else on Soft-RoCE in a guest.
    Rdma,
    /// The tarball, the wheel and `cargo install`, each away from the checkout.
    Packages,
    /// The packages for aarch64, and under emulation its datatypes, its jobs, and jobs that mix it with this processor.
    Arm,
}

#[derive(clap::Args)]
pub struct Options {
    /// What to run. By default, everything.
    #[arg(value_enum)]
    parts: Vec<Part>,
    /// Runs only the tests that need no rig, for daily work.
    #[arg(long, conflicts_with = "parts")]
    quick: bool,
    /// What happens in any case.
    #[arg(long = "install-needs", hide = true)]
    _install_needs: bool,
}

fn missing_packages() -> Vec<&'static str> {
    let libraries = ["/usr/lib64", &format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH)].map(PathBuf::from);
    let mut commands: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    commands.push("/usr/sbin".into());
    // Among the libraries there is a folder `cmake`, with or without that command.
    let is_present = |file: &str| {
        let folders = if file.starts_with("lib") { &libraries[..] } else { &commands };
        folders.iter().any(|folder| folder.join(file).exists())
    };
    NEEDS.iter().filter(|(file, _)| !is_present(file)).map(|(_, package)| *package).collect()
}

fn provide_needs(shell: &Shell) -> Result<()> {
    let packages = missing_packages();
    // The rigs fetch Slurm and the guest's kernel by apt too, which needs its lists.
    let has_lists = cmd!(shell, "apt-cache show busybox-static")
        .quiet()
        .ignore_stderr()
        .read()
        .is_ok_and(|text| text.contains("Filename:"));
    if packages.is_empty() && has_lists {
        return Ok(());
    }
    let as_root = (cmd!(shell, "id -u").read()? != "0").then_some("sudo");
    let words: Vec<_> =
        as_root.into_iter().chain(["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]).collect();
    let (program, apt) = (words[0], &words[1..]);
    cmd!(shell, "{program} {apt...} update")
        .run()
        .and_then(|()| {
            let packages = &packages;
            cmd!(shell, "{program} {apt...} install -y --no-install-recommends {packages...}").run()
        })
        .with_context(|| format!("the tests need these Debian packages, or their like: {}", packages.join(" ")))
}

fn run_quickly(shell: &Shell) -> Result<()> {
    // `--lib` would also make test programs of the C and Fortran libraries, which have none and do not link as such.
    let crates = ["--workspace", "--exclude", "*-mpich", "--exclude", "*-openmpi", "--exclude", "*-standard"];
    cmd!(shell, "timeout {LIMIT} cargo test {crates...} --lib --test api --test simulation --test loom").run()?;
    Ok(cmd!(shell, "timeout {LIMIT} cargo test --workspace --test jobs all_pass_on_shared_memory").run()?)
}

/// The test programs that need an RDMA device, and that a plain `cargo test` therefore leaves out.
fn device_tests(shell: &Shell) -> Result<Vec<String>> {
    let log = cmd!(shell, "cargo test --workspace --test device --no-run --color never").read_stderr()?;
    let program =
        |line: &str| Some(line.trim().strip_prefix("Executable")?.rsplit_once('(')?.1.trim_end_matches(')').to_owned());
    Some(log.lines().filter_map(program).collect::<Vec<_>>())
        .filter(|programs| !programs.is_empty())
        .context("cargo has named no device tests")
}

fn run_on_arm(shell: &Shell, prefix: &Path) -> Result<()> {
    let shell = &cross::Options { target: Some(cross::ARM.into()) }.apply(shell)?;
    if let Some(toolchain) = std::env::var_os("AARCH64_RUST") {
        let usual = shell.var("PATH")?;
        let folders = [Path::new(&toolchain).join("bin")].into_iter().chain(std::env::split_paths(&usual));
        shell.set_var("PATH", std::env::join_paths(folders)?);
    }
    // In a folder of its own it does not hold up the other parts' cargo.
    let (apart, xtask, target) = (output_folder("arm"), output_folder("dev").join("xtask"), cross::ARM);
    shell.set_var("CARGO_TARGET_DIR", &apart);
    let packages = apart.join("packages");
    shell.remove_path(&packages)?;
    cmd!(shell, "timeout {LIMIT} {xtask} dist --profile dev --target {target} --out {packages}").run()?;
    for page in ["4096", "65536"] {
        cmd!(shell, "timeout {LIMIT} cargo test -p railmpi-datatype --tests").env("QEMU_PAGESIZE", page).run()?;
    }
    Ok(cmd!(shell, "timeout {LIMIT} tests/rigs/arm-jobs {prefix} {packages}").run()?)
}

fn run_part(shell: &Shell, part: Part, prefix: &Path) -> Result<()> {
    match part {
        Part::Crates => cmd!(shell, "timeout {LIMIT} cargo test --workspace --no-fail-fast").run()?,
        Part::Sanitizer => {
            // Naming a target keeps the sanitizer out of the build's own programs.
            let target = cmd!(shell, "rustc --print host-tuple").read()?;
            // These variables make cargo build the macros anew, which the other parts are using.
            let apart = prefix.with_file_name("sanitizer");
            cmd!(shell, "timeout {LIMIT} cargo test -p railmpi --test api --target {target} --target-dir {apart}")
                .envs([("RUSTC_BOOTSTRAP", "1"), ("RUSTFLAGS", "-Zsanitizer=address -Copt-level=0 -Cdebuginfo=0")])
                // Forgetting a request leaks its buffer, on purpose.
                .env("ASAN_OPTIONS", "detect_leaks=0")
                .run()?;
        }
        Part::Programs => {
            cmd!(shell, "timeout {LIMIT} cargo test --manifest-path examples/btl-unix/Cargo.toml").run()?;
            cmd!(shell, "timeout {LIMIT} tests/rigs/ofi-jobs {prefix}").run()?;
            cmd!(shell, "timeout {LIMIT} tests/fortran/run {prefix}").run()?;
            cmd!(shell, "timeout {LIMIT} tests/peers/run {prefix}").run()?;
            cmd!(shell, "timeout {LIMIT} examples/run {prefix}").arg(output_folder("dev")).run()?;
        }
        Part::Launchers => cmd!(shell, "timeout {LIMIT} tests/rigs/launcher-jobs {prefix}").run()?,
        Part::Packages => {
            let packages = prefix.with_file_name("packages");
            dist::pack(shell, "dev", &packages)?;
            cmd!(shell, "timeout {LIMIT} tests/packages/run {packages}").run()?;
        }
        Part::Arm => run_on_arm(shell, prefix)?,
        Part::Rdma => {
            let programs = device_tests(shell)?;
            for program in &programs {
                cmd!(shell, "timeout {LIMIT} tests/rigs/with-rdma {program}").run()?;
            }
            cmd!(shell, "timeout {LIMIT} tests/rigs/verbs-jobs {prefix}").run()?;
            cmd!(shell, "timeout {LIMIT} tests/rigs/iwarp-jobs {prefix} {programs...}").run()?;
        }
    }
    Ok(())
}

/// Runs some parts one after another, and gives those that have failed.
fn run_parts<'a>(shell: Shell, parts: impl Iterator<Item = &'a Part>, prefix: &Path) -> Vec<Part> {
    let fails = |part: &Part| {
        let start = Instant::now();
        let outcome = run_part(&shell, *part, prefix).inspect_err(|cause| eprintln!("{cause:#}"));
        println!("{part:?} took {} s", start.elapsed().as_secs());
        outcome.is_err()
    };
    parts.copied().filter(fails).collect()
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    if !options.quick {
        provide_needs(shell)?;
    }
    // One build serves all parts. Building single packages would choose other features, and so compile it all again.
    cmd!(shell, "cargo build --workspace --lib --bins --tests").run()?;
    install::build_audit(shell)?;
    let prefix = &output_folder("dev").join("installed");
    install::lay_out(shell, "dev", prefix)?;
    shell.set_var("TEST_PREFIX", prefix);
    if options.quick {
        return run_quickly(shell);
    }
    // The first lane often waits, and the second mostly compiles.
    let lanes: [&[Part]; 2] =
        [&[Part::Crates, Part::Rdma], &[Part::Packages, Part::Programs, Part::Launchers, Part::Sanitizer, Part::Arm]];
    let is_chosen = |part: &&Part| options.parts.is_empty() || options.parts.contains(part);
    let failed = std::thread::scope(|scope| {
        let running = lanes.map(|lane| {
            let shell = shell.clone();
            scope.spawn(move || run_parts(shell, lane.iter().filter(is_chosen), prefix))
        });
        running.map(|lane| lane.join().expect("a part does not panic")).concat()
    });
    if failed.is_empty() { Ok(()) } else { bail!("these parts have failed: {failed:?}") }
}
