//! A rail on a reliable endpoint.
//!
//! Providers may complete messages out of order, so each is numbered. Most advance only while they are called, so a
//! thread calls them while the program is outside MPI. It sets aside what arrives, of which a window bounds the amount.

mod liveness;
mod receive;
#[expect(unsafe_code, reason = "it implements `Rdma`")]
mod rma;
mod send;
#[expect(unsafe_code, reason = "it implements `Tagged`")]
mod tagged;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use railmpi_btl_api::{
    Btl, Caps, Endpoint, Error, Event, Features, Frame, Header, Pace, Process, Rdma, Sent, Setup, Sleep, TagLimits,
    Tagged,
};
use rustc_hash::FxHashMap;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::liveness::{Liveness, Pulse};
use self::receive::{Content, Lent};
use self::send::{Errand, Run};
use crate::attended::{Attend, Attended};
use crate::libfabric::{self, Description, Port, Reader, Shape, Slot};
use crate::nap::{self, Nap};
use crate::peers::Peers;
use crate::{plan, wire};

/// The longest message, which is the most that `ofi_rxm` sends without a rendezvous of its own.
const MESSAGE: usize = 16 << 10;
/// The most weight that a peer may have unconsumed, and how much is worth an acknowledgement of its own.
const WINDOW: u32 = 2048;
const ACK_EVERY: u32 = WINDOW / 4;

/// What a message counts for in the window.
fn weight(len: usize) -> u32 {
    1 + (len >> 10) as u32
}

#[derive(Default)]
struct Stream {
    /// The number of the next message to the peer, and of the next from it.
    sent: u32,
    expected: u32,
    /// The weight of all that we have sent, and of what the peer has consumed of it.
    spent: u32,
    repaid: u32,
    /// The weight of all that we have consumed, and of what the peer has been told of.
    consumed: u32,
    told: u32,
    is_greeted: bool,
    /// Whether the hello has left, so that the provider has a connection if it needs one.
    is_established: bool,
    /// The slots that are in use for the peer, and those of them that hold frames.
    slots: usize,
    frames: usize,
    /// Whether `Drained` is owed.
    holds: bool,
    /// Messages that the provider has had no room for, and their lengths.
    waiting: VecDeque<(Slot, usize)>,
    /// Messages with no number, for which no slot was free.
    owed: Vec<wire::Kind>,
    /// Messages that have overtaken an earlier one, or that the thread has set aside.
    early: FxHashMap<u32, (wire::Kind, Vec<u8>)>,
    pulse: Pulse,
}

/// All that the rail shares with its thread.
struct Core {
    port: Port,
    reader: Reader,
    peers: Peers<Stream>,
    /// What each sending slot is in use for.
    errands: Vec<Option<Errand>>,
    run: Option<Run>,
    /// The peers that have messages waiting or owed, that may have one among their early ones, and that may be drained.
    stalled: Vec<Endpoint>,
    catching_up: VecDeque<Endpoint>,
    drained: Vec<Endpoint>,
    /// Whether the caller has met `Full` since it last slept.
    turned_away: bool,
    /// Since the thread last looked, whether the caller has polled, and whether anything has moved.
    was_polled: bool,
    was_active: bool,
    /// The registrations of windows, whose peers need this side to call the provider.
    windows: Vec<u64>,
    refusals: usize,
    liveness: Liveness,
    nap: Nap,
}

impl Core {
    fn is_sending(&self) -> bool {
        self.port.free_slots() < self.port.send_slots()
    }

    #[inline]
    fn note_activity(&mut self) {
        self.was_active = true;
        self.nap.note_activity();
    }
}

impl Attend for Core {
    const PERIOD: Duration = Duration::from_millis(4);
    const DOZE: Duration = Duration::from_millis(100);

    fn port(&self) -> &Port {
        &self.port
    }

    fn attend(&mut self, now: Instant) -> bool {
        self.end_burst();
        if !std::mem::take(&mut self.was_polled) {
            self.retry();
            self.set_arrivals_aside();
        }
        self.check_pulses(now);
        self.peers.fail_all_if_deaf(&self.port);
        std::mem::take(&mut self.was_active)
            || !self.is_delivered()
            || self.liveness.is_asking()
            || !self.windows.is_empty()
    }

    fn is_stirred(&self) -> bool {
        !self.peers.events.is_empty() || !self.catching_up.is_empty() || !self.drained.is_empty() || self.turned_away
    }

    fn is_delivered(&self) -> bool {
        let mut receivers = self.port.tags.iter().flat_map(|tags| tags.receivers());
        (!self.is_sending() || self.errands.iter().flatten().all(|(to, task)| !self.awaits(*to, task)))
            && receivers.all(|to| self.peers[to].stream.pulse.is_dead())
    }
}

/// A provider on sockets takes a descriptor for each peer, and waits in silence once there is none.
fn allow_all_descriptors() {
    let limit = getrlimit(Resource::Nofile);
    // Where it is refused, the old limit may still do.
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

pub struct Rail {
    /// The message whose frame the last poll has lent.
    lent: Option<Lent>,
    core: Attended<Core>,
    reader: Reader,
    caps: Caps,
    address: Vec<u8>,
    /// Whether frames may have been held back since the last flush.
    is_gathering: bool,
    /// Whether the kernel copies all bytes anyway, so that a get only adds a round trip.
    is_sockets: bool,
    /// Whether a put is the work of the target's process, which nothing wakes for it and nothing tells of it.
    /// With `shm`, each small put to a window would wait for the end of a nap.
    puts_go_unnoticed: bool,
    tag_limits: Option<TagLimits>,
}

impl Rail {
    pub fn open(setup: &Setup<'_>, description: &Description, mut caps: Caps) -> Result<Self, Error> {
        let facts = &description.facts;
        if facts.has_ip_address {
            allow_all_descriptors();
        }
        let shape = Shape { prefixes: facts.prefixes, room: facts.longest_message.min(MESSAGE) };
        let mut port = Port::open(setup, description, shape)?;
        caps.max_frame = port.room() - wire::PREAMBLE - wire::HEAD;
        (caps.eager_limit, caps.max_transfer) = (caps.max_frame, caps.max_transfer.min(facts.longest_message));
        caps.max_unregistered = port.max_unregistered();
        caps.features
            .set(Features::PUT | Features::GET | Features::CONFIRMED_PUT | Features::DELIVERED_PUT, facts.has_rma);
        let liveness = Liveness::new(setup, facts, &port);
        let peers = Peers::new(setup.me, plan::dialect(facts, port.room()), liveness.witness_port(), &port)?;
        port.tags.iter_mut().for_each(|tags| tags.guard_with(peers.token));
        let tag_limits = port.tags.as_ref().map(|tags| tags.limits());
        let is_sockets = facts.has_ip_address && !port.pins();
        let puts_go_unnoticed = !facts.leaves_host && port.doorbell().is_none();
        let (reader, address) = (port.reader(), peers.address.clone());
        let core = Attended::start(Core {
            errands: vec![None; port.send_slots()],
            port,
            reader: reader.clone(),
            peers,
            run: None,
            stalled: Vec::new(),
            catching_up: VecDeque::new(),
            drained: Vec::new(),
            turned_away: false,
            was_polled: false,
            was_active: false,
            windows: Vec::new(),
            refusals: 0,
            liveness,
            nap: Nap::default(),
        })?;
        Ok(Self {
            lent: None,
            core,
            reader,
            caps,
            address,
            is_gathering: false,
            is_sockets,
            puts_go_unnoticed,
            tag_limits,
        })
    }

    #[inline]
    fn send_frame(&mut self, to: Endpoint, head: Header, len: usize, pace: Pace, fill: impl FnOnce(&mut [u8])) -> Sent {
        let mut core = self.core.lock();
        self.is_gathering = pace == Pace::MoreMayFollow;
        self.core.rouse();
        core.send_frame(to, head, len, pace, fill)
    }
}

impl Btl for Rail {
    fn caps(&self) -> &Caps {
        &self.caps
    }

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, peer: Process, address: &[u8]) -> Result<Endpoint, Error> {
        let Core { peers, port, .. } = &mut *self.core.lock();
        peers.connect(port, peer, address)
    }

    fn send(&mut self, to: Endpoint, head: Header, body: &[u8], pace: Pace) -> Sent {
        self.send_frame(to, head, body.len(), pace, |room| room.copy_from_slice(body))
    }

    fn send_packed(
        &mut self,
        to: Endpoint,
        head: Header,
        len: usize,
        pack: &mut dyn FnMut(&mut [MaybeUninit<u8>]),
    ) -> Sent {
        self.send_frame(to, head, len, Pace::Now, |room| libfabric::pack_into(room, pack))
    }

    fn flush(&mut self) {
        if std::mem::take(&mut self.is_gathering) {
            self.core.lock().end_burst();
        }
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        if !self.lent.as_ref().is_some_and(Lent::has_more) {
            let mut core = self.core.lock();
            if let Some(Lent { content: Content::Posted(message), .. }) = self.lent.take() {
                core.port.release(message);
            }
            match core.next()? {
                Ok(lent) => self.lent = Some(lent),
                Err(event) => return Some(event),
            }
        }
        let lent = self.lent.as_mut()?;
        let from = lent.from;
        lent.next_frame(&self.reader).map(|(head, body)| Event::Frame(Frame { from, head, body }))
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.core.doorbell())
    }

    fn arm(&mut self, now: Instant) -> Sleep {
        let mut core = self.core.lock();
        core.end_burst();
        self.core.arm();
        let turned_away = std::mem::take(&mut core.turned_away);
        if self.lent.as_ref().is_some_and(Lent::has_more) || core.is_stirred() || !core.port.may_sleep() {
            return Sleep::Busy;
        }
        // Providers do not ring for a connection that is ready, for room, or for their own timers.
        let unwatched = turned_away || !core.is_delivered() || core.port.doorbell().is_none();
        core.nap.sleep(now, if unwatched { nap::UNWATCHED } else { nap::WATCHED })
    }

    fn disarm(&mut self) {
        self.core.disarm();
    }

    fn close(&mut self, endpoint: Endpoint) {
        self.lent.iter_mut().filter(|lent| lent.from == endpoint).for_each(Lent::skip_rest);
        self.core.lock().close(endpoint);
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.caps.features.contains(Features::PUT).then_some(self)
    }

    fn tagged(&mut self) -> Option<&mut dyn Tagged> {
        self.tag_limits.is_some().then_some(self)
    }
}
