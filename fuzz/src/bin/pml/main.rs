//! An engine with sends and receives under way, whose peers publish any modex and send any frames.

#![no_main]

mod script;

use std::sync::{Arc, Mutex};

use railmpi_btl_api::{Endpoint, Error, Event, Features, Header, Process, Settings};
use railmpi_fuzz::Guarded;
use railmpi_pml::{
    ANY, Caller, ContextId, Directory, Engine, Envelope, Identity, Mode, Modex, PARAMS, PeerId, Selector, Started,
};
use script::{Script, ScriptedRail};

const PEERS: u32 = 2;

#[derive(Debug, arbitrary::Arbitrary)]
struct Input<'a> {
    features: u8,
    protocol: u8,
    two_rails: bool,
    steps: Vec<Step<'a>>,
    /// That of the second peer. The first has one like ours.
    modex: &'a [u8],
}

#[derive(Debug, arbitrary::Arbitrary)]
enum Step<'a> {
    Frame { rail: bool, peer: bool, kind: u8, number: Word, id: Word, words: Vec<Word>, tail: &'a [u8] },
    Send { peer: bool, len: u16, synchronous: bool },
    Receive { len: u16 },
    Cancel(u8),
    Down { rail: bool, peer: bool },
}

#[derive(Debug, arbitrary::Arbitrary)]
enum Word {
    Small(u16),
    Any(u64),
    /// One that the engine has sent, counted from the last. Ids cannot be guessed.
    Heard(u8),
}

impl Word {
    fn value(&self, heard: &[u64]) -> u64 {
        match *self {
            Self::Small(word) => word.into(),
            Self::Any(word) => word,
            Self::Heard(back) => heard.iter().rev().nth(back.into()).copied().unwrap_or(0),
        }
    }
}

struct Modexes(Arc<Mutex<Vec<Vec<u8>>>>);

impl Directory for Modexes {
    fn modex(&mut self, rank: u32) -> Result<Vec<u8>, Error> {
        Ok(self.0.lock().unwrap()[rank as usize].clone())
    }
}

fn engine(input: &Input<'_>, scripts: &[Arc<Mutex<Script>>]) -> Engine {
    let (mut settings, modexes) = (Settings::default(), Arc::default());
    let protocol = ["auto", "copy", "uncached", "put", "get", "split"][usize::from(input.protocol) % 6];
    for (name, value) in [("pml_rendezvous_protocol", protocol), ("pml_eager_allowance", "100")] {
        settings.set(PARAMS.iter().find(|param| param.name == name).unwrap(), value).unwrap();
    }
    let me = Process { job: 1, rank: 0 };
    let identity = Identity { me, job_size: PEERS + 1, host: "here".into(), numa_node: None, warn: |_| {} };
    let mut engine = Engine::new(identity, &settings, Box::new(Modexes(Arc::clone(&modexes))));
    for script in scripts {
        engine.add_rail(Box::new(ScriptedRail::new(script, Features::from_bits_truncate(input.features.into()))));
    }
    let ours = engine.modex().to_bytes();
    if let Ok(modex) = Modex::parse(input.modex) {
        assert_eq!(Modex::parse(&modex.to_bytes()).unwrap().to_bytes(), modex.to_bytes());
    }
    *modexes.lock().unwrap() = vec![ours.clone(), ours, input.modex.to_vec()];
    engine
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let scripts: Vec<Arc<Mutex<Script>>> = (0..=u8::from(input.two_rails)).map(|_| Arc::default()).collect();
    let script = |rail: bool| scripts[usize::from(rail) % scripts.len()].lock().unwrap();
    let (mut memories, mut requests) = (Vec::new(), Vec::new());
    let mut engine = engine(&input, &scripts);
    let context = engine.open_context(ContextId(0));
    let mut buffer = |len: u16| {
        // SAFETY: the engine is dropped before the memory.
        unsafe { memories.push_mut(Guarded::new(usize::from(len) % 5000)).buffer() }
    };
    for step in &input.steps {
        match *step {
            Step::Frame { rail, peer, kind, ref number, ref id, ref words, tail } => {
                let heard = [!rail, rail].map(|rail| script(rail).heard.clone()).concat();
                let head = Header(u64::from(kind) | number.value(&heard) << 8, id.value(&heard));
                let body = words.iter().flat_map(|word| word.value(&heard).to_ne_bytes()).chain(tail.iter().copied());
                script(rail).deliver(Endpoint(peer.into()), head, body.collect());
            }
            Step::Send { peer, len, synchronous } => {
                let (to, envelope) =
                    (PeerId(1 + u32::from(peer)), Envelope { context: ContextId(0), source: 0, tag: 0 });
                let started =
                    engine.send(context, to, envelope, buffer(len), Mode { synchronous, caller: Caller::Waits });
                if let Ok(Started::Pending(id)) = started {
                    requests.push(id);
                }
            }
            Step::Receive { len } => {
                requests.push(engine.recv(context, Selector { source: ANY, tag: ANY }, || buffer(len)))
            }
            Step::Cancel(which) => requests.get(usize::from(which)).into_iter().for_each(|id| engine.cancel(*id)),
            Step::Down { rail, peer } => {
                let endpoint = Endpoint(peer.into());
                script(rail).report(endpoint, Event::Down(endpoint, Error::new("the script says so")));
            }
        }
        assert!((0..10_000).any(|_| !engine.progress()), "the engine never comes to rest");
        requests.retain(|id| engine.collect(*id).is_none());
    }
    engine.close();
});
