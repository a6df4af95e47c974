//! Opens rails for the tests, and drives two of them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use railmpi_btl_api::{Btl, Endpoint, Error, Event, Header, Pace, Process, Rails, Scope, Sent, Settings, Setup};
use railmpi_btl_verbs::PLUGIN;

/// Parameters, without their prefix.
pub type Options<'a> = &'a [(&'a str, &'a str)];

/// Tests spin, and some change links or limits, so only one runs at a time.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says aloud that a test cannot run, and fails it in CI.
pub fn skip(need: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs {need}");
    eprintln!("SKIPPED: this test needs {need}");
}

/// One line for each of this host's objects of a kind, such as `qp`.
pub fn resources(kind: &str) -> Vec<String> {
    let mut command = std::process::Command::new("rdma");
    let listing = command.args(["resource", "show", kind]).env("PATH", "/usr/sbin:/usr/bin").output().unwrap().stdout;
    str::from_utf8(&listing).unwrap().lines().map(String::from).collect()
}

pub fn settings(options: Options<'_>) -> Settings {
    let all = PLUGIN.params.iter().chain(railmpi_btl_api::registration::PARAMS);
    let by_name: HashMap<_, _> = all.map(|param| (param.name.trim_start_matches("btl_verbs_"), param)).collect();
    let mut settings = Settings::default();
    options.iter().for_each(|(name, value)| settings.set(by_name[name], value).unwrap());
    settings
}

pub fn process(rank: u32) -> Process {
    Process { job: 1, rank }
}

pub fn open_all(me: Process, options: Options<'_>) -> Result<Rails, Error> {
    (PLUGIN.open)(&Setup::new(me, &settings(options), Scope::Host))
}

/// Opens only the first port, unless the options name another.
pub fn open(me: Process, options: Options<'_>) -> Box<dyn Btl> {
    static FIRST: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    let first = FIRST.get_or_init(|| open_all(me, &[]).unwrap()[0].caps().port.clone());
    open_all(me, &[&[("if_include", first.as_str())], options].concat()).unwrap().remove(0)
}

pub struct Side {
    pub rail: Box<dyn Btl>,
    pub to: Endpoint,
    pub sent: u64,
    pub received: u64,
    pub completed: usize,
    pub down: Option<String>,
}

/// Mostly small, with some that fit no ring.
fn body(number: u64) -> Vec<u8> {
    vec![number as u8; [8, 0, 300, 8, 1000, 40, 1001, 8, 9000, 8, 8][number as usize % 11]]
}

impl Side {
    /// Checks that frames come whole and in order.
    pub fn poll(&mut self) {
        match self.rail.poll() {
            Some(Event::Frame(frame)) => {
                assert!(frame.head.0 == self.received && frame.body == body(self.received), "{:?}", frame.head);
                self.received += 1;
            }
            Some(Event::RdmaDone(_)) => self.completed += 1,
            Some(Event::Down(_, cause)) => self.down = Some(cause.to_string()),
            _ => {}
        }
    }

    pub fn try_send(&mut self) -> Sent {
        let sent = self.rail.send(self.to, Header(self.sent, 0), &body(self.sent), Pace::Now);
        self.sent += u64::from(matches!(sent, Sent::Done | Sent::Held));
        sent
    }
}

pub struct Pair(pub [Side; 2]);

impl Pair {
    pub fn new(options: [Options<'_>; 2]) -> Self {
        Self::of([0, 1].map(|rank| open(process(rank), options[rank as usize])))
    }

    pub fn of(rails: [Box<dyn Btl>; 2]) -> Self {
        let mut others = [(1, rails[1].address().to_vec()), (0, rails[0].address().to_vec())].into_iter();
        Self(rails.map(|mut rail| {
            let (rank, address) = others.next().unwrap();
            let to = rail.connect(process(rank), &address).unwrap();
            Side { rail, to, sent: 0, received: 0, completed: 0, down: None }
        }))
    }

    #[track_caller]
    pub fn until(&mut self, seconds: u64, mut met: impl FnMut(&mut [Side; 2]) -> bool) {
        let limit = Instant::now() + Duration::from_secs(seconds);
        while !met(&mut self.0) {
            assert!(Instant::now() < limit, "{:?}", self.0.each_ref().map(|it| (it.sent, it.received, &it.down)));
            self.0.iter_mut().for_each(Side::poll);
        }
    }

    /// Streams in both directions until each side has received `total` frames.
    #[track_caller]
    pub fn stream(&mut self, total: u64) {
        self.until(60, |sides| {
            for side in sides.iter_mut().filter(|side| side.sent < total) {
                assert_ne!(side.try_send(), Sent::Down, "{:?}", side.down);
            }
            sides.iter().all(|side| side.received == total)
        });
    }
}
