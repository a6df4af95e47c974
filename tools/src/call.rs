//! Any call of MPI, as words and the row of the table that says what they mean.

use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use railmpi_datatype::Datatype;
use railmpi_mpi::{Buffer, Comm, Mpi, Rank, Request, Result, SendMode, Tag};

use crate::Library;
use crate::sites::Site;

/// The most arguments of a function.
pub const MOST: usize = 13;
/// A line for each function: its name, whether it is collective, and `NAME:C_TYPE:MODE` for each argument. The line of
/// one that is not intercepted is empty.
const SIGNATURES: &str = include_str!(concat!(env!("OUT_DIR"), "/signatures.txt"));

pub struct Param {
    pub name: &'static str,
    pub c_type: &'static str,
    /// As the table's `Mode` spells it.
    pub mode: &'static str,
}

pub struct Function {
    pub index: usize,
    pub name: &'static str,
    /// Its name with no prefix and no `_c`.
    pub stem: &'static str,
    /// For a collective, the stem of its blocking form.
    pub collective: Option<&'static str>,
    pub params: Vec<Param>,
    /// The places of the count and the datatype of what it sends.
    pub payload: Option<(usize, usize)>,
    /// The places of the rank that it sends to, and of the communicator or window.
    pub peer: Option<(usize, usize)>,
    /// Whether it makes or starts persistent requests.
    pub is_persistent: bool,
    pub has_window: bool,
    /// A bit for each argument that has 64 bits, or is an array of such.
    wide: u16,
    entry: usize,
}

impl Function {
    pub fn all(entries: &[AtomicPtr<()>]) -> Vec<Option<Self>> {
        let entries = entries.iter().map(|entry| entry.load(Relaxed).expose_provenance());
        SIGNATURES
            .lines()
            .zip(entries)
            .enumerate()
            .map(|(index, (line, entry))| Self::parse(index, line, entry))
            .collect()
    }

    fn parse(index: usize, line: &'static str, entry: usize) -> Option<Self> {
        let mut words = line.split(',');
        let (name, collective) = (words.next()?, Some(words.next()?).filter(|name| !name.is_empty()));
        let param = |word: &'static str| {
            let (name, rest) = word.split_once(':')?;
            rest.split_once(':').map(|(c_type, mode)| Param { name, c_type, mode })
        };
        let params: Vec<_> = words.filter_map(param).collect();
        let find = |names: &[&str]| params.iter().position(|param| names.contains(&param.name));
        let peer = find(&["dest", "target_rank"]).zip(find(&["comm", "win"]));
        let payload =
            find(&["count", "sendcount", "origin_count"]).zip(find(&["datatype", "sendtype", "origin_datatype"]));
        let wide = params
            .iter()
            .enumerate()
            .map(|(place, it)| u16::from(matches!(it.c_type, "MPI_Count" | "MPI_Aint")) << place);
        let stem = name.split_once('_')?.1.trim_end_matches("_c");
        Some(Self {
            index,
            name,
            stem,
            collective,
            payload: payload.filter(|_| peer.is_some() || collective.is_some()),
            peer,
            is_persistent: stem.ends_with("_init") || stem.starts_with("Start"),
            has_window: find(&["win"]).is_some(),
            wide: wide.sum(),
            params,
            entry,
        })
        .filter(|_| entry != 0)
    }

    pub fn place(&self, name: &str) -> Option<usize> {
        self.params.iter().position(|param| param.name == name)
    }
}

/// Elements of the program's memory.
#[derive(Clone)]
pub struct Data {
    pub address: usize,
    pub count: usize,
    pub ty: Datatype,
}

impl Data {
    pub fn bytes(&self) -> usize {
        self.count.saturating_mul(self.ty.size())
    }

    /// The memory, which is valid until the operation ends. One that seems to begin in the first page is left alone.
    pub fn buffer(&self) -> Option<Buffer> {
        let is_real =
            self.address.wrapping_add_signed(self.ty.true_lb()) >= 4096 && self.bytes() <= isize::MAX as usize;
        // SAFETY: the program vouches for it.
        is_real
            .then(|| unsafe { Buffer::new(std::ptr::with_exposed_provenance_mut(self.address), self.count, &self.ty) })
    }
}

pub struct Call {
    pub function: &'static Function,
    pub words: [usize; MOST],
    pub library: &'static dyn Library,
    pub site: Site,
}

macro_rules! entry {
    ($abi:literal) => {
        type Entry = extern $abi fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> i32;
    };
}
#[cfg(panic = "abort")]
entry!("C");
#[cfg(not(panic = "abort"))]
entry!("C-unwind");

impl Call {
    #[inline(always)]
    pub fn run(&self) -> i32 {
        let [a, b, c, d, e, f, g, h, i, j, k, l, m] = self.words;
        // SAFETY: the function gets the words that the program has passed, and ignores those beyond.
        let entry = unsafe { std::mem::transmute::<usize, Entry>(self.function.entry) };
        entry(a, b, c, d, e, f, g, h, i, j, k, l, m)
    }

    #[inline(always)]
    fn is_wide(&self, place: usize) -> bool {
        self.function.wide >> place & 1 != 0
    }

    #[inline(always)]
    pub fn number_at(&self, place: usize) -> i64 {
        if self.is_wide(place) { self.words[place] as i64 } else { (self.words[place] as i32).into() }
    }

    pub fn word(&self, name: &str) -> Option<usize> {
        self.function.place(name).map(|place| self.words[place])
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.function.place(name).map(|place| self.number_at(place))
    }

    pub fn rank(&self, name: &str) -> Option<Rank> {
        self.library.rank(self.number(name)? as i32)
    }

    pub fn comm(&self, name: &str) -> Option<&'static Arc<Comm>> {
        self.library.comm(self.word(name)?)
    }

    /// An element of an array of the program, or with index zero a result.
    fn element(&self, place: usize, index: usize, bytes: usize) -> Option<i64> {
        let first =
            Some(std::ptr::with_exposed_provenance::<u8>(self.words[place])).filter(|first| !first.is_null())?;
        // SAFETY: the callers ask only for what the standard lets this call read.
        Some(unsafe {
            if bytes == 8 {
                first.cast::<i64>().add(index).read()
            } else {
                first.cast::<i32>().add(index).read().into()
            }
        })
    }

    pub fn number_in(&self, name: &str, index: usize) -> Option<i64> {
        let place = self.function.place(name)?;
        self.element(place, index, if self.is_wide(place) { 8 } else { 4 })
    }

    pub fn handle_in(&self, place: usize, index: usize) -> Option<usize> {
        let bytes = self.library.sizes()[usize::from(self.function.params[place].c_type == "MPI_File")];
        self.element(place, index, bytes).map(|handle| handle as usize)
    }

    /// A string that the call has accepted.
    pub fn text(&self, name: &str) -> Option<Vec<u8>> {
        // SAFETY: the library has read it.
        Some(unsafe { std::ffi::CStr::from_ptr(std::ptr::with_exposed_provenance(self.word(name)?)) }.to_bytes().into())
    }

    /// The numbers of the requests that it has been given.
    pub fn requests(&self) -> Vec<u32> {
        let (place, len) = match self.function.place("array_of_requests") {
            Some(place) => (Some(place), self.number_at(0)),
            None => (self.function.place("request"), 1),
        };
        let Some(place) = place else { return Vec::new() };
        if len == 1 && self.function.params[place].mode == "In" && self.function.params[place].name == "request" {
            return vec![self.library.id(self.words[place])];
        }
        (0..len.max(0) as usize).map_while(|index| self.handle_in(place, index)).map(|it| self.library.id(it)).collect()
    }

    /// The count and the datatype of these names, and the address if there is one.
    pub fn data(&self, [address, count, ty]: [&str; 3]) -> Option<Data> {
        let (count, ty) = (self.number(count)?.try_into().ok()?, self.library.datatype(self.word(ty)?)?);
        Some(Data { address: self.word(address).unwrap_or(0), count, ty: ty.clone() })
    }

    /// The same for one peer of a collective, where the count and the datatype may be arrays.
    pub fn block(&self, side: &str, peer: usize) -> Option<Data> {
        let count = self.number(&format!("{side}count")).or_else(|| self.number_in(&format!("{side}counts"), peer))?;
        let types = || self.handle_in(self.function.place(&format!("{side}types"))?, peer);
        let ty = self.library.datatype(self.word(&format!("{side}type")).or_else(types)?)?;
        Some(Data { address: 0, count: count.try_into().ok()?, ty: ty.clone() })
    }
}

/// Bytes of the tools on their way. They stay for ever if they are dropped before they have left.
pub struct Parcel(Request, std::mem::ManuallyDrop<Vec<u8>>);

impl Parcel {
    pub fn send(comm: &Comm, mut bytes: Vec<u8>, to: u32) -> Result<Self> {
        // SAFETY: the bytes are kept until the request is complete.
        let data = unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) };
        Ok(Self(
            comm.start_send(data, Rank(to as i32), Tag(0), SendMode::Standard)?,
            std::mem::ManuallyDrop::new(bytes),
        ))
    }

    pub fn has_left(&mut self, mpi: &Mpi) -> bool {
        self.0.status(mpi).map(|_| std::mem::take(&mut *self.1)).is_some()
    }

    /// The bytes of a message that a probe has claimed.
    pub fn open(mpi: &Mpi, message: railmpi_mpi::Message) -> Result<Vec<u8>> {
        let mut bytes = vec![0; message.status().len];
        // SAFETY: the receive is complete before the bytes are used.
        let into = unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) };
        message.start_recv(mpi, into).wait(mpi, "").checked().map(|_| bytes)
    }
}
