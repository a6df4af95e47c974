//! The board: an unnamed file with one slot of text for each rank.
//!
//! A slot may be read while it is written. That is harmless, since only what two readings agree on is believed.

use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::FdFlags;

use super::{Envelope, Wait, WaitKind, WaitState};
use crate::launcher::{Job, job_id};
use crate::pmi::{escape, unescape};
use crate::variables::{AGENT, BOARD_FD, JOB, parsed};

const NAME: &str = "railmpi-board";
const SLOT: usize = 4096;
const SEALS: SealFlags = SealFlags::GROW.union(SealFlags::SHRINK).union(SealFlags::SEAL);
const KINDS: [WaitKind; 3] = [WaitKind::Receive, WaitKind::Send, WaitKind::Collective];

/// What is known of one rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// It is not asleep in an MPI call.
    Outside,
    /// It is asleep. The number changes whenever it has run in between.
    Blocked(u64, WaitState),
    /// It has exited.
    Exited,
}

impl Status {
    /// What a rank's slot says.
    pub fn from_slot(slot: &str) -> Self {
        decode(slot).unwrap_or(Self::Outside)
    }

    /// The same, with the [site](crate::site) after the name of the call.
    pub fn with_site(slot: &str) -> Self {
        let mut status = Self::from_slot(slot);
        if let (Self::Blocked(_, state), Some((_, site))) = (&mut status, slot.split_once("\nsite ")) {
            _ = write!(state.call, " at {}", unescape(site).to_string_lossy());
        }
        status
    }
}

/// The reading side, which the agent of the ranks' host owns.
pub struct Board(File);

impl Board {
    /// A board for `size` ranks. It takes no memory until they write.
    pub fn new(size: u32) -> io::Result<Self> {
        let file = File::from(memfd_create(NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(u64::from(size) * SLOT as u64)?;
        fcntl_add_seals(&file, SEALS)?;
        Ok(Self(file))
    }

    /// What `rank` has last written, in the form that [`Status::from_slot`] reads.
    pub fn slot(&self, rank: u32) -> String {
        let mut slot = [0; SLOT];
        let read = self.0.read_exact_at(&mut slot, u64::from(rank) * SLOT as u64).ok();
        read.and_then(|()| std::ffi::CStr::from_bytes_until_nul(&slot).ok()?.to_str().ok()).unwrap_or_default().into()
    }
}

impl AsFd for Board {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A rank's slot on the board.
pub struct Reporter {
    file: File,
    offset: u64,
    sleeps: u64,
    /// What the slot holds, or nothing while the rank runs.
    written: String,
}

impl Reporter {
    /// The slot of this process, if our `mpiexec` started its job.
    pub fn open(job: &Job) -> Option<Self> {
        parsed::<String>(JOB).filter(|name| job_id(name.as_bytes()) == job.me.job)?;
        let raw: RawFd = parsed(BOARD_FD)?;
        let inherited = crate::inherited::sealed(raw, SEALS).map(|fd| fd.try_clone_to_owned().map(|copy| (fd, copy)));
        let is_board =
            |file: &File| file.metadata().is_ok_and(|board| board.len() == u64::from(job.size) * SLOT as u64);
        let file = match inherited.and_then(Result::ok).map(|(fd, copy)| (fd, File::from(copy))) {
            Some((fd, file)) if is_board(&file) => rustix::io::fcntl_setfd(fd, FdFlags::CLOEXEC).ok().map(|()| file)?,
            // A wrapper has closed it, but the agent has it under the same number.
            _ => {
                let agent = parsed::<String>(AGENT)?.split('-').next()?.parse::<u32>().ok()?;
                let path = format!("/proc/{agent}/fd/{raw}");
                std::fs::read_link(&path).ok().filter(|target| target.to_string_lossy().contains(NAME))?;
                File::options().write(true).open(path).ok().filter(is_board)?
            }
        };
        Some(Self { file, offset: u64::from(job.me.rank) * SLOT as u64, sleeps: 0, written: String::new() })
    }

    /// Says what this rank is about to sleep for. Saying the same again costs no system call.
    pub fn blocked(&mut self, state: &WaitState) {
        let mut text = encode(self.sleeps, state);
        let site = crate::site::current().map(|site| format!("\nsite {}\0", escape(&site)));
        if let Some(site) = site.filter(|site| text.len() + site.len() <= SLOT) {
            text.pop();
            text += &site;
        }
        if text != self.written {
            _ = self.file.write_all_at(text.as_bytes(), self.offset);
            self.written = text;
        }
    }

    /// Says that the wait has ended or advanced. A wake-up that achieved nothing must not call this.
    pub fn running(&mut self) {
        if !self.written.is_empty() {
            _ = self.file.write_all_at(&[0], self.offset);
            self.written.clear();
            self.sleeps += 1;
        }
    }
}

fn encode(sleeps: u64, state: &WaitState) -> String {
    let name = |text: &str| escape(&text[..text.floor_char_boundary(64)]);
    let mut text = format!("{sleeps} {}", name(&state.call));
    for wait in &state.waits {
        if text.len() > SLOT / 2 {
            // What is left out might be ended by anyone.
            _ = write!(text, "\nwait 0 - - {}", name("other communicators"));
            break;
        }
        let [peer, tag] = [wait.peer.map(i64::from), wait.tag.map(i64::from)];
        let [peer, tag] = [peer, tag].map(|number| number.map_or("-".into(), |number| number.to_string()));
        _ = write!(text, "\nwait {} {peer} {tag} {}", wait.kind as usize, name(&wait.comm));
    }
    for Envelope { source, tag, comm, bytes } in state.near_misses().take(4) {
        _ = write!(text, "\nmessage {source} {tag} {bytes} {}", name(comm));
    }
    text + "\0"
}

fn decode(slot: &str) -> Option<Status> {
    let name = |word| unescape(word).to_string_lossy().into_owned();
    let mut lines = slot.lines();
    let (sleeps, call) = lines.next()?.split_once(' ')?;
    let mut state = WaitState { call: name(call), ..WaitState::default() };
    for line in lines {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["wait", kind, peer, tag, comm] => {
                let kind = *KINDS.get(kind.parse::<usize>().ok()?)?;
                state.waits.push(Wait { kind, peer: peer.parse().ok(), tag: tag.parse().ok(), comm: name(comm) });
            }
            ["message", source, tag, bytes, comm] => {
                let (source, tag, bytes) = (source.parse().ok()?, tag.parse().ok()?, bytes.parse().ok()?);
                state.unmatched.push(Envelope { source, tag, comm: name(comm), bytes });
            }
            ["site", _] => {}
            _ => return None,
        }
    }
    Some(Status::Blocked(sleeps.parse().ok()?, state))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_state_fits_its_slot_and_a_small_one_is_kept_whole() {
        let comm = " ".repeat(64);
        let wait = Wait { kind: WaitKind::Receive, peer: None, tag: Some(i32::MAX), comm: comm.clone() };
        let unmatched = vec![Envelope { source: u32::MAX, tag: i32::MIN, comm, bytes: u64::MAX }; 4];
        let mut state = WaitState { call: "MPI_Recv".into(), waits: vec![wait.clone()], unmatched };
        assert_eq!(decode(encode(3, &state).trim_end_matches('\0')), Some(Status::Blocked(3, state.clone())));
        state.waits = vec![wait; 1000];
        assert!(encode(u64::MAX, &state).len() <= SLOT);
    }
}
