//! The text of the PMI-1 protocol, for both its ends.
//!
//! A message is one line of `key=value` words. A spawn request is instead one `key=value` to a line, from
//! `mcmd=spawn` to `endcmd`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

/// The most bytes that an unfinished message may have. It leaves room for a spawn with long arguments.
pub const MAX_MESSAGE: usize = 1 << 20;

/// One message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message(Vec<(String, String)>);

impl Message {
    /// Removes the first message from `input`, if all of it is there.
    pub fn take(input: &mut Vec<u8>) -> Option<Self> {
        let (end, divider): (&[u8], _) = if input.starts_with(b"mcmd=") { (b"\nendcmd\n", '\n') } else { (b"\n", ' ') };
        let len = input.windows(end.len()).position(|window| window == end)?;
        let text = String::from_utf8_lossy(&input[..len]);
        let fields = text.split(divider).filter_map(|field| field.split_once('='));
        let message = Self(fields.map(|(key, value)| (key.trim().to_owned(), value.to_owned())).collect());
        input.drain(..len + end.len());
        Some(message)
    }

    /// The value of a field.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The value of a field, if it is a number of this type.
    pub fn number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.trim().parse().ok()
    }

    /// The name of the request or reply.
    pub fn command(&self) -> &str {
        self.get("cmd").or(self.get("mcmd")).unwrap_or_default()
    }

    /// Whether a reply tells of success. Launchers may leave `rc` out.
    pub fn succeeded(&self) -> bool {
        self.get("rc").is_none_or(|code| code == "0")
    }
}

/// Makes any bytes fit into one word of a message.
pub fn escape(text: impl AsRef<OsStr>) -> String {
    const SPECIAL: &AsciiSet = &CONTROLS.add(b' ').add(b'=').add(b'%');
    percent_encode(text.as_ref().as_bytes(), SPECIAL).collect()
}

/// Undoes [`escape`].
pub fn unescape(word: &str) -> OsString {
    OsString::from_vec(percent_decode_str(word).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_taken_only_when_whole() {
        let mut input = b"rc=0 cmd=get_result value=a=b\nmcmd=spawn\narg1=x y\nendcmd\nmcmd=spawn\nnprocs=1\n".to_vec();
        let reply = Message::take(&mut input).unwrap();
        assert_eq!((reply.command(), reply.get("value"), reply.succeeded()), ("get_result", Some("a=b"), true));
        assert_eq!(Message::take(&mut input).unwrap().get("arg1"), Some("x y"));
        assert_eq!(Message::take(&mut input), None);
    }

    #[test]
    fn any_bytes_survive_escaping() {
        let text = OsString::from_vec((0..=255).collect());
        assert!(!escape(&text).contains([' ', '=', '\n']));
        assert_eq!(unescape(&escape(&text)), text);
    }
}
