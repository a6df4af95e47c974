//! The latency of the adapter with no MPI above it.

use anyhow::Result;
use railmpi::Comm;
use railmpi_btl_verbs::{PLUGIN, baseline};

use crate::Point;

const ROUNDS: u32 = 2000;

/// What stands beside the latency of 8 bytes on verbs. Both ranks of the pair call it.
pub fn baseline_for(point: &Point, pair: &Comm) -> Result<Option<Point>> {
    if (&*point.benchmark, point.bytes) != ("latency", 8) {
        return Ok(None);
    }
    let mut on_verbs = [u8::from(point.transport.contains(PLUGIN.name))];
    pair.broadcast(&mut on_verbs, 0)?;
    if on_verbs == [0] {
        return Ok(None);
    }
    // The start of the job has given the warnings.
    let settings = railmpi_runtime::params::load(PLUGIN.params, &mut |_| ())?;
    let trade =
        |mine: &[u8]| pair.all_gather_vecs(mine).map(|mut both| both.swap_remove(1 - pair.rank())).unwrap_or_default();
    let value = baseline::ping_pong(&settings, ROUNDS, trade)?.as_secs_f64() * 1e6;
    Ok(Some(Point { transport: "raw-verbs".into(), value, ..point.clone() }))
}
