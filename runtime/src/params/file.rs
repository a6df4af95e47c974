//! The syntax of parameter files: `name = value`, with `#` starting a comment at the beginning of a word.

use railmpi_btl_api::Error;

/// One line of a parameter file.
#[derive(Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The parameter's name in lower case.
    pub name: String,
    /// Its value, without quotes or comment.
    pub value: String,
}

/// The number and meaning of each line that is neither blank nor a comment.
pub fn parse_file(bytes: &[u8]) -> Vec<(usize, Result<Assignment, Error>)> {
    if bytes.contains(&0) {
        return vec![(1, Err(Error::new("this is not UTF-8 text; save the file as UTF-8")))];
    }
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim());
    let meant = (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', ';']));
    meant.map(|(number, line)| (number, parse_line(line))).collect()
}

fn parse_line(line: &str) -> Result<Assignment, Error> {
    let expected = |what| Error::new(format!("expected {what}, but found \"{line}\""));
    let (name, rest) = line.split_once('=').ok_or_else(|| expected("name = value"))?;
    let (name, rest) = (name.trim(), rest.trim());
    if name.is_empty() || name.contains(char::is_whitespace) {
        return Err(expected("one word before the ="));
    }
    let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    let value = match quotes.iter().find_map(|(open, close)| Some((rest.strip_prefix(*open)?, *close))) {
        Some((quoted, close)) => {
            let (value, after) = quoted.split_once(close).ok_or_else(|| expected("a closing quote"))?;
            if !after.is_empty() && !after.trim_start().starts_with('#') {
                return Err(expected("nothing after the closing quote"));
            }
            value
        }
        None => {
            let starts_word = |at: &usize| *at == 0 || rest[..*at].ends_with(char::is_whitespace);
            rest[..rest.match_indices('#').map(|(at, _)| at).find(starts_word).unwrap_or(rest.len())].trim()
        }
    };
    Ok(Assignment { name: name.to_ascii_lowercase(), value: value.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_as_people_save_them_read_like_a_clean_one() {
        for text in ["btl=a,b", "\u{feff}BTL = a,b\r\n", "\tbtl\t= \"a,b\" # why\r", "btl = 'a,b'\n\n#x", "btl=a,b #x"]
        {
            assert_eq!(parse_file(text.as_bytes()), [(1, Ok(Assignment { name: "btl".into(), value: "a,b".into() }))]);
        }
    }

    #[test]
    fn a_line_that_is_no_assignment_is_an_error_at_its_number() {
        for text in ["\r\nbtl tcp", "\nbtl = \"tcp", "\n= tcp", "\nbtl = 'a' b"] {
            assert!(matches!(parse_file(text.as_bytes())[..], [(2, Err(_))]), "{text}");
        }
    }
}
