//! Carries the ranks' output to ours in whole lines, and our input to one rank.

use std::fmt::Arguments;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions};

/// How long the start of a line waits for its end. After that it is taken for a prompt.
const PATIENCE: Duration = Duration::from_millis(100);
const LONGEST_LINE: usize = 1 << 20;

/// Prints a message of our own.
pub fn say(message: Arguments<'_>) {
    _ = write_all(rustix::stdio::stderr(), format!("mpiexec: {message}\n").as_bytes());
}

fn write_all(fd: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(len) => bytes = &bytes[len..],
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Our end and the rank's end of a pipe.
pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))
}

/// The same for a terminal, on which the C library writes each line at once. It falls back to a pipe.
pub fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let open = || -> Result<_, Errno> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = pty::openpt(flags)?;
        pty::unlockpt(&ours)?;
        let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
        let mut settings = termios::tcgetattr(&theirs)?;
        settings.make_raw();
        termios::tcsetattr(&theirs, OptionalActions::Now, &settings)?;
        Ok((ours, theirs))
    };
    open().or_else(|_| pipe())
}

/// Our input, for a rank. Ranks are not in a terminal's foreground group, so a thread reads one for them.
pub fn input() -> io::Result<Stdio> {
    if !io::stdin().is_terminal() {
        return Ok(Stdio::inherit());
    }
    let (reader, mut writer) = io::pipe()?;
    std::thread::Builder::new().spawn(move || {
        let mut buffer = [0; 4096];
        loop {
            match io::stdin().read(&mut buffer) {
                Ok(len @ 1..) if writer.write_all(&buffer[..len]).is_ok() => {}
                Ok(_) => return,
                // We are in the background, and nothing announces a return to the foreground.
                Err(_) => std::thread::sleep(Duration::from_millis(200)),
            }
        }
    })?;
    Ok(reader.into())
}

/// One rank's standard output or error.
pub struct Stream {
    pub source: OwnedFd,
    sink: BorrowedFd<'static>,
    tag: String,
    unfinished: Vec<u8>,
    mid_line: bool,
    /// When the unfinished line is written anyway.
    pub due: Option<Instant>,
}

#[derive(PartialEq, Eq)]
pub enum Flow {
    More,
    Empty,
    Ended,
}

impl Stream {
    pub fn new(source: OwnedFd, sink: BorrowedFd<'static>, tag: String) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&source, true)?;
        Ok(Self { source, sink, tag, unfinished: Vec::new(), mid_line: false, due: None })
    }

    /// Reads once. An error is the sink's.
    pub fn forward(&mut self) -> Result<Flow, Errno> {
        let mut buffer = [0; 16 << 10];
        let fresh = match rustix::io::read(&self.source, &mut buffer) {
            Ok(len @ 1..) => &buffer[..len],
            Err(Errno::AGAIN | Errno::INTR) => return Ok(Flow::Empty),
            _ => return self.flush().map(|()| Flow::Ended),
        };
        let (lines, rest) = fresh.split_at(fresh.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
        self.unfinished.extend(lines);
        if !lines.is_empty() || self.unfinished.len() > LONGEST_LINE {
            self.flush()?;
        }
        self.unfinished.extend(rest);
        self.due = self.due.or((!rest.is_empty()).then(|| Instant::now() + PATIENCE));
        Ok(Flow::More)
    }

    pub fn flush(&mut self) -> Result<(), Errno> {
        let mut text = Vec::new();
        for line in self.unfinished.split_inclusive(|byte| *byte == b'\n') {
            text.extend(if self.mid_line { "" } else { &self.tag }.as_bytes());
            text.extend(line);
            self.mid_line = !line.ends_with(b"\n");
        }
        self.unfinished.clear();
        self.due = None;
        write_all(self.sink, &text)
    }
}
