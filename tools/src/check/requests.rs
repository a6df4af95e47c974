//! Follows each send and receive from the call that starts it to the one that ends it.

use rustc_hash::FxHashMap;

use super::State;
use super::buffers::{Guard, Use};
use super::messages::{Pattern, Receive, Sent};
use super::notes::{Note, Origin, PartyId};
use super::signature::Signature;
use super::stalls::Wait;
use crate::call::{Call, Data};

const PLAIN: [&str; 3] = ["buf", "count", "datatype"];

/// One direction of a call, as its arguments describe it.
#[derive(Clone)]
enum Transfer {
    Send { party: PartyId, to: u32, envelope: (i32, i32), data: Data, signature: Signature, is_buffered: bool },
    Receive { party: PartyId, from: Option<u32>, pattern: Pattern, data: Option<(Data, Signature)> },
}

/// An operation that has started.
struct Active {
    origin: Origin,
    /// Its communicator, its peer and the number of its note.
    send: Option<(PartyId, u32, Option<u64>)>,
    /// Its communicator, its number there, and what it waits for if that is one rank.
    receive: Option<(PartyId, u64, Option<Wait>)>,
    guards: Vec<Guard>,
}

#[derive(Default)]
pub struct Requests {
    active: FxHashMap<u32, Active>,
    persistent: FxHashMap<u32, Vec<Transfer>>,
}

/// What a call has begun, or may end.
#[derive(Default)]
pub struct Plan {
    pub waits: Vec<Wait>,
    own: Option<Active>,
    given: Vec<(u32, Option<Active>)>,
    /// Room for the statuses that the program ignores.
    statuses: Vec<u64>,
}

impl Active {
    fn waits(&self) -> impl Iterator<Item = Wait> {
        let send = self.send.and_then(|(_, to, serial)| Some(Wait::Receiver { to, serial: serial? }));
        send.into_iter().chain(self.receive.as_ref().and_then(|(.., wait)| wait.clone()))
    }
}

fn is_completion(call: &Call) -> bool {
    let rest = ["Wait", "Test"].iter().find_map(|verb| call.function.stem.strip_prefix(verb));
    matches!(rest, Some("" | "all" | "any" | "some"))
}

/// The places of the requests that a call has ended, each with that of its status.
fn ended(call: &Call, given: usize) -> Vec<(usize, usize)> {
    let result = |name: &str, index| call.number_in(name, index).map(|number| usize::try_from(number).ok());
    match (result("flag", 0), result("index", 0), result("outcount", 0)) {
        (Some(Some(0)), ..) => Vec::new(),
        (_, Some(index), _) => index.into_iter().map(|index| (index, 0)).collect(),
        (.., Some(count)) => {
            (0..count.unwrap_or(0)).filter_map(|at| Some((result("array_of_indices", at)??, at))).collect()
        }
        _ => (0..given).map(|at| (at, at)).collect(),
    }
}

fn status_place(call: &Call) -> Option<usize> {
    call.function.place("status").or(call.function.place("array_of_statuses"))
}

impl State {
    /// What a call of point-to-point communication sends and receives, unless its arguments are invalid.
    fn transfers(&self, call: &Call) -> Vec<Transfer> {
        let is_plain = call.function.place("partitions").is_none() && !call.function.stem.ends_with("_enqueue");
        let Some(party) = self.collectives.party(call, "comm").filter(|_| is_plain) else { return Vec::new() };
        let comm = &party.comm;
        let tag = |name: &str| call.number(name).or(call.number("tag")).map(|tag| tag as i32);
        let send = || {
            let (to, tag) = (comm.world_rank_of(call.rank("dest")?.0)?, tag("sendtag").filter(|tag| *tag >= 0)?);
            let data = call.data(PLAIN).or(call.data(["sendbuf", "sendcount", "sendtype"]))?;
            let is_buffered = call.function.stem.to_ascii_lowercase().contains("bsend");
            let (envelope, signature) = ((comm.rank() as i32, tag), Signature::of(&data));
            Some(Transfer::Send { party: party.id, to, envelope, data, signature, is_buffered })
        };
        let receive = || {
            let (source, tag) = (call.rank("source")?, tag("recvtag")?);
            let source = (source != railmpi_mpi::Rank::ANY).then_some(source.0);
            let only_other = (comm.peer_count() == 2 && !comm.is_inter()).then(|| 1 - comm.rank() as i32);
            let from = source.or(only_other).and_then(|source| comm.world_rank_of(source));
            (source.is_none() || from.is_some()).then_some(())?;
            let tag = if call.library.is_any_tag(tag) { None } else { Some((tag >= 0).then_some(tag)?) };
            let data = call.data(PLAIN).or(call.data(["recvbuf", "recvcount", "recvtype"]));
            Some(Transfer::Receive {
                party: party.id,
                from,
                pattern: (source, tag),
                data: data.map(|it| (it.clone(), Signature::of(&it))),
            })
        };
        send().into_iter().chain(receive()).collect()
    }

    fn start(&mut self, transfers: Vec<Transfer>, origin: &Origin) -> Active {
        let mut active = Active { origin: origin.clone(), send: None, receive: None, guards: Vec::new() };
        for transfer in transfers {
            match transfer {
                Transfer::Send { party, to, envelope, data, signature, is_buffered } => {
                    let is_ordered = self.only_thread.is_some();
                    let serial = (!is_buffered && is_ordered).then(|| self.next_serial());
                    self.messages.unmatched.extend(serial);
                    self.post.send(
                        to,
                        &Note::Message(Sent { party, envelope, signature, origin: origin.clone(), serial, is_ordered }),
                    );
                    active.send = Some((party, to, serial));
                    if !origin.call.contains("_replace") {
                        active.guards.extend(self.guard(&data, Use::Read, origin));
                    }
                }
                Transfer::Receive { party, from, pattern, data } => {
                    active.guards.extend(data.as_ref().and_then(|(data, _)| self.guard(data, Use::Write, origin)));
                    let receive =
                        Receive { pattern, signature: data.map(|(_, it)| it), origin: origin.clone(), envelope: None };
                    let wait = from.map(|from| Wait::Sender { from, party, pattern });
                    active.receive = Some((party, self.post_receive(party, receive), wait));
                }
            }
        }
        active
    }

    /// Gives the wait for its receiver. `status` is where its status is.
    fn end(&mut self, mut active: Active, call: &Call, status: Option<usize>, origin: &Origin) -> Option<Wait> {
        active.guards.drain(..).for_each(|guard| self.release(guard, Some(origin)));
        if let Some((party, serial, _)) = active.receive.take() {
            // The status of an exchange that does not block says nothing.
            match status.and_then(|at| call.library.status(at)).filter(|it| it.cancelled || it.source.0 >= 0) {
                Some(status) => {
                    self.end_receive(party, serial, (!status.cancelled).then_some((status.source.0, status.tag.0)))
                }
                None => self.blur(party),
            }
        }
        active.waits().next()
    }

    /// Stops following an operation whose outcome will not be known.
    fn abandon(&mut self, active: Active, is_send_sure: bool) {
        active.guards.into_iter().for_each(|guard| self.release(guard, None));
        active.receive.into_iter().for_each(|(party, ..)| self.blur(party));
        if let Some((party, to, _)) = active.send.filter(|_| !is_send_sure) {
            self.post.send(to, &Note::Blur(party));
        }
    }

    fn act_on_requests(&mut self, call: &Call, origin: &Origin) {
        for request in call.requests() {
            match call.function.stem {
                "Start" | "Startall" if !self.requests.active.contains_key(&request) => {
                    let active =
                        self.start(self.requests.persistent.get(&request).cloned().unwrap_or_default(), origin);
                    self.requests.active.insert(request, active);
                }
                "Request_free" => {
                    self.requests.active.remove(&request).into_iter().for_each(|active| self.abandon(active, true));
                    self.requests.persistent.remove(&request);
                }
                "Cancel" => {
                    let send = self.requests.active.get_mut(&request).and_then(|active| active.send.take());
                    send.into_iter().for_each(|(party, to, _)| self.post.send(to, &Note::Blur(party)));
                }
                // A program that has seen it complete may use the buffer.
                stem if stem.starts_with("Request_get_status") => {
                    let guards =
                        self.requests.active.get_mut(&request).map(|active| std::mem::take(&mut active.guards));
                    guards.into_iter().flatten().for_each(|guard| self.release(guard, None));
                }
                _ => {}
            }
        }
    }

    pub(super) fn begin_operations(&mut self, call: &mut Call, origin: &Origin) -> Plan {
        let (mut plan, stem) = (Plan::default(), call.function.stem);
        let makes_request = call.function.params.iter().any(|param| param.name == "request" && param.mode == "Out");
        if is_completion(call) {
            // They are taken out, since another thread may get their handles as soon as they have ended.
            plan.given = call.requests().into_iter().map(|it| (it, self.requests.active.remove(&it))).collect();
            if matches!(stem, "Wait" | "Waitall") {
                plan.waits = plan.given.iter().flat_map(|(_, active)| active).flat_map(Active::waits).collect();
            }
        } else if stem.to_ascii_lowercase().ends_with("probe") {
            if let (Some(Transfer::Receive { party, from: Some(from), pattern, .. }), None) =
                (self.transfers(call).pop(), call.word("flag"))
            {
                plan.waits.push(Wait::Sender { from, party, pattern });
            }
        } else if call.function.is_persistent && makes_request {
            return plan;
        } else if makes_request || call.word("dest").or(call.word("source")).is_some() {
            let mut active = self.start(self.transfers(call), origin);
            // What a collective that does not block reads from its first buffer.
            let read = call.function.collective.and(call.data(["sendbuf", "count", "datatype"]));
            if let Some(data) = read.filter(|data| {
                !call.library.is_in_place(data.address) && call.comm("comm").is_some_and(|comm| !comm.is_inter())
            }) {
                active.guards.extend(self.guard(&data, Use::Read, origin));
            }
            plan.waits = active.waits().filter(|_| !makes_request).collect();
            plan.own = Some(active);
        } else {
            self.act_on_requests(call, origin);
            return plan;
        }
        if let Some(place) = status_place(call).filter(|place| call.library.is_ignored(call.words[*place])) {
            plan.statuses = vec![0; plan.given.len().max(1) * call.library.sizes()[2].div_ceil(8)];
            call.words[place] = plan.statuses.as_mut_ptr().expose_provenance();
        }
        plan
    }

    /// Gives the waits for the receivers of the sends that have ended.
    pub(super) fn end_operations(&mut self, call: &Call, origin: &Origin, mut plan: Plan, code: i32) -> Vec<Wait> {
        let status = |index: usize| status_place(call).map(|place| call.words[place] + index * call.library.sizes()[2]);
        let made = call.function.params.iter().position(|param| param.name == "request" && param.mode == "Out");
        if code != 0 {
            let all = plan.given.into_iter().filter_map(|(_, active)| active).chain(plan.own);
            all.for_each(|active| self.abandon(active, false));
            return Vec::new();
        }
        let has_claimed =
            call.function.stem.to_ascii_lowercase().ends_with("mprobe") && call.number_in("flag", 0) != Some(0);
        let own = if has_claimed { Some(self.start(self.transfers(call), origin)) } else { plan.own };
        match (made.map(|place| call.library.single_out(call.words[place])), own) {
            (Some(request), Some(active)) => _ = self.requests.active.insert(request, active),
            (Some(request), None) => _ = self.requests.persistent.insert(request, self.transfers(call)),
            (None, Some(active)) => return self.end(active, call, status(0), origin).into_iter().collect(),
            (None, None) => {}
        }
        let mut waits = Vec::new();
        for (place, status_index) in if is_completion(call) { ended(call, plan.given.len()) } else { Vec::new() } {
            let active = plan.given.get_mut(place).and_then(|(_, active)| active.take());
            waits.extend(active.and_then(|active| self.end(active, call, status(status_index), origin)));
        }
        self.requests.active.extend(plan.given.into_iter().filter_map(|(request, active)| Some((request, active?))));
        // The other calls would have ended another request, or none.
        waits.retain(|_| matches!(call.function.stem, "Wait" | "Waitall"));
        waits
    }

    pub(super) fn report_open_requests(&mut self, end: &Origin) {
        for active in std::mem::take(&mut self.requests.active).into_values() {
            self.report(
                "a request has never been completed",
                &[(&active.origin, "starts it".into()), (end, "comes first".into())],
            );
        }
    }
}
