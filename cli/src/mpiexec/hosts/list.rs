//! Lists of hosts, in the notations of Open MPI (`h1 slots=2`), of MPICH (`h1:2`) and of the schedulers (`h[1-4]`).

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Host;
use crate::mpiexec::text::{self, MOST, count};

const SLOT_WORDS: [&str; 5] = ["slots", "slot", "cpu", "cpus", "count"];
const FORMS: &str = "HOST, HOST:SLOTS or HOST slots=SLOTS";

pub fn read_file(path: &Path) -> Result<Vec<Host>> {
    let mut hosts = Vec::new();
    text::for_each_line(path, |line| add_line(line, &mut hosts))?;
    ensure!(!hosts.is_empty(), "{} names no host; write {FORMS} on each line", path.display());
    Ok(hosts)
}

pub fn parse(list: &str) -> Result<Vec<Host>> {
    let mut hosts = Vec::new();
    add_line(list, &mut hosts)?;
    ensure!(!hosts.is_empty(), "the list names no host");
    Ok(hosts)
}

/// Divides at spaces, commas and semicolons, but not within brackets.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let divides = move |letter: char| {
        in_brackets = letter == '[' || in_brackets && letter != ']';
        !in_brackets && (letter.is_whitespace() || letter == ',' || letter == ';')
    };
    line.split(divides).filter(|word| !word.is_empty())
}

fn add_line(line: &str, hosts: &mut Vec<Host>) -> Result<()> {
    // The hosts from this index on are those of the last name, which the words after it describe.
    let mut described = hosts.len();
    for word in words(&text::plain(line)) {
        let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
        let (key, value) = match word.split_once('=') {
            Some((key, value)) => (key.to_ascii_lowercase(), value),
            None if is_number(word.trim_start_matches(':')) => ("slots".into(), word.trim_start_matches(':')),
            None => {
                described = hosts.len();
                add_name(word, hosts)?;
                continue;
            }
        };
        ensure!(described < hosts.len(), "expected {FORMS}, but found \"{word}\"");
        match key.as_str() {
            // The colon of `h1 : 2`.
            "slots" if word == ":" => {}
            key if SLOT_WORDS.contains(&key) => {
                let slots = count(value)?;
                hosts[described..].iter_mut().for_each(|host| host.slots = Some(slots));
            }
            "user" | "username" => {
                check_name(value)?;
                hosts[described..].iter_mut().for_each(|host| host.name = format!("{value}@{}", host.name));
            }
            "max_slots" | "max-slots" | "ifhn" => {}
            "port" => bail!("give ssh the port in ~/.ssh/config, or with --launcher-exec \"ssh -p {value}\""),
            "binding" => bail!("a host file cannot bind; use --rankfile or --bind-to"),
            _ => bail!("expected {FORMS}, but found \"{word}\""),
        }
    }
    Ok(())
}

fn add_name(word: &str, hosts: &mut Vec<Host>) -> Result<()> {
    let bracketed = word.strip_prefix('[').and_then(|rest| rest.split_once(']')).filter(|(ip, _)| ip.contains(':'));
    let (name, slots) = match (bracketed, word.split_once(':')) {
        (Some((address, rest)), _) => (address, rest.trim_start_matches(':')),
        (None, Some((name, slots))) if !slots.contains(':') => (name, slots),
        _ => (word, ""),
    };
    let slots = (!slots.is_empty()).then(|| count(slots)).transpose()?;
    for name in expand(name)? {
        check_name(&name)?;
        hosts.push(Host { name, slots });
    }
    Ok(())
}

/// A name goes on the command line of ssh, where it must not pass for an option.
pub fn check_name(name: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:@%".contains(&byte);
    let is_keyword = SLOT_WORDS.iter().any(|word| word.eq_ignore_ascii_case(name));
    let is_name = !name.is_empty() && !name.starts_with('-') && name.bytes().all(allowed) && !is_keyword;
    ensure!(is_name, "expected {FORMS}, but found \"{name}\"");
    Ok(())
}

/// The names that `rack[1-2]n[08-10,15]` stands for.
fn expand(pattern: &str) -> Result<Vec<String>> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((stem, after)) = rest.split_once('[') {
        let malformed = || format!("expected a range such as n[01-04,09], but found \"{pattern}\"");
        let (list, after) = after.split_once(']').with_context(malformed)?;
        let mut numbers = Vec::new();
        for range in list.split(',').map(str::trim) {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let bounds = low.parse::<u64>().ok().zip(high.parse::<u64>().ok()).filter(|(low, high)| low <= high);
            let (first, last) = bounds.filter(|_| low.len() <= 20).with_context(malformed)?;
            let total = (last - first).saturating_add(numbers.len() as u64).saturating_mul(names.len() as u64);
            ensure!(total < u64::from(MOST) / 16, "\"{pattern}\" stands for too many hosts");
            numbers.extend((first..=last).map(|number| format!("{number:0width$}", width = low.len())));
        }
        names = names.iter().flat_map(|name| numbers.iter().map(move |it| format!("{name}{stem}{it}"))).collect();
        rest = after;
    }
    names.iter_mut().for_each(|name| name.push_str(rest));
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let entry = |host: &Host| format!("{}:{}", host.name, host.slots.unwrap_or(1));
        Ok(read_file(file.path())?.iter().map(entry).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn files_as_people_write_them_read_like_a_clean_one() {
        for bytes in [
            &b"h1 slots=2\nh2\n"[..],
            b"\xef\xbb\xbf# rack\r\n\r\n h1 SLOTS = 2 max_slots=9\r\nh2 # spare\r\n",
            b"# f\xfcr den Test\rh1:2\rh2",
            b"\"h1\" slots=\"2\"\n'h2'\n",
            b"h1:2, h2,\n",
            b"h1,2\nh2;1\n",
            b"h1 : 2\nh2\n",
            b"h1\tcpu=2\nh[2]\n",
        ] {
            assert_eq!(read(bytes).unwrap(), "h1:2 h2:1", "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn ranges_users_and_addresses_have_their_notations() {
        assert_eq!(read(b"r[1-2]n[09-10,3]:2").unwrap(), "r1n09:2 r1n10:2 r1n3:2 r2n09:2 r2n10:2 r2n3:2");
        assert_eq!(read(b"h1 user=ann\nfd00::1\n[fd00::2]:3").unwrap(), "ann@h1:1 fd00::1:1 fd00::2:3");
    }

    #[test]
    fn what_is_no_list_of_hosts_is_an_error_that_says_why() {
        for (bytes, cause) in [
            (&b"# none\n\n"[..], "names no host"),
            (b"h\x001\x00", "save it as UTF-8"),
            (b"h1\nh2 slots=0", ":2: expected a positive"),
            (b"h1 slots 2", "found \"slots\""),
            (b"-oProxyCommand", "expected HOST"),
            (b"h[1-99999999999]", "too many"),
        ] {
            let error = format!("{:#}", read(bytes).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
