use std::{error::Error, fmt, iter::successors, sync::Arc, time::Duration};

use http::{Method, StatusCode, Uri};
use kube::core::Status;

use crate::{Key, Kind, Unreadable, resource::ResourcePath};

/// A call to the API server that failed.
///
/// It is safe to log. It never quotes a response body, and for a [confidential](crate::kinds::set_confidential)
/// kind it withholds those messages of the server that can quote a value.
#[derive(Clone, Debug)]
pub struct ApiError(Arc<Failure>);

/// One of the reasons that a server gave for refusing a call. Its message is left out, as that quotes values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StatusCause {
    /// Such as `FieldValueInvalid` or `NamespaceTerminating`. It may be empty.
    pub type_: String,
    /// The path of the field, such as `spec.ports[0].port`. It may be empty.
    pub field: String,
}

#[derive(Clone, Debug, Default)]
struct Refusal {
    code: u16,
    is_already_exists: bool,
    message: String,
    retry_after: Option<Duration>,
    causes: Vec<StatusCause>,
    /// The resource and name of the object that a 404 says is missing.
    missing: Option<(String, String)>,
    is_by_webhook: bool,
}

/// The request that a refusal answers.
pub(crate) struct Asked {
    pub method: Method,
    pub uri: Uri,
}

#[derive(Debug)]
enum Failure {
    Refused(Refusal),
    Transport(kube::Error),
    TimedOut(Duration),
    BadReply(String),
    Unreadable(Unreadable),
    NotSent(String),
    NoCredentials(String),
    Abandoned(&'static str),
    /// The server accepted a write, and this went wrong afterwards.
    AfterWrite(ApiError),
}

/// The longest `Retry-After` that is obeyed, so that one odd reply cannot park a key for days.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
const LONGEST_MESSAGE: usize = 4096;
const MOST_CAUSES: usize = 32;
const LONGEST_CAUSE: usize = 256;
const NAMESPACE_TERMINATING: &str = "NamespaceTerminating";

impl ApiError {
    /// The HTTP status, if the server refused the call.
    pub fn code(&self) -> Option<u16> {
        self.refusal().map(|refusal| refusal.code)
    }

    /// The API server says that the object of this call does not exist.
    ///
    /// Other 404s do not count: a proxy's page, or a missing namespace, kind or subresource.
    pub fn is_not_found(&self) -> bool {
        self.refusal().is_some_and(|refusal| refusal.missing.is_some())
    }

    /// Nothing can be created in the object's namespace, because that is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        self.causes().iter().any(|cause| cause.type_ == NAMESPACE_TERMINATING)
    }

    /// The first 32 causes that the server gave for a refusal.
    pub fn causes(&self) -> &[StatusCause] {
        self.refusal().map_or(&[], |refusal| &refusal.causes)
    }

    /// The kind's own validation refused some fields. A denial by an admission webhook or policy does not count.
    pub fn is_invalid(&self) -> bool {
        self.refusal().is_some_and(|refusal| {
            let names_fields = refusal.causes.iter().any(|cause| !cause.field.is_empty());
            refusal.code == 422 && names_fields && !refusal.is_by_webhook
        })
    }

    /// The object changed since it was read, or a precondition failed.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    /// The name is taken.
    pub fn is_already_exists(&self) -> bool {
        self.refusal().is_some_and(|refusal| refusal.is_already_exists)
    }

    /// How long the server asked us to stay away, up to 10 minutes.
    pub fn retry_after(&self) -> Option<Duration> {
        Some(self.refusal()?.retry_after?.min(LONGEST_RETRY_AFTER))
    }

    /// Whether a write that failed like this may have taken effect all the same.
    pub fn is_ambiguous(&self) -> bool {
        match &*self.0 {
            Failure::Refused(refusal) => refusal.code >= 500,
            Failure::NotSent(_) | Failure::NoCredentials(_) => false,
            _ => true,
        }
    }

    pub(crate) fn lacks_credentials(&self) -> bool {
        matches!(*self.0, Failure::NoCredentials(_))
    }

    fn refusal(&self) -> Option<&Refusal> {
        match &*self.0 {
            Failure::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// The server sent nothing for as long as we would wait.
    pub fn is_timeout(&self) -> bool {
        matches!(*self.0, Failure::TimedOut(_))
    }

    /// No answer came, or it broke off.
    pub fn is_connection_failure(&self) -> bool {
        matches!(*self.0, Failure::TimedOut(_) | Failure::Transport(_))
    }

    /// Without the request, the kind is not known, and so the server's message is withheld.
    pub(crate) fn refused(
        status: Status,
        retry_after: Option<Duration>,
        asked: Option<&Asked>,
    ) -> Self {
        let details = status.details.as_ref();
        let hinted = details.map(|details| details.retry_after_seconds);
        let hinted = hinted.filter(|&s| s > 0).map(|s| Duration::from_secs(s.into()));
        let causes = details.iter().flat_map(|details| &details.causes).take(MOST_CAUSES);
        let causes = Vec::from_iter(causes.map(|cause| StatusCause {
            type_: cut(&cause.reason, LONGEST_CAUSE).into(),
            field: cut(&cause.field, LONGEST_CAUSE).into(),
        }));
        let missing = details
            .filter(|details| status.reason == "NotFound" && !details.name.is_empty())
            .map(|details| (details.kind.clone(), details.name.clone()));
        let Status { code, reason, message, .. } = &status;
        let mut refusal = Refusal {
            code: *code,
            is_already_exists: reason == "AlreadyExists",
            message: String::new(),
            retry_after: retry_after.or(hinted),
            causes,
            missing,
            // A webhook chooses its own code and causes. Only this prefix is the server's.
            is_by_webhook: message.starts_with("admission webhook \""),
        };
        let withheld = asked.is_none_or(|asked| asked.may_be_quoted_in(*code));
        refusal.message = match withheld {
            true => refusal.in_our_words(asked),
            false if message.is_empty() => format!("HTTP {code} {reason}"),
            false => cut(message, LONGEST_MESSAGE).into(),
        };
        // The server's own message names the fields, but not the types.
        let shown = refusal.causes.iter().filter(|cause| withheld || !cause.type_.is_empty());
        let shown = Vec::from_iter(shown.map(ToString::to_string));
        if !shown.is_empty() {
            refusal.message += &format!(" [{}]", shown.join(", "));
        }
        Self::new(Failure::Refused(refusal))
    }

    /// The error of a call about one object: a 404 that names anything else is no longer "not found".
    pub(crate) fn about(self, kind: &Kind, key: &Key) -> Self {
        let Some(refusal) = self.refusal().filter(|refusal| refusal.code == 404) else {
            return self;
        };
        match &refusal.missing {
            Some((resource, name))
                if name == key.name()
                    && (resource != "namespaces" || kind.resource.plural == "namespaces") =>
            {
                self
            }
            Some(_) => self.not_about_the_object(None),
            None => {
                let scope = if key.namespace().is_some() { "namespaced" } else { "cluster-scoped" };
                self.not_about_the_object(Some(&format!("is {kind} served, and {scope}?")))
            }
        }
    }

    /// The same 404, but no longer "not found".
    pub(crate) fn not_about_the_object(self, hint: Option<&str>) -> Self {
        let Some(mut refusal) = self.refusal().cloned() else { return self };
        refusal.missing = None;
        refusal.message.extend(hint.map(|hint| format!(" ({hint})")));
        Self::new(Failure::Refused(refusal))
    }

    /// The same failure, of a write that the server had accepted.
    pub(crate) fn after_write(self) -> Self {
        Self::new(Failure::AfterWrite(self))
    }

    /// We stopped waiting for the reply to a request that may have been sent.
    pub fn abandoned(why: &'static str) -> Self {
        Self::new(Failure::Abandoned(why))
    }

    /// An error response whose body is no Kubernetes Status.
    pub(crate) fn without_status(
        code: u16,
        content_type: &str,
        retry_after: Option<Duration>,
    ) -> Self {
        let message = match code {
            404 => "HTTP 404: the server does not serve this kind; is its CRD installed?".into(),
            _ => {
                format!("HTTP {code} with a body ({content_type}) that is not a Kubernetes Status")
            }
        };
        Self::new(Failure::Refused(Refusal { code, message, retry_after, ..Refusal::default() }))
    }

    /// The server sent nothing for this long.
    pub fn timed_out(after: Duration) -> Self {
        Self::new(Failure::TimedOut(after))
    }

    /// The reply was not what was asked for. `problem` must not quote it.
    pub fn bad_reply(problem: impl Into<String>) -> Self {
        Self::new(Failure::BadReply(problem.into()))
    }

    /// The request never left this process.
    pub fn not_sent(problem: impl Into<String>) -> Self {
        Self::new(Failure::NotSent(problem.into()))
    }

    /// What the server would have answered to a write based on an old version.
    pub fn conflict(message: impl Into<String>) -> Self {
        let refusal = Refusal { code: 409, message: message.into(), ..Refusal::default() };
        Self::new(Failure::Refused(refusal))
    }

    /// What the server would have answered to a user who lacks the right.
    pub fn forbidden(message: impl Into<String>) -> Self {
        let refusal = Refusal { code: 403, message: message.into(), ..Refusal::default() };
        Self::new(Failure::Refused(refusal))
    }

    /// `problem` must not quote a credential, or a plugin's output.
    pub(crate) fn no_credentials(problem: impl Into<String>) -> Self {
        Self::new(Failure::NoCredentials(problem.into()))
    }

    pub(crate) fn transport(error: impl Into<tower::BoxError>) -> Self {
        kube::Error::Service(error.into()).into()
    }

    fn new(cause: Failure) -> Self {
        Self(Arc::new(cause))
    }
}

impl Asked {
    /// Whether a refusal with this code may quote a confidential object.
    ///
    /// A write passes validation and admission, which quote what they were sent, and a webhook may pick any code. A read
    /// passes neither, but its other failures may come from decoding or converting what is stored.
    fn may_be_quoted_in(&self, code: u16) -> bool {
        let is_plain = self.method.is_safe() && matches!(code, 401 | 403 | 404 | 410 | 429);
        !is_plain && ResourcePath::parse(self.uri.path()).is_some_and(|path| path.is_confidential())
    }

    /// The verb, the resource and the object, as a role would have to allow them.
    fn describe(&self) -> Option<String> {
        let path = ResourcePath::parse(self.uri.path())?;
        let is_apply = self.uri.query().is_some_and(|query| query.contains("force=true"));
        let verb = match self.method {
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH if is_apply => "patch or create",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "read",
        };
        let mut text = format!("{verb} {}", path.resource());
        text.extend(path.name.map(|name| format!(" {name:?}")));
        text.extend(path.namespace.map(|namespace| format!(" in the namespace {namespace:?}")));
        Some(text)
    }
}

impl Refusal {
    /// Takes the place of a withheld message. The Status's reason is left out too, as a webhook may put any text there.
    fn in_our_words(&self, asked: Option<&Asked>) -> String {
        let phrase = StatusCode::from_u16(self.code).ok().and_then(|code| code.canonical_reason());
        let mut text = format!("HTTP {} {}", self.code, phrase.unwrap_or("error"));
        text.extend(asked.and_then(Asked::describe).map(|asked| format!(": cannot {asked}")));
        if self.causes.iter().any(|cause| cause.type_ == NAMESPACE_TERMINATING) {
            text += "; the namespace is being terminated";
        } else if self.code == 403 {
            text += "; no role grants that right, or admission has forbidden it";
        } else if self.is_already_exists {
            text += "; it already exists";
        } else if let Some((resource, name)) = &self.missing {
            text += &format!("; {resource:.256} \"{name:.256}\" not found");
        }
        text + " (message withheld: it may quote a secret)"
    }
}

fn cut(text: &str, longest: usize) -> &str {
    &text[..text.floor_char_boundary(longest)]
}

impl fmt::Display for StatusCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joint = if self.type_.is_empty() || self.field.is_empty() { "" } else { " at " };
        write!(f, "{}{joint}{}", self.type_, self.field)
    }
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source())
}

/// An error and its causes on one line, without repeating a cause that its wrapper already prints.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    describe_chain(chain(error))
}

/// As [`describe`], for an error and those of its causes that the caller has picked.
pub fn describe_chain<'a>(links: impl Iterator<Item = &'a (dyn Error + 'static)>) -> String {
    let mut line = String::new();
    for link in links {
        let text = link.to_string();
        if !line.contains(&text) {
            line += if line.is_empty() { "" } else { ": " };
            line += &text;
        }
        // An `ApiError` has printed those of its causes that are safe to show.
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
            return Self::no_credentials("the kubeconfig's credentials could not be obtained");
        }
        match error {
            kube::Error::Api(status) => Self::refused(*status, None, None),
            other => Self::new(Failure::Transport(other)),
        }
    }
}

impl From<Unreadable> for ApiError {
    fn from(object: Unreadable) -> Self {
        Self::new(Failure::Unreadable(object))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Failure::Refused(Refusal { message, .. })
            | Failure::NotSent(message)
            | Failure::NoCredentials(message) => f.write_str(message),
            Failure::Abandoned(why) => write!(f, "{why}; the write may have been sent"),
            Failure::AfterWrite(error) => write!(f, "the write took effect, but: {error}"),
            Failure::Transport(error) => {
                let root = chain(error).last().unwrap_or(error);
                write!(f, "the API server is unreachable: {root}")
            }
            Failure::TimedOut(after) => write!(f, "the API server sent nothing for {after:?}"),
            Failure::BadReply(problem) => write!(f, "bad reply from the API server: {problem}"),
            Failure::Unreadable(object) => object.fmt(f),
        }
    }
}

impl Error for ApiError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &*self.0 {
            Failure::Transport(error) => Some(error),
            Failure::Unreadable(object) => Some(object),
            Failure::AfterWrite(error) => error.source(),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(code: u16, message: &str, method: Method, plural: &str) -> ApiError {
        let details = json!({"causes": [{"field": "data[key]", "message": message}]});
        let status =
            json!({"code": code, "reason": message, "message": message, "details": details});
        let uri = format!("/api/v1/namespaces/a/{plural}/b").parse().unwrap();
        ApiError::refused(
            serde_json::from_value(status).unwrap(),
            None,
            Some(&Asked { method, uri }),
        )
    }

    #[test]
    fn a_refused_secret_names_the_field_but_not_the_value() {
        let writes = [400, 401, 403, 404, 409, 422, 429, 500].map(|code| (code, Method::PUT));
        for (code, method) in writes.into_iter().chain([(500, Method::GET)]) {
            let error = refusal(code, r#"it is forbidden: User "hunter2""#, method, "secrets");
            assert!(!format!("{error} {error:?}").contains("hunter2"));
            assert!(error.to_string().contains("data[key]"));
        }
    }

    #[test]
    fn other_messages_are_kept() {
        assert_eq!(refusal(422, "bad port", Method::PUT, "services").to_string(), "bad port");
        let denial = r#"secrets is forbidden: User "a" cannot list resource "secrets""#;
        assert_eq!(refusal(403, denial, Method::GET, "secrets").to_string(), denial);
    }

    #[test]
    fn a_proxys_404_does_not_mean_that_the_object_is_absent() {
        assert!(!ApiError::without_status(404, "text/html", None).is_not_found());
    }
}
