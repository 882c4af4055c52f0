//! The YAML that installs a manager's program.

use std::io::{ErrorKind, Write};

use k8s_openapi::{
    api::{
        authentication::v1::TokenReview, authorization::v1::SubjectAccessReview,
        coordination::v1::Lease, core::v1::Event,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::Value;
use watchkeep_client::{Key, Kind};

use super::Manager;
use crate::{
    RunError, SetupError,
    config::{Install, Part},
    flags,
    manifests::{
        Role, Rule,
        Verb::*,
        to_yaml,
        workload::{self, Names, Port},
    },
};

/// What webhooks add to an install.
#[derive(Default)]
pub(super) struct Additions {
    pub rules: Vec<Rule>,
    pub port: Option<Port>,
    pub objects: Vec<Value>,
}

impl Manager {
    /// Puts a CRD in the program's manifests, as in `manager.add_crd(Site::crd())`. It is not installed by this.
    pub fn add_crd(&mut self, crd: CustomResourceDefinition) {
        self.crds.retain(|other| other.metadata.name != crd.metadata.name);
        self.crds.push(crd);
    }

    /// Declares rights for the program's manifests, such as a task's. See [`Controller::needs`](crate::Controller::needs).
    pub fn needs(&mut self, rules: impl IntoIterator<Item = Rule>) {
        self.rules.extend(rules);
    }

    /// Whether it has no cluster, and exists only to make the manifests.
    ///
    /// Your `main` runs under the `manifests` subcommand as usual, so skip here what needs a cluster or a database.
    pub fn is_offline(&self) -> bool {
        self.environment.settings.invocation.install.is_some()
    }

    /// What `manifests --namespace NAMESPACE --image IMAGE` prints, as for a test to install.
    ///
    /// The roles and ports follow this manager's settings. The Pods get no flag but `--leader-elect`, if that is set.
    pub fn manifests(&self, namespace: &str, image: &str) -> Result<String, SetupError> {
        let invalid = |problem: flags::InvalidValue| SetupError::Setting {
            flag: "--namespace",
            problem: problem.to_string(),
        };
        self.render(&Install {
            namespace: Some(flags::namespace(namespace).map_err(invalid)?),
            image: Some(image.into()),
            only: Vec::new(),
            arguments: Vec::from_iter(
                self.environment.settings.leader_elect.then(|| "--leader-elect".into()),
            ),
            program: self.program().into(),
        })
    }

    /// What `manifests --only crds` prints.
    pub fn crd_manifests(&self) -> Result<String, SetupError> {
        self.render(&Install { only: vec![Part::Crds], ..Install::default() })
    }

    /// The roles in the manifests for this namespace, for a program that names and binds them itself.
    pub fn roles(&self, namespace: &str) -> Result<Vec<Role>, SetupError> {
        let (_, webhooks) = self.webhook_manifests(&self.names(namespace))?;
        let rules = [self.rules(namespace), webhooks.rules].concat();
        Ok(Role::gather(rules, &self.environment.settings.namespaces))
    }

    pub(super) fn print_manifests(&self, install: &Install) -> Result<(), RunError> {
        match std::io::stdout().write_all(self.render(install)?.as_bytes()) {
            // A reader that stops early, as `head` does, is no failure.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(RunError::Print(error)),
            _ => Ok(()),
        }
    }

    fn render(&self, install: &Install) -> Result<String, SetupError> {
        let settings = &self.environment.settings;
        let names = self.names(install.namespace.as_deref().unwrap_or_default());
        let (crds, webhooks) = self.webhook_manifests(&names)?;
        let names_a_service = |crd: &Value| !crd["spec"]["conversion"]["webhook"].is_null();
        if install.only != [Part::Crds] || crds.iter().any(names_a_service) {
            install.namespace.as_ref().ok_or_else(|| SetupError::Setting {
                flag: "--namespace",
                problem: "it is needed, as a CRD's conversion names the operator's Service".into(),
            })?;
            names.check()?;
        }

        let mut objects = Vec::new();
        // A dry run is made beside an operator whose CRDs must stay.
        if install.has(Part::Crds) && !settings.dry_run {
            self.crds
                .iter()
                .zip(&crds)
                .filter(|(_, printed)| !names_a_service(printed))
                .for_each(|(crd, _)| warn_if_versions_differ(crd));
            objects.extend(crds);
        }
        if install.has(Part::Roles) {
            objects.extend(self.role_manifests(&names)?);
        }
        if install.has(Part::Workload) {
            let image = install.image.as_deref().unwrap_or_default();
            objects.extend(workload::manifests(&names, image, install, settings, webhooks.port)?);
        }
        if install.has(Part::Webhooks) {
            objects.extend(webhooks.objects);
        }
        Ok(to_yaml(&objects))
    }

    fn names(&self, namespace: &str) -> Names {
        Names { program: self.program().into(), namespace: namespace.into() }
    }

    #[cfg(not(feature = "webhooks"))]
    fn webhook_manifests(&self, _: &Names) -> Result<(Vec<Value>, Additions), SetupError> {
        Ok((self.crds.iter().map(|crd| serde_json::json!(crd)).collect(), Additions::default()))
    }

    fn role_manifests(&self, names: &Names) -> Result<Vec<Value>, SetupError> {
        let account = Key::new(&names.namespace, &names.program);
        let mut objects = Vec::new();
        for role in self.roles(&names.namespace)? {
            let is_home = role.namespace.as_ref() == Some(&names.namespace);
            let name = if is_home { names.program.clone() } else { names.qualified() };
            objects.extend(role.manifests(&name, Some(&account)));
        }
        if self.environment.settings.metrics_secure {
            let name = format!("{}-metrics-reader.{}", names.program, names.namespace);
            let readers = Role::gather([Rule::get_url("/metrics")], &[]);
            objects.extend(readers.iter().flat_map(|role| role.manifests(&name, None)));
        }
        Ok(objects)
    }

    fn rules(&self, namespace: &str) -> Vec<Rule> {
        let (settings, informers) = (&self.environment.settings, self.cluster().factory().all());
        let mut rules = Vec::new();
        for informer in &informers {
            let rule = |query| Rule::on_watched(informer.kind(), &query, &[List, Watch]);
            rules.extend(informer.queries().into_iter().map(rule));
        }
        for controller in &self.controllers {
            rules.extend(controller.rights.rules(&informers, |kind| self.defines_status_of(kind)));
        }
        rules.extend(self.rules.iter().cloned());
        if !self.leader_tasks.is_empty() {
            let events = Rule::on::<Event>(&[Create, Patch]);
            // An Event goes where its object is, which may be outside `--namespace`.
            let places = self
                .rules
                .iter()
                .filter_map(Rule::namespace_of_events)
                .filter(|_| !settings.namespaces.is_empty());
            rules.extend(places.map(|namespace| events.clone().in_namespace(namespace)));
            rules.push(events);
        }
        if settings.leader_elect {
            let namespace = settings.leader_election_namespace.as_deref().unwrap_or(namespace);
            let election =
                [Rule::on::<Lease>(&[Get, Create, Update]), Rule::on::<Event>(&[Create])];
            let partitions =
                settings.partitions.map(|_| Rule::on::<Lease>(&[List, Watch, Patch, Delete]));
            rules.extend(election.into_iter().chain(partitions).map(|r| r.in_namespace(namespace)));
        }
        if settings.metrics_secure {
            rules.push(Rule::on::<TokenReview>(&[Create]));
            rules.push(Rule::on::<SubjectAccessReview>(&[Create]));
        }
        rules
    }

    fn defines_status_of(&self, kind: &Kind) -> bool {
        let defined = self.crds.iter().filter(|crd| crd.metadata.name == Some(kind.to_string()));
        let mut subresources =
            defined.flat_map(|crd| &crd.spec.versions).flat_map(|version| &version.subresources);
        subresources.any(|subresources| subresources.status.is_some())
    }
}

fn warn_if_versions_differ(crd: &CustomResourceDefinition) {
    if crd.spec.versions.array_windows().any(|[one, other]| one.schema != other.schema) {
        tracing::warn!(
            crd = crd.metadata.name,
            "its versions have different schemas but no conversion, so only apiVersion will be changed"
        );
    }
}
