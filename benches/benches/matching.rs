//! What a match costs behind a queue of others, which should not depend on their number.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use railmpi_pml::matching::{ANY, Posted, Selector, Unexpected};

fn matching(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("matching");
    for (name, source) in [("one source", 1), ("any source", ANY)] {
        for depth in [0, 16, 10_000] {
            let (message, wanted) = (Selector { source: 1, tag: depth }, Selector { source, tag: depth });
            let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
            for tag in 0..depth {
                posted.push(Selector { tag, ..wanted }, tag);
                unexpected.push(Selector { tag, ..message }, tag);
            }
            group.bench_function(BenchmarkId::new(format!("posted, {name}"), depth), |timer| {
                timer.iter(|| {
                    posted.push(black_box(wanted), depth);
                    posted.take(black_box(message)).unwrap()
                })
            });
            group.bench_function(BenchmarkId::new(format!("unexpected, {name}"), depth), |timer| {
                timer.iter(|| {
                    unexpected.push(black_box(message), depth);
                    unexpected.take(black_box(wanted)).unwrap()
                })
            });
        }
    }
}

criterion_group!(benches, matching);
criterion_main!(benches);
