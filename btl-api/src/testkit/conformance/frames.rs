//! The checks on frames, connections and sleep.

use std::time::{Duration, Instant};

use super::Open;
use super::node::{Limit, Node, pattern};
use crate::{Header, Pace, Sent, Sleep};

/// Bodies from empty to the longest, at either pace.
pub fn frames_of_all_sizes_arrive_in_order(open: Open<'_>) {
    let [mut a, mut b] = Node::open(open);
    let (to, most) = (a.connect(&b), a.rail.caps().max_frame);
    assert!(most >= 256 && a.rail.caps().eager_limit <= most);
    let mut rng = fastrand::Rng::with_seed(1);
    let mixed = (0..400).map(|_| rng.usize(..=most) >> rng.u32(..12));
    let sizes: Vec<_> = (0..=130).chain([most, 0, most - 1, 1, most]).chain(mixed).collect();
    for (number, len) in sizes.iter().enumerate() {
        let pace = if rng.bool() { Pace::Now } else { Pace::MoreMayFollow };
        a.until(&mut b, "room", |a, _| a.try_send(to, number, *len, pace));
    }
    a.rail.flush();
    a.until(&mut b, "all frames", |_, b| b.frames.len() == sizes.len());
    b.assert_received(a.me, sizes.len());
}

/// `pack` runs once for a frame that is taken, and never for one that is not.
pub fn packed_frames_keep_their_place(open: Open<'_>) {
    let (mut a, mut b, to) = Node::pair(open);
    let most = a.rail.caps().max_frame;
    for (round, len) in [0, 1, 40, 200, most / 2, most].repeat(8).into_iter().enumerate() {
        a.until(&mut b, "room", |a, _| a.try_send(to, 2 * round, 8, Pace::MoreMayFollow));
        let (number, mut packs) = (2 * round + 1, 0);
        a.until(&mut b, "room", |a, _| {
            let sent = a.rail.send_packed(to, Header(number as u64, !(len as u64)), len, &mut |place| {
                place.write_copy_of_slice(&pattern(number, len));
                packs += 1;
            });
            a.note(sent)
        });
        assert_eq!(packs, 1);
    }
    a.until(&mut b, "all frames", |_, b| b.frames.len() == 96);
    b.assert_received(a.me, 96);
}

/// A frame that is `Done` needs no further call, even in a burst.
pub fn a_burst_arrives_without_a_flush(open: Open<'_>) {
    let (mut a, mut b, to) = Node::pair(open);
    let limit = Limit::on("frames that were done");
    for count in [3, 6] {
        for number in count - 3..count {
            a.until(&mut b, "room", |a, _| a.try_send(to, number, 8, Pace::MoreMayFollow));
        }
        a.until(&mut b, "Drained", |a, _| !a.holding);
        while b.frames.len() < count {
            limit.check();
            b.poll();
        }
    }
    b.assert_received(a.me, 6);
}

/// A receiver that is away makes the sender meet `Full`, from which it recovers.
pub fn full_takes_nothing_and_loses_nothing(open: Open<'_>) {
    let (mut a, mut b, to) = Node::pair(open);
    let count = a.fill(to);
    a.send(&mut b, to, count, 1);
    a.until(&mut b, "all frames", |_, b| b.frames.len() > count);
    b.assert_received(a.me, count + 1);
}

/// After `Drained`, the sender need not call again.
pub fn held_frames_are_followed_by_drained(open: Open<'_>) {
    let (mut a, mut b, to) = Node::pair(open);
    let (count, limit) = (a.fill(to), Limit::on("frames that had left"));
    a.until(&mut b, "Drained", |a, _| !a.holding);
    while b.frames.len() < count {
        limit.check();
        b.poll();
    }
    b.assert_received(a.me, count);
}

/// Both sides connect and send, with a growing head start for one of them.
pub fn calling_from_both_sides_gives_one_endpoint(open: Open<'_>) {
    for round in 0..8 {
        let [mut a, mut b] = Node::open(open);
        if round % 2 == 1 {
            std::mem::swap(&mut a, &mut b);
        }
        let (to_b, to_a) = (a.connect(&b), b.connect(&a));
        let (mut sent_a, mut sent_b) = (usize::from(a.try_send(to_b, 0, 30, Pace::Now)), 0);
        for _ in 0..round / 2 {
            a.poll();
        }
        let limit = Limit::on("frames in both directions");
        while a.frames.len() < 20 || b.frames.len() < 20 {
            limit.check();
            sent_b += usize::from(sent_b < 20 && b.try_send(to_a, sent_b, 30, Pace::Now));
            sent_a += usize::from(sent_a < 20 && a.try_send(to_b, sent_a, 30, Pace::Now));
            a.poll();
            b.poll();
        }
        assert_eq!((a.connect(&b), a.peers.len(), b.peers.len()), (to_b, 1, 1));
        assert!(a.down.is_empty() && b.down.is_empty());
        a.assert_received(b.me, 20);
        b.assert_received(a.me, 20);
    }
}

/// The side that was called answers without ever seeing the caller's address.
pub fn accepted_comes_first_and_takes_replies(open: Open<'_>) {
    let (a, mut b, _) = Node::pair(open);
    let accepted: Vec<_> = b.peers.clone().into_iter().collect();
    assert_eq!(accepted, [(b.connect(&a), a.me)]);
}

/// Several senders share one receiver.
pub fn many_senders_keep_their_own_order(open: Open<'_>) {
    let [mut receiver, senders @ ..] = Node::open::<9>(open);
    let mut senders = senders.map(|mut sender| (sender.connect(&receiver), 0, sender));
    let limit = Limit::on("all senders");
    while receiver.frames.len() < 8 * 300 {
        limit.check();
        for (to, sent, sender) in &mut senders {
            *sent += usize::from(*sent < 300 && sender.try_send(*to, *sent, *sent % 200, Pace::Now));
            sender.poll();
            receiver.poll();
        }
    }
    for (.., sender) in &senders {
        receiver.assert_received(sender.me, 300);
    }
}

/// The caller gets an error or `Down`, and the rail that was called reports nothing.
pub fn a_bad_address_or_token_is_refused(open: Open<'_>) {
    let [mut a, mut b] = Node::open(open);
    let mut address = b.rail.address().to_vec();
    assert!(a.rail.connect(b.me, &[]).is_err() && a.rail.connect(b.me, &address[..3]).is_err());
    *address.last_mut().expect("an address holds a token") ^= 1;
    if let Ok(to) = a.rail.connect(b.me, &address) {
        let (limit, mut sent) = (Limit::on("the refusal of a wrong token"), Sent::Full);
        while a.down.is_empty() {
            limit.check();
            if sent == Sent::Full {
                sent = a.rail.send(to, Header::default(), b"stranger", Pace::Now);
            }
            a.poll();
            b.poll();
        }
    }
    assert!(!b.poll() && b.peers.is_empty() && b.frames.is_empty());
}

/// The first frame of a stranger wakes a sleeper, as do later ones, and then the doorbell falls silent.
pub fn a_frame_wakes_an_armed_rail(open: Open<'_>) {
    let [mut a, mut b] = Node::open(open);
    let limit = Limit::on("a frame for a sleeper");
    let mut deadline = b.arm();
    let to = a.connect(&b);
    for number in 0..5 {
        while !a.try_send(to, number, 8, Pace::Now) {
            limit.check();
            a.poll();
        }
        while b.frames.len() <= number {
            limit.check();
            b.sleep(&mut a, deadline);
            b.poll();
            deadline = b.arm();
        }
    }
    while b.rings() {
        limit.check();
        b.rail.disarm();
        b.poll();
        b.arm();
    }
    b.assert_received(a.me, 5);
}

/// A sender that met `Full` may sleep until there is room.
pub fn room_wakes_an_armed_sender(open: Open<'_>) {
    let (mut a, mut b, to) = Node::pair(open);
    let (mut count, len, limit) = (a.fill(to), a.rail.caps().max_frame, Limit::on("room for a sleeper"));
    for _ in 0..20 {
        while !a.try_send(to, count, len, Pace::Now) {
            limit.check();
            match a.rail.arm(Instant::now()) {
                Sleep::Busy => _ = b.poll(),
                Sleep::Armed => a.sleep(&mut b, None),
                Sleep::Until(deadline) => a.sleep(&mut b, Some(deadline)),
            }
            a.poll();
        }
        count += 1;
    }
    a.until(&mut b, "all frames", |_, b| b.frames.len() == count);
    b.assert_received(a.me, count);
}

/// Frames that were done before a close still arrive; the side that closed hears no more, and serves others.
pub fn nothing_arrives_after_close(open: Open<'_>) {
    let (mut a, mut b, to) = Node::pair(open);
    let back = b.connect(&a);
    a.send(&mut b, to, 0, 100);
    a.until(&mut b, "Drained", |a, _| !a.holding);
    a.rail.close(to);
    a.peers.clear();
    let limit = Limit::on("the frame sent before the close");
    while b.frames.is_empty() {
        limit.check();
        b.poll();
    }
    b.assert_received(a.me, 1);
    let _taken_or_not = b.rail.send(back, Header::default(), b"late", Pace::Now);
    let end = Instant::now() + Duration::from_millis(20);
    while Instant::now() < end {
        a.poll();
        b.poll();
    }
    assert!(a.frames.is_empty() && a.down.is_empty());

    let [mut c] = Node::open(open);
    let to = c.connect(&a);
    c.send(&mut a, to, 0, 8);
    c.until(&mut a, "a frame from another peer", |_, a| !a.frames.is_empty());
    a.assert_received(c.me, 1);
}
