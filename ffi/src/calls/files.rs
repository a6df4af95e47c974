//! Opening, describing and positioning files.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use railmpi_datatype::Basic;
use railmpi_mpi::{Amode, Class, Direction, File, Group, Info, Result, Whence, bail, ensure};

use super::communicator::CommRef;
use super::datatypes::{self, NewType, TypeRef};
use super::tools::events::Event;
use super::tools::registrations::raise;
use super::{constructors, representations};
use crate::abi::Abi;
use crate::handle::{Object, tabled};
use crate::handler::{HandlerSlot, Holder, NO_FILE, Raising};
use crate::kind::pointers::Text;

pub struct OpenFile {
    file: Arc<File>,
    handler: HandlerSlot,
    /// As the program gave it.
    amode: i32,
    /// The etype and the filetype.
    view: Mutex<[NewType; 2]>,
    /// The direction and the bytes of the split collective that has begun.
    pub split: Mutex<Option<(Direction, usize)>>,
}
tabled!(OpenFile, 24, crate::handle::FILE_MARK);

pub type FileRef = &'static Object<OpenFile>;

impl OpenFile {
    pub fn file(&self) -> &Arc<File> {
        &self.file
    }
}

impl Deref for OpenFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Raising for OpenFile {
    const HOLDER: Holder = Holder::File;

    fn handler(&self) -> &HandlerSlot {
        &self.handler
    }
}

fn decode_amode<A: Abi>(raw: i32) -> Amode {
    let flags = [
        (A::MODE_RDONLY, Amode::READ_ONLY),
        (A::MODE_WRONLY, Amode::WRITE_ONLY),
        (A::MODE_RDWR, Amode::READ_WRITE),
        (A::MODE_CREATE, Amode::CREATE),
        (A::MODE_EXCL, Amode::EXCLUSIVE),
        (A::MODE_DELETE_ON_CLOSE, Amode::DELETE_ON_CLOSE),
        (A::MODE_UNIQUE_OPEN, Amode::UNIQUE_OPEN),
        (A::MODE_SEQUENTIAL, Amode::SEQUENTIAL),
        (A::MODE_APPEND, Amode::APPEND),
    ];
    flags.into_iter().filter(|(bit, _)| raw & bit != 0).map(|(_, flag)| flag).collect()
}

pub fn open<A: Abi>(comm: Result<CommRef>, name: Text, amode: i32, hints: Info) -> Result<Arc<Object<OpenFile>>> {
    let file = File::open(comm?, &PathBuf::from(name.into_os_string()), decode_amode::<A>(amode), &hints)?.into();
    let view = [(); 2].map(|()| datatypes::predefined::<A>(Basic::Byte).hold()).into();
    let file =
        Object::new(OpenFile { file, handler: NO_FILE.lock().clone().into(), amode, view, split: Mutex::default() });
    raise(Event::FileOpened, file.handle(), amode.into());
    Ok(file)
}

pub fn close(file: FileRef) -> Result<()> {
    raise(Event::FileClosed, file.handle(), file.amode.into());
    file.close()?;
    file.take_back(Class::File).map(drop)
}

pub fn delete(name: Text, _: Info) -> Result<()> {
    File::delete(&PathBuf::from(name.into_os_string()))
}

pub fn on<T>(act: fn(&File) -> Result<T>, file: FileRef) -> Result<T> {
    act(file)
}

pub fn with<V, T>(act: fn(&File, V) -> Result<T>, file: FileRef, value: V) -> Result<T> {
    act(file, value)
}

pub fn size(file: FileRef) -> Result<i64> {
    file.size().map(|size| size as i64)
}

pub fn group(file: FileRef) -> Result<Group> {
    Ok(file.comm().group().clone())
}

pub fn amode(file: FileRef) -> Result<i32> {
    Ok(file.amode)
}

pub fn is_atomic(file: FileRef) -> Result<bool> {
    Ok(file.is_atomic())
}

pub fn hints(file: FileRef) -> Result<Info> {
    Ok(file.hints())
}

pub fn set_hints(file: FileRef, hints: Info) -> Result<()> {
    file.set_hints(&hints);
    Ok(())
}

pub fn set_view<A: Abi>(
    file: FileRef,
    displacement: i64,
    etype: TypeRef,
    filetype: TypeRef,
    representation: Text,
    hints: Info,
) -> Result<()> {
    ensure!(file.split.lock().is_none(), Io, "a split collective access has not ended");
    let displacement = (displacement != A::DISPLACEMENT_CURRENT).then_some(displacement);
    file.set_view(
        displacement,
        etype.committed()?,
        filetype.committed()?,
        representations::find(&representation.string())?,
    )?;
    *file.view.lock() = [etype.hold(), filetype.hold()];
    set_hints(file, hints)
}

pub fn view(file: FileRef) -> Result<(i64, NewType, NewType, String)> {
    let ((displacement, representation), types) = (file.view_origin(), file.view.lock().clone());
    let [etype, filetype] = types.map(|ty| if ty.is_named() { ty } else { constructors::bare_copy(&ty) });
    Ok((displacement, etype, filetype, representation.name().into()))
}

pub fn extent(file: FileRef, ty: TypeRef) -> Result<i64> {
    file.extent_of(&ty.layout)
}

pub fn seek<A: Abi>(seek: fn(&File, i64, Whence) -> Result<()>, file: FileRef, offset: i64, whence: i32) -> Result<()> {
    match whence {
        _ if whence == A::SEEK_SET => seek(file, offset, Whence::Start),
        _ if whence == A::SEEK_CUR => seek(file, offset, Whence::Current),
        _ if whence == A::SEEK_END => seek(file, offset, Whence::End),
        _ => bail!(Arg, "{whence} is none of MPI_SEEK_SET, MPI_SEEK_CUR and MPI_SEEK_END"),
    }
}
