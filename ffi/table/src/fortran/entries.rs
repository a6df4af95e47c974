//! The Rust source of a Fortran library: what it imports from its C library, and its entry points.

use std::fmt::Write;

use super::arguments::{has_length, passage, scalar};
use super::modules::SIZED;
use super::{Binding, Routine, is_input, routines};
use crate::Abi;
use crate::constant::groups;
use crate::function::{Function, functions};
use crate::header::HANDLES;

fn returns(function: &Function) -> &'static str {
    function.returns.as_ref().map_or("i32", |result| scalar(result, false))
}

fn imports(abi: Abi) -> String {
    let mut text = format!("pub type Handle = {};\n", if abi == Abi::Standard { "usize" } else { "i32" });
    let mut externs = String::new();
    for group in groups() {
        let rust_type = match group.c_type {
            "int" => "i32",
            "MPI_Datatype" => "Handle",
            "void *" | "int *" | "MPI_Status *" => "isize",
            _ => continue,
        };
        for constant in group.constants.iter().filter(|constant| !constant.name.starts_with("MPI_2")) {
            let (name, short) = (constant.name, constant.name.split_once('_').expect("names have a prefix").1);
            match constant.number(abi) {
                Some(value) => writeln!(text, "pub const {short}: {rust_type} = {value};"),
                None => writeln!(externs, "#[link_name = \"{name}\"] pub safe static {short}: isize;"),
            }
            .unwrap();
        }
    }
    for function in functions() {
        let types = function.params.iter().map(|param| {
            if is_input(param) && param.array.is_none() { scalar(param, function.large) } else { "Pointer" }
        });
        let params: String = types.map(|name| format!("_: {name}, ")).collect();
        writeln!(externs, "pub fn {}({params}) -> {};", function.inner_symbol(), returns(&function)).unwrap();
    }
    format!("#[allow(dead_code)] mod c {{ use crate::Pointer;\n{text}unsafe extern \"C\" {{\n{externs}}} }}\n")
}

fn body(routine: &Routine) -> String {
    let function = &routine.function;
    let passages: Vec<_> = (0..function.params.len()).map(|place| passage(routine, place)).collect();
    let before: String = passages.iter().map(|passage| &*passage.before).collect();
    let values: Vec<_> = passages.iter().map(|passage| &*passage.value).collect();
    // A request must be stored before a buffer can follow it.
    let after: String = passages.iter().rev().map(|passage| &*passage.after).collect();
    let end = if routine.has_ierror() { "report(ierror, code)" } else { "code" };
    format!("{before} let code = c::{}({}); {after} {end}", function.inner_symbol(), values.join(", "))
}

fn export(routine: &Routine, classic: &[Routine]) -> String {
    let pointers = routine.params().map(|param| &*param.name).chain(routine.has_ierror().then_some("ierror"));
    let lengths = routine.params().filter(|param| has_length(param, routine));
    let params: Vec<_> = pointers
        .map(|name| (name.to_owned(), "Pointer"))
        .chain(lengths.map(|param| (format!("{}_len", param.name), "Length")))
        .collect();
    let declared: String = params.iter().map(|(name, rust_type)| format!("{name}: {rust_type}, ")).collect();
    let passed: String = params.iter().map(|(name, _)| format!("{name}, ")).collect();
    let result = if routine.has_ierror() { "()" } else { returns(&routine.function) };
    let symbol = |name: String| if routine.takes_descriptors() { name } else { name.to_ascii_lowercase() + "_" };
    let definition = |symbol: &str, body: &str| {
        format!("#[unsafe(no_mangle)] unsafe extern \"C\" fn {symbol}({declared}) -> {result} {{ {body} }}\n")
    };
    let usual = |(name, rust_type): &(String, &str)| match *rust_type {
        "Pointer" => format!("let {name} = special::usual({name});"),
        _ => String::new(),
    };
    let respelt: String = params.iter().map(usual).collect();
    let define = |name: String, body: &str| {
        let symbol = symbol(name);
        let Some(bare) = symbol.strip_suffix('_') else { return definition(&symbol, body) };
        // For -fsecond-underscore, and for -fno-underscoring, under which the COMMON blocks have other names too.
        let forward = format!("p{}({passed})", symbol.trim_start_matches('p'));
        definition(&symbol, body)
            + &definition(&format!("{symbol}_"), &forward)
            + &definition(bare, &format!("{respelt} {forward}"))
    };
    let (name, body) = (routine.specific(), body(routine));
    let forward = |name: &str| format!("{}({passed})", symbol(format!("P{name}")));
    let twin = classic.iter().find(|twin| twin.name() == routine.name() && self::body(twin) == body);
    let (mut text, forward) = match twin {
        Some(twin) => (define(format!("P{name}"), &forward(twin.name())), forward(twin.name())),
        None => (format!("#[inline(never)] {}", define(format!("P{name}"), &body)), forward(&name)),
    };
    if routine.has_pointer_twin() {
        text += &["", "P"].map(|prefix| define(format!("{prefix}{name}_cptr"), &forward)).concat();
    }
    text + &define(name, &forward)
}

/// The comparisons of handles, and `MPI_SIZEOF`.
fn inquiries() -> String {
    let mut text = String::new();
    let mut define = |name: String, rest: String| {
        for symbol in ["", "_", "__"].map(|ending| name.to_ascii_lowercase() + ending) {
            writeln!(text, "#[unsafe(no_mangle)] unsafe extern \"C\" fn {symbol}{rest}").unwrap();
        }
    };
    for handle in HANDLES {
        for (word, sign) in [("eq", "=="), ("ne", "!=")] {
            let rest = format!("(one: &i32, other: &i32) -> i32 {{ (one {sign} other).into() }}");
            define(format!("railmpi_{handle}_{word}"), rest);
        }
    }
    for (family, kind, bytes, _) in SIZED {
        let rest =
            format!("(_: Pointer, size: Pointer, ierror: Pointer) {{ write(size, {bytes}); report(ierror, 0) }}");
        define(format!("mpi_sizeof_{family}{kind}"), rest);
    }
    text
}

pub(crate) fn entries(abi: Abi) -> String {
    let classic = routines(Binding::Classic);
    let mut exports: String = classic.iter().map(|routine| export(routine, &[])).collect();
    exports.extend(routines(Binding::F08).iter().map(|routine| export(routine, &classic)));
    format!(
        "{}#[allow(clippy::all, non_snake_case, unsafe_op_in_unsafe_fn, unused_mut, unused_variables)]\n\
         mod entries {{ use crate::prelude::*;\n{exports}{}}}\n",
        imports(abi),
        inquiries()
    )
}
