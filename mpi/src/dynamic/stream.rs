//! The socket between two leaders. It carries records, each after its length, and is never waited on directly.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use crate::driver::Rouser;
use crate::{Class, Error, Mpi, Result, bail, ensure};

/// The longest record that is believed.
const MAX_RECORD: usize = 1 << 30;
const LENGTH: usize = size_of::<u32>();

pub(super) struct Stream {
    socket: OwnedFd,
    /// As much of the next record as has come.
    partial: Vec<u8>,
}

fn lost(cause: impl std::fmt::Display) -> Error {
    Error::new(Class::Port, format_args!("the connection to the other group's root has ended: {cause}"))
}

impl Stream {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, partial: Vec::new() }
    }

    /// The next record of at most `most` bytes, if all of it has come. Nothing beyond it is read.
    pub fn try_receive(&mut self, most: usize) -> Result<Option<Vec<u8>>> {
        loop {
            let len = self.partial.first_chunk().map(|bytes| u32::from_le_bytes(*bytes) as usize);
            ensure!(len <= Some(most), Port, "the other end of the connection is not railmpi");
            let missing = LENGTH + len.unwrap_or(0) - self.partial.len();
            if missing == 0 {
                return Ok(Some(std::mem::take(&mut self.partial).split_off(LENGTH)));
            }
            let mut chunk = [0; 4096];
            match rustix::net::recv(&self.socket, &mut chunk[..missing.min(4096)], RecvFlags::DONTWAIT) {
                Ok((0, _)) => bail!(Port, "the other group's root has closed the connection, or its port"),
                Ok((count, _)) => self.partial.extend_from_slice(&chunk[..count]),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                Err(cause) => return Err(lost(cause)),
            }
        }
    }

    /// Sends a record, and receives one at the same time if `answered`.
    fn converse(&mut self, mpi: &Mpi, call: &'static str, record: &[u8], answered: bool) -> Result<Vec<u8>> {
        let whole = [&(record.len() as u32).to_le_bytes(), record].concat();
        let (mut unsent, mut answer) = (whole.as_slice(), (!answered).then(Vec::new));
        let mut step = || {
            if !unsent.is_empty() {
                match rustix::net::send(&self.socket, unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                    Ok(count) => unsent = &unsent[count..],
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    Err(cause) => return Err(lost(cause)),
                }
            }
            if answer.is_none() {
                answer = self.try_receive(MAX_RECORD)?;
            }
            Ok(answer.take_if(|_| unsent.is_empty()))
        };
        mpi.wait_for(call, Rouser::Clock, || step().transpose())
    }

    pub fn send(&mut self, mpi: &Mpi, call: &'static str, record: &[u8]) -> Result<()> {
        self.converse(mpi, call, record, false).map(drop)
    }

    pub fn trade(&mut self, mpi: &Mpi, call: &'static str, record: &[u8]) -> Result<Vec<u8>> {
        self.converse(mpi, call, record, true)
    }
}
