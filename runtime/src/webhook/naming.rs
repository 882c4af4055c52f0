//! The names that the webhooks' objects really have, after kustomize's `namespace`, `namePrefix` and `nameSuffix`.

use k8s_openapi::api::authorization::v1::SelfSubjectRulesReview;
use serde_json::json;
use watchkeep_client::{ApiError, Call, CallVerb, Client, Key, Kind};

use super::configuration::{secret, service};
use crate::{SetupError, flags, manifests::Names};

#[derive(Clone, PartialEq)]
pub(super) struct Naming {
    /// As the manifests had them.
    pub printed: Names,
    /// Whether the manifests have told us that. If not, nothing is taken to be renamed.
    pub is_told: bool,
    pub namespace: String,
    prefix: String,
    suffix: String,
}

impl Naming {
    /// `own` has the Pod's namespace, and `configuration` is the value of `--webhook-configuration`.
    pub fn new(own: &Names, configuration: Option<&str>) -> Result<Self, SetupError> {
        let mut printed = own.clone();
        if let Some(configuration) = configuration {
            let is_valid = |name: &str| flags::namespace(name).is_ok();
            let parts = configuration.split_once('.');
            let parts = parts.filter(|(name, namespace)| is_valid(name) && is_valid(namespace));
            let (name, namespace) = parts.ok_or_else(|| SetupError::Setting {
                flag: "--webhook-configuration",
                problem: "expected NAME.NAMESPACE".into(),
            })?;
            (printed.name, printed.namespace) = (name.into(), namespace.into());
        }
        let (is_told, namespace) = (configuration.is_some(), own.namespace.clone());
        Ok(Self { printed, is_told, namespace, prefix: String::new(), suffix: String::new() })
    }

    /// Finds the prefix and the suffix in our own role, which names the configurations. Anyone may ask for their rules.
    pub async fn discover(&self, client: &Client) -> Result<Self, ApiError> {
        if !self.is_told {
            return Ok(self.clone());
        }
        let question = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectRulesReview",
            "spec": {"namespace": self.namespace},
        });
        let (kind, key) = (Kind::of::<SelfSubjectRulesReview>(&()), Key::named(""));
        let review: SelfSubjectRulesReview =
            match client.call(Call::new(&kind, &key, CallVerb::Create(&question))).await {
                Err(error) if error.code() == Some(403) => return Ok(self.clone()),
                reply => reply?.whole()?,
            };
        let rules = review.status.into_iter().flat_map(|status| status.resource_rules);
        let on_configurations = rules.filter(|rule| {
            rule.resources.iter().flatten().any(|name| name.ends_with("webhookconfigurations"))
        });
        let names =
            Vec::from_iter(on_configurations.flat_map(|rule| rule.resource_names).flatten());
        let printed = self.printed.qualified();
        let (prefix, suffix) =
            names.iter().find_map(|name| name.split_once(&printed)).unwrap_or_default();
        Ok(Self { prefix: prefix.into(), suffix: suffix.into(), ..self.clone() })
    }

    fn renamed(&self, name: &str) -> String {
        format!("{}{name}{}", self.prefix, self.suffix)
    }

    pub fn is_renamed(&self) -> bool {
        self.namespace != self.printed.namespace || !self.renamed("").is_empty()
    }

    pub fn configuration(&self) -> Key {
        Key::named(&self.renamed(&self.printed.qualified()))
    }

    pub fn service(&self) -> Key {
        Key::new(&self.namespace, &self.renamed(service(&self.printed).name()))
    }

    /// Our Service as a CRD names it, as kustomize changes only the namespace there.
    pub fn service_in_crds(&self) -> Key {
        Key::new(&self.namespace, service(&self.printed).name())
    }

    /// It is not among the manifests, so it is never renamed.
    pub fn secret(&self) -> Key {
        Key::new(&self.namespace, secret(&self.printed).name())
    }

    pub fn account(&self) -> Key {
        Key::new(&self.namespace, &self.renamed(&self.printed.name))
    }
}
