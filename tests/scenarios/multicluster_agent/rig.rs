//! An admin cluster and a local one, set up as Verrazzano would leave them.

use std::time::Duration;

use k8s_openapi::{ByteString, api::rbac::v1::PolicyRule};
use serde_json::{Value, json};
use watchkeep_testkit::{
    Check, Identity, Kind, Lease, TcpProxy, consistently, ensure, ensure_eq, eventually,
};

use crate::harness::{Launch, Operator, Outcome, POOL, Stage, crds_of, printed_roles};

pub const AGENT: &str = "multicluster-agent";
pub const HERE: &str = "managed1";
pub const ELSEWHERE: &str = "managed2";
pub const HOME: &str = "verrazzano-mc";
pub const SYSTEM: &str = "verrazzano-system";
pub const AGENT_SECRET: &str = "verrazzano-system/verrazzano-cluster-agent";
pub const MANAGED: &str = "verrazzano-managed";
pub const USERS: &str = "verrazzano.io/mc-app-configs";

const CLUSTERS: &str = "clusters.verrazzano.io/v1alpha1";
pub const PROJECT: Kind = (CLUSTERS, "VerrazzanoProject");
pub const MC_SECRET: Kind = (CLUSTERS, "MultiClusterSecret");
pub const MC_MAP: Kind = (CLUSTERS, "MultiClusterConfigMap");
pub const MC_COMPONENT: Kind = (CLUSTERS, "MultiClusterComponent");
pub const APP: Kind = (CLUSTERS, "MultiClusterApplicationConfiguration");
pub const WRAPPERS: [Kind; 5] = [PROJECT, MC_SECRET, MC_MAP, MC_COMPONENT, APP];
pub const RECORD: Kind = (CLUSTERS, "VerrazzanoManagedCluster");
pub const COMPONENT: Kind = ("core.oam.dev/v1alpha2", "Component");
pub const VERRAZZANO: Kind = ("install.verrazzano.io/v1beta1", "Verrazzano");
pub const INGRESS: Kind = ("networking.k8s.io/v1", "Ingress");
pub const SECRET: Kind = ("v1", "Secret");
pub const NAMESPACE: Kind = ("v1", "Namespace");

/// For [`Rig::resyncing`].
pub const TWO_RESYNCS: Duration = Duration::from_millis(2500);

/// An object with this `namespace/name`, and the top-level fields of `body`.
pub fn object(kind: Kind, key: &str, mut body: Value) -> Value {
    let (namespace, name) = key.split_once('/').expect("the key has a namespace");
    (body["apiVersion"], body["kind"]) = (kind.0.into(), kind.1.into());
    (body["metadata"]["namespace"], body["metadata"]["name"]) = (namespace.into(), name.into());
    body
}

pub fn placement(cluster: &str) -> Value {
    json!({"clusters": [{"name": cluster}]})
}

pub fn bytes(text: &str) -> Value {
    json!(ByteString(text.into()))
}

/// A valid template of a wrapper kind, which differs with `content`.
pub fn template(kind: Kind, content: &str) -> Value {
    match kind {
        PROJECT => json!({"namespaces": [{"metadata": {"name": content}}]}),
        MC_SECRET => json!({"stringData": {"key": content}}),
        MC_MAP => json!({"data": {"key": content}}),
        MC_COMPONENT => json!({"spec": component_spec(content)}),
        _ => json!({"metadata": {"name": content}, "spec": {"components": []}}),
    }
}

fn component_spec(content: &str) -> Value {
    json!({"workload": {"apiVersion": "v1", "kind": "ConfigMap", "data": {"key": content}}})
}

/// A wrapper that is placed here.
pub fn wrapper(kind: Kind, key: &str, content: &str) -> Value {
    let spec = json!({"placement": placement(HERE), "template": template(kind, content)});
    object(kind, key, json!({"spec": spec}))
}

pub fn app(key: &str, secrets: &[&str], components: &[&str]) -> Value {
    let mut app = wrapper(APP, key, "app");
    app["spec"]["secrets"] = json!(secrets);
    app["spec"]["template"]["spec"]["components"] =
        components.iter().map(|name| json!({"componentName": name})).collect();
    app
}

pub fn secret(key: &str, content: &str) -> Value {
    object(SECRET, key, json!({"data": {"key": bytes(content)}}))
}

pub fn component(key: &str, content: &str) -> Value {
    object(COMPONENT, key, json!({"spec": component_spec(content)}))
}

pub fn entry(cluster: &str, state: &str, message: &str) -> Value {
    json!({"name": cluster, "state": state, "message": message, "lastUpdateTime": "2024-01-01T00:00:00Z"})
}

/// Starts with a valid agent Secret, our record, and the project `p`, which names one managed namespace.
pub struct Rig {
    /// The managed namespace.
    pub namespace: String,
    /// The agent's way to the admin cluster.
    pub proxy: TcpProxy,
    /// The agent's account on the admin cluster.
    pub account: Identity,
    rules_in_each: Vec<PolicyRule>,
    pub admin: Lease,
    pub local: Stage,
}

impl Rig {
    pub async fn new() -> Outcome<Self> {
        let admin = async {
            let admin = POOL.lease().await?;
            admin.install_crds(crds_of(AGENT)?).await?;
            admin.ensure_namespace(HOME).await?;
            tokio::try_join!(admin.purge(PROJECT), admin.purge(RECORD))?;
            anyhow::Ok(admin)
        };
        let (admin, local) =
            tokio::try_join!(admin, Stage::new(AGENT, &[PROJECT, VERRAZZANO, INGRESS]))?;
        let (account, mut rules_in_each) = (admin.identity([]).await?, Vec::new());
        for (namespace, mut rules) in printed_roles(&[AGENT, "--admin"])? {
            for rule in &mut rules {
                if rule.resources.iter().flatten().any(|name| name == "verrazzanomanagedclusters") {
                    rule.resource_names = Some(vec![HERE.into(), ELSEWHERE.into()]);
                }
            }
            match namespace {
                Some(namespace) => account.grant(&namespace, rules).await?,
                None => rules_in_each = rules,
            }
        }
        let proxy = TcpProxy::start(admin.addr()).await?;
        let mut rig =
            Self { namespace: String::new(), proxy, account, rules_in_each, admin, local };
        for left in rig.local.plane.list(NAMESPACE, None).await? {
            if left["metadata"]["labels"][MANAGED].is_string() {
                rig.manage(left["metadata"]["name"].as_str().unwrap_or_default(), false).await?;
            }
        }
        rig.namespace = rig.add_namespace().await?;
        rig.manage(&rig.namespace, true).await?;
        rig.admin.create(&wrapper(PROJECT, &rig.key(PROJECT, "p"), &rig.namespace)).await?;
        rig.register(HERE).await?;
        rig.connect_as(HERE).await?;
        Ok(rig)
    }

    /// Gives the admin cluster a VerrazzanoManagedCluster of this name.
    pub async fn register(&self, cluster: &str) -> Outcome {
        let record = object(RECORD, &self.key(RECORD, cluster), json!({"spec": {}}));
        Ok(self.admin.create(&record).await.map(drop)?)
    }

    /// A namespace on both clusters, in which the agent has its rights. It is not managed yet.
    pub async fn add_namespace(&self) -> Outcome<String> {
        let namespace = self.admin.fresh_namespace().await?;
        self.local.plane.ensure_namespace(&namespace).await?;
        self.bind(&namespace, true).await?;
        Ok(namespace)
    }

    /// Gives or takes the agent's rights in a namespace of the admin cluster.
    pub async fn bind(&self, namespace: &str, bound: bool) -> Outcome {
        let rules = self.rules_in_each.iter().filter(|_| bound).cloned();
        Ok(self.account.set_rules(namespace, rules).await?)
    }

    pub async fn manage(&self, namespace: &str, managed: bool) -> Outcome {
        let patch = json!({"metadata": {"labels": {MANAGED: managed.then_some("true")}}});
        Ok(self.local.plane.patch(NAMESPACE, namespace, &patch).await.map(drop)?)
    }

    pub fn kubeconfig(&self) -> String {
        self.account.via(&self.proxy).kubeconfig()
    }

    pub async fn connect_as(&self, cluster: &str) -> Outcome {
        self.set_agent_secret(Some(&self.kubeconfig()), Some(cluster)).await
    }

    pub async fn set_agent_secret(&self, kubeconfig: Option<&str>, name: Option<&str>) -> Outcome {
        let data = [("admin-kubeconfig", kubeconfig), ("managed-cluster-name", name)];
        let data = Value::from_iter(data.into_iter().filter_map(|(k, v)| Some((k, bytes(v?)))));
        let secret = object(SECRET, AGENT_SECRET, json!({"data": data}));
        Ok(self.local.plane.apply(&secret).await.map(drop)?)
    }

    /// The key of an object of this kind in its usual namespace.
    pub fn key(&self, kind: Kind, name: &str) -> String {
        format!("{}/{name}", if [PROJECT, RECORD].contains(&kind) { HOME } else { &self.namespace })
    }

    /// With no resync to speak of, so that whatever happens is driven by watches.
    pub fn launch(&self) -> Launch {
        let flags = ["--agent-resync=1h", "--agent-heartbeat=500ms", "--failure-max-delay=1s"];
        self.local.launch().args(flags)
    }

    pub async fn start(&self) -> Outcome<Operator> {
        self.launch().start().await
    }

    pub async fn resyncing(&self) -> Outcome<Operator> {
        self.launch().args(["--agent-resync=1s"]).start().await
    }

    /// Creates a wrapper on the admin cluster that is placed here.
    pub async fn place(&self, kind: Kind<'_>, name: &str) -> Outcome<Value> {
        Ok(self.admin.create(&wrapper(kind, &self.key(kind, name), "one")).await?)
    }

    /// Creates the Secret `s`, the Component `c` and the app config `a`, which names both.
    pub async fn place_application(&self) -> Outcome<[(Kind<'static>, &'static str); 3]> {
        self.admin.create(&secret(&self.key(SECRET, "s"), "one")).await?;
        self.admin.create(&component(&self.key(COMPONENT, "c"), "one")).await?;
        self.admin.create(&app(&self.key(APP, "a"), &["s"], &["c"])).await?;
        Ok([(SECRET, "s"), (COMPONENT, "c"), (APP, "a")])
    }

    pub async fn edit(&self, kind: Kind<'_>, name: &str, patch: Value) -> Outcome<Value> {
        Ok(self.admin.patch(kind, &self.key(kind, name), &patch).await?)
    }

    pub async fn remove(&self, kind: Kind<'_>, name: &str) -> Outcome {
        Ok(self.admin.delete(kind, &self.key(kind, name)).await.map(drop)?)
    }

    pub async fn edit_copy(&self, kind: Kind<'_>, name: &str, patch: Value) -> Outcome<Value> {
        Ok(self.local.plane.patch(kind, &self.key(kind, name), &patch).await?)
    }

    /// Gives a copy this entry in `status.clusters`, as a local controller would.
    pub async fn report(&self, kind: Kind<'_>, name: &str, entry: &Value) -> Outcome {
        let patch = json!({"status": {"clusters": [entry]}});
        Ok(self.local.plane.patch_status(kind, &self.key(kind, name), &patch).await.map(drop)?)
    }

    pub async fn copy(&self, kind: Kind<'_>, name: &str) -> Check<Value> {
        let copy = self.local.plane.get(kind, &self.key(kind, name)).await?;
        Ok(copy.ok_or(format!("there is no local {} {name}", kind.1))?)
    }

    pub async fn source(&self, kind: Kind<'_>, name: &str) -> Check<Value> {
        Ok(self.admin.get(kind, &self.key(kind, name)).await?.ok_or("there is no source")?)
    }

    /// Waits for a copy, and returns it.
    pub async fn copied(&self, kind: Kind<'_>, name: &str) -> Value {
        eventually("it is copied", async || self.copy(kind, name).await).await
    }

    pub async fn all_copied(&self, objects: &[(Kind<'_>, &str)]) {
        for &(kind, name) in objects {
            self.copied(kind, name).await;
        }
    }

    /// Waits until a copy has this value at this JSON pointer, and returns it.
    pub async fn copy_has(&self, kind: Kind<'_>, name: &str, pointer: &str, value: Value) -> Value {
        eventually(&format!("{} {name} has the right {pointer}", kind.1), async || {
            let copy = self.copy(kind, name).await?;
            ensure_eq!(copy.pointer(pointer), Some(&value));
            Ok(copy)
        })
        .await
    }

    pub async fn has_no_copy(&self, kind: Kind<'_>, name: &str) -> Check {
        let copy = self.local.plane.get(kind, &self.key(kind, name)).await?;
        ensure!(copy.is_none(), "there is a local {} {name}", kind.1);
        Ok(())
    }

    pub async fn gone(&self, objects: &[(Kind<'_>, &str)]) {
        for &(kind, name) in objects {
            eventually("the copy goes", async || self.has_no_copy(kind, name).await).await;
        }
    }

    /// Fails unless these local objects exist, and stay as they are for two resyncs.
    pub async fn stay(&self, objects: &[(Kind<'_>, &str)]) {
        let mut first = Vec::new();
        consistently(TWO_RESYNCS, "the local objects stay", async || {
            for (at, &(kind, name)) in objects.iter().enumerate() {
                let now = self.copy(kind, name).await?;
                match first.get(at) {
                    Some(first) => ensure_eq!(now, *first),
                    None => first.push(now),
                }
            }
            Ok(())
        })
        .await;
    }

    /// Waits for a heartbeat later than the one stored, and returns the status that it leaves.
    pub async fn next_beat(&self) -> Value {
        let mut before = None;
        eventually("the heartbeat advances", async || {
            let status = self.source(RECORD, HERE).await?["status"].take();
            let time = status["lastAgentConnectTime"].as_str().unwrap_or_default().to_owned();
            ensure!(time > *before.get_or_insert(time.clone()));
            Ok(status)
        })
        .await
    }

    /// The writes sent to either cluster, heartbeats aside.
    pub async fn writes(&self) -> Outcome<Vec<watchkeep_testkit::Request>> {
        let mut writes =
            [self.local.identity.writes().await?, self.account.writes().await?].concat();
        writes.retain(|write| write.resource != "verrazzanomanagedclusters");
        Ok(writes)
    }

    pub async fn assert_only_heartbeats_for(&self, duration: Duration) -> Outcome {
        self.local.identity.clear_requests()?;
        self.account.clear_requests()?;
        consistently(duration, "it writes nothing but heartbeats", async || {
            let writes = self.writes().await?;
            ensure!(writes.is_empty(), "it sent {writes:?}");
            Ok(())
        })
        .await;
        Ok(())
    }
}
