//! Addresses, handshakes and frames of shared memory, verbs and libfabric, and the window that orders datagrams.

#![no_main]

use std::time::{Duration, Instant};

use railmpi_btl_ofi::wire::{self, Kind, Preamble};
use railmpi_btl_verbs::wire::{self as verbs, Address, Footer, Handshake, Hello};
use railmpi_datagram::Window;

const TOKEN: u64 = 7;

#[derive(Debug, arbitrary::Arbitrary)]
enum Step<'a> {
    SharedMemory(&'a [u8]),
    Verbs(&'a [u8]),
    Libfabric(&'a [u8]),
    Push,
    Transmit { after_ms: u8 },
    Consume,
}

fn verbs(bytes: &[u8]) {
    if let Some(address) = Address::parse(bytes) {
        assert_eq!(bytemuck::bytes_of(&address), bytes);
    }
    if let Some((preamble, _, body)) = verbs::Preamble::parse(bytes, TOKEN) {
        assert_eq!([bytemuck::bytes_of(&preamble), body].concat(), bytes);
        assert!(verbs::Preamble::parse(bytes, TOKEN + 1).is_none());
        assert!(Hello::parse(body).is_none_or(|hello| Address::parse(bytemuck::bytes_of(&hello.address)).is_some()));
        assert!(Handshake::parse(body).is_none_or(|handshake| handshake.senders_end.queue_pair < 1 << 24));
    }
    if let Some((_, _, body)) = Footer::parse(bytes) {
        assert!(body.start <= body.end && body.end + size_of::<Footer>() == bytes.len());
    }
}

fn libfabric(bytes: &[u8]) -> Option<(Preamble, &[u8])> {
    let (preamble, body) = Preamble::parse(bytes)?;
    assert_eq!([&preamble.to_bytes(), body].concat(), bytes);
    let written = [
        wire::Address::parse(body).map(wire::Address::to_bytes),
        wire::parse_frame(body).map(|(head, rest)| [&wire::frame_head(head), rest].concat()),
        wire::parse_put(body).map(|(remote, rest)| [&wire::put_head(remote), rest].concat()),
    ];
    assert!(written.iter().flatten().all(|written| written == body));
    assert!(!wire::holds_frames(preamble.kind, body) || wire::next_frame(preamble.kind, body).is_some());
    Some((preamble, body))
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step<'_>>| {
    let (mut window, mut now, mut pushed) = (Window::default(), Instant::now(), 0u32);
    for step in steps {
        match step {
            Step::SharedMemory(bytes) => {
                assert!(railmpi_btl_sm::fuzzing::rewrite_address(bytes).is_none_or(|written| written == bytes));
            }
            Step::Verbs(bytes) => verbs(bytes),
            Step::Libfabric(bytes) => {
                if let Some((preamble, body)) = libfabric(bytes) {
                    window.receive(now, preamble.kind, preamble.numbers, body);
                }
            }
            Step::Push if window.room() > 0 => {
                window.push(Kind::Frame, &[&pushed.to_ne_bytes()]);
                pushed += 1;
            }
            Step::Push => {}
            Step::Transmit { after_ms } => {
                now += Duration::from_millis(after_ms.into());
                // Whatever the peer has claimed, a number only ever goes out with its own bytes.
                if let Some((Kind::Frame, numbers, body)) = window.transmit(now, Duration::from_millis(5)) {
                    assert_eq!(body, numbers.sequence.to_ne_bytes());
                }
            }
            Step::Consume => assert_eq!(window.has_next(), window.consume().is_some()),
        }
    }
});
