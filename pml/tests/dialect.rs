//! A peer that cannot exchange frames with this process is refused before any is sent.

use railmpi_btl_api::{Error, Process, Settings};
use railmpi_datatype::Buffer;
use railmpi_pml::{ContextId, Directory, Engine, Envelope, Identity, Mode, PeerId};

struct Modex(Vec<u8>);

impl Directory for Modex {
    fn modex(&mut self, _: u32) -> Result<Vec<u8>, Error> {
        Ok(self.0.clone())
    }
}

fn engine(peer: Vec<u8>) -> Engine {
    let me = Process { job: 1, rank: 0 };
    let identity = Identity { me, job_size: 2, host: "here".into(), numa_node: None, warn: |_| {} };
    Engine::new(identity, &Settings::default(), Box::new(Modex(peer)))
}

#[test]
fn a_send_to_a_peer_of_another_dialect_names_the_difference() {
    for (at, difference) in ["wire version", "byte order", "word size"].into_iter().enumerate() {
        let mut modex = engine(Vec::new()).modex().to_bytes();
        modex[at] ^= 1;
        let (mut engine, envelope) = (engine(modex), Envelope { context: ContextId(0), source: 0, tag: 0 });
        let context = engine.open_context(ContextId(0));
        let refusal = engine.send(context, PeerId(1), envelope, Buffer::EMPTY, Mode::BLOCKING).err().unwrap();
        let expected = format!("rank 0 on here cannot reach rank 1: it has another {difference}");
        assert!(refusal.to_string().starts_with(&expected), "{refusal}");
    }
}
