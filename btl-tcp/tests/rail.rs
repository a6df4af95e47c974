//! The TCP rail on loopback: the conformance suite, and what it does with strangers.

use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Access, Btl, Event, Header, Pace, Posted, Process, Remote, Scope, Sent, Settings, Setup};
use railmpi_btl_api::{Token, Transfer, conformance_tests};
use railmpi_btl_tcp::{PLUGIN, wire::Address};

const A: Process = Process { job: 1, rank: 0 };
const B: Process = Process { job: 1, rank: 1 };

fn open(me: Process, subnet: &str) -> Box<dyn Btl> {
    let mut settings = Settings::default();
    settings.set(PLUGIN.params.iter().find(|param| param.name == "btl_tcp_if_include").unwrap(), subnet).unwrap();
    (PLUGIN.open)(&Setup::new(me, &settings, Scope::Host)).unwrap().remove(0)
}

mod ipv4 {
    super::conformance_tests!(|me| super::open(me, ""));
}

mod ipv6 {
    super::conformance_tests!(|me| super::open(me, "::1/128"));
}

/// Polls both rails until `pick` takes an event of the second.
fn await_event<T>(a: &mut dyn Btl, b: &mut dyn Btl, pick: impl Fn(Event<'_>) -> Option<T>) -> T {
    let limit = Instant::now() + Duration::from_secs(30);
    loop {
        assert!(Instant::now() < limit, "the event did not come");
        a.poll();
        if let Some(picked) = b.poll().and_then(&pick) {
            return picked;
        }
    }
}

#[test]
fn idle_and_garbage_connections_do_not_keep_a_peer_out() {
    let (mut a, mut b) = (open(A, ""), open(B, ""));
    let port = Address::parse(b.address()).unwrap().socket;
    let mut strangers = Vec::new();
    for number in 0..500 {
        strangers.push(TcpStream::connect(port).unwrap());
        strangers[number].write_all(&[0x55; 64][..number % 3 * 20]).unwrap();
        assert!(b.poll().is_none());
    }
    let to = a.connect(B, b.address()).unwrap();
    assert_eq!(a.send(to, Header(1, 2), b"hello", Pace::Now), Sent::Held);
    let body =
        await_event(
            &mut *a,
            &mut *b,
            |event| if let Event::Frame(frame) = event { Some(frame.body.to_vec()) } else { None },
        );
    assert_eq!(body, b"hello");
}

#[test]
fn our_own_address_on_another_host_is_refused_at_once() {
    let (mut a, b) = (open(A, ""), open(B, ""));
    let mut address = b.address().to_vec();
    address[24] ^= 1;
    assert!(a.connect(B, &address).unwrap_err().to_string().contains("this host has that address too"));
}

#[test]
fn a_put_past_its_region_writes_nothing_and_ends_the_connection() {
    let (mut a, mut b) = (open(A, ""), open(B, ""));
    let (mut source, mut target) = ([1; 16], [0; 32]);
    // SAFETY: both arrays outlive every use of the rails.
    unsafe {
        let region = b.rdma().unwrap().register(target.as_mut_ptr(), 16, Access::ReadWrite).unwrap();
        let (peer, remote) = (a.connect(B, b.address()).unwrap(), Remote { address: 1, ..region.remote });
        let transfer = Transfer { peer, local: source.as_mut_ptr(), region, remote, len: 16, token: Token(0) };
        assert_eq!(a.rdma().unwrap().put(transfer, None), Posted::Started);
    }
    let error =
        await_event(&mut *a, &mut *b, |event| if let Event::Down(_, error) = event { Some(error) } else { None });
    assert!(error.to_string().contains("outside registered memory") && target == [0; 32], "{error}");
}

#[test]
fn a_busy_peer_neither_starves_another_nor_loses_its_wake_up() {
    let (mut a, mut b, mut c) = (open(A, ""), open(B, ""), open(Process { job: 1, rank: 2 }, ""));
    let (from_a, from_c) = (a.connect(B, b.address()).unwrap(), c.connect(B, b.address()).unwrap());
    let mut exchange = |b: &mut dyn Btl| {
        assert_ne!(a.send(from_a, Header(0, 0), &[], Pace::Now), Sent::Full);
        await_event(&mut *a, b, |event| if let Event::Frame(frame) = event { Some(frame.head.0) } else { None })
    };
    assert!((0..200).all(|_| exchange(&mut *b) == 0));
    assert_eq!(c.send(from_c, Header(7, 0), &[], Pace::Now), Sent::Held);
    assert!((0..2000).any(|_| c.poll().is_none() && exchange(&mut *b) == 7));
    assert!((0..200).all(|_| exchange(&mut *b) == 0));
    while b.poll().is_some() || b.arm(Instant::now()) == railmpi_btl_api::Sleep::Busy {}
    assert_eq!(a.send(from_a, Header(0, 0), &[], Pace::Now), Sent::Done);
    let (doorbell, limit) = (b.doorbell().unwrap(), rustix::event::Timespec { tv_sec: 30, tv_nsec: 0 });
    let mut waited = [rustix::event::PollFd::new(&doorbell, rustix::event::PollFlags::IN)];
    assert_eq!(rustix::event::poll(&mut waited, Some(&limit)), Ok(1));
}
