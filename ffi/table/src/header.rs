//! `mpi.h` and `mpi-ext.h`, for each ABI.

use std::fmt::Write;

use crate::Abi;
use crate::constant::groups;
use crate::function::{Function, Mode, Param, functions_of};

pub(crate) const HANDLES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

/// The tags of structures are part of the mangled name of every C++ function that takes a handle or a status.
fn types(abi: Abi) -> String {
    let handle = |name: &&str| {
        let tag = match (abi, *name) {
            (Abi::Standard, _) => format!("MPI_ABI_{name}"),
            (Abi::Mpich, "File") => "ADIOI_FileD".into(),
            (Abi::Mpich, _) => return format!("typedef int MPI_{name};\n"),
            (Abi::OpenMpi, "Comm") => "ompi_communicator_t".into(),
            (Abi::OpenMpi, "Session") => "ompi_instance_t".into(),
            (Abi::OpenMpi, _) => format!("ompi_{}_t", name.to_ascii_lowercase()),
        };
        format!("typedef struct {tag} *MPI_{name};\n")
    };
    let public = "    int MPI_SOURCE;\n    int MPI_TAG;\n    int MPI_ERROR;\n";
    let (integer, tag, fields) = match abi {
        Abi::Standard => ("int64_t", "", format!("{public}    int MPI_internal[5];\n")),
        Abi::Mpich => ("long long", "MPI_Status ", format!("    int MPI_internal[2];\n{public}")),
        Abi::OpenMpi => {
            ("long long", "ompi_status_public_t ", format!("{public}    int _cancelled;\n    size_t _ucount;\n"))
        }
    };
    format!(
        "typedef intptr_t MPI_Aint;\ntypedef {integer} MPI_Offset;\ntypedef {integer} MPI_Count;\ntypedef int MPI_Fint;\n\n\
         typedef struct {tag}{{\n{fields}}} MPI_Status;\ntypedef MPI_Status MPI_F08_status;\n\n{}",
        HANDLES.iter().map(handle).collect::<String>()
    )
}

/// The macros by which the headers of other libraries check that this is the MPI that they were built with.
fn identity(abi: Abi) -> &'static str {
    match abi {
        Abi::Standard => "",
        Abi::Mpich => include_str!("../mpich.h.in"),
        Abi::OpenMpi => include_str!("../openmpi.h.in"),
    }
}

fn constants(abi: Abi) -> String {
    let mut text = String::new();
    for group in groups() {
        for constant in &group.constants {
            let (name, c_type, value) = (constant.name, group.c_type, constant.text(abi));
            match (value, c_type) {
                // Programs take these as a sign of the standard ABI.
                _ if abi != Abi::Standard && name.starts_with("MPI_ABI_") => Ok(()),
                _ if !constant.is_in(abi) => Ok(()),
                _ if value.contains('=') => {
                    let object = constant.object().expect("only an object has a second value");
                    let declaration = format!("extern struct ompi_predefined_t {object};\n");
                    let declaration = if text.contains(&declaration) { "" } else { &declaration };
                    writeln!(text, "{declaration}#define {name} OMPI_PREDEFINED_GLOBAL({c_type}, {object})")
                }
                _ if value.starts_with("OMPI_C_") => {
                    writeln!(text, "{} {value};\n#define {name} {value}", c_type.trim_end_matches(" *"))
                }
                ("extern", _) => writeln!(text, "extern {c_type} const {name};"),
                (_, "int") if value.starts_with('-') => writeln!(text, "#define {name} ({value})"),
                (_, "int") => writeln!(text, "#define {name} {value}"),
                _ => writeln!(text, "#define {name} (({c_type}){value})"),
            }
            .unwrap();
        }
    }
    if abi == Abi::Mpich {
        text += "int MPIR_Dup_fn(MPI_Comm, int, void *, void *, void *, int *);\n";
    }
    text
}

fn declaration(param: &Param, large: bool) -> String {
    let (name, c_type) = (&param.name, param.kind.c_type(large));
    let typed = if c_type.ends_with('*') { c_type.to_owned() } else { format!("{c_type} ") };
    match (param.mode, &param.array) {
        (_, Some(_)) if param.kind.name == "Triple" => format!("int {name}[][3]"),
        (Mode::In, Some(_)) if !c_type.ends_with('*') => format!("const {typed}{name}[]"),
        (_, Some(_)) => format!("{typed}{name}[]"),
        (Mode::In | Mode::Insignificant | Mode::Raw, None) => format!("{typed}{name}"),
        (_, None) => format!("{typed}*{name}"),
    }
}

fn prototype(function: &Function, prefix: &str) -> String {
    let mut params: Vec<String> = function.params.iter().map(|param| declaration(param, function.large)).collect();
    params.extend(function.is("variadic").then(|| "...".into()).or(params.is_empty().then(|| "void".into())));
    let returns = function.returns.as_ref().map_or("int", |result| result.kind.c_type(false));
    format!("{returns} {prefix}{}({});\n", function.name, params.join(", "))
}

/// The text of `mpi.h`.
pub fn header(abi: Abi) -> String {
    let functions: Vec<_> =
        functions_of(abi).into_iter().filter(|function| !function.is("fortran") && !function.is("refused")).collect();
    let prototypes: String =
        ["", "P"].iter().flat_map(|prefix| functions.iter().map(|function| prototype(function, prefix))).collect();
    let renamed = functions.iter().filter(|function| function.symbol(abi) != function.name);
    let symbols: String = renamed.map(|it| format!("#define {} {}\n", it.name, it.symbol(abi))).collect();
    include_str!("../mpi.h.in")
        .replace("@ABI@", ["the MPI 5.0 standard ABI", "the MPICH ABI", "the Open MPI ABI"][abi as usize])
        .replace("@IDENTITY@\n", identity(abi))
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@TYPES@\n", &types(abi))
        .replace("@CONSTANTS@\n", &constants(abi))
        .replace("@FUNCTIONS@\n", &(symbols + &prototypes))
}

/// The text of `mpi-ext.h`. `mpi.h` has the extensions themselves, so this says which there are.
pub fn extensions_header(abi: Abi) -> String {
    let functions = functions_of(abi);
    let renamed = |function: &Function| {
        let (former, name) = (function.former_name(abi)?, &function.name);
        Some(format!("#define {former} {name}\n#define P{former} P{name}\n"))
    };
    let mut rest: String = functions.iter().filter_map(renamed).collect();
    if abi == Abi::OpenMpi {
        rest += include_str!("../openmpi-ext.h.in");
    }
    include_str!("../mpi-ext.h.in").replace("@REST@\n", &rest)
}
