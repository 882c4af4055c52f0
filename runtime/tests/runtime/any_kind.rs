//! Children of any kind, by their manifests.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use kube::core::{ApiResource, DynamicObject};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::Level;
use watchkeep::{Children, CleanUp, Controller, Cx, Manager, Next, Result, Step, Stepper};
use watchkeep_testkit::{Answer, Check, Fault, Kind, Match, ensure, ensure_eq, eventually};

use crate::{
    logs::Logs,
    support::{
        CONFIG_MAP, DEPLOYMENT, GADGET, Gadget, POOL, Running, World, deployment, install, kind_of,
        manager_on, settings,
    },
};

pub const FINALIZER: &str = "example.com/children";
pub const SECRET: Kind = ("v1", "Secret");
const NAMESPACE: Kind = ("v1", "Namespace");
const CRD: Kind = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");

type Body = Arc<dyn Fn(Cx, Arc<Gadget>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// A controller of Gadgets whose sync a test replaces as it goes. It is named after the namespace, so its watches are its own.
pub struct Rig {
    pub world: World,
    body: Arc<Mutex<Option<Body>>>,
    stepper: Option<Stepper>,
}

pub fn manifest(kind: Kind, name: &str, mut fields: Value) -> DynamicObject {
    (fields["apiVersion"], fields["kind"]) = (json!(kind.0), json!(kind.1));
    fields["metadata"]["name"] = json!(name);
    serde_json::from_value(fields).unwrap()
}

pub fn empty(kind: Kind, name: &str) -> DynamicObject {
    manifest(kind, name, json!({}))
}

fn crd(resource: &ApiResource) -> DynamicObject {
    let ApiResource { group, kind, plural, .. } = resource;
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [version],
    });
    manifest(CRD, &format!("{plural}.{group}"), json!({"spec": spec}))
}

fn by_label(cx: &Cx, owner: &Arc<Gadget>) -> Children {
    cx.children_of(owner).held_by_label(FINALIZER)
}

/// The writes of a sync that has succeeded.
pub fn writes(step: Step) -> Vec<String> {
    step.result.unwrap();
    step.writes.iter().map(ToString::to_string).collect()
}

impl Rig {
    pub async fn new(owners: &[&str]) -> Check<Self> {
        Self::in_world(World::new().await?, owners).await
    }

    async fn in_world(world: World, owners: &[&str]) -> Check<Self> {
        let mut rig = Self { world, body: Arc::default(), stepper: None };
        for owner in owners {
            let fields = json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {}});
            rig.world.create(GADGET, owner, fields).await?;
        }
        rig.restart(rig.world.manager().await?).await?;
        Ok(rig)
    }

    fn operator(&self, mut manager: Manager) -> Manager {
        let (gadgets, body) = (self.world.informer::<Gadget>(&manager), self.body.clone());
        let controller = Controller::named(&self.world.namespace).reconciles(&gadgets);
        manager.add(controller.sync(async move |key, cx| {
            let body = body.lock().clone();
            if let Some((gadget, body)) = gadgets.get(&key)?.zip(body) {
                body(cx, gadget).await?;
            }
            Ok(Next::Done)
        }));
        manager
    }

    pub async fn restart(&mut self, manager: Manager) -> Check {
        self.stepper = None;
        self.stepper = Some(self.operator(manager).stepped().await?);
        Ok(())
    }

    /// From now on, workers sync the owners.
    async fn run(&mut self) -> Check<Running> {
        self.stepper = None;
        Ok(Running::start(self.operator(self.world.manager().await?)))
    }

    fn set<F>(&self, body: impl Fn(Cx, Arc<Gadget>) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        *self.body.lock() = Some(Arc::new(move |cx, owner| body(cx, owner).boxed()));
    }

    pub async fn sync<F>(
        &mut self,
        owner: &str,
        body: impl FnOnce(Cx, Arc<Gadget>) -> F + Clone + Send + Sync + 'static,
    ) -> Check<Step>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.set(move |cx, owner| body.clone()(cx, owner));
        let stepper = self.stepper.as_mut().ok_or("it is running")?;
        Ok(stepper.sync(&self.world.namespace, self.world.key(owner)).await?)
    }

    /// One sync that applies these manifests and prunes, or cleans up.
    async fn want(&mut self, owner: &str, manifests: &[DynamicObject]) -> Check<Step> {
        let manifests = manifests.to_vec();
        self.sync(owner, move |cx, owner| converge(cx, owner, manifests)).await
    }

    /// Discovery may show a new CRD a moment late.
    async fn eventually_has(&mut self, owner: &str, manifests: &[DynamicObject]) {
        eventually("the manifests are applied", async || {
            self.want(owner, manifests).await?.result.map_err(|error| error.to_string())?;
            Ok(())
        })
        .await;
    }

    async fn recorded(&self, owner: &str) -> Check<Value> {
        let owner = self.world.get(GADGET, owner).await?;
        let mut annotations = owner["metadata"]["annotations"].as_object().into_iter().flatten();
        let found = annotations.find(|(name, _)| name.starts_with("watchkeep/kinds-"));
        Ok(found.map(|(_, kinds)| kinds.clone()).unwrap_or_default())
    }
}

async fn converge(cx: Cx, owner: Arc<Gadget>, manifests: Vec<DynamicObject>) -> Result<()> {
    let children = by_label(&cx, &owner);
    if cx.with_clean_up(&owner, FINALIZER, children.clean_up()).await?.is_some() {
        children.apply_all(&manifests).await?;
        children.prune_all().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_set_is_applied_in_an_order_that_works_and_cleaned_up_in_reverse() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let (widgets, inner) = (rig.world.own_kind(), format!("{}-inner", rig.world.namespace));
    let held = json!({"metadata": {"finalizers": ["example.com/theirs"]}});
    let set = [
        manifest(kind_of(&widgets), "w", held),
        manifest(DEPLOYMENT, "web", deployment(&[])),
        empty(CONFIG_MAP, "settings").within(&inner),
        crd(&widgets),
        empty(NAMESPACE, &inner),
    ];
    let mut applied = writes(rig.want("g", &set).await?);
    applied.retain(|write| write != "patch gadgets g");
    let (crd, namespace) = (
        format!("customresourcedefinitions widgets.{}", widgets.group),
        format!("namespaces {inner}"),
    );
    let order = [&*crd, &namespace, "configmaps settings", "deployments web", "widgets w"];
    assert_eq!(applied, order.map(|object| format!("apply {object}")));
    assert!(writes(rig.want("g", &set).await?).is_empty());

    rig.world.delete(GADGET, "g").await?;
    assert_eq!(writes(rig.want("g", &set).await?), ["delete widgets w"]);
    assert!(writes(rig.want("g", &set).await?).is_empty(), "the Widget's controller must stay");
    rig.world.patch(kind_of(&widgets), "w", json!({"metadata": {"finalizers": null}})).await?;
    let order = ["deployments web", "configmaps settings", &namespace, &crd];
    assert_eq!(writes(rig.want("g", &set).await?), order.map(|object| format!("delete {object}")));
    rig.world.plane.remove_namespace(&inner).await?;
    eventually("the owner goes after its last child", async || {
        rig.want("g", &set).await?;
        ensure!(rig.world.list(GADGET).await?.is_empty());
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_prune_covers_the_kinds_from_before_a_restart_and_only_this_owners_children() -> Check {
    let mut rig = Rig::new(&["g", "other"]).await?;
    writes(rig.want("g", &[empty(SECRET, "old"), empty(CONFIG_MAP, "a")]).await?);
    writes(rig.want("other", &[empty(SECRET, "others")]).await?);
    let old = rig.world.get(SECRET, "old").await?;
    let copied =
        json!({"labels": old["metadata"]["labels"], "annotations": old["metadata"]["annotations"]});
    rig.world.create(SECRET, "copy", json!({"metadata": copied})).await?;
    assert_eq!(rig.recorded("g").await?, "ConfigMap,Secret");

    rig.restart(rig.world.manager().await?).await?;
    let pruned = writes(rig.want("g", &[empty(CONFIG_MAP, "a")]).await?);
    assert_eq!(pruned, ["delete secrets old", "patch gadgets g"]);
    assert_eq!(rig.recorded("g").await?, "ConfigMap");
    assert_eq!(rig.world.list(SECRET).await?.len(), 2);

    // As `kubectl replace` does.
    rig.world.patch(GADGET, "g", json!({"metadata": {"annotations": null}})).await?;
    let mut written = writes(rig.want("g", &[]).await?);
    written.retain(|write| write != "patch gadgets g");
    assert_eq!(written, ["delete configmaps a"]);

    // The same while the program is down, so that no watch remembers the kind.
    rig.world.patch(GADGET, "other", json!({"metadata": {"annotations": null}})).await?;
    rig.restart(rig.world.manager().await?).await?;
    let written = writes(rig.want("other", &[empty(CONFIG_MAP, "b")]).await?);
    assert!(written.iter().any(|write| write == "delete secrets others"), "{written:?}");
    Ok(())
}

/// What the server answers to a list with a selector while it fills its cache of the kind.
fn filling() -> Fault {
    Fault::Answer(Answer::status_saying(429, "storage is (re)initializing").retry_after(1))
}

#[tokio::test]
async fn a_search_for_children_waits_for_a_kind_whose_cache_the_server_is_filling() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let (widgets, inner) = (rig.world.own_kind(), format!("{}-inner", rig.world.namespace));
    install(&rig.world.plane, &widgets, "Namespaced").await?;
    rig.eventually_has("g", &[empty(NAMESPACE, &inner), empty(kind_of(&widgets), "w")]).await;

    rig.world.patch(GADGET, "g", json!({"metadata": {"annotations": null}})).await?;
    rig.restart(rig.world.manager().await?).await?;
    let busy = [format!("{}/widgets", widgets.api_version), format!("{inner}/secrets")];
    let busy = busy.map(|path| rig.world.proxy.add(Match::path(path).times(2), filling()));
    let mut written = writes(rig.want("g", &[]).await?);
    written.retain(|write| write != "patch gadgets g");
    assert_eq!(written, ["delete widgets w".into(), format!("delete namespaces {inner}")]);
    assert_eq!(busy.map(|rule| rule.hits()), [2, 2]);
    Ok(())
}

#[tokio::test]
async fn a_search_for_children_that_meets_an_outage_is_made_again() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let widgets = rig.world.own_kind();
    install(&rig.world.plane, &widgets, "Namespaced").await?;
    for (kind, paths) in
        [(SECRET, &["/secrets"][..]), (kind_of(&widgets), &["/widgets", "/version"])]
    {
        rig.eventually_has("g", &[empty(kind, "old")]).await;
        rig.world.patch(GADGET, "g", json!({"metadata": {"annotations": null}})).await?;
        rig.restart(rig.world.manager().await?).await?;
        for path in paths {
            rig.world.proxy.add(Match::path(*path), Fault::Answer(Answer::status(503)));
        }
        assert!(rig.want("g", &[]).await?.result.is_err(), "{kind:?}");
        rig.world.proxy.heal();
        writes(rig.want("g", &[]).await?);
        assert!(rig.world.list(kind).await?.is_empty(), "{kind:?}");
    }
    Ok(())
}

#[tokio::test]
async fn anothers_crd_with_a_dead_conversion_webhook_stops_no_new_owner() -> Check {
    // A kind that cannot be listed would hold up the deletes of other tests' namespaces.
    let (plane, logs) = (POOL.lease().await?, Logs::capture(Level::WARN));
    install(&plane, &ApiResource::erase::<Gadget>(&()), "Namespaced").await?;
    let mut rig = Rig::in_world(World::on((*plane).clone()).await?, &["g"]).await?;
    let (widgets, home) = (rig.world.own_kind(), rig.world.namespace.clone());
    install(&plane, &widgets, "Namespaced").await?;
    rig.world.create(kind_of(&widgets), "theirs", json!({})).await?;
    let version = |name| {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        json!({"name": name, "served": true, "storage": name == "v2", "schema": schema})
    };
    let service = json!({"namespace": home, "name": "missing"});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}});
    let spec = json!({
        "versions": [version("v1"), version("v2")],
        "conversion": {"strategy": "Webhook", "webhook": webhook},
    });
    let name = format!("widgets.{}", widgets.group);
    plane.patch(CRD, &name, &json!({"spec": spec})).await?;
    eventually("it cannot be read", async || {
        let read = rig.world.get((&format!("{}/v2", widgets.group), "Widget"), "theirs").await;
        ensure!(read.is_err_and(|error| error.to_string().contains("conversion webhook")));
        Ok(())
    })
    .await;

    let step = rig.want("g", &[empty(SECRET, "wanted")]).await;
    let mended = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
    plane.patch(CRD, &name, &mended).await?;
    assert_eq!(writes(step?), ["patch gadgets g", "apply secrets wanted"]);
    assert_eq!(logs.lines(&name).len(), 1, "{:?}", logs.lines(""));
    Ok(())
}

#[tokio::test]
async fn a_set_that_cannot_be_applied_names_the_cause_and_prunes_nothing() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    writes(rig.want("g", &[empty(SECRET, "precious")]).await?);
    let untyped = DynamicObject { types: None, ..empty(CONFIG_MAP, "a") };
    let mut confined = settings();
    confined.namespaces = vec![rig.world.namespace.clone()];
    rig.restart(manager_on(rig.world.access(), confined).await?).await?;
    for (set, cause) in [
        (vec![untyped], "an apiVersion, a kind and a name"),
        (vec![empty(CONFIG_MAP, "")], "an apiVersion, a kind and a name"),
        (vec![empty(("v1", "Sercet"), "precious")], "no Sercet in v1"),
        (vec![empty(("../v1", "Secret"), "precious")], "is its CRD installed?"),
        (vec![empty(CONFIG_MAP, "a"), empty(CONFIG_MAP, "a")], "/a twice"),
        (vec![manifest(CONFIG_MAP, "b", json!({"data": 1}))], "/b: "),
        (vec![empty(CONFIG_MAP, "c").within("default")], "--namespace"),
    ] {
        let step = rig.sync("g", async move |cx, owner| {
            let children = by_label(&cx, &owner);
            let error = children.apply_all(&set).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            children.prune_all().await
        });
        let refusal = step.await?.result.unwrap_err().to_string();
        assert!(refusal.contains("an apply has failed"), "{refusal}");
    }
    rig.world.get(SECRET, "precious").await.map(drop)
}

#[tokio::test]
async fn an_object_in_a_new_api_version_is_the_same_object() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let scaler = |version| {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let spec = json!({"spec": {"scaleTargetRef": target, "maxReplicas": 2}});
        [manifest((version, "HorizontalPodAutoscaler"), "web", spec)]
    };
    writes(rig.want("g", &scaler("autoscaling/v1")).await?);
    for version in ["autoscaling/v2", "autoscaling/v1"] {
        let sent = writes(rig.want("g", &scaler(version)).await?);
        assert!(
            !sent.is_empty() && !sent.iter().any(|write| write.starts_with("delete")),
            "{sent:?}"
        );
    }
    assert_eq!(writes(rig.want("g", &[]).await?)[0], "delete horizontalpodautoscalers web");
    Ok(())
}

#[tokio::test]
async fn a_kind_has_one_watch_from_its_first_apply_until_no_owner_uses_it() -> Check {
    let mut rig = Rig::new(&["a", "b"]).await?;
    rig.set(|cx, owner| {
        let name = owner.metadata.name.clone().unwrap();
        let map = manifest(CONFIG_MAP, &name, json!({"data": {"key": "wanted"}}));
        converge(cx, owner.clone(), Vec::from_iter((owner.spec.size == 0).then_some(map)))
    });
    let (_running, world) = (rig.run().await?, &rig.world);
    let has = async |names: &[&str], watches: usize| {
        eventually("the children and the watches are as wanted", async || {
            for name in names {
                ensure_eq!(world.get(CONFIG_MAP, name).await?["data"]["key"], "wanted");
            }
            ensure_eq!(world.list(CONFIG_MAP).await?.len(), names.len());
            ensure_eq!(world.proxy.open_watches(Match::path("/configmaps")), watches);
            Ok(())
        })
        .await
    };
    has(&["a", "b"], 1).await;
    world.patch(CONFIG_MAP, "a", json!({"data": {"key": "drifted"}})).await?;
    has(&["a", "b"], 1).await;
    world.patch(CONFIG_MAP, "a", json!({"metadata": {"labels": null}, "data": null})).await?;
    world.delete(CONFIG_MAP, "b").await?;
    has(&["a", "b"], 1).await;
    let watches = world.proxy.seen(Match::path("/configmaps").watches());
    assert!(watches.iter().all(|watch| watch.param("labelSelector").is_some()), "{watches:?}");
    world.delete(GADGET, "a").await?;
    has(&["b"], 1).await;
    world.patch(GADGET, "b", json!({"spec": {"size": 1}})).await?;
    has(&[], 0).await;
    Ok(())
}

#[tokio::test]
async fn a_manifest_whose_crd_comes_later_is_applied_without_waiting_for_a_retry() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let (widgets, failed) = (rig.world.own_kind(), Arc::new(tokio::sync::Notify::new()));
    let (widget, notify) = (empty(kind_of(&widgets), "w"), failed.clone());
    rig.set(move |cx, owner| {
        let (widget, notify) = (widget.clone(), notify.clone());
        async move {
            if cx.children_of(&owner).apply(&widget).await.is_err() {
                notify.notify_one();
            }
            Ok(())
        }
    });
    let _running = rig.run().await?;
    failed.notified().await;
    install(&rig.world.plane, &widgets, "Namespaced").await?;
    let widget =
        eventually("it is applied", async || rig.world.get(kind_of(&widgets), "w").await).await;
    assert_eq!(widget["metadata"]["ownerReferences"][0]["name"], "g");
    Ok(())
}

#[tokio::test]
async fn a_clean_up_finds_a_child_that_no_cache_has_shown() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    rig.set(|cx, owner| {
        let names = ["first", "new"].into_iter().take(owner.spec.size as usize + 1);
        converge(cx, owner, names.map(|name| empty(SECRET, name)).collect())
    });
    let _running = rig.run().await?;
    eventually("it is applied", async || rig.world.get(SECRET, "first").await).await;
    rig.world.proxy.add(Match::path("/secrets"), Fault::HoldEvents);
    rig.world.patch(GADGET, "g", json!({"spec": {"size": 1}})).await?;
    eventually("it is applied", async || rig.world.get(SECRET, "new").await).await;
    rig.world.delete(GADGET, "g").await?;
    eventually("the owner goes", async || {
        ensure!(rig.world.list(GADGET).await?.is_empty());
        Ok(())
    })
    .await;
    assert!(rig.world.list(SECRET).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_namespace_or_crd_that_holds_others_objects_is_released_and_not_deleted() -> Check {
    let mut rig = Rig::new(&["g", "other"]).await?;
    let (widgets, inner) = (rig.world.own_kind(), format!("{}-inner", rig.world.namespace));
    writes(rig.want("g", &[empty(NAMESPACE, &inner), crd(&widgets)]).await?);
    writes(rig.want("other", &[empty(SECRET, "data").within(&inner)]).await?);
    let create = async || rig.world.create(kind_of(&widgets), "theirs", json!({})).await;
    eventually("the CRD is served", create).await;

    rig.restart(rig.world.manager().await?).await?;
    let step = rig.want("g", &[]).await?;
    assert_eq!(
        Vec::from_iter(step.events.iter().map(|event| &*event.reason)),
        ["ReleasedChild"; 2]
    );
    assert!(writes(step).iter().all(|write| write.starts_with("patch")));
    let namespace = rig.world.plane.get(NAMESPACE, &inner).await?.ok_or("it is gone")?;
    assert!(!namespace["metadata"]["labels"].to_string().contains("watchkeep"), "{namespace}");
    assert_eq!(rig.recorded("g").await?, "");
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_holds_the_owner_or_a_released_child_is_not_deleted() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let (home, inner) = (rig.world.namespace.clone(), format!("{}-inner", rig.world.namespace));
    let data = empty(SECRET, "data").within(&inner);
    let set = [empty(NAMESPACE, &home), empty(NAMESPACE, &inner), data.clone()];
    let step = rig.sync("g", async move |cx, owner| {
        by_label(&cx, &owner).adopt_orphans().apply_all(&set).await.map(drop)
    });
    writes(step.await?);
    let step = rig.sync("g", async move |cx, owner| {
        by_label(&cx, &owner).release(&data).await?;
        by_label(&cx, &owner).prune_all().await
    });
    let released = [format!("patch namespaces {home}"), format!("patch namespaces {inner}")];
    assert_eq!(writes(step.await?)[1..3], released);
    Ok(())
}

#[tokio::test]
async fn a_child_that_is_released_or_moved_outlives_its_owners_prune_and_clean_up() -> Check {
    let mut rig = Rig::new(&["old", "new"]).await?;
    let (free, moved) = (empty(SECRET, "free"), empty(SECRET, "moved"));
    let set = [free.clone(), moved.clone()];
    let step = rig
        .sync("old", async move |cx, owner| cx.children_of(&owner).apply_all(&set).await.map(drop));
    writes(step.await?);
    let uid = rig.world.get(SECRET, "moved").await?["metadata"]["uid"].clone();
    assert!(rig.want("new", std::slice::from_ref(&moved)).await?.result.is_err());

    let heir: Arc<Gadget> = serde_json::from_value(rig.world.get(GADGET, "new").await?)?;
    let (child, released) = (moved.clone(), free.clone());
    let let_go = async move |cx: Cx, owner: Arc<Gadget>| {
        let children = cx.children_of(&owner);
        children.release(&released).await?;
        children.move_to(&child, &by_label(&cx, &heir)).await?;
        children.prune_all().await
    };
    assert_eq!(
        writes(rig.sync("old", let_go.clone()).await?)[..2],
        ["patch secrets free", "patch secrets moved"]
    );
    assert!(writes(rig.sync("old", let_go).await?).is_empty());
    rig.world.delete(GADGET, "old").await?;
    assert_eq!(writes(rig.want("old", &[]).await?), ["patch gadgets old"]);
    assert!(rig.world.get(SECRET, "free").await?["metadata"]["ownerReferences"].is_null());

    writes(rig.want("new", &[moved]).await?);
    let stored = rig.world.get(SECRET, "moved").await?;
    assert!(stored["metadata"]["uid"] == uid && stored["metadata"]["ownerReferences"].is_null());
    assert!(rig.want("new", &[free]).await?.result.is_err(), "nobody asked to adopt it");
    assert_eq!(writes(rig.want("new", &[]).await?)[0], "delete secrets moved");
    Ok(())
}

#[tokio::test]
async fn a_clean_up_leaves_the_children_of_an_owner_that_is_deleted_with_orphaning() -> Check {
    let mut rig = Rig::new(&["g"]).await?;
    let apply = async |cx: Cx, owner: Arc<Gadget>| {
        cx.children_of(&owner).apply(&empty(SECRET, "kept")).await.map(drop)
    };
    writes(rig.sync("g", apply).await?);
    let path = format!("/apis/{}/namespaces/{}/gadgets/g", GADGET.0, rig.world.namespace);
    rig.world.plane.raw("DELETE", &path, r#"{"propagationPolicy": "Orphan"}"#).await?;
    let clean_up = async |cx: Cx, owner: Arc<Gadget>| {
        assert_eq!(cx.children_of(&owner).clean_up().await?, CleanUp::Done);
        Ok(())
    };
    assert!(writes(rig.sync("g", clean_up).await?).is_empty());
    // What the garbage collector does next.
    rig.world.patch(SECRET, "kept", json!({"metadata": {"ownerReferences": null}})).await?;
    rig.world.patch(GADGET, "g", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    assert!(writes(rig.sync("g", clean_up).await?).is_empty());
    Ok(())
}
