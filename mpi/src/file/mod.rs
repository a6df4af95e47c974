//! MPI-IO.
//!
//! A file holds the program's bytes and nothing else. Nothing is cached, and no write touches a byte that it was not
//! given, so ranks need not share a page cache. The shared pointer and the lock of atomic mode live in a window.

mod hints;
mod independent;
#[allow(unsafe_code, reason = "it is where buffers become slices, and slices buffers")]
mod memory;
mod pieces;
mod representation;
mod transfer;
mod two_phase;
mod view;

use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use railmpi_datatype::{Datatype, Op};

pub use representation::{Conversion, Representation};
pub use transfer::{Direction, Place, Sharing, Whence};

use self::independent::Descriptor;
use self::view::View;
use crate::{Class, Comm, Error, Flavor, Info, Result, Window, ensure};

bitflags::bitflags! {
    /// How a file is opened.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Amode: u32 {
        /// For reading only.
        const READ_ONLY = 1;
        /// For writing only.
        const WRITE_ONLY = 1 << 1;
        /// For both.
        const READ_WRITE = 1 << 2;
        /// It is made if it is not there.
        const CREATE = 1 << 3;
        /// It must not be there.
        const EXCLUSIVE = 1 << 4;
        /// It is removed when it is closed.
        const DELETE_ON_CLOSE = 1 << 5;
        /// Nobody else has it open.
        const UNIQUE_OPEN = 1 << 6;
        /// Only the shared pointer is used.
        const SEQUENTIAL = 1 << 7;
        /// The pointers begin at its end.
        const APPEND = 1 << 8;
    }
}

/// A file that the ranks of a communicator have opened together.
pub struct File {
    comm: Arc<Comm>,
    descriptor: Arc<Descriptor>,
    /// The path as the program gave it.
    name: String,
    amode: Amode,
    view: Mutex<Arc<View>>,
    /// The individual pointer, in bytes of the view.
    pointer: Mutex<u64>,
    /// The shared pointer is the word of its rank 0. The mutex keeps this rank's threads to one epoch at a time.
    shared: Mutex<Window>,
    atomic: AtomicBool,
    hints: Mutex<Info>,
}

fn failure(attempt: &str, path: &Path, cause: &io::Error) -> Error {
    let class = match cause.kind() {
        ErrorKind::NotFound => Class::NoSuchFile,
        ErrorKind::PermissionDenied => Class::Access,
        ErrorKind::AlreadyExists => Class::FileExists,
        ErrorKind::StorageFull => Class::NoSpace,
        ErrorKind::QuotaExceeded => Class::Quota,
        ErrorKind::ReadOnlyFilesystem => Class::ReadOnly,
        ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy => Class::FileInUse,
        ErrorKind::InvalidFilename | ErrorKind::IsADirectory | ErrorKind::NotADirectory => Class::BadFile,
        _ => Class::Io,
    };
    Error::new(class, format_args!("cannot {attempt} {}: {cause}", path.display()))
}

/// A name without the prefix by which other libraries choose a driver.
fn without_driver(path: &Path) -> &Path {
    let strip = |name: &'static str| path.to_str()?.strip_prefix(name).map(Path::new);
    ["ufs:", "nfs:", "lustre:", "gpfs:", "xfs:", "panfs:"].into_iter().find_map(strip).unwrap_or(path)
}

fn check_amode(amode: Amode) -> Result<()> {
    let directions = amode & (Amode::READ_ONLY | Amode::WRITE_ONLY | Amode::READ_WRITE);
    ensure!(
        directions.bits().count_ones() == 1,
        Amode,
        "give exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"
    );
    ensure!(
        directions != Amode::READ_ONLY || !amode.intersects(Amode::CREATE | Amode::EXCLUSIVE),
        Amode,
        "a file cannot be created read-only"
    );
    ensure!(
        !amode.contains(Amode::READ_WRITE | Amode::SEQUENTIAL),
        Amode,
        "a sequential file cannot be both read and written"
    );
    Ok(())
}

impl File {
    /// Opens a file on all ranks, or on none.
    pub fn open(parent: &Comm, path: &Path, amode: Amode, hints: &Info) -> Result<Self> {
        const CALL: &str = "MPI_File_open";
        parent.require_intra()?;
        let (comm, path) = (parent.private_duplicate()?, without_driver(path));
        comm.set_name(&format!("the file {}", path.display()));
        same_everywhere(&comm, CALL, amode.bits().into(), "access mode")?;
        check_amode(amode)?;
        let open = |first: bool| {
            let mut options = std::fs::File::options();
            options.read(!amode.contains(Amode::WRITE_ONLY)).write(!amode.contains(Amode::READ_ONLY));
            options.mode(
                hints.get("file_perm").and_then(|mode| u32::from_str_radix(mode.trim(), 8).ok()).unwrap_or(0o666),
            );
            options
                .create(amode.contains(Amode::CREATE))
                .create_new(first && amode.contains(Amode::CREATE | Amode::EXCLUSIVE));
            let mut file = options.open(path);
            if comm.placement().hosts() > 1 && file.as_ref().is_ok_and(Descriptor::is_incoherent) {
                // Without this flag Linux widens a write to its page, and so sends old bytes of other hosts.
                file = options.create_new(false).custom_flags(libc::O_DSYNC).open(path);
            }
            let file = file.and_then(|file| Ok((file.metadata()?, file)));
            let file = file.and_then(|(facts, file)| {
                if facts.is_dir() { Err(ErrorKind::IsADirectory.into()) } else { Ok((facts.len(), file)) }
            });
            file.map_err(|cause| failure("open", path, &cause))
        };
        // One rank creates it, and the others open what is then there.
        let first = agree(&comm, CALL, (comm.rank() == 0).then(|| open(true)).transpose())?;
        let (size, file) = agree(&comm, CALL, first.map_or_else(|| open(false), Ok))?;
        let file = Self {
            shared: Window::allocate(
                &comm,
                Flavor::Allocate,
                if comm.rank() == 0 { 8 } else { 0 },
                8,
                &Info::default(),
            )?
            .into(),
            pointer: Mutex::new(if amode.contains(Amode::APPEND) { size } else { 0 }),
            view: Mutex::default(),
            atomic: AtomicBool::new(false),
            hints: Mutex::default(),
            name: path.display().to_string(),
            descriptor: Arc::new(Descriptor::new(file, std::path::absolute(path).unwrap_or(path.into()))),
            comm,
            amode,
        };
        file.set_hints(hints);
        if amode.contains(Amode::APPEND) {
            file.reset_shared(CALL, |_| Ok(size))?;
        }
        Ok(file)
    }

    /// Removes a file.
    pub fn delete(path: &Path) -> Result<()> {
        std::fs::remove_file(without_driver(path)).map_err(|cause| failure("delete", path, &cause))
    }

    /// Ends all ranks' use of the file. Dropping it then closes the descriptor, which is when a network file system
    /// hands the data over, so that is done for a copy of it here, before the ranks part.
    pub fn close(&self) -> Result<()> {
        drop(self.descriptor.file.try_clone());
        self.shared.lock().free()?;
        if self.amode.contains(Amode::DELETE_ON_CLOSE) {
            self.on_one_rank("MPI_File_close", || Self::delete(&self.descriptor.path))
        } else {
            Ok(())
        }
    }

    fn on_one_rank(&self, call: &'static str, act: impl FnOnce() -> Result<()>) -> Result<()> {
        agree(&self.comm, call, if self.comm.rank() == 0 { act() } else { Ok(()) })
    }

    /// A communicator of the file's ranks, for questions about them.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// How it was opened.
    pub fn amode(&self) -> Amode {
        self.amode
    }

    /// Its size in bytes.
    pub fn size(&self) -> Result<u64> {
        Ok(self.descriptor.file.metadata().map_err(self.descriptor.failure("find the size of"))?.len())
    }

    fn resize(&self, call: &'static str, size: i64, change: impl FnOnce(u64) -> io::Result<()>) -> Result<()> {
        same_everywhere(&self.comm, call, size, "size")?;
        ensure!(size >= 0, Arg, "a size of {size} is negative");
        self.check_direction(Direction::Write)?;
        self.check_seekable()?;
        self.on_one_rank(call, || change(size as u64).map_err(self.descriptor.failure("resize")))
    }

    /// Cuts or extends it.
    pub fn set_size(&self, size: i64) -> Result<()> {
        self.resize("MPI_File_set_size", size, |size| self.descriptor.file.set_len(size))
    }

    /// Reserves space for its first `size` bytes.
    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.resize("MPI_File_preallocate", size, |size| memory::preallocate(&self.descriptor.file, size))
    }

    /// Moves what all ranks have written to the storage device, and makes it visible here.
    pub fn sync(&self) -> Result<()> {
        let synced = if self.amode.contains(Amode::READ_ONLY) { Ok(()) } else { self.descriptor.file.sync_data() };
        // A device or a pipe has nothing to move.
        let synced = synced.or_else(|cause| if cause.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(cause) });
        agree(&self.comm, "MPI_File_sync", synced.map_err(self.descriptor.failure("sync")))?;
        self.descriptor.refresh().map_err(self.descriptor.failure("sync"))
    }

    /// Whether accesses exclude each other.
    pub fn is_atomic(&self) -> bool {
        self.atomic.load(Relaxed)
    }

    /// Sets that.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        same_everywhere(&self.comm, "MPI_File_set_atomicity", atomic.into(), "flag")?;
        self.atomic.store(atomic, Relaxed);
        Ok(())
    }

    fn view(&self) -> Arc<View> {
        Arc::clone(&self.view.lock())
    }

    /// Changes which bytes this rank sees, and resets the pointers. With no displacement the view begins at the shared one.
    pub fn set_view(
        &self,
        displacement: Option<i64>,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Representation,
    ) -> Result<()> {
        const CALL: &str = "MPI_File_set_view";
        let build = || {
            ensure!(
                displacement.is_some() || self.amode.contains(Amode::SEQUENTIAL),
                Arg,
                "MPI_DISPLACEMENT_CURRENT is only for a sequential file"
            );
            let displacement = displacement.map_or_else(|| self.byte_offset(self.shared_position()?), Ok)?;
            View::new(displacement, etype, filetype, representation, !self.amode.contains(Amode::READ_ONLY))
        };
        self.comm.barrier()?;
        let view = agree(&self.comm, CALL, build())?;
        (*self.view.lock(), *self.pointer.lock()) = (Arc::new(view), 0);
        self.reset_shared(CALL, |_| Ok(0))
    }

    /// The displacement and the representation of the view.
    pub fn view_origin(&self) -> (i64, Representation) {
        let view = self.view();
        (view.displacement as i64, view.representation.clone())
    }

    /// The extent of a datatype in the file.
    pub fn extent_of(&self, ty: &Datatype) -> Result<i64> {
        Ok(self.view().representation.in_file(ty)?.extent() as i64)
    }
}

/// Succeeds on all ranks, or on none.
fn agree<T>(comm: &Comm, call: &'static str, outcome: Result<T>) -> Result<T> {
    let verdict = outcome.as_ref().map(drop).map_err(Error::clone);
    let agreed = comm.collectively(call, async |channels| channels.local.agree(verdict).await);
    outcome.and_then(|value| agreed.map(|()| value))
}

fn same_everywhere(comm: &Comm, call: &'static str, value: i64, what: &str) -> Result<()> {
    let mut extremes = [value as u64, !value as u64];
    comm.collectively(call, async |channels| channels.local.combine(&mut extremes, Op::Min).await)?;
    ensure!(extremes[0] == !extremes[1], NotSame, "the {what} differs between the ranks");
    Ok(())
}
