//! The rows of `api/*.api`. A row may go on in indented lines, and `#` begins a comment.
//!
//! ```text
//! Send(Buffer{buf: InBuf, count: Count, datatype: Datatype}, dest: Rank, tag: Tag, comm: Comm) => p2p::send(Standard)
//! ```
//!
//! After the arrow comes the function of `railmpi_ffi::calls` that does the work, with any arguments that go before the
//! converted ones. `A` stands for the ABI, and `WIDTH` says whether this is the large-count form. A row with an
//! argument that grows gets such a form.
//!
//! | Argument | The function gets |
//! |---|---|
//! | `Kind` | its checked value |
//! | `Kind?` | a `Result`, since on some ranks it is insignificant |
//! | `raw Kind` | the bits of a handle, unchecked |
//! | `[Kind; n]` | a `Vec`, whose length is the argument `n` |
//! | `[Kind]` | an `Array`, which it reads as far as it needs |
//! | `inout Kind`, `inout [Kind; n]` | a mutable reference |
//! | `set Kind` | a mutable reference to a result that is stored even when the call fails |
//! | `free Kind` | the object; the handle becomes null on success |
//! | `out Kind` | nothing: it returns the results in their order |
//! | `out? Kind` | the same, and the pointer may be null |
//! | `out [Kind]`, `out [Kind; n]` | nothing: it returns a `Vec`, of which at most `n` are stored |
//! | `Name{..}` | what `calls::bundle::name` makes of these arguments |
//!
//! `-> Kind` before the arrow is for a function that returns a value and cannot fail. Marks in brackets may begin a
//! row: `collective` (it also has a nonblocking and a persistent form), `small` or `large` (it has only that form),
//! `file` (its errors go to the handler of `MPI_FILE_NULL`), `tool` (it returns a code of the tool interface and calls no
//! handler), `c` (Fortran does not have it), `fortran` (it is a private `RAILMPI_` export, which Fortran calls in place
//! of the function of its name), `nullable` (its first handle may be null, and comes as an `Option`), `extension`
//! (it is an `MPIX_` function), `quick` (the function of its name in `calls::quick` is tried first) and `variadic`.
//!
//! A row with the name of an ABI as a mark is in that ABI alone. A `refused` one is exported only so that programs load:
//! no header has it, and the function gets none of its arguments. `qmpi` gives the prefix `QMPI_`.

use crate::Abi;
use crate::kind::Kind;

const SOURCES: &[&str] = &[
    include_str!("../api/attributes.api"),
    include_str!("../api/collectives.api"),
    include_str!("../api/communicators.api"),
    include_str!("../api/conversions.api"),
    include_str!("../api/datatypes.api"),
    include_str!("../api/environment.api"),
    include_str!("../api/extensions.api"),
    include_str!("../api/files.api"),
    include_str!("../api/fortran.api"),
    include_str!("../api/ft.api"),
    include_str!("../api/p2p.api"),
    include_str!("../api/processes.api"),
    include_str!("../api/tools.api"),
    include_str!("../api/windows.api"),
];

/// Which way an argument goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the module describes them")]
pub enum Mode {
    In,
    Insignificant,
    Raw,
    InOut,
    Set,
    Free,
    Out,
    OptionalOut,
}

/// One argument.
#[derive(Clone, Debug)]
pub struct Param {
    /// Its name in the standard.
    pub name: String,
    /// What it means.
    pub kind: &'static Kind,
    /// Which way it goes.
    pub mode: Mode,
    /// For an array, the argument that is its length, if one is.
    pub array: Option<Option<String>>,
    /// The name and number of the bundle that it is in.
    pub(crate) bundle: Option<(String, usize)>,
}

/// One entry point, with its `P` twin.
#[derive(Clone, Debug)]
pub struct Function {
    /// Its name in C.
    pub name: String,
    /// Its arguments.
    pub params: Vec<Param>,
    /// What it returns, unless that is an error code, and whether that is raw.
    pub returns: Option<Param>,
    /// Whether it is a large-count form.
    pub large: bool,
    marks: Vec<String>,
    /// Its place among all functions, and in a library's table of entries.
    pub(crate) index: usize,
    pub(crate) target: String,
    /// For a collective, what runs the operation that `target` describes, and how many arguments are for it alone.
    pub(crate) runner: Option<(&'static str, usize)>,
}

impl Function {
    /// Whether its row has a mark.
    pub fn is(&self, mark: &str) -> bool {
        self.marks.iter().any(|known| known == mark)
    }

    /// Whether the library of an ABI exports it.
    pub fn is_in(&self, abi: Abi) -> bool {
        self.is(abi.name()) || !Abi::ALL.iter().any(|other| self.is(other.name()))
    }

    /// The name that Open MPI 4.1 has for a persistent collective.
    pub(crate) fn former_name(&self, abi: Abi) -> Option<String> {
        let is_renamed = abi == Abi::OpenMpi && self.is("collective") && self.name.ends_with("_init");
        is_renamed.then(|| self.name.replacen("MPI_", "MPIX_", 1))
    }

    /// Its symbol in the library of an ABI. Open MPI's says that it is MPI 3.1, and a program that looks for symbols as
    /// it runs would take those of large counts for MPI 4.0. There they are extensions, and `mpi.h` renames them.
    pub fn symbol(&self, abi: Abi) -> String {
        if abi == Abi::OpenMpi && self.large { self.name.replacen("MPI_", "MPIX_", 1) } else { self.name.clone() }
    }

    /// The name by which a program knows it.
    pub(crate) fn standard_name(&self) -> &str {
        self.name.trim_start_matches("RAIL")
    }

    /// Whether the profile and the check see it. They start and end within the others, or have no use for them.
    pub(crate) fn is_intercepted(&self) -> bool {
        let is_apart = ["MPI_Init", "MPI_Init_thread", "MPI_Finalize", "MPI_Abort"].contains(&&*self.name);
        !is_apart && self.returns.is_none() && !["tool", "fortran", "refused"].iter().any(|mark| self.is(mark))
    }
}

fn parse_param(text: &str, bundle: Option<(String, usize)>) -> Param {
    let (name, rest) = text.trim().split_once(": ").unwrap_or_else(|| panic!("the argument `{text}` has no kind"));
    let prefixes = [
        ("raw ", Mode::Raw),
        ("inout ", Mode::InOut),
        ("set ", Mode::Set),
        ("free ", Mode::Free),
        ("out ", Mode::Out),
        ("out? ", Mode::OptionalOut),
    ];
    let (rest, mode) = prefixes
        .iter()
        .find_map(|(prefix, mode)| Some((rest.strip_prefix(prefix)?, *mode)))
        .unwrap_or((rest, Mode::In));
    let (rest, mode) = rest.strip_suffix('?').map_or((rest, mode), |rest| (rest, Mode::Insignificant));
    let (kind, array) = match rest.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.split_once("; ").map_or((inner, Some(None)), |(kind, len)| (kind, Some(Some(len.into())))),
        None => (rest, None),
    };
    Param { name: name.into(), kind: Kind::named(kind), mode, array, bundle }
}

fn parse_params(text: &str) -> Vec<Param> {
    let mut bundle = None;
    let parse = |(place, text): (usize, &str)| {
        let text = text.split_once('{').map_or(text, |(name, first)| {
            bundle = Some((name.trim().to_owned(), place));
            first
        });
        let within = if text.ends_with('}') { bundle.take() } else { bundle.clone() };
        parse_param(text.trim_end_matches('}'), within)
    };
    text.split(',').filter(|text| !text.is_empty()).enumerate().map(parse).collect()
}

fn parse_row(row: &str) -> Function {
    let (marks, row) = row.strip_prefix('[').and_then(|row| row.split_once("] ")).unwrap_or(("", row));
    let parts = row.split_once("=>").and_then(|(signature, target)| {
        let (name, rest) = signature.split_once('(')?;
        Some((name, rest.rsplit_once(')')?, target))
    });
    let (name, (params, returns), target) = parts.unwrap_or_else(|| panic!("the row `{row}` is malformed"));
    let marks: Vec<String> = marks.split_whitespace().map(String::from).collect();
    let prefix = marks.iter().find_map(|mark| match mark.as_str() {
        "extension" => Some("MPIX"),
        "fortran" if marks.iter().any(|mark| mark == "extension") => Some("RAILMPIX"),
        "fortran" => Some("RAILMPI"),
        "qmpi" => Some("QMPI"),
        _ => None,
    });
    Function {
        name: format!("{}_{name}", prefix.unwrap_or("MPI")),
        params: parse_params(params),
        returns: returns.trim().strip_prefix("-> ").map(|kind| parse_param(&format!("result: {kind}"), None)),
        large: false,
        index: 0,
        target: target.trim().into(),
        runner: None,
        marks,
    }
}

fn collective_forms(row: Function) -> Vec<Function> {
    if !row.is("collective") {
        return vec![row];
    }
    let name = row.name.trim_start_matches("MPI_");
    let forms = [
        (format!("MPI_{name}"), "collectives::run", ""),
        (format!("MPI_I{}", name.to_ascii_lowercase()), "collectives::start", "request: out Request"),
        (format!("MPI_{name}_init"), "collectives::prepare", "info: Hints, request: out Request"),
    ];
    let form = |(name, runner, extra): (String, _, _)| {
        let extra = parse_params(extra);
        Function {
            name,
            runner: Some((runner, extra.len())),
            params: [row.params.clone(), extra].concat(),
            ..row.clone()
        }
    };
    forms.map(form).into()
}

fn count_forms(row: Function) -> impl Iterator<Item = Function> {
    let grows = row.is("large") || (!row.is("small") && row.params.iter().any(|param| param.kind.grows()));
    let large = grows.then(|| Function { name: format!("{}_c", row.name), large: true, ..row.clone() });
    (!row.is("large")).then_some(row).into_iter().chain(large)
}

/// Every entry point.
pub fn functions() -> Vec<Function> {
    let mut rows: Vec<String> = Vec::new();
    let lines = SOURCES.iter().flat_map(|source| source.lines());
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match rows.last_mut().filter(|_| line.starts_with(' ')) {
            Some(row) => *row = format!("{row} {}", line.trim()),
            None => rows.push(line.into()),
        }
    }
    let all = rows.iter().map(|row| parse_row(row)).flat_map(collective_forms).flat_map(count_forms);
    all.enumerate().map(|(index, function)| Function { index, ..function }).collect()
}

/// The entry points of one ABI.
pub(crate) fn functions_of(abi: Abi) -> Vec<Function> {
    functions().into_iter().filter(|function| function.is_in(abi)).collect()
}
