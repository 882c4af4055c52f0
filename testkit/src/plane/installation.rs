//! Runs an operator under its own manifests.

use std::{
    collections::BTreeSet,
    fmt,
    net::SocketAddr,
    panic::{AssertUnwindSafe, resume_unwind},
    time::Duration,
};

use futures::FutureExt;
use k8s_openapi::api::rbac::v1::{PolicyRule, RoleRef, Subject};
use kube::{Config, core::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use super::{ControlPlane, Identity, Scope, crds::CRD, parse_yaml, webhooks::Webhooks};
use crate::{Access, Check, Error, Request, Result, free_addr};

const BETWEEN_CHECKS: Duration = Duration::from_millis(200);

/// An operator's CRDs, roles and webhooks on a control plane. Made by [`ControlPlane::install_operator`].
///
/// Start the operator with [`config`](Self::config) and [`webhook_addr`](Self::webhook_addr), then pass the
/// test to [`run`](Self::run).
pub struct Installation {
    identity: Identity,
    pub(crate) namespace: String,
    pub(crate) webhooks: Webhooks,
}

/// A ServiceAccount, a role or a binding.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rbac {
    kind: String,
    metadata: ObjectMeta,
    #[serde(default)]
    rules: Vec<PolicyRule>,
    #[serde(default)]
    subjects: Vec<Subject>,
    role_ref: Option<RoleRef>,
}

impl ControlPlane {
    /// Installs the CRDs in an operator's manifests, and registers its webhooks at an address on loopback.
    ///
    /// The installation's identity has the rules that are bound to the manifests' ServiceAccount, and no others. No
    /// workload is created. Webhooks apply to the whole control plane, so [lease](crate::Pool::lease) it.
    pub async fn install_operator(&self, manifests: &str) -> Result<Installation> {
        let objects = parse_yaml(manifests)?;
        let is_rbac = |object: &&Value| {
            object["apiVersion"] == "rbac.authorization.k8s.io/v1"
                || object["kind"] == "ServiceAccount"
        };
        let rbac: Vec<_> = (objects.iter().filter(is_rbac).map(Rbac::deserialize))
            .collect::<Result<_, _>>()
            .map_err(|error| Error::invalid("manifests", error))?;
        let account = rbac
            .iter()
            .find(|object| object.kind == "ServiceAccount")
            .map(|account| &account.metadata);
        let Some(ObjectMeta { name: Some(name), namespace: Some(namespace), .. }) = account else {
            return Err(Error::invalid(
                "manifests",
                "they have no ServiceAccount with a namespace",
            ));
        };
        self.ensure_namespace(namespace).await?;

        let identity = self.identity([]).await?;
        let is_ours = |subject: &Subject| {
            subject.name == *name && subject.namespace.as_ref() == Some(namespace)
        };
        for binding in rbac.iter().filter(|binding| binding.subjects.iter().any(is_ours)) {
            let place = binding.metadata.namespace.as_deref();
            if let Some(namespace) = place {
                self.ensure_namespace(namespace).await?;
            }
            let roles = rbac.iter().filter(|role| binding.refers_to(role));
            identity
                .grant(
                    place.map_or(Scope::Cluster, Scope::from),
                    roles.flat_map(|role| role.rules.clone()),
                )
                .await?;
        }
        for crd in objects.iter().filter(|object| object["kind"] == CRD.1) {
            // Nothing could convert yet what earlier tests have left.
            let mut crd = crd.clone();
            crd["spec"].as_object_mut().map(|spec| spec.remove("conversion"));
            self.install_crds(crd.to_string()).await?;
        }
        let webhooks = Webhooks::register(self, &objects, free_addr()?).await?;
        Ok(Installation { identity, namespace: namespace.clone(), webhooks })
    }
}

impl Rbac {
    fn refers_to(&self, role: &Self) -> bool {
        let is_in_reach =
            role.metadata.namespace.is_none() || role.metadata.namespace == self.metadata.namespace;
        let is_named = |named: &RoleRef| {
            named.kind == role.kind && Some(&named.name) == role.metadata.name.as_ref()
        };
        is_in_reach && self.role_ref.as_ref().is_some_and(is_named)
    }
}

impl Installation {
    /// The operator's credentials, with its namespace as the default, as in its Pod.
    pub fn access(&self) -> Access {
        Access { namespace: Some(self.namespace.clone()), ..self.identity.access() }
    }

    /// Short for `access().config()`.
    pub fn config(&self) -> Config {
        self.access().config()
    }

    /// The identity behind those credentials, which records the operator's requests.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Where the API server calls the webhooks. Have the operator listen there.
    pub fn webhook_addr(&self) -> SocketAddr {
        self.webhooks.addr
    }

    /// Waits until the API server trusts and reaches the webhooks, runs `test`, and unregisters them.
    ///
    /// As soon as the operator is refused a right, this fails and names the rule.
    /// Cancelling leaves the webhooks registered.
    pub fn run<T>(&self, test: impl Future<Output = Check<T>>) -> impl Future<Output = Check<T>> {
        // A debug build would copy a large test's state on the stack until that overflows.
        self.run_boxed(Box::pin(test))
    }

    async fn run_boxed<T>(&self, test: impl Future<Output = Check<T>>) -> Check<T> {
        let test = async {
            self.webhooks.wait_until_in_force().await?;
            test.await
        };
        let watch_rights = async {
            while self.check_rights().await.is_ok() {
                tokio::time::sleep(BETWEEN_CHECKS).await;
            }
        };
        let outcome = tokio::select! {
            outcome = AssertUnwindSafe(test).catch_unwind() => outcome,
            () = watch_rights => Ok(Err("the operator's requests could not be read".into())),
        };
        let (rights, unregistered) = (self.check_rights().await, self.webhooks.unregister().await);
        rights?;
        let value = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        Ok(unregistered.map(|()| value)?)
    }

    async fn check_rights(&self) -> Check {
        let requests = self.identity.requests().await?;
        missing_rights(&requests).map_or(Ok(()), |missing| Err(missing.into()))
    }
}

/// A sentence that names the rules for lack of which some of these requests were refused.
pub(crate) fn missing_rights(requests: &[Request]) -> Option<String> {
    let refused = requests.iter().filter(|request| request.lacks_right);
    let rules = Vec::from_iter(BTreeSet::from_iter(refused.map(rule_for)));
    (!rules.is_empty()).then(|| format!("the operator's roles lack: {}", rules.join("; ")))
}

fn rule_for(
    Request { verb, group, resource, subresource, namespace, uri, .. }: &Request,
) -> String {
    if resource.is_empty() {
        return format!("{verb} on {uri}");
    }
    let after =
        |mark, part: &str| if part.is_empty() { String::new() } else { format!("{mark}{part}") };
    format!(
        "{verb} on {resource}{}{}{}",
        after(".", group),
        after("/", subresource),
        after(" in the namespace ", namespace)
    )
}

impl fmt::Debug for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Installation").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
