//! What programs import that gfortran has built with the modules of MPICH 4 and 5, or of Open MPI 4.1 and 5.0.

use std::fmt::Write;

use super::constants::handles;
use super::entries::{inner_symbol, synonym};
use super::{Routine, is_buffer};
use crate::Abi;
use crate::header::HANDLES;

/// The types of `MPI_SIZEOF` as the peers name them, and as we do.
const SIZED: [(&str, &str); 12] = [
    ("character", "character1"),
    ("logical", "logical4"),
    ("int8", "integer1"),
    ("int16", "integer2"),
    ("int32", "integer4"),
    ("int64", "integer8"),
    ("real32", "real4"),
    ("real64", "real8"),
    ("real128", "real16"),
    ("complex32", "complex4"),
    ("complex64", "complex8"),
    ("complex128", "complex16"),
];
/// The same for MPICH's module `mpi`.
const SIZED_CLASSIC: [(&str, &str); 10] = [
    ("ch ch1", "character1"),
    ("l l4", "logical4"),
    ("i1", "integer1"),
    ("i2", "integer2"),
    ("i i4", "integer4"),
    ("i8", "integer8"),
    ("r r4", "real4"),
    ("d r8", "real8"),
    ("cx cx8", "complex4"),
    ("cx16", "complex8"),
];

/// What describes a type to a polymorphic argument.
fn class(module: &str, home: &str, name: &str, bytes: &str) -> String {
    let name = format!("{home}_{name}");
    // This is how gfortran numbers a type.
    let hash = name.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(65599).wrapping_add(byte.into())) % 100_000_000;
    let [table, initial, copy] = ["vtab", "def_init", "copy"].map(|part| format!("__{module}_MOD___{part}_{name}"));
    format!("class!({table}, {initial}, {copy}: {hash}, {bytes});\n")
}

fn classes(module: &str) -> String {
    let handles = HANDLES.map(|handle| class(module, module, &format!("Mpi_{}", handle.to_ascii_lowercase()), "4"));
    handles.concat() + &class(module, module, "Mpi_status", "4 * c::F_STATUS_SIZE as usize")
}

/// The predefined handles, for where a compiler needs the address of one.
fn constants(abi: Abi, symbol: impl Fn(&str) -> String) -> String {
    let define = |(name, _, value): (&str, _, i64)| {
        format!("#[unsafe(no_mangle)] static {}: i32 = {value};\n", symbol(&name.to_ascii_lowercase()))
    };
    handles(abi).into_iter().map(define).collect()
}

/// `pattern` has a `@` for the operator, which is `eq` or else `unequal`.
fn comparisons(pattern: &str, unequal: &str) -> String {
    synonym(&pattern.replace('@', "eq"), "railmpi_comm_eq")
        + &synonym(&pattern.replace('@', unequal), "railmpi_comm_ne")
}

/// Its `mpi_f08` passes buffers as plain addresses, so the classic routines serve.
fn open_mpi(classic: &[Routine], f08: &[Routine]) -> String {
    let mut text = synonym("mpi_f_sync_reg_f08_", "crate::predefined::MPI_F_sync_reg_f08ts");
    text += &synonym("pmpi_f_sync_reg_f08_", "mpi_f_sync_reg_f08_");
    for routine in classic {
        let mut names = Vec::new();
        if f08.iter().any(|other| other.name() == routine.name() && other.takes_descriptors()) {
            names.push(format!("{}_f08_", routine.name()));
        }
        if let Some(former) = routine.function.former_name(Abi::OpenMpi) {
            names.extend(["_", "_f08_"].map(|ending| format!("{former}{ending}")));
        }
        for name in names.iter().map(|name| name.to_ascii_lowercase()) {
            text.extend(["", "p"].map(|prefix| synonym(&format!("{prefix}{name}"), &inner_symbol(routine))));
        }
    }
    for (theirs, ours) in SIZED {
        for rank in (1..=15).map(|rank| format!("r{rank}")).chain(["scalar".into()]) {
            let name = |prefix| format!("{prefix}mpi_sizeof_{theirs}_{rank}_");
            text.extend(["", "p"].map(|prefix| synonym(&name(prefix), &format!("mpi_sizeof_{ours}"))));
        }
    }
    for module in ["mpi_f08_types", "mpi_types"] {
        text += &classes(module);
        text.extend(HANDLES.map(|it| comparisons(&format!("__{module}_MOD_ompi_{}_op_@", it.to_lowercase()), "ne")));
    }
    text.extend(["C_ptr", "C_funptr"].map(|name| class("mpi_f08_types", "__iso_c_binding", name, "8")));
    text += &constants(Abi::OpenMpi, |name| format!("__mpi_f08_types_MOD_{name}"));
    text + &constants(Abi::OpenMpi, |name| format!("ompi_f08_{}", name.trim_end_matches("_t")))
}

/// A routine that takes gfortran's own descriptors, and passes on the standard ones.
fn with_native_descriptors(routine: &Routine, symbol: &str) -> String {
    let (mut declared, mut lengths, mut passed) = (String::new(), String::new(), String::new());
    for param in routine.params() {
        let name = &param.name;
        write!(declared, "{name}: Pointer, ").unwrap();
        passed += &match param.kind.name {
            _ if is_buffer(param) => format!("Converted::array({name}).pointer(), "),
            "Text" => {
                write!(lengths, "{name}_len: Length, ").unwrap();
                format!("Converted::text({name}, {name}_len).pointer(), ")
            }
            _ => format!("{name}, "),
        };
    }
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C\" fn {symbol}({declared} ierror: Pointer, {lengths}) \
         {{ {}({passed} ierror) }}\n",
        inner_symbol(routine)
    )
}

fn mpich_routine(routine: &Routine) -> String {
    let (name, mut inner) = (routine.specific().to_ascii_lowercase() + "_", inner_symbol(routine));
    let mut text = String::new();
    if routine.takes_descriptors() {
        inner = format!("p{name}");
        text += &(with_native_descriptors(routine, &inner) + &synonym(&name, &inner));
    }
    // MPICH 4 has other names for the large-count forms.
    let former = routine.function.large.then(|| name.replace("_c_f08", "_f08") + "large_");
    text.extend(former.iter().map(|former| synonym(former, &inner)));
    text.extend(former.iter().chain([&name]).map(|name| synonym(&format!("p{}", name.replacen('_', "r_", 1)), &inner)));
    text
}

fn mpich(f08: &[Routine]) -> String {
    const TYPES: &str = "__mpi_f08_types_MOD_";
    let mut text: String = f08.iter().map(mpich_routine).collect();
    for name in ["mpi_f_sync_reg_f08ts_", "pmpir_f_sync_reg_f08ts_"] {
        text += &synonym(name, "crate::predefined::MPI_F_sync_reg_f08ts");
    }
    for (theirs, ours) in SIZED {
        let mark = if theirs.ends_with(|last: char| last.is_ascii_digit()) { "x" } else { "" };
        text += &synonym(&format!("{TYPES}mpi_sizeof_{mark}{theirs}"), &format!("mpi_sizeof_{ours}"));
    }
    for (theirs, ours) in SIZED_CLASSIC {
        for name in theirs.split(' ').flat_map(|name| [name.into(), format!("{name}v")]) {
            text += &synonym(&format!("__mpi_sizeofs_MOD_mpi_sizeof_{name}"), &format!("mpi_sizeof_{ours}"));
        }
    }
    for handle in HANDLES.map(|name| format!("mpi_{}", name.to_lowercase())).into_iter().chain(["mpix_stream".into()]) {
        let short = handle.split_once('_').expect("it has a prefix").1;
        text += &comparisons(&format!("__mpi_constants_MOD_{short}@"), "neq");
        text.extend(["@", "f08_@_f", "f_@_f08"].map(|form| comparisons(&format!("{TYPES}{handle}_{form}"), "neq")));
        text.extend(["c2f", "f2c"].map(|way| synonym(&format!("{TYPES}{handle}_{way}"), "crate::gfortran::unchanged")));
    }
    // A status has one layout in all of its types.
    for way in ["c2f08", "f082c", "f082f", "f2f08"] {
        text.extend(["", "p"].map(|p| synonym(&format!("{TYPES}{p}mpi_status_{way}"), "pmpi_status_f2f08_")));
    }
    for way in ["c_assign_f08", "f08_assign_c"] {
        text += &synonym(&format!("{TYPES}mpi_status_{way}"), "crate::gfortran::assign_status");
    }
    for module in ["mpi_constants", "mpi_f08_types"] {
        text += &(classes(module) + &class(module, module, "Mpix_stream", "4"));
    }
    text + &constants(Abi::Mpich, |name| format!("__mpi_f08_compile_constants_MOD_{name}"))
}

pub(super) fn exports(abi: Abi, classic: &[Routine], f08: &[Routine]) -> String {
    match abi {
        Abi::Standard => String::new(),
        Abi::Mpich => mpich(f08),
        Abi::OpenMpi => open_mpi(classic, f08),
    }
}
