//! The data representations that the program registers.

use std::sync::Arc;

use parking_lot::Mutex;
use railmpi_datatype::Basic;
use railmpi_mpi::{Conversion, Direction, Representation, Result, bail, ensure};

use super::datatypes::TypeRef;
use crate::abi::{Abi, Bits, Width};
use crate::kind::pointers::{Address, Text, Word};

/// Takes the program's buffer, its datatype's handle, a count and the bytes of the file, and returns a code.
type Converter = Box<dyn Fn(*mut u8, u32, usize, *mut u8) -> i32 + Send + Sync>;

struct Registered {
    name: String,
    extent: Box<dyn Fn(Basic) -> (i32, isize) + Send + Sync>,
    read: Option<Converter>,
    write: Option<Converter>,
}

static REGISTERED: Mutex<Vec<Arc<Registered>>> = Mutex::new(Vec::new());

impl Conversion for Registered {
    fn name(&self) -> &str {
        &self.name
    }

    fn size_of(&self, basic: Basic) -> Result<usize> {
        let (code, extent) = (self.extent)(basic);
        ensure!(
            code == 0 && extent >= 0,
            Conversion,
            "the representation {} has no extent for {}",
            self.name,
            basic.name()
        );
        Ok(extent as usize)
    }
}

fn registered(name: &str) -> Option<Arc<Registered>> {
    REGISTERED.lock().iter().find(|known| known.name == name).cloned()
}

pub fn find(name: &str) -> Result<Representation> {
    let predefined = Representation::PREDEFINED.into_iter().find(|known| known.name().eq_ignore_ascii_case(name));
    let Some(found) = predefined.or_else(|| Some(Representation::Registered(registered(name)?))) else {
        bail!(UnsupportedDatarep, "\"{name}\" is not native, internal, external32 or a registered representation")
    };
    Ok(found)
}

pub fn convert(
    name: &str,
    direction: Direction,
    at: Address,
    ty: TypeRef,
    count: usize,
    bytes: &mut [u8],
) -> Result<bool> {
    let registered = registered(name);
    let converter = registered
        .as_ref()
        .and_then(|known| if direction == Direction::Read { known.read.as_ref() } else { known.write.as_ref() });
    let code = converter.map(|convert| convert(at.pointer(), ty.handle(), count, bytes.as_mut_ptr()));
    ensure!(code.is_none_or(|code| code == 0), Conversion, "the conversion function of {name} has failed");
    Ok(code.is_some())
}

fn converter<A: Abi, Count: TryFrom<usize> + 'static>(function: Word, state: usize) -> Option<Converter> {
    let function = function.function::<extern "C" fn(*mut u8, A::Handle, Count, *mut u8, i64, usize) -> i32>()?;
    Some(Box::new(move |user, ty, count, file| {
        count
            .try_into()
            .map_or(A::ERR_VALUE_TOO_LARGE, |count| function(user, Bits::from_bits(ty), count, file, 0, state))
    }))
}

pub fn register<A: Abi>(
    width: Width,
    name: Text,
    read: Word,
    write: Word,
    extent: Word,
    Word(state): Word,
) -> Result<()> {
    let name = name.string();
    ensure!((1..A::MAX_DATAREP_STRING as usize).contains(&name.len()), Arg, "the name is empty or too long");
    ensure!(find(&name).is_err(), DupDatarep, "the representation \"{name}\" exists already");
    let Some(function) = extent.function::<extern "C" fn(A::Handle, *mut isize, usize) -> i32>() else {
        bail!(Arg, "the extent function is a null pointer")
    };
    let extent = Box::new(move |basic| {
        let mut extent = 0;
        (function(Bits::from_bits(A::encode_basic(basic)), &mut extent, state), extent)
    });
    let [read, write] = [read, write].map(|function| {
        if width == Width::Small { converter::<A, i32>(function, state) } else { converter::<A, i64>(function, state) }
    });
    REGISTERED.lock().push(Arc::new(Registered { name, extent, read, write }));
    Ok(())
}
