//! The PMI-1 server of one host. What it cannot answer itself goes up the tree.
//!
//! A rank inherits its connection. One whose wrapper has closed that calls an abstract socket, as the same user.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use anyhow::{Context, Result};
use railmpi_runtime::launcher::{OTHER_HOSTS_KEY, exit_status};
use railmpi_runtime::pmi::{MAX_MESSAGE, Message, escape, unescape};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt};

use super::ranks::Ranks;
use crate::mpiexec::poller::Source;
use crate::mpiexec::protocol::{App, Fate, JobId, Phase, Question, RankId, Report, Spawn};
use crate::mpiexec::text::count;
use crate::mpiexec::tree::random;

/// Appends what a socket has, and says whether there may be more. An error is its end.
fn receive(socket: &UnixStream, input: &mut Vec<u8>) -> Result<bool, ()> {
    let mut buffer = [0; 4096];
    match recv(socket, &mut buffer, RecvFlags::DONTWAIT) {
        Ok((len @ 1.., _)) if input.len() < MAX_MESSAGE => input.extend(&buffer[..len]),
        Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
        _ => return Err(()),
    }
    Ok(true)
}

impl Ranks {
    /// The name of the abstract socket, which begins with our pid.
    pub fn listen(&mut self) -> Result<String> {
        if self.listener.is_none() {
            let name = format!("{}-railmpi-agent-{}", std::process::id(), hex::encode(random::<8>()));
            let listener = SocketAddr::from_abstract_name(&name).and_then(|address| UnixListener::bind_addr(&address));
            let listener = listener.context("cannot listen for the ranks")?;
            listener.set_nonblocking(true)?;
            self.poller.watch(&listener, Source::RankListener, 0)?;
            self.listener = Some((listener, name));
        }
        Ok(self.listener.iter().map(|(_, name)| name.as_str()).collect())
    }

    pub fn accept(&mut self) {
        let Some(Ok((socket, _))) = self.listener.as_ref().map(|(listener, _)| listener.accept()) else { return };
        let is_ours = sockopt::socket_peercred(&socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid());
        if is_ours && self.poller.watch(&socket, Source::RankCaller, self.callers.vacant_key()).is_ok() {
            self.callers.insert((socket, Vec::new()));
        }
    }

    /// A caller's first line names the rank whose connection it replaces.
    pub fn hear_caller(&mut self, key: usize) {
        let Some((socket, input)) = self.callers.get_mut(key) else { return };
        let (is_open, claim) = (receive(socket, input).is_ok(), Message::take(input));
        if is_open && claim.is_none() {
            return;
        }
        let (socket, input) = self.callers.remove(key);
        self.poller.unwatch(&socket);
        let rank = claim.and_then(|claim| {
            let (job, _) = self.jobs.iter().find(|(_, job)| claim.get("kvsname") == Some(&job.launch.name))?;
            self.keys.get(&RankId { job: *job, number: claim.number("rank")? }).copied()
        });
        if let Some(key) = rank.filter(|key| self.poller.watch(&socket, Source::Rank, *key).is_ok()) {
            self.ranks[key].pmi.replace(socket).into_iter().for_each(|old| self.poller.unwatch(old));
            self.ranks[key].input = input;
            self.serve(key);
        }
    }

    /// Answers all that a rank has sent.
    pub fn serve(&mut self, key: usize) {
        while let Some(rank) = self.ranks.get_mut(key) {
            if let Some(request) = Message::take(&mut rank.input) {
                let id = rank.id;
                self.answer(key, &request).into_iter().for_each(|reply| self.reply(id, &reply));
                continue;
            }
            match rank.pmi.as_ref().map(|socket| receive(socket, &mut rank.input)) {
                Some(Ok(true)) => {}
                Some(Err(())) => self.disconnect(key),
                _ if rank.pid.is_none() && rank.phase == Phase::Finalized => self.remove(key, Fate::Exited(0)),
                _ => return,
            }
        }
    }

    fn disconnect(&mut self, key: usize) {
        let rank = &mut self.ranks[key];
        rank.pmi.take().into_iter().for_each(|socket| self.poller.unwatch(socket));
        if rank.pid.is_none() && rank.phase != Phase::Finalized {
            self.reports.push(Report::Abort(1));
            self.remove(key, Fate::Exited(0));
        }
    }

    /// A rank that does not read its replies loses them, rather than stall the others.
    pub fn reply(&self, rank: RankId, reply: &str) {
        if let Some(socket) = self.keys.get(&rank).and_then(|key| self.ranks[*key].pmi.as_ref()) {
            let line = format!("cmd={reply}\n");
            if line.len() > 32 << 10 {
                _ = sockopt::set_socket_send_buffer_size(socket, line.len());
            }
            _ = send(socket, line.as_bytes(), SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        }
    }

    pub fn release(&mut self, job: JobId) {
        let Some(job) = self.jobs.get_mut(&job) else { return };
        job.is_fenced = false;
        std::mem::take(&mut job.in_fence).into_iter().for_each(|rank| self.reply(rank, "barrier_out"));
    }

    pub fn pass_value(&mut self, job: JobId, key: &str, value: Option<&str>) {
        let waiting = self.jobs.get_mut(&job).and_then(|job| job.asked.remove(key));
        let reply = value.map_or("rc=-1 msg=key_not_found".into(), |value| format!("rc=0 value={value}"));
        waiting.into_iter().flatten().for_each(|rank| self.reply(rank, &format!("get_result {reply}")));
    }

    fn answer(&mut self, key: usize, request: &Message) -> Option<String> {
        let field = |name| String::from(request.get(name).unwrap_or_default());
        let rank = &mut self.ranks[key];
        let (id, job) = (rank.id, self.jobs.get_mut(&rank.id.job)?);
        let report = match request.command() {
            "init" => {
                rank.phase = Phase::Joined;
                self.reports.extend((!std::mem::replace(&mut job.joined, true)).then_some(Report::Joined(id.job)));
                let (code, others) =
                    (if field("pmi_version") == "1" { 0 } else { -1 }, u8::from(job.launch.other_hosts));
                // The first release of the library takes this word to mean that the job has one host.
                let alone = if job.share == job.launch.map.size() as usize { " railmpi=1" } else { "" };
                let ours = format!("{OTHER_HOSTS_KEY}={others}{alone}");
                return Some(format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code} {ours}"));
            }
            "get_maxes" => return Some("maxes kvsname_max=256 keylen_max=64 vallen_max=1024 rc=0".into()),
            "get_appnum" => return Some(format!("appnum appnum={} rc=0", rank.app)),
            "get_my_kvsname" => return Some(format!("my_kvsname kvsname={} rc=0", job.launch.name)),
            "get_universe_size" => {
                return Some(format!("universe_size size={} rc=0", job.launch.universe.map_or(-1, i64::from)));
            }
            "put" => {
                job.values.insert(field("key"), field("value"));
                job.fresh.push((field("key"), field("value")));
                return Some("put_result rc=0".into());
            }
            "finalize" => {
                rank.phase = Phase::Finalized;
                return Some("finalize_ack rc=0".into());
            }
            "get" => {
                if let Some(value) = job.values.get(&field("key")) {
                    return Some(format!("get_result rc=0 value={value}"));
                }
                job.asked.entry(field("key")).or_default().push(id);
                Report::Get { job: id.job, key: field("key") }
            }
            "barrier_in" => {
                job.in_fence.push(id);
                job.full_fence(id.job)?
            }
            "watch" => match self.obituaries.add_reader(rank.pmi.as_ref()?) {
                Ok(()) => Report::Tolerant,
                Err(error) => return Some(format!("watch_result rc=1 msg={}", escape(error.to_string()))),
            },
            "abort" => {
                self.streams.drain(|rank| rank == id, true, &mut self.reports);
                Report::Abort(exit_status(request.number("exitcode").unwrap_or(1)))
            }
            "publish_name" => Report::Ask(id, Question::Publish { service: field("service"), port: field("port") }),
            "lookup_name" => Report::Ask(id, Question::Lookup(field("service"))),
            "unpublish_name" => Report::Ask(id, Question::Unpublish(field("service"))),
            "spawn" => {
                rank.spawning.push(request.clone());
                if request.number::<u32>("spawnssofar") < request.number("totspawns") {
                    return None;
                }
                match spawn_question(&std::mem::take(&mut rank.spawning), &job.launch.apps.get(rank.app)?.0) {
                    Ok(question) => Report::Ask(id, question),
                    Err(error) => return Some(format!("spawn_result rc=1 msg={}", escape(format!("{error:#}")))),
                }
            }
            _ => return Some("error rc=-1 msg=unknown_command".into()),
        };
        self.reports.push(report);
        None
    }
}

/// The children inherit the variables of the caller's program.
fn spawn_question(requests: &[Message], caller: &App) -> Result<Question> {
    let mut programs = Vec::new();
    for request in requests {
        let hint = |name| pairs(request, "info").find(|(key, _)| *key == name).map(|(_, value)| unescape(value));
        let app = App {
            name: unescape(request.get("execname").context("no program was named")?),
            args: (1..).map_while(|index| request.get(&format!("arg{index}"))).map(unescape).collect(),
            wdir: hint("wdir"),
            path: hint("path"),
            base: hint("caller_dir").unwrap_or(caller.base.clone()),
            ..caller.clone()
        };
        let hosts = hint("host").map(|list| list.to_string_lossy().into());
        programs.push(Spawn { app, count: count(request.get("nprocs").unwrap_or_default())?, hosts });
    }
    let given = requests.iter().flat_map(|request| pairs(request, "preput"));
    Ok(Question::Spawn(programs, given.map(|(key, value)| (key.into(), value.into())).collect()))
}

/// The numbered keys and values of one sort in a spawn request.
fn pairs<'a>(request: &'a Message, sort: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    (0..).map_while(move |index| {
        request.get(&format!("{sort}_key_{index}")).zip(request.get(&format!("{sort}_val_{index}")))
    })
}
