//! The flags of other launchers that are not obeyed: some mean nothing here, and the rest are refused with advice.
//!
//! `docs/migrating.md` lists them all, and a test keeps it so.

use anyhow::{Result, bail};

/// What these ask for is always so here, or concerns a part that we do not have. Each list has its number of values.
const MEANINGLESS: [(usize, &str); 2] = [
    (
        0,
        "allow-run-as-root genvall envall q quiet v verbose d debug-devel debug-daemons debug-daemons-file \
         print-all-exitcodes leave-session-attached noprefix no-app-prefix disable-recovery \
         report-state-on-timeout get-stack-traces novm hetero-nodes no-ready-msg show-progress use-regexp \
         disable-x enable-x pmi-port disable-hostname-propagation ordered-output silent-abort noconf",
    ),
    (
        1,
        "prefix pmix-prefix app-pmix-prefix launch-agent tmpdir personality forward-signals max-vm-size \
         spawn-timeout cf cartofile gpu-support memory-alloc-kinds demux topolib rmk localhost order-nodes",
    ),
];

/// Flags, and what to use instead.
const REFUSED: [(&str, &str); 14] = [
    ("xml xml-file xterm", "use --tag-output or --output-filename"),
    (
        "debug debugger tv gdb gdb-args gtool gtoolfile output-proctable stop-on-exec stop-in-init stop-in-app",
        "run the tool as the program, as in `mpiexec -n 1 gdb ./app : -n 3 ./app`; SIGQUIT prints each rank's pid",
    ),
    ("trace aps mps", "use --profile, or -x LD_PRELOAD=PROFILER"),
    (
        "preload-binary preload-files set-cwd-to-session-dir hybrid-hosts",
        "copy the files to the same path on each host first, and use --wdir",
    ),
    (
        "ompi-server nameserver report-uri report-events hnp dvm terminate system-server singleton keepalive",
        "start the jobs with one mpiexec, or pass the name of the port in a file",
    ),
    ("report-pid set-sid", "use the shell, as in `setsid mpiexec ./app & echo $! >FILE`"),
    (
        "max-restarts continuous runtime-options report-child-jobs-separately",
        "no rank is restarted; use --with-ft ulfm and spawn a replacement, or run mpiexec again from a checkpoint",
    ),
    ("add-host add-hostfile", "name all hosts with --host or --hostfile, or spawn with the hint \"host\""),
    ("cpu-bind rankmap", "use --bind-to, --map-by or --rankfile"),
    ("membind gpus-per-proc", "wrap the program, as in `mpiexec numactl --localalloc ./app`"),
    ("do-not-launch do-not-resolve display-topo", "try `mpiexec --display-map --report-bindings ... true`"),
    (
        "genvexcl envexcl unset-env append-env prepend-env index-argv-by-rank",
        "use -x, or wrap the program, as in `mpiexec env -u NAME ./app`",
    ),
    ("initial-errhandler pset", "set the handler, or split the communicator, in the program"),
    ("soft arch file", "use -n, --host and --configfile"),
];

fn lists(flags: &str, name: &str) -> bool {
    flags.split_whitespace().any(|flag| flag == name)
}

/// The number of values of a flag that means nothing here. Any other flag is an error.
pub fn values_to_skip(name: &str) -> Result<usize> {
    if let Some((values, _)) = MEANINGLESS.iter().find(|(_, flags)| lists(flags, name)) {
        return Ok(*values);
    }
    if let Some((_, advice)) = REFUSED.iter().find(|(flags, _)| lists(flags, name)) {
        bail!("railmpi does not have this option; {advice}");
    }
    let distance = |flag: &&str| strsim::osa_distance(name, flag.trim_start_matches('-'));
    let nearest = crate::mpiexec::documented_flags().min_by_key(distance);
    match nearest.filter(|flag| distance(flag) <= (name.len() / 4).min(2)) {
        Some(flag) => bail!("there is no such option; did you mean {flag}? See --help"),
        None => bail!("there is no such option; see --help"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mpiexec::options::Parser;

    /// The flags in one section of the manual.
    fn manual(heading: &str) -> Vec<String> {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/migrating.md")).unwrap();
        let section = page.split("\n#").find(|section| section.lines().next().unwrap().ends_with(heading)).unwrap();
        let cells = section.lines().filter_map(|line| line.split('|').nth(1));
        let quoted = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).filter(|text| text.starts_with('-'));
        let mut flags = Vec::from_iter(quoted.map(|text| text.split(' ').next().unwrap().trim_matches('-').to_owned()));
        flags.sort();
        flags
    }

    fn sorted<'a>(lists: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let mut flags = Vec::from_iter(lists.flat_map(str::split_whitespace));
        flags.sort();
        flags
    }

    #[test]
    fn the_manual_lists_each_flag_under_what_happens_to_it() {
        assert_eq!(manual("Accepted, and meaningless here"), sorted(MEANINGLESS.iter().map(|(_, flags)| *flags)));
        assert_eq!(manual("Refused"), sorted(REFUSED.iter().map(|(flags, _)| *flags)));
        for flag in manual("Obeyed") {
            let outcome = Parser::default().apply(&flag).map_err(|error| error.to_string());
            assert!(values_to_skip(&flag).is_err(), "{flag}");
            assert!(outcome.is_ok() || outcome == Err("a value is missing".into()), "{flag}: {outcome:?}");
        }
    }
}
