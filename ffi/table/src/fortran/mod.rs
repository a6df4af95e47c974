//! MPI for Fortran: `mpif.h`, the source of the modules, and the entry points of the Fortran libraries.
//!
//! The modules hold only declarations, so one library serves every compiler that names a procedure in lower case with
//! up to two underscores after it, and passes the lengths of strings last.

mod arguments;
mod constants;
mod entries;
mod foreign;
mod modules;

pub use constants::include_file;
pub(crate) use entries::entries;
pub use modules::modules;

use crate::Abi;
use crate::function::{Function, Mode, Param, functions_of};

/// What the standard had deprecated or removed before `mpi_f08` was written.
const BEFORE_F08: [&str; 15] = [
    "MPI_Address",
    "MPI_Attr_delete",
    "MPI_Attr_get",
    "MPI_Attr_put",
    "MPI_Errhandler_create",
    "MPI_Errhandler_get",
    "MPI_Errhandler_set",
    "MPI_Keyval_create",
    "MPI_Keyval_free",
    "MPI_Type_extent",
    "MPI_Type_hindexed",
    "MPI_Type_hvector",
    "MPI_Type_lb",
    "MPI_Type_struct",
    "MPI_Type_ub",
];

/// A way to call MPI from Fortran.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Binding {
    /// `mpif.h` and `use mpi`, where handles are integers.
    Classic,
    /// `use mpi_f08`.
    F08,
}

/// One procedure of a binding.
struct Routine {
    function: Function,
    binding: Binding,
    abi: Abi,
}

fn is_buffer(param: &Param) -> bool {
    matches!(param.kind.name, "InBuf" | "Buf")
}

fn is_callback(param: &Param) -> bool {
    param.kind.name.ends_with("Function") || param.kind.name == "Conversion"
}

fn is_input(param: &Param) -> bool {
    matches!(param.mode, Mode::In | Mode::Insignificant | Mode::Raw)
}

/// The name of a handle's type, which is the same in C and in `mpi_f08`.
fn handle_type(param: &Param) -> Option<&'static str> {
    let c_type = param.kind.c_type(false);
    crate::header::HANDLES.contains(&c_type.strip_prefix("MPI_")?).then_some(c_type)
}

/// The module of the Fortran library that converts a handle.
fn converter(c_type: &str) -> String {
    format!("c::{}", c_type.trim_start_matches("MPI_").to_ascii_lowercase())
}

impl Routine {
    /// Its name in the standard.
    fn name(&self) -> &str {
        self.function.standard_name()
    }

    /// Whether Fortran has an argument. It has none for the command line.
    fn has(&self, param: &Param) -> bool {
        !matches!(param.kind.name, "ArgcPlace" | "ArgvPlace")
            && (self.name() != "MPI_Info_create_env" || param.name == "info")
    }

    fn params(&self) -> impl Iterator<Item = &Param> {
        self.function.params.iter().filter(|param| self.has(param))
    }

    /// What it returns, if it is a function. An `int` comes in place of the error code.
    fn result(&self) -> Option<&Param> {
        self.function.returns.as_ref().filter(|result| result.kind.name != "Int")
    }

    fn has_ierror(&self) -> bool {
        self.result().is_none() && !self.function.is("variadic")
    }

    /// Whether buffers and strings come as the descriptors of `ISO_Fortran_binding.h`.
    fn takes_descriptors(&self) -> bool {
        self.binding == Binding::F08 && self.params().any(is_buffer)
    }

    /// Whether it has a twin that gives the address of new memory as a `C_PTR`.
    fn has_pointer_twin(&self) -> bool {
        self.binding == Binding::Classic && self.params().any(|param| param.name == "baseptr")
    }

    /// The name of the specific procedure, which the standard fixes for the sake of profilers.
    fn specific(&self) -> String {
        let suffix = match self.binding {
            Binding::Classic => "",
            Binding::F08 if self.takes_descriptors() => "_f08ts",
            Binding::F08 => "_f08",
        };
        format!("{}{suffix}", self.name())
    }

    /// The name by which programs call it. Overloading cannot tell callbacks apart, so those keep their `_c`.
    fn generic(&self) -> &str {
        self.name().strip_suffix("_c").filter(|_| !self.params().any(is_callback)).unwrap_or(self.name())
    }
}

/// Whether a large-count form differs from the ordinary one for a compiler, to which an address is as wide as a count.
fn is_distinct(large: &Function) -> bool {
    let widens = |param: &Param| param.kind.grows() && param.kind.name != "Bytes";
    large.params.iter().any(widens)
}

fn routines(abi: Abi, binding: Binding) -> Vec<Routine> {
    let all = functions_of(abi);
    let replaced = |function: &Function| {
        !function.is("fortran") && all.iter().any(|other| other.is("fortran") && other.standard_name() == function.name)
    };
    let offered = |function: &&Function| match binding {
        _ if function.is("c") || function.name.starts_with("MPI_T_") || replaced(function) => false,
        Binding::Classic => !function.large,
        Binding::F08 => !BEFORE_F08.contains(&function.standard_name()) && (!function.large || is_distinct(function)),
    };
    all.iter().filter(offered).map(|function| Routine { function: function.clone(), binding, abi }).collect()
}
