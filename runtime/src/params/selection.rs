//! The value of the parameter `btl`: a list of transports to use, or after `^` to avoid.

use railmpi_btl_api::Error;

/// Network transports that only Open MPI has. Old job scripts list them beside ones that we have.
const OPEN_MPI_ONLY: [&str; 6] = ["portals4", "uct", "ugni", "scif", "mx", "udapl"];

/// Which transports a job may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    included: Vec<String>,
    excluded: Vec<String>,
}

impl Selection {
    /// Reads `self,tcp` or `^sm`. Empty text allows all.
    ///
    /// # Errors
    /// The text both includes and excludes.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let lower = text.trim().to_ascii_lowercase();
        let excludes = lower.starts_with('^');
        if !excludes && lower.contains('^') {
            let advice = "either list transports (self,tcp), or put ^ first to exclude all that follow (^sm,ofi)";
            return Err(Error::new(format!("parameter btl cannot be \"{text}\": {advice}")));
        }
        let mut names = Vec::new();
        let words = lower.split([',', ' ', '^']).filter(|word| !word.is_empty());
        let (lacking, words): (Vec<_>, Vec<_>) = words.partition(|word| OPEN_MPI_ONLY.contains(word));
        for word in words {
            let name = String::from(match word {
                "vader" => "sm",
                // Scripts leave it out in order to get the ordinary shared memory.
                "smcuda" if excludes => continue,
                "smcuda" => "sm",
                "openib" => "verbs",
                "usnic" => "ofi",
                ours => ours,
            });
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(if excludes {
            Self { excluded: names, ..Self::default() }
        } else if !lacking.is_empty() && names.iter().all(|name| name == "self" || name == "sm") {
            // The one network that the list names is one that we lack, so the best that we have stands in for it.
            Self::default()
        } else {
            Self { included: names, ..Self::default() }
        })
    }

    /// Whether the transport may be used.
    pub fn allows(&self, name: &str) -> bool {
        self.names(name) || self.included.is_empty() && !self.excluded.iter().any(|excluded| excluded == name)
    }

    /// Whether the transport was asked for by name.
    pub fn names(&self, name: &str) -> bool {
        self.included.iter().any(|included| included == name)
    }

    /// The transports that were asked for by name.
    pub fn included(&self) -> &[String] {
        &self.included
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_mpi_names_mean_ours() {
        assert_eq!(Selection::parse("Self, vader,sm,uct,openib").unwrap().included(), ["self", "sm", "verbs"]);
    }

    #[test]
    fn a_network_that_we_lack_leaves_the_choice_to_us() {
        assert!(Selection::parse("self,vader,ugni").unwrap().allows("tcp"));
    }

    #[test]
    fn a_caret_excludes_the_whole_list_and_must_come_first() {
        let selection = Selection::parse("^vader,usnic").unwrap();
        assert_eq!(["sm", "ofi", "tcp"].map(|name| selection.allows(name)), [false, false, true]);
        assert!(Selection::parse("tcp,^sm").is_err());
        assert!(Selection::parse("").unwrap().allows("tcp"));
    }
}
