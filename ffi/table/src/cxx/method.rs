//! One method, from the row of its C function.
//!
//! The first argument of the class's own type is `this`. A flag among the results is returned, or else the only result.

use std::fmt::Write;

use super::{Parts, c_type, null};
use crate::function::{Function, Mode, Param};
use crate::header::HANDLES;

/// How one argument of the C function appears in C++.
#[derive(Default)]
struct Passage {
    declared: Option<String>,
    before: String,
    value: String,
    after: String,
}

fn is_result(param: &Param) -> bool {
    matches!(param.mode, Mode::Out | Mode::OptionalOut | Mode::Set)
}

fn returned(function: &Function) -> Option<&Param> {
    let results: Vec<_> = function.params.iter().filter(|param| is_result(param)).collect();
    let is_scalar = |param: &&Param| param.array.is_none() && param.kind.name != "OutText";
    let flag = results.iter().find(|param| param.kind.name == "Logical" && param.array.is_none());
    let only =
        results.last().filter(|last| results.len() == 1 || (last.name == "size" && results[0].kind.name == "Base"));
    flag.or(only).copied().filter(is_scalar)
}

/// The class that wraps an argument, or `bool`.
fn wrapper(param: &Param) -> Option<&'static str> {
    let bare = param.kind.c_type(false).trim_start_matches("MPI_");
    match param.kind.name {
        "Logical" => Some("bool"),
        "Status" | "Statuses" => Some("Status"),
        _ => HANDLES.contains(&bare).then_some(bare),
    }
}

fn plain_type(param: &Param) -> &'static str {
    if param.kind.name == "Base" { "void *" } else { param.kind.c_type(false).trim_end_matches(" *") }
}

/// How many elements an array has whose elements need converting.
fn length(function: &Function, param: &Param) -> String {
    let known = param.array.clone().flatten();
    known.unwrap_or_else(|| {
        match param.name.as_str() {
            "array_of_statuses" => &function.params[0].name,
            "array_of_datatypes" => "max_datatypes",
            "array_of_info" => "Get_rank() == root ? count : 0",
            "remain_dims" => "Get_dim()",
            "sendtypes" => "sendbuf == MPI_IN_PLACE ? 0 : peers(*this)",
            "recvtypes" => "peers(*this)",
            name => panic!("C++ needs the length of {name} in {}", function.name),
        }
        .into()
    })
}

fn wrapped(function: &Function, param: &Param, class: &str) -> Passage {
    let (name, c_type) = (&param.name, plain_type(param));
    let is_read = matches!(param.mode, Mode::In | Mode::Insignificant) && class != "Status";
    let (declared, before, value, after) = match (param.array.is_some() || param.kind.name == "Statuses", is_read) {
        (true, _) => (
            format!("{}{class} {name}[]", if is_read { "const " } else { "" }),
            format!("std::vector<{c_type}> {name}_({name}, {name} + std::max({}, 0));", length(function, param)),
            format!("{name}_.data()"),
            if is_read { String::new() } else { format!("std::copy({name}_.begin(), {name}_.end(), {name});") },
        ),
        (false, true) if class == "bool" => (format!("bool {name}"), String::new(), name.clone(), String::new()),
        (false, true) => (format!("const {class} &{name}"), String::new(), name.clone(), String::new()),
        (false, false) => (
            format!("{class} &{name}"),
            format!("{c_type} {name}_ = {name};"),
            format!("&{name}_"),
            format!("{name} = {name}_;"),
        ),
    };
    Passage { declared: Some(declared), before, value, after }
}

fn plain(param: &Param) -> Passage {
    let (name, c_type) = (&param.name, param.kind.c_type(false));
    let is_read = matches!(param.mode, Mode::In | Mode::Insignificant);
    let (declared, value) = match (param.kind.name, &param.array) {
        ("Triple", _) => (format!("const int {name}[][3]"), format!("const_cast<int (*)[3]>({name})")),
        ("Argument", _) | ("Argv", None) => (format!("const char *{name}[]"), format!("const_cast<char **>({name})")),
        ("Argv", _) => (format!("const char **{name}[]"), format!("const_cast<char ***>({name})")),
        ("OutText" | "WordResult", _) => (format!("{c_type} *{name}"), name.clone()),
        (_, Some(_)) => (format!("{}{c_type} {name}[]", if is_read { "const " } else { "" }), name.clone()),
        _ if name == "attribute_val" || name == "base" => {
            (format!("const void *{name}"), format!("const_cast<void *>({name})"))
        }
        _ if is_read => (format!("{c_type} {name}"), name.clone()),
        _ => (format!("{} &{name}", plain_type(param)), format!("&{name}")),
    };
    Passage { declared: Some(declared), value, ..Passage::default() }
}

/// The argument that an overload leaves out, and what C gets for it.
fn optional(param: &Param) -> Option<&'static str> {
    match param.kind.name {
        "Status" => Some("MPI_STATUS_IGNORE"),
        "Statuses" => Some("MPI_STATUSES_IGNORE"),
        "ErrorCodes" => Some("MPI_ERRCODES_IGNORE"),
        _ => None,
    }
}

/// Writes the method that a word of `classes.txt` describes, and its overload.
pub(super) fn write(functions: &[Function], [class, prefix]: [&str; 2], manner: &str, word: &str, parts: &mut Parts) {
    let (word, derived) = word.split_once(':').map_or((word, None), |(word, derived)| (word, Some(derived)));
    let (name, c_name) = word.split_once('=').unwrap_or((word, word));
    let named = |c_name: String| functions.iter().find(|function| function.name == c_name);
    let function =
        named(format!("MPI_{prefix}_{}", c_name.to_ascii_lowercase())).or_else(|| named(format!("MPI_{c_name}")));
    let function = function.unwrap_or_else(|| panic!("C has no function for {class}::{name}"));

    let is_own = |param: &&Param| plain_type(param).trim_start_matches("const ") == c_type(class) && !is_result(param);
    let this = function.params.iter().find(is_own).filter(|_| !matches!(manner, "static" | "free"));
    let result = returned(function);
    let result_type = match result.or(function.returns.as_ref()) {
        Some(result) => derived.or(wrapper(result)).unwrap_or(plain_type(result)),
        None => "void",
    };
    let is = |param: &Param, other: Option<&Param>| other.is_some_and(|other| other.name == param.name);
    let passage = |param: &Param, is_short: bool| {
        let hidden = |before: String, value: &str| Passage { before, value: value.into(), ..Passage::default() };
        match (optional(param).filter(|_| is_short), wrapper(param)) {
            _ if is(param, this) && matches!(param.mode, Mode::In | Mode::Insignificant) && class != "Status" => {
                hidden(String::new(), "handle")
            }
            _ if is(param, this) && manner == "const" => hidden(format!("{} self = handle;", c_type(class)), "&self"),
            _ if is(param, this) => hidden(String::new(), "&handle"),
            (_, class) if is(param, result) => {
                let first = class.filter(|class| *class != "bool").map_or("0".into(), |_| null(plain_type(param)));
                hidden(format!("{} result = {first};", plain_type(param)), "&result")
            }
            (Some(ignored), _) => hidden(String::new(), ignored),
            // These make a C handle into a communicator, which the abstract class cannot.
            (_, Some("Comm")) if manner == "static" && class != "Comm" => wrapped(function, param, "Intracomm"),
            (_, Some("Request")) if class == "Prequest" => wrapped(function, param, class),
            (_, Some(class)) => wrapped(function, param, class),
            (_, None) => plain(param),
        }
    };
    // The overload with a status comes first, but that with error codes last.
    let overloads: &[bool] = match function.params.iter().find_map(optional) {
        None => &[false],
        Some("MPI_ERRCODES_IGNORE") => &[true, false],
        Some(_) => &[false, true],
    };
    for &is_short in overloads {
        let passages: Vec<_> = function.params.iter().map(|param| passage(param, is_short)).collect();
        let declared = passages.iter().filter_map(|passage| passage.declared.as_deref());
        let declared: Vec<_> = declared.chain(function.is("variadic").then_some("...")).collect();
        let constancy = if matches!(manner, "const" | "reads") { " const" } else { "" };
        let signature = format!("{name}({}){constancy}", declared.join(", "));
        let (lead, scope) = match manner {
            "free" => ("", String::new()),
            "static" => ("    static ", format!("{class}::")),
            "const" | "changing" => ("    virtual ", format!("{class}::")),
            _ => ("    ", format!("{class}::")),
        };
        writeln!(parts.declarations, "{lead}{result_type} {signature};").unwrap();
        let values: Vec<_> = passages.iter().map(|passage| &*passage.value).collect();
        let call = format!(
            "{}{}({});",
            if function.returns.is_some() { "return " } else { "" },
            function.name,
            values.join(", ")
        );
        let steps = passages
            .iter()
            .map(|passage| &*passage.before)
            .chain([&*call])
            .chain(passages.iter().map(|passage| &*passage.after));
        let steps = steps.chain(result.map(|_| "return result;")).filter(|step| !step.is_empty());
        let body: String = steps.map(|step| format!("    {step}\n")).collect();
        writeln!(parts.definitions, "{result_type} {scope}{signature}\n{{\n{body}}}\n").unwrap();
    }
}
