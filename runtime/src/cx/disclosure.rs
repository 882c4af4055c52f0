//! An error's text for people who may read an object, but not the logs or the Secrets that its sync has read.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use watchkeep_client::ApiError;

use super::Cx;
use crate::{Error, error::Panic};

const WITHHELD: &str = "(withheld)";
/// A shorter value, such as `1` or `yes`, would match all sorts of words.
const SHORTEST_SECRET: usize = 4;

impl<D: Clone> Cx<D> {
    /// Leaves out a panic's message, what a JSON parser quotes, and the data of the Secrets that this sync has received.
    pub(crate) fn disclosable(&self, error: &Error) -> String {
        if error.find::<Panic>().is_some() {
            return "the sync panicked; the log has its message".into();
        }
        let mut text = error.to_string();
        if let Some(quoting) = error.find::<serde_json::Error>().filter(|error| error.is_data()) {
            text = text.replace(&quoting.to_string(), "some JSON does not fit its type");
        }
        for secret in self.pending().confidential_replies() {
            let secret = secret.whole::<Value>().unwrap_or_default();
            let data = secret["data"].as_object().into_iter().flat_map(|data| data.values());
            for encoded in data.filter_map(Value::as_str) {
                let decoded = STANDARD.decode(encoded).unwrap_or_default();
                let forms = [encoded, str::from_utf8(&decoded).unwrap_or_default().trim()];
                for form in forms.into_iter().filter(|form| form.len() >= SHORTEST_SECRET) {
                    text = text.replace(form, WITHHELD);
                }
            }
        }
        text
    }

    /// Also leaves out the values that the server quotes when it finds an object invalid.
    pub(crate) fn without_values(&self, error: &Error) -> String {
        let Some(refusal) = error.api_error().filter(ApiError::is_invalid) else {
            return self.disclosable(error);
        };
        let causes = Vec::from_iter(refusal.causes().iter().map(|cause| &*cause.field));
        format!("the server found an object invalid in {}", causes.join(", "))
    }
}
