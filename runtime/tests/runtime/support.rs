//! A namespace behind a proxy, managers to run on it, and ways to see what their syncs did.

use std::{convert::Infallible, fmt::Debug, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    CustomResource, Resource,
    client::Body,
    core::{ApiResource, GroupVersionKind},
};
use parking_lot::Mutex;
use prometheus::{Registry, TextEncoder};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    sync::{OnceCell, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use watchkeep::{
    Addresses, Controller, Cx, Informer, Key, Manager, Next, Query, RunError, Runnable, Settings,
    conditions::Conditions, informer::Object,
};
use watchkeep_testkit::{
    Access, Check, ControlPlane, DEADLINE, HttpProxy, Kind, Match, Metrics, Pool, Reply,
    consistently, ensure, ensure_eq, eventually, http_get,
};

pub static POOL: Pool = Pool::new();
pub const CONFIG_MAP: Kind = ("v1", "ConfigMap");
pub const CRD: Kind = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
pub const DEPLOYMENT: Kind = ("apps/v1", "Deployment");
pub const SERVICE: Kind = ("v1", "Service");
pub const GADGET: Kind = ("tests.example.com/v1", "Gadget");
/// Long enough for a sync or a write that should not happen to show itself.
pub const A_WHILE: Duration = Duration::from_millis(400);

/// A partial view of a kind whose CRD stores anything.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize)]
#[kube(group = "tests.example.com", version = "v1", kind = "Gadget", namespaced)]
#[kube(status = "GadgetStatus", schema = "disabled")]
#[serde(default)]
pub struct GadgetSpec {
    pub size: u32,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Part {
    pub name: String,
    pub count: u32,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct GadgetStatus {
    pub conditions: Conditions,
}

/// Installs a CRD with a status subresource that stores any fields.
pub async fn install(plane: &ControlPlane, resource: &ApiResource, scope: &str) -> Check {
    let ApiResource { group, kind, plural, .. } = resource;
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [{
            "name": "v1", "served": true, "storage": true,
            "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema},
        }]},
    });
    Ok(plane.install_crds(crd.to_string().as_str()).await?)
}

pub fn kind_of(resource: &ApiResource) -> Kind<'_> {
    (&resource.api_version, &resource.kind)
}

/// All endpoints on free loopback ports, and short waits after failed lists.
pub fn settings() -> Settings {
    let mut settings = Settings::default();
    let any = "127.0.0.1:0".parse().unwrap();
    settings.metrics_bind_address = any;
    settings.health_probe_bind_address = any;
    settings.debug_bind_address = any;
    settings.watch_max_delay = Duration::from_millis(200);
    settings
}

pub async fn manager_on(access: Access, settings: Settings) -> Check<Manager> {
    Ok(Manager::builder(settings).config(access.config()).build().await?)
}

/// A manager for the paused clock. It has no endpoints, and its client never answers.
pub async fn offline(mut settings: Settings) -> Manager {
    let off = watchkeep::flags::Address::Off;
    settings.metrics_bind_address = off;
    settings.health_probe_bind_address = off;
    settings.debug_bind_address = off;
    let never = |_| std::future::pending::<Result<http::Response<Body>, Infallible>>();
    let client = kube::Client::new(tower::service_fn(never), "default");
    Manager::builder(settings).client(client).build().await.unwrap()
}

/// Runs kubectl as the administrator, in a folder with these files. Returns what it prints.
pub fn kubectl(plane: &ControlPlane, arguments: &str, files: &[(&str, &str)]) -> Check<String> {
    let folder = tempfile::tempdir()?;
    files.iter().try_for_each(|(name, text)| std::fs::write(folder.path().join(name), text))?;
    let output = std::process::Command::new(plane.binaries().path("kubectl")?)
        .env_clear()
        .env("HOME", folder.path())
        .env("KUBECONFIG", plane.access().kubeconfig_file()?)
        .current_dir(folder.path())
        .args(arguments.split(' '))
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// One test's namespace on the shared control plane, and a proxy for the code under test.
pub struct World {
    pub plane: ControlPlane,
    pub namespace: String,
    pub proxy: HttpProxy,
}

impl World {
    pub async fn new() -> Check<Self> {
        static GADGETS: OnceCell<()> = OnceCell::const_new();
        let plane = POOL.shared().await?;
        let gadgets = ApiResource::erase::<Gadget>(&());
        GADGETS.get_or_try_init(|| install(&plane, &gadgets, "Namespaced")).await?;
        Self::on(plane).await
    }

    pub async fn on(plane: ControlPlane) -> Check<Self> {
        let (namespace, proxy) = (plane.fresh_namespace().await?, HttpProxy::start(&plane).await?);
        Ok(Self { plane, namespace, proxy })
    }

    /// For a test that tells a list's requests from a watch's. A streaming list is both.
    pub fn plain(self) -> Self {
        Self { proxy: self.proxy.plain(), ..self }
    }

    pub fn access(&self) -> Access {
        self.plane.access().via(&self.proxy)
    }

    pub async fn manager(&self) -> Check<Manager> {
        manager_on(self.access(), settings()).await
    }

    pub fn here(&self) -> Query {
        Query::all().namespace(&self.namespace)
    }

    pub fn informer<K: Object<DynamicType = ()>>(&self, manager: &Manager) -> Informer<K> {
        manager.informers().of().matching(self.here()).start()
    }

    /// A kind that no other test uses. It is not installed yet.
    pub fn own_kind(&self) -> ApiResource {
        let group = format!("{}.example.com", self.namespace);
        ApiResource::from_gvk(&GroupVersionKind::gvk(&group, "v1", "Widget"))
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    /// `fields` with a type, a name and this namespace.
    pub fn manifest(&self, kind: Kind, name: &str, mut fields: Value) -> Value {
        (fields["apiVersion"], fields["kind"]) = (json!(kind.0), json!(kind.1));
        fields["metadata"]["namespace"] = json!(self.namespace);
        fields["metadata"]["name"] = json!(name);
        fields
    }

    /// An object that is not stored yet.
    pub fn draft<K>(&self, name: &str, fields: Value) -> K
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let manifest = self.manifest((&K::api_version(&()), &K::kind(&())), name, fields);
        serde_json::from_value(manifest).unwrap()
    }

    pub async fn create(&self, kind: Kind<'_>, name: &str, fields: Value) -> Check<Value> {
        Ok(self.plane.create(&self.manifest(kind, name, fields)).await?)
    }

    pub async fn create_as<K>(&self, name: &str, fields: Value) -> Check<K>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let stored = self.create((&K::api_version(&()), &K::kind(&())), name, fields).await?;
        Ok(serde_json::from_value(stored)?)
    }

    pub async fn map(&self, name: &str) -> Check<ConfigMap> {
        self.create_as(name, json!({})).await
    }

    pub async fn get(&self, kind: Kind<'_>, name: &str) -> Check<Value> {
        Ok(self.plane.get(kind, &self.key(name).to_string()).await?.ok_or("it is absent")?)
    }

    pub async fn list(&self, kind: Kind<'_>) -> Check<Vec<Value>> {
        Ok(self.plane.list(kind, Some(&self.namespace)).await?)
    }

    pub async fn patch(&self, kind: Kind<'_>, name: &str, patch: Value) -> Check<Value> {
        Ok(self.plane.patch(kind, &self.key(name).to_string(), &patch).await?)
    }

    /// Changes an annotation, and nothing else.
    pub async fn touch(&self, kind: Kind<'_>, name: &str) -> Check<Value> {
        let annotations = json!({"touched": fastrand::u64(..).to_string()});
        self.patch(kind, name, json!({"metadata": {"annotations": annotations}})).await
    }

    pub async fn delete(&self, kind: Kind<'_>, name: &str) -> Check {
        ensure!(self.plane.delete(kind, &self.key(name).to_string()).await?);
        Ok(())
    }

    /// How many writes the proxy has seen.
    pub fn writes(&self) -> usize {
        self.proxy.seen(Match::any().writes()).len()
    }

    /// A context to use from the test itself, and the manager behind it.
    pub async fn context(&self) -> Check<(Cx, Running)> {
        Ok(context_of(self.manager().await?).await)
    }
}

/// The context of a sync that has ended.
pub async fn context_of(manager: Manager) -> (Cx, Running) {
    lend(manager, "test", Duration::ZERO).await
}

/// The context of a sync that goes on, as a prune needs.
pub async fn running_context_of(manager: Manager, controller: &str) -> (Cx, Running) {
    lend(manager, controller, Duration::MAX).await
}

async fn lend(mut manager: Manager, controller: &str, sync_lasts: Duration) -> (Cx, Running) {
    let lent = Tally::new();
    let lender = lent.clone();
    manager.add(Controller::keyed(controller).at_start(0).sync(async move |_, cx| {
        lender.push(cx);
        if !sync_lasts.is_zero() {
            tokio::time::sleep(sync_lasts).await;
        }
        Ok(Next::Done)
    }));
    let running = Running::start(manager);
    (lent.reaches(1).await.remove(0), running)
}

/// A manager at work. Dropping this cancels it.
pub struct Running {
    addresses: Addresses,
    registry: Registry,
    stop: Option<oneshot::Sender<()>>,
    task: AbortOnDropHandle<Result<(), RunError>>,
}

impl Running {
    pub fn start(manager: Manager) -> Self {
        let (addresses, registry) = (manager.addresses(), manager.registry().clone());
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(manager.run_until(async { stopped.await.unwrap_or(()) }));
        Self { addresses, registry, stop: Some(stop), task: AbortOnDropHandle::new(task) }
    }

    pub fn with(mut manager: Manager, controller: Runnable) -> Self {
        manager.add(controller);
        Self::start(manager)
    }

    pub fn begin_to_stop(&mut self) {
        self.stop = None;
    }

    pub async fn stop(mut self) -> Check {
        self.begin_to_stop();
        Ok(timeout(DEADLINE, self.task).await???)
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::parse(&TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap())
            .unwrap()
    }

    /// The sum of a metric's series.
    pub fn total(&self, metric: &str) -> f64 {
        self.metrics().sum(metric, &[])
    }

    pub async fn page(&self, path: &str) -> Check<Reply> {
        let address = match path {
            "/metrics" => self.addresses.metrics,
            "/healthz" | "/readyz" => self.addresses.probes,
            _ => self.addresses.debug,
        };
        Ok(http_get(address.ok_or("that endpoint is off")?, path).await?)
    }

    pub async fn json(&self, path: &str) -> Check<Value> {
        Ok(serde_json::from_str(&self.page(path).await?.body)?)
    }

    pub async fn ready(&self) {
        eventually("the manager is ready", async || {
            let Reply { code, body, .. } = self.page("/readyz").await?;
            ensure!(code == 200, "{body}");
            Ok(())
        })
        .await;
    }

    /// Waits until `/readyz` fails with all of these words.
    pub async fn unready(&self, words: &[&str]) {
        eventually("the manager says why it is not ready", async || {
            let Reply { code, body, .. } = self.page("/readyz").await?;
            ensure!(code == 503 && words.iter().all(|word| body.contains(word)), "{code}: {body}");
            Ok(())
        })
        .await;
    }
}

/// What syncs and hooks have noted, in order. Clones share it.
#[derive(Clone)]
pub struct Tally<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone + Debug> Tally<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// Returns how many entries there now are.
    pub fn push(&self, entry: T) -> usize {
        let mut entries = self.0.lock();
        entries.push(entry);
        entries.len()
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().clone()
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub async fn reaches(&self, count: usize) -> Vec<T> {
        eventually(&format!("there are {count} entries"), async || {
            ensure!(
                self.len() >= count,
                "there are {}, ending in {:?}",
                self.len(),
                self.all().last()
            );
            Ok(self.all())
        })
        .await
    }

    pub async fn stays_at(&self, count: usize) {
        consistently(A_WHILE, "nothing more happens", async || {
            ensure!(self.len() == count, "{:?}", self.all());
            Ok(())
        })
        .await;
    }
}

impl Tally<String> {
    /// A sync that only notes its key's name.
    pub fn sync<P>(&self, controller: Controller<Key, P>) -> Runnable {
        let names = self.clone();
        controller.sync(async move |key, _| {
            names.push(key.name().to_owned());
            Ok(Next::Done)
        })
    }

    /// Waits until exactly these names, sorted, have been noted once or more, and then forgets them.
    pub async fn expect(&self, names: &[&str]) {
        eventually("the expected keys are synced", async || {
            let mut synced = self.all();
            synced.sort();
            synced.dedup();
            ensure_eq!(synced, names);
            Ok(())
        })
        .await;
        self.0.lock().clear();
    }
}

/// The fields of a Deployment with one container, which has these variables.
pub fn deployment(variables: &[&str]) -> Value {
    let env = Value::from_iter(variables.iter().map(|name| json!({"name": name, "value": "1"})));
    let (labels, container) =
        (json!({"app": "a"}), json!({"name": "main", "image": "a", "env": env}));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    json!({"spec": {"selector": {"matchLabels": labels}, "template": template}})
}

/// The fields that make an object the child of a ConfigMap.
pub fn child_of(owner: &ConfigMap) -> Value {
    json!({"metadata": {"ownerReferences": [owner.controller_owner_ref(&())]}, "spec": {"size": 1}})
}
