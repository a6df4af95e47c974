//! A survey as `railmpi info --json` saves it: a version, the host, and one section for each transport.

use railmpi_btl_api::Error;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Host;

const VERSION: u64 = 1;

/// The text of a survey. Each section is a transport's name and its JSON.
///
/// # Errors
/// A section is not JSON.
pub fn save<'a>(host: &Host, sections: impl IntoIterator<Item = (&'a str, String)>) -> Result<String, Error> {
    let mut survey = json!({ "version": VERSION, "host": host });
    for (name, text) in sections {
        survey[name] =
            text.parse().map_err(|cause| Error::new(format!("the survey of {name} is not JSON: {cause}")))?;
    }
    Ok(format!("{survey:#}\n"))
}

/// The host of a saved survey and one transport's section, which is empty if it was left out.
///
/// # Errors
/// The text is no survey, or one of another version.
pub fn load<Section: DeserializeOwned + Default>(text: &str, transport: &str) -> Result<(Host, Section), Error> {
    let malformed = |cause: serde_json::Error| Error::new(format!("the survey is malformed: {cause}"));
    let mut survey: Value = text.parse().map_err(malformed)?;
    if survey["version"] != VERSION {
        return Err(Error::new(format!(
            "the survey has version {}, and this build reads {VERSION}",
            survey["version"]
        )));
    }
    let section: Option<Section> = serde_json::from_value(survey[transport].take()).map_err(malformed)?;
    Ok((serde_json::from_value(survey["host"].take()).map_err(malformed)?, section.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_survey_reads_back_and_another_version_is_named() {
        let host = Host::survey();
        let text = save(&host, [("verbs", "[1]".into())]).unwrap();
        assert_eq!(load(&text, "verbs"), Ok((host.clone(), vec![1])));
        assert_eq!(load(&text, "ofi"), Ok((host, Vec::<u8>::new())));
        assert!(load::<()>(r#"{"version": 2}"#, "ofi").unwrap_err().to_string().contains("version 2"));
    }
}
