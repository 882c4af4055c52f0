//! Plans of releases that each differ from the installed one in one way.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    core::v1::{ConfigMap, Node, Secret},
};
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};
use watchkeep::{
    Controller, Manager, Next, Settings,
    flags::Address,
    manifests::{Rule, Verb},
    plan::{Effect, Effect::*, Plan},
    webhook::{Operation, Webhook},
};
use watchkeep_testkit::{Check, Kind, Match, ensure, ensure_eq};

use crate::support::{World, deployment};

const NAME: &str = "planned";
const STALL: Kind = ("plan.example.com/v1", "Stall");
const STALLS: &str = "stalls.plan.example.com";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "plan.example.com", version = "v1", kind = "Stall", namespaced, schema = "disabled")]
struct StallSpec {
    size: u32,
}

/// The same kind, as a release with a narrower type reads it.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(
    group = "plan.example.com",
    version = "v1",
    kind = "Stall",
    root = "Narrow",
    namespaced,
    schema = "disabled"
)]
struct NarrowSpec {
    size: u8,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
#[kube(group = "plan.example.com", version = "v1", kind = "Cart", namespaced, status = "CartSpec")]
struct CartSpec {}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
#[kube(group = "plan.example.com", version = "v1", kind = "Till", namespaced)]
struct TillSpec {}

#[derive(Clone)]
struct Release {
    /// The schema of the storage version's spec.
    spec: Value,
    edit_crd: fn(&mut Value),
    /// Those of the Stall `a`, by their kind.
    children: Value,
    rules: Vec<Rule>,
    has_carts: bool,
    has_webhook: bool,
    settings: Settings,
    wire: fn(&mut Manager),
}

fn installed(world: &World) -> Release {
    let text = json!({"type": "string"});
    let port =
        json!({"type": "object", "properties": {"name": text, "number": {"type": "integer"}}});
    let spec = json!({"type": "object", "properties": {
        "size": {"type": "integer"}, "tier": text, "host": text, "note": text,
        "old": {"type": "integer", "maximum": 1},
        "tags": {"type": "array", "items": text},
        "ports": {"type": "array", "items": port},
        "extra": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    }});
    let workload = deployment(&["A"]);
    let mut settings = Settings::default();
    (settings.namespaces, settings.leader_elect) = (vec![world.namespace.clone()], true);
    Release {
        spec,
        edit_crd: |_| {},
        children: json!({
            "Deployment": workload, "StatefulSet": workload, "DaemonSet": workload,
            "ConfigMap": {"data": {"a": "1"}},
        }),
        rules: vec![Rule::on::<Secret>(&[Verb::Get]).in_namespace("kube-public")],
        has_carts: true,
        has_webhook: true,
        settings,
        wire: |_| {},
    }
}

impl Release {
    fn crd(&self) -> Value {
        let version = |name: &str| {
            let schema = json!({"type": "object", "properties": {"spec": self.spec}});
            json!({"name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": schema}})
        };
        let mut crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": STALLS},
            "spec": {
                "group": "plan.example.com", "scope": "Namespaced", "names": {"kind": "Stall", "plural": "stalls"},
                "versions": (["v1", "v1beta1", "v1alpha1"].map(version)),
            },
        });
        (self.edit_crd)(&mut crd);
        crd
    }

    fn add_to(&self, mut manager: Manager) -> Check<Manager> {
        use kube::CustomResourceExt;
        manager.add_crd(from_value(self.crd())?);
        if self.has_carts {
            manager.add_crd(Cart::crd());
            let carts = Controller::named("carts").reconciles(&manager.informer::<Cart>());
            manager.add(carts.sync(async |_, _| Ok(Next::Done)));
        }
        if self.has_webhook {
            manager.add_webhook(Webhook::validating("any", async |_: Stall, _| Ok(())));
        }
        manager.needs(self.rules.clone());
        let (maps, children) = (manager.children::<ConfigMap>(), self.children.clone());
        let controller = Controller::named("stalls")
            .reconciles(&manager.informer::<Stall>())
            .owns(&manager.children::<Deployment>())
            .owns(&manager.children::<StatefulSet>())
            .owns(&manager.children::<DaemonSet>())
            .owns(&maps);
        manager.add(controller.sync_object(async move |stall, cx| {
            let ours = cx.children_of(&stall).replace_if_immutable();
            let is_a = stall.metadata.name.as_deref() == Some("a");
            for (kind, child) in children.as_object().into_iter().flatten().filter(|_| is_a) {
                let mut child = child.clone();
                child["metadata"]["name"] = kind.to_lowercase().into();
                match &**kind {
                    "Deployment" => drop(ours.apply(&from_value::<Deployment>(child)?).await?),
                    "StatefulSet" => drop(ours.apply(&from_value::<StatefulSet>(child)?).await?),
                    "DaemonSet" => drop(ours.apply(&from_value::<DaemonSet>(child)?).await?),
                    _ => drop(ours.apply(&from_value::<ConfigMap>(child)?).await?),
                }
            }
            ours.prune(&maps).await?;
            Ok(Next::Done)
        }));
        (self.wire)(&mut manager);
        Ok(manager)
    }

    async fn plan(&self, world: &World, home: &str) -> Check<Plan> {
        let builder =
            Manager::builder(self.settings.clone()).name(NAME).config(world.access().config());
        Ok(self.add_to(builder.build_for_plan().await?)?.plan(home).await?)
    }

    fn field(&mut self, name: &str) -> &mut Value {
        &mut self.spec["properties"][name]
    }

    fn pod(&mut self, kind: &str) -> &mut Value {
        &mut self.children[kind]["spec"]["template"]
    }
}

/// Returns the namespace of the operator's Pods.
async fn install(world: &World, release: &Release) -> Check<String> {
    let (plane, home) = (&world.plane, world.plane.fresh_namespace().await?);
    // An object that a later schema has made invalid.
    let mut first = release.clone();
    *first.field("old") = json!({"type": "integer"});
    plane.install_crds(first.crd().to_string().as_str()).await?;
    plane.install_crds(<Cart as kube::CustomResourceExt>::crd()).await?;
    let stalls = [
        ("a", json!({"size": 1, "tier": "gold", "host": "10.0.0.1", "tags": ["x"]})),
        ("c", json!({"size": 1, "old": 2})),
        (
            "b",
            json!({
                "size": 300, "tier": "iron", "host": "Shop", "note": "n", "tags": ["x", "x"],
                "ports": [{"name": "web", "number": 80}], "extra": {"any": 1},
            }),
        ),
    ];
    for (name, spec) in stalls {
        world.create(STALL, name, json!({"spec": spec})).await?;
    }
    world.touch(("plan.example.com/v1beta1", "Stall"), "b").await?;
    let stored = json!({"status": {"storedVersions": ["v1alpha1", "v1"]}});
    plane
        .patch_status(("apiextensions.k8s.io/v1", "CustomResourceDefinition"), STALLS, &stored)
        .await?;

    let mut settings = Settings::without_endpoints();
    settings.namespaces.clone_from(&release.settings.namespaces);
    let manager =
        Manager::builder(settings).name(NAME).config(plane.access().config()).build().await?;
    release.add_to(manager)?.stepped().await?.settle().await?;
    let offline = Manager::builder(release.settings.clone()).name(NAME).build_offline()?;
    plane.apply_yaml(&release.add_to(offline)?.manifests(&home, "image")?).await?;
    Ok(home)
}

/// A change, and a finding that must follow: its effect, a part of its text, and the Stalls that it names.
type Case = (fn(&mut Release), Effect, &'static str, &'static [&'static str]);

fn without(value: &mut Value, name: &str) {
    value.as_object_mut().and_then(|fields| fields.remove(name));
}

fn without_version(crd: &mut Value, at: usize) {
    crd["spec"]["versions"].as_array_mut().map(|versions| versions.remove(at));
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    (|r| without(&mut r.spec["properties"], "note"), Prune, "v1: spec.note", &["b"]),
    (|r| without(&mut r.field("ports")["items"]["properties"], "number"), Prune, "spec.ports[].number", &["b"]),
    (|r| *r.field("extra") = json!({"type": "object"}), Prune, "spec.extra.any", &["b"]),
    (|r| r.field("note")["type"] = "integer".into(), Invalid, "spec.note: must be of type integer", &["b"]),
    (|r| r.spec["required"] = json!(["note"]), Invalid, "spec.note: Required", &["a", "c"]),
    (|r| r.field("tier")["enum"] = json!(["gold"]), Invalid, "spec.tier: Unsupported value", &["b"]),
    (|r| r.field("size")["maximum"] = 10.into(), Invalid, "spec.size: should be less than", &["b"]),
    (|r| r.field("size")["minimum"] = 500.into(), Invalid, "spec.size: should be greater than", &["a", "b", "c"]),
    (|r| r.field("host")["pattern"] = "^[a-z0-9.]+$".into(), Invalid, "spec.host: should match", &["b"]),
    (|r| r.field("host")["maxLength"] = 5.into(), Invalid, "spec.host: Too long", &["a"]),
    (|r| r.field("host")["format"] = "ipv4".into(), Invalid, "spec.host: must be of type ipv4", &["b"]),
    (|r| r.field("tags")["maxItems"] = 1.into(), Invalid, "spec.tags: Too many", &["b"]),
    (|r| r.field("tags")["x-kubernetes-list-type"] = "set".into(), Invalid, "spec.tags", &["b"]),
    (|r| r.spec["x-kubernetes-validations"] = json!([{"rule": "self.size < 9", "message": "too big"}]), Invalid, "too big", &["b"]),
    (|r| r.edit_crd = |crd| {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = json!([{"rule": "self.metadata.name != 'a'"}]);
    }, Invalid, "metadata.name != 'a'", &["a"]),
    (|r| r.spec["x-kubernetes-validations"] = json!([{"rule": "self.size > 0"}]), Unjudged, "CEL", &["c"]),
    (|r| r.field("note")["default"] = "none".into(), NewDefault, "spec.note", &["a", "c"]),
    (|r| r.edit_crd = |crd| crd["spec"]["scope"] = "Cluster".into(), CrdRefusal, "spec.scope", &[]),
    (|r| r.edit_crd = |crd| crd["spec"]["versions"][2]["served"] = false.into(), VersionLoss, "v1alpha1 is in storedVersions", &[]),
    (|r| r.edit_crd = |crd| without_version(crd, 2), CrdRefusal, "storedVersions", &[]),
    (|r| r.edit_crd = |crd| without_version(crd, 1), VersionLoss, "managedFields name v1beta1", &["b"]),
    (|r| r.edit_crd = |crd| {
        let versions = &mut crd["spec"]["versions"];
        (versions[0]["storage"], versions[1]["storage"]) = (false.into(), true.into());
        without(&mut versions[1]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"], "note");
    }, ConversionLoss, "spec.note would be lost in the conversion from v1 ", &["b"]),
    (|r| r.wire = |manager| {
        let narrow = Controller::named("narrow").reconciles(&manager.informer::<Narrow>());
        manager.add(narrow.sync_object(async |_, _| Ok(Next::Done)));
    }, Undecodable, "spec.size", &["b"]),
    (|r| r.wire = |manager| manager.add_webhook(Webhook::validating("narrow", async |_: Narrow, _| Ok(()))), Undecodable, "webhook narrow", &["b"]),
    (|r| r.wire = |manager| manager.add_webhook(refuses_large()), WebhookRefusal, "in an update: spec.size: too big", &["b"]),
    (|r| r.wire = |manager| manager.add_webhook(refuses_large().on([Operation::Create])), WebhookRefusal, "in a restore", &["b"]),
    (|r| r.wire = |manager| manager.add_webhook(Webhook::mutating("fails", async |_: Stall, _| Err("no".into()))), WebhookRefusal, "failed: no", &["a", "b", "c"]),
    (|r| r.pod("Deployment")["spec"]["containers"][0]["image"] = "b".into(), Restart, r#"/deployment: spec.template.spec.containers[0].image: "a" -> "b""#, &[]),
    (|r| r.pod("StatefulSet")["spec"]["containers"][0]["env"] = json!([]), Restart, "/statefulset: -spec.template.spec.containers[0].env", &[]),
    (|r| r.pod("DaemonSet")["metadata"]["labels"]["version"] = "2".into(), Restart, "/daemonset: +spec.template.metadata.labels.version", &[]),
    (|r| r.pod("StatefulSet")["metadata"]["annotations"]["checksum"] = "2".into(), Restart, "annotations.checksum", &[]),
    (|r| r.children["StatefulSet"]["spec"]["serviceName"] = "other".into(), Replace, "statefulsets.apps", &[]),
    (|r| {
        r.pod("Deployment")["metadata"]["labels"]["new"] = "1".into();
        r.children["Deployment"]["spec"]["selector"]["matchLabels"]["new"] = "1".into();
    }, Replace, "spec.selector cannot be changed", &[]),
    (|r| without(&mut r.children, "ConfigMap"), Delete, "/configmap", &[]),
    (|r| r.children["Deployment"]["spec"]["replicas"] = 3.into(), Update, "spec.replicas: 1 -> 3", &[]),
    (|r| r.children["ConfigMap"]["data"]["a"] = "2".into(), Update, r#"data.a: "1" -> "2""#, &[]),
    (|r| r.children["Second"] = json!({}), Create, "/second", &[]),
    (|r| r.rules.push(Rule::on::<Node>(&[Verb::Get, Verb::Delete])), RightGained, "nodes: delete, get", &[]),
    (|r| r.rules.clear(), RightLost, "secrets in kube-public: get", &[]),
    (|r| r.rules.clear(), Leftover, "Role kube-public/planned.", &[]),
    (|r| r.has_webhook = false, Leftover, "the webhook at /validate/any", &[]),
    (|r| r.settings.metrics_bind_address = Address::Off, Leftover, "Service ", &[]),
    (|r| r.has_carts = false, Leftover, "carts.plan.example.com", &[]),
    (|r| r.wire = |manager| manager.add_crd(<Till as kube::CustomResourceExt>::crd()), Create, "tills.plan.example.com", &[]),
    (|r| r.wire = |manager| {
        let tills = Controller::named("tills").reconciles(&manager.informer::<Till>());
        manager.add(tills.sync_object(async |_, _| Ok(Next::Done)));
    }, Unjudged, "controller tills: cannot list tills", &[]),
    (|r| r.children["Deployment"]["spec"]["replicas"] = (-1).into(), Unjudged, "the sync fails", &["a"]),
];

fn refuses_large() -> Webhook {
    Webhook::validating("size", async |stall: Stall, review| {
        if stall.spec.size > 9 {
            review.refuse("spec.size", "too big");
        }
        Ok(())
    })
}

#[tokio::test]
async fn a_plan_names_each_planted_change_and_nothing_for_the_same_release_and_stores_nothing()
-> Check {
    let world = World::new().await?;
    let release = installed(&world);
    let home = install(&world, &release).await?;
    let unchanged = release.plan(&world, &home).await?;
    ensure_eq!((&*unchanged.to_string(), unchanged.exit_code()), ("Nothing would change.\n", 0));

    let mut missed = String::new();
    for (change, effect, text, names) in CASES {
        let mut changed = release.clone();
        change(&mut changed);
        let plan = changed.plan(&world, &home).await?;
        let keys = Vec::from_iter(names.iter().map(|name| world.key(name).to_string()));
        let found = plan.findings.iter().find(|finding| {
            finding.effect == *effect
                && finding.to_string().contains(text)
                && finding.objects == keys
        });
        // Nothing worse may be claimed, and the object that was invalid before is not this release's doing.
        let is_alarmist = plan.findings.iter().any(|other| {
            Some(other.impact) > found.map(|found| found.impact)
                || other.detail.contains("spec.old")
        });
        if is_alarmist || found.is_none() {
            missed += &format!("{effect:?} {text}, but:\n{plan}");
        }
    }
    ensure!(missed.is_empty(), "{missed}");
    let writes = world.proxy.seen(Match::any().writes());
    ensure!(
        writes.len() > CASES.len() && writes.iter().all(|write| write.param("dryRun").is_some())
    );

    let elsewhere = release.plan(&world, "default").await?;
    ensure!(
        elsewhere.exit_code() == 4 && elsewhere.to_string().contains("default has no Deployment"),
        "{elsewhere}"
    );
    Ok(())
}
