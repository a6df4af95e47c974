//! The constants as Fortran declares them, and `mpif.h`.

use std::fmt::Write;

use super::Binding;
use crate::Abi;
use crate::constant::groups;
use crate::header::HANDLES;

const SPECIAL: &str = "\
INTEGER MPI_BOTTOM, MPI_IN_PLACE, MPI_BUFFER_AUTOMATIC
INTEGER MPI_ERRCODES_IGNORE(1)
INTEGER MPI_UNWEIGHTED(1), MPI_WEIGHTS_EMPTY(1)
CHARACTER MPI_ARGVS_NULL(1,1), MPI_ARGV_NULL(1)
";

/// Where the special addresses lie. Programs that were built for MPICH or Open MPI define the same blocks.
fn blocks(abi: Abi) -> String {
    let block = |name: &str, members: &str| format!("COMMON /{name}/ {members}\nSAVE /{name}/\n");
    if abi == Abi::OpenMpi {
        let names = "BOTTOM IN_PLACE BUFFER_AUTOMATIC STATUS_IGNORE STATUSES_IGNORE ERRCODES_IGNORE ARGV_NULL ARGVS_NULL \
            UNWEIGHTED WEIGHTS_EMPTY";
        return names.split(' ').map(|name| block(&format!("MPI_FORTRAN_{name}"), &format!("MPI_{name}"))).collect();
    }
    [
        block("MPIPRIV1", "MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE"),
        block("MPIPRIV2", "MPI_STATUSES_IGNORE, MPI_ERRCODES_IGNORE"),
        block("MPIPRIVC", "MPI_ARGVS_NULL, MPI_ARGV_NULL"),
        block("MPIFCMB5", "MPI_UNWEIGHTED"),
        block("MPIFCMB9", "MPI_WEIGHTS_EMPTY"),
        block("MPIFCMBA", "MPI_BUFFER_AUTOMATIC"),
    ]
    .concat()
}

/// Stops a build whose flags the libraries cannot serve. The compiler's message quotes the line.
const GUARDS: &str = "\
INTEGER MPI_NEEDS_INTEGERS_OF_4_BYTES, MPI_NEEDS_REAL8_KEPT
INTEGER MPI_NEEDS_REALS_OF_4_OR_8_BYTES
PARAMETER (MPI_NEEDS_INTEGERS_OF_4_BYTES=1/(4/KIND(0)))
PARAMETER (MPI_NEEDS_REAL8_KEPT=1/(8/KIND(0._8)*(KIND(0._8)/8)))
PARAMETER (MPI_NEEDS_REALS_OF_4_OR_8_BYTES=1/(8/KIND(0.)))
";

/// A real of 8 bytes, also where `DOUBLE PRECISION` has been promoted to 16.
pub(super) const DOUBLE: &str = "REAL(KIND=SELECTED_REAL_KIND(15))";

/// The datatypes of default reals, and what each stands for where those have 8 bytes.
const PROMOTIONS: [(&str, &str); 3] =
    [("MPI_REAL", "MPI_REAL8"), ("MPI_COMPLEX", "MPI_COMPLEX16"), ("MPI_2REAL", "MPI_2DOUBLE_PRECISION")];

/// The name, C type and value of each constant that is a number in Fortran.
fn numbers(abi: Abi) -> Vec<(&'static str, &'static str, i64)> {
    let mut numbers = ["MPI_ADDRESS_KIND", "MPI_OFFSET_KIND", "MPI_COUNT_KIND"].map(|name| (name, "int", 8)).to_vec();
    numbers.push(("MPI_INTEGER_KIND", "int", 4));
    // MPI-3.0 removed these. No call returns them, but older programs still name them.
    let removed = [
        ("MPI_COMBINER_HVECTOR_INTEGER", 5),
        ("MPI_COMBINER_HINDEXED_INTEGER", 8),
        ("MPI_COMBINER_STRUCT_INTEGER", 11),
    ];
    numbers.extend(removed.map(|(name, value)| (name, "int", value - i64::from(abi == Abi::OpenMpi))));
    for group in groups().iter().filter(|group| !group.c_type.ends_with('*')) {
        for constant in &group.constants {
            let Some(value) = constant.fortran_number(abi) else { continue };
            let (name, value) = match constant.name {
                name if name.starts_with("MPI_T_") || (abi != Abi::Standard && name.starts_with("MPI_ABI_")) => {
                    continue;
                }
                "MPI_F_STATUS_SIZE" => ("MPI_STATUS_SIZE", value),
                "MPI_F_SOURCE" => ("MPI_SOURCE", value + 1),
                "MPI_F_TAG" => ("MPI_TAG", value + 1),
                "MPI_F_ERROR" => ("MPI_ERROR", value + 1),
                // A Fortran string has no terminator.
                name if name.starts_with("MPI_MAX_") => (name, value - 1),
                name => (name, value),
            };
            numbers.push((name, group.c_type, value));
        }
    }
    numbers
}

fn is_handle(c_type: &str) -> bool {
    c_type.strip_prefix("MPI_").is_some_and(|name| HANDLES.contains(&name))
}

pub(super) fn handles(abi: Abi) -> Vec<(&'static str, &'static str, i64)> {
    numbers(abi).into_iter().filter(|(_, c_type, _)| is_handle(c_type)).collect()
}

/// Statements that are valid in both source forms.
fn indented(text: &str) -> String {
    text.lines().map(|line| format!("      {line}\n")).collect()
}

/// The constants that every binding has alike.
pub(super) fn shared(abi: Abi) -> String {
    let mut text = String::new();
    for (name, c_type, value) in numbers(abi).into_iter().filter(|(_, c_type, _)| !is_handle(c_type)) {
        let kind = if c_type == "MPI_Offset" { "(KIND=MPI_OFFSET_KIND)" } else { "" };
        writeln!(text, "INTEGER{kind} {name}\nPARAMETER ({name}={value})").unwrap();
    }
    indented(&text)
}

/// The handles, the special addresses, and what a binding promises about buffers.
///
/// `promoted` is an expression that is 1 where default reals have 8 bytes, and otherwise 0.
pub(super) fn own(abi: Abi, binding: Binding, promoted: &str) -> String {
    let (mut text, numbers) = (String::new(), handles(abi));
    for &(name, c_type, value) in &numbers {
        let wider = numbers.iter().find(|(wider, ..)| PROMOTIONS.contains(&(name, wider)));
        let value = wider.map_or(value.to_string(), |(.., wider)| format!("{value}{:+}*{promoted}", wider - value));
        match binding {
            Binding::Classic => writeln!(text, "INTEGER {name}\nPARAMETER ({name}={value})"),
            Binding::F08 => writeln!(text, "TYPE({c_type}), PARAMETER :: {name} = {c_type}({value})"),
        }
        .unwrap();
    }
    let (promised, statuses) = match binding {
        Binding::Classic => {
            ("FALSE", "INTEGER MPI_STATUS_IGNORE(MPI_STATUS_SIZE)\nINTEGER MPI_STATUSES_IGNORE(MPI_STATUS_SIZE,1)")
        }
        Binding::F08 => ("TRUE", "TYPE(MPI_Status) MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE(1)"),
    };
    for name in ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"] {
        writeln!(text, "LOGICAL {name}\nPARAMETER ({name}=.{promised}.)").unwrap();
    }
    writeln!(text, "{statuses}\n{SPECIAL}{}", blocks(abi)).unwrap();
    for group in groups().iter().filter(|group| group.c_type.contains("_function")) {
        let interface = group.c_type.trim_end_matches(" *");
        for name in group.constants.iter().map(|constant| constant.name) {
            match (binding, interface) {
                (Binding::F08, "MPI_Copy_function" | "MPI_Delete_function") => {}
                (Binding::F08, _) => writeln!(text, "PROCEDURE({interface}) :: {name}").unwrap(),
                (Binding::Classic, _) if name.ends_with("_C") => {}
                (Binding::Classic, _) => writeln!(text, "EXTERNAL {name}").unwrap(),
            }
        }
    }
    indented(&text)
}

/// The text of `mpif.h`.
pub fn include_file(abi: Abi) -> String {
    let function = |(result, name): (&str, &str)| format!("{result} {name}, P{name}\nEXTERNAL {name}, P{name}\n");
    let (real, address) = (DOUBLE, "INTEGER(KIND=MPI_ADDRESS_KIND)");
    let functions = [(real, "MPI_WTIME"), (real, "MPI_WTICK"), (address, "MPI_AINT_ADD"), (address, "MPI_AINT_DIFF")];
    format!(
        "! railmpi's mpif.h, generated from its table of constants.\n{}{}{}",
        shared(abi),
        own(abi, Binding::Classic, "(KIND(0.)/8)"),
        indented(&(functions.map(function).concat() + GUARDS))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_include_file_fits_the_fixed_source_form() {
        for abi in Abi::ALL {
            assert_eq!(include_file(abi).lines().find(|line| line.len() > 72), None);
        }
    }
}
