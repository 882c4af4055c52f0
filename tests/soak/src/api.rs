//! Objects as plain JSON, so that the soak shares no type with the controllers that it judges.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, bail};
use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use kube::client::Body;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

const CALL_DEADLINE: Duration = Duration::from_secs(60);
/// For how long a server that is down or overloaded is tried again.
const PATIENCE: Duration = Duration::from_secs(180);
const JSON: &str = "application/json";
const APPLY: &str = "application/apply-patch+yaml";

/// Which of the agent's two clusters. The other controllers know only the local one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Local,
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    plural: &'static str,
}

pub const NAMESPACE: Kind = Kind::new("v1", "Namespace", "namespaces");

impl Kind {
    pub const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { api_version, name, plural }
    }

    /// An object of the local cluster. `namespace` is empty for a cluster-scoped kind.
    pub fn at(self, namespace: &str, name: &str) -> Target {
        Target { side: Side::Local, kind: self, namespace: namespace.into(), name: name.into() }
    }

    /// `None` for a built-in kind.
    pub fn crd_name(self) -> Option<String> {
        let (group, _) = self.api_version.split_once('/')?;
        let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
        is_custom.then(|| format!("{}.{group}", self.plural))
    }

    pub fn path(self, namespace: &str) -> String {
        collection(self.api_version, self.plural, namespace)
    }
}

fn collection(api_version: &str, plural: &str, namespace: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    match namespace {
        "" => format!("/{root}/{api_version}/{plural}"),
        _ => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
    }
}

/// Where an object is, or would be.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub side: Side,
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Target {
    pub fn on(&self, side: Side) -> Self {
        Self { side, ..self.clone() }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.path(&self.namespace), self.name)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = if self.side == Side::Admin { "admin " } else { "" };
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{side}{} {}{slash}{}", self.kind.name, self.namespace, self.name)
    }
}

/// A server's last word on a write.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Done,
    Absent,
    /// A conflict, or an object that the schema forbids.
    Refused(String),
}

impl Outcome {
    pub fn required(self, what: impl fmt::Display) -> Result<()> {
        match self {
            Self::Done => Ok(()),
            Self::Absent => bail!("cannot write {what}: not found"),
            Self::Refused(cause) => bail!("cannot write {what}: {cause}"),
        }
    }
}

/// The soak's own connection to one server. No fault is ever put on it.
#[derive(Clone)]
pub struct Api(pub kube::Client);

impl Api {
    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        match self.call(Method::GET, path, JSON, &Value::Null).await? {
            (StatusCode::OK, body) => Ok(Some(serde_json::from_str(&body)?)),
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (code, body) => bail!("GET {path}: {code}: {body}"),
        }
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let mut list = self.get(path).await?.with_context(|| format!("{path} is not served"))?;
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    /// Creates the target from an object that need not name it.
    pub async fn create(&self, target: &Target, mut object: Value) -> Result<Outcome> {
        object["apiVersion"] = target.kind.api_version.into();
        object["kind"] = target.kind.name.into();
        object["metadata"]["name"] = target.name.as_str().into();
        self.write(Method::POST, &target.kind.path(&target.namespace), JSON, &object).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Outcome> {
        self.write(Method::PATCH, path, "application/merge-patch+json", patch).await
    }

    pub async fn json_patch(&self, path: &str, operations: &Value) -> Result<Outcome> {
        self.write(Method::PATCH, path, "application/json-patch+json", operations).await
    }

    /// Applies a whole manifest, of a kind whose plural only adds an s.
    pub async fn apply(&self, manifest: &Value) -> Result<()> {
        let metadata = &manifest["metadata"];
        let [api_version, kind, namespace, name] =
            [&manifest["apiVersion"], &manifest["kind"], &metadata["namespace"], &metadata["name"]]
                .map(|text| text.as_str().unwrap_or_default());
        let all = collection(api_version, &format!("{}s", kind.to_lowercase()), namespace);
        let path = format!("{all}/{name}?fieldManager=soak&force=true");
        self.write(Method::PATCH, &path, APPLY, manifest).await?.required(path)
    }

    /// What a forced apply would make of the target.
    pub async fn dry_run_apply(
        &self,
        target: &Target,
        manager: &str,
        mut manifest: Value,
    ) -> Result<Value> {
        manifest["apiVersion"] = target.kind.api_version.into();
        manifest["kind"] = target.kind.name.into();
        let path = format!("{}?fieldManager={manager}&force=true&dryRun=All", target.path());
        let (code, body) = self.call(Method::PATCH, &path, APPLY, &manifest).await?;
        anyhow::ensure!(code.is_success(), "PATCH {path}: {code}: {body}");
        Ok(serde_json::from_str(&body)?)
    }

    pub async fn delete(&self, path: &str) -> Result<Outcome> {
        // By default a Job waits for a garbage collector, which the local servers lack.
        let path = format!("{path}?propagationPolicy=Background");
        self.write(Method::DELETE, &path, JSON, &Value::Null).await
    }

    /// One try at a GET, up to the headers.
    pub async fn open(&self, path: &str) -> Result<Response<Body>> {
        let request = Request::get(path).body(Body::empty())?;
        let response = timeout(CALL_DEADLINE, self.0.send(request)).await??;
        anyhow::ensure!(response.status().is_success(), "GET {path}: {}", response.status());
        Ok(response)
    }

    async fn write(&self, method: Method, path: &str, form: &str, body: &Value) -> Result<Outcome> {
        let (code, answer) = self.call(method.clone(), path, form, body).await?;
        match code.as_u16() {
            200..300 => Ok(Outcome::Done),
            404 => Ok(Outcome::Absent),
            409 | 422 => Ok(Outcome::Refused(answer)),
            _ => bail!("{method} {path}: {code}: {answer}"),
        }
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        form: &str,
        body: &Value,
    ) -> Result<(StatusCode, String)> {
        let bytes = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let began = Instant::now();
        loop {
            let request = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, form);
            let attempt = async {
                let response = self.0.send(request.body(bytes.clone().into())?).await?;
                let (code, answer) = (response.status(), text(response).await?);
                // A server that has just started answers 403 until it has read the roles.
                let passing = code.is_server_error() || matches!(code.as_u16(), 403 | 429);
                anyhow::ensure!(!passing, "{code}: {answer}");
                Ok((code, answer))
            };
            match timeout(CALL_DEADLINE, attempt).await.unwrap_or_else(|late| Err(late.into())) {
                Err(_) if began.elapsed() < PATIENCE => sleep(Duration::from_millis(250)).await,
                outcome => return outcome.with_context(|| format!("{method} {path}")),
            }
        }
    }
}

pub async fn text(response: Response<Body>) -> Result<String> {
    let bytes = timeout(CALL_DEADLINE, response.into_body().collect_bytes()).await??;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[derive(Clone)]
pub struct Clusters {
    pub local: Api,
    /// With the kubeconfig by which the agent reaches it.
    pub admin: Option<(Api, String)>,
}

impl Clusters {
    pub fn on(&self, side: Side) -> &Api {
        match side {
            Side::Local => &self.local,
            Side::Admin => &self.admin.as_ref().expect("only the agent's part goes there").0,
        }
    }
}
