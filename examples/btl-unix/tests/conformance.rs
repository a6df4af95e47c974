//! The rail against the rules of the contract, and under a whole job.

use railmpi_btl_api::{Btl, Process, Scope, Settings, Setup, conformance_tests};

fn open(me: Process) -> Box<dyn Btl> {
    (btl_unix::PLUGIN.open)(&Setup::new(me, &Settings::default(), Scope::Host)).unwrap().remove(0)
}

conformance_tests!(open);

#[test]
fn it_carries_a_job() {
    railmpi::Builder::new().plugin(btl_unix::PLUGIN).param("btl", "self,unix").test(3, |world| {
        let parts = world.all_gather_vecs(&vec![world.rank(); 200_000])?;
        assert_eq!(parts, [0, 1, 2].map(|rank| vec![rank; 200_000]));
        assert!(world.rails_used().contains(&"unix:datagram".into()));
        Ok(())
    });
}
