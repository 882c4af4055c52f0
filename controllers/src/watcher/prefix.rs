//! The path prefix of a route: `/VERSION/MANAGER/event`.

use kube::core::ObjectMeta;
use serde_json::Value;

/// The version of a new route, unless a flag names another.
const FIRST_VERSION: &str = "v1";
/// The Watcher's annotation with its route's version, if that is another. It outlives the route.
pub const REMEMBERED: &str = "watchkeep/route-version";

/// Whether `text` is like `v2` or `v2beta1`.
pub fn is_version(text: &str) -> bool {
    text.strip_prefix('v').is_some_and(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit())
            && rest.chars().all(|c| c.is_ascii_digit() || c.is_ascii_lowercase())
    })
}

/// The version and the manager in a prefix.
pub fn parse(prefix: &str) -> Option<(&str, &str)> {
    let parts = prefix.strip_prefix('/')?.strip_suffix("/event")?.split_once('/');
    parts.filter(|(version, _)| is_version(version))
}

/// With no version `chosen`, that of the stored route stays, or else of the route before it: senders use it.
pub fn version<'a>(
    chosen: Option<&'a str>,
    manager: &str,
    stored_spec: &'a Value,
    watcher: &'a ObjectMeta,
) -> &'a str {
    chosen.or_else(|| stored_version(stored_spec, manager)).unwrap_or(remembered(watcher))
}

/// The version that the Watcher's route last had.
pub fn remembered(watcher: &ObjectMeta) -> &str {
    let noted = watcher.annotations.as_ref().and_then(|all| all.get(REMEMBERED));
    noted.map(String::as_str).filter(|version| is_version(version)).unwrap_or(FIRST_VERSION)
}

/// That of the route to `manager`, or else of the first route to any.
fn stored_version<'a>(spec: &'a Value, manager: &str) -> Option<&'a str> {
    let entries = |list: &'a Value| list.as_array().into_iter().flatten();
    let matches = entries(&spec["http"]).flat_map(|route| entries(&route["match"]));
    let parts = matches.filter_map(|rule| parse(rule["uri"]["prefix"].as_str()?));
    parts.min_by_key(|(_, to)| *to != manager).map(|(version, _)| version)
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
            assert_eq!(version(chosen, "klm", &spec, &ObjectMeta::default()), expected);
        }
    }
}
