//! The constants of `constants.txt`.

use std::fmt::Write;

use crate::Abi;
use crate::header::HANDLES;

/// What `extern` variables hold. Programs read them, so any values do that no real address has.
const EXTERN_BASE: i64 = 16;

/// One constant.
pub struct Constant {
    /// Its name in C.
    pub name: &'static str,
    c_type: &'static str,
    values: [&'static str; 3],
    variant: Option<&'static str>,
}

/// Constants of one type.
pub struct Group {
    /// Their C type.
    pub c_type: &'static str,
    rust_enum: Option<&'static str>,
    /// The constants.
    pub constants: Vec<Constant>,
}

impl Constant {
    /// Its value as the table spells it.
    pub fn text(&self, abi: Abi) -> &'static str {
        self.values[abi as usize]
    }

    /// Whether an ABI has it.
    pub fn is_in(&self, abi: Abi) -> bool {
        self.text(abi) != "-"
    }

    /// The object whose address it is in Open MPI's ABI.
    pub(crate) fn object(&self) -> Option<&'static str> {
        self.text(Abi::OpenMpi).split_once('=').map(|(symbol, _)| symbol)
    }

    /// Its value inside the library, unless that is a symbol. A handle with its top bit set is negative.
    pub fn number(&self, abi: Abi) -> Option<i64> {
        let is_object = abi == Abi::OpenMpi && self.object().is_some();
        self.fortran_number(abi).map(|number| number + if is_object { first_id(self.c_type) } else { 0 })
    }

    /// Its value in Fortran.
    pub(crate) fn fortran_number(&self, abi: Abi) -> Option<i64> {
        let text = self.text(abi).rsplit('=').next()?;
        text.strip_prefix("0x")
            .map_or(text.parse().ok(), |hex| u32::from_str_radix(hex, 16).ok().map(|bits| (bits as i32).into()))
    }
}

/// Open MPI numbers each kind of handle from zero. The library tells them apart by sixteen ids for each kind, after 96
/// for the datatypes.
fn first_id(c_type: &str) -> i64 {
    let mut others = HANDLES.iter().filter(|name| **name != "Datatype");
    others.position(|name| c_type.strip_prefix("MPI_") == Some(name)).map_or(0, |place| 96 + 16 * place as i64)
}

impl Group {
    fn rust_type(&self) -> &'static str {
        match self.c_type {
            "int" | "MPI_T_cb_safety" | "MPI_T_source_order" => "i32",
            "MPI_Offset" => "i64",
            name if name.ends_with('*') || name.starts_with("MPI_T_") => "isize",
            _ => "u32",
        }
    }
}

/// All constants, in the order of the table.
pub fn groups() -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for line in include_str!("../constants.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            let (c_type, rust_enum) = heading.split_once(": ").map_or((heading, None), |(c, rust)| (c, Some(rust)));
            groups.push(Group { c_type, rust_enum, constants: Vec::new() });
        } else {
            let words: Vec<_> = line.split_whitespace().collect();
            let (group, values) = (groups.last_mut().expect("a heading comes first"), [words[1], words[2], words[3]]);
            let constant = Constant { name: words[0], c_type: group.c_type, values, variant: words.get(4).copied() };
            group.constants.push(constant);
        }
    }
    groups
}

pub(crate) fn rust_trait() -> String {
    let mut declarations = String::new();
    let mut values = Abi::ALL.map(|_| String::new());
    let names: Vec<_> = groups().iter().flat_map(|group| &group.constants).map(|constant| constant.name).collect();
    let is_extension = |short: &str| names.iter().any(|name| name.strip_prefix("MPIX_") == Some(short));
    for group in groups() {
        let ty = group.rust_type();
        let short = |constant: &Constant| constant.name.split_once('_').expect("names have a prefix").1;
        // No identifier begins with a digit.
        let short = |constant: &Constant| {
            short(constant).strip_prefix('2').map_or(short(constant).into(), |rest| format!("TWO_{rest}"))
        };
        for (index, constant) in group.constants.iter().enumerate() {
            // Open MPI has two names for these.
            if !constant.is_in(Abi::Standard) && is_extension(constant.name.trim_start_matches("MPI_")) {
                continue;
            }
            let is_everywhere = Abi::ALL.iter().all(|abi| constant.is_in(*abi));
            let declared = if is_everywhere { ty.into() } else { format!("Option<{ty}>") };
            writeln!(declarations, "const {}: {declared};", short(constant)).unwrap();
            for abi in Abi::ALL {
                let value = constant.number(abi).unwrap_or(if constant.text(abi) == "extern" {
                    EXTERN_BASE + index as i64
                } else {
                    1
                });
                let value = if ty == "u32" { i64::from(value as u32) } else { value };
                let value = if is_everywhere {
                    value.to_string()
                } else {
                    format!("{:?}", constant.is_in(abi).then_some(value))
                };
                writeln!(values[abi as usize], "const {}: {declared} = {value};", short(constant)).unwrap();
            }
        }
        let Some(name) = group.rust_enum else { continue };
        let snake = crate::kind::snake_case(name);
        let decode = format!("fn decode_{snake}(raw: {ty}) -> Option<{name}>");
        let encode = format!("fn encode_{snake}(value: {name}) -> {ty}");
        writeln!(declarations, "{decode};\n{encode};").unwrap();
        let arms = |arm: fn(&str, String) -> String| -> String {
            group
                .constants
                .iter()
                .map(|row| arm(&short(row), format!("{name}::{}", row.variant.expect("the row names a variant"))))
                .collect()
        };
        let (decoding, encoding) = (
            arms(|raw, value| format!("Self::{raw} => Some({value}),")),
            arms(|raw, value| format!("{value} => Self::{raw},")),
        );
        let rest = if name == "Class" { "_ => Self::ERR_UNKNOWN," } else { "" };
        for text in &mut values {
            writeln!(
                text,
                "#[inline] #[allow(unreachable_patterns, clippy::match_overlapping_arm)] {decode} {{ match raw {{ {decoding} _ => None }} }}"
            )
            .unwrap();
            writeln!(text, "{encode} {{ match value {{ {encoding} {rest} }} }}").unwrap();
        }
    }
    let [standard, mpich, open_mpi] = values;
    format!(
        "/// The value of each constant, and conversions for those that stand for a Rust enum.\n\
         pub trait Constants {{\n{declarations}}}\n\
         impl Constants for Standard {{\n{standard}}}\nimpl Constants for Mpich {{\n{mpich}}}\n\
         impl<H> Constants for OpenMpi<H> {{\n{open_mpi}}}\n"
    )
}
