//! The parameters, for a terminal and for the manual.

use railmpi_btl_api::{Kind, Param, Settings};

const COLUMNS: usize = 100;

const PREFACE: &str = "# Parameters

<!-- Made by `railmpi info --markdown`. The texts are in the code, where each parameter is declared. -->

These all set `btl_tcp_if_include`:

    mpiexec --mca btl_tcp_if_include eth0 ./program
    RAILMPI_BTL_TCP_IF_INCLUDE=eth0 mpiexec ./program
    OMPI_MCA_btl_tcp_if_include=eth0 mpiexec ./program

A number may end in `K`, `M` or `G`. `railmpi info WORD` shows the values in effect for the names that contain a word.

| Name | Values | Default | Meaning |
|---|---|---|---|
";

fn values(param: &Param) -> String {
    match param.kind {
        Kind::Switch => "true, false".into(),
        Kind::Tristate => "true, false, auto".into(),
        Kind::Number(least, most) if most >= 1 << 30 => format!("a number from {least}"),
        Kind::Number(least, most) => format!("{least} to {most}"),
        Kind::Choice(choices) => choices.join(", "),
        _ => "text".into(),
    }
}

fn help(param: &Param) -> String {
    match param.aliases {
        [] => param.help.into(),
        aliases => format!("{} Also called `{}`.", param.help, aliases.join("`, `")),
    }
}

fn wrapped(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < COLUMNS => *line += &format!(" {word}"),
            _ => lines.push(format!("      {word}")),
        }
    }
    lines.join("\n")
}

pub fn listing(params: &[&Param], settings: &Settings) -> String {
    let entry = |param: &&Param| {
        let value = match settings.is_set(param) {
            true => format!("{:?}, set instead of {:?}", settings.text(param), param.default),
            false => format!("{:?}", param.default),
        };
        format!("  {} = {value} ({})\n{}\n", param.name, values(param), wrapped(&help(param)))
    };
    params.iter().map(entry).collect()
}

pub fn markdown(params: &[&Param]) -> String {
    let row = |param: &&Param| {
        let default = if param.default.is_empty() { String::new() } else { format!("`{}`", param.default) };
        format!("| `{}` | {} | {default} | {} |\n", param.name, values(param), help(param).replace('|', "\\|"))
    };
    [PREFACE.into()].into_iter().chain(params.iter().map(row)).collect()
}
