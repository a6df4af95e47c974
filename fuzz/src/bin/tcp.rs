//! A TCP rail on loopback, whose caller sends any greeting and then any bytes.

#![no_main]

use std::cell::RefCell;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use railmpi_btl_api::{Access, Btl, Event, Header, Pace, Process, Scope, Settings, Setup};
use railmpi_btl_tcp::PLUGIN;
use railmpi_btl_tcp::wire::{Address, Greeting};
use railmpi_fuzz::Guarded;

const WRITABLE: usize = 100;

#[derive(Debug, arbitrary::Arbitrary)]
struct Input<'a> {
    /// Places in a good greeting, and the bits to flip there.
    damage: Vec<(u8, u8)>,
    writes: Vec<Piece<'a>>,
    address: &'a [u8],
}

#[derive(Debug, arbitrary::Arbitrary)]
enum Piece<'a> {
    Bytes(&'a [u8]),
    Halves(u8, u8),
    /// The key of registered memory, which cannot be guessed.
    Key,
    Poll,
}

fn open(rank: u32) -> Box<dyn Btl> {
    let (mut settings, me) = (Settings::default(), Process { job: 1, rank });
    let interfaces = PLUGIN.params.iter().find(|param| param.name == "btl_tcp_if_include").unwrap();
    settings.set(interfaces, "127.0.0.0/8").unwrap();
    (PLUGIN.open)(&Setup::new(me, &settings, Scope::Host)).unwrap().remove(0)
}

/// What a real caller says to a rail, overheard by giving it the address with another port.
fn good_greeting(rail: &dyn Btl) -> [u8; Greeting::LEN] {
    let (listener, mut address) = (TcpListener::bind("127.0.0.1:0").unwrap(), rail.address().to_vec());
    address[16..18].copy_from_slice(&listener.local_addr().unwrap().port().to_le_bytes());
    assert_eq!(Address::parse(&address).unwrap().socket, listener.local_addr().unwrap());
    let (mut caller, mut greeting) = (open(1), [0; Greeting::LEN]);
    let to = caller.connect(Process { job: 1, rank: 0 }, &address).unwrap();
    _ = caller.send(to, Header::default(), &[], Pace::Now);
    let (mut stream, limit) = (listener.accept().unwrap().0, Instant::now() + Duration::from_millis(200));
    while Instant::now() < limit {
        caller.poll();
    }
    stream.read_exact(&mut greeting).unwrap();
    greeting
}

thread_local! {
    static RAIL: RefCell<(Box<dyn Btl>, [u8; Greeting::LEN])> = {
        let rail = open(0);
        let greeting = good_greeting(&*rail);
        RefCell::new((rail, greeting))
    };
}

fn call(rail: &mut dyn Btl, mut greeting: [u8; Greeting::LEN], writes: &[Piece<'_>], damage: &[(u8, u8)]) {
    let (Address { socket, token, .. }, mut memory) = (Address::parse(rail.address()).unwrap(), Guarded::new(WRITABLE));
    damage.iter().for_each(|(at, bits)| greeting[usize::from(*at) % Greeting::LEN] ^= bits);
    let shows_token = Greeting::parse(&greeting).is_ok_and(|greeting| greeting.token == token);
    // SAFETY: the registration ends before the memory does.
    let region = unsafe { rail.rdma().unwrap().register(memory.base(), WRITABLE, Access::ReadWrite) }.unwrap();
    let mut stream = TcpStream::connect(socket).unwrap();
    stream.set_nodelay(true).unwrap();
    // A reset leaves no port waiting, of which a run would soon have none.
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    let (mut unsent, mut accepted, max_frame) = (greeting.to_vec(), None, rail.caps().max_frame);
    let mut poll = |rail: &mut dyn Btl| {
        for _ in 0..3 {
            while let Some(event) = rail.poll() {
                match event {
                    Event::Accepted(endpoint, _) => accepted = Some(endpoint),
                    Event::Frame(frame) => assert!(accepted == Some(frame.from) && frame.body.len() <= max_frame),
                    _ => {}
                }
            }
        }
    };
    for piece in writes.iter().chain([&Piece::Poll]) {
        match piece {
            Piece::Bytes(bytes) => unsent.extend(*bytes),
            Piece::Halves(low, high) => unsent.extend([*low, 0, 0, 0, *high, 0, 0, 0]),
            Piece::Key => unsent.extend(region.remote.key.to_le_bytes()),
            Piece::Poll => {
                _ = stream.write_all(&std::mem::take(&mut unsent));
                poll(rail);
            }
        }
    }
    drop(stream);
    poll(rail);
    assert!(shows_token || accepted.is_none(), "a stranger was let in");
    accepted.into_iter().for_each(|endpoint| rail.close(endpoint));
    rail.rdma().unwrap().deregister(region);
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    // It is only read, since a call would go to any host.
    std::hint::black_box(Address::parse(input.address));
    RAIL.with_borrow_mut(|(rail, greeting)| call(&mut **rail, *greeting, &input.writes, &input.damage));
});
