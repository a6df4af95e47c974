//! The datagram rail on a loopback interface that drops a tenth of all UDP, in a network namespace of its own.

mod rails;

use std::process::Command;
use std::time::{Duration, Instant};

use railmpi_btl_api::{Btl, Endpoint, Event, Header, Pace, Process, Sent};

const INSIDE: &str = "TEST_LOSSY_NAMESPACE";
const LOSE: &str = "ip link set lo up && nft 'add table inet lossy;
    add chain inet lossy input { type filter hook input priority 0; };
    add rule inet lossy input meta l4proto udp numgen random mod 10 0 counter drop'";

/// Runs `body` in a copy of this process under loss, and checks that datagrams were dropped there.
fn under_loss(body: fn()) {
    if std::env::var_os(INSIDE).is_some() {
        body();
        let rules = Command::new("nft").args(["list", "ruleset"]).output().unwrap().stdout;
        let rules = String::from_utf8(rules).unwrap();
        return assert!(rules.contains("counter packets") && !rules.contains("packets 0 "), "{rules}");
    }
    let in_namespace = |script: &str| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "sh", "-c", script]).env(INSIDE, "1");
        command
    };
    if !in_namespace(LOSE).status().is_ok_and(|status| status.success()) {
        return rails::skip("loss of datagrams, which needs unshare, ip and nft");
    }
    let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let mut command = in_namespace(&format!("{LOSE} && exec \"$0\" --exact --nocapture \"$1\""));
    assert!(command.arg(program).arg(thread.name().unwrap()).status().unwrap().success());
}

fn pair(prefix: &str) -> (Box<dyn Btl>, Box<dyn Btl>, Endpoint) {
    let params = [("provider", "udp"), ("if_include", "lo"), ("peer_timeout", "2"), ("prefix_size", prefix)];
    let [first, second] = [0, 1].map(|rank| Process { job: 1, rank });
    let [mut a, b] = [first, second].map(|me| rails::open(me, &params).unwrap().remove(0));
    let to = a.connect(second, b.address()).unwrap();
    (a, b, to)
}

/// Whether the frame with this number and body has come.
fn receive(rail: &mut dyn Btl, number: usize, body: &[u8]) -> bool {
    match rail.poll() {
        Some(Event::Frame(frame)) => assert!(frame.head.0 == number as u64 && frame.body == body, "frame {number}"),
        Some(Event::Down(_, cause)) => panic!("{cause}"),
        _ => return false,
    }
    true
}

#[test]
fn a_checked_stream_keeps_a_megabyte_a_second() {
    under_loss(|| {
        for prefix in ["0", "64"] {
            let (mut a, mut b, to) = pair(prefix);
            let (most, mut rng) = (a.caps().max_frame, fastrand::Rng::with_seed(1));
            let noise: Vec<_> = (0..most).map(|_| rng.u8(..)).collect();
            let bodies: Vec<_> = (0..2000).map(|_| &noise[rng.usize(..most)..]).collect();
            let megabytes = bodies.iter().map(|body| body.len()).sum::<usize>() as f64 / 1e6;
            let (start, mut sent, mut received) = (Instant::now(), 0, 0);
            while received < bodies.len() {
                assert!(start.elapsed().as_secs_f64() < megabytes, "the stream is slower than 1 MB/s");
                let send = |body: &&[u8]| a.send(to, Header(sent as u64, 0), body, Pace::Now) == Sent::Done;
                sent += usize::from(bodies.get(sent).is_some_and(send));
                assert!(a.poll().is_none());
                received += usize::from(receive(&mut *b, received, bodies[received]));
            }
            println!("{:.0} MB/s with a prefix of {prefix}", megabytes / start.elapsed().as_secs_f64());
        }
    });
}

#[test]
fn a_lost_last_datagram_does_not_wait_for_its_sender() {
    under_loss(|| {
        let ((mut a, mut b, to), end) = (pair("0"), Instant::now() + Duration::from_secs(30));
        for number in 0..200 {
            assert_eq!(a.send(to, Header(number as u64, 0), b"last", Pace::Now), Sent::Done);
            while !receive(&mut *b, number, b"last") {
                assert!(Instant::now() < end, "frame {number} never came");
            }
            // The sender is never polled, so its thread needs a moment to move the window.
            std::thread::sleep(Duration::from_millis(2));
        }
    });
}

#[test]
fn a_peer_that_computes_is_not_taken_for_dead_but_one_that_is_gone_is() {
    under_loss(|| {
        let (mut a, b, to) = pair("0");
        while a.send(to, Header::default(), b"unread", Pace::Now) == Sent::Done {}
        std::thread::sleep(Duration::from_secs(3));
        assert!(a.poll().is_none());
        drop(b);
        std::thread::sleep(Duration::from_secs(3));
        assert!(matches!(a.poll(), Some(Event::Down(_, cause)) if cause.to_string().contains("btl_ofi_peer_timeout")));
    });
}
