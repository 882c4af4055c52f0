//! The YAML that installs a manager's program.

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
    SetupError,
    config::{Install, Part},
    crd::migration,
    flags,
    manifests::{
        Names, Role, Rule,
        Verb::*,
        monitoring, to_yaml,
        workload::{self, Port},
    },
    scope::Example,
};

/// `kubectl apply` keeps a copy of an object in its annotations, which may take this much.
const LARGEST_FOR_CLIENT_SIDE_APPLY: usize = 256 << 10;

/// What webhooks add to an install.
#[derive(Default)]
pub(super) struct Additions {
    pub rules: Vec<Rule>,
    pub port: Option<Port>,
    pub objects: Vec<Value>,
}

impl Manager {
    /// Puts a CRD in the program's manifests, as in `manager.add_crd(Site::crd())`. It is not installed by this.
    ///
    /// The kind is then the program's own, and [`sync_object`](crate::Controller::sync_object) keeps its status.
    pub fn add_crd(&mut self, crd: CustomResourceDefinition) {
        self.crds.retain(|other| other.metadata.name != crd.metadata.name);
        self.crds.push(crd);
        self.complete_crds();
    }

    /// Declares rights for the program's manifests, such as a task's. See [`Controller::needs`](crate::Controller::needs).
    pub fn needs(&mut self, rules: impl IntoIterator<Item = Rule>) {
        self.rules.extend(rules);
    }

    /// Adds alerts of your own to the manifests, as a YAML list of Prometheus rules. Select with `job=~"JOB"`, which
    /// becomes the install's job.
    pub fn add_alerts(&mut self, rules: &'static str) {
        self.monitoring.alerts.push(rules);
    }

    /// Adds panels of your own to the dashboard's first row, as a JSON list. Select with `job=~"$job"`.
    pub fn add_panels(&mut self, panels: &'static str) {
        self.monitoring.panels.push(panels);
    }

    /// Whether it has no cluster, and exists only for its wiring to be read.
    ///
    /// Your `main` runs under `manifests` and `detach-crds` as usual, so skip here what needs a cluster or a database.
    pub fn is_offline(&self) -> bool {
        self.environment.settings.invocation.is_offline()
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
            arguments: Vec::from_iter(
                self.pod_settings.leader_elect.then(|| "--leader-elect".into()),
            ),
            program: self.program().into(),
            ..Install::default()
        })
    }

    /// What `manifests --only crds` prints.
    pub fn crd_manifests(&self) -> Result<String, SetupError> {
        self.render(&Install { only: vec![Part::Crds], ..Install::default() })
    }

    /// The roles in the manifests for this namespace, for a program that names and binds them itself.
    pub fn roles(&self, namespace: &str) -> Result<Vec<Role>, SetupError> {
        self.roles_of(&self.names(namespace), &self.pod_settings.namespaces)
    }

    /// The roles of a program that is confined to the `watched` namespaces, or to none.
    pub(super) fn roles_of(
        &self,
        names: &Names,
        watched: &[String],
    ) -> Result<Vec<Role>, SetupError> {
        let (_, webhooks) = self.webhook_manifests(names)?;
        let mut examples = Vec::new();
        for set in &self.scope_sets {
            examples.extend(set.examples(&self.connector)?);
        }
        let rules = [self.rules(&names.namespace, !watched.is_empty(), &examples), webhooks.rules];
        Ok(Role::gather(rules.concat(), watched))
    }

    pub(super) fn render(&self, install: &Install) -> Result<String, SetupError> {
        self.check_statuses()?;
        let names = self.names(install.namespace.as_deref().unwrap_or_default());
        if install.only != [Part::Crds] || self.has_conversion(&names)? {
            install.namespace.as_ref().ok_or_else(|| SetupError::Setting {
                flag: "--namespace",
                problem: "it is needed, as a CRD's conversion names the operator's Service".into(),
            })?;
            names.check()?;
        }
        let mut objects = Vec::new();
        for part in install.parts() {
            let printed = self.part(part, &names, install)?;
            if part == Part::Crds {
                printed.iter().for_each(warn_if_large);
            }
            objects.extend(printed);
        }
        Ok(to_yaml(&objects))
    }

    pub(super) fn has_conversion(&self, names: &Names) -> Result<bool, SetupError> {
        Ok(self.webhook_manifests(names)?.0.iter().any(names_a_service))
    }

    pub(super) fn part(
        &self,
        part: Part,
        names: &Names,
        install: &Install,
    ) -> Result<Vec<Value>, SetupError> {
        let (settings, (crds, webhooks)) = (&self.pod_settings, self.webhook_manifests(names)?);
        Ok(match part {
            // A dry run is made beside an operator whose CRDs must stay.
            Part::Crds if settings.dry_run => Vec::new(),
            Part::Crds => {
                let plain = self.crds.iter().zip(&crds).filter(|(_, crd)| !names_a_service(crd));
                plain.for_each(|(crd, _)| warn_if_versions_differ(crd));
                crds
            }
            Part::Roles => self.role_manifests(names, &self.roles_of(names, &settings.namespaces)?),
            Part::Workload => {
                let image = install.image.as_deref().unwrap_or_default();
                workload::manifests(names, image, install, settings, webhooks.port)?
            }
            Part::Webhooks => webhooks.objects,
            Part::ServiceMonitor => Vec::from_iter(monitoring::service_monitor(names, settings)),
            Part::Alerts => vec![self.monitoring.rule(names)?],
            Part::Dashboard => vec![self.monitoring.dashboard(names)?],
        })
    }

    pub(super) fn names(&self, namespace: &str) -> Names {
        Names::new(self.program(), namespace)
    }

    #[cfg(not(feature = "webhooks"))]
    fn webhook_manifests(&self, _: &Names) -> Result<(Vec<Value>, Additions), SetupError> {
        Ok((self.crds.iter().map(|crd| serde_json::json!(crd)).collect(), Additions::default()))
    }

    pub(super) fn role_manifests(&self, names: &Names, roles: &[Role]) -> Vec<Value> {
        let account = Key::new(&names.namespace, &names.name);
        let mut objects = Vec::new();
        for role in roles {
            let is_home = role.namespace.as_ref() == Some(&names.namespace);
            let name = if is_home { names.name.clone() } else { names.qualified() };
            objects.extend(role.manifests(&name, Some(&account)));
        }
        if self.pod_settings.metrics_secure {
            let name = format!("{}-metrics-reader.{}", names.name, names.namespace);
            let readers = Role::gather([Rule::get_url("/metrics")], &[]);
            objects.extend(readers.iter().flat_map(|role| role.manifests(&name, None)));
        }
        objects
    }

    fn rules(&self, namespace: &str, is_confined: bool, examples: &[Example]) -> Vec<Rule> {
        let (settings, informers) = (&self.pod_settings, self.cluster().factory().all());
        let mut rules = Vec::new();
        for informer in &informers {
            let rule = |query| Rule::on_watched(informer.kind(), &query, &[List, Watch]);
            rules.extend(informer.queries().into_iter().map(rule));
        }
        let own = self.controllers.iter().map(|controller| &controller.rights);
        for rights in own.chain(examples.iter().flat_map(Example::rights)) {
            rules.extend(rights.rules(&informers, |kind| self.defines_status_of(kind)));
        }
        rules.extend(self.rules.iter().cloned());
        if !self.leader_tasks.is_empty() {
            let events = Rule::on::<Event>(&[Create, Patch]);
            // An Event goes where its object is, which may be outside `--namespace`.
            let places =
                self.rules.iter().filter_map(Rule::namespace_of_events).filter(|_| is_confined);
            rules.extend(places.map(|namespace| events.clone().in_namespace(namespace)));
            rules.push(events);
        }
        for crd in self.own_crds().iter().filter(|crd| migration::applies_to(crd, settings)) {
            rules.extend(migration::rules(crd, namespace, is_confined));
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
        self.environment.own_statuses.contains(&kind.to_string())
    }
}

fn names_a_service(crd: &Value) -> bool {
    !crd["spec"]["conversion"]["webhook"].is_null()
}

fn warn_if_large(crd: &Value) {
    if crd.to_string().len() > LARGEST_FOR_CLIENT_SIDE_APPLY {
        let crd = crd["metadata"]["name"].as_str();
        tracing::warn!(crd, "it is too large for `kubectl apply` without --server-side");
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
