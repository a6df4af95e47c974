//! Hints, as pairs of strings in the order in which they were first set.

/// The contents of an info object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info(Vec<(String, String)>);

impl Info {
    /// Adds a key, or gives it a new value.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        match self.0.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => *old = value.to_string(),
            None => self.0.push((key.to_owned(), value.to_string())),
        }
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(known, _)| *known == key).map(|(_, value)| value)
    }

    /// Whether a key has the value `true`.
    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    /// The value of a key, if it is a number.
    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.trim().parse().ok()
    }

    /// The alignment that is asked of allocated memory, if it is one that can be had.
    pub fn alignment(&self) -> Option<usize> {
        self.number("mpi_minimum_memory_alignment")
            .filter(|bytes| bytes.is_power_of_two() && *bytes <= 1 << 30)
            .map(|bytes| bytes as usize)
    }

    /// Removes a key, and says whether it was there.
    pub fn remove(&mut self, key: &str) -> bool {
        self.0.extract_if(.., |(known, _)| known == key).count() != 0
    }

    /// The keys and their values.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// These defaults, with the values that `given` has for the same keys. Other hints are of no use, and are dropped.
    pub(crate) fn overlay(defaults: &[(&str, &str)], given: &Self) -> Self {
        let in_effect = |key, default| match (key, default, given.get(key)) {
            // The kinds of memory are a fact about the library, which no hint changes.
            ("mpi_memory_alloc_kinds", ..) | (.., None) => default,
            (_, "false", _) if given.is_true(key) => "true",
            (_, "false", _) => default,
            (.., Some(value)) => value,
        };
        defaults.iter().map(|&(key, default)| (key, in_effect(key, default))).collect()
    }

    /// Takes over all that `other` has.
    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(key, value)| self.set(key, value));
    }
}

impl<K: AsRef<str>, V: ToString> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut info = Self::default();
        pairs.into_iter().for_each(|(key, value)| info.set(key.as_ref(), value));
        info
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_cannot_claim_a_kind_of_memory() {
        let given = Info::from_iter([("mpi_memory_alloc_kinds", "cuda"), ("no_locks", "true"), ("unknown", "1")]);
        let used = Info::overlay(&[("mpi_memory_alloc_kinds", "mpi,system"), ("no_locks", "false")], &given);
        assert_eq!(used, Info::from_iter([("mpi_memory_alloc_kinds", "mpi,system"), ("no_locks", "true")]));
    }
}
