//! What a process hears above the engine: the active messages of a window, the name of a port, and the root of another group.

#![no_main]

use std::io::Write;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use railmpi_fuzz::Guarded;
use railmpi_mpi::{Buffer, Class, Comm, Info, Mpi, Options, Rank, SendMode, Window};

const WINDOW: usize = 8192;

#[derive(Debug, arbitrary::Arbitrary)]
enum Input<'a> {
    /// Each message comes with the length of its data.
    Messages {
        dynamic: bool,
        messages: Vec<(u16, &'a [u8])>,
    },
    PortName(&'a str),
    OtherRoot {
        records: Vec<&'a [u8]>,
        tail: &'a [u8],
    },
}

fn serve(world: &Comm, dynamic: bool, messages: &[(u16, &[u8])]) {
    static DATA: [u8; 1 << 16] = [1; 1 << 16];
    let (mpi, hints, mut memory) = (world.mpi(), Info::default(), Guarded::new(WINDOW));
    // SAFETY: the window is freed before the memory goes.
    let buffer = unsafe { memory.buffer() };
    let window = if dynamic { Window::dynamic(world, &hints) } else { Window::create(world, &buffer, 1, &hints) };
    let window = window.unwrap();
    if dynamic {
        window.attach(&buffer).unwrap();
    }
    let mut sends = Vec::new();
    // A peer may ask for as much time and memory as it likes.
    let modest = |message| Window::bytes_named_by(message).is_none_or(|bytes| bytes < 1 << 18);
    for (len, message) in messages.iter().filter(|(_, message)| modest(message)) {
        for (bytes, tag) in [*message, &DATA[..usize::from(*len)]].into_iter().zip(Window::TAGS) {
            // SAFETY: a send only reads, and ends below.
            let bytes = unsafe { Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len()) };
            sends.push(window.comm().start_send(bytes, Rank(0), tag, SendMode::Standard).unwrap());
        }
    }
    (0..8 * sends.len()).for_each(|_| mpi.progress());
    for send in sends {
        send.cancel(mpi);
        send.wait(mpi, "the fuzz target");
    }
    window.free().unwrap();
}

fn call_port(world: &Comm, name: &str) {
    // With a TCP port in it, the call would go to any host.
    if name.split(':').nth(3).is_none_or(|port| !matches!(port.parse::<u16>(), Ok(1..))) {
        let refusal = world.connect(&|| Ok(name.into()), &Info::default(), Rank(0)).err();
        assert_eq!(refusal.map(|error| error.class()), Some(Class::Port));
    }
}

fn join(world: &Comm, records: &[&[u8]], tail: &[u8]) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let framed = records.iter().flat_map(|record| [&(record.len() as u32).to_le_bytes(), *record].concat());
    theirs.write_all(&framed.chain(tail.iter().copied()).collect::<Vec<_>>()).unwrap();
    theirs.shutdown(Shutdown::Write).unwrap();
    if let Ok(joined) = world.join(ours.as_fd()) {
        assert!(joined.is_inter() && joined.peer_count() > 0);
    }
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let mpi = Mpi::start(Options::from_environment(Vec::new()).unwrap()).unwrap();
    let world: Arc<Comm> = Comm::world(&mpi);
    match input {
        Input::Messages { dynamic, messages } => serve(&world, dynamic, &messages),
        Input::PortName(name) => call_port(&world, name),
        Input::OtherRoot { records, tail } => join(&world, &records, tail),
    }
    mpi.shut_down().unwrap();
});
