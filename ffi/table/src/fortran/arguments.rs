//! How each argument gets from Fortran to C, and back. The text names the modules of `ffi/fortran/src`.

use super::{Binding, Routine, converter, handle_type, is_buffer, is_callback, is_input};
use crate::function::{Mode, Param};

/// The Rust source that carries one argument.
#[derive(Default)]
pub(super) struct Passage {
    /// Statements before the call.
    pub before: String,
    /// What the C function gets.
    pub value: String,
    /// Statements after the call.
    pub after: String,
}

fn plain(value: String) -> Passage {
    Passage { value, ..Passage::default() }
}

/// An argument that a value `NAME_` holds for the length of the call.
fn held(name: &str, holder: &str, after: &str) -> Passage {
    Passage { before: format!("let mut {name}_ = {holder};"), value: format!("{name}_.pointer()"), after: after.into() }
}

/// The Rust type of a C value.
pub(super) fn scalar(param: &Param, large: bool) -> &'static str {
    match param.kind.c_type(large) {
        "int" => "i32",
        "double" => "f64",
        "MPI_Aint" | "MPI_Count" | "MPI_Offset" => "i64",
        "MPI_File" => "usize",
        _ if handle_type(param).is_some() => "Handle",
        _ => "Pointer",
    }
}

/// Whether Fortran passes a length for it after the other arguments.
pub(super) fn has_length(param: &Param, routine: &Routine) -> bool {
    matches!(param.kind.name, "Text" | "RootText" | "OutText" | "Argument" | "Argv") && !routine.takes_descriptors()
}

/// Whether a program may pass a variable of a COMMON block for it.
pub(super) fn may_be_special(param: &Param) -> bool {
    is_buffer(param) || ["Status", "Weights", "ErrorCodes", "Argv"].iter().any(|kind| param.kind.name.contains(kind))
}

/// How `mpi_f08` hands over an array section whose elements are not adjacent.
#[derive(PartialEq)]
pub(super) enum Scattered {
    /// Only the address of its first element matters.
    Located,
    /// A copy stands in for it during the call.
    Copied,
    /// A datatype describes it, in place of the count and the datatype that follow it.
    Described,
    /// A copy stands in for it as long as the request lives.
    Staged,
}

pub(super) fn scattered(routine: &Routine, place: usize) -> Option<Scattered> {
    let params = &routine.function.params;
    if routine.binding != Binding::F08 || !is_buffer(&params[place]) {
        return None;
    }
    let (name, has) = (routine.generic(), |kind| params.iter().any(|param| param.kind.name == kind));
    let counted = params[place].bundle.is_some() && params.get(place + 1).is_some_and(|next| next.kind.name == "Count");
    Some(match (has("Request") || has("Win") || name.ends_with("_begin"), routine.function.is("collective")) {
        (true, true) => Scattered::Staged,
        (true, false) if counted => Scattered::Described,
        (false, _) if has("Datatype") || has("MaybeDatatype") => Scattered::Copied,
        _ => Scattered::Located,
    })
}

fn buffer(routine: &Routine, place: usize) -> Passage {
    let params = &routine.function.params;
    let (name, written) = (&params[place].name, params[place].kind.name == "Buf");
    let access = if written { "Access::Write" } else { "Access::Read" };
    let refusing = |holder: String| Passage {
        before: format!("let Some({name}_) = {holder} else {{ return report(ierror, c::RAILMPI_Refuse_section()) }};"),
        ..held(name, "", "")
    };
    match scattered(routine, place) {
        None => plain(format!("special::buffer({name})")),
        Some(Scattered::Located) if routine.function.params.iter().any(|param| param.name == "partitions") => {
            refusing(format!("Section::read({name}).adjacent()"))
        }
        Some(Scattered::Located) => plain(format!("Section::read({name}).pointer()")),
        Some(Scattered::Copied) => {
            held(name, &format!("StandIn::new({name}, {access})"), &format!("{name}_.copy_out();"))
        }
        Some(Scattered::Staged) => held(
            name,
            &format!("StandIn::new({name}, {access})"),
            &format!("if code == 0 {{ {name}_.follow(request); }}"),
        ),
        Some(Scattered::Described) => {
            let [count, datatype] = [1, 2].map(|later| &params[place + later].name);
            let wide = if routine.function.large { "i64" } else { "i32" };
            refusing(format!("Described::new({name}, read::<{wide}>({count}).into(), c::datatype::load({datatype}))"))
        }
    }
}

fn handle_array(routine: &Routine, param: &Param) -> Passage {
    let name = &param.name;
    let len = match (param.array.clone().flatten(), name.as_str()) {
        (Some(len), _) => format!("{} as i64", number(routine, &len)),
        (None, "array_of_datatypes") => format!("{} as i64", number(routine, "max_datatypes")),
        (None, "array_of_info") => "peers::at_root(comm, root, read(count)) as i64".into(),
        (None, "sendtypes") if routine.name().contains("eighbor") => "peers::neighbors(comm).1".into(),
        (None, "recvtypes") if routine.name().contains("eighbor") => "peers::neighbors(comm).0".into(),
        (None, "sendtypes") => {
            let sent = if routine.binding == Binding::F08 { "sendbuf_.pointer()" } else { "special::buffer(sendbuf)" };
            format!("if {sent} as isize == c::IN_PLACE {{ 0 }} else {{ peers::all(comm) }}")
        }
        (None, "recvtypes") => "peers::all(comm)".into(),
        _ => panic!("Fortran needs the length of {name} in {}", routine.name()),
    };
    let kind = converter(param.kind.c_type(false));
    let after = if is_input(param) { String::new() } else { format!("{name}_.store({kind}::number);") };
    held(name, &format!("Handles::new({name}, {len}, {kind}::of)"), &after)
}

/// The value of an integer argument.
fn number(routine: &Routine, name: &str) -> String {
    let param = routine.function.params.iter().find(|param| param.name == name).expect("the length is an argument");
    format!("read::<{}>({name})", scalar(param, routine.function.large))
}

fn text(routine: &Routine, param: &Param) -> Passage {
    let name = &param.name;
    let characters = if routine.takes_descriptors() {
        format!("Section::read({name}).characters()")
    } else {
        format!("text::characters({name}, {name}_len)")
    };
    // Blanks before a name or a message are part of it.
    let keeps_indent = routine.name().ends_with("_set_name") || routine.name() == "MPI_Add_error_string";
    held(name, &format!("Text::{}({characters})", if keeps_indent { "indented" } else { "trimmed" }), "")
}

/// The callbacks that share one state, for which `callbacks` has functions of the same names.
fn callback(routine: &Routine, param: &Param) -> Passage {
    let name = &param.name;
    let wide = if routine.function.large { "i64" } else { "i32" };
    plain(match param.kind.name {
        "Conversion" => format!("callbacks::unless_null({name}, callbacks::{name}::<{wide}> as Pointer)"),
        "QueryFunction" | "FreeFunction" | "CancelFunction" | "ExtentFunction" => {
            format!("callbacks::{name} as Pointer")
        }
        // The C library itself calls those of attributes, error handlers and operations.
        _ => name.clone(),
    })
}

pub(super) fn passage(routine: &Routine, place: usize) -> Passage {
    let (params, large) = (&routine.function.params, routine.function.large);
    let (param, name) = (&params[place], &params[place].name);
    let described = |back| {
        let at = place.checked_sub(back).filter(|&at| scattered(routine, at) == Some(Scattered::Described))?;
        Some(&params[at].name)
    };
    if let Some(buffer) = described(1) {
        return plain(format!("{buffer}_.count as _"));
    } else if let Some(buffer) = described(2) {
        return plain(format!("{buffer}_.datatype"));
    }
    let after = |after: String| Passage { after, ..plain(name.clone()) };
    match param.kind.name {
        _ if !routine.has(param) => plain("0 as _".into()),
        _ if is_buffer(param) => buffer(routine, place),
        _ if is_callback(param) => callback(routine, param),
        _ if handle_type(param).is_some() => match (&param.array, param.mode, converter(param.kind.c_type(false))) {
            (Some(_), ..) => handle_array(routine, param),
            (.., kind) if is_input(param) => plain(format!("{kind}::load({name})")),
            (None, mode, kind) => Passage {
                before: format!("let mut {name}_ = {kind}::load({name});"),
                value: format!("(&raw mut {name}_).cast()"),
                after: format!(
                    "{}({name}, {kind}::number({name}_));",
                    if mode == Mode::Out { "write" } else { "update" }
                ),
            },
        },
        "Word" => {
            let functions: Vec<_> =
                params.iter().filter(|param| is_callback(param)).map(|param| &*param.name).collect();
            let keep = if routine.name() == "MPI_Grequest_start" { "request" } else { "representation" };
            plain(format!("callbacks::{keep}({}, {name})", functions.join(", ")))
        }
        "Text" | "RootText" => text(routine, param),
        "OutText" => {
            let room = params.iter().find(|param| matches!(&*param.name, "valuelen" | "buflen" | "pset_len"));
            let room = room.map_or("0".into(), |room| number(routine, &room.name));
            held(name, &format!("Text::room({room})"), &format!("{name}_.store({name}, {name}_len);"))
        }
        "Int" if matches!(name.as_str(), "buflen" | "pset_len") => Passage {
            before: format!("let mut {name}_ = text::with_terminator(read({name}));"),
            value: format!("(&raw mut {name}_).cast()"),
            after: format!("if code == 0 {{ update({name}, ({name}_ - 1).max(0) as u32); }}"),
        },
        "Argument" | "Argv" => {
            let (shape, count) = match (param.kind.name, &param.array) {
                ("Argument", _) => ("commands", "read(count)"),
                (_, Some(_)) => ("command_lines", "read(count)"),
                (_, None) => ("arguments", "1"),
            };
            held(name, &format!("List::{shape}({name}, {name}_len, peers::at_root(comm, root, {count}))"), "")
        }
        "Status" | "Statuses" | "RealStatus" | "InStatus" | "FortranStatus" | "InFortranStatus" | "F08Status"
        | "InF08Status" => {
            // A procedure that takes descriptors has one name, whatever the compiler calls the COMMON blocks.
            let at = if routine.takes_descriptors() { format!("special::usual({name})") } else { name.to_string() };
            plain(format!("special::status({at})"))
        }
        "Weights" | "OutWeights" => plain(format!("special::weights({name})")),
        "ErrorCodes" => plain(format!("special::error_codes({name})")),
        "Index" => after(format!("count_from_one({name}, 1);")),
        "Indices" => Passage {
            before: "write(outcount, c::UNDEFINED);".into(),
            ..after(format!("count_from_one({name}, read(outcount));"))
        },
        // The classic bindings pass the buffer itself here, which may be smaller than an address.
        "Base" if name == "buffer_addr" && routine.binding == Binding::Classic => {
            Passage { before: "let mut unused = 0usize;".into(), ..plain("(&raw mut unused).cast()".into()) }
        }
        "Base" if name == "buffer_addr" => after(format!("special::restore_automatic({name});")),
        _ if is_input(param) && param.array.is_none() && scalar(param, large) != "Pointer" => {
            plain(format!("read({name})"))
        }
        _ => plain(name.clone()),
    }
}
