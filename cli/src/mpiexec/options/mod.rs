//! The command line. It is parsed by hand, as no library takes one-dash words, two-value flags and `:` lists.
//!
//! Variables, directories and hosts that are named before the first program's count are the whole job's, and later
//! ones belong to their program. A later program starts with the first one's binding and mapping.

mod flags;
mod foreign;
mod layout;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::console::Style;
use super::hosts::Host;
use super::hosts::placement::Mapping;
use super::hosts::rankfile::RankFile;
use super::protocol::App;
use super::text;
use super::tree::starter::Tool;

const HOST_TIMEOUT: Duration = Duration::from_secs(25);
/// The children of each agent.
const FAN_OUT: u32 = 32;
/// Files of programs may name others, but not without end.
const MOST_FILES: u32 = 64;

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub app: App,
    pub count: Option<u32>,
    /// Its own hosts, in place of the job's.
    pub hosts: Vec<Host>,
    pub mapping: Mapping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// Our agents, started by this tool.
    Agents(Tool),
    Hydra,
    Prrte,
    Local,
}

impl Launcher {
    fn parse(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "ssh" | "rsh" => Self::Agents(Tool::Ssh),
            "slurm" | "srun" => Self::Agents(Tool::Slurm),
            "flux" => Self::Agents(Tool::Flux),
            "pbs" | "pbsdsh" | "tm" => Self::Agents(Tool::Pbs),
            "pals" => Self::Agents(Tool::Pals),
            "lsf" | "blaunch" => Self::Agents(Tool::Lsf),
            "sge" => Self::Agents(Tool::GridEngine),
            "hydra" => Self::Hydra,
            "prrte" | "prterun" => Self::Prrte,
            "local" | "fork" => Self::Local,
            _ => bail!("expected ssh, slurm, flux, pbs, pals, lsf, sge, hydra, prrte or local, but found \"{text}\""),
        })
    }

    pub fn scheduler(self) -> Option<Tool> {
        if let Self::Agents(tool) = self { Some(tool).filter(|tool| *tool != Tool::Ssh) } else { None }
    }
}

#[derive(Debug)]
pub struct Options {
    pub hosts: Vec<Host>,
    pub rank_file: Option<RankFile>,
    pub style: Style,
    pub report_bindings: bool,
    pub display_map: bool,
    pub display_hosts: bool,
    /// The rank that gets standard input.
    pub stdin: Option<u32>,
    pub timeout: Option<Duration>,
    pub universe: Option<u32>,
    /// Whether the universe is the slots of the hosts.
    pub universe_is_system: bool,
    pub launcher: Option<Launcher>,
    pub remote_shell: Option<OsString>,
    pub remote_shell_args: Vec<OsString>,
    pub fan_out: u32,
    pub host_timeout: Duration,
    pub ports: (u16, u16),
    /// Whether the job goes on without a rank that has died.
    pub tolerates_faults: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            hosts: Vec::new(),
            rank_file: None,
            style: Style::default(),
            report_bindings: false,
            display_map: false,
            display_hosts: false,
            stdin: Some(0),
            timeout: None,
            universe: None,
            universe_is_system: false,
            launcher: None,
            remote_shell: None,
            remote_shell_args: Vec::new(),
            fan_out: FAN_OUT,
            host_timeout: HOST_TIMEOUT,
            ports: (0, 0),
            tolerates_faults: false,
        }
    }
}

pub enum Request {
    Help,
    Version,
    Run(Box<Options>, Vec<Program>),
}

enum Token {
    Word(OsString),
    /// Goes before a line of a file that names a program, whose options are all its own.
    LineStart,
    /// Goes after each line of a file.
    LineEnd,
}

#[derive(Default)]
struct Parser {
    tokens: VecDeque<Token>,
    /// The value that `=` has attached to the flag.
    attached: Option<OsString>,
    options: Options,
    /// What all programs share.
    shared: App,
    programs: Vec<Program>,
    program: Program,
    /// Whether the first program's own options have begun.
    past_opening: bool,
    files_read: u32,
}

fn split_assignment(text: &OsStr) -> (OsString, Option<OsString>) {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
    (parts.next().unwrap_or_default(), parts.next())
}

/// By the name that the user knows it by, since other hosts may mount it elsewhere behind the same link.
fn working_directory() -> PathBuf {
    let real = std::env::current_dir().unwrap_or_default();
    let named = std::env::var_os("PWD").map(PathBuf::from).filter(|path| path.is_absolute());
    named.filter(|path| path.canonicalize().is_ok_and(|path| path == real)).unwrap_or(real)
}

pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Request> {
    let mut parser = Parser::default();
    parser.read_environment()?;
    parser.tokens = args.into_iter().map(Token::Word).collect();
    while let Some(token) = parser.tokens.pop_front() {
        let word = match token {
            Token::Word(word) => word,
            Token::LineStart => {
                parser.past_opening = true;
                continue;
            }
            Token::LineEnd => continue,
        };
        if word == "--" {
            let name = parser.value().context("no program follows --")?;
            parser.add_program(name);
        } else if word.as_bytes().starts_with(b"-") {
            let flag;
            (flag, parser.attached) = split_assignment(&word);
            match flag.to_string_lossy().trim_start_matches('-').replace('_', "-").as_str() {
                "h" | "help" | "usage" => return Ok(Request::Help),
                "V" | "version" | "info" => return Ok(Request::Version),
                name => parser.apply(name).with_context(|| flag.display().to_string())?,
            }
        } else if word != ":" {
            parser.add_program(word);
        }
    }
    parser.finish()
}

impl Parser {
    fn word(&mut self) -> Option<OsString> {
        match self.tokens.pop_front()? {
            Token::Word(word) => Some(word),
            _ => None,
        }
    }

    fn value(&mut self) -> Result<OsString> {
        self.attached.take().or_else(|| self.word()).context("a value is missing")
    }

    fn text(&mut self) -> Result<String> {
        Ok(self.value()?.to_string_lossy().into())
    }

    fn count(&mut self) -> Result<u32> {
        text::count(&self.text()?)
    }

    /// `NAME VALUE` or `NAME=VALUE`.
    fn assignment(&mut self) -> Result<(OsString, OsString)> {
        let (name, value) = split_assignment(&self.value()?);
        Ok((name, value.map_or_else(|| self.value(), Ok)?))
    }

    /// Where an option goes that may be the job's or one program's.
    fn scope(&mut self) -> &mut App {
        if self.past_opening { &mut self.program.app } else { &mut self.shared }
    }

    fn add_program(&mut self, name: OsString) {
        self.program.app.name = name;
        self.program.app.args = std::iter::from_fn(|| self.word()).take_while(|arg| arg != ":").collect();
        self.programs.push(std::mem::take(&mut self.program));
        self.program.app.binding = self.programs[0].app.binding.clone();
        self.program.mapping = self.programs[0].mapping.clone();
        self.past_opening = true;
    }

    fn count_file(&mut self, path: &Path) -> Result<()> {
        self.files_read += 1;
        ensure!(self.files_read <= MOST_FILES, "{} includes itself", path.display());
        Ok(())
    }

    /// Each line is what would stand between two colons. One that only has options passes them on to the next.
    fn read_programs(&mut self, path: &Path) -> Result<()> {
        self.count_file(path)?;
        let (mut tokens, mut line_so_far) = (Vec::new(), String::new());
        text::for_each_line(path, |line| {
            line_so_far += line;
            if let Some(start) = line_so_far.strip_suffix('\\') {
                line_so_far = format!("{start} ");
                return Ok(());
            }
            let line = std::mem::take(&mut line_so_far).replace(['“', '”'], "\"").replace('\u{a0}', " ");
            let words = shlex::split(&line).context("a quote is not closed")?;
            let is_count = |word: &String| matches!(word.trim_start_matches('-'), "n" | "np" | "c");
            tokens.extend(words.iter().any(is_count).then_some(Token::LineStart));
            tokens.extend(words.into_iter().map(|word| Token::Word(word.into())).chain([Token::LineEnd]));
            Ok(())
        })?;
        ensure!(line_so_far.is_empty(), "the last line of {} ends with a backslash", path.display());
        ensure!(!tokens.is_empty(), "{} names no program", path.display());
        // Options that follow the file's name on the command line are the job's, as if they came before it.
        self.tokens.push_back(Token::LineEnd);
        self.tokens.extend(tokens);
        Ok(())
    }

    fn finish(mut self) -> Result<Request> {
        let is_complete = !self.programs.is_empty() && self.program.count.is_none();
        ensure!(is_complete, "name a program, as in `mpiexec -n 2 ./app`");
        if let [only] = &mut self.programs[..] {
            self.options.hosts.append(&mut only.hosts);
        }
        self.read_default_host_file()?;
        let here = working_directory();
        for Program { app, .. } in &mut self.programs {
            app.env.splice(..0, self.shared.env.iter().cloned());
            app.bare_environment |= self.shared.bare_environment;
            app.wdir = app.wdir.take().or(self.shared.wdir.clone());
            app.path = app.path.take().or(self.shared.path.clone());
            app.base = here.clone().into();
            layout::obey_intel_variables(app);
        }
        self.options.timeout = self.options.timeout.filter(|limit| !limit.is_zero());
        Ok(Request::Run(Box::new(self.options), self.programs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn programs(line: &str) -> Vec<String> {
        let Request::Run(_, programs) = parse(line.split(' ').map(Into::into)).unwrap() else { panic!("{line}") };
        let describe = |Program { app, count, hosts, .. }: Program| {
            let env = app.env.iter().map(|(name, value)| format!("{}={}", name.display(), value.display()));
            let words = app.wdir.iter().chain([&app.name]).chain(&app.args).map(|word| word.display().to_string());
            let all = hosts.into_iter().map(|host| host.name).chain(env).chain(words);
            format!("{} {}", count.unwrap_or(0), all.collect::<Vec<_>>().join("|"))
        };
        programs.into_iter().map(describe).collect()
    }

    #[test]
    fn an_option_after_a_count_stays_with_its_program() {
        let line = "-x A=1 -n 1 -x B=2 -wdir /w -host h1 a : -x B=3 -n 2 -genv C 4 b x";
        assert_eq!(programs(line), ["1 h1|A=1|C=4|B=2|/w|a", "2 A=1|C=4|B=3|b|x"]);
    }

    #[test]
    fn a_file_of_programs_reads_like_the_command_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}# f\r\n-genv A 1\r\n\r\n-x B=2 -n 1 a \"x y\" # why\r\n  -np 2 \\\r\n b\r\n";
        std::fs::write(&file, text).unwrap();
        for flag in ["-configfile", "--app"] {
            let line = format!("{flag} {} -x C=3", file.path().display());
            assert_eq!(programs(&line), ["1 C=3|A=1|B=2|a|x y", "2 C=3|A=1|b"]);
        }
    }

    #[test]
    fn only_a_near_miss_gets_a_suggestion() {
        let error = |flag: &str| format!("{:#}", parse([flag.into(), "app".into()]).err().unwrap());
        assert!(error("--bind-too").contains("did you mean --bind-to?"));
        assert!(["--frobnicate", "-z"].iter().all(|flag| !error(flag).contains("did you mean")));
    }
}
