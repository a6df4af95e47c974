//! Passing descriptors over abstract Unix sockets, for ranks that cannot see each other in `/proc`.
//!
//! Each process has one datagram socket. A request shows the cookie of the process that it calls, and only processes
//! of the same user are heard. Datagrams leave no connection behind for a stranger to hold open.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use railmpi_btl_api::Error;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer};
use rustix::net::{SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use crate::address::Address;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Datagram {
    cookie: u64,
    /// Zero, or the socket of a process that refuses a request. It does not say who it is, since that shows its cookie.
    refused_by: u64,
    sender: Address,
}

pub enum Letter {
    /// This process wants our descriptors.
    Request(Address),
    /// This process's segment and doorbell.
    Reply(Address, OwnedFd, OwnedFd),
    /// This process has replied, and we have no room for its descriptors.
    Overflow(Address),
    /// The process with this socket has another cookie than the one that we showed.
    Refusal(u64),
}

pub struct Handover {
    socket: OwnedFd,
    me: Address,
}

fn name_of(address: &Address) -> SocketAddrUnix {
    SocketAddrUnix::new_abstract_name(format!("railmpi-{:016x}", address.socket).as_bytes()).expect("the name is short")
}

impl Handover {
    pub fn open(me: Address) -> Result<Self, Error> {
        let open = || -> rustix::io::Result<OwnedFd> {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
            net::sockopt::set_socket_passcred(&socket, true)?;
            net::bind(&socket, &name_of(&me))?;
            Ok(socket)
        };
        Ok(Self { socket: open().map_err(|cause| Error::os("open a Unix socket", cause))?, me })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Sends a request, or with `descriptors` a reply. Either may be lost, so the requester repeats its request.
    pub fn send(&self, to: &Address, descriptors: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        self.post(to, Datagram { cookie: to.ticket().cookie(), refused_by: 0, sender: self.me }, descriptors)
    }

    fn post(&self, to: &Address, datagram: Datagram, descriptors: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let data = [IoSlice::new(bytemuck::bytes_of(&datagram))];
        match net::sendmsg_addr(&self.socket, &name_of(to), &data, &mut control, SendFlags::NOSIGNAL) {
            Ok(_) | Err(Errno::AGAIN) => Ok(()),
            Err(cause) => Err(cause),
        }
    }

    /// The next letter from a process that has the right to write one.
    pub fn receive(&self) -> Option<Letter> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2), ScmCredentials(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut datagram: Datagram = bytemuck::Zeroable::zeroed();
        let mut data = [IoSliceMut::new(bytemuck::bytes_of_mut(&mut datagram))];
        let received = net::recvmsg(&self.socket, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
        let (mut same_user, mut descriptors) = (false, Vec::new());
        for message in control.drain() {
            match message {
                RecvAncillaryMessage::ScmCredentials(sender) => same_user = sender.uid == rustix::process::getuid(),
                RecvAncillaryMessage::ScmRights(passed) => descriptors.extend(passed),
                _ => {}
            }
        }
        if !same_user || received.bytes != size_of::<Datagram>() {
            return None;
        }
        let Datagram { cookie, refused_by, sender } = datagram;
        if refused_by != 0 {
            return (cookie == self.me.ticket().cookie()).then_some(Letter::Refusal(refused_by));
        }
        if cookie != self.me.ticket().cookie() {
            let refusal = Datagram { cookie: sender.ticket().cookie(), refused_by: self.me.socket, sender };
            _ = self.post(&sender, refusal, &[]);
            return None;
        }
        Some(match <[OwnedFd; 2]>::try_from(descriptors) {
            Ok([segment, doorbell]) => Letter::Reply(sender, segment, doorbell),
            Err(_) if received.flags.contains(net::ReturnFlags::CTRUNC) => Letter::Overflow(sender),
            Err(_) => Letter::Request(sender),
        })
    }
}
