//! Tunables. Each is declared once, with its type, default and help, by the crate that uses it.

use std::collections::BTreeMap;

/// The values that a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// On or off: `1`, `true`, `yes`, `on` or `enabled`, and their opposites.
    Switch,
    /// A switch that may also be `auto` (or `-1`).
    Tristate,
    /// A whole number within these inclusive bounds: decimal or `0x` hexadecimal, and with `K`, `M` or `G` for a
    /// power of 1,024.
    Number(u64, u64),
    /// One of these lower-case words.
    Choice(&'static [&'static str]),
    /// Any text.
    Text,
}

impl Kind {
    /// The one spelling of a value that a person typed.
    ///
    /// # Errors
    /// A phrase that says what was expected instead.
    pub fn normalize(self, text: &str) -> Result<String, String> {
        let word = text.trim().to_ascii_lowercase();
        match (self, word.as_str()) {
            (Self::Text, _) => Ok(text.trim().to_owned()),
            (Self::Switch | Self::Tristate, "1" | "true" | "yes" | "on" | "enabled") => Ok("true".into()),
            (Self::Switch | Self::Tristate, "0" | "false" | "no" | "off" | "disabled") => Ok("false".into()),
            (Self::Tristate, "auto" | "-1") => Ok("auto".into()),
            (Self::Switch, _) => Err("true or false".into()),
            (Self::Tristate, _) => Err("true, false or auto".into()),
            (Self::Choice(words), _) if words.contains(&word.as_str()) => Ok(word),
            (Self::Choice(words), _) => Err(format!("one of {}", words.join(", "))),
            (Self::Number(least, most), _) => parse_number(&word)
                .filter(|number| (least..=most).contains(number))
                .map(|number| number.to_string())
                .ok_or_else(|| format!("a whole number from {least} to {most}")),
        }
    }
}

fn parse_number(word: &str) -> Option<u64> {
    if let Some(digits) = word.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    let (digits, unit) = word.split_at(word.find(|c: char| !c.is_ascii_digit()).unwrap_or(word.len()));
    let shift = match unit.trim_start() {
        "" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// The declaration of one tunable.
#[derive(Debug)]
#[non_exhaustive]
pub struct Param {
    /// Its lower-case name, which is Open MPI's wherever the meaning is the same.
    pub name: &'static str,
    /// The values that it takes.
    pub kind: Kind,
    /// Its value when none is given, as a person would type it.
    pub default: &'static str,
    /// One or two sentences for the user.
    pub help: &'static str,
    /// Other names that set it.
    pub aliases: &'static [&'static str],
}

impl Param {
    /// Declares a parameter.
    pub const fn new(name: &'static str, kind: Kind, default: &'static str, help: &'static str) -> Self {
        Self { name, kind, default, help, aliases: &[] }
    }

    /// Adds other names.
    #[must_use]
    pub const fn also(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }
}

/// A value that its parameter does not take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("parameter {name} cannot be \"{value}\": it takes {expected}")]
pub struct BadValue {
    name: &'static str,
    value: String,
    expected: String,
}

/// The values that the user gave. A getter panics if the parameter is of another kind, or its default is invalid.
#[derive(Clone, Debug, Default)]
pub struct Settings(BTreeMap<&'static str, String>);

impl Settings {
    /// Gives `param` a value.
    ///
    /// # Errors
    /// The value is not of the parameter's kind.
    pub fn set(&mut self, param: &Param, value: &str) -> Result<(), BadValue> {
        let bad = |expected| BadValue { name: param.name, value: value.to_owned(), expected };
        self.0.insert(param.name, param.kind.normalize(value).map_err(bad)?);
        Ok(())
    }

    /// Whether the user gave `param` a value.
    pub fn is_set(&self, param: &Param) -> bool {
        self.0.contains_key(param.name)
    }

    /// The value of any parameter, in its one spelling.
    pub fn text(&self, param: &Param) -> String {
        let default = || param.kind.normalize(param.default).expect("a default is valid");
        self.0.get(param.name).cloned().unwrap_or_else(default)
    }

    /// The items of a text that commas divide.
    pub fn list(&self, param: &Param) -> Vec<String> {
        self.text(param).split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
    }

    /// The value of a [`Kind::Number`].
    pub fn number(&self, param: &Param) -> u64 {
        self.text(param).parse().expect("the parameter is a number")
    }

    /// The value of a [`Kind::Switch`].
    pub fn switch(&self, param: &Param) -> bool {
        self.tristate(param).expect("the parameter is a switch")
    }

    /// The value of a [`Kind::Tristate`], where `None` stands for `auto`.
    pub fn tristate(&self, param: &Param) -> Option<bool> {
        self.text(param).parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static LIMIT: Param = Param::new("limit", Kind::Number(1, 1 << 30), "4K", "");

    #[test]
    fn numbers_read_as_people_type_them() {
        let mut settings = Settings::default();
        assert_eq!(settings.number(&LIMIT), 4096);
        for text in ["65536", " 64k", "64 KiB\r", "0X10000"] {
            settings.set(&LIMIT, text).unwrap();
            assert_eq!(settings.number(&LIMIT), 65536, "{text}");
        }
    }

    #[test]
    fn a_bad_value_names_the_parameter_and_what_it_takes() {
        for text in ["0", "-1", "2G", "many", "99999999999999999G"] {
            let error = Settings::default().set(&LIMIT, text).unwrap_err().to_string();
            assert!(error.contains("limit") && error.contains("from 1 to 1073741824"), "{error}");
        }
    }
}
