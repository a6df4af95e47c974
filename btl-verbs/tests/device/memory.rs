//! Registered memory on a device: the cache, the memlock limit, and child processes.

use std::process::Command;

use memmap2::{MmapMut, UncheckedAdvice};
use railmpi_btl_api::registration::statistics;
use railmpi_btl_api::{Access, Error, Posted, Region, Token, Transfer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::pair::{Pair, Side, open_all, process, turn};

const LEN: usize = 256 << 10;

fn register(side: &mut Side, memory: &mut [u8]) -> Result<Region, Error> {
    // SAFETY: the tests end each registration before its memory goes.
    unsafe { side.rail.rdma().unwrap().register(memory.as_mut_ptr(), memory.len(), Access::ReadWrite) }
}

/// Has the first side read the second's memory, as the device sees it.
fn read(pair: &mut Pair, source: &mut [u8], copy: &mut [u8]) {
    let [reader, owner] = &mut pair.0;
    let regions = [register(reader, copy).unwrap(), register(owner, source).unwrap()];
    let (local, region, remote, before) = (copy.as_mut_ptr(), regions[0], regions[1].remote, reader.completed);
    let transfer = Transfer { peer: reader.to, local, region, remote, len: copy.len(), token: Token(0) };
    // SAFETY: the bytes are registered, and borrowed until the completion.
    pair.until(30, |[reader, _]| unsafe { reader.rail.rdma().unwrap().get(transfer) } == Posted::Started);
    pair.until(30, |[reader, _]| reader.completed > before);
    pair.0.iter_mut().zip(regions).for_each(|(side, region)| side.rail.rdma().unwrap().deregister(region));
}

#[test]
fn the_cache_gives_the_new_bytes_after_a_remap_and_stays_under_its_limit() {
    let _turn = turn();
    let mut pair =
        Pair::new([&[("mpi_leave_pinned", "0")], &[("mpi_leave_pinned", "1"), ("mpi_leave_pinned_limit", "1M")]]);
    let (mut copy, mut retained, hits) = (vec![0; LEN], Vec::new(), statistics().hits);
    for round in 0..12 {
        let mut source = MmapMut::map_anon(LEN).unwrap();
        for value in [1 + round, 101 + round] {
            // SAFETY: nothing refers to the memory.
            unsafe { source.unchecked_advise(UncheckedAdvice::DontNeed) }.unwrap();
            source.fill(value);
            for _ in 0..2 {
                read(&mut pair, &mut source, &mut copy);
                assert!(copy == *source, "stale bytes in round {round}");
            }
            assert!(statistics().pinned_bytes <= 1 << 20);
        }
        // The others are unmapped, and their address is used again.
        retained.extend((round % 2 == 1).then_some(source));
    }
    assert_eq!(statistics().hits - hits, 24);
}

#[test]
fn a_low_memlock_limit_is_named_with_its_ulimit() {
    let _turn = turn();
    let mut pair = Pair::new([&[]; 2]);
    let (limit, rights) = (getrlimit(Resource::Memlock), capabilities(None).unwrap());
    let mut fewer = rights;
    fewer.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, fewer)
        .and(setrlimit(Resource::Memlock, Rlimit { current: Some(64 << 10), ..limit }))
        .unwrap();
    let errors = [register(&mut pair.0[0], &mut vec![0; LEN]).err(), open_all(process(0), &[]).err()];
    setrlimit(Resource::Memlock, limit).and(set_capabilities(None, rights)).unwrap();
    for error in errors.map(|error| error.unwrap().to_string()) {
        assert!(error.contains("64 KiB") && error.contains("ulimit -l"), "{error}");
    }
}

#[test]
fn children_disturb_neither_connections_nor_registered_memory() {
    let _turn = turn();
    let mut pair = Pair::new([&[("mpi_leave_pinned", "1"), ("use_eager_rdma", "on")]; 2]);
    let (mut source, mut copy) = (vec![1; LEN], vec![0; LEN]);
    pair.stream(50);
    read(&mut pair, &mut source, &mut copy);
    // SAFETY: the child ends without unwinding, and the C library's allocator is safe to use after a fork.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: as above. The alarm ends a child that hangs.
        unsafe {
            libc::alarm(20);
            drop(pair);
            libc::sleep(1);
            libc::_exit(0);
        }
    }
    // Were the pages shared with the child, this write would move the parent off those that the device knows.
    source.fill(2);
    let mut status = -1;
    // SAFETY: the child is ours.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert!(status == 0 && Command::new("true").status().unwrap().success());
    read(&mut pair, &mut source, &mut copy);
    assert!(copy == source);
    pair.stream(100);
}
