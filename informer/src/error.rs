use std::{error::Error, fmt, iter::successors, sync::Arc, time::Duration};

use kube::core::Status;

use crate::Unreadable;

/// A call to the API server that failed.
///
/// It is safe to log. It never quotes a response body, and for a kind with "secret" in its name it
/// withholds those messages of the server that can quote a value.
#[derive(Clone, Debug)]
pub struct ApiError(Arc<Cause>);

#[derive(Debug)]
enum Cause {
    Refused { code: u16, reason: String, message: String, retry_after: Option<Duration> },
    Transport(kube::Error),
    Silent(Duration),
    BadReply(String),
    Unreadable(Unreadable),
    NotSent(String),
}

/// The longest `Retry-After` that is obeyed, so that one odd reply cannot park a key for days.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
const LONGEST_MESSAGE: usize = 4096;

impl ApiError {
    /// The HTTP status, if the server refused the call.
    pub fn code(&self) -> Option<u16> {
        match *self.0 {
            Cause::Refused { code, .. } => Some(code),
            _ => None,
        }
    }

    /// The API server says that the object does not exist. A proxy's 404 page does not count.
    pub fn is_not_found(&self) -> bool {
        self.has_reason("NotFound")
    }

    /// The object changed since it was read, or a precondition failed.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    /// The name is taken.
    pub fn is_already_exists(&self) -> bool {
        self.has_reason("AlreadyExists")
    }

    /// How long the server asked us to stay away, up to 10 minutes.
    pub fn retry_after(&self) -> Option<Duration> {
        match *self.0 {
            Cause::Refused { retry_after, .. } => retry_after.map(|d| d.min(LONGEST_RETRY_AFTER)),
            _ => None,
        }
    }

    /// Whether a write that failed like this may have taken effect all the same.
    pub fn is_ambiguous(&self) -> bool {
        match *self.0 {
            Cause::Refused { code, .. } => code >= 500,
            Cause::NotSent(_) => false,
            _ => true,
        }
    }

    fn has_reason(&self, wanted: &str) -> bool {
        matches!(&*self.0, Cause::Refused { reason, .. } if reason == wanted)
    }

    pub(crate) fn is_silence(&self) -> bool {
        matches!(*self.0, Cause::Silent(_))
    }

    /// No answer came, or it broke off.
    pub(crate) fn is_connection(&self) -> bool {
        matches!(*self.0, Cause::Silent(_) | Cause::Transport(_))
    }

    pub(crate) fn refused(status: Status, retry_after: Option<Duration>, sensitive: bool) -> Self {
        let hinted = status.details.as_ref().map(|details| details.retry_after_seconds);
        let hinted = hinted.filter(|&s| s > 0).map(|s| Duration::from_secs(s.into()));
        let mut message = match sensitive && may_quote_a_value(&status) {
            true => without_values(&status),
            false if status.message.is_empty() => format!("HTTP {} {}", status.code, status.reason),
            false => status.message,
        };
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        let retry_after = retry_after.or(hinted);
        Self::new(Cause::Refused { code: status.code, reason: status.reason, message, retry_after })
    }

    /// An error response whose body is no Kubernetes Status.
    pub(crate) fn bare(code: u16, content_type: &str, retry_after: Option<Duration>) -> Self {
        let message = match code {
            404 => "HTTP 404: the server does not serve this kind; is its CRD installed?".into(),
            _ => {
                format!("HTTP {code} with a body ({content_type}) that is not a Kubernetes Status")
            }
        };
        Self::new(Cause::Refused { code, reason: String::new(), message, retry_after })
    }

    #[doc(hidden)]
    pub fn silent(after: Duration) -> Self {
        Self::new(Cause::Silent(after))
    }

    #[doc(hidden)]
    pub fn bad_reply(problem: impl Into<String>) -> Self {
        Self::new(Cause::BadReply(problem.into()))
    }

    #[doc(hidden)]
    pub fn not_sent(problem: impl Into<String>) -> Self {
        Self::new(Cause::NotSent(problem.into()))
    }

    /// What the server would have answered to a write based on an old version, or to a vanished object.
    #[doc(hidden)]
    pub fn foreseen(code: u16, reason: &str, message: String) -> Self {
        Self::new(Cause::Refused { code, reason: reason.into(), message, retry_after: None })
    }

    fn new(cause: Cause) -> Self {
        Self(Arc::new(cause))
    }
}

/// Validation, decoding and admission webhooks all quote what they were sent.
fn may_quote_a_value(status: &Status) -> bool {
    let plain = match status.code {
        401 | 404 | 409 | 410 | 429 => true,
        403 => status.message.contains("is forbidden: User \""),
        _ => false,
    };
    !plain || status.message.contains("denied")
}

fn without_values(status: &Status) -> String {
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let fields: Vec<&str> = causes.map(|c| c.field.as_str()).filter(|f| !f.is_empty()).collect();
    let place =
        if fields.is_empty() { String::new() } else { format!(" at {}", fields.join(", ")) };
    format!(
        "HTTP {} {}{place} (message withheld: it may quote a secret)",
        status.code, status.reason
    )
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source())
}

/// An error and its causes on one line, without repeating a cause that its wrapper already prints.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    for link in chain(error) {
        let text = link.to_string();
        if !line.contains(&text) {
            line += if line.is_empty() { "" } else { ": " };
            line += &text;
        }
        // It prints the causes that matter.
        if link.is::<ApiError>() {
            break;
        }
    }
    line
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        if let Some(ours) = chain(&error).find_map(|link| link.downcast_ref::<Self>()) {
            return ours.clone();
        }
        // These quote the output of a credential plugin.
        if chain(&error).any(|link| link.is::<kube::client::AuthError>()) {
            return Self::not_sent("the kubeconfig's credentials could not be obtained");
        }
        match error {
            kube::Error::Api(status) => Self::refused(*status, None, true),
            other => Self::new(Cause::Transport(other)),
        }
    }
}

impl From<Unreadable> for ApiError {
    fn from(object: Unreadable) -> Self {
        Self::new(Cause::Unreadable(object))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Cause::Refused { message, .. } | Cause::NotSent(message) => f.write_str(message),
            Cause::Transport(error) => {
                let root = chain(error).last().unwrap_or(error);
                write!(f, "the API server is unreachable: {root}")
            }
            Cause::Silent(after) => write!(f, "the API server sent nothing for {after:?}"),
            Cause::BadReply(problem) => write!(f, "bad reply from the API server: {problem}"),
            Cause::Unreadable(object) => object.fmt(f),
        }
    }
}

impl Error for ApiError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &*self.0 {
            Cause::Transport(error) => Some(error),
            Cause::Unreadable(object) => Some(object),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(code: u16, message: &str, sensitive: bool) -> ApiError {
        let cause = json!({"field": "data[key]", "message": message});
        let status = json!({"code": code, "message": message, "details": {"causes": [cause]}});
        ApiError::refused(serde_json::from_value(status).unwrap(), None, sensitive)
    }

    #[test]
    fn a_refused_secret_names_the_field_but_not_the_value() {
        for code in [400, 403, 422, 500] {
            let error = refusal(code, "bad value hunter2", true);
            assert!(!format!("{error} {error:?}").contains("hunter2"));
            assert!(error.to_string().contains("data[key]"));
        }
    }

    #[test]
    fn other_messages_are_kept() {
        assert_eq!(refusal(422, "bad port", false).to_string(), "bad port");
        let denial = r#"secrets is forbidden: User "a" cannot list resource "secrets""#;
        assert_eq!(refusal(403, denial, true).to_string(), denial);
    }

    #[test]
    fn a_proxys_404_does_not_mean_that_the_object_is_absent() {
        assert!(!ApiError::bare(404, "text/html", None).is_not_found());
    }
}
