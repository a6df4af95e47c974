//! Writes the ranks' output and our own messages: with tags, to our output or to files.
//!
//! Threads do the writing, so that a reader that has stalled holds up nothing but the ranks that write.

mod writer;

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};

pub use self::writer::{Failure, say};
use self::writer::{Piece, Sink};
use super::poller::Poller;
use super::protocol::{AgentId, Channel, OUTPUT_WINDOW, Output};

/// How output is presented. In patterns, `%` and a letter stand for facts about the rank.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Style {
    /// The pattern that begins each line.
    pub prefix: String,
    pub time_stamps: bool,
    /// Whether errors go where output goes.
    pub merges: bool,
    /// The patterns of the files for output and for errors.
    pub files: [Option<String>; 2],
    /// Whether what goes to a file is also shown.
    pub copies: bool,
}

/// Where a piece of output comes from.
pub struct Origin<'a> {
    pub agent: AgentId,
    pub host: &'a str,
    pub job_size: u32,
}

pub struct Console {
    style: Style,
    since: Instant,
    /// For output and for errors. They are the same if both go to one place, which keeps their order.
    writers: [Sender<Piece>; 2],
    written: Receiver<(Piece, Result<(), Failure>)>,
    in_flight: usize,
    /// The bytes of each agent that have been written since its last credit.
    owed: HashMap<AgentId, u64>,
    /// When a write has last ended, or one has begun after a pause.
    pub progress: Instant,
}

impl Console {
    pub fn new(style: Style, poller: &Poller) -> Result<Self> {
        let (done, written) = mpsc::channel();
        let start = || writer::start(done.clone(), poller.clone()).context("cannot start a thread");
        let first = start()?;
        let second = if writer::outputs_are_one() { first.clone() } else { start()? };
        let (now, writers) = (Instant::now(), [first, second]);
        Ok(Self { style, since: now, writers, written, in_flight: 0, owed: HashMap::new(), progress: now })
    }

    fn write(&mut self, piece: Piece) {
        if self.is_idle() {
            self.progress = Instant::now();
        }
        let writer = &self.writers[usize::from(piece.sink == Sink::Ours(Channel::Stderr))];
        self.in_flight += usize::from(writer.send(piece).is_ok());
    }

    /// Prints text of our own.
    pub fn print(&mut self, channel: Channel, text: String) {
        self.write(Piece { sink: Sink::Ours(channel), bytes: text.into(), credit: None });
    }

    pub fn show(&mut self, mut output: Output, origin: &Origin<'_>) {
        if self.style.merges {
            output.channel = Channel::Stdout;
        }
        let credit = Some((origin.agent, output.bytes.len() as u64));
        let file = self.style.files[output.channel as usize].as_ref().map(|it| self.expand(it, &output, origin));
        let mut prefix = self.expand(&self.style.prefix, &output, origin);
        if self.style.time_stamps {
            prefix.insert_str(0, &format!("{} ", humantime::format_rfc3339_millis(SystemTime::now())));
        }
        let mut bytes = output.bytes;
        if !prefix.is_empty() {
            let lines = std::mem::take(&mut bytes);
            for (index, line) in lines.split_inclusive(|byte| *byte == b'\n').enumerate() {
                bytes.extend(if index == 0 && output.mid_line { "" } else { &prefix }.as_bytes());
                bytes.extend(line);
            }
        }
        let ours = Sink::Ours(output.channel);
        match file.map(|path| Sink::File(path.into())) {
            Some(sink) if self.style.copies => {
                self.write(Piece { sink, bytes: bytes.clone(), credit: None });
                self.write(Piece { sink: ours, bytes, credit });
            }
            file => self.write(Piece { sink: file.unwrap_or(ours), bytes, credit }),
        }
    }

    fn expand(&self, pattern: &str, output: &Output, origin: &Origin<'_>) -> String {
        let (mut text, mut letters) = (String::new(), pattern.chars().peekable());
        while let Some(letter) = letters.next() {
            _ = match letters.next_if(|_| letter == '%') {
                Some('r') => write!(text, "{}", output.rank.number),
                Some('R') => write!(text, "{:01$}", output.rank.number, origin.job_size.to_string().len()),
                Some('j') => write!(text, "{}", output.rank.job.0),
                Some('g') => write!(text, "{}", output.rank.job.0.saturating_sub(1)),
                Some('p') => write!(text, "{}", origin.agent.0),
                Some('h') => write!(text, "{}", origin.host),
                Some('s') => write!(text, "{}", ["stdout", "stderr"][output.channel as usize]),
                Some('t') => write!(text, "{:.6}", self.since.elapsed().as_secs_f64()),
                Some('%') | None => write!(text, "{letter}"),
                Some(other) => write!(text, "%{other}"),
            };
        }
        text
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    /// The credit that agents are due for what has been written, and the first write that has failed.
    pub fn collect(&mut self) -> (Vec<(AgentId, u64)>, Option<Failure>) {
        let (mut credits, mut failure) = (Vec::new(), None);
        for (piece, outcome) in self.written.try_iter() {
            (self.in_flight, self.progress) = (self.in_flight - 1, Instant::now());
            failure = failure.or(outcome.err());
            let Some((agent, bytes)) = piece.credit else { continue };
            let owed = self.owed.entry(agent).or_default();
            *owed += bytes;
            credits.extend((*owed >= OUTPUT_WINDOW / 4).then(|| (agent, std::mem::take(owed))));
        }
        (credits, failure)
    }
}
