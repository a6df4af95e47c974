//! The flags that are obeyed, in the spellings of Open MPI 4 and 5, Hydra and Intel MPI.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use railmpi_btl_api::Kind;
use railmpi_runtime::params::{Assignment, parse_file};
use railmpi_runtime::variables::MCA_PREFIX;

use super::{Launcher, Parser, Token, foreign, split_assignment};
use crate::mpiexec::hosts::{Host, list, rankfile};
use crate::mpiexec::protocol::Variables;
use crate::mpiexec::text;

/// Variables of other launchers, and the flag that each is a default for.
const DEFAULTS: [(&str, &str); 17] = [
    ("MPIEXEC_TIMEOUT", "timeout"),
    ("I_MPI_JOB_TIMEOUT", "timeout"),
    ("MPIEXEC_UNIVERSE_SIZE", "usize"),
    ("MPIEXEC_PORT_RANGE", "port-range"),
    ("I_MPI_MPIEXEC_TIMEOUT", "timeout"),
    ("HYDRA_IFACE", "iface"),
    ("I_MPI_HYDRA_IFACE", "iface"),
    ("I_MPI_PERHOST", "ppn"),
    ("HYDRA_LAUNCHER", "launcher"),
    ("HYDRA_LAUNCHER_EXEC", "launcher-exec"),
    ("I_MPI_HYDRA_BOOTSTRAP", "launcher"),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC", "launcher-exec"),
    ("OMPI_MCA_plm_rsh_agent", "launcher-exec"),
    ("PRTE_MCA_plm_ssh_agent", "launcher-exec"),
    ("OMPI_MCA_rmaps_base_mapping_policy", "map-by"),
    ("OMPI_MCA_hwloc_base_binding_policy", "bind-to"),
    ("OMPI_MCA_plm_rsh_args", "launcher-exec-args"),
];
const HOST_FILES: [&str; 4] =
    ["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE", "OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"];

fn seconds(text: &str) -> Result<Duration> {
    let time = text.parse().ok().filter(|time| *time < 1e9).and_then(|time| Duration::try_from_secs_f64(time).ok());
    time.ok_or_else(|| anyhow!("expected a number of seconds, but found \"{text}\""))
}

fn port_range(text: &str) -> Result<(u16, u16)> {
    let (first, last) = text.split_once([':', '-']).unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
    range.with_context(|| format!("expected ports such as 50000-50100, but found \"{text}\""))
}

/// Our own variables of that name, which may end in `*`.
fn exported(pattern: &str) -> Variables {
    let matches = |name: &OsString| match pattern.strip_suffix('*') {
        Some(stem) => name.as_encoded_bytes().starts_with(stem.as_bytes()),
        None => name == pattern,
    };
    std::env::vars_os().filter(|(name, _)| matches(name)).collect()
}

impl Parser {
    /// Another launcher's variable may hold what only that launcher knows, and then it is not meant for us.
    pub(super) fn read_environment(&mut self) -> Result<()> {
        for (variable, flag) in DEFAULTS {
            // Sites name their scheduler there also outside its jobs, and within them we find it ourselves.
            let is_meant = |value: &OsString| flag != "launcher" || ["ssh", "rsh", "fork"].iter().any(|it| value == it);
            self.attached = std::env::var_os(variable).filter(|value| !value.is_empty() && is_meant(value));
            if self.attached.is_some() {
                _ = self.apply(flag);
            }
        }
        self.attached = None;
        Ok(())
    }

    pub(super) fn read_default_host_file(&mut self) -> Result<()> {
        let named =
            HOST_FILES.iter().find_map(|name| Some((name, std::env::var_os(name).filter(|it| !it.is_empty())?)));
        if let Some((variable, path)) = named.filter(|_| self.options.hosts.is_empty()) {
            self.options.hosts = list::read_file(path.as_ref()).context(variable)?;
        }
        Ok(())
    }

    pub(super) fn apply(&mut self, name: &str) -> Result<()> {
        let is_known = self.apply_to_program(name)?
            || self.apply_to_layout(name)?
            || self.apply_to_hosts(name)?
            || self.apply_to_output(name)?;
        if !is_known {
            (0..foreign::values_to_skip(name)?).try_for_each(|_| self.value().map(drop))?;
        }
        ensure!(self.attached.is_none(), "it takes no value");
        Ok(())
    }

    /// Obeys a flag as if it had been given with this value.
    pub(super) fn apply_with(&mut self, name: &str, value: impl Into<OsString>) -> Result<()> {
        self.attached = Some(value.into());
        self.apply(name)
    }

    fn apply_to_program(&mut self, name: &str) -> Result<bool> {
        match name {
            "n" | "np" | "c" => (self.program.count, self.past_opening) = (Some(self.count()?), true),
            "wdir" | "wd" => self.value().map(|folder| self.scope().wdir = Some(folder))?,
            "gwdir" => self.shared.wdir = Some(self.value()?),
            "path" => self.program.app.path = Some(self.value()?),
            "gpath" => self.shared.path = Some(self.value()?),
            "env" => self.assignment().map(|variable| self.program.app.env.push(variable))?,
            "genv" => self.assignment().map(|variable| self.shared.env.push(variable))?,
            "x" | "set-env" => match split_assignment(&self.value()?) {
                (name, Some(value)) => self.scope().env.push((name, value)),
                (name, None) => self.scope().env.extend(exported(&name.to_string_lossy())),
            },
            "envlist" => self.text().map(|list| self.program.app.env.extend(list.split(',').flat_map(exported)))?,
            "genvlist" => self.text().map(|list| self.shared.env.extend(list.split(',').flat_map(exported)))?,
            "envnone" => self.program.app.bare_environment = true,
            "genvnone" => self.shared.bare_environment = true,
            "configfile" | "app" => self.value().and_then(|path| self.read_programs(path.as_ref()))?,
            "mca" | "gmca" | "omca" | "prtemca" | "gprtemca" | "pmixmca" | "gpmixmca" => {
                let (name, value) = self.assignment()?;
                self.set_parameter(&name.to_string_lossy().to_ascii_lowercase(), value)?;
            }
            "am" | "tune" => self.text()?.split([',', ':']).try_for_each(|path| self.read_tuning(path.as_ref()))?,
            "profile" => self.add_profile()?,
            "check" | "check-mpi" => {
                let level = self.attached.take().unwrap_or("on".into());
                ensure!(level == "on" || level == "leaks", "it takes no value but `leaks`");
                self.set_parameter("mpi_check", level)?;
            }
            "prot" => self.set_parameter("mpi_show_traffic", "on".into())?,
            "iface" => self.value().and_then(|name| self.set_parameter("btl_tcp_if_include", name))?,
            "with-ft" => match self.text()?.to_ascii_lowercase().as_str() {
                "ulfm" | "mpi" | "yes" => self.set_parameter("mpi_ft_enable", "true".into())?,
                "no" => self.set_parameter("mpi_ft_enable", "false".into())?,
                other => bail!("expected ulfm or no, but found \"{other}\""),
            },
            "disable-auto-cleanup" | "enable-recovery" => self.apply_with("with-ft", "ulfm")?,
            "timeout" => self.options.timeout = Some(seconds(&self.text()?)?),
            "usize" => {
                let text = self.text()?;
                self.options.universe_is_system = text.eq_ignore_ascii_case("system");
                let is_open = self.options.universe_is_system || text.eq_ignore_ascii_case("infinite");
                self.options.universe = (!is_open).then(|| text::count(&text)).transpose()?;
            }
            "stdin" | "s" => {
                self.options.stdin = match self.text()?.as_str() {
                    "none" => None,
                    rank => Some(rank.parse().ok().context("expected one rank or none; let that rank broadcast")?),
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Open MPI's files of tuning, whose lines are `name = value`, or flags such as `--mca name value -x A=1`.
    fn read_tuning(&mut self, path: &Path) -> Result<()> {
        let mut words = Vec::new();
        text::for_each_line(path, |line| {
            if line.starts_with('-') {
                words.extend(shlex::split(line).context("a quote is not closed")?);
            } else if let Some((_, assignment)) = parse_file(line.as_bytes()).pop() {
                let Assignment { name, value } = assignment?;
                words.extend(["--mca".into(), name, value]);
            }
            Ok(())
        })?;
        self.count_file(path)?;
        words.into_iter().rev().for_each(|word| self.tokens.push_front(Token::Word(word.into())));
        Ok(())
    }

    /// Some of Open MPI's parameters are its launcher's, and stand for flags.
    /// Each `--profile=FILE` adds to the list.
    fn add_profile(&mut self) -> Result<()> {
        let earlier = self.shared.env.iter().rfind(|(name, _)| *name == *format!("{MCA_PREFIX}mpi_profile"));
        let mut list = earlier.map_or("on".into(), |(_, list)| list.clone());
        for file in self.attached.take().iter().flat_map(|files| files.to_str().unwrap_or_default().split(',')) {
            let is_known = [".html", ".json", ".trace"].iter().any(|ending| file.ends_with(ending));
            ensure!(is_known, "the file's name must end in .html, .json or .trace");
            list.extend([",".into(), std::path::absolute(file)?.into_os_string()]);
        }
        self.set_parameter("mpi_profile", list)
    }

    fn set_parameter(&mut self, name: &str, value: OsString) -> Result<()> {
        if name == "mpi_ft_enable" {
            self.options.tolerates_faults =
                Kind::Switch.normalize(&value.to_string_lossy()).is_ok_and(|it| it == "true");
        }
        match name {
            "plm_rsh_agent" | "orte_rsh_agent" | "plm_ssh_agent" => self.apply_with("launcher-exec", value)?,
            "plm_rsh_args" | "plm_ssh_args" => self.apply_with("launcher-exec-args", value)?,
            "plm_rsh_no_tree_spawn" | "plm_ssh_no_tree_spawn" if value != "0" && value != "false" => {
                self.options.fan_out = u32::MAX;
            }
            "plm" if value == "rsh" || value == "ssh" => self.apply_with("launcher", value)?,
            "oob_tcp_dynamic_ipv4_ports" => self.apply_with("port-range", value)?,
            "rmaps_base_mapping_policy" | "rmaps_default_mapping_policy" => self.apply_with("map-by", value)?,
            "hwloc_base_binding_policy" | "hwloc_default_binding_policy" => self.apply_with("bind-to", value)?,
            _ => self.shared.env.push((format!("{MCA_PREFIX}{name}").into(), value)),
        }
        Ok(())
    }

    fn add_hosts(&mut self, mut hosts: Vec<Host>) {
        if self.past_opening { &mut self.program.hosts } else { &mut self.options.hosts }.append(&mut hosts);
    }

    fn apply_to_hosts(&mut self, name: &str) -> Result<bool> {
        match name {
            "H" | "host" => list::parse(&self.text()?).map(|hosts| self.add_hosts(hosts))?,
            "hosts" | "hostlist" | "hosts-group" => {
                list::parse(&self.text()?).map(|hosts| self.options.hosts.extend(hosts))?
            }
            "hostfile" | "machinefile" => list::read_file(self.value()?.as_ref()).map(|it| self.add_hosts(it))?,
            "f" | "machine" | "default-hostfile" => {
                list::read_file(self.value()?.as_ref()).map(|hosts| self.options.hosts.extend(hosts))?
            }
            "rankfile" | "rf" => self.options.rank_file = Some(rankfile::read(self.value()?.as_ref())?),
            "launcher" | "bootstrap" => {
                let text = self.text()?;
                self.options.launcher = Some(Launcher::parse(&text)?);
                if text == "rsh" {
                    self.options.remote_shell.get_or_insert(text.into());
                }
            }
            "launcher-exec" | "bootstrap-exec" => self.options.remote_shell = Some(self.value()?),
            "launcher-exec-args" | "bootstrap-exec-args" => {
                let words = shlex::split(&self.text()?).context("a quote is not closed")?;
                self.options.remote_shell_args = words.into_iter().map(Into::into).collect();
            }
            "fan-out" | "branch-count" => {
                let text = self.text()?;
                let is_flat = text == "0" || text == "-1";
                self.options.fan_out = if is_flat { u32::MAX } else { text::count(&text)? };
            }
            "host-timeout" => {
                self.options.host_timeout = seconds(&self.text()?)?;
                ensure!(self.options.host_timeout >= Duration::from_secs(4), "expected at least 4 seconds");
            }
            "port-range" => self.options.ports = port_range(&self.text()?)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn apply_to_output(&mut self, name: &str) -> Result<bool> {
        match name {
            "tag-output" => self.options.style.prefix = "[%j,%r]<%s>: ".into(),
            "l" | "prepend-rank" => self.options.style.prefix = "[%r] ".into(),
            "prepend-pattern" => self.options.style.prefix = self.text()?,
            "timestamp-output" | "prepend-timestamp" => self.options.style.time_stamps = true,
            "merge-stderr-to-stdout" => self.options.style.merges = true,
            "outfile-pattern" | "outfile" => self.options.style.files[0] = Some(self.text()?),
            "errfile-pattern" | "errfile" => self.options.style.files[1] = Some(self.text()?),
            "output-filename" => self.text().and_then(|it| self.set_output(&format!("dir={it}")))?,
            "output" => self.text()?.split(',').try_for_each(|directive| self.set_output(directive))?,
            "report-bindings" => self.options.report_bindings = true,
            "display-map" | "display-devel-map" | "display-diffable-map" | "print-rank-map" => {
                self.options.display_map = true
            }
            "display-allocation" | "display-devel-allocation" => self.options.display_hosts = true,
            "display" => {
                for directive in self.text()?.to_ascii_lowercase().split(',') {
                    match directive.split(':').next().unwrap_or_default() {
                        "map" | "map-devel" => self.options.display_map = true,
                        "bind" | "binding" | "bindings" => self.options.report_bindings = true,
                        "alloc" | "allocation" => self.options.display_hosts = true,
                        other => bail!("expected map, bindings or allocation, but found \"{other}\""),
                    }
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// One directive of Open MPI's `--output`, with its qualifiers.
    fn set_output(&mut self, directive: &str) -> Result<()> {
        let (style, mut parts) = (&mut self.options.style, directive.split(':'));
        let first = parts.next().unwrap_or_default();
        let (word, path) = first.split_once('=').unwrap_or((first, ""));
        let (path, qualifiers) = (path.replace('%', "%%"), parts.collect::<Vec<_>>().join(",").to_ascii_lowercase());
        let job = if qualifiers.contains("nojobid") { "" } else { "/%j" };
        let files = match word.to_ascii_lowercase().as_str() {
            "dir" | "directory" if !path.is_empty() => [(); 2].map(|()| format!("{path}{job}/rank.%R/%s")),
            "file" | "filename" if !path.is_empty() => ["out", "err"].map(|end| format!("{path}.%j.%R.{end}")),
            "tag" | "tag-detailed" | "tag-fullname" => return self.apply("tag-output"),
            "rank" => return self.apply("prepend-rank"),
            "timestamp" => return self.apply("timestamp-output"),
            "merge" | "merge-stderr-to-stdout" => return self.apply("merge-stderr-to-stdout"),
            "raw" | "" => return Ok(()),
            _ => bail!("expected tag, rank, timestamp, merge, dir=DIR or file=NAME, but found \"{first}\""),
        };
        (style.files, style.copies) = (files.map(Some), !qualifiers.contains("nocopy"));
        Ok(())
    }
}
