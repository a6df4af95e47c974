//! A ping-pong on bare verbs: what the device takes with no library above it.

use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use railmpi_btl_api::{Error, Settings};

use crate::diagnosis;
use crate::hardware::{Action, Bytes, CompletionQueue, QueuePair, SharedQueue, Work};
use crate::port::{self, Port};
use crate::wire::{End, Location};

const DEPTH: usize = 64;
const MESSAGE: [u8; 8] = [0; 8];
const WARM_UP: u32 = 100;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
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
    let theirs = trade(player.as_ref().map_or(&[], |player| bytemuck::bytes_of(&player.card)));
    let mut player = player?;
    let theirs: Card = bytemuck::try_pod_read_unaligned(&theirs).map_err(|_| absent())?;
    let connected = player.pair.connect(&player.port.device, &player.port.path, &theirs.location, theirs.end);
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
    completions: CompletionQueue,
    receives: SharedQueue,
    pair: QueuePair,
    card: Card,
    sent: u64,
}

impl Player {
    fn open(settings: &Settings) -> Result<Self, Error> {
        let ports = port::survey(settings, |_| {})?;
        let port = ports.into_iter().reduce(Result::or).expect("a survey finds a port, or fails")?;
        let completions = CompletionQueue::new(&port.device, 2 * DEPTH)?;
        let receives = SharedQueue::new(&port.device, DEPTH, MESSAGE.len())?;
        let pair = QueuePair::reliable(&port.device, &completions, &receives, DEPTH, MESSAGE.len())?;
        let card = Card { location: port.path.here, end: pair.end, lot: railmpi_btl_api::host::secret() };
        Ok(Self { port, completions, receives, pair, card, sent: 0 })
    }

    fn play(&mut self, theirs: &Card, rounds: u32) -> Result<Duration, Error> {
        let start = Instant::now();
        for _ in 0..rounds {
            if self.card.lot < theirs.lot {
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
        let posted = self.pair.post(Work { action: Action::Send, bytes: Bytes::Inline(&MESSAGE), id: 0, signaled });
        posted.and_then(|()| self.receives.refill()).map_err(|cause| Error::os("post to a queue pair", cause))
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
