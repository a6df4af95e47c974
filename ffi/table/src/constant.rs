//! The constants of `constants.txt`.

use std::fmt::Write;

use crate::Abi;

/// What `extern` variables hold. Programs read them, so any values do that no real address has.
const EXTERN_BASE: i64 = 16;

/// One constant.
pub struct Constant {
    /// Its name in C.
    pub name: &'static str,
    values: [&'static str; 2],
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

    /// Its value, unless that is a symbol. A handle with its top bit set is negative.
    pub fn number(&self, abi: Abi) -> Option<i64> {
        let text = self.text(abi);
        text.strip_prefix("0x")
            .map_or(text.parse().ok(), |hex| u32::from_str_radix(hex, 16).ok().map(|bits| (bits as i32).into()))
    }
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
            let constant = Constant { name: words[0], values: [words[1], words[2]], variant: words.get(3).copied() };
            groups.last_mut().expect("a heading comes first").constants.push(constant);
        }
    }
    groups
}

pub(crate) fn rust_trait() -> String {
    let mut declarations = String::new();
    let mut values = [String::new(), String::new()];
    for group in groups() {
        let ty = group.rust_type();
        let short = |constant: &Constant| constant.name.split_once('_').expect("names have a prefix").1;
        // No identifier begins with a digit.
        let short = |constant: &Constant| {
            short(constant).strip_prefix('2').map_or(short(constant).into(), |rest| format!("TWO_{rest}"))
        };
        for (index, constant) in group.constants.iter().enumerate() {
            writeln!(declarations, "const {}: {ty};", short(constant)).unwrap();
            for abi in Abi::ALL {
                let value = constant.number(abi).unwrap_or(if constant.text(abi) == "extern" {
                    EXTERN_BASE + index as i64
                } else {
                    1
                });
                let value = if ty == "u32" { i64::from(value as u32) } else { value };
                writeln!(values[abi as usize], "const {}: {ty} = {value};", short(constant)).unwrap();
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
            writeln!(text, "#[inline] {decode} {{ match raw {{ {decoding} _ => None }} }}").unwrap();
            writeln!(text, "{encode} {{ match value {{ {encoding} {rest} }} }}").unwrap();
        }
    }
    let [standard, mpich] = values;
    format!(
        "/// The value of each constant, and conversions for those that stand for a Rust enum.\n\
         pub trait Constants {{\n{declarations}}}\n\
         impl Constants for Standard {{\n{standard}}}\nimpl Constants for Mpich {{\n{mpich}}}\n"
    )
}
