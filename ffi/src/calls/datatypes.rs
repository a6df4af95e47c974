//! Datatypes as the program knows them: with a name, attributes, and the call that made them.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use railmpi_datatype::{Basic, Datatype};
use railmpi_mpi::{Class, Result, bail, ensure};

use super::attributes::{self, Attributes, Owner};
use crate::abi::{Abi, Combiner};
use crate::handle::{Object, Shortcut, tabled};
use crate::handler::Holder;
use crate::kind::pointers::{Address, Text};
use crate::strings::with_length;

pub type NewType = Arc<Object<Type>>;

/// A constructor's arguments, as `MPI_Type_get_contents` gives them back.
#[derive(Clone)]
pub struct Recipe {
    pub combiner: Combiner,
    pub integers: Vec<i32>,
    pub addresses: Vec<i64>,
    pub large_counts: Vec<i64>,
    pub types: Vec<NewType>,
}

impl Recipe {
    pub fn new(combiner: Combiner) -> Self {
        Self { combiner, integers: Vec::new(), addresses: Vec::new(), large_counts: Vec::new(), types: Vec::new() }
    }
}

/// In place of a plain size.
const UNCOMMITTED: u32 = u32::MAX;
const NOT_PLAIN: u32 = u32::MAX - 1;

pub struct Type {
    pub layout: Datatype,
    /// Its size, once it is committed, if its elements are one run of bytes from their address on.
    readiness: AtomicU32,
    recipe: Recipe,
    name: Mutex<String>,
    pub attributes: Attributes,
}
tabled!(Type, 20);

pub type TypeRef = &'static Object<Type>;

/// The parts of a type are dropped after it and not within it, since they may be nested to any depth.
impl Drop for Type {
    fn drop(&mut self) {
        /// It is `None` unless some thread is working it off.
        static QUEUE: Mutex<Option<Vec<NewType>>> = Mutex::new(None);
        let mut parts = std::mem::take(&mut self.recipe.types);
        let mut queue = QUEUE.lock();
        if let Some(queue) = &mut *queue {
            return queue.append(&mut parts);
        }
        *queue = Some(parts);
        while let Some(part) = queue.as_mut().and_then(Vec::pop) {
            parking_lot::MutexGuard::unlocked(&mut queue, || drop(part));
        }
        *queue = None;
    }
}

impl Owner for Type {
    const HOLDER: Holder = Holder::Datatype;

    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Type {
    pub fn new(layout: Datatype, recipe: Recipe) -> Self {
        Self {
            layout,
            readiness: AtomicU32::new(UNCOMMITTED),
            recipe,
            name: Mutex::default(),
            attributes: Attributes::default(),
        }
    }

    fn named(layout: Datatype, name: &str, handle: u32) -> NewType {
        let ty = Self::new(layout, Recipe::new(Combiner::Named));
        *ty.name.lock() = name.into();
        ty.commit();
        Object::predefined(ty, handle)
    }

    pub fn commit(&self) {
        let plain = self.layout.is_plain() && self.layout.size() < NOT_PLAIN as usize;
        self.readiness.store(if plain { self.layout.size() as u32 } else { NOT_PLAIN }, Relaxed);
    }

    #[inline(always)]
    pub fn plain_size(&self) -> Option<usize> {
        Some(self.readiness.load(Relaxed)).filter(|&size| size < NOT_PLAIN).map(|size| size as usize)
    }

    pub fn committed(&self) -> Result<&Datatype> {
        ensure!(self.readiness.load(Relaxed) != UNCOMMITTED, Type, "the datatype needs MPI_Type_commit first");
        Ok(&self.layout)
    }

    /// Whether the standard counts it as predefined, which those of `MPI_Type_create_f90_*` are too.
    pub fn is_named(&self) -> bool {
        use Combiner::{F90Complex, F90Integer, F90Real, Named, ValueIndex};
        matches!(self.recipe.combiner, Named | F90Real | F90Complex | F90Integer | ValueIndex)
    }
}

/// A datatype on its way to the program.
pub enum TypeResult {
    Null,
    Basic(Basic),
    /// A handle that the program has already.
    Same(u32),
    New(NewType),
}

impl From<NewType> for TypeResult {
    fn from(object: NewType) -> Self {
        Self::New(object)
    }
}

impl From<TypeRef> for TypeResult {
    fn from(object: TypeRef) -> Self {
        Self::Same(object.handle())
    }
}

/// The predefined types that have been used, by the low byte of their handles. In each ABI few share one.
static KNOWN: [Shortcut<Type>; 256] = [const { Shortcut::new() }; 256];

#[inline(always)]
pub fn known(handle: u32) -> Option<TypeRef> {
    KNOWN[usize::from(handle as u8)].get().filter(|ty| ty.handle() == handle)
}

pub fn predefined<A: Abi>(basic: Basic) -> TypeRef {
    static TYPES: [OnceLock<Arc<Object<Type>>>; Basic::ALL.len()] = [const { OnceLock::new() }; Basic::ALL.len()];
    let ty: TypeRef = TYPES[basic as usize]
        .get_or_init(|| Type::named(Datatype::basic(basic).clone(), basic.name(), A::encode_basic(basic)));
    if known(ty.handle()).is_none() {
        KNOWN[usize::from(ty.handle() as u8)].set(Some(ty));
    }
    ty
}

/// A predefined datatype that only Open MPI has.
pub fn peculiar<A: Abi>(handle: u32) -> Option<TypeRef> {
    static TYPES: [OnceLock<NewType>; 5] = [const { OnceLock::new() }; 5];
    let known = [
        (A::TWO_COMPLEX, "MPI_2COMPLEX", 2, Basic::Complex),
        (A::TWO_DOUBLE_COMPLEX, "MPI_2DOUBLE_COMPLEX", 2, Basic::DoubleComplex),
        (A::C_SHORT_FLOAT_COMPLEX, "MPIX_C_SHORT_FLOAT_COMPLEX", 1, Basic::Complex4),
        (A::CXX_SHORT_FLOAT_COMPLEX, "MPIX_CXX_SHORT_FLOAT_COMPLEX", 1, Basic::Complex4),
        (A::LONG_DOUBLE_COMPLEX, "MPI_LONG_DOUBLE_COMPLEX", 1, Basic::CLongDoubleComplex),
    ];
    let (place, (_, name, count, basic)) = TYPES.iter().zip(known).find(|(_, (bits, ..))| *bits == Some(handle))?;
    Some(place.get_or_init(|| {
        let layout = Datatype::contiguous(count, Datatype::basic(basic)).expect("two elements fit");
        Type::named(layout, name, handle)
    }))
}

pub fn commit(ty: &mut TypeRef) -> Result<()> {
    ty.commit();
    Ok(())
}

pub fn free(ty: TypeRef) -> Result<()> {
    ensure!(!ty.is_named(), Type, "a predefined datatype cannot be freed");
    if ty.users() == 1 {
        attributes::delete_all(ty)?;
    }
    ty.take_back(Class::Type).map(drop)
}

pub fn size(ty: TypeRef) -> Result<usize> {
    Ok(ty.layout.size())
}

pub fn bounds(ty: TypeRef) -> Result<(i64, i64)> {
    Ok((ty.layout.lb() as i64, ty.layout.extent() as i64))
}

pub fn true_bounds(ty: TypeRef) -> Result<(i64, i64)> {
    Ok((ty.layout.true_lb() as i64, ty.layout.true_extent() as i64))
}

pub fn extent(ty: TypeRef) -> Result<i64> {
    bounds(ty).map(|(_, extent)| extent)
}

pub fn lower_bound(ty: TypeRef) -> Result<i64> {
    bounds(ty).map(|(lb, _)| lb)
}

pub fn upper_bound(ty: TypeRef) -> Result<i64> {
    bounds(ty).map(|(lb, extent)| lb + extent)
}

pub fn address<A: Abi>(of: Address) -> Result<i64> {
    Ok(of.as_given::<A>() as i64)
}

pub fn name<A: Abi>(ty: Option<TypeRef>) -> Result<(String, usize)> {
    with_length(ty.map_or("MPI_DATATYPE_NULL".into(), |ty| ty.name.lock().clone()), A::MAX_OBJECT_NAME)
}

pub fn set_name(ty: TypeRef, name: Text) -> Result<()> {
    *ty.name.lock() = crate::strings::checked_name(&name);
    Ok(())
}

pub fn large_envelope(ty: TypeRef) -> Result<(usize, usize, usize, usize, Combiner)> {
    let Recipe { combiner, integers, addresses, large_counts, types } = &ty.recipe;
    Ok((integers.len(), addresses.len(), large_counts.len(), types.len(), *combiner))
}

pub fn envelope(ty: TypeRef) -> Result<(usize, usize, usize, Combiner)> {
    let (integers, addresses, large_counts, types, combiner) = large_envelope(ty)?;
    ensure!(
        large_counts == 0,
        Type,
        "a datatype that was made with large counts needs the large-count form of this call"
    );
    Ok((integers, addresses, types, combiner))
}

type Contents = (Vec<i32>, Vec<i64>, Vec<i64>, Vec<NewType>);

pub fn large_contents(
    ty: TypeRef,
    integers: usize,
    addresses: usize,
    large_counts: usize,
    types: usize,
) -> Result<Contents> {
    let needed = large_envelope(ty)?;
    ensure!(needed.4 != Combiner::Named, Type, "a named datatype has no contents");
    let fits = needed.0 <= integers && needed.1 <= addresses && needed.2 <= large_counts && needed.3 <= types;
    ensure!(fits, Arg, "the arrays are shorter than MPI_Type_get_envelope says");
    let recipe = ty.recipe.clone();
    Ok((recipe.integers, recipe.addresses, recipe.large_counts, recipe.types))
}

pub fn contents(
    ty: TypeRef,
    integers: usize,
    addresses: usize,
    types: usize,
) -> Result<(Vec<i32>, Vec<i64>, Vec<NewType>)> {
    envelope(ty)?;
    large_contents(ty, integers, addresses, 0, types)
        .map(|(integers, addresses, _, types)| (integers, addresses, types))
}

pub fn match_size<A: Abi>(class: i32, size: i32) -> Result<TypeResult> {
    use Basic::*;
    let candidates: &[Basic] = match class {
        _ if class == A::TYPECLASS_INTEGER => &[Integer1, Integer2, Integer4, Integer8, Integer16],
        _ if class == A::TYPECLASS_REAL => &[Real2, Real4, Real8, Real16],
        _ if class == A::TYPECLASS_COMPLEX => &[Complex4, Complex8, Complex16, Complex32],
        _ if class == A::TYPECLASS_LOGICAL => &[Logical1, Logical2, Logical4, Logical8, Logical16],
        _ => bail!(Arg, "{class} is not a class of types"),
    };
    let Some(basic) = candidates.iter().find(|basic| basic.size() == size as usize) else {
        bail!(Arg, "no type of that class has {size} bytes")
    };
    Ok(TypeResult::Basic(*basic))
}

pub fn pair_of<A: Abi>(value: TypeRef, index: TypeRef) -> Result<TypeResult> {
    use Basic::*;
    Ok(TypeResult::Basic(match [value, index].map(|ty| A::decode_basic(ty.handle())) {
        [Some(Float), Some(Int)] => FloatInt,
        [Some(Double), Some(Int)] => DoubleInt,
        [Some(Long), Some(Int)] => LongInt,
        [Some(Int), Some(Int)] => TwoInt,
        [Some(Short), Some(Int)] => ShortInt,
        [Some(LongDouble), Some(Int)] => LongDoubleInt,
        [Some(Real), Some(Real)] => TwoReal,
        [Some(DoublePrecision), Some(DoublePrecision)] => TwoDoublePrecision,
        [Some(Integer), Some(Integer)] => TwoInteger,
        _ => return Ok(TypeResult::Null),
    }))
}
