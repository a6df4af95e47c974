//! How `railmpi status` asks an `mpiexec`: it listens on a socket that is named after that, and sends it a signal.
//!
//! So `mpiexec` listens to nothing. Only its own user can signal it, and it answers only a socket of that user.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

/// A process that does not know it ignores it.
pub const SIGNAL: i32 = libc::SIGURG;
const PATIENCE: Duration = Duration::from_secs(10);

fn address(mpiexec: u32) -> std::io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("railmpi-status-{mpiexec}"))
}

/// The process at the other end, if it is of this user or of root.
fn trusted_peer(stream: &UnixStream) -> Option<u32> {
    let peer = rustix::net::sockopt::socket_peercred(stream).ok()?;
    (peer.uid == rustix::process::geteuid() || peer.uid.is_root()).then(|| peer.pid.as_raw_pid() as u32)
}

/// Gives a report to whoever has asked. A reader that stalls holds up only a thread.
pub(super) fn answer(text: String) {
    let work = move || {
        let stream = address(std::process::id()).and_then(|address| UnixStream::connect_addr(&address));
        stream
            .into_iter()
            .filter(|stream| trusted_peer(stream).is_some())
            .for_each(|mut it| _ = it.write_all(text.as_bytes()));
    };
    _ = std::thread::Builder::new().spawn(work);
}

/// What the ranks of a job do, with marks for their source lines.
pub fn ask(mpiexec: u32) -> Result<String> {
    let listener = UnixListener::bind_addr(&address(mpiexec)?).context("somebody is asking that job already")?;
    listener.set_nonblocking(true)?;
    super::signals::send(mpiexec as i32, SIGNAL);
    let asked = Instant::now();
    while asked.elapsed() < PATIENCE {
        match listener.accept() {
            Ok((mut stream, _)) if trusted_peer(&stream) == Some(mpiexec) => {
                let mut text = String::new();
                stream.set_read_timeout(Some(PATIENCE))?;
                return Ok(stream.read_to_string(&mut text).map(|_| text)?);
            }
            _ => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    bail!("job {mpiexec} does not answer; it is ending or stopped, or is in another network namespace")
}
