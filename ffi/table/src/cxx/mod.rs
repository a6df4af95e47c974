//! The C++ bindings of MPI 2.2: `mpicxx.h`, and the source of their library. Both are the same for every ABI.
//!
//! `cxx/classes.txt` lists the methods, and `method.rs` derives each from the row of its C function.

mod method;

use std::fmt::Write;

use crate::Abi;
use crate::constant::groups;
use crate::function::functions;

/// The two texts.
#[derive(Default)]
struct Parts {
    declarations: String,
    definitions: String,
}

/// The class that a class is derived from, and the one that holds the handle.
fn ancestors(class: &str) -> Option<[&'static str; 2]> {
    match class {
        "Prequest" | "Grequest" => Some(["Request"; 2]),
        "Comm" => Some(["Comm_Null"; 2]),
        "Intracomm" | "Intercomm" => Some(["Comm", "Comm_Null"]),
        "Cartcomm" | "Graphcomm" => Some(["Intracomm", "Comm_Null"]),
        _ => None,
    }
}

/// The C type that a class wraps.
fn c_type(class: &str) -> String {
    format!("MPI_{}", ancestors(class).map_or(class, |[_, root]| root).trim_end_matches("_Null"))
}

fn null(c_type: &str) -> String {
    if c_type == "MPI_Status" { "MPI_Status()".into() } else { c_type.to_ascii_uppercase() + "_NULL" }
}

fn open_class(class: &str, parts: &mut Parts) {
    let c_type = c_type(class);
    if let Some([base, root]) = ancestors(class) {
        parts.declarations +=
            &format!("RAILMPI_CLASS {class} : public {base} {{\n    RAILMPI_DERIVED({class}, {root}, {c_type})\n");
        writeln!(parts.definitions, "{class}::{class}() {{}}").unwrap();
        for from in [root, &c_type] {
            writeln!(parts.definitions, "{class}::{class}(const {from} &from) : {base}(from) {{}}").unwrap();
        }
    } else {
        let members = if class == "Status" { "WRAPS" } else { "HANDLE" };
        parts.declarations +=
            &format!("RAILMPI_CLASS {class} {{\n    RAILMPI_{members}({class}, {c_type}, {})\n", null(&c_type));
        writeln!(parts.definitions, "{class}::~{class}() {{}}").unwrap();
    }
}

/// Also gives the names of the classes.
fn classes() -> (Vec<&'static str>, Parts) {
    let (functions, mut names, mut parts) = (functions(), Vec::new(), Parts::default());
    for section in include_str!("../../cxx/classes.txt").split("\n[").skip(1) {
        let (heading, members) = section.split_once(']').expect("a heading ends");
        let (class, prefix) = heading.split_once(' ').expect("a heading has two words");
        if class != "MPI" {
            names.push(class);
            open_class(class, &mut parts);
        }
        for (manner, rest) in members.lines().filter_map(|line| line.split_once(' ')) {
            match manner {
                "#" => {}
                "|" => writeln!(parts.declarations, "    {rest}").unwrap(),
                _ => rest
                    .split(' ')
                    .for_each(|word| method::write(&functions, [class, prefix], manner, word, &mut parts)),
            }
        }
        parts.declarations += if class == "MPI" { "" } else { "};\n\n" };
    }
    (names, parts)
}

/// What C++ calls a constant, if it has it. A C++ type takes the plain name from Fortran's.
fn constant_name(c_name: &str) -> Option<String> {
    let name = c_name.strip_prefix("MPI_")?;
    let is_later = ["T_", "F_", "C_", "ABI_", "BUFFER_"].iter().any(|start| name.starts_with(start))
        || name.ends_with("_T")
        || ["VERSION", "SUBVERSION", "AINT", "COUNT", "OFFSET"].contains(&name);
    (!is_later).then(|| match name {
        "COMPLEX" | "DOUBLE_COMPLEX" => format!("F_{name}"),
        _ if name.starts_with('2') => name.replacen('2', "TWO", 1),
        _ => name.trim_start_matches("CXX_FLOAT_").trim_start_matches("CXX_").into(),
    })
}

fn constants() -> Parts {
    let mut parts = Parts::default();
    for group in groups() {
        for constant in group.constants.iter().filter(|constant| Abi::ALL.iter().all(|abi| constant.is_in(*abi))) {
            let (c_name, Some(name)) = (constant.name, constant_name(constant.name)) else { continue };
            let typed = match group.c_type.trim_start_matches("MPI_") {
                "int" | "Offset" => None,
                "Comm" => Some(if name == "COMM_NULL" { "Comm_Null" } else { "Intracomm" }.into()),
                "Request" => Some("Request".into()),
                "void *" => Some("void *const".into()),
                class @ ("Datatype" | "Errhandler" | "File" | "Group" | "Info" | "Op" | "Win" | "char **"
                | "char ***") => Some(format!("const {class}")),
                _ => continue,
            };
            let declaration =
                typed.as_ref().map_or(format!("static const {} {name} = {c_name}", group.c_type), |typed| {
                    format!("extern {typed} {name}")
                });
            writeln!(parts.declarations, "#ifndef {name}\n{declaration};\n#endif").unwrap();
            let value = if name.starts_with("ARGV") { "nullptr" } else { c_name };
            parts.definitions.extend(typed.map(|typed| format!("{typed} {name}({value});\n")));
        }
    }
    parts
}

/// The text of `mpicxx.h`.
pub fn header() -> String {
    let (names, classes) = classes();
    include_str!("../../cxx/mpicxx.h.in")
        .replace("@NAMES@\n", &names.iter().map(|name| format!("RAILMPI_CLASS {name};\n")).collect::<String>())
        .replace("@CLASSES@\n", &classes.declarations)
        .replace("@CONSTANTS@\n", &constants().declarations)
}

/// The source of the library.
pub fn source() -> String {
    include_str!("../../cxx/mpicxx.cc.in")
        .replace("@DEFINITIONS@\n", &(classes().1.definitions + &constants().definitions))
}
