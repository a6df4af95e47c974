//! A ping-pong on bare verbs: what the device takes with no library above it.

use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use railmpi_btl_api::{Error, Process, Scope, Settings, Setup};

use crate::diagnosis;
use crate::hardware::{Action, Bytes, CompletionQueue, Device, QueuePair, ReceiveQueue, Receives, Work};
use crate::plan::Port;
use crate::wire::{End, Location};

const DEPTH: usize = 64;
const MESSAGE: [u8; 8] = [0; 8];
const WARM_UP: u32 = 100;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Introduction {
    location: Location,
    end: End,
    /// The side with the lower number serves.
    lot: u64,
}

/// Times `rounds` round trips of 8 bytes by inline send, on the first usable port, and returns the one-way time.
///
/// Two processes call this together. `trade` gives a few bytes to the other process and returns that one's. Both call
/// it equally often, even if one of them fails.
///
/// # Errors
/// Either side has no usable port, or the two cannot reach each other.
pub fn ping_pong(settings: &Settings, rounds: u32, mut trade: impl FnMut(&[u8]) -> Vec<u8>) -> Result<Duration, Error> {
    let absent = || Error::new("the other process cannot use verbs");
    let player = Player::open(settings);
    let theirs = trade(player.as_ref().map_or(&[], |player| bytemuck::bytes_of(&player.introduction)));
    let mut player = player?;
    let theirs: Introduction = bytemuck::try_pod_read_unaligned(&theirs).map_err(|_| absent())?;
    let connected = player.pair.connect(&player.device, &player.port.path, &theirs.location, theirs.end);
    let peer_is_ready = trade(&[connected.is_ok().into()]) == [1];
    connected?;
    if !peer_is_ready {
        return Err(absent());
    }
    let time = player.play(&theirs, WARM_UP).and_then(|_| player.play(&theirs, rounds));
    // The last message needs both queue pairs.
    trade(&[0]);
    Ok(time? / 2 / rounds.max(1))
}

struct Player {
    port: Port,
    device: Device,
    completions: CompletionQueue,
    receives: ReceiveQueue,
    pair: QueuePair,
    introduction: Introduction,
    sent: u64,
}

impl Player {
    fn open(settings: &Settings) -> Result<Self, Error> {
        let plan = crate::plan_here(&Setup::new(Process { job: 0, rank: 0 }, settings, Scope::Host))?;
        let is_fit = |port: &Port| port.role == railmpi_adapters::Role::Open && !port.is_iwarp();
        let port =
            plan.ports.into_iter().find(is_fit).ok_or_else(|| Error::new("no InfiniBand or RoCE port is usable"))?;
        let mut device = Device::open(&port.device)?;
        device.drop_locks();
        let completions = CompletionQueue::new(&device, 2 * DEPTH)?;
        let pair = QueuePair::reliable(&device, &port.path, &completions, Receives::Own(DEPTH), DEPTH, MESSAGE.len())?;
        let receives = ReceiveQueue::own(&device, &pair, DEPTH, MESSAGE.len())?;
        let introduction =
            Introduction { location: port.path.here, end: pair.end, lot: railmpi_btl_api::host::secret() };
        Ok(Self { port, device, completions, receives, pair, introduction, sent: 0 })
    }

    fn play(&mut self, theirs: &Introduction, rounds: u32) -> Result<Duration, Error> {
        let start = Instant::now();
        for _ in 0..rounds {
            if self.introduction.lot < theirs.lot {
                self.send()?;
                self.receive()?;
            } else {
                self.receive()?;
                self.send()?;
            }
        }
        Ok(start.elapsed())
    }

    fn send(&mut self) -> Result<(), Error> {
        self.sent += 1;
        let signaled = self.sent.is_multiple_of(DEPTH as u64 / 4);
        let posted =
            self.pair.post(Work { action: Action::Send, bytes: Bytes::Inline(&MESSAGE, &[]), id: 0, signaled });
        posted.and_then(|()| self.receives.refill().map(drop)).map_err(|cause| Error::os("post to a queue pair", cause))
    }

    fn receive(&mut self) -> Result<(), Error> {
        let failure = |cause: &str| Error::new(format!("the ping-pong on {} has failed: {cause}", self.port.caps.port));
        let mut limit = None;
        for spin in 1u64.. {
            match self.completions.pop() {
                Some(completion) if !completion.succeeded() => {
                    return Err(failure(&diagnosis::completion(completion.status)));
                }
                Some(completion) => {
                    let Ok(buffer) = completion.buffer() else { continue };
                    self.receives.spend(buffer);
                    return Ok(());
                }
                // The clock is read so rarely that it costs a good round nothing.
                None if spin.is_multiple_of(1 << 16) && limit.get_or_insert_with(Instant::now).elapsed() > PATIENCE => {
                    break;
                }
                None => {}
            }
        }
        Err(failure("the other process does not answer"))
    }
}
