//! The standard input of the one rank that gets any.

use std::io::{self, ErrorKind, IsTerminal, PipeWriter, Read, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;

use crate::mpiexec::poller::{Poller, Source};

/// Reads our own input, and gives nothing at its end.
pub fn read_ours() -> Vec<u8> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match io::stdin().read(&mut buffer) {
            Ok(len) => return buffer[..len].into(),
            // We are in the background, and nothing announces a return to the foreground.
            Err(error) if io::stdin().is_terminal() || error.kind() == ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(200))
            }
            Err(_) => return Vec::new(),
        }
    }
}

/// Our input, for a rank of this host. Ranks are not in a terminal's foreground group, so a thread reads one for them.
pub fn our_own() -> io::Result<Stdio> {
    if !io::stdin().is_terminal() {
        return Ok(Stdio::inherit());
    }
    let (reader, mut writer) = io::pipe()?;
    let pieces = std::iter::repeat_with(read_ours).take_while(|bytes| !bytes.is_empty());
    std::thread::Builder::new().spawn(move || { pieces }.try_for_each(|bytes| writer.write_all(&bytes)))?;
    Ok(reader.into())
}

/// The pipe to a rank on another host than that of `mpiexec`. It holds one piece at a time.
pub struct Input {
    pipe: Option<PipeWriter>,
    unwritten: Vec<u8>,
    poller: Poller,
}

impl Input {
    pub fn new(poller: &Poller) -> Result<(Self, Stdio)> {
        let (reader, pipe) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        poller.watch_changes(&pipe, Source::Input, 0)?;
        Ok((Self { pipe: Some(pipe), unwritten: Vec::new(), poller: poller.clone() }, reader.into()))
    }

    pub fn take(&mut self, bytes: &[u8]) {
        self.unwritten.extend(bytes);
        if bytes.is_empty() {
            self.close();
        }
    }

    fn close(&mut self) {
        self.pipe.take().into_iter().for_each(|pipe| self.poller.unwatch(pipe));
    }

    /// Writes what it can, and says whether the piece has thereby gone.
    pub fn feed(&mut self) -> bool {
        while let Some(pipe) = self.pipe.as_mut().filter(|_| !self.unwritten.is_empty()) {
            match pipe.write(&self.unwritten) {
                Ok(len) if len == self.unwritten.len() => {
                    self.unwritten.clear();
                    return true;
                }
                Ok(len) => drop(self.unwritten.drain(..len)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.close(),
            }
        }
        false
    }
}
