//! `Warning` headers, which tell of deprecated APIs and of fields that the server dropped.

use std::{collections::HashSet, sync::Arc};

use http::{HeaderValue, header};
use parking_lot::Mutex;
use prometheus::IntCounter;

use super::{Layer, from_fn};
use crate::resource::is_confidential_path;

const MOST_LOGGED: usize = 256;
const LONGEST_WARNING: usize = 1024;

/// Counts every warning, and logs each distinct one once.
pub(crate) fn warnings(counter: Option<IntCounter>) -> Layer {
    let logged = Arc::<Mutex<HashSet<String>>>::default();
    from_fn(move |request, next| {
        let (logged, counter, uri) = (logged.clone(), counter.clone(), request.uri().clone());
        async move {
            let response = next.send(request).await?;
            for header in response.headers().get_all(header::WARNING) {
                counter.as_ref().inspect(|counter| counter.inc());
                let warning = text_of(header, is_confidential_path(uri.path()));
                let mut logged = logged.lock();
                if logged.len() < MOST_LOGGED && logged.insert(warning.clone()) {
                    let is_last = logged.len() == MOST_LOGGED;
                    drop(logged);
                    let note = is_last.then_some("further warnings are only counted");
                    tracing::warn!(warning, path = uri.path(), note, "the API server warns");
                }
            }
            Ok(response)
        }
    })
}

/// The server sends `299 - "TEXT"`.
fn text_of(header: &HeaderValue, confidential: bool) -> String {
    let header = String::from_utf8_lossy(header.as_bytes());
    let quoted = header.split_once('"').and_then(|(_, rest)| rest.strip_suffix('"'));
    let text = quoted.unwrap_or(&header).replace("\\\"", "\"");
    // An admission webhook's warning may quote what it was sent.
    match confidential
        && !text.starts_with("unknown field ")
        && !text.contains(" is deprecated in v")
    {
        true => "(withheld: it may quote a secret)".into(),
        false => text[..text.floor_char_boundary(LONGEST_WARNING)].into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_about_a_secret_may_name_a_field_but_not_a_value() {
        let text =
            |header, path| text_of(&HeaderValue::from_static(header), is_confidential_path(path));
        let (weak, secret) = (r#"299 - "hunter2 is weak""#, "/api/v1/namespaces/a/secrets/b");
        assert!(!text(weak, secret).contains("hunter2"));
        assert_eq!(
            text(weak, "/apis/apps/v1/namespaces/secret/deployments/secret"),
            "hunter2 is weak"
        );
        assert_eq!(text(r#"299 - "unknown field \"x\"""#, secret), r#"unknown field "x""#);
    }
}
