//! Random datatypes against a naive type map, which lists every entry.

use proptest::collection::vec;
use proptest::prelude::*;
use railmpi_datatype::{Basic, Buffer, Datatype, Order};

#[derive(Clone, Debug)]
struct Model {
    ty: Datatype,
    entries: Vec<(Basic, i64)>,
    lb: i64,
    ub: i64,
}

fn data(entries: &[(Basic, i64)]) -> impl Iterator<Item = (Basic, i64)> + Clone {
    entries.iter().copied().filter(|(basic, _)| basic.size() > 0)
}

impl Model {
    fn basic(basic: Basic) -> Self {
        let ty = Datatype::basic(basic).clone();
        match basic {
            Basic::ShortInt => Self { ty, entries: vec![(Basic::Short, 0), (Basic::Int, 4)], lb: 0, ub: 8 },
            Basic::DoubleInt => Self { ty, entries: vec![(Basic::Double, 0), (Basic::Int, 8)], lb: 0, ub: 16 },
            _ => Self { ty, entries: vec![(basic, 0)], lb: 0, ub: basic.size() as i64 },
        }
    }

    fn extent(&self) -> i64 {
        self.ub - self.lb
    }

    /// From blocks of a byte displacement, a length and a type.
    fn of<'a>(ty: Datatype, blocks: impl Iterator<Item = (i64, i64, &'a Model)>) -> Self {
        let copies: Vec<_> =
            blocks.flat_map(|(at, len, old)| (0..len).map(move |i| (at + i * old.extent(), old))).collect();
        let copies = copies.iter().filter(|(_, old)| !old.entries.is_empty());
        let entries: Vec<_> =
            copies.clone().flat_map(|(at, old)| old.entries.iter().map(move |e| (e.0, e.1 + at))).collect();
        let marked = |marker| entries.iter().filter(move |entry| entry.0 == marker).map(|entry| entry.1);
        let lb = marked(Basic::Lb).min().or(copies.clone().map(|(at, old)| at + old.lb).min()).unwrap_or(0);
        let ub = marked(Basic::Ub).max().or(copies.map(|(at, old)| at + old.ub).max()).unwrap_or(0);
        Self { ty, entries, lb, ub }
    }

    fn bounded(self, ty: Datatype, lb: i64, ub: i64) -> Self {
        Self { ty, entries: data(&self.entries).chain([(Basic::Lb, lb), (Basic::Ub, ub)]).collect(), lb, ub }
    }

    /// The displacement of each packed byte.
    fn bytes(&self, count: usize) -> Vec<i64> {
        let one = data(&self.entries).flat_map(|(basic, at)| at..at + basic.size() as i64);
        (0..count as i64).flat_map(|copy| one.clone().map(move |at| at + copy * self.extent())).collect()
    }
}

fn structure(members: Vec<(i64, i64, Model)>) -> Model {
    let (ats, lens): (Vec<_>, Vec<_>) = members.iter().map(|member| (member.0, member.1)).unzip();
    let ty = Datatype::structure(&lens, &ats, &members.iter().map(|member| member.2.ty.clone()).collect::<Vec<_>>());
    let mut model = Model::of(ty.unwrap(), members.iter().map(|(at, len, old)| (*at, *len, old)));
    let alignment = data(&model.entries).map(|(basic, _)| basic.size() as i64).max().unwrap_or(1);
    while model.entries.iter().all(|entry| entry.0 != Basic::Ub) && model.extent() % alignment != 0 {
        model.ub += 1;
    }
    model
}

fn models() -> impl Strategy<Value = Model> {
    use Basic::*;
    let leaves = proptest::sample::select(&[Char, Short, Int, Double, LongDouble, ShortInt, DoubleInt, Lb, Ub][..]);
    let scattered = (vec(-60..60i64, 17..22), 1..70i64).prop_map(|(ats, len)| {
        let (old, ats) = (Model::basic(Char), ats.iter().map(|at| at * len).collect::<Vec<_>>());
        Model::of(Datatype::indexed_block(len, &ats, &old.ty).unwrap(), ats.iter().map(|&at| (at, len, &old)))
    });
    prop_oneof![12 => leaves.prop_map(Model::basic), 1 => scattered].prop_recursive(3, 12, 3, |inner| {
        let vector =
            (0..4i64, 0..4i64, -4..5i64, any::<bool>(), inner.clone()).prop_map(|(count, len, stride, scaled, old)| {
                let ty =
                    if scaled { Datatype::vector } else { Datatype::hvector }(count, len, stride, &old.ty).unwrap();
                Model::of(ty, (0..count).map(|i| (i * stride * if scaled { old.extent() } else { 1 }, len, &old)))
            });
        let indexed =
            (vec((-6..7i64, 0..3i64), 0..4), any::<bool>(), inner.clone()).prop_map(|(blocks, scaled, old)| {
                let (ats, lens): (Vec<_>, Vec<_>) = blocks.iter().copied().unzip();
                let ty = if scaled { Datatype::indexed } else { Datatype::hindexed }(&lens, &ats, &old.ty).unwrap();
                Model::of(ty, blocks.iter().map(|&(at, len)| (at * if scaled { old.extent() } else { 1 }, len, &old)))
            });
        let resized = (-8..9i64, -8..33i64, inner.clone()).prop_map(|(lb, extent, old)| {
            old.clone().bounded(Datatype::resized(&old.ty, lb, extent).unwrap(), lb, lb + extent)
        });
        let subarray = (0..3i64, 0..3i64, 0..2i64, inner.clone()).prop_map(|(rows, columns, start, old)| {
            let ty = Datatype::subarray(&[3, 4], &[rows, columns], &[start, 2], Order::C, &old.ty).unwrap();
            let rows = (start..start + rows).map(|row| ((4 * row + 2) * old.extent(), columns, &old));
            Model::of(ty.clone(), rows).bounded(ty, 0, 12 * old.extent())
        });
        prop_oneof![vector, indexed, resized, subarray, vec((-20..21i64, 0..3i64, inner), 0..4).prop_map(structure)]
    })
}

fn displacements(ty: &Datatype, offset: usize, len: usize) -> Vec<i64> {
    let mut bytes: Vec<i64> = Vec::new();
    ty.blocks(offset, len, &mut |at, len| {
        assert!(len > 0 && bytes.last() != Some(&(at as i64 - 1)), "runs are merged");
        bytes.extend(at as i64..at as i64 + len as i64);
    });
    bytes
}

fn view(memory: &mut [u8], origin: i64, count: usize, ty: &Datatype) -> Buffer {
    // SAFETY: callers size the memory from the type map, and keep it.
    unsafe { Buffer::new(memory.as_mut_ptr().wrapping_offset(origin as isize), count, ty) }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn bounds_follow_the_type_map_also_after_the_wire(model in models()) {
        let (bytes, mut wire) = (model.bytes(1), Vec::new());
        model.ty.encode(&mut wire);
        let (low, high) = (bytes.iter().min().map_or(0, |low| *low), bytes.iter().max().map_or(0, |high| high + 1));
        for ty in [&model.ty, &Datatype::decode(&wire).unwrap()] {
            prop_assert_eq!((ty.size(), ty.lb() as i64, ty.extent() as i64), (bytes.len(), model.lb, model.extent()));
            prop_assert_eq!((ty.true_lb() as i64, ty.true_extent() as i64), (low, high - low));
            prop_assert_eq!(ty.is_dense(), model.bytes(2).windows(2).all(|pair| pair[1] == pair[0] + 1));
            prop_assert_eq!(displacements(ty, 0, 2 * bytes.len()), model.bytes(2));
        }
    }

    #[test]
    fn any_range_packs_and_unpacks_its_own_bytes(model in models(), count in 0..4usize, cuts in any::<[usize; 2]>()) {
        let all = model.bytes(count);
        let offset = cuts[0] % (all.len() + 1);
        let range = &all[offset..][..cuts[1] % (all.len() - offset + 1)];
        prop_assert_eq!(displacements(&model.ty, offset, range.len()), range);

        let origin = -all.iter().min().unwrap_or(&0);
        let mut source: Vec<u8> = (0..=origin + all.iter().max().unwrap_or(&0)).map(|i| (i % 251 + 1) as u8).collect();
        let (mut target, mut expected) = (vec![0; source.len()], vec![0; source.len()]);
        range.iter().for_each(|at| expected[(origin + at) as usize] = source[(origin + at) as usize]);
        let packed: Vec<_> = range.iter().map(|at| source[(origin + at) as usize]).collect();
        let from = view(&mut source, origin, count, &model.ty).slice(offset, range.len());
        prop_assert_eq!(&from.to_vec(), &packed);
        view(&mut target, origin, count, &model.ty).unpack(offset, &packed);
        prop_assert_eq!(&target, &expected);
        target.fill(0);
        view(&mut target, origin, count, &model.ty).slice(offset, range.len()).copy_from(&from);
        prop_assert_eq!(target, expected);
    }

    #[test]
    fn elements_are_counted_along_the_signature(model in models()) {
        let (expected, mut signature): (Vec<_>, _) = (data(&model.entries).map(|entry| entry.0).collect(), Vec::new());
        model.ty.signature(&mut |basic, count| signature.extend(std::iter::repeat_n(basic, count)));
        prop_assert_eq!(&signature, &expected);
        let mut bytes = 0;
        for (n, basic) in expected.repeat(2).into_iter().enumerate() {
            prop_assert_eq!((model.ty.elements_in(bytes), model.ty.bytes_of_elements(n as u64)), (Some(n as u64), bytes));
            prop_assert_eq!(model.ty.elements_in(bytes + 1).is_some(), basic.size() == 1);
            bytes += basic.size() as u64;
        }
    }

    #[test]
    fn a_damaged_wire_form_is_refused_or_stays_in_its_bounds(model in models(), at: usize, damage in vec(any::<u8>(), 0..10)) {
        let mut wire = Vec::new();
        model.ty.encode(&mut wire);
        let at = at % wire.len();
        wire.splice(at..=at, damage);
        if let Ok(ty) = Datatype::decode(&wire) {
            let inside = ty.true_lb() as i64..(ty.true_lb() + ty.true_extent()) as i64;
            prop_assert!(displacements(&ty, 0, ty.size().min(500)).iter().all(|at| inside.contains(at)));
        }
    }
}
