//! The Rust source of the entry points: convert the arguments, call, store the results, raise the error.

use crate::Abi;
use crate::function::{Function, Mode, Param, functions, functions_of};
use crate::kind::snake_case;

/// The kinds of argument whose error handler gets the errors of a call.
const SUBJECTS: [&str; 4] = ["Comm", "Win", "File", "Session"];

fn is_result(param: &Param) -> bool {
    matches!(param.mode, Mode::Out | Mode::OptionalOut)
}

fn raw_type(param: &Param, large: bool) -> String {
    let raw = format!("{}::Raw<A>", param.kind.module(large));
    let by_value = param.array.is_none() && matches!(param.mode, Mode::In | Mode::Insignificant | Mode::Raw);
    if by_value { raw } else { format!("*mut {raw}") }
}

/// The statement that makes `NAME_` of the argument `NAME`.
fn conversion(param: &Param, large: bool) -> String {
    let (name, module) = (&param.name, param.kind.module(large));
    let load = format!("{module}::load::<A>");
    match (param.mode, &param.array) {
        (Mode::In, None) => format!("let {name}_ = {load}({name})?;"),
        (Mode::Insignificant, None) => format!("let {name}_ = {load}({name});"),
        (Mode::Raw, None) => format!("let {name}_ = Bits::to_bits({name});"),
        (Mode::Free, None) => format!("let {name}_ = {load}(*place({name}, \"{name}\")?)?;"),
        (Mode::InOut, None) => format!("let mut {name}_ = {load}(*place({name}, \"{name}\")?)?;"),
        (Mode::Set, None) => format!("place({name}, \"{name}\")?; let mut {name}_ = Default::default();"),
        // Programs look at a new communicator even after an error.
        (Mode::Out, None) if param.kind.name == "Comm" => {
            format!("*place({name}, \"{name}\")? = Bits::from_bits({module}::null::<A>());")
        }
        (Mode::Out, None) => format!("place({name}, \"{name}\")?;"),
        (Mode::In, Some(Some(len))) => {
            format!("let {name}_: Vec<_> = load_all({name}, \"{name}\", {len}_, |raw| {load}(raw))?;")
        }
        (Mode::InOut, Some(Some(len))) => {
            format!(
                "let mut {name}_ = Few::new(); load_few(&mut {name}_, {name}, \"{name}\", {len}_, |raw| {load}(raw))?;"
            )
        }
        (Mode::In, Some(None)) => format!("let {name}_ = |len| load_all({name}, \"{name}\", len, |raw| {load}(raw));"),
        (Mode::Out | Mode::OptionalOut, _) => String::new(),
        _ => panic!("the argument {name} has a mode that arrays cannot have"),
    }
}

/// What the called function gets for each argument or bundle.
fn arguments(params: &[Param], all: &[Param]) -> Vec<String> {
    let is_length =
        |param: &Param| all.iter().any(|other| !is_result(other) && other.array == Some(Some(param.name.clone())));
    let value = |param: &Param| match (param.mode, &param.array) {
        (Mode::InOut | Mode::Set, _) => format!("&mut {}_", param.name),
        (Mode::In, Some(None)) => format!("&{}_", param.name),
        _ => format!("{}_", param.name),
    };
    let passed: Vec<&Param> = params.iter().filter(|param| !is_result(param) && !is_length(param)).collect();
    let argument = |members: &[&Param]| {
        let values = members.iter().map(|param| value(param)).collect::<Vec<_>>().join(", ");
        members[0]
            .bundle
            .as_ref()
            .map_or(values.clone(), |(name, _)| format!("bundle::{}({values})?", snake_case(name)))
    };
    passed.chunk_by(|one, other| one.bundle.is_some() && one.bundle == other.bundle).map(argument).collect()
}

fn call(function: &Function) -> String {
    let (params, own) = (&function.params, function.params.len() - function.runner.map_or(0, |(_, extra)| extra));
    let target = function.target.replace("WIDTH", if function.large { "Width::Large" } else { "Width::Small" });
    let (path, leading) = target.strip_suffix(')').and_then(|target| target.split_once('(')).unwrap_or((&target, ""));
    let values: Vec<String> =
        (!leading.is_empty()).then(|| leading.into()).into_iter().chain(arguments(&params[..own], params)).collect();
    let call = format!("{path}({})", values.join(", "));
    match function.runner {
        Some((runner, _)) => format!("{runner}({call}?, comm_, {})", arguments(&params[own..], params).join(", ")),
        None => call,
    }
}

fn storing(param: &Param, large: bool) -> String {
    let (name, module) = (&param.name, param.kind.module(large));
    let store = format!("{module}::store::<A>");
    match (param.mode, &param.array) {
        (Mode::Free, _) => format!("*{name} = Bits::from_bits({module}::null::<A>());"),
        (Mode::Out | Mode::InOut | Mode::Set, None) => format!("{store}({name}, {name}_)?;"),
        (Mode::OptionalOut, None) => format!("if !{name}.is_null() {{ {store}({name}, {name}_)?; }}"),
        (_, None) | (Mode::In, _) => String::new(),
        (_, Some(len)) => {
            let most = len.as_ref().map_or("usize::MAX".into(), |len| format!("{len}_"));
            let values = if param.mode == Mode::InOut { ".iter().copied()" } else { "" };
            let storing =
                format!("store_all({name}, \"{name}\", {most}, {name}_{values}, |at, value| {store}(at, value))?;");
            if param.mode == Mode::OptionalOut { format!("if !{name}.is_null() {{ {storing} }}") } else { storing }
        }
    }
}

fn subject(function: &Function) -> String {
    let candidates = function.params.iter().filter(|param| SUBJECTS.contains(&param.kind.name) && !is_result(param));
    let find = |param: &Param| {
        let (name, module) = (&param.name, param.kind.module(false));
        let raw = if param.mode == Mode::Free { format!("*{name}.as_ref()?") } else { name.clone() };
        format!("subject_of({raw}, {module}::load::<A>)")
    };
    let found = candidates.map(find).next().filter(|_| !function.is("file"));
    match (found, function.is("file") || function.params.iter().any(|param| param.kind.c_type(false) == "MPI_File")) {
        (Some(found), true) => format!("(|| {found})().or(Some(Subject::NoFile))"),
        (None, true) => "Some(Subject::NoFile)".into(),
        (found, false) => found.unwrap_or("None".into()),
    }
}

fn body(function: &Function) -> String {
    let (params, large) = (&function.params, function.large);
    if function.is("refused") {
        let (name, target) = (&function.name, &function.target);
        return format!("conclude::<A>(\"{name}\", Err({target}().into()), move || {})", subject(function));
    }
    // Arrays come last, since their lengths may be any of the other arguments.
    let ordered =
        params.iter().filter(|param| param.array.is_none()).chain(params.iter().filter(|param| param.array.is_some()));
    let mut conversions: Vec<String> = ordered.map(|param| conversion(param, large)).collect();
    if function.is("nullable") {
        let (name, module) = (&params[0].name, params[0].kind.module(large));
        let is_null = format!("Bits::to_bits({name}) == {module}::null::<A>()");
        conversions[0] =
            format!("let {name}_ = if {is_null} {{ None }} else {{ Some({module}::load::<A>({name})?) }};");
    }
    let conversions = conversions.concat();
    if let Some(result) = &function.returns {
        let value =
            if result.mode == Mode::Raw { format!("Bits::from_bits({})", call(function)) } else { call(function) };
        return format!("{} {value}", conversions.replace(")?;", ").expect(\"every value is valid\");"));
    }
    let stores = |wanted: fn(&Param) -> bool| -> String {
        params.iter().filter(|param| wanted(param)).map(|param| storing(param, large)).collect()
    };
    let results: Vec<String> =
        params.iter().filter(|param| is_result(param)).map(|param| format!("{}_", param.name)).collect();
    let steps = format!(
        "{conversions} let outcome = {}; {} let ({}) = outcome?; {} Ok(())",
        call(function),
        stores(|param| matches!(param.mode, Mode::InOut | Mode::Set)),
        results.join(", "),
        stores(|param| !matches!(param.mode, Mode::InOut | Mode::Set)),
    );
    if function.is("tool") {
        return format!("tools::conclude::<A>((|| {{ {steps} }})())");
    }
    format!("conclude::<A>(\"{}\", (|| {{ {steps} }})(), move || {})", function.standard_name(), subject(function))
}

pub(crate) fn exports(abi: Abi) -> String {
    let export = |function: &Function| {
        let (name, large) = (&function.name, function.large);
        let declared: Vec<_> =
            function.params.iter().map(|param| format!("{}: {}", param.name, raw_type(param, large))).collect();
        let passed: Vec<_> = function.params.iter().map(|param| param.name.as_str()).collect();
        let returns = function.returns.as_ref().map_or("i32".into(), |result| raw_type(result, large));
        let signature = format!("({}) -> {returns}", declared.join(", "));
        if function.is("fortran") {
            return format!("#[unsafe(no_mangle)] unsafe extern \"C\" fn {name}{signature} {{ {} }}\n", body(function));
        }
        let (passed, mut body) = (passed.join(", "), body(function));
        if function.is("quick") {
            let call = function.standard_name();
            body = format!(
                "#[inline(never)] unsafe extern \"C\" fn general{signature} {{ {body} }}\
                 match quick::{}::<A>({passed}) {{\
                     Some(outcome) => conclude::<A>(\"{call}\", outcome.map_err(Into::into), move || {}),\
                     None => general({passed}),\
                 }}",
                call.trim_start_matches("MPI_").trim_end_matches("_c").to_lowercase(),
                subject(function),
            );
        }
        let former = function.former_name(abi).into_iter().flat_map(|name| [format!("P{name}"), name]);
        let twins: String = former
            .chain([function.symbol(abi)])
            .map(|twin| format!("entry!({twin} = {}, P{name});\n", function.index))
            .collect();
        format!("#[unsafe(no_mangle)] #[inline(never)] unsafe extern \"C\" fn P{name}{signature} {{ {body} }}\n{twins}")
    };
    // A Fortran library fills these in when it is loaded.
    let variables = ["F_STATUS", "F_STATUSES", "F08_STATUS", "F08_STATUSES"]
        .map(|name| format!("#[unsafe(no_mangle)] static mut MPI_{name}_IGNORE: usize = 0;\n"));
    let exports: String = functions_of(abi).iter().map(export).chain(variables).collect();
    let entry = |function: &Function| match function.is_in(abi) {
        true => format!("AtomicPtr::new({}{} as _),\n", if function.is("fortran") { "" } else { "P" }, function.name),
        false => "AtomicPtr::new(std::ptr::null_mut()),\n".into(),
    };
    let entries: Vec<String> = functions().iter().map(entry).collect();
    let exports =
        format!("{exports}pub static ENTRIES: [AtomicPtr<()>; {}] = [\n{}];\n", entries.len(), entries.concat());
    format!(
        "use railmpi_ffi::prelude::*;\n\
         railmpi_ffi::library!();\n\
         #[allow(clippy::all, non_snake_case, unsafe_op_in_unsafe_fn, unused_parens, unused_variables)]\n\
         mod exports {{ use super::*; use std::sync::atomic::AtomicPtr;\n{exports}}}\n"
    )
}

/// A line for each function, as `railmpi-tools` reads it.
pub(crate) fn signatures() -> String {
    let line = |function: &Function| {
        let stem = function.name.trim_start_matches("MPI_").trim_end_matches("_c").trim_end_matches("_init");
        let blocking =
            if function.is("collective") { stem.trim_start_matches('I').to_ascii_lowercase() } else { String::new() };
        let param = |param: &Param| format!(",{}:{}:{:?}", param.name, param.kind.c_type(function.large), param.mode);
        format!("{},{blocking}{}", function.name, function.params.iter().map(param).collect::<String>())
    };
    functions()
        .iter()
        .map(|function| if function.is_intercepted() { line(function) + "\n" } else { "\n".into() })
        .collect()
}
