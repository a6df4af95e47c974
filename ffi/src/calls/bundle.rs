//! Arguments that mean something only together, such as an address, a count and a datatype.

use railmpi_mpi::{Blocks, Buffer, Group, Info, Place, Rank, Result, Tag, bail, ensure};
use railmpi_runtime::launcher::Command;

use super::files::FileRef;
use super::{GroupRef, TypeRef};
use crate::kind::{Address, Argv, Array, Text};

/// The length of a buffer that is one run of bytes, and needs no closer look.
#[inline(always)]
fn plain_len(at: Address, count: usize, ty: TypeRef) -> Option<usize> {
    // Null and both special addresses in one test, and a count that cannot overflow.
    ty.plain_size()
        .filter(|_| at.pointer().addr().wrapping_add(2) > 2 && count <= i32::MAX as usize)
        .map(|size| size * count)
}

/// Checks that `count` elements at an address can be memory of the program.
#[inline(always)]
pub(super) fn checked(at: Address, count: usize, ty: TypeRef) -> Result<*mut u8> {
    if plain_len(at, count, ty).is_none() {
        check_closely(at, count, ty)?;
    }
    Ok(at.pointer())
}

#[inline(never)]
fn check_closely(at: Address, count: usize, ty: TypeRef) -> Result<()> {
    let size = ty.committed()?.size();
    ensure!(
        size.checked_mul(count).is_some_and(|len| len <= isize::MAX as usize),
        Count,
        "{count} elements of {size} bytes are more than memory holds"
    );
    if size != 0 && count != 0 {
        ensure!(
            at != Address::IN_PLACE && at != Address::AUTOMATIC,
            Buffer,
            "MPI_IN_PLACE is not allowed for this buffer"
        );
        ensure!(!at.pointer().is_null() || ty.layout.true_lb() != 0, Buffer, "the buffer is a null pointer");
    }
    Ok(())
}

#[inline(always)]
pub fn buffer(at: Address, count: usize, ty: impl MaybeType) -> Result<Buffer> {
    let ty = ty.into_result();
    match ty.as_ref().ok().and_then(|ty| plain_len(at, count, ty)) {
        // SAFETY: the program vouches for the elements until the operation is complete.
        Some(len) => Ok(unsafe { Buffer::bytes(at.pointer(), len) }),
        None => any_buffer(at, count, ty),
    }
}

#[inline(never)]
fn any_buffer(at: Address, count: usize, ty: Result<TypeRef>) -> Result<Buffer> {
    match ty {
        // Programs that move nothing often give the null datatype.
        Err(_) if count == 0 => Ok(Buffer::EMPTY),
        // SAFETY: the program vouches for the elements until the operation is complete.
        ty => ty.and_then(|ty| Ok(unsafe { Buffer::new(checked(at, count, ty)?, count, &ty.layout) })),
    }
}

/// A datatype that has been checked, or the outcome of checking one.
pub trait MaybeType {
    fn into_result(self) -> Result<TypeRef>;
}

impl MaybeType for TypeRef {
    #[inline(always)]
    fn into_result(self) -> Result<TypeRef> {
        Ok(self)
    }
}

impl MaybeType for Result<TypeRef> {
    #[inline(always)]
    fn into_result(self) -> Self {
        self
    }
}

/// A buffer of the hot path. It is made only if the fast path fails, and so stays in registers.
pub struct Data(Address, usize, Result<TypeRef>);

#[inline(always)]
pub fn data(at: Address, count: usize, ty: impl MaybeType) -> Result<Data> {
    Ok(Data(at, count, ty.into_result()))
}

impl Data {
    /// Its memory, if that is plainly one run of bytes.
    #[inline(always)]
    pub fn run(&self) -> Option<*mut [u8]> {
        let len = plain_len(self.0, self.1, self.2.as_ref().ok()?)?;
        Some(std::ptr::slice_from_raw_parts_mut(self.0.pointer(), len))
    }

    /// Goes the long way.
    #[inline(always)]
    pub fn then<T>(self, go: impl FnOnce(Buffer) -> Result<T>) -> Result<T> {
        #[inline(never)]
        fn aside<T>(at: Address, count: usize, ty: Result<TypeRef>, go: impl FnOnce(Buffer) -> Result<T>) -> Result<T> {
            go(buffer(at, count, ty)?)
        }
        aside(self.0, self.1, self.2, go)
    }
}

/// A buffer whose elements matter, and not only its bytes.
pub struct Typed {
    pub buffer: Buffer,
    pub count: usize,
    pub ty: TypeRef,
}

#[inline(always)]
pub fn typed(at: Address, count: usize, ty: TypeRef) -> Result<Typed> {
    Ok(Typed { buffer: buffer(at, count, ty)?, count, ty })
}

pub type Route = (Buffer, Rank, Tag);

pub fn route(at: Address, count: usize, ty: TypeRef, peer: Rank, tag: Tag) -> Result<Route> {
    Ok((buffer(at, count, ty)?, peer, tag))
}

pub fn partitions(at: Address, partitions: usize, count: i64, ty: TypeRef) -> Result<(Buffer, usize)> {
    let Some(total) = usize::try_from(count).ok().and_then(|count| count.checked_mul(partitions)) else {
        bail!(Count, "{partitions} partitions cannot have {count} elements each")
    };
    Ok((buffer(at, total, ty)?, partitions))
}

pub fn led(group: GroupRef, leader: Rank) -> Result<(&'static Group, Rank)> {
    Ok((&group.0, leader))
}

pub fn distributions(kinds: Vec<i32>, arguments: Vec<i32>, grid: Vec<i32>) -> Result<[Vec<i32>; 3]> {
    Ok([kinds, arguments, grid])
}

/// One side of a collective. It is checked only where it is significant.
pub trait Side {
    fn address(&self) -> Address;

    /// A block for each of so many peers.
    fn blocks(self, peers: usize) -> Result<Blocks>;

    /// The same, unless the address is `MPI_IN_PLACE`.
    #[inline(always)]
    fn blocks_unless_in_place(self, peers: usize) -> Result<Option<Blocks>>
    where
        Self: Sized,
    {
        (self.address() != Address::IN_PLACE).then(|| self.blocks(peers)).transpose()
    }
}

/// One block, or one of the same size for each peer.
pub struct Part(Address, Result<usize>, Result<TypeRef>);

#[inline(always)]
pub fn part(at: Address, count: Result<usize>, ty: Result<TypeRef>) -> Result<Part> {
    Ok(Part(at, count, ty))
}

impl Part {
    #[inline(always)]
    pub fn buffer(self) -> Result<Buffer> {
        buffer(self.0, self.1?, self.2)
    }

    #[inline(always)]
    pub fn buffer_unless_in_place(self) -> Result<Option<Buffer>> {
        (self.0 != Address::IN_PLACE).then(|| self.buffer()).transpose()
    }
}

impl Side for Part {
    #[inline(always)]
    fn address(&self) -> Address {
        self.0
    }

    #[inline(always)]
    fn blocks(self, peers: usize) -> Result<Blocks> {
        let (count, ty) = (self.1?, self.2?);
        // SAFETY: the program vouches for a block for each peer.
        Ok(unsafe { Blocks::equal(checked(self.0, count.saturating_mul(peers), ty)?, count, &ty.layout) })
    }
}

/// Blocks of one datatype, each with a count and a displacement in elements.
pub struct Parts<'a>(Address, Array<'a, usize>, Array<'a, i64>, Result<TypeRef>);

pub fn parts<'a>(
    at: Address,
    counts: Array<'a, usize>,
    displacements: Array<'a, i64>,
    ty: Result<TypeRef>,
) -> Result<Parts<'a>> {
    Ok(Parts(at, counts, displacements, ty))
}

impl Side for Parts<'_> {
    fn address(&self) -> Address {
        self.0
    }

    fn blocks(self, peers: usize) -> Result<Blocks> {
        let (counts, displacements) = (self.1(peers)?, self.2(peers)?);
        // Programs that move nothing often give the null datatype.
        let Some(largest) = counts.iter().copied().max().filter(|&largest| largest != 0) else {
            return Ok(Blocks::NONE);
        };
        let (ty, displacements) = (self.3?, displacements.into_iter().map(|elements| elements as isize).collect());
        // SAFETY: the program vouches for every block.
        Ok(unsafe { Blocks::varying(checked(self.0, largest, ty)?, counts, displacements, &ty.layout) })
    }
}

/// Blocks that each have a count, a displacement in bytes and a datatype.
pub struct Mixed<'a>(Address, Array<'a, usize>, Array<'a, i64>, Array<'a, Result<TypeRef>>);

pub fn mixed<'a>(
    at: Address,
    counts: Array<'a, usize>,
    offsets: Array<'a, i64>,
    types: Array<'a, Result<TypeRef>>,
) -> Result<Mixed<'a>> {
    Ok(Mixed(at, counts, offsets, types))
}

impl Side for Mixed<'_> {
    fn address(&self) -> Address {
        self.0
    }

    fn blocks(self, peers: usize) -> Result<Blocks> {
        ensure!(self.0 != Address::IN_PLACE, Buffer, "MPI_IN_PLACE is not allowed for this buffer");
        let block = |((count, offset), ty): ((usize, i64), Result<TypeRef>)| match count {
            0 => Ok(Buffer::EMPTY),
            _ => buffer(Address::new(self.0.pointer().wrapping_offset(offset as isize)), count, ty?),
        };
        let blocks = self.1(peers)?.into_iter().zip(self.2(peers)?).zip(self.3(peers)?).map(block);
        blocks.collect::<Result<_>>().map(Blocks::each)
    }
}

/// What to spawn. Only the root reads it.
pub type Programs<'a> = Box<dyn FnOnce() -> Result<Vec<Command>> + 'a>;

fn command(program: Text, argv: Argv, count: usize, hints: &Info) -> Result<Command> {
    Ok(Command {
        program: program.into_os_string(),
        args: argv.read(usize::MAX)?.into_iter().map(Text::into_os_string).collect(),
        count: count as u32,
        info: hints.iter().map(|(key, value)| (key.into(), value.into())).collect(),
    })
}

pub fn program(name: Address, argv: Argv, count: Result<usize>, hints: Result<Info>) -> Result<Programs<'static>> {
    Ok(Box::new(move || Ok(vec![command(name.text()?, argv, count?, &hints?)?])))
}

pub fn programs<'a>(
    count: Result<usize>,
    names: Array<'a, Text>,
    argvs: Array<'a, Argv>,
    counts: Array<'a, usize>,
    hints: Array<'a, Info>,
) -> Result<Programs<'a>> {
    Ok(Box::new(move || {
        let count = count?;
        // The only way for this array to fail is to be MPI_ARGVS_NULL.
        let argvs = argvs(count).unwrap_or_else(|_| vec![Argv::NONE; count]);
        let rows = names(count)?.into_iter().zip(argvs).zip(counts(count)?).zip(hints(count)?);
        rows.map(|(((name, argv), count), hints)| command(name, argv, count, &hints)).collect()
    }))
}

/// The rank, displacement, count and datatype of a one-sided operation's target.
pub type Target = (Rank, i64, usize, TypeRef);

#[inline(always)]
pub fn target(rank: Rank, displacement: i64, count: usize, ty: TypeRef) -> Result<Target> {
    Ok((rank, displacement, count, ty))
}

/// A buffer and its address, which the conversion functions of a file need.
pub fn located(at: Address, count: usize, ty: TypeRef) -> Result<(Address, Typed)> {
    Ok((at, typed(at, count, ty)?))
}

pub fn at(file: FileRef, offset: i64) -> Result<(FileRef, Place)> {
    Ok((file, Place::At(offset)))
}

pub fn individual(file: FileRef) -> Result<(FileRef, Place)> {
    Ok((file, Place::Individual))
}

pub fn shared(file: FileRef) -> Result<(FileRef, Place)> {
    Ok((file, Place::Shared))
}
