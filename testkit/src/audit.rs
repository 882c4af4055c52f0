//! Follows the API server's audit log.
//!
//! The server logs a request before it acts on it, so whatever has been answered is in the file.
//! The status code comes in a later line, which can trail the answer by a moment.

use std::{
    collections::HashMap,
    fmt,
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::PathBuf,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{Result, error::IoContext};

/// Only identities are recorded, which keeps bulk loads by the superuser quick.
pub(crate) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - level: Metadata
    userGroups: ['system:serviceaccounts']
";

/// How long a request without a code holds up readers, before it is taken to be still running.
const CODE_GRACE: Duration = Duration::from_secs(1);

/// A request that reached the API server. Fields that do not apply are empty.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// As in RBAC: `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The API group.
    pub group: String,
    /// The plural, such as `configmaps`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The HTTP status code; `None` until the server has begun to answer.
    pub code: Option<u16>,
    /// The `User-Agent` header.
    pub user_agent: String,
    /// When the server received it.
    pub received: Timestamp,
    /// The path and query.
    pub uri: String,
    /// Whether the authorizer refused this identity, and not a user whom it impersonated. Admission can answer 403 too.
    pub lacks_right: bool,
}

impl Request {
    /// Reads a line of any API server's audit log. Gives the user's name too.
    #[doc(hidden)]
    pub fn from_audit_line(line: &[u8]) -> Option<(String, Self)> {
        let event = serde_json::from_slice::<Event>(line).ok()?;
        Some((event.user.username.clone(), event.into()))
    }

    /// Whether it asked for a change, granted or not. A review of one's own right only asks.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch" | "head" | "options")
            && self.resource != "selfsubjectaccessreviews"
    }
}

/// One short line, since failed assertions print whole lists of these.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} -> ", self.verb, self.uri)?;
        match self.code {
            Some(code) => write!(f, "{code}"),
            None => write!(f, "no answer yet"),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    #[serde(rename = "auditID")]
    id: String,
    stage: Stage,
    #[serde(rename = "requestURI")]
    uri: String,
    verb: String,
    user: User,
    impersonated_user: Option<User>,
    #[serde(default)]
    user_agent: String,
    #[serde(default)]
    object_ref: ObjectRef,
    response_status: Option<ResponseStatus>,
    request_received_timestamp: Timestamp,
    #[serde(default)]
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "authorization.k8s.io/decision")]
    decision: Option<String>,
}

#[derive(Deserialize, PartialEq)]
enum Stage {
    RequestReceived,
    #[serde(other)]
    Later,
}

#[derive(Deserialize)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectRef {
    api_group: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct ResponseStatus {
    code: Option<u16>,
}

#[derive(Default)]
struct Record {
    requests: Vec<Request>,
    /// By audit id: the place in `requests` of each that lacks a code, and when it was first read.
    unanswered: HashMap<String, (usize, Instant)>,
}

#[derive(Default)]
struct State {
    offset: u64,
    /// By identity.
    records: HashMap<String, Record>,
}

pub(crate) struct Log {
    path: PathBuf,
    state: Mutex<State>,
}

impl Log {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, state: Mutex::default() }
    }

    /// Starts an empty record of the users named `<identity>.<anything>`.
    pub(crate) fn follow(&self, identity: &str) -> Result<()> {
        let mut state = self.state.lock();
        self.catch_up(&mut state)?;
        state.records.insert(identity.to_owned(), Record::default());
        Ok(())
    }

    pub(crate) fn forget(&self, identity: &str) {
        self.state.lock().records.remove(identity);
    }

    pub(crate) async fn requests(&self, identity: &str) -> Result<Vec<Request>> {
        self.read(identity, |record, count| record.requests[..count].to_vec()).await
    }

    pub(crate) async fn take(&self, identity: &str) -> Result<Vec<Request>> {
        self.read(identity, Record::take).await
    }

    /// Waits for the codes of the requests so far, then gives `first` their number.
    async fn read(
        &self,
        identity: &str,
        first: impl FnOnce(&mut Record, usize) -> Vec<Request>,
    ) -> Result<Vec<Request>> {
        // Fixed by the first reading, so that a busy client cannot keep this waiting.
        let mut wanted = None;
        loop {
            {
                let mut state = self.state.lock();
                self.catch_up(&mut state)?;
                let Some(record) = state.records.get_mut(identity) else { return Ok(Vec::new()) };
                let wanted = *wanted.get_or_insert(record.requests.len());
                if !record
                    .unanswered
                    .values()
                    .any(|(place, read)| *place < wanted && read.elapsed() < CODE_GRACE)
                {
                    return Ok(first(record, wanted.min(record.requests.len())));
                }
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    fn catch_up(&self, state: &mut State) -> Result<()> {
        const ACTION: &str = "read the audit log";
        let mut reader = BufReader::new(File::open(&self.path).doing(ACTION)?);
        reader.seek(SeekFrom::Start(state.offset)).doing(ACTION)?;
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line).doing(ACTION)? > 0 && line.ends_with(b"\n") {
            state.offset += line.len() as u64;
            // Killing the server can tear a line.
            if let Ok(event) = serde_json::from_slice::<Event>(&line)
                && let Some((identity, _)) = event.user.username.rsplit_once('.')
                && let Some(record) = state.records.get_mut(identity)
            {
                record.add(event);
            }
            line.clear();
        }
        Ok(())
    }
}

impl Record {
    fn take(&mut self, count: usize) -> Vec<Request> {
        self.unanswered.retain(|_, (place, _)| *place >= count);
        self.unanswered.values_mut().for_each(|(place, _)| *place -= count);
        self.requests.drain(..count).collect()
    }

    fn add(&mut self, event: Event) {
        let id = event.id.clone();
        if event.stage == Stage::RequestReceived {
            self.unanswered.insert(id, (self.requests.len(), Instant::now()));
            self.requests.push(event.into());
        } else if let Some((place, _)) = self.unanswered.remove(&id) {
            // Whole, because only now is the name of a created object known.
            self.requests[place] = event.into();
        }
    }
}

impl From<Event> for Request {
    fn from(event: Event) -> Self {
        let ObjectRef { api_group: group, resource, subresource, namespace, name } =
            event.object_ref;
        Self {
            verb: event.verb,
            group,
            resource,
            subresource,
            namespace,
            name,
            code: event.response_status.and_then(|status| status.code),
            user_agent: event.user_agent,
            received: event.request_received_timestamp,
            uri: event.uri,
            lacks_right: event.annotations.decision.as_deref() == Some("forbid")
                && event.impersonated_user.is_none(),
        }
    }
}
