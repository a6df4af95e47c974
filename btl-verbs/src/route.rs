//! Whether a port can reach another, as far as that is known before a packet is sent.

use std::io;
use std::net::IpAddr;

use railmpi_btl_api::Error;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

use crate::plan::Port;
use crate::wire::Address;

/// The length of a netlink header with an `rtmsg`.
const HEADERS: usize = 28;

/// Reads a peer's address, unless `port` cannot talk to it.
pub fn check(port: &Port, address: &[u8]) -> Result<Address, Error> {
    let address = Address::parse(address).ok_or_else(|| Error::new("its verbs address is malformed"))?;
    let (here, there) = (port.caps.max_frame, address.max_frame as usize);
    if here != there {
        return Err(Error::new(format!("btl_verbs_eager_limit is {here} here and {there} there; make them equal")));
    }
    let (from, to) = (port.path.here.ip(), address.location.ip());
    if port.path.here.fabric != address.location.fabric || from.is_ipv4() != to.is_ipv4() {
        return Err(Error::new("its port is of another kind; choose like ports with btl_verbs_if_include"));
    }
    let is_foreign = port.gid.is_routable() && port.gid.net.is_some_and(|net| !net.contains(&to));
    if let Some(interface) = port.gid.interface.as_ref().filter(|_| is_foreign && port.checks_routes)
        && !leaves_by(interface, from, to).map_err(|cause| Error::os(format_args!("find the route to {to}"), cause))?
    {
        return Err(Error::new(format!(
            "no route to {to} leads through {interface}; add one, or set btl_verbs_routed if packets get there anyway"
        )));
    }
    Ok(address)
}

/// Asks the kernel as `ip route get TO from FROM` does, so that rules by source count.
fn leaves_by(interface: &str, from: IpAddr, to: IpAddr) -> io::Result<bool> {
    let (family, bits) = if to.is_ipv4() { (libc::AF_INET, 32) } else { (libc::AF_INET6, 128) };
    let mut request = vec![0; HEADERS];
    request[16..19].copy_from_slice(&[family as u8, bits, bits]);
    for (kind, address) in [(libc::RTA_DST, to), (libc::RTA_SRC, from)] {
        request.extend([4 + u16::from(bits / 8), kind].map(u16::to_ne_bytes).as_flattened());
        match address {
            IpAddr::V4(address) => request.extend(address.octets()),
            IpAddr::V6(address) => request.extend(address.octets()),
        }
    }
    let len = request.len() as u32;
    request[..4].copy_from_slice(&len.to_ne_bytes());
    request[4..8]
        .copy_from_slice([libc::RTM_GETROUTE, libc::NLM_F_REQUEST as u16].map(u16::to_ne_bytes).as_flattened());

    let (kernel, mut reply) =
        (socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?, [0; 1024]);
    send(&kernel, &request, SendFlags::empty())?;
    let (len, _) = recv(&kernel, &mut reply, RecvFlags::empty())?;
    let index = rustix::net::netdevice::name_to_index(&kernel, interface)?;
    let wanted = [[8, libc::RTA_OIF].map(u16::to_ne_bytes).as_flattened(), &index.to_ne_bytes()].concat();
    // With no route the reply is an error, which has no such attribute.
    let mut attributes = &reply[HEADERS.min(len)..len];
    while let Some(len) = attributes.first_chunk().map(|len| usize::from(u16::from_ne_bytes(*len)).max(4)) {
        if attributes.starts_with(&wanted) {
            return Ok(true);
        }
        attributes = attributes.get(len.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_names_the_interface_of_a_route() {
        let [from, near, far] = ["127.0.0.1", "127.0.0.2", "203.0.113.1"].map(|address| address.parse().unwrap());
        assert!(leaves_by("lo", from, near).unwrap() && !leaves_by("lo", from, far).unwrap());
    }
}
