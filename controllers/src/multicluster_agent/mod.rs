//! Copies to this cluster what a Verrazzano admin cluster places on it, and reports back.
//!
//! A scope turns the agent Secret into a session: a connection, and informers that follow the
//! managed namespaces. Four queues work on the current session: copies, status reports, the
//! heartbeat and the projects' namespace.

mod caches;
mod confirmations;
mod copier;
mod credentials;
mod decide;
mod heartbeat;
mod item;
mod link;
mod namespaces;
mod prerequisites;
mod reporter;
mod resources;
mod supervisor;
mod wrapper;

use std::time::Duration;

use k8s_openapi::{
    api::{
        core::v1::{Event, Namespace, Secret},
        networking::v1::Ingress,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::PartialObjectMeta;
use tokio::sync::watch;
use watchkeep::{
    Controller, Cx, Key, Manager, Next, Query, QueueKey, Result, Retry, flags,
    manifests::{Rule, Verb::*},
};

use self::{
    copier::Copier,
    heartbeat::Heartbeat,
    link::{Link, Unusable},
    namespaces::Namespaces,
    reporter::Reporter,
    resources::{
        AGENT_SECRET, APP_CONFIG_CRD, Component, HOME, ManagedCluster, SYSTEM, Verrazzano,
    },
    supervisor::Supervisor,
    wrapper::{
        AppConfig, Project, Wrapped, WrappedComponent, WrappedConfigMap, WrappedSecret, Wrapper,
    },
};
use crate::setting::BadSetting;

pub(crate) const NAME: &str = "multicluster-agent";

/// Its flags.
#[derive(clap::Args, Clone, Debug)]
#[group(id = "multicluster-agent")]
#[command(about = None, long_about = None, next_help_heading = "multicluster-agent")]
#[non_exhaustive]
pub struct Flags {
    /// How often every copy is checked, and namespaces that no project names are listed afresh
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = flags::period)]
    pub agent_resync: Duration,
    /// The time between heartbeats
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::period)]
    pub agent_heartbeat: Duration,
}

impl Default for Flags {
    fn default() -> Self {
        watchkeep::flags::defaults()
    }
}

/// The rights that it needs on the admin cluster. No wiring shows them, as it connects only once it has read its Secret.
///
/// A rule that names no namespace must hold in each namespace of a project, and not in the whole cluster.
pub fn admin_rules() -> Vec<Rule> {
    fn source<T: Wrapped>() -> [Rule; 2] {
        [Rule::on::<Wrapper<T>>(&[Get, List, Watch]), Rule::on_status::<Wrapper<T>>(&[Update])]
    }
    let record = [Rule::on::<ManagedCluster>(&[Get]), Rule::on_status::<ManagedCluster>(&[Update])];
    let at_home = source::<Project>().into_iter().chain(record);
    let in_each = [
        source::<WrappedSecret>(),
        source::<WrappedConfigMap>(),
        source::<WrappedComponent>(),
        source::<AppConfig>(),
        [Rule::on::<Component>(&[List, Watch]), Rule::on::<Secret>(&[List, Watch])],
    ];
    at_home.map(|rule| rule.in_namespace(HOME)).chain(in_each.into_iter().flatten()).collect()
}

/// The informers of the copies start with a session, so the wiring does not show their `list` and `watch`.
fn copy_rules() -> [Rule; 7] {
    let verbs = &[Get, List, Watch, Create, Update, Delete];
    [
        Rule::on::<Wrapper<Project>>(verbs),
        Rule::on::<Wrapper<WrappedSecret>>(verbs),
        Rule::on::<Wrapper<WrappedConfigMap>>(verbs),
        Rule::on::<Wrapper<WrappedComponent>>(verbs),
        Rule::on::<Wrapper<AppConfig>>(verbs),
        Rule::on::<Component>(verbs),
        Rule::on::<Secret>(verbs),
    ]
}

fn queue<Q: QueueKey>(suffix: &str, first_retry: Duration) -> Controller<Q> {
    Controller::keyed(&format!("{NAME}{suffix}"))
        .retry(Retry::Forever)
        .backoff(first_retry, Duration::from_secs(60))
        .does_not_need([Rule::on::<Event>(&[Create, Patch])])
}

pub(crate) fn add(manager: &mut Manager, flags: &Flags) -> Result<(), BadSetting> {
    let (local, home) = (manager.cluster().clone(), Key::named(HOME));
    let informers = local.informers();
    let agent_secret =
        informers.of().matching(Query::all().namespace(SYSTEM).name(AGENT_SECRET)).start();
    let crds = informers.of::<PartialObjectMeta<CustomResourceDefinition>>();
    let app_config_crd = crds.matching(Query::all().name(APP_CONFIG_CRD)).start();
    let namespaces = Namespaces(manager.informer());
    let (sessions, link) = watch::channel(Err(Unusable("it has not been read yet".into())));
    let link = Link(link);
    let heartbeat = Heartbeat::new(link.clone(), manager.registry())
        .map_err(|error| BadSetting::new(NAME, error))?;

    // Writes to the admin cluster are in less of a hurry than those that an application waits for.
    let (soon, later) = (Duration::from_millis(50), Duration::from_secs(1));
    let copies = queue("", soon)
        .workers(8)
        .reads(&agent_secret)
        .reads(&namespaces.0)
        .reads(&caches::local_secrets(&local))
        .needs(copy_rules());
    let reports = queue("-status", later).workers(4);
    let beats = queue("-heartbeat", later).every(flags.agent_heartbeat, home.clone()).needs([
        Rule::on::<Ingress>(&[Get]).in_namespace(SYSTEM),
        Rule::on::<Verrazzano>(&[List]),
        Rule::get_url("/version"),
    ]);
    let founder = queue("-namespace", soon)
        .watches(&namespaces.0, move |event| Some(event.key()).filter(|key| *key == home))
        .needs([Rule::on::<Namespace>(&[Create])]);

    let supervisor = Supervisor {
        local: local.clone(),
        namespaces: namespaces.clone(),
        sessions,
        copies: copies.feed(),
        reports: reports.feed(),
        on_connect: [beats.feed(), founder.feed()],
        resync: flags.agent_resync,
    };
    let terms = credentials::terms(agent_secret, app_config_crd).unpartitioned();
    manager.for_each(NAME, terms, |terms, scope| supervisor.set_up(terms, scope));
    let copier = Copier { link: link.clone(), feed: copies.feed() };
    manager.add(copies.sync_with(copier));
    manager.add(reports.sync_with(Reporter { link: link.clone() }));
    manager.add(beats.sync_with(heartbeat));
    manager
        .add(founder.sync(async move |_, cx| link.with(|_| ensure_home(&namespaces, &cx)).await));
    Ok(())
}

async fn ensure_home(namespaces: &Namespaces, cx: &Cx) -> Result<Next> {
    if namespaces.has_home() {
        return Ok(Next::Done);
    }
    let mut home = Namespace::default();
    home.metadata.name = Some(HOME.into());
    cx.create(&home).await?;
    Ok(Next::Done)
}
