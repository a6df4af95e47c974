//! What the engine tells people: who waits for what, and how much went where.

use crate::request::Phase;
use crate::{ContextId, Engine, PeerId, Selector, Summary};

/// A number of frames or transfers, and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many.
    pub count: u64,
    /// Their payload bytes.
    pub bytes: u64,
}

impl Tally {
    #[inline(always)]
    pub(crate) fn add(&mut self, len: usize) {
        self.count += 1;
        self.bytes += len as u64;
    }
}

/// What this process has moved on one lane, by protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Messages sent with their envelope.
    pub eager: Tally,
    /// Messages that the rail has matched.
    pub tagged: Tally,
    /// Frames of larger messages.
    pub copied: Tally,
    /// Chunks written to their receiver.
    pub put: Tally,
    /// Chunks read from their sender.
    pub got: Tally,
    /// Operations on windows.
    pub one_sided: Tally,
}

impl Traffic {
    pub(crate) fn absorb(&mut self, other: &Self) {
        let sums =
            [&mut self.eager, &mut self.tagged, &mut self.copied, &mut self.put, &mut self.got, &mut self.one_sided];
        for (sum, (_, tally)) in sums.into_iter().zip(other.by_protocol()) {
            *sum = Tally { count: sum.count + tally.count, bytes: sum.bytes + tally.bytes };
        }
    }

    /// Each protocol with its name.
    pub fn by_protocol(&self) -> [(&'static str, Tally); 6] {
        [
            ("eager", self.eager),
            ("tagged", self.tagged),
            ("copy", self.copied),
            ("put", self.put),
            ("get", self.got),
            ("one-sided", self.one_sided),
        ]
    }
}

/// One peer on one rail.
#[derive(Clone, Debug)]
pub struct RailUse {
    /// The peer.
    pub peer: PeerId,
    /// The rail's place in [`Engine::rail_names`].
    pub rail: usize,
    /// What has moved.
    pub traffic: Traffic,
}

/// Something that waits for its counterpart. Each has the context that it was started in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pending {
    /// A receive with no message.
    Receive(ContextId, Selector),
    /// A send to this peer, with this tag.
    Send(ContextId, PeerId, i32),
    /// A message with no receive.
    Message(ContextId, Summary),
}

/// The sizes of the engine's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Receives with no message.
    pub posted: usize,
    /// Messages with no receive.
    pub unexpected: usize,
    /// The memory that the payloads of those messages take.
    pub buffered_bytes: usize,
    /// Requests that have not been collected.
    pub requests: usize,
}

impl Engine {
    /// All that waits.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        let sends = self
            .state
            .requests
            .in_progress()
            .filter(|request| matches!(request.phase, Phase::Queued | Phase::AwaitingCts));
        let sends = sends
            .map(|send| Pending::Send(send.report.context, self.state.lanes[send.bulk.lane].peer, send.report.tag));
        sends.chain(self.state.contexts.iter().flat_map(|queues| {
            let mut offloaded = Vec::from_iter(self.offloaded().filter(|(_, context, _)| *context == queues.id));
            offloaded.sort_by_key(|(age, ..)| *age);
            let selectors = offloaded.into_iter().map(|(.., wanted)| wanted).chain(queues.posted.selectors());
            let receives = selectors.map(|wanted| Pending::Receive(queues.id, wanted));
            receives.chain(queues.unexpected.iter().map(|message| Pending::Message(queues.id, message.summary)))
        }))
    }

    pub(crate) fn offloaded(&self) -> impl Iterator<Item = (u64, ContextId, Selector)> {
        self.state.cm.iter().flat_map(|cm| cm.receives())
    }

    /// The sizes of the queues.
    pub fn counters(&self) -> Counters {
        Counters {
            posted: self.state.contexts.iter().map(|queues| queues.posted.count()).sum::<usize>()
                + self.offloaded().count(),
            unexpected: self
                .state
                .contexts
                .iter()
                .map(|queues| queues.unexpected.count())
                .chain(self.state.lanes.iter().filter_map(|(_, lane)| Some(lane.link.as_ref()?.unexpected())))
                .sum(),
            buffered_bytes: self.state.buffered,
            requests: self.state.requests.live(),
        }
    }

    /// The plugin and port of each rail.
    pub fn rail_names(&self) -> Vec<(&'static str, String)> {
        self.rails.iter().map(|rail| (rail.btl.caps().plugin, rail.btl.caps().port.clone())).collect()
    }

    /// Every peer and rail that there has been a lane for.
    pub fn rail_use(&self) -> impl Iterator<Item = RailUse> {
        let mut sums = std::collections::BTreeMap::<_, Traffic>::new();
        for (_, lane) in self.state.lanes.iter() {
            sums.entry((lane.peer, lane.rail)).or_default().absorb(&lane.traffic);
        }
        sums.into_iter().map(|((peer, rail), traffic)| RailUse { peer, rail, traffic })
    }
}
