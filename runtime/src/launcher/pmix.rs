//! A job under a PMIx launcher: `prterun`, or `srun --mpi=pmix`.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use railmpi_btl_api::{Error, Process};
use rustix::event::{EventfdFlags, eventfd};

use super::helper::Helper;
use super::pmix_library::{self as sys, App, Bytes, Calls, Data, Info, Proc, Published, Value};
use super::{Command, Hosts, Job, Launcher, job_id, unpublished};
use crate::variables::{PARENT_PORT, parsed};

/// What the library's thread tells us at the end of a fence.
struct Fence {
    status: AtomicI32,
    doorbell: OwnedFd,
}

extern "C" fn fence_ended(status: c_int, fence: *mut c_void) {
    // SAFETY: `start_fence` passed one counted reference, and the library calls back once.
    let fence = unsafe { Arc::from_raw(fence.cast::<Fence>()) };
    fence.status.store(status, Ordering::Release);
    _ = rustix::io::write(&fence.doorbell, &1u64.to_ne_bytes());
}

fn key(name: &str) -> Result<[u8; 512], Error> {
    let mut key = [0; 512];
    let too_long = || Error::new(format!("PMIx takes no name as long as {name}"));
    key[..511].get_mut(..name.len()).ok_or_else(too_long)?.copy_from_slice(name.as_bytes());
    Ok(key)
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Error> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Error::new(format!("{:?} holds a zero byte", text.as_ref())))
}

/// The contents of a number, string or byte object.
///
/// # Safety
/// The library made the value, and it is not used again.
unsafe fn consume(value: Value) -> Option<Vec<u8>> {
    // SAFETY: `kind` says which field is valid, and the library allocates with `malloc`.
    unsafe {
        let bytes = match value.kind {
            sys::UINT32 => return Some(value.data.number.to_ne_bytes().into()),
            sys::STRING | sys::BYTE_OBJECT if value.data.bytes.0.is_null() => Vec::new(),
            sys::STRING => CStr::from_ptr(value.data.bytes.0.cast()).to_bytes().into(),
            sys::BYTE_OBJECT => std::slice::from_raw_parts(value.data.bytes.0, value.data.bytes.1).into(),
            _ => return None,
        };
        libc::free(value.data.bytes.0.cast_mut().cast());
        Some(bytes)
    }
}

fn get(calls: &Calls, owner: Proc, name: &str, qualifiers: &[Info]) -> Option<Vec<u8>> {
    let list = if qualifiers.is_empty() { null() } else { qualifiers.as_ptr() };
    let mut value = null_mut();
    // SAFETY: the arguments outlive the call, which on success hands over a value from `malloc`.
    unsafe {
        if (calls.get)(&owner, key(name).ok()?.as_ptr(), list, qualifiers.len(), &mut value) != 0 || value.is_null() {
            return None;
        }
        let contents = consume(*value);
        libc::free(value.cast());
        contents
    }
}

fn number(calls: &Calls, owner: Proc, name: &str) -> Option<u32> {
    Some(u32::from_ne_bytes(get(calls, owner, name, &[])?.try_into().ok()?))
}

/// Where the ranks are. It takes one call if the launcher has the map as text, and otherwise two for each host.
fn find_hosts(calls: &Calls, me: Proc, size: u32) -> Result<Hosts, Error> {
    let job = Proc { rank: sys::WHOLE_JOB, ..me };
    if number(calls, job, "pmix.local.size") == Some(size) {
        return Ok(Hosts::single(size));
    }
    // An optional value is not asked of the server.
    let flag = |name| key(name).map(|key| Info::new(key, sys::BOOL, Data { flag: true }));
    let text = |name, qualifiers: &[Info]| String::from_utf8(get(calls, job, name, qualifiers)?).ok();
    if let Some(hosts) = text("pmix.anlmap", &[flag("pmix.optional")?]).and_then(|it| Hosts::from_mapping(&it, size)) {
        return Ok(hosts);
    }
    let (mut labels, mut lists_ranks) = (vec![None; size as usize], true);
    for rank in 0..size as usize {
        if labels[rank].is_some() {
            continue;
        }
        let node = number(calls, Proc { rank: rank as u32, ..me }, "pmix.nodeid");
        labels[rank] = node.or(Some(!(rank as u32)));
        let Some(node) = node.filter(|_| lists_ranks) else { continue };
        let which = Info::new(key("pmix.nodeid")?, sys::UINT32, Data { number: node });
        let list = text("pmix.lpeers", &[flag("pmix.node.info")?, which, flag("pmix.optional")?]).unwrap_or_default();
        let neighbours = Vec::from_iter(list.split(',').filter_map(|rank| rank.parse::<usize>().ok()));
        lists_ranks = neighbours.contains(&rank);
        for neighbour in neighbours.into_iter().filter(|it| lists_ranks && *it < size as usize) {
            labels[neighbour] = Some(node);
        }
    }
    Ok(Hosts::from_labels(labels.into_iter().flatten()))
}

pub(super) struct Pmix {
    calls: &'static Calls,
    me: Proc,
    job: Job,
    fence: Arc<Fence>,
    in_fence: bool,
    /// Whether anything has been published since the last fence. All ranks publish at the same steps.
    has_published: bool,
    helper: Helper,
}

impl Pmix {
    pub fn join() -> Result<Self, Error> {
        let (calls, mut me) = (sys::load()?, Proc::EMPTY);
        // SAFETY: `me` is writable, and there are no directives.
        calls.check(unsafe { (calls.init)(&mut me, null(), 0) }, "reach the launcher")?;
        let number = |rank, name| number(calls, Proc { rank, ..me }, name);
        let size = number(sys::WHOLE_JOB, "pmix.job.size").ok_or_else(|| Error::new("PMIx gave no size of the job"))?;
        let hosts = find_hosts(calls, me, size)?;
        let namespace = me.namespace.split(|byte| *byte == 0).next().unwrap_or_default();
        let job = Job {
            me: Process { job: job_id(namespace), rank: me.rank },
            size,
            appnum: number(me.rank, "pmix.appnum"),
            universe: number(sys::WHOLE_JOB, "pmix.univ.size"),
            hosts,
            parent_port: parsed(PARENT_PORT),
        };
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let doorbell = doorbell.map_err(|error| Error::os("make a doorbell for PMIx", error))?;
        let fence = Arc::new(Fence { status: AtomicI32::new(0), doorbell });
        Ok(Self { calls, me, job, fence, in_fence: false, has_published: false, helper: Helper::default() })
    }

    fn is_under_slurm(&self) -> bool {
        self.me.namespace.starts_with(b"slurm.")
    }

    fn spawn_through_launcher(&self, commands: &[Command], parent_port: &str) -> Result<(), Error> {
        let here = std::env::current_dir().unwrap_or_default();
        let mut env = vec![c_string(format!("{PARENT_PORT}={parent_port}"))?];
        for (mut name, value) in std::env::vars_os() {
            if name.as_bytes().starts_with(b"RAILMPI_") && name != PARENT_PORT || name == "LD_AUDIT" {
                name.extend(["=".as_ref(), value.as_os_str()]);
                env.push(c_string(name)?);
            }
        }
        let mut texts = Vec::new();
        for command in commands {
            let folders = command.hint("path").into_iter().flat_map(std::env::split_paths);
            let found = folders.map(|folder| here.join(folder).join(&command.program)).find(|path| path.is_file());
            let program = found.map_or(command.program.clone(), Into::into);
            let argv = [&program].into_iter().chain(&command.args).map(c_string).collect::<Result<Vec<_>, _>>()?;
            texts.push((argv, c_string(here.join(command.hint("wdir").unwrap_or(".")))?));
        }
        let list = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([null()]).collect();
        let env: Vec<*const c_char> = list(&env);
        let argvs: Vec<_> = texts.iter().map(|(argv, _)| list(argv)).collect();
        let apps: Vec<_> = (0..commands.len())
            .map(|index| App {
                program: argvs[index][0],
                argv: argvs[index].as_ptr(),
                env: env.as_ptr(),
                directory: texts[index].1.as_ptr(),
                count: commands[index].count as c_int,
                info: null(),
                info_len: 0,
            })
            .collect();
        // SAFETY: every list ends with a null pointer and outlives the call, and the buffer holds any namespace.
        let status = unsafe { (self.calls.spawn)(null(), 0, apps.as_ptr(), apps.len(), [0; 256].as_mut_ptr()) };
        self.calls.check(status, "spawn")
    }
}

impl Launcher for Pmix {
    fn job(&self) -> &Job {
        &self.job
    }

    fn publish(&mut self, name: &str, value: &[u8]) -> Result<(), Error> {
        let value = Value { kind: sys::BYTE_OBJECT, data: Data { bytes: Bytes(value.as_ptr(), value.len()) } };
        // SAFETY: the library copies key and value.
        let status = unsafe { (self.calls.put)(sys::SCOPE_GLOBAL, key(&format!("railmpi.{name}"))?.as_ptr(), &value) };
        self.has_published = true;
        self.calls.check(status, "store a value")
    }

    fn start_fence(&mut self) -> Result<(), Error> {
        // SAFETY: the library is connected.
        self.calls.check(unsafe { (self.calls.commit)() }, "send this rank's values")?;
        // A fence without data takes Slurm's tree, which in 22.05 lets a host pass before the others have come.
        let collects = std::mem::take(&mut self.has_published) || self.is_under_slurm();
        let collect = Info::new(key("pmix.collect")?, sys::BOOL, Data { flag: collects });
        let fence = Arc::into_raw(Arc::clone(&self.fence)).cast_mut().cast();
        // SAFETY: the library packs the directive before it returns, and `fence_ended` takes the reference.
        match unsafe { (self.calls.fence)(null(), 0, &collect, 1, fence_ended, fence) } {
            0 => {}
            sys::ALREADY_DONE => fence_ended(0, fence),
            failure => fence_ended(failure, fence),
        }
        self.in_fence = true;
        Ok(())
    }

    fn fence_done(&mut self) -> Result<bool, Error> {
        self.in_fence = self.in_fence && rustix::io::read(&self.fence.doorbell, &mut [0; 8]).is_err();
        self.calls.check(self.fence.status.load(Ordering::Acquire), "gather all ranks").map(|()| !self.in_fence)
    }

    fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.fence.doorbell.as_fd())
    }

    fn lookup(&mut self, rank: u32, name: &str) -> Result<Vec<u8>, Error> {
        get(self.calls, Proc { rank, ..self.me }, &format!("railmpi.{name}"), &[])
            .ok_or_else(|| unpublished(rank, name))
    }

    fn spawn(&mut self, commands: &[Command], parent_port: &str, mpiexec: &Path) -> Result<(), Error> {
        if !self.may_spawn_elsewhere() {
            return self.helper.start(mpiexec)?.spawn(commands, parent_port);
        }
        self.spawn_through_launcher(commands, parent_port)
    }

    fn may_spawn_elsewhere(&self) -> bool {
        !self.is_under_slurm()
    }

    fn publish_name(&mut self, service: &str, port: &str) -> Result<(), Error> {
        let port = c_string(port)?;
        let info = Info::new(key(service)?, sys::STRING, Data { bytes: Bytes(port.as_ptr().cast(), 0) });
        // SAFETY: the string outlives the call.
        self.calls.check(unsafe { (self.calls.publish)(&info, 1) }, &format!("publish the name {service}"))
    }

    fn lookup_name(&mut self, service: &str) -> Result<Option<String>, Error> {
        let value = Value { kind: 0, data: Data { whole: [0; 3] } };
        let mut entry = Published { owner: Proc::EMPTY, key: key(service)?, value };
        // SAFETY: the library fills in the one entry, whose value is then ours.
        let port = unsafe { ((self.calls.lookup)(&mut entry, 1, null(), 0) == 0).then(|| consume(entry.value)) };
        Ok(port.flatten().and_then(|port| String::from_utf8(port).ok()))
    }

    fn unpublish_name(&mut self, service: &str) -> Result<bool, Error> {
        // The library reports success for a name that does not exist.
        if self.lookup_name(service)?.is_none() {
            return Ok(false);
        }
        let key = key(service)?;
        // SAFETY: the list ends with a null pointer, and outlives the call.
        let status = unsafe { (self.calls.unpublish)([key.as_ptr(), null()].as_ptr(), null(), 0) };
        self.calls.check(status, &format!("unpublish the name {service}")).map(|()| true)
    }

    fn finalize(&mut self) -> Result<(), Error> {
        // SAFETY: the library is connected, and there are no directives.
        self.helper.finish().and(self.calls.check(unsafe { (self.calls.finalize)(null(), 0) }, "finalize"))
    }
}
