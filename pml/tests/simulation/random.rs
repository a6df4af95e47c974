//! Random programs. A linear matcher hears of each envelope as the engine does, and must reach the same verdicts.
//!
//! A buffer is wiped when its request completes, so that a read or write after that shows as damage.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use railmpi_btl_api::Header;
use railmpi_btl_api::testkit::fabric::Config;
use railmpi_pml::{
    ANY, Caller, ContextId, Effort, Envelope, Message, Mode, Outcome, PeerId, RequestId, Selector, Started, Summary,
};

use crate::cluster::{CONTEXTS, Cluster, PROTOCOLS, Rank, STEP_LIMIT, any_features, each_seed};
use crate::memory::{Memory, payload};
use crate::model::{Entry, Matcher};

// The frames that matching depends on, by the low byte of their header.
const EAGER: u8 = 0;
const RTS: u8 = 2;
const CANCEL: u8 = 12;

struct Send {
    from: usize,
    to: usize,
    entry: Entry,
    memory: Memory,
    synchronous: bool,
    request: Option<RequestId>,
    arrived: bool,
    cancelled: bool,
}

struct Receive {
    rank: usize,
    memory: Memory,
    request: Option<RequestId>,
    detached: bool,
    message: Option<usize>,
}

struct Program {
    rng: fastrand::Rng,
    cluster: Cluster,
    matchers: Vec<Matcher>,
    arrivals: mpsc::Receiver<Header>,
    sends: Vec<Send>,
    receives: Vec<Receive>,
    claimed: VecDeque<(usize, Message)>,
    /// The sends whose `Cancel` frame may be on its way. Each receiver gets at most one, so it needs no id.
    cancelling: Vec<usize>,
    clock: Instant,
    tags: i32,
    /// The rails that are to die, each after so many steps.
    doomed: Vec<(usize, usize)>,
}

impl Program {
    fn new(seed: u64, losses: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let config = Config {
            queue_depth: rng.usize(1..6),
            eager_limit: [0, 48, 128, 256][rng.usize(..4)],
            max_transfer: [100, 512, 4096][rng.usize(..3)],
            features: any_features(&mut rng),
            ..Config::default()
        };
        let params = [
            ("pml_eager_budget", ["0", "300", "2K", "1M"][rng.usize(..4)]),
            ("pml_eager_allowance", ["0", "100", "500"][rng.usize(..3)]),
            ("pml_rendezvous_protocol", PROTOCOLS[rng.usize(..PROTOCOLS.len())]),
            ("pml_pipeline_depth", ["1", "3"][rng.usize(..2)]),
            ("pml_failover_window", ["0", "1", "2K", "8M"][rng.usize(losses.min(1)..4)]),
        ];
        let mut rails: Vec<usize> = (0..rng.usize(losses + 1..=losses.max(2) + 1)).collect();
        let cluster = Cluster::new(seed, rng.usize(2..6), rails.len(), config, &params);
        rng.shuffle(&mut rails);
        let first = rng.usize(..600);
        let doomed = rails[..losses].iter().map(|&rail| (rail, first + rng.usize(..60))).collect();
        let (sender, arrivals) = mpsc::channel();
        for rank in &cluster.ranks {
            let (mut controls, sender) = (rank.controls.lock().unwrap(), sender.clone());
            controls.watcher = Some(Box::new(move |head, _| sender.send(*head).unwrap()));
            controls.refuse_every = [0, 0, 0, 2, 7][rng.usize(..5)];
        }
        let (matchers, tags) = (cluster.ranks.iter().map(|_| Matcher::default()).collect(), rng.i32(1..8));
        let (sends, receives, claimed, cancelling) = Default::default();
        Self {
            rng,
            cluster,
            matchers,
            arrivals,
            sends,
            receives,
            claimed,
            cancelling,
            tags,
            doomed,
            clock: Instant::now(),
        }
    }

    fn any_shape(&mut self) -> (usize, usize) {
        let edge = [0, 40, 48, 120, 128, 256, 512, 3000][self.rng.usize(..8)];
        let len = if self.rng.bool() { self.rng.usize(..=edge) } else { (edge + self.rng.usize(..3)).max(1) - 1 };
        (len, [1, 1, 1, 3][self.rng.usize(..4)])
    }

    fn any_context(&mut self) -> usize {
        self.rng.usize(..2 * CONTEXTS).saturating_sub(CONTEXTS)
    }

    fn any_wish(&mut self, rank: usize) -> Entry {
        let selector =
            Selector { source: self.rng.i32(ANY..self.matchers.len() as i32), tag: self.rng.i32(ANY..self.tags) };
        let context = Some(self.any_context()).filter(|context| !self.matchers[rank].retired.contains(context));
        Entry { number: self.receives.len(), context: context.unwrap_or(0), selector }
    }

    fn summary(&self, number: usize) -> Summary {
        let Send { entry: Entry { selector, .. }, memory, .. } = &self.sends[number];
        Summary { source: selector.source, tag: selector.tag, len: memory.len() }
    }

    fn send(&mut self, from: usize) {
        let (to, (len, stride), number) = (self.rng.usize(..self.matchers.len()), self.any_shape(), self.sends.len());
        let (context, source, tag) = (self.any_context(), from as i32, self.rng.i32(0..self.tags));
        let mut memory = Memory::holding(&payload(number, len), stride);
        let mode = Mode {
            synchronous: self.rng.u8(..4) == 0,
            caller: [Caller::Waits, Caller::WaitsSoon, Caller::Leaves][self.rng.usize(..3)],
        };
        let (Rank { engine, contexts, .. }, envelope) =
            (&mut self.cluster.ranks[from], Envelope { context: ContextId(context as u32), source, tag });
        let mut request = None;
        let (peer, bytes) = (PeerId(to as u32), payload(number, len));
        let is_plain = !mode.synchronous && self.rng.bool();
        let fast = is_plain.then(|| engine.send_run(contexts[0], peer, envelope, &bytes, mode.caller)).flatten();
        match fast.unwrap_or_else(|| engine.send(contexts[0], peer, envelope, memory.buffer(), mode).unwrap()) {
            Started::Done => memory.wipe(),
            Started::Pending(id) if self.rng.u8(..10) == 0 => engine.detach(id),
            Started::Pending(id) => request = Some(id),
        }
        let (entry, synchronous) = (Entry { number, context, selector: Selector { source, tag } }, mode.synchronous);
        self.sends.push(Send { from, to, entry, memory, synchronous, request, arrived: false, cancelled: false });
    }

    fn receive(
        &mut self,
        rank: usize,
        message: Option<usize>,
        start: impl FnOnce(&mut Rank, &mut Memory) -> RequestId,
    ) {
        let ((len, stride), detached) = (self.any_shape(), self.rng.u8(..10) == 0);
        let mut memory = Memory::blank(if self.rng.u8(..4) == 0 { len } else { 3001 }, stride);
        let id = start(&mut self.cluster.ranks[rank], &mut memory);
        if detached {
            self.cluster.ranks[rank].engine.detach(id);
        }
        self.receives.push(Receive { rank, memory, request: (!detached).then_some(id), detached, message });
    }

    fn post(&mut self, rank: usize, wish: Entry) {
        let message = self.matchers[rank].claim(wish);
        self.matchers[rank].posted.extend(message.is_none().then_some(wish));
        self.receive(rank, message, |Rank { engine, contexts, .. }, into| {
            engine.recv(contexts[wish.context], wish.selector, || into.buffer())
        });
    }

    /// Polls as a wait does, which may take over from a sender that is not being stepped.
    fn advance(&mut self, rank: usize) {
        let engine = &mut self.cluster.ranks[rank].engine;
        self.clock += Duration::from_micros(self.rng.u64(..100));
        // The matcher can tell the outcome of only one cancellation at a time.
        let events = if self.cancelling.is_empty() { self.rng.u32(1..5) } else { 1 };
        if !engine.advance(Effort { polls: self.rng.u32(1..20), events }) {
            engine.take_over(|| self.clock);
        }
        self.hear(rank);
    }

    fn probe(&mut self, rank: usize) {
        let wish = self.any_wish(rank);
        let expected = self.matchers[rank].probe(wish).map(|number| self.summary(number));
        let Rank { engine, contexts, .. } = &mut self.cluster.ranks[rank];
        assert_eq!(engine.probe(contexts[wish.context], wish.selector), expected);
        if self.rng.bool() {
            let message = engine.claim(contexts[wish.context], wish.selector);
            assert_eq!(message.as_ref().map(Message::summary), expected);
            self.claimed.extend(self.matchers[rank].claim(wish).zip(message));
        }
    }

    fn receive_claimed(&mut self) {
        let Some((number, message)) = self.claimed.pop_front() else { return };
        self.receive(self.sends[number].to, Some(number), |at, into| at.engine.recv_message(message, into.buffer()));
    }

    fn cancel_receive(&mut self, number: usize) {
        let Some(&Receive { rank, request: Some(id), .. }) = self.receives.get(number) else { return };
        self.cluster.ranks[rank].engine.cancel(id);
        self.matchers[rank].posted.retain(|receive| receive.number != number);
    }

    fn cancel_send(&mut self, number: usize) {
        let Some(&Send { from, to, request: Some(id), .. }) = self.sends.get(number) else { return };
        if from == to || self.cancelling.iter().any(|other| self.sends[*other].to == to) {
            return;
        }
        let engine = &mut self.cluster.ranks[from].engine;
        engine.cancel(id);
        if engine.peek(id).is_some_and(|report| report.outcome == Outcome::Cancelled) {
            assert!(!self.sends[number].arrived);
            self.sends[number].cancelled = true;
        } else {
            self.cancelling.push(number);
        }
    }

    fn step(&mut self, rank: usize) {
        for (rail, _) in self.doomed.extract_if(.., |(_, steps)| std::mem::replace(steps, steps.saturating_sub(1)) == 0)
        {
            self.cluster.fabric.kill(rail);
        }
        self.cluster.ranks[rank].engine.step();
        self.hear(rank);
    }

    /// Tells the matcher what has arrived at a rank.
    fn hear(&mut self, rank: usize) {
        let (matcher, mut withdrawn) = (&mut self.matchers[rank], None);
        for head in self.arrivals.try_iter() {
            if let EAGER..=RTS = head.0 as u8 {
                let is_next = |send: &&mut Send| {
                    (send.from, send.to) == ((head.1 >> 32) as usize, rank) && !send.arrived && !send.cancelled
                };
                let send = self.sends.iter_mut().find(is_next).expect("an envelope arrives once");
                send.arrived = true;
                if let Some(receive) = matcher.arrive(send.entry) {
                    self.receives[receive].message = Some(send.entry.number);
                }
            } else if head.0 as u8 == CANCEL {
                withdrawn = self.cancelling.iter().copied().find(|number| self.sends[*number].to == rank);
            }
        }
        // A cancellation may fail, if the payload has been sent for already.
        let counters = self.cluster.ranks[rank].engine.counters();
        if let Some(number) = withdrawn.filter(|_| counters.unexpected < matcher.unexpected.len()) {
            matcher.unexpected.retain(|message| message.number != number);
            self.sends[number].cancelled = true;
        }
        assert_eq!((counters.posted, counters.unexpected), (matcher.posted.len(), matcher.unexpected.len()));
        self.collect(rank);
    }

    fn collect(&mut self, rank: usize) {
        let engine = &mut self.cluster.ranks[rank].engine;
        for send in self.sends.iter_mut().filter(|send| send.from == rank) {
            let Some(report) = send.request.and_then(|id| engine.collect(id)) else { continue };
            assert_eq!(report.outcome, if send.cancelled { Outcome::Cancelled } else { Outcome::Done });
            let waits = self.matchers[send.to].unexpected.iter().any(|message| message.number == send.entry.number);
            assert!(!send.synchronous || send.cancelled || send.arrived && !waits, "it completed before its match");
            send.request = None;
            send.memory.wipe();
        }
        for receive in self.receives.iter_mut().filter(|receive| receive.rank == rank) {
            let Some(report) = receive.request.and_then(|id| engine.collect(id)) else { continue };
            receive.request = None;
            let Some(number) = receive.message else {
                assert_eq!(report.outcome, Outcome::Cancelled);
                continue;
            };
            let Send { entry, memory, .. } = &self.sends[number];
            let len = memory.len().min(receive.memory.len());
            assert_eq!(report.outcome, if len < memory.len() { Outcome::Truncated } else { Outcome::Done });
            assert_eq!((Selector { source: report.source, tag: report.tag }, report.len), (entry.selector, len));
            assert!(receive.memory.holds(&payload(number, len)), "message {number} is damaged");
            receive.memory.wipe();
        }
    }

    fn run(&mut self) {
        // Differing odds make runs with deep queues of either kind.
        let (sending, receiving) = (self.rng.u8(3..30), self.rng.u8(3..30));
        for _ in 0..self.rng.usize(50..600) {
            let (rank, back) = (self.rng.usize(..self.matchers.len()), self.rng.usize(1..6));
            match self.rng.u8(..100) {
                roll if roll < sending => self.send(rank),
                roll if roll < sending + receiving => {
                    let wish = self.any_wish(rank);
                    self.post(rank, wish);
                }
                60..66 => self.probe(rank),
                66..68 => self.receive_claimed(),
                68..70 => self.cancel_receive(self.receives.len().wrapping_sub(back)),
                70..72 => self.cancel_send(self.sends.len().wrapping_sub(back)),
                72 if back < CONTEXTS && !self.matchers[rank].retired.contains(&back) => {
                    let Rank { engine, contexts, .. } = &mut self.cluster.ranks[rank];
                    engine.retire_context(contexts[back]);
                    self.matchers[rank].retire(back);
                }
                73..80 => self.advance(rank),
                _ => (0..back).for_each(|_| self.step(rank)),
            }
        }
    }

    /// Receives what is left, and cancels the receives that nothing will match.
    fn finish(&mut self) {
        for steps in 0.. {
            assert!(steps < STEP_LIMIT, "the engines have stalled");
            let rank = self.rng.usize(..self.matchers.len());
            self.step(rank);
            self.receive_claimed();
            if let Some(&message) = self.matchers[rank].unexpected.last() {
                self.post(rank, Entry { number: self.receives.len(), ..message });
            }
            if self.sends.iter().all(|send| send.request.is_none() && (send.arrived || send.cancelled)) {
                (0..self.receives.len()).for_each(|number| self.cancel_receive(number));
                let mut ranks = self.cluster.ranks.iter().map(|rank| rank.engine.counters()).zip(&self.matchers);
                let settled = ranks.all(|(counters, matcher)| {
                    (counters.requests, counters.unexpected, counters.buffered_bytes) == (matcher.posted.len(), 0, 0)
                });
                if settled && self.claimed.is_empty() && self.cluster.is_quiet() {
                    break;
                }
            }
        }
        assert!(self.cluster.ranks.iter().all(|rank| rank.engine.failure().is_none()));
        assert_eq!(self.cluster.fabric.registered(), 0);
        for receive in &self.receives {
            let kept = receive.message.filter(|_| receive.detached);
            let kept = kept.map(|number| payload(number, self.sends[number].memory.len().min(receive.memory.len())));
            assert!(receive.memory.holds(&kept.unwrap_or_default()), "a buffer was written late or wrongly");
        }
    }
}

#[test]
fn random_programs_match_as_a_linear_matcher_does() {
    each_seed(|seed| {
        let mut program = Program::new(seed, 0);
        program.run();
        program.finish();
    });
}

#[test]
fn they_do_so_too_when_rails_die_at_random_moments() {
    each_seed(|seed| {
        let mut program = Program::new(seed, 1 + seed as usize % 3);
        program.run();
        program.finish();
    });
}
