//! The PMI-1 server: it answers the requests of ranks.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use railmpi_runtime::launcher::exit_status;
use railmpi_runtime::pmi::{MAX_MESSAGE, Message, escape, unescape};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::options::{Program, count};
use super::supervisor::{Phase, Supervisor};

impl Supervisor {
    /// Answers all that a rank has sent.
    pub(super) fn serve(&mut self, key: usize) {
        let mut buffer = [0; 4096];
        while let Some(rank) = self.ranks.get_mut(key)
            && let Some(socket) = &rank.pmi
        {
            match recv(socket, &mut buffer, RecvFlags::DONTWAIT) {
                Ok((len @ 1.., _)) if rank.input.len() < MAX_MESSAGE => rank.input.extend(&buffer[..len]),
                Err(Errno::AGAIN | Errno::INTR) => return,
                _ => return self.disconnect(key),
            }
            while let Some(request) = Message::take(&mut self.ranks[key].input) {
                if let Some(reply) = self.answer(key, &request) {
                    self.reply(key, &reply);
                }
            }
        }
    }

    /// A rank that does not read its replies loses them, rather than stall the others.
    fn reply(&self, key: usize, reply: &str) {
        if let Some(socket) = &self.ranks[key].pmi {
            _ = send(socket, format!("cmd={reply}\n").as_bytes(), SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        }
    }

    fn answer(&mut self, key: usize, request: &Message) -> Option<String> {
        let field = |name| request.get(name).unwrap_or_default();
        let rank = &mut self.ranks[key];
        let job = &mut self.jobs[rank.job];
        Some(match request.command() {
            "init" => {
                (rank.phase, job.uses_mpi) = (Phase::Joined, true);
                let job = rank.job;
                self.check_complete(job);
                let code = if field("pmi_version") == "1" { 0 } else { -1 };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code} railmpi=1")
            }
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024 rc=0".into(),
            "get_appnum" => format!("appnum appnum={} rc=0", rank.appnum),
            "get_my_kvsname" => format!("my_kvsname kvsname={} rc=0", job.name),
            "get_universe_size" => {
                format!("universe_size size={} rc=0", self.options.universe.map_or(-1, i64::from))
            }
            "put" => {
                job.values.insert(field("key").into(), field("value").into());
                "put_result rc=0".into()
            }
            "get" => match job.values.get(field("key")) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=key_not_found".into(),
            },
            "barrier_in" => {
                job.in_barrier.push(key);
                if job.in_barrier.len() == job.size as usize {
                    let waiting = std::mem::take(&mut job.in_barrier);
                    waiting
                        .into_iter()
                        .filter(|key| self.ranks.contains(*key))
                        .for_each(|key| self.reply(key, "barrier_out"));
                }
                return None;
            }
            "finalize" => {
                rank.phase = Phase::Finalized;
                if rank.pid.is_none() {
                    self.awaiting_parent = false;
                }
                "finalize_ack rc=0".into()
            }
            "abort" => {
                self.end(exit_status(request.number("exitcode").unwrap_or(1)));
                return None;
            }
            "publish_name" if self.names.contains_key(field("service")) => {
                "publish_result rc=1 msg=it%20is%20taken".into()
            }
            "publish_name" => {
                self.names.insert(field("service").into(), field("port").into());
                "publish_result rc=0".into()
            }
            "lookup_name" => match self.names.get(field("service")) {
                Some(port) => format!("lookup_result rc=0 port={port}"),
                None => "lookup_result rc=1 msg=service_not_found".into(),
            },
            "unpublish_name" => {
                format!("unpublish_result rc={}", u8::from(self.names.remove(field("service")).is_none()))
            }
            "spawn" => {
                rank.spawning.push(request.clone());
                if request.number::<u32>("spawnssofar") < request.number("totspawns") {
                    return None;
                }
                let (requests, env) = (std::mem::take(&mut rank.spawning), job.env.get(rank.appnum).cloned());
                match self.spawn(&requests, &Program { env: env.unwrap_or_default(), ..Program::default() }) {
                    Ok(()) => "spawn_result rc=0".into(),
                    Err(error) => format!("spawn_result rc=1 msg={}", escape(format!("{error:#}"))),
                }
            }
            _ => "error rc=-1 msg=unknown_command".into(),
        })
    }

    fn spawn(&mut self, requests: &[Message], template: &Program) -> Result<()> {
        let mut programs = Vec::new();
        for request in requests {
            let hint = |name| pairs(request, "info").find(|(key, _)| *key == name).map(|(_, value)| unescape(value));
            if let Some(host) = hint("host") {
                let mut hosts = Vec::new();
                super::hostlist::add_list(&String::from_utf8_lossy(host.as_bytes()), &mut hosts)?;
                anyhow::ensure!(
                    hosts.iter().all(|host| host.is_local()),
                    "start the job with --host to spawn on {host:?}"
                );
            }
            programs.push(Program {
                name: unescape(request.get("execname").context("no program was named")?),
                args: (1..).map_while(|index| request.get(&format!("arg{index}"))).map(unescape).collect(),
                count: Some(count(request.get("nprocs").unwrap_or_default())?),
                wdir: hint("wdir").map(Into::into),
                path: hint("path"),
                base: hint("caller_dir").unwrap_or_default().into(),
                ..template.clone()
            });
        }
        let job = self.start_job(&programs)?;
        let given = requests.iter().flat_map(|request| pairs(request, "preput"));
        self.jobs[job].values.extend(given.map(|(key, value)| (key.into(), value.into())));
        Ok(())
    }
}

/// The numbered keys and values of one sort in a spawn request.
fn pairs<'a>(request: &'a Message, sort: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    (0..).map_while(move |index| {
        request.get(&format!("{sort}_key_{index}")).zip(request.get(&format!("{sort}_val_{index}")))
    })
}
