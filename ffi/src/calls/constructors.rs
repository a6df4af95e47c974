//! The constructors of datatypes. Each records its arguments in the order in which the standard decodes them.

use parking_lot::Mutex;
use railmpi_datatype::{self as datatype, Basic, Datatype, Distribution, Order};
use railmpi_mpi::{Result, bail, ensure};

use super::attributes;
use super::datatypes::{NewType, Recipe, Type, TypeRef};
use crate::abi::{Abi, Combiner, Width};
use crate::handle::Object;

/// Sorts arguments into a recipe. In the large-count form, counts and addresses go to an array of their own.
struct Recorder(Width, Recipe);

fn record(width: Width, combiner: Combiner) -> Recorder {
    Recorder(width, Recipe::new(combiner))
}

impl Recorder {
    fn integers(mut self, values: &[i32]) -> Self {
        self.1.integers.extend(values);
        self
    }

    fn counts(mut self, values: &[i64]) -> Self {
        match self.0 {
            Width::Small => self.1.integers.extend(values.iter().map(|&value| value as i32)),
            Width::Large => self.1.large_counts.extend(values),
        }
        self
    }

    fn addresses(mut self, values: &[i64]) -> Self {
        if self.0 == Width::Small { &mut self.1.addresses } else { &mut self.1.large_counts }.extend(values);
        self
    }

    fn length<T>(self, of: &[T]) -> Self {
        self.counts(&[of.len() as i64])
    }

    fn make(mut self, parts: &[TypeRef], layout: Result<Datatype, datatype::Error>) -> Result<NewType> {
        self.1.types = parts.iter().map(|part| part.hold()).collect();
        Ok(Object::new(Type::new(layout?, self.1)))
    }
}

pub fn contiguous(width: Width, count: i64, old: TypeRef) -> Result<NewType> {
    record(width, Combiner::Contiguous).counts(&[count]).make(&[old], Datatype::contiguous(count, &old.layout))
}

pub fn vector(width: Width, count: i64, length: i64, stride: i64, old: TypeRef) -> Result<NewType> {
    record(width, Combiner::Vector)
        .counts(&[count, length, stride])
        .make(&[old], Datatype::vector(count, length, stride, &old.layout))
}

pub fn hvector(width: Width, count: i64, length: i64, stride: i64, old: TypeRef) -> Result<NewType> {
    let layout = Datatype::hvector(count, length, stride, &old.layout);
    record(width, Combiner::Hvector).counts(&[count, length]).addresses(&[stride]).make(&[old], layout)
}

pub fn indexed(width: Width, lengths: Vec<i64>, places: Vec<i64>, old: TypeRef) -> Result<NewType> {
    let layout = Datatype::indexed(&lengths, &places, &old.layout);
    record(width, Combiner::Indexed).length(&places).counts(&lengths).counts(&places).make(&[old], layout)
}

pub fn hindexed(width: Width, lengths: Vec<i64>, places: Vec<i64>, old: TypeRef) -> Result<NewType> {
    let layout = Datatype::hindexed(&lengths, &places, &old.layout);
    record(width, Combiner::Hindexed).length(&places).counts(&lengths).addresses(&places).make(&[old], layout)
}

pub fn indexed_block(width: Width, length: i64, places: Vec<i64>, old: TypeRef) -> Result<NewType> {
    let layout = Datatype::indexed_block(length, &places, &old.layout);
    record(width, Combiner::IndexedBlock).length(&places).counts(&[length]).counts(&places).make(&[old], layout)
}

pub fn hindexed_block(width: Width, length: i64, places: Vec<i64>, old: TypeRef) -> Result<NewType> {
    let layout = Datatype::hindexed_block(length, &places, &old.layout);
    record(width, Combiner::HindexedBlock).length(&places).counts(&[length]).addresses(&places).make(&[old], layout)
}

pub fn structure(width: Width, lengths: Vec<i64>, places: Vec<i64>, parts: Vec<TypeRef>) -> Result<NewType> {
    let layout =
        Datatype::structure(&lengths, &places, &parts.iter().map(|part| part.layout.clone()).collect::<Vec<_>>());
    record(width, Combiner::Struct).length(&places).counts(&lengths).addresses(&places).make(&parts, layout)
}

fn decode_order<A: Abi>(order: i32) -> Result<Order> {
    ensure!(
        order == A::ORDER_C || order == A::ORDER_FORTRAN,
        Arg,
        "{order} is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN"
    );
    Ok(if order == A::ORDER_C { Order::C } else { Order::Fortran })
}

pub fn subarray<A: Abi>(
    width: Width,
    sizes: Vec<i64>,
    subsizes: Vec<i64>,
    starts: Vec<i64>,
    order: i32,
    old: TypeRef,
) -> Result<NewType> {
    let layout = Datatype::subarray(&sizes, &subsizes, &starts, decode_order::<A>(order)?, &old.layout);
    let recorder = record(width, Combiner::Subarray).integers(&[sizes.len() as i32]);
    recorder.counts(&sizes).counts(&subsizes).counts(&starts).integers(&[order]).make(&[old], layout)
}

pub fn darray<A: Abi>(
    width: Width,
    size: i32,
    rank: i32,
    sizes: Vec<i64>,
    [kinds, arguments, grid]: [Vec<i32>; 3],
    order: i32,
    old: TypeRef,
) -> Result<NewType> {
    let decode = |(&kind, &argument): (&i32, &i32)| {
        let argument = (argument != A::DISTRIBUTE_DFLT_DARG).then_some(argument.into());
        Ok(match kind {
            _ if kind == A::DISTRIBUTE_BLOCK => Distribution::Block(argument),
            _ if kind == A::DISTRIBUTE_CYCLIC => Distribution::Cyclic(argument),
            _ if kind == A::DISTRIBUTE_NONE => Distribution::None,
            _ => bail!(Arg, "{kind} is not a distribution"),
        })
    };
    let distributions = kinds.iter().zip(&arguments).map(decode).collect::<Result<Vec<_>>>()?;
    let wide_grid: Vec<i64> = grid.iter().map(|&len| len.into()).collect();
    let layout = Datatype::darray(
        size.into(),
        rank.into(),
        &sizes,
        &distributions,
        &wide_grid,
        decode_order::<A>(order)?,
        &old.layout,
    );
    let recorder = record(width, Combiner::Darray).integers(&[size, rank, sizes.len() as i32]).counts(&sizes);
    recorder.integers(&kinds).integers(&arguments).integers(&grid).integers(&[order]).make(&[old], layout)
}

pub fn resized(width: Width, old: TypeRef, lb: i64, extent: i64) -> Result<NewType> {
    record(width, Combiner::Resized).addresses(&[lb, extent]).make(&[old], Datatype::resized(&old.layout, lb, extent))
}

/// A duplicate with no attributes.
pub fn bare_copy(old: &Object<Type>) -> NewType {
    let copy = Type::new(old.layout.clone(), Recipe { types: vec![old.hold()], ..Recipe::new(Combiner::Dup) });
    if old.committed().is_ok() {
        copy.commit();
    }
    Object::new(copy)
}

pub fn duplicate(old: TypeRef) -> Result<NewType> {
    let copy = bare_copy(old);
    attributes::copy_all(old, &copy).map(|()| copy)
}

/// The same arguments give the same handle, and it is never freed.
fn parameterized(combiner: Combiner, arguments: &[i32], basic: Option<Basic>) -> Result<NewType> {
    static MADE: Mutex<Vec<(Combiner, Vec<i32>, NewType)>> = Mutex::new(Vec::new());
    let Some(basic) = basic else { bail!(Arg, "no Fortran kind has that precision and range") };
    let mut made = MADE.lock();
    if let Some((.., known)) = made.iter().find(|(kind, given, _)| *kind == combiner && given == arguments) {
        return Ok(known.clone());
    }
    let ty = record(Width::Small, combiner).integers(arguments).make(&[], Ok(Datatype::basic(basic).clone()))?;
    ty.commit();
    made.push((combiner, arguments.into(), ty.clone()));
    Ok(ty)
}

pub fn f90_integer(range: i32) -> Result<NewType> {
    use Basic::*;
    let kinds = [(2, Integer1), (4, Integer2), (9, Integer4), (18, Integer8), (38, Integer16)];
    parameterized(
        Combiner::F90Integer,
        &[range],
        kinds.into_iter().find(|(most, _)| range <= *most).map(|(_, basic)| basic),
    )
}

/// The kinds that `SELECTED_REAL_KIND` chooses among.
pub fn f90_real<A: Abi>(combiner: Combiner, precision: i32, range: i32) -> Result<NewType> {
    use Basic::*;
    ensure!(precision != A::UNDEFINED || range != A::UNDEFINED, Arg, "precision and range are both MPI_UNDEFINED");
    // On Arm the last two are one format. Ranks on both kinds of processor must still name the same type.
    let kinds = [
        (6, 37, Real4, Complex8),
        (15, 307, Real8, Complex16),
        (18, 4931, LongDouble, CLongDoubleComplex),
        (33, 4931, Real16, Complex32),
    ];
    let kind = kinds.into_iter().find(|kind| precision <= kind.0 && range <= kind.1);
    parameterized(
        combiner,
        &[precision, range],
        kind.map(|kind| if combiner == Combiner::F90Real { kind.2 } else { kind.3 }),
    )
}
