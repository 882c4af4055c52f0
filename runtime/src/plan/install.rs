//! Compares what is installed with what a release prints.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::{
    admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
    },
    apps::v1::Deployment,
    core::v1::Service,
    rbac::v1::{
        ClusterRole, ClusterRoleBinding, PolicyRule, Role as NamespacedRole, RoleBinding, Subject,
    },
};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;
use watchkeep_client::{Call, CallVerb, Key, Kind, Object, Query, Selector};

use super::{Effect, Findings, reading::stored_objects, rights::Rights};
use crate::{
    Cluster, Result,
    caches::list_uncached,
    crd::{self, Crd},
    manifests::{CA_SECRET_SUFFIX, NAME_LABEL, Names, Role},
};

/// What a release prints.
pub(crate) struct Release {
    pub names: Names,
    pub roles: Vec<Role>,
    /// The workload's and the webhooks'.
    pub objects: Vec<Value>,
    pub crds: Vec<Crd>,
}

/// An install, whose objects may have been renamed. So they are found by their labels and bindings.
struct Installed<'a> {
    cluster: &'a Cluster,
    release: &'a Release,
    deployment: Arc<Deployment>,
}

/// A Role or a ClusterRole.
#[derive(Deserialize)]
struct AnyRole {
    rules: Option<Vec<PolicyRule>>,
}

/// A configuration of mutating or of validating webhooks.
#[derive(Deserialize)]
struct Configuration {
    webhooks: Option<Vec<Webhook>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    client_config: WebhookClientConfig,
}

impl Configuration {
    /// The paths that its webhooks call on Services in `namespace`.
    fn paths_in(self, namespace: &str) -> BTreeSet<String> {
        let services =
            self.webhooks.into_iter().flatten().filter_map(|it| it.client_config.service);
        let here = services.filter(|service| service.namespace == namespace);
        here.map(|service| service.path.unwrap_or_default()).collect()
    }
}

fn first_port(service: &Service) -> Option<&str> {
    service.spec.as_ref()?.ports.iter().flatten().find_map(|port| port.name.as_deref())
}

async fn list<K: Object<DynamicType = ()>>(cluster: &Cluster, query: Query) -> Result<Vec<Arc<K>>> {
    let (kind, query) = (Kind::of::<K>(&()), query.cluster_wide());
    Ok(list_uncached(&cluster.0.client, cluster.factory(), &kind, &query).await?.complete()?)
}

pub(crate) async fn compare_install(
    cluster: &Cluster,
    release: &Release,
    deployment: Option<&str>,
    findings: &mut Findings,
) -> Result<()> {
    let Names { program, namespace, .. } = &release.names;
    let here = Query::all().namespace(namespace);
    let query = match deployment {
        Some(name) => here.name(name),
        None => here.labels(format!("{NAME_LABEL}={program}").parse()?),
    };
    let deployment = match &*list::<Deployment>(cluster, query).await? {
        [one] => one.clone(),
        [] => return Err(format!("{namespace} has no Deployment of {program}").into()),
        _ => {
            return Err(format!(
                "{namespace} has several Deployments of {program}; name one with --deployment"
            )
            .into());
        }
    };
    let installed = Installed { cluster, release, deployment };
    installed.compare_rights(findings).await?;
    installed.compare_services_and_webhooks(findings).await
}

impl Installed<'_> {
    async fn compare_rights(&self, findings: &mut Findings) -> Result<()> {
        let (Self { cluster, release, deployment }, client) = (self, &self.cluster.0.client);
        let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
        let account = pod.and_then(|pod| pod.service_account_name.as_deref()).unwrap_or("default");
        let has_account = |subjects: &Option<Vec<Subject>>| {
            subjects.iter().flatten().any(|it| {
                (&*it.kind, &*it.name, it.namespace.as_ref())
                    == ("ServiceAccount", account, Some(&release.names.namespace))
            })
        };
        let mut bound = Vec::new();
        for binding in list::<ClusterRoleBinding>(cluster, Query::all()).await? {
            bound.extend(has_account(&binding.subjects).then(|| (None, binding.role_ref.clone())));
        }
        for binding in list::<RoleBinding>(cluster, Query::all()).await? {
            bound.extend(
                has_account(&binding.subjects)
                    .then(|| (binding.namespace(), binding.role_ref.clone())),
            );
        }

        let printed = |resource: &str, name: &str| match resource {
            "secrets" if name.ends_with(CA_SECRET_SUFFIX) => release.names.ca_secret(),
            _ if resource.ends_with("webhookconfigurations") && self.is_own(name) => {
                release.names.qualified()
            }
            _ => name.into(),
        };
        // An administrator may have granted more, which no release takes away.
        let (mut all, mut own, mut wanted) = <(Rights, Rights, Rights)>::default();
        for (namespace, role) in bound {
            let (kind, key) = match (&*role.kind, &namespace) {
                ("Role", Some(namespace)) => {
                    (Kind::of::<NamespacedRole>(&()), Key::new(namespace, &role.name))
                }
                _ => (Kind::of::<ClusterRole>(&()), Key::named(&role.name)),
            };
            let AnyRole { rules } = match client.call(Call::new(&kind, &key, CallVerb::Get)).await {
                Err(error) if error.is_not_found() => continue,
                reply => reply?.whole()?,
            };
            let rules = rules.unwrap_or_default();
            all.add(namespace.as_deref(), &rules, printed);
            if self.is_own(&role.name) {
                own.add(namespace.as_deref(), &rules, printed);
                if release.roles.iter().all(|wanted| wanted.namespace != namespace) {
                    findings.add(
                        Effect::Leftover,
                        format!("{} {key}", role.kind),
                        "and its binding",
                    );
                }
            }
        }
        release
            .roles
            .iter()
            .for_each(|role| wanted.add(role.namespace.as_deref(), &role.rules, printed));
        wanted.report_beyond(&all, Effect::RightGained, findings);
        own.report_beyond(&wanted, Effect::RightLost, findings);

        // Nothing marks a CRD as a program's, but that the program may write its objects' status.
        for name in own.statuses_beyond(&wanted) {
            if release.crds.iter().all(|crd| crd.name() != name)
                && crd::read(client, &name).await?.is_some()
            {
                findings.add(
                    Effect::Leftover,
                    name,
                    "the CRD, whose objects this release does not serve",
                );
            }
        }
        Ok(())
    }

    /// Whether the manifests, kustomize or Helm could have given one of this install's objects that name.
    fn is_own(&self, name: &str) -> bool {
        name.contains(&self.release.names.program) || name.starts_with(&self.deployment.name_any())
    }

    async fn compare_services_and_webhooks(&self, findings: &mut Findings) -> Result<()> {
        let Self { cluster, release, deployment } = self;
        let selector =
            deployment.spec.as_ref().map(|spec| Selector::try_from(&spec.selector)).transpose()?;
        let ours = Query::all().labels(selector.unwrap_or_default());
        let printed = |kind: &'static str| {
            release.objects.iter().filter(move |object| object["kind"] == kind)
        };

        let namespace = &release.names.namespace;
        let wanted: Vec<Service> =
            printed("Service").map(Service::deserialize).collect::<Result<_, _>>()?;
        let ports = BTreeSet::from_iter(wanted.iter().filter_map(first_port));
        for service in list::<Service>(cluster, ours.clone().namespace(namespace)).await? {
            if first_port(&service).is_some_and(|port| {
                ["metrics", "webhooks"].contains(&port) && !ports.contains(port)
            }) {
                findings.add(Effect::Leftover, format!("Service {}", Key::of(&*service)), "");
            }
        }

        let configurations = [
            (Kind::of::<MutatingWebhookConfiguration>(&()), "MutatingWebhookConfiguration"),
            (Kind::of::<ValidatingWebhookConfiguration>(&()), "ValidatingWebhookConfiguration"),
        ];
        for (kind, name) in configurations {
            let wanted = printed(name).next().map(Configuration::deserialize).transpose()?;
            let wanted = wanted.map(|wanted| wanted.paths_in(namespace));
            for stored in stored_objects(&cluster.0.client, &kind, &ours).await? {
                let installed = Configuration::deserialize(stored.json()?)?.paths_in(namespace);
                let subject = format!("{name} {}", stored.key);
                let Some(wanted) = &wanted else {
                    if !installed.is_empty() {
                        findings.add(
                            Effect::WebhookRefusal,
                            subject,
                            "it stays, and calls a release that serves no webhooks",
                        );
                    }
                    continue;
                };
                for gone in installed.difference(wanted) {
                    findings.add(Effect::Leftover, &subject, format!("the webhook at {gone}"));
                }
            }
        }
        Ok(())
    }
}
