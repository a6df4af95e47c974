//! Once its tables have grown, an engine that sends over shared memory allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::{Arc, Mutex};

use railmpi_btl_api::{Error, Process, Scope, Settings, Setup};
use railmpi_datatype::Buffer;
use railmpi_pml::{
    Context, ContextId, Directory, Engine, Envelope, Identity, Mode, Outcome, PARAMS, PeerId, Selector, Started,
};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: all requests go to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Clone, Default)]
struct Modexes(Arc<Mutex<Vec<Vec<u8>>>>);

impl Directory for Modexes {
    fn modex(&mut self, rank: u32) -> Result<Vec<u8>, Error> {
        Ok(self.0.lock().unwrap()[rank as usize].clone())
    }
}

fn pair(protocol: &str) -> [(Engine, Context); 2] {
    let (modexes, mut settings) = (Modexes::default(), Settings::default());
    settings.set(PARAMS.iter().find(|param| param.name == "pml_rendezvous_protocol").unwrap(), protocol).unwrap();
    [0, 1].map(|rank| {
        let me = Process { job: 1, rank };
        let identity = Identity { me, job_size: 2, host: "here".into(), numa_node: None, warn: |_| {} };
        let mut engine = Engine::new(identity, &settings, Box::new(modexes.clone()));
        engine.add_rail((railmpi_btl_sm::PLUGIN.open)(&Setup::new(me, &settings, Scope::Host)).unwrap().remove(0));
        modexes.0.lock().unwrap().push(engine.modex().to_bytes());
        let context = engine.open_context(ContextId(0));
        (engine, context)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum First {
    Receive,
    Message,
}

fn assert_allocates_nothing(protocol: &str, len: usize, first: First) {
    let [(mut sender, from), (mut receiver, to)] = pair(protocol);
    let (mut data, mut into, wanted) = (vec![7; len], vec![0; len], Selector { source: 0, tag: 0 });
    let mut exchange = || {
        // SAFETY: both vectors outlive the requests, which end within this call.
        let [data, into] = [&mut data, &mut into].map(|bytes| unsafe { Buffer::bytes(bytes.as_mut_ptr(), len) });
        let early = (first == First::Receive).then(|| receiver.recv(to, wanted, || into.clone()));
        let started =
            sender.send(from, PeerId(1), Envelope { context: ContextId(0), source: 0, tag: 0 }, data, Mode::BLOCKING);
        receiver.progress();
        let receive = early.unwrap_or_else(|| receiver.recv(to, wanted, || into));
        assert!((0..1000).any(|_| !(sender.progress() | receiver.progress())), "the engines never come to rest");
        assert_eq!(receiver.collect(receive).unwrap().outcome, Outcome::Done);
        if let Started::Pending(send) = started.unwrap() {
            assert_eq!(sender.collect(send).unwrap().outcome, Outcome::Done);
        }
    };
    // Long enough for the few credit frames to earn a ring of their own.
    (0..3000).for_each(|_| exchange());
    let before = ALLOCATIONS.get();
    (0..2000).for_each(|_| exchange());
    assert_eq!(ALLOCATIONS.get() - before, 0, "{len} bytes by {protocol}");
    assert_eq!(data, into);
}

#[test]
fn eager_messages_allocate_nothing() {
    [0, 8, 4000].into_iter().for_each(|len| assert_allocates_nothing("auto", len, First::Receive));
}

#[test]
fn unexpected_messages_allocate_nothing() {
    [0, 8, 4000, 70_000].into_iter().for_each(|len| assert_allocates_nothing("auto", len, First::Message));
}

#[test]
fn rendezvous_allocates_nothing() {
    for protocol in ["auto", "copy", "uncached", "put", "get", "split"] {
        assert_allocates_nothing(protocol, 70_000, First::Receive);
    }
}
