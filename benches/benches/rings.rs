//! What the shared-memory rings cost one core that both writes and reads them.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use railmpi_btl_api::{Event, Header, Pace, Process, Scope, Sent, Settings, Setup};

fn rings(criterion: &mut Criterion) {
    let [first, second] = [0, 1].map(|rank| Process { job: 1, rank });
    let open =
        |me| (railmpi_btl_sm::PLUGIN.open)(&Setup::new(me, &Settings::default(), Scope::Host)).unwrap().remove(0);
    let (mut sender, mut receiver) = (open(first), open(second));
    let to = sender.connect(second, receiver.address()).unwrap();
    receiver.connect(first, sender.address()).unwrap();
    let mut group = criterion.benchmark_group("rings");
    group.bench_function("empty poll", |timer| timer.iter(|| receiver.poll().is_none()));
    for len in [8, 256, 8192] {
        let body = vec![1; len];
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::new("send and poll", len), |timer| {
            timer.iter(|| {
                assert_eq!(sender.send(to, Header(1, 2), black_box(&body), Pace::Now), Sent::Done);
                while !matches!(black_box(receiver.poll()), Some(Event::Frame(_))) {}
            })
        });
    }
}

criterion_group!(benches, rings);
criterion_main!(benches);
