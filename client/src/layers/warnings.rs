//! `Warning` headers, which tell of deprecated APIs and of fields that the server dropped.

use std::{collections::HashSet, sync::Arc};

use http::{HeaderValue, Method, header};
use parking_lot::Mutex;
use prometheus::IntCounter;

use super::{Layer, from_fn};
use crate::resource::ResourcePath;

const MOST_LOGGED: usize = 256;
const LONGEST_WARNING: usize = 1024;

/// Counts every warning, and logs each distinct one once.
pub(crate) fn warnings(counter: Option<IntCounter>) -> Layer {
    let logged = Arc::<Mutex<HashSet<String>>>::default();
    from_fn(move |request, next| {
        let (logged, counter, uri) = (logged.clone(), counter.clone(), request.uri().clone());
        let method = request.method().clone();
        async move {
            let response = next.send(request).await?;
            for header in response.headers().get_all(header::WARNING) {
                counter.as_ref().inspect(|counter| counter.inc());
                let warning = text_of(header, &method, uri.path());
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
fn text_of(header: &HeaderValue, method: &Method, path: &str) -> String {
    // A write passes admission, whose warning may quote what it was sent and looks like any other.
    if let Some(path) = ResourcePath::parse(path).filter(ResourcePath::is_confidential)
        && !method.is_safe()
    {
        return format!("(withheld: a warning about {} may quote a secret)", path.resource());
    }
    let header = String::from_utf8_lossy(header.as_bytes());
    let quoted = header.split_once('"').and_then(|(_, rest)| rest.strip_suffix('"'));
    let text = quoted.unwrap_or(&header).replace("\\\"", "\"");
    text[..text.floor_char_boundary(LONGEST_WARNING)].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_about_a_secret_is_withheld_unless_it_answers_a_read() {
        let header = HeaderValue::from_static(r#"299 - "unknown field \"hunter2\"""#);
        let (text, secret) = (r#"unknown field "hunter2""#, "/api/v1/namespaces/a/secrets/b");
        assert!(!text_of(&header, &Method::PUT, secret).contains("hunter2"));
        assert_eq!(text_of(&header, &Method::GET, secret), text);
        let other = "/apis/apps/v1/namespaces/secret/deployments/secret";
        assert_eq!(text_of(&header, &Method::PUT, other), text);
    }
}
