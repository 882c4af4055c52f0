//! The path prefix of a route: `/VERSION/MANAGER/event`.

use serde_json::Value;

use super::types::VirtualService;

/// The version of a new route, unless a flag names another.
const FIRST_VERSION: &str = "v1";

/// Whether `text` is like `v2` or `v2beta1`.
pub fn is_version(text: &str) -> bool {
    text.strip_prefix('v').is_some_and(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit())
            && rest.chars().all(|c| c.is_ascii_digit() || c.is_ascii_lowercase())
    })
}

/// The prefix for `manager`. With no version `chosen`, that of the stored route stays: senders use it.
pub fn prefix(chosen: Option<&str>, manager: &str, stored: Option<&VirtualService>) -> String {
    let version = chosen.or_else(|| stored_version(stored?, manager)).unwrap_or(FIRST_VERSION);
    format!("/{version}/{manager}/event")
}

/// That of the route to `manager`, or else of the first route to any.
fn stored_version<'a>(service: &'a VirtualService, manager: &str) -> Option<&'a str> {
    let entries = |list: &'a Value| list.as_array().into_iter().flatten();
    let matches = entries(&service.spec["http"]).flat_map(|route| entries(&route["match"]));
    let parts = matches.filter_map(|rule| {
        rule["uri"]["prefix"].as_str()?.strip_prefix('/')?.strip_suffix("/event")?.split_once('/')
    });
    let versioned = parts.filter(|(version, _)| is_version(version));
    versioned.min_by_key(|(_, to)| *to != manager).map(|(version, _)| version)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_flag_wins_over_the_stored_version_and_that_over_v1() {
        for (chosen, stored, expected) in [
            (None, &[][..], "v1"),
            (None, &["/v2/klm/event"], "v2"),
            (None, &["/v2beta1/renamed/event"], "v2beta1"),
            (None, &["/v3/other/event", "/v2/klm/event"], "v2"),
            (None, &["/video/klm/event", "/v2/klm/other", "v2/klm/event", "/v/klm/event"], "v1"),
            (Some("v1"), &["/v2/klm/event"], "v1"),
        ] {
            let routes =
                stored.iter().map(|prefix| json!({"match": [{"uri": {"prefix": prefix}}]}));
            let spec = json!({"http": Value::from_iter(routes)});
            let service = VirtualService { spec, ..VirtualService::default() };
            assert_eq!(prefix(chosen, "klm", Some(&service)), format!("/{expected}/klm/event"));
        }
    }
}
