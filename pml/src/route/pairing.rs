//! Which of our rails are connected to which of a peer's ports, and the warning when an adapter goes unused.

use std::cmp::Reverse;

use railmpi_btl_api::{Caps, Error, FAR_SLOWER, Features, Process, host};

use crate::lane::{LaneId, is_near};
use crate::modex::{Modex, Reach};
use crate::{Engine, PeerId};

/// Whether a rail is an adapter's. Only those know their speed, and are worth a word when they go unused.
fn is_adapter(caps: &Caps) -> bool {
    caps.features.contains(Features::PUT) && !is_near(caps)
}

/// Sets of pairs of a rail and a port of the peer, of which the first that connects is used. Pairs that are far slower
/// than the best come last, even if only they share a subnet.
fn choices(mine: &Modex, theirs: &Modex, plugin: &str, ranks_by_speed: bool) -> Vec<Vec<(usize, usize)>> {
    let on_demand = mine.pairs_on_demand(theirs, plugin).into_iter().map(|pair| vec![pair]);
    let all: Vec<_> = [mine.pairs(theirs, plugin, Reach::Subnet)]
        .into_iter()
        .chain(on_demand)
        .chain([mine.pairs(theirs, plugin, Reach::Routed)])
        .collect();
    let speed = |&(rail, port): &(usize, usize)| mine.ports[rail].bandwidth_mbs.min(theirs.ports[port].bandwidth_mbs);
    let best = all.iter().flatten().map(speed).max().filter(|_| ranks_by_speed).unwrap_or(0);
    let split = |pairs: Vec<_>| pairs.into_iter().partition(|pair| speed(pair).saturating_mul(FAR_SLOWER) >= best);
    let (fast, slow): (Vec<Vec<_>>, Vec<_>) = all.into_iter().map(split).unzip();
    fast.into_iter().chain(slow).filter(|pairs| !pairs.is_empty()).collect()
}

impl Engine {
    /// Opens a lane on each paired rail of the best plugin that has any. Each comes with the peer's port.
    pub(super) fn connect(&mut self, process: Process, theirs: &Modex) -> Result<Vec<(LaneId, usize)>, String> {
        let (mine, peer) = (self.modex(), self.peer(process));
        let describe = |caps: &Caps| (Reverse(caps.priority), caps.plugin, is_adapter(caps));
        let mut plugins: Vec<_> = self.rails.iter().map(|rail| describe(rail.btl.caps())).collect();
        plugins.sort_unstable();
        let (mut refusals, mut tried, mut unused_adapter) = (Vec::<(&str, String)>::new(), Vec::new(), None);
        for (_, plugin, has_adapter) in plugins {
            if tried.contains(&plugin) {
                continue;
            }
            tried.push(plugin);
            for pairs in choices(&mine, theirs, plugin, has_adapter) {
                let mut lanes = Vec::new();
                for (rail, port) in pairs {
                    if self.is_lost(peer, rail) {
                        continue;
                    }
                    match self.rails[rail].btl.connect(process, &theirs.ports[port].address) {
                        Ok(endpoint) => lanes.push((self.lane_for(rail, endpoint, peer), port)),
                        Err(cause) => refusals.push((plugin, format!("{}: {cause}", mine.ports[rail].name))),
                    }
                }
                if lanes.is_empty() {
                    continue;
                }
                // Equal ports take turns at the small messages of a host's ranks.
                let turn = (self.identity.me.rank as usize + process.rank as usize) % lanes.len();
                lanes.rotate_left(if has_adapter { turn } else { 0 });
                let refusal = refusals.into_iter().find(|(better, _)| *better != plugin).map(|(_, refusal)| refusal);
                if let Some(reason) = refusal.or_else(|| Some(why_unpaired(&mine, theirs, unused_adapter?)))
                    && (unused_adapter.is_none() || self.is_first_to_warn_of_detour())
                {
                    self.warn_once(&format!("{process} on {} is reached by {plugin} instead of {reason}", theirs.host));
                }
                return Ok(lanes);
            }
            unused_adapter = unused_adapter.or(has_adapter.then_some(plugin));
        }
        let advice = "choose transports with --mca btl, and interfaces with --mca btl_tcp_if_include";
        if refusals.is_empty() {
            let (here, there) = (mine.port_names(None), theirs.port_names(None));
            return Err(format!("no common transport and subnet (here: {here}; there: {there}); {advice}"));
        }
        let tried: Vec<_> = refusals.into_iter().map(|(_, refusal)| refusal).collect();
        Err(format!("tried {}; {advice}", tried.join("; ")))
    }

    /// The lane to one port of a peer, on the rail that is paired with it, whether or not its messages go that way.
    pub(crate) fn lane_to_port(&mut self, peer: PeerId, port: usize) -> Result<LaneId, Error> {
        let unreachable = || Error::new("no rail leads to its adapter");
        let (rail, endpoint) = match self.state.routes.to_ports.get(&(peer, port)) {
            Some(&known) => known,
            None => {
                // A bond must be there before its paths are used.
                self.primary_lane(peer)?;
                let (mine, theirs, process) = (self.modex(), self.modex_of(peer)?, self.process(peer));
                let there = theirs.ports.get(port).ok_or_else(unreachable)?;
                let mut pairs = choices(&mine, &theirs, &there.plugin, false).into_iter().flatten();
                let (rail, _) =
                    pairs.find(|&(rail, other)| other == port && !self.is_lost(peer, rail)).ok_or_else(unreachable)?;
                let endpoint = self.rails[rail].btl.connect(process, &there.address)?;
                self.lane_for(rail, endpoint, peer);
                *self.state.routes.to_ports.entry((peer, port)).or_insert((rail, endpoint))
            }
        };
        self.lane_at(rail, endpoint).filter(|lane| self.state.lanes[*lane].peer == peer).ok_or_else(unreachable)
    }

    /// The lane on one rail to a peer that has only one port of that plugin.
    pub(crate) fn lane_on_rail(&mut self, peer: PeerId, rail: usize) -> Result<LaneId, Error> {
        let (theirs, process, btl) = (self.modex_of(peer)?, self.process(peer), &mut self.rails[rail].btl);
        let port = theirs.ports.iter().find(|port| port.plugin == btl.caps().plugin);
        let endpoint = btl.connect(process, &port.ok_or_else(|| Error::new("it has no such port"))?.address)?;
        Ok(self.lane_for(rail, endpoint, peer))
    }

    /// All ranks of a host would say the same.
    fn is_first_to_warn_of_detour(&mut self) -> bool {
        !std::mem::replace(&mut self.state.routes.has_detour, true)
            && host::is_first_to_claim(self.identity.me.job, &format!("a detour from {}", self.identity.host))
    }
}

fn why_unpaired(mine: &Modex, theirs: &Modex, plugin: &str) -> String {
    let (here, there) = (mine.port_names(Some(plugin)), theirs.port_names(Some(plugin)));
    format!(
        "{plugin}, which has no subnet in common with it (here: {here}; there: {there}); `railmpi info` shows each \
         host's ports, and `--mca btl ^{plugin}` does without them silently"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::modex::Port;

    const ROUTED: u128 = 100;

    /// Each port is a subnet, gigabits, and whether it is open.
    fn modex(ports: &[(u128, u32, bool)]) -> Modex {
        let port = |&(subnet, gigabits, is_open): &(u128, u32, bool)| Port {
            plugin: "net".into(),
            name: String::new(),
            subnet,
            routed: subnet >= ROUTED,
            bandwidth_mbs: gigabits * 125,
            delivers_puts: false,
            on_demand: !is_open,
            address: Vec::new(),
        };
        Modex {
            host: String::new(),
            pml: String::new(),
            ports: ports.iter().map(port).collect(),
            has_x87: true,
            reads_notes: false,
        }
    }

    #[test]
    fn a_far_slower_pair_is_only_a_spare_even_if_the_fast_one_is_routed() {
        let [first, second] = [1, 2].map(|rack| modex(&[(ROUTED, 25, true), (ROUTED + rack, 200, true)]));
        assert_eq!(choices(&first, &first, "net", true), [[(1, 1)], [(0, 0)]]);
        assert_eq!(choices(&first, &second, "net", true), [[(1, 1)], [(0, 0)]]);
        assert_eq!(choices(&first, &first, "net", false), [[(0, 0), (1, 1)]]);
    }

    #[test]
    fn a_port_on_demand_calls_one_that_is_open_and_is_never_called() {
        let [first, second] = [0, 1].map(|half| modex(&[0, 1, 2, 3].map(|rail| (rail, 400, rail / 2 == half))));
        assert_eq!(choices(&first, &first, "net", true), [[(0, 0), (1, 1)]]);
        assert_eq!(choices(&first, &second, "net", true), [[(2, 2)], [(3, 3)]]);
    }
}
