//! The source of the modules `mpi` and `mpi_f08`.

use std::collections::BTreeMap;

use super::{Binding, Routine, constants, handle_type, is_buffer, is_callback, is_input, routines};
use crate::Abi;
use crate::function::Param;
use crate::header::HANDLES;

/// What `MPI_SIZEOF` takes: a type, its kind, its bytes, and the macro of the compilers that have it, unless all do.
pub(super) const SIZED: [(&str, u8, u8, &str); 17] = [
    ("character", 1, 1, ""),
    ("logical", 1, 1, ""),
    ("logical", 4, 4, ""),
    ("logical", 8, 8, ""),
    ("integer", 1, 1, ""),
    ("integer", 2, 2, ""),
    ("integer", 4, 4, ""),
    ("integer", 8, 8, ""),
    ("integer", 16, 16, "__GFC_INT_16__"),
    ("real", 4, 4, ""),
    ("real", 8, 8, ""),
    ("real", 10, 16, "__GFC_REAL_10__"),
    ("real", 16, 16, "__GFC_REAL_16__"),
    ("complex", 4, 8, ""),
    ("complex", 8, 16, ""),
    ("complex", 10, 32, "__GFC_REAL_10__"),
    ("complex", 16, 32, "__GFC_REAL_16__"),
];

fn data_type(param: &Param, routine: &Routine) -> String {
    let (f08, c_type) = (routine.binding == Binding::F08, param.kind.c_type(routine.function.large));
    match (param.kind.name, c_type) {
        _ if f08 && handle_type(param).is_some() => return format!("type({c_type})"),
        ("Logical" | "AnyLogical", _) => "logical",
        ("Text" | "RootText" | "OutText" | "Argument" | "Argv", _) => "character(len=*)",
        ("Status" | "Statuses" | "RealStatus" | "InStatus", _) if f08 => "type(MPI_Status)",
        ("F08Status" | "InF08Status", _) => "type(MPI_Status)",
        ("LateComm", _) if f08 => "type(MPI_Comm)",
        ("Base", _) if f08 => "type(c_ptr)",
        ("Base" | "Word", _) | (_, "MPI_Aint") => "integer(MPI_ADDRESS_KIND)",
        (_, "MPI_Count") => "integer(MPI_COUNT_KIND)",
        (_, "MPI_Offset") => "integer(MPI_OFFSET_KIND)",
        (_, "double") => constants::DOUBLE,
        _ => "integer",
    }
    .into()
}

fn dimensions(param: &Param, binding: Binding) -> &'static str {
    match (param.kind.name, binding) {
        ("Status" | "RealStatus" | "InStatus", Binding::Classic) | ("FortranStatus" | "InFortranStatus", _) => {
            "(MPI_STATUS_SIZE)"
        }
        ("Statuses", Binding::Classic) => "(MPI_STATUS_SIZE, *)",
        ("Triple", _) => "(3, *)",
        ("Argv", _) if param.array.is_some() => "(count, *)",
        ("Statuses" | "Argv" | "Weights" | "OutWeights" | "ErrorCodes" | "Indices", _) => "(*)",
        _ if param.array.is_some() => "(*)",
        _ => "",
    }
}

/// Results have no `intent(out)`, with which a compiler may drop the old value that some calls leave in place.
fn intent(param: &Param) -> &'static str {
    let written_through = param.kind.name == "AnyLogical"
        || (param.kind.c_type(false).ends_with('*')
            && !param.kind.c_type(false).starts_with("const")
            && !matches!(param.kind.name, "Word" | "Argv" | "Argument"));
    if is_input(param) && !written_through { ", intent(in)" } else { "" }
}

/// Whether `use mpi` takes anything for an argument. Programs pass a scalar for the arrays that `MPI_IN_PLACE` makes
/// insignificant, and an array for the datatypes of `MPI_Alltoallv`, since
/// MPICH's module long had no interfaces for these calls.
fn is_unchecked(param: &Param, routine: &Routine) -> bool {
    let describes_send = routine.name().to_ascii_lowercase().contains("alltoall")
        && matches!(param.name.as_str(), "sendcounts" | "sdispls" | "sendtypes");
    let is_v = routine.name().to_ascii_lowercase().contains("alltoallv");
    let stands_for_types = is_v && matches!(param.name.as_str(), "sendtype" | "recvtype");
    is_buffer(param) || param.name == "buffer_addr" || describes_send || stands_for_types
}

fn declaration(param: &Param, routine: &Routine) -> String {
    let name = &param.name;
    match routine.binding {
        Binding::Classic if is_unchecked(param, routine) => format!(
            "!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n!DEC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n\
             !DIR$ IGNORE_TKR {name}\ntype(*) :: {name}(*)"
        ),
        Binding::Classic if is_callback(param) => format!("external :: {name}"),
        Binding::F08 if is_buffer(param) => {
            // The address of a buffer that is only read may still be used to write it.
            let intent = if name == "location" { "" } else { intent(param) };
            format!("type(*){intent}, asynchronous :: {name}(..)")
        }
        Binding::F08 if is_callback(param) => {
            format!("procedure({}) :: {name}", param.kind.c_type(routine.function.large).trim_end_matches(" *"))
        }
        binding => {
            // A callback may change its state, which it gets by reference.
            let intent = if param.kind.name == "Word" { "" } else { intent(param) };
            format!("{}{intent} :: {name}{}", data_type(param, routine), dimensions(param, binding))
        }
    }
}

fn interface_body(routine: &Routine, name: &str) -> String {
    let mut names: Vec<_> = routine.params().map(|param| param.name.as_str()).collect();
    let mut lines: Vec<_> = routine.params().map(|param| declaration(param, routine)).collect();
    if routine.has_ierror() {
        names.push("ierror");
        lines.push(format!("integer{} :: ierror", if routine.binding == Binding::F08 { ", optional" } else { "" }));
    }
    lines.extend(routine.result().map(|result| format!("{} :: {name}", data_type(result, routine))));
    let unit = if routine.result().is_some() { "function" } else { "subroutine" };
    let names: Vec<_> = names.chunks(4).map(|names| names.join(", ")).collect();
    let label = if routine.takes_descriptors() { format!(" &\n  bind(C, name=\"{name}\")") } else { String::new() };
    format!("{unit} {name}({}){label}\nimport\n{}\nend {unit}\n", names.join(", &\n  "), lines.join("\n"))
}

fn interfaces(abi: Abi, binding: Binding) -> String {
    let mut blocks: BTreeMap<String, String> = BTreeMap::new();
    for routine in routines(abi, binding).into_iter().filter(|routine| !routine.function.is("refused")) {
        for prefix in ["", "P"] {
            let name = format!("{prefix}{}", routine.specific());
            let mut body = interface_body(&routine, &name);
            if routine.has_pointer_twin() {
                body += &interface_body(&routine, &format!("{name}_cptr"))
                    .replace("integer(MPI_ADDRESS_KIND) :: baseptr", "type(c_ptr) :: baseptr");
            }
            // Only a procedure that is not generic takes a scalar or a matrix where the standard has a vector.
            let is_generic = binding == Binding::F08 || routine.has_pointer_twin();
            let generic = if is_generic { format!("{prefix}{}", routine.generic()) } else { String::new() };
            *blocks.entry(generic).or_default() += &body;
        }
    }
    blocks.iter().map(|(generic, bodies)| format!("interface {generic}\n{bodies}end interface\n")).collect()
}

fn handle_types() -> String {
    let declare = |name: &&str| {
        let operator = |(sign, word)| {
            format!(
                "interface operator({sign})\nelemental logical function railmpi_{name}_{word}(one, other)\nimport\n\
                 type(MPI_{name}), intent(in) :: one, other\nend function\nend interface\n\
                 private :: railmpi_{name}_{word}\n"
            )
        };
        let operators = [("==", "eq"), ("/=", "ne")].map(operator).concat();
        format!("type, bind(C) :: MPI_{name}\ninteger(c_int) :: MPI_VAL\nend type\n{operators}")
    };
    HANDLES.iter().map(declare).collect()
}

fn size_interfaces() -> String {
    let body = |(family, kind, _, guard): &(&str, u8, u8, &str)| {
        let length = if *family == "character" { "len=*, " } else { "" };
        let body = format!(
            "subroutine MPI_Sizeof_{family}{kind}(x, size, ierror)\n{family}({length}kind={kind}) :: x(..)\n\
             integer :: size\ninteger, optional :: ierror\nend subroutine\n"
        );
        if guard.is_empty() { body } else { format!("#ifdef {guard}\n{body}#endif\n") }
    };
    SIZED.iter().map(body).collect()
}

/// The source of all modules, for a compiler's preprocessor.
pub fn modules(abi: Abi) -> String {
    let status = match abi {
        Abi::Standard => "MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal(5)",
        Abi::OpenMpi => "MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal(3)",
        Abi::Mpich => "MPI_internal(2), MPI_SOURCE, MPI_TAG, MPI_ERROR",
    };
    let binding = |binding| constants::own(abi, binding, "RAILMPI_REAL8") + &interfaces(abi, binding);
    include_str!("../../modules.F90.in")
        .replace("@CONSTANTS@\n", &constants::shared(abi))
        .replace("@HANDLES@\n", &handle_types())
        .replace("@STATUS@", status)
        .replace("@SIZES@\n", &size_interfaces())
        .replace("@CLASSIC@\n", &binding(Binding::Classic))
        .replace("@F08@\n", &binding(Binding::F08))
        .replace("@CALLBACKS@\n", &callbacks())
}

/// The abstract interfaces that differ only in the type of a handle or a count.
fn callbacks() -> String {
    let mut text = String::new();
    for (prefix, handle) in [("Comm", "Comm"), ("Type", "Datatype"), ("Win", "Win")] {
        text += &format!(
            "subroutine MPI_{prefix}_copy_attr_function(old, keyval, extra_state, attribute_val_in, &\n  \
             attribute_val_out, flag, ierror)\nimport\ntype(MPI_{handle}) :: old\ninteger :: keyval, ierror\n\
             integer(MPI_ADDRESS_KIND) :: extra_state, attribute_val_in, attribute_val_out\nlogical :: flag\n\
             end subroutine\n\
             subroutine MPI_{prefix}_delete_attr_function(owner, keyval, attribute_val, extra_state, ierror)\nimport\n\
             type(MPI_{handle}) :: owner\ninteger :: keyval, ierror\n\
             integer(MPI_ADDRESS_KIND) :: attribute_val, extra_state\nend subroutine\n"
        );
    }
    for handle in ["Comm", "File", "Session", "Win"] {
        text += &format!(
            "subroutine MPI_{handle}_errhandler_function(subject, error_code)\nimport\n\
             type(MPI_{handle}) :: subject\ninteger :: error_code\nend subroutine\n"
        );
    }
    for (suffix, count) in [("", "integer"), ("_c", "integer(MPI_COUNT_KIND)")] {
        text += &format!(
            "subroutine MPI_User_function{suffix}(invec, inoutvec, len, datatype)\nimport\n\
             type(c_ptr), value :: invec, inoutvec\n{count} :: len\ntype(MPI_Datatype) :: datatype\nend subroutine\n\
             subroutine MPI_Datarep_conversion_function{suffix}(userbuf, datatype, count, filebuf, position, &\n  \
             extra_state, ierror)\nimport\ntype(c_ptr), value :: userbuf, filebuf\ntype(MPI_Datatype) :: datatype\n\
             {count} :: count\ninteger(MPI_OFFSET_KIND) :: position\ninteger(MPI_ADDRESS_KIND) :: extra_state\n\
             integer :: ierror\nend subroutine\n"
        );
    }
    text
}
