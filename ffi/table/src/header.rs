//! `mpi.h`, for either ABI.

use std::fmt::Write;

use crate::Abi;
use crate::constant::groups;
use crate::function::{Function, Mode, Param, functions};

pub(crate) const HANDLES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

fn types(abi: Abi) -> String {
    let handle = |name: &&str| match (abi, *name) {
        (Abi::Standard, _) => format!("typedef struct MPI_ABI_{name} *MPI_{name};\n"),
        (Abi::Mpich, "File") => "typedef struct ADIOI_FileD *MPI_File;\n".into(),
        (Abi::Mpich, _) => format!("typedef int MPI_{name};\n"),
    };
    let (integer, fields) = match abi {
        Abi::Standard => {
            ("int64_t", "    int MPI_SOURCE;\n    int MPI_TAG;\n    int MPI_ERROR;\n    int MPI_internal[5];\n")
        }
        Abi::Mpich => {
            ("long long", "    int MPI_internal[2];\n    int MPI_SOURCE;\n    int MPI_TAG;\n    int MPI_ERROR;\n")
        }
    };
    // The tag is part of the mangled name of every C++ function that takes a status.
    let tag = if abi == Abi::Mpich { "MPI_Status " } else { "" };
    format!(
        "typedef intptr_t MPI_Aint;\ntypedef {integer} MPI_Offset;\ntypedef {integer} MPI_Count;\ntypedef int MPI_Fint;\n\n\
         typedef struct {tag}{{\n{fields}}} MPI_Status;\ntypedef MPI_Status MPI_F08_status;\n\n{}",
        HANDLES.iter().map(handle).collect::<String>()
    )
}

fn constants(abi: Abi) -> String {
    let mut text = String::new();
    for group in groups() {
        for constant in &group.constants {
            let (name, c_type, value) = (constant.name, group.c_type, constant.text(abi));
            match (value, c_type) {
                // Programs take these as a sign of the standard ABI.
                _ if abi == Abi::Mpich && name.starts_with("MPI_ABI_") => Ok(()),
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
    let functions: Vec<_> = functions().into_iter().filter(|function| !function.is("fortran")).collect();
    let prototypes: String =
        ["", "P"].iter().flat_map(|prefix| functions.iter().map(|function| prototype(function, prefix))).collect();
    include_str!("../mpi.h.in")
        .replace("@ABI@", if abi == Abi::Standard { "the MPI 5.0 standard ABI" } else { "the MPICH ABI" })
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@TYPES@\n", &types(abi))
        .replace("@CONSTANTS@\n", &constants(abi))
        .replace("@FUNCTIONS@\n", &prototypes)
}
