//! A client's connection to a PMI-1 server.
//!
//! One request is outstanding at a time, except that the end of a barrier may arrive before any reply.

use std::fmt::Write;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use railmpi_btl_api::Error;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, recv, recvmsg, send};

use super::{Command, OTHER_HOSTS_KEY, job_id};
use crate::inherited::has_unread_bytes;
use crate::pmi::{MAX_MESSAGE, Message, escape, unescape};

/// Other launchers read lines into buffers of this size.
const FOREIGN_LINE: usize = 1024;
/// The bytes in one piece of a value, so that its line stays under that size.
const PIECE: usize = 360;
pub(super) const PARENT_PORT_KEY: &str = "parent-port";

pub(super) struct Channel {
    fd: OwnedFd,
    input: Vec<u8>,
    in_barrier: bool,
    /// Whether the server is our `mpiexec`, which takes long lines and escaped arguments.
    pub ours: bool,
    /// Whether it may have other hosts than ours.
    pub other_hosts: bool,
    pub last_spawned: Option<u64>,
}

/// The keys and words that hold a value. Each word begins with `+`, or with `.` if it is the last.
fn pieces<'a>(key: &'a str, value: &'a [u8]) -> impl Iterator<Item = (String, String)> + 'a {
    let last = value.len() / PIECE;
    (0..=last).map(move |index| {
        let piece = &value[index * PIECE..value.len().min((index + 1) * PIECE)];
        (format!("{key}-{index}"), format!("{}{}", if index == last { '.' } else { '+' }, hex::encode(piece)))
    })
}

fn refusal(attempt: &str, reply: &Message) -> Error {
    let cause = unescape(reply.get("msg").or(reply.get("rc")).unwrap_or("no cause given"));
    Error::new(format!("the launcher could not {attempt}: {}", cause.display()))
}

impl Channel {
    pub fn new(fd: OwnedFd) -> Self {
        Self { fd, input: Vec::new(), in_barrier: false, ours: false, other_hosts: true, last_spawned: None }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub fn init(&mut self) -> Result<(), Error> {
        let reply = self.demand("cmd=init pmi_version=1 pmi_subversion=1\n", "speak PMI-1")?;
        self.ours = reply.get("railmpi").or(reply.get(OTHER_HOSTS_KEY)).is_some();
        self.other_hosts = reply.get(OTHER_HOSTS_KEY) != Some("0");
        Ok(())
    }

    fn wait(&self, flags: PollFlags) {
        _ = poll(&mut [PollFd::new(&self.fd, flags)], None);
    }

    fn send(&mut self, request: &str) -> Result<(), Error> {
        let mut rest = request.as_bytes();
        while !rest.is_empty() {
            match retry_on_intr(|| send(&self.fd, rest, SendFlags::NOSIGNAL)) {
                Ok(sent) => rest = &rest[sent..],
                Err(Errno::AGAIN) => self.wait(PollFlags::OUT),
                Err(error) => return Err(Error::os("write to the launcher", error)),
            }
        }
        Ok(())
    }

    fn receive(&mut self, flags: RecvFlags) -> Result<Option<Message>, Error> {
        let mut buffer = [0; 2048];
        loop {
            if let Some(message) = Message::take(&mut self.input) {
                if message.command() == "barrier_out" {
                    if !message.succeeded() {
                        return Err(refusal("gather all ranks", &message));
                    }
                    self.in_barrier = false;
                }
                return Ok(Some(message));
            }
            match retry_on_intr(|| recv(&self.fd, &mut buffer, flags)) {
                Ok((0, _)) => return Err(Error::new("the launcher has closed its connection; see its messages")),
                Ok(_) if self.input.len() > MAX_MESSAGE => return Err(Error::new("the launcher sent an endless line")),
                Ok((len, _)) => self.input.extend(&buffer[..len]),
                Err(Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(Error::os("read from the launcher", error)),
            }
        }
    }

    pub fn reply(&mut self) -> Result<Message, Error> {
        loop {
            match self.receive(RecvFlags::empty())? {
                Some(message) if message.command() != "barrier_out" => return Ok(message),
                Some(_) => {}
                None => self.wait(PollFlags::IN),
            }
        }
    }

    pub fn ask(&mut self, request: &str) -> Result<Message, Error> {
        if !self.ours && request.lines().any(|line| line.len() >= FOREIGN_LINE) {
            return Err(Error::new(format!("this launcher takes no request of {FOREIGN_LINE} bytes or more")));
        }
        // Slurm takes all that one read gives it for one request, so it must have read `barrier_in` first.
        while !self.ours && self.in_barrier && has_unread_bytes(self.fd.as_fd()) {
            std::thread::sleep(std::time::Duration::from_micros(50));
        }
        self.send(request)?;
        self.reply()
    }

    /// Asks, and takes a refusal for an error. `attempt` completes "could not ...".
    pub fn demand(&mut self, request: &str, attempt: &str) -> Result<Message, Error> {
        let reply = self.ask(request)?;
        if reply.succeeded() { Ok(reply) } else { Err(refusal(attempt, &reply)) }
    }

    /// Asks our `mpiexec` for its obituaries, whose socket comes with the reply.
    pub fn watch(&mut self) -> Result<UnixStream, Error> {
        self.send("cmd=watch\n")?;
        self.wait(PollFlags::IN);
        let (mut space, mut first) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let read = || recvmsg(&self.fd, &mut [IoSliceMut::new(&mut first)], &mut control, RecvFlags::CMSG_CLOEXEC);
        retry_on_intr(read).map_err(|error| Error::os("read from the launcher", error))?;
        self.input.extend(first);
        let reply = self.reply()?;
        let socket = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        socket.map(UnixStream::from).ok_or_else(|| refusal("tell of ranks that die", &reply))
    }

    pub fn enter_barrier(&mut self) -> Result<(), Error> {
        self.in_barrier = true;
        self.send("cmd=barrier_in\n")
    }

    pub fn barrier_done(&mut self) -> Result<bool, Error> {
        while self.in_barrier && self.receive(RecvFlags::DONTWAIT)?.is_some() {}
        Ok(!self.in_barrier)
    }

    pub fn put(&mut self, space: &str, key: &str, value: &[u8]) -> Result<(), Error> {
        for (key, word) in pieces(key, value) {
            self.demand(&format!("cmd=put kvsname={space} key={key} value={word}\n"), "store a value")?;
        }
        Ok(())
    }

    pub fn get_word(&mut self, space: &str, key: &str) -> Result<Option<String>, Error> {
        let reply = self.ask(&format!("cmd=get kvsname={space} key={key}\n"))?;
        Ok(reply.get("value").filter(|_| reply.succeeded()).map(String::from))
    }

    pub fn get(&mut self, space: &str, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let (mut value, mut index) = (Vec::new(), 0);
        while let Some(word) = self.get_word(space, &format!("{key}-{index}"))? {
            let piece = word.strip_prefix(['+', '.']).and_then(|digits| hex::decode(digits).ok());
            value.extend(piece.ok_or_else(|| Error::new(format!("the launcher's value of {key} is damaged")))?);
            if word.starts_with('.') {
                return Ok(Some(value));
            }
            index += 1;
        }
        Ok(None)
    }

    pub fn spawn(&mut self, commands: &[Command], parent_port: &str) -> Result<(), Error> {
        let text = |text: &std::ffi::OsStr| match text.to_str() {
            _ if self.ours => Ok(escape(text)),
            Some(plain) if !plain.contains('\n') => Ok(plain.to_owned()),
            _ => Err(Error::new(format!("this launcher cannot pass on the argument {text:?}"))),
        };
        let preput: Vec<_> = pieces(PARENT_PORT_KEY, parent_port.as_bytes()).collect();
        let here = std::env::current_dir().unwrap_or_default();
        let mut request = String::new();
        for (number, command) in (1..).zip(commands) {
            let (count, program, total) = (command.count, text(&command.program)?, commands.len());
            _ = write!(request, "mcmd=spawn\nnprocs={count}\nexecname={program}\n");
            _ = write!(request, "totspawns={total}\nspawnssofar={number}\n");
            for (index, arg) in (1..).zip(&command.args) {
                _ = writeln!(request, "arg{index}={}", text(arg)?);
            }
            _ = write!(request, "argcnt={}\npreput_num={}\n", command.args.len(), preput.len());
            for (index, (key, word)) in preput.iter().enumerate() {
                _ = write!(request, "preput_key_{index}={key}\npreput_val_{index}={word}\n");
            }
            // Relative paths mean what they mean to the caller, which may have changed its directory.
            let wdir = command.hint("wdir").map_or(here.clone(), |wdir| here.join(wdir));
            let mut info = vec![("wdir", wdir.into_os_string())];
            info.extend(["path", "host"].into_iter().filter_map(|key| Some((key, command.hint(key)?.into()))));
            info.extend(self.ours.then(|| ("caller_dir", here.clone().into())));
            _ = writeln!(request, "info_num={}", info.len());
            for (index, (key, value)) in info.iter().enumerate() {
                _ = write!(request, "info_key_{index}={key}\ninfo_val_{index}={}\n", text(value)?);
            }
            request += "endcmd\n";
        }
        self.last_spawned = self.demand(&request, "spawn")?.get("kvsname").map(|name| job_id(name.as_bytes()));
        Ok(())
    }

    pub fn publish_name(&mut self, service: &str, port: &str) -> Result<(), Error> {
        let request = format!("cmd=publish_name service={} port={}\n", escape(service), escape(port));
        self.demand(&request, &format!("publish the name {service}")).map(drop)
    }

    pub fn lookup_name(&mut self, service: &str) -> Result<Option<String>, Error> {
        let reply = self.ask(&format!("cmd=lookup_name service={}\n", escape(service)))?;
        Ok(reply.get("port").filter(|_| reply.succeeded()).and_then(|port| unescape(port).into_string().ok()))
    }

    pub fn unpublish_name(&mut self, service: &str) -> Result<bool, Error> {
        Ok(self.ask(&format!("cmd=unpublish_name service={}\n", escape(service)))?.succeeded())
    }

    pub fn finalize(&mut self) -> Result<(), Error> {
        self.ask("cmd=finalize\n").map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_barrier_that_has_failed_is_an_error() {
        let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
        let mut channel = Channel::new(near.into());
        channel.enter_barrier().unwrap();
        far.write_all(b"cmd=barrier_out rc=-1\n").unwrap();
        assert!(channel.barrier_done().unwrap_err().to_string().contains("could not gather all ranks"));
    }
}
