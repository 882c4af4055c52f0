//! The names and labels of an install's objects.

use serde_json::{Value, json};

use super::yaml::without_nulls;
use crate::SetupError;

pub(crate) const NAME_LABEL: &str = "app.kubernetes.io/name";
pub(crate) const CA_SECRET_SUFFIX: &str = "-webhooks-ca";

/// A program in a namespace.
#[derive(Clone, PartialEq)]
pub(crate) struct Names {
    pub program: String,
    /// What the objects' names begin with. Except in a chart, that is the program's name.
    pub name: String,
    pub namespace: String,
    /// The Helm release.
    pub instance: Option<&'static str>,
}

impl Names {
    pub fn new(program: &str, namespace: &str) -> Self {
        let (name, namespace) = (program.into(), namespace.into());
        Self { program: program.into(), name, namespace, instance: None }
    }

    /// For objects outside the namespace. A namespace has no dot, so two installs never share such a name.
    pub fn qualified(&self) -> String {
        format!("{}.{}", self.name, self.namespace)
    }

    /// The Secret of the webhooks' certificate authority.
    pub fn ca_secret(&self) -> String {
        format!("{}{CA_SECRET_SUFFIX}", self.name)
    }

    /// A Service's name is the strictest of all.
    pub fn check(&self) -> Result<(), SetupError> {
        let name = &self.program;
        if name.len() <= 50
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && !name.contains('.')
        {
            return Ok(());
        }
        let problem = "to name a Service it must begin with a letter, and have no '.' and at most 50 characters".into();
        Err(SetupError::Setting { flag: "the manager's name", problem })
    }

    pub fn labels(&self) -> Value {
        without_nulls(
            json!({NAME_LABEL: self.program, "app.kubernetes.io/instance": self.instance}),
        )
    }

    pub fn object(&self, api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({"name": name, "namespace": self.namespace, "labels": self.labels()});
        without_nulls(
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}),
        )
    }
}
