//! Acts on the manager's news: the device's events, and the ticks at which idle connections are probed.

use railmpi_rdma_core_sys as sys;

use super::Rail;
use crate::diagnosis;
use crate::hardware::Incident;
use crate::manager::News;

/// The most connections that are probed in one interval.
const MOST_PROBES: usize = 128;

impl Rail {
    #[cold]
    pub(super) fn read_news(&mut self) {
        self.datagrams.warm();
        for news in self.manager.take_news() {
            match news {
                News::Incident(incident) => self.on_incident(incident),
                News::Dialer(event) => self.on_dialer_event(event),
                News::Tick => self.on_tick(),
            }
        }
    }

    fn on_incident(&mut self, incident: Incident) {
        match incident {
            Incident::Port(port, sys::IBV_EVENT_PORT_ACTIVE) if port == self.port.path.port => self.omen = None,
            // A link that comes back before the retries run out costs nothing, so this alone is no failure.
            Incident::Port(port, event) if port == self.port.path.port => {
                self.omen = self.omen.or(diagnosis::port_event(event));
            }
            // On iWARP a peer that closes its end raises this too, ahead of its last frames.
            Incident::QueuePair(number, cause) if !self.port.is_iwarp() => {
                if let Some(&id) = self.by_queue_pair.get(&number) {
                    self.fail(id, &format_args!("{cause}: the peer has probably addressed memory that was freed"));
                }
            }
            Incident::Fatal(cause) => {
                self.fail_all(&format_args!("{cause}: the device has failed; see the kernel's log"))
            }
            _ => {}
        }
    }

    /// Tests the path of each idle connection now and then, since a rank that only receives would never learn of its
    /// death.
    fn on_tick(&mut self) {
        self.ticks = self.ticks.wrapping_add(1);
        self.destroy_halted();
        self.manager.want_ticks(!self.by_queue_pair.is_empty() || !self.halted.is_empty());
        let (ticks, interval) =
            (self.ticks, self.policy.probe_ticks as usize * self.by_queue_pair.len().div_ceil(MOST_PROBES));
        for id in self.connected_peers().into_iter().filter(|id| (id + ticks as usize).is_multiple_of(interval)) {
            if self.connection(id).is_some_and(|it| it.awaits_no_completion() && ticks.wrapping_sub(it.used) > 1) {
                self.probe(id);
            }
        }
    }

    pub(super) fn connected_peers(&self) -> Vec<usize> {
        self.by_queue_pair.values().copied().collect()
    }
}
