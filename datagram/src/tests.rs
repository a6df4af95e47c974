//! Two windows on virtual time, joined by a network that loses, repeats and reorders.

use super::*;

const TIMEOUT: Duration = Duration::from_millis(4);
const TICK: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Kind {
    #[default]
    Frame,
    Ack,
}

impl Label for Kind {
    const ACK: Self = Self::Ack;
}

type Window = super::Window<Kind>;

struct Network {
    rng: fastrand::Rng,
    now: Instant,
    ends: [Window; 2],
    /// When each datagram arrives, and where.
    flying: Vec<(Instant, usize, Kind, Numbers, Vec<u8>)>,
    /// In percent, the chance of loss, and of a repeat or a delay.
    loss: u8,
    disorder: u8,
    sent: [usize; 2],
}

impl Network {
    fn new(seed: u64, first: u32, loss: u8, disorder: u8) -> Self {
        let ends = [(); 2].map(|()| Window { oldest: first, next: first, consumed: first, ..Window::default() });
        let rng = fastrand::Rng::with_seed(seed);
        Self { rng, now: Instant::now(), ends, flying: Vec::new(), loss, disorder, sent: [0; 2] }
    }

    fn tick(&mut self) {
        self.now += TICK;
        for (_, to, kind, numbers, body) in self.flying.extract_if(.., |(at, ..)| *at <= self.now) {
            self.ends[to].receive(self.now, kind, numbers, &body);
        }
        for (from, end) in self.ends.iter_mut().enumerate() {
            while let Some((kind, numbers, body)) = end.transmit(self.now, TIMEOUT) {
                self.sent[from] += 1;
                let mut happens = |percent| self.rng.u8(..100) < percent;
                let copies = u8::from(!happens(self.loss)) + u8::from(happens(self.disorder));
                for _ in 0..copies {
                    let delay = if self.rng.u8(..100) < self.disorder { self.rng.u32(..200) } else { 0 };
                    self.flying.push((self.now + TICK * delay, 1 - from, kind, numbers, body.to_vec()));
                }
            }
        }
    }

    fn run(&mut self, time: Duration) {
        (0..time.as_micros() / TICK.as_micros()).for_each(|_| self.tick());
    }

    /// Streams `count` checked datagrams each way, and returns how long that took.
    fn stream(&mut self, count: u32) -> Duration {
        let (start, mut pushed, mut consumed) = (self.now, [0; 2], [0; 2]);
        while consumed != [count; 2] || !self.ends.iter().all(Window::is_idle) {
            assert!(self.now - start < Duration::from_secs(60), "seed {:x}: a stall", self.rng.get_seed());
            for (side, end) in self.ends.iter_mut().enumerate() {
                for _ in 0..self.rng.usize(..=end.room()).min((count - pushed[side]) as usize) {
                    end.push(Kind::Frame, &[&pushed[side].to_le_bytes()]);
                    pushed[side] += 1;
                }
                while let Some((_, body)) = end.consume() {
                    assert_eq!(body, consumed[side].to_le_bytes());
                    consumed[side] += 1;
                }
            }
            self.tick();
        }
        self.now - start
    }
}

#[test]
fn streams_survive_loss_duplication_reordering_and_wrap() {
    for seed in 0..180 {
        let (loss, disorder) = ([0, 10, 40][seed % 3], [0, 5, 50][seed / 3 % 3]);
        let mut network = Network::new(seed as u64, u32::MAX - 3 * seed as u32, loss, disorder);
        network.stream(1000);
        assert!(network.ends.iter().all(|end| end.consumed < 1000), "the numbers have wrapped");
    }
}

#[test]
fn acknowledgements_ride_on_data() {
    let mut network = Network::new(1, 0, 0, 0);
    for side in (0..2).cycle().take(200) {
        network.ends[side].push(Kind::Frame, &[]);
        network.run(2 * TICK);
        assert!(network.ends[1 - side].consume().is_some());
    }
    assert_eq!(network.sent, [100, 100]);
}

#[test]
fn duplicate_acknowledgements_repair_a_gap_before_the_timer() {
    let mut network = Network::new(1, 0, 0, 0);
    (0..5).for_each(|_| network.ends[0].push(Kind::Frame, &[]));
    network.tick();
    network.flying.remove(0);
    network.run(TIMEOUT / 4);
    assert_eq!((network.ends[1].arrived, network.sent[0]), (0b11111, 6));
}

#[test]
fn the_timer_repairs_a_lost_last_datagram() {
    let mut network = Network::new(1, 0, 0, 0);
    network.ends[0].push(Kind::Frame, &[b"last"]);
    network.tick();
    network.flying.clear();
    network.run(TIMEOUT + 2 * TICK);
    assert_eq!(network.ends[1].consume(), Some((Kind::Frame, &b"last"[..])));
}

#[test]
fn a_peer_that_consumes_nothing_for_minutes_is_not_silent() {
    let mut network = Network::new(1, 0, 10, 0);
    (0..WINDOW).for_each(|_| network.ends[0].push(Kind::Frame, &[]));
    for _ in 0..180 {
        network.run(Duration::from_secs(1));
        assert!(network.ends[0].silence(network.now) < Duration::from_secs(2));
    }
    assert!(network.ends[0].is_delivered() && network.sent[0] < 2000);
    network.loss = 100;
    network.run(Duration::from_secs(3));
    assert!(network.ends[0].silence(network.now) > Duration::from_secs(2));
}

#[test]
fn a_tenth_lost_costs_little_time() {
    assert!(Network::new(1, 0, 10, 0).stream(10_000) < Duration::from_millis(500));
}

#[test]
fn made_up_numbers_keep_the_window_within_its_bounds() {
    let (mut rng, mut window, mut now) = (fastrand::Rng::with_seed(1), Window::default(), Instant::now());
    for _ in 0..50_000 {
        now += TIMEOUT / 3;
        let mut near = |number: u32| number.wrapping_add_signed(rng.i32(-70..70));
        let (sequence, consumed) = (near(window.consumed), near(window.oldest));
        window.receive(now, Kind::Frame, Numbers { sequence, consumed, arrived: rng.u64(..) }, &[]);
        (0..rng.usize(..=window.room())).for_each(|_| window.push(Kind::Frame, &[]));
        window.consume();
        window.transmit(now, TIMEOUT);
        assert_eq!((window.missing | window.due).unbounded_shr((WINDOW - window.room()) as u32), 0);
    }
}
