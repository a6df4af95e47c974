//! The Rust source of a Fortran library: what it imports from its C library, and its entry points.

use std::fmt::Write;

use super::arguments::{has_length, may_be_special, passage, scalar};
use super::modules::SIZED;
use super::{Binding, Routine, foreign, is_input, routines};
use crate::Abi;
use crate::constant::groups;
use crate::function::{Function, functions, functions_of};
use crate::header::HANDLES;

fn returns(function: &Function) -> &'static str {
    function.returns.as_ref().map_or("i32", |result| scalar(result, false))
}

/// The module that turns one kind of handle into C's, and back.
fn converter(abi: Abi, handle: &str) -> String {
    let (c_type, stem) = (if handle == "File" { "usize" } else { "Handle" }, handle.replace("Datatype", "Type"));
    let [of, number] = match abi {
        Abi::OpenMpi => [format!("PMPI_{stem}_f2c(number as i32)"), format!("PMPI_{stem}_c2f(handle)")]
            .map(|call| format!("unsafe {{ {call} }}")),
        _ => ["number as _".into(), "handle".into()],
    };
    format!(
        "pub mod {} {{ use super::*;\n\
         #[inline(always)] pub fn of(number: u32) -> {c_type} {{ {of} }}\n\
         #[inline(always)] pub fn number(handle: {c_type}) -> u32 {{ ({number}) as u32 }}\n\
         #[inline(always)] pub unsafe fn load(at: Pointer) -> {c_type} {{ of(crate::read(at)) }} }}\n",
        handle.to_ascii_lowercase()
    )
}

fn signature(function: &Function) -> String {
    let types = function
        .params
        .iter()
        .map(|param| if is_input(param) && param.array.is_none() { scalar(param, function.large) } else { "Pointer" });
    format!("({}) -> {}", types.map(|name| format!("_: {name}, ")).collect::<String>(), returns(function))
}

/// What a routine calls. Under MPICH a profiler that is written in C sees that, and elsewhere only our own tools do.
fn callee(Routine { function, abi, .. }: &Routine) -> String {
    match abi {
        _ if function.is("fortran") => format!("c::{}", function.name),
        Abi::Mpich => format!("c::{}", function.name),
        _ => {
            format!("transmute::<Pointer, unsafe extern \"C\" fn{}>(ENTRIES[{}])", signature(function), function.index)
        }
    }
}

fn imports(abi: Abi) -> String {
    let mut text = format!("pub type Handle = {};\n", if abi == Abi::Mpich { "i32" } else { "usize" });
    text.extend(HANDLES.map(|handle| converter(abi, handle)));
    let mut externs = String::new();
    for group in groups() {
        let rust_type = match group.c_type {
            "int" => "i32",
            "MPI_Datatype" => "u32",
            "void *" | "int *" | "MPI_Status *" => "isize",
            _ => continue,
        };
        for constant in group
            .constants
            .iter()
            .filter(|constant| constant.is_in(Abi::Standard) && !constant.name.starts_with("MPI_2"))
        {
            let (name, short) = (constant.name, constant.name.split_once('_').expect("names have a prefix").1);
            match constant.fortran_number(abi) {
                Some(value) => writeln!(text, "pub const {short}: {rust_type} = {value}i64 as _;"),
                None => writeln!(externs, "#[link_name = \"{name}\"] pub safe static {short}: isize;"),
            }
            .unwrap();
        }
    }
    for function in functions_of(abi) {
        for prefix in ["", "P"] {
            writeln!(externs, "pub fn {prefix}{}{};", function.name, signature(&function)).unwrap();
        }
    }
    writeln!(text, "pub const FUNCTIONS: usize = {};", functions().len()).unwrap();
    format!(
        "#[allow(clippy::all, clippy::undocumented_unsafe_blocks, dead_code, unused_parens)] mod c {{ use crate::Pointer;\n{text}unsafe extern \"C\" {{\n{externs}}} }}\n"
    )
}

fn body(routine: &Routine) -> String {
    let function = &routine.function;
    let passages: Vec<_> = (0..function.params.len()).map(|place| passage(routine, place)).collect();
    let before: String = passages.iter().map(|passage| &*passage.before).collect();
    let values: Vec<_> = passages.iter().map(|passage| &*passage.value).collect();
    // A request must be stored before a buffer can follow it.
    let after: String = passages.iter().rev().map(|passage| &*passage.after).collect();
    let end = if routine.has_ierror() { "report(ierror, code)" } else { "code" };
    format!("{before} let code = {}({}); {after} {end}", callee(routine), values.join(", "))
}

/// Gives a function another name.
pub(super) fn synonym(name: &str, target: &str) -> String {
    format!("synonym!({name} = {target});\n")
}

/// The names of its arguments, with the lengths of strings last.
fn arguments(routine: &Routine) -> Vec<(String, &'static str)> {
    let pointers = routine.params().map(|param| &*param.name).chain(routine.has_ierror().then_some("ierror"));
    let lengths = routine.params().filter(|param| has_length(param, routine));
    pointers
        .map(|name| (name.to_owned(), "Pointer"))
        .chain(lengths.map(|param| (format!("{}_len", param.name), "Length")))
        .collect()
}

/// The symbol that does the work of a routine.
pub(super) fn inner_symbol(routine: &Routine) -> String {
    let name = format!("P{}", routine.specific());
    if routine.takes_descriptors() { name } else { name.to_ascii_lowercase() + "_" }
}

fn export(routine: &Routine, classic: &[Routine]) -> String {
    let params = arguments(routine);
    let declared: String = params.iter().map(|(name, rust_type)| format!("{name}: {rust_type}, ")).collect();
    let passed: String = params.iter().map(|(name, _)| format!("{name}, ")).collect();
    let result = if routine.has_ierror() { "()" } else { returns(&routine.function) };
    let definition = |symbol: &str, body: &str| {
        format!(
            "#[unsafe(no_mangle)] #[inline(never)] unsafe extern \"C\" fn {symbol}({declared}) -> {result} {{ {body} }}\n"
        )
    };
    let (own, body) = (inner_symbol(routine), body(routine));
    if routine.takes_descriptors() {
        return definition(&own, &body) + &synonym(&own[1..], &own);
    }
    let twin = classic.iter().find(|twin| twin.name() == routine.name() && self::body(twin) == body);
    let inner = twin.map_or(own.clone(), inner_symbol);
    let mut text = if twin.is_none() { definition(&own, &body) } else { String::new() };

    // Under -fno-underscoring and -fsecond-underscore the COMMON blocks may have other names too.
    let special = routine.params().filter(|param| may_be_special(param));
    let respelt: String = special.map(|param| format!("let {0} = special::usual({0});", param.name)).collect();
    let bare = inner.trim_end_matches('_');
    if twin.is_none() && !respelt.is_empty() {
        text += &definition(bare, &format!("{respelt} {inner}({passed})"));
    }
    let unusual = if respelt.is_empty() { &inner } else { bare };
    let mut names = vec![routine.specific().to_ascii_lowercase()];
    names.extend(routine.has_pointer_twin().then(|| format!("{}_cptr", names[0])));
    for name in names.iter().flat_map(|name| [name.clone(), format!("p{name}")]) {
        for (ending, target) in [("", unusual), ("_", &inner), ("__", unusual)] {
            let symbol = format!("{name}{ending}");
            if symbol != target {
                text += &synonym(&symbol, target);
            }
        }
    }
    text
}

/// The comparisons of handles, and `MPI_SIZEOF`.
fn inquiries() -> String {
    let mut text = String::new();
    let mut define = |name: String, rest: String| {
        let name = name.to_ascii_lowercase();
        writeln!(text, "#[unsafe(no_mangle)] unsafe extern \"C\" fn {name}{rest}").unwrap();
        text.extend(["_", "__"].map(|ending| synonym(&format!("{name}{ending}"), &name)));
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
    let [classic, f08] = [Binding::Classic, Binding::F08].map(|binding| routines(abi, binding));
    let mut exports: String = classic.iter().map(|routine| export(routine, &[])).collect();
    exports.extend(f08.iter().map(|routine| export(routine, &classic)));
    exports += &foreign::exports(abi, &classic, &f08);
    format!(
        "{}#[allow(clippy::all, non_snake_case, non_upper_case_globals, unsafe_op_in_unsafe_fn, unused_mut, unused_variables)]\n\
         mod entries {{ use crate::prelude::*;\n{exports}{}}}\n",
        imports(abi),
        inquiries()
    )
}
