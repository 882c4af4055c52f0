//! A small operator with a switch for each of 20 bugs that real operators have.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json};
use watchkeep::{
    Controller, Informer, Key, Manager, Next, ObjectCx, Result,
    manifests::{Rule, Verb},
    status::{Health, Status},
};

/// A ConfigMap that all Apps of a namespace share. It maps hosts to Apps.
pub const ROUTES: &str = "routes";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    /// New settings are merged into the stored ones, so none is ever removed.
    RemovedKeyStays,
    /// The Service stays when the port is removed.
    NoPrune,
    /// The settings are created, and never updated.
    CreateOnlyChild,
    /// The budget has no owner reference.
    MissingOwner,
    /// A change to the Service triggers no sync.
    NoWatchOnChild,
    /// Each sync makes a new password.
    PasswordRegenerated,
    /// The Pod template holds the time at which the operator started.
    StartTimeInTemplate,
    /// The Deployment's selector holds the App's UID.
    UidInSelector,
    /// The App is Ready as soon as its Deployment is applied.
    ReadyBeforeRollout,
    /// It counts available replicas, and ignores the Deployment's `observedGeneration`.
    ReadyFromOldRollout,
    /// The clean-up fails for an App that has no Service.
    FinalizerNeverGoes,
    /// The role does not allow deleting a budget.
    MissingRight,
    /// It unwraps `budget.minAvailable`.
    UnwrapOnOptional,
    /// Zero replicas count as unset, as with Go's `omitempty`.
    ScaleToZeroIgnored,
    /// A new name for the ServiceAccount leaves the old one.
    RenameLeavesOldChild,
    /// The Deployment's selector holds the tier, which can change.
    MutableFieldInSelector,
    /// An App that is Ready at its generation is not looked at again.
    SkipsSeenGeneration,
    /// Only the route of the current host is ever removed.
    OldEntryInSharedObject,
    /// `status.url` stays when the host is removed.
    StaleStatusField,
    /// Only the status remembers that a password was made, and a restore drops the status.
    StateInStatus,
}

pub const BUGS: [Bug; 20] = {
    use Bug::*;
    [
        RemovedKeyStays,
        NoPrune,
        CreateOnlyChild,
        MissingOwner,
        NoWatchOnChild,
        PasswordRegenerated,
        StartTimeInTemplate,
        UidInSelector,
        ReadyBeforeRollout,
        ReadyFromOldRollout,
        FinalizerNeverGoes,
        MissingRight,
        UnwrapOnOptional,
        ScaleToZeroIgnored,
        RenameLeavesOldChild,
        MutableFieldInSelector,
        SkipsSeenGeneration,
        OldEntryInSharedObject,
        StaleStatusField,
        StateInStatus,
    ]
};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "sweep.example.com", version = "v1", kind = "App")]
#[kube(namespaced, status = "AppStatus")]
#[serde(rename_all = "camelCase")]
pub struct AppSpec {
    image: String,
    replicas: u16,
    #[schemars(range(min = 1))]
    port: Option<u16>,
    host: Option<String>,
    #[serde(default)]
    settings: BTreeMap<String, String>,
    #[serde(default)]
    arguments: Vec<String>,
    #[serde(default)]
    tier: Tier,
    #[serde(default)]
    authentication: bool,
    service_account: Option<String>,
    budget: Option<Budget>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
enum Tier {
    #[default]
    Standard,
    Premium,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Budget {
    min_available: Option<u16>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppStatus {
    #[serde(flatten)]
    status: Status,
    url: Option<String>,
    has_password: Option<bool>,
}

/// It leaves most optional fields out, so the sweep must find them in the schema.
pub fn sample() -> Value {
    json!({
        "apiVersion": "sweep.example.com/v1", "kind": "App", "metadata": {"name": "shop"},
        "spec": {"image": "shop:1.0", "replicas": 2, "port": 80},
    })
}

struct Operator {
    bug: Option<Bug>,
    started: String,
    maps: Informer<ConfigMap>,
    secrets: Informer<Secret>,
    services: Informer<Service>,
    accounts: Informer<ServiceAccount>,
    budgets: Informer<PodDisruptionBudget>,
}

pub fn operator(mut manager: Manager, bug: Option<Bug>) -> Manager {
    manager.add_crd(App::crd());
    let it = Arc::new(Operator {
        bug,
        started: jiff::Timestamp::now().to_string(),
        maps: manager.informer(),
        secrets: manager.children(),
        services: manager.children(),
        accounts: manager.children(),
        budgets: manager.informer(),
    });
    let mut controller = Controller::named("app")
        .reconciles(&manager.informer::<App>())
        .owns(&manager.children::<Deployment>())
        .owns(&it.maps)
        .owns(&it.secrets)
        .owns(&it.accounts)
        .owns(&it.budgets)
        .needs([Rule::on::<ConfigMap>(&[Verb::Update])]);
    controller = match it.has(Bug::NoWatchOnChild) {
        true => controller.reads(&it.services).needs([Rule::on::<Service>(&[
            Verb::Get,
            Verb::Create,
            Verb::Patch,
            Verb::Delete,
        ])]),
        false => controller.owns(&it.services),
    };
    if it.has(Bug::MissingRight) {
        controller = controller.does_not_need([Rule::on::<PodDisruptionBudget>(&[Verb::Delete])]);
    }
    let cleaner = it.clone();
    let controller = controller
        .finalizer("sweep.example.com/routes", async move |app, cx| {
            cleaner.clean_up(&app, &cx).await
        })
        .sync_object(async move |app, cx| it.sync(&app, &cx).await);
    manager.add(controller);
    manager
}

fn child<K: DeserializeOwned>(app: &App, mut fields: Value) -> Result<K> {
    fields["metadata"] = json!({"namespace": app.namespace(), "name": app.name_any()});
    Ok(from_value(fields)?)
}

impl Operator {
    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    async fn sync(&self, app: &App, cx: &ObjectCx<App>) -> Result<Next> {
        let is_done = app.status.as_ref().is_some_and(|AppStatus { status, .. }| {
            status.observed_generation == app.metadata.generation
                && status.conditions.is_true("Ready")
        });
        if is_done && self.has(Bug::SkipsSeenGeneration) {
            return Ok(Next::Done);
        }
        self.settings(app, cx).await?;
        self.password(app, cx).await?;
        self.account(app, cx).await?;
        self.deployment(app, cx).await?;
        self.service(app, cx).await?;
        self.budget(app, cx).await?;
        self.route(app, app.spec.host.as_ref(), cx).await?;
        let url = app.spec.host.as_ref().map(|host| format!("https://{host}"));
        if url.is_some() || !self.has(Bug::StaleStatusField) {
            cx.edit_status(|status| status.url = url);
        }
        Ok(Next::Done)
    }

    async fn clean_up(&self, app: &App, cx: &ObjectCx<App>) -> Result<()> {
        if self.has(Bug::FinalizerNeverGoes) {
            cx.get::<Service>(&Key::of(app)).await?.ok_or("cannot drain: there is no Service")?;
        }
        self.route(app, None, cx).await
    }

    async fn settings(&self, app: &App, cx: &ObjectCx<App>) -> Result<()> {
        let mut data = BTreeMap::new();
        if self.has(Bug::RemovedKeyStays) {
            data.extend(
                self.maps
                    .get(&Key::of(app))?
                    .and_then(|old| old.data.clone())
                    .into_iter()
                    .flatten(),
            );
        }
        data.extend(app.spec.settings.clone());
        let map: ConfigMap = child(app, json!({"data": data}))?;
        match self.has(Bug::CreateOnlyChild) {
            true => cx.children_of(app).create_if_absent(&map).await.map(drop),
            false => cx.children_of(app).apply(&map).await.map(drop),
        }
    }

    async fn password(&self, app: &App, cx: &ObjectCx<App>) -> Result<()> {
        let children = cx.children_of(app);
        if app.spec.authentication {
            let password = uuid::Uuid::new_v4().to_string();
            let secret: Secret = child(app, json!({"stringData": {"password": password}}))?;
            let is_first = app.status.as_ref().and_then(|status| status.has_password).is_none();
            if self.has(Bug::PasswordRegenerated) || (self.has(Bug::StateInStatus) && is_first) {
                children.apply(&secret).await?;
            } else {
                children.create_if_absent(&secret).await?;
            }
        }
        cx.edit_status(|status| status.has_password = app.spec.authentication.then_some(true));
        children.prune(&self.secrets).await
    }

    async fn account(&self, app: &App, cx: &ObjectCx<App>) -> Result<()> {
        let children = cx.children_of(app);
        if let Some(name) = &app.spec.service_account {
            children
                .apply(&from_value::<ServiceAccount>(json!({"metadata": {"name": name}}))?)
                .await?;
            if self.has(Bug::RenameLeavesOldChild) {
                return Ok(());
            }
        }
        children.prune(&self.accounts).await
    }

    async fn deployment(&self, app: &App, cx: &ObjectCx<App>) -> Result<()> {
        let spec = &app.spec;
        let labels = json!({"app": app.name_any(), "tier": spec.tier, "uid": app.uid()});
        let selector = match self.bug {
            Some(Bug::UidInSelector) => json!({"uid": app.uid()}),
            Some(Bug::MutableFieldInSelector) => json!({"app": app.name_any(), "tier": spec.tier}),
            _ => json!({"app": app.name_any()}),
        };
        let mut pod = json!({
            "metadata": {"labels": labels},
            "spec": {
                "serviceAccountName": spec.service_account.as_deref().unwrap_or("default"),
                "containers": [{"name": "app", "image": spec.image, "args": spec.arguments}],
            },
        });
        if self.has(Bug::StartTimeInTemplate) {
            pod["metadata"]["annotations"] = json!({"deployed-at": self.started});
        }
        let is_unset = spec.replicas == 0 && self.has(Bug::ScaleToZeroIgnored);
        let fields = json!({"spec": {
            "replicas": (!is_unset).then_some(spec.replicas),
            "selector": {"matchLabels": selector},
            "template": pod,
        }});
        let stored = cx.children_of(app).apply(&child::<Deployment>(app, fields)?).await?;
        let available = stored.status.as_ref().and_then(|status| status.available_replicas);
        if self.has(Bug::ReadyBeforeRollout)
            || (self.has(Bug::ReadyFromOldRollout) && available >= Some(spec.replicas.into()))
        {
            cx.set_health(&stored, Health::Current);
        }
        Ok(())
    }

    async fn service(&self, app: &App, cx: &ObjectCx<App>) -> Result<()> {
        let children = cx.children_of(app);
        if let Some(port) = app.spec.port {
            let ports = json!([{"name": "web", "port": port}]);
            let spec = json!({"selector": {"app": app.name_any()}, "ports": ports});
            children.apply(&child::<Service>(app, json!({"spec": spec}))?).await?;
        }
        if self.has(Bug::NoPrune) { Ok(()) } else { children.prune(&self.services).await }
    }

    async fn budget(&self, app: &App, cx: &ObjectCx<App>) -> Result<()> {
        let children = cx.children_of(app);
        if let Some(Budget { min_available }) = app.spec.budget {
            let least = match self.has(Bug::UnwrapOnOptional) {
                true => min_available.unwrap(),
                false => min_available.unwrap_or(1),
            };
            let selector = json!({"matchLabels": {"app": app.name_any()}});
            let spec = json!({"minAvailable": least, "selector": selector});
            let budget: PodDisruptionBudget = child(app, json!({"spec": spec}))?;
            match self.has(Bug::MissingOwner) {
                true => cx.apply_if_changed(&budget).await?,
                false => children.apply(&budget).await?,
            };
        } else if self.has(Bug::MissingOwner)
            && let Some(budget) = self.budgets.get(&Key::of(app))?
        {
            cx.delete(&budget).await?;
        }
        children.prune(&self.budgets).await
    }

    async fn route(&self, app: &App, host: Option<&String>, cx: &ObjectCx<App>) -> Result<()> {
        let Some(routes) = cx.track(&self.maps, &Key::of(app).sibling(ROUTES))? else {
            return Ok(());
        };
        cx.update(&routes, |routes| {
            let entries = routes.data.get_or_insert_default();
            match self.has(Bug::OldEntryInSharedObject) {
                true => entries.retain(|old, _| Some(old) != app.spec.host.as_ref()),
                false => entries.retain(|_, owner| *owner != app.name_any()),
            }
            entries.extend(host.map(|host| (host.clone(), app.name_any())));
            routes.data.take_if(|entries| entries.is_empty());
        })
        .await?;
        Ok(())
    }
}
