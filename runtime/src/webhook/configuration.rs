//! The objects and rights with which the API server comes to call the webhooks.

use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Secret,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};
use watchkeep_client::{Key, Kind};

use super::{
    builder::{Phase, Webhook},
    bundles::Holder,
    conversion::conversion_path,
    review::Operation,
    set::{Webhooks, invalid},
};
use crate::{
    SetupError,
    manifests::{Names, Rule, Verb::*, without_nulls},
};

const PORT: u16 = 443;
pub(super) const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
/// Our own Pods need objects of these groups to start and to be reached.
const NEEDED_TO_START: [&str; 4] = ["", "apps", "coordination.k8s.io", "discovery.k8s.io"];
/// The cluster's own Pods, the nodes' heartbeats, and the address at which a new node finds the cluster.
const OF_THE_CLUSTER: [&str; 3] = ["kube-system", "kube-node-lease", "kube-public"];
/// A node needs these to join. They are in no namespace that could be spared.
const NEEDED_TO_JOIN: [&str; 3] =
    ["nodes", "csinodes.storage.k8s.io", "certificatesigningrequests.certificates.k8s.io"];

pub(super) fn service(names: &Names) -> Key {
    Key::new(&names.namespace, &format!("{}-webhooks", names.name))
}

pub(super) fn secret(names: &Names) -> Key {
    Key::new(&names.namespace, &names.ca_secret())
}

/// A ServiceAccount's name as a user.
pub(super) fn user_name(account: &Key) -> String {
    format!("system:serviceaccount:{}:{}", account.namespace().unwrap_or_default(), account.name())
}

fn client_config(service: &Key, path: &str) -> Value {
    json!({"service": {"namespace": service.namespace(), "name": service.name(), "path": path, "port": PORT}})
}

/// A CRD's `spec.conversion`.
pub(super) fn conversion(service: &Key, crd: &str) -> Value {
    let client_config = client_config(service, &conversion_path(crd));
    json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client_config}})
}

impl Webhooks {
    /// The kind of each webhook configuration, and its webhooks, which may be none.
    fn configurations(&self) -> [(Kind, Vec<&Webhook>); 2] {
        let of_phase =
            |phase| Vec::from_iter(self.admissions.iter().filter(|webhook| webhook.phase == phase));
        [
            (Kind::of::<MutatingWebhookConfiguration>(&()), of_phase(Phase::Mutating)),
            (Kind::of::<ValidatingWebhookConfiguration>(&()), of_phase(Phase::Validating)),
        ]
    }

    pub(super) fn holders(&self, names: &Names) -> Vec<Holder> {
        let configurations =
            self.configurations().into_iter().filter(|(_, webhooks)| !webhooks.is_empty());
        let configurations = configurations.map(|(kind, _)| (kind, names.qualified()));
        let crds = self.converters.iter().map(|converter| {
            (Kind::of::<CustomResourceDefinition>(&()), converter.kind.to_string())
        });
        configurations
            .chain(crds)
            .map(|(kind, name)| Holder { kind, key: Key::named(&name) })
            .collect()
    }

    /// What it takes to rotate our own certificates.
    pub(crate) fn rules(&self, names: &Names) -> Vec<Rule> {
        let on_holder = |Holder { kind, key }| {
            Rule::on_kind(&kind, &[Get, List, Watch, Patch]).named(key.name())
        };
        let on_secret =
            Rule::on::<Secret>(&[Get, List, Watch, Create, Patch]).named(secret(names).name());
        // A replica reads its new name off this rule, which a program with only conversions would lack.
        let on_name = Rule::on::<ValidatingWebhookConfiguration>(&[Get]).named(&names.qualified());
        self.holders(names)
            .into_iter()
            .map(on_holder)
            .chain([on_secret.in_namespace(&names.namespace)])
            .chain(self.admissions.is_empty().then_some(on_name))
            .collect()
    }

    /// Kustomize renames a role's `resourceNames` only where they are those of a ConfigMap or a Secret.
    pub(crate) fn name_marker(names: &Names) -> Value {
        let mut map = names.object("v1", "ConfigMap", &names.qualified(), Value::Null);
        let why = "With this name, kustomize renames the webhook configurations in the operator's role too.";
        map["data"] = json!({"purpose": why});
        map
    }

    /// The Service and the configurations, for a program that is confined to `namespaces`, or to none.
    ///
    /// A configuration with no webhooks is printed too, so that applying it removes those of an earlier release.
    pub(crate) fn manifests(&self, names: &Names, namespaces: &[String]) -> Vec<Value> {
        let ports = json!([{"name": "webhooks", "port": PORT, "targetPort": "webhooks"}]);
        let service = names.object(
            "v1",
            "Service",
            service(names).name(),
            json!({"selector": names.labels(), "ports": ports}),
        );
        let configurations = self.configurations().map(|(kind, webhooks)| {
            without_nulls(json!({
                "apiVersion": kind.resource.api_version,
                "kind": kind.resource.kind,
                "metadata": {"name": names.qualified(), "labels": names.labels()},
                "webhooks": Value::from_iter(webhooks.iter().map(|webhook| webhook.entry(names, namespaces))),
            }))
        });
        (!self.is_empty()).then_some(service).into_iter().chain(configurations).collect()
    }

    /// Points each converted CRD at its webhook. `manifests` are those of `crds`.
    pub(crate) fn configure_conversions(
        &self,
        names: &Names,
        crds: &[CustomResourceDefinition],
        manifests: &mut [Value],
    ) -> Result<(), SetupError> {
        for converter in &self.converters {
            let name = converter.kind.to_string();
            let at = crds.iter().position(|crd| crd.metadata.name.as_ref() == Some(&name));
            let at = at.ok_or_else(|| {
                invalid(format!("{name} has a conversion, so pass its CRD to `add_crd`"))
            })?;
            let converts = |version: &str| {
                converter.versions.values().any(|known| known.kind.resource.version == version)
            };
            if let Some(version) =
                crds[at].spec.versions.iter().find(|version| !converts(&version.name))
            {
                return Err(invalid(format!(
                    "the conversion of {name} lacks the version {}",
                    version.name
                )));
            }
            manifests[at]["spec"]["conversion"] = conversion(&service(names), &name);
        }
        Ok(())
    }
}

impl Webhook {
    fn entry(&self, names: &Names, namespaces: &[String]) -> Value {
        let resource = &self.kind.resource;
        let by_name = |operator, values| json!({"key": NAMESPACE_NAME, "operator": operator, "values": values});
        let confined = (!namespaces.is_empty()).then(|| by_name("In", json!(namespaces)));
        let spared = self.spared_namespaces(&names.namespace);
        let spared = (!spared.is_empty()).then(|| by_name("NotIn", json!(spared)));
        let selector = Vec::from_iter(confined.into_iter().chain(spared));
        let conditions = self.spared_users(names).map(|users| {
            let expression = format!("!(request.userInfo.username in {users})");
            json!([{"name": "not-needed-to-start", "expression": expression}])
        });
        let stops_joining = NEEDED_TO_JOIN.contains(&&*self.kind.to_string())
            && self.operations.iter().any(|operation| *operation != Operation::Delete);
        json!({
            "name": format!("{}.{}", self.name, names.qualified()),
            "admissionReviewVersions": ["v1"],
            "clientConfig": client_config(&service(names), &self.path()),
            "rules": [{
                "apiGroups": [resource.group],
                "apiVersions": [resource.version],
                "resources": [resource.plural],
                "operations": self.operations,
                // The default, without which a second applier of the same rules would conflict with the first.
                "scope": "*",
            }],
            "namespaceSelector": (!selector.is_empty()).then(|| json!({"matchExpressions": selector})),
            "matchConditions": conditions,
            "failurePolicy": if self.fails_open || stops_joining { "Ignore" } else { "Fail" },
            "reinvocationPolicy": (self.phase == Phase::Mutating).then_some("IfNeeded"),
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": self.timeout.as_secs(),
        })
    }

    /// Otherwise a webhook that is down would keep its own Pods, or the cluster's, from being started.
    pub(super) fn spared_namespaces<'a>(&self, home: &'a str) -> Vec<&'a str> {
        let is_needed = NEEDED_TO_START.contains(&&*self.kind.resource.group);
        OF_THE_CLUSTER.into_iter().chain([home]).filter(|_| is_needed).collect()
    }

    /// Those who must be able to write this kind before any replica is ready.
    fn spared_users(&self, Names { name, namespace, .. }: &Names) -> Option<Value> {
        // It keeps the Service through which our Pods reach it, and cannot start without its own roles.
        let server = "system:apiserver";
        match &*self.kind.resource.group {
            // A replica writes the `caBundle` of a conversion.
            "apiextensions.k8s.io" => Some(json!([server, user_name(&Key::new(namespace, name))])),
            // The server writes nothing in these groups.
            "apps" | "autoscaling" | "batch" | "policy" => None,
            _ => (!self.kind.is_custom()).then(|| json!([server])),
        }
    }
}
