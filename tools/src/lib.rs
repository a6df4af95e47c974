//! The profile and the check of a rank, which stand between a program and the entry points of a C library.
//!
//! Every `MPI_` name jumps through a table of entries. While the tools are off, those are the `PMPI_` functions. Here
//! they are replaced by stubs that describe any call by the table of functions, so nothing is compiled for each ABI.

#![warn(missing_docs)]
#![deny(unsafe_code)]

#[allow(unsafe_code, reason = "it reads the arguments that the program vouches for")]
mod call;
mod check;
mod profile;
pub mod record;
#[allow(unsafe_code, reason = "it walks the stack")]
mod sites;
#[allow(unsafe_code, reason = "it is assembly")]
mod stubs;
#[allow(unsafe_code, reason = "it reads the processor's clock, and masks signals")]
mod system;

use std::sync::atomic::AtomicPtr;
use std::sync::{Arc, OnceLock};

use call::{Call, Function};
use check::Check;
use profile::Profile;
use railmpi_datatype::{Datatype, Op};
use railmpi_mpi::{Comm, Rank, Result, Status, Window};

/// What the tools need to know of an ABI. A handle comes as the word that the program has passed.
pub trait Library: Sync {
    /// The bytes of a handle in an array, of a file's handle, and of a status.
    fn sizes(&self) -> [usize; 3];
    /// The number that stands for a handle.
    fn id(&self, handle: usize) -> u32;
    /// Whether that is the number of an object that the program has made.
    fn is_made(&self, id: u32) -> bool;
    /// The number of `MPI_COMM_WORLD`.
    fn world(&self) -> u32;
    /// A communicator, if the handle is valid.
    fn comm(&self, handle: usize) -> Option<&Arc<Comm>>;
    /// A committed datatype.
    fn datatype(&self, handle: usize) -> Option<&Datatype>;
    /// A predefined operation.
    fn op(&self, handle: usize) -> Option<Op>;
    /// A window.
    fn window(&self, handle: usize) -> Option<&Window>;
    /// A rank, which may be a special one.
    fn rank(&self, raw: i32) -> Option<Rank>;
    /// Whether a tag is `MPI_ANY_TAG`.
    fn is_any_tag(&self, raw: i32) -> bool;
    /// Whether an address is `MPI_IN_PLACE`.
    fn is_in_place(&self, address: usize) -> bool;
    /// Whether an address is `MPI_STATUS_IGNORE`.
    fn is_ignored(&self, status: usize) -> bool;
    /// The status at an address.
    fn status(&self, address: usize) -> Option<Status>;
    /// Gives the request at an address a handle of its own if it shares one, and returns its number.
    fn single_out(&self, request: usize) -> u32;
}

struct Tools {
    library: &'static dyn Library,
    functions: Vec<Option<Function>>,
    profile: Option<Arc<Profile>>,
    check: Option<Arc<Check>>,
}

static TOOLS: OnceLock<Tools> = OnceLock::new();

/// Starts the tools that the parameters ask for, on all ranks of the world.
pub fn start(library: &'static dyn Library, entries: &[AtomicPtr<()>], world: &Arc<Comm>) -> Result<()> {
    let [profile, check] = world.mpi().wanted_tools();
    if profile.is_none() && check.is_none() {
        return Ok(());
    }
    let check = check.map(|level| Check::start(library, world, level == "leaks")).transpose()?;
    let profile = profile.map(|files| Profile::start(world, &files)).transpose()?;
    let tools = TOOLS.get_or_init(|| Tools { library, functions: Function::all(entries), profile, check });
    stubs::install(entries, |index| tools.functions[index].is_some())
}

/// Ends them, at `MPI_Finalize`.
pub fn finish() {
    let Some(tools) = TOOLS.get() else { return };
    let check = tools.check.as_ref().map(|check| ("check", check.finish()));
    let profile = tools.profile.as_ref().map(|profile| ("profile", profile.finish()));
    for (tool, outcome) in check.into_iter().chain(profile) {
        outcome.unwrap_or_else(|cause| railmpi_runtime::tell(format_args!("the {tool} is incomplete: {cause}")));
    }
}

/// Saves what there is, since the job is about to end. If a tool is on, it says where the program is.
pub fn last_words() -> Option<String> {
    let tools = TOOLS.get()?;
    tools.profile.iter().for_each(|profile| profile.save());
    tools.check.iter().for_each(|check| check.last_words());
    railmpi_runtime::site::current()
}

#[inline(always)]
fn intercept(index: usize, words: [usize; call::MOST], frame: sites::Frame) -> usize {
    let tools = TOOLS.get().expect("the stubs are installed last");
    let function = tools.functions[index].as_ref().expect("only these have a stub");
    let mut call = Call { function, words, library: tools.library, site: sites::of(frame) };
    let run = |call: &Call| match &tools.profile {
        Some(profile) => profile.observe(call),
        None => call.run(),
    };
    (match &tools.check {
        Some(check) => check.observe(&mut call, &run),
        None => run(&call),
    }) as usize
}
