//! The address handles that datagrams need: one for each port, whatever the number of ranks there.
//!
//! On RoCE the kernel takes up to a second to make one for a host that is dead. So each is made on a thread of its own,
//! and holds up no other peer.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use railmpi_adapters::bell::Bell;
use rustc_hash::FxHashMap;

use crate::hardware::{Destination, Device};
use crate::plan::Path;
use crate::survey::Fabric;
use crate::wire::Location;

const MOST_THREADS: usize = 32;
const RETRY: Duration = Duration::from_millis(20);

struct Entry {
    begun: Instant,
    outcome: Arc<OnceLock<io::Result<Destination>>>,
}

pub struct Destinations {
    device: Device,
    path: Path,
    known: FxHashMap<Location, Entry>,
    /// Rung when a handle is ready. Each thread at work holds it, and so do we and the manager.
    bell: Arc<Bell>,
}

impl Destinations {
    /// It begins with the port's own handle, so that there is always one to trade when the device has no more.
    pub fn new(device: &Device, path: &Path, bell: Arc<Bell>) -> io::Result<Self> {
        let outcome = Arc::new(Ok(Destination::new(device, path, &path.here)?).into());
        let known = FxHashMap::from_iter([(path.here, Entry { begun: Instant::now(), outcome })]);
        Ok(Self { device: device.clone(), path: *path, known, bell })
    }

    #[inline]
    pub fn get(&self, there: &Location) -> Option<&Destination> {
        self.known.get(there)?.outcome.get()?.as_ref().ok()
    }

    /// Begins to make a handle that [`Destinations::get`] lacks. `may_trade` says that no handle is in use.
    #[cold]
    pub fn request(&mut self, there: &Location, may_trade: bool) {
        match self.known.get(there).map(|entry| (entry.begun, entry.outcome.get())) {
            Some((_, None | Some(Ok(_)))) => return,
            Some((begun, Some(Err(_)))) if begun.elapsed() < RETRY => return,
            Some((_, Some(Err(cause))))
                if may_trade && matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EAGAIN)) =>
            {
                let made = self.known.iter().filter(|(location, _)| self.get(location).is_some());
                let oldest = made.min_by_key(|(_, entry)| entry.begun).map(|(location, _)| *location);
                oldest.and_then(|oldest| self.known.remove(&oldest));
            }
            _ => {}
        }
        let (device, path, there, bell) = (self.device.clone(), self.path, *there, self.bell.clone());
        let entry = Entry { begun: Instant::now(), outcome: Arc::default() };
        let outcome = entry.outcome.clone();
        let make = move || {
            outcome.get_or_init(|| Destination::new(&device, &path, &there));
            bell.ring();
        };
        if path.here.fabric == Fabric::InfiniBand as u16 {
            make();
        } else {
            let thread = std::thread::Builder::new().name("railmpi-resolve".into());
            let apart = move || {
                railmpi_btl_api::host::block_signals();
                make();
            };
            if Arc::strong_count(&self.bell) > MOST_THREADS || thread.spawn(apart).is_err() {
                return;
            }
        }
        self.known.insert(there, entry);
    }
}
