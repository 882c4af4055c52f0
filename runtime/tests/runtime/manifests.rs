//! The roles and objects that a program's wiring implies.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Event, Node, Pod, Secret},
};
use kube::{CustomResource, CustomResourceExt};
use serde_json::{Value, json};
use watchkeep::{
    Controller, Manager, Next, Query, Settings,
    manifests::{Rule, Verb},
    webhook::Webhook,
};
use watchkeep_testkit::{Check, ensure, ensure_eq, parse_yaml};

use crate::support::{Running, World, kubectl, manager_on, settings};

/// YAML 1.1, which kubectl reads, takes each of these names for a boolean.
#[derive(
    CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(
    group = "manifests.example.com",
    version = "v1",
    kind = "Point",
    namespaced,
    status = "PointSpec"
)]
struct PointSpec {
    /// A description: with a colon, a # and
    ///
    ///     an indented line that is long enough to be folded by a writer of YAML that likes to fold long lines.
    y: Option<i32>,
    on: Option<bool>,
    n: Option<String>,
}

fn operator(settings: Settings) -> Check<Manager> {
    let mut manager = Manager::builder(settings).name("shop").build_offline()?;
    manager.add_crd(Point::crd());
    manager.add_webhook(Webhook::mutating("pods", async |pod: Pod, _| Ok(pod)));
    manager.add_webhook(Webhook::validating("points", async |_: Point, _| Ok(())));
    let one_secret = manager
        .informers()
        .of::<Secret>()
        .matching(Query::all().namespace("default").name("key"))
        .start();
    let controller = Controller::named("points")
        .reconciles(&manager.informer::<Point>())
        .owns(&manager.informer::<Deployment>())
        .watches(&manager.informer::<Node>(), |_| None)
        .reads(&one_secret)
        .needs([
            Rule::on::<Point>(&[Verb::Patch]),
            Rule::on_subresource::<Pod>("eviction", &[Verb::Create]),
        ]);
    manager.add(controller.sync(async |_, _| Ok(Next::Done)));
    Ok(manager)
}

fn elected() -> Settings {
    let mut settings = Settings::default();
    settings.leader_elect = true;
    settings
}

/// A line for each rule: where, on what, and its verbs.
fn rules(manifests: &str) -> Check<Vec<String>> {
    let words = |list: &Value| {
        Vec::from_iter(list.as_array().into_iter().flatten().filter_map(Value::as_str)).join(",")
    };
    let mut lines = Vec::new();
    for role in parse_yaml(manifests)? {
        let place = role["metadata"]["namespace"].as_str().unwrap_or("cluster");
        lines.extend(role["rules"].as_array().into_iter().flatten().map(|rule| {
            let parts = [
                place.into(),
                words(&rule["resources"]),
                words(&rule["resourceNames"]),
                words(&rule["verbs"]),
            ];
            Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
        }));
    }
    lines.sort();
    Ok(lines)
}

#[tokio::test]
async fn the_wiring_implies_the_least_rules() -> Check {
    ensure_eq!(
        rules(&operator(elected())?.manifests("ops", "image")?)?,
        [
            "cluster deployments get,list,watch,create,patch,delete",
            "cluster events create,patch",
            "cluster mutatingwebhookconfigurations shop.ops get,list,watch,patch",
            "cluster nodes list,watch",
            "cluster pods/eviction create",
            "cluster points get,list,watch,patch",
            "cluster points/finalizers update",
            "cluster points/status update,patch",
            "cluster validatingwebhookconfigurations shop.ops get,list,watch,patch",
            "default secrets key list,watch",
            "ops events create",
            "ops leases get,create,update",
            "ops secrets shop-webhooks-ca get,list,watch,create,patch",
        ]
    );
    Ok(())
}

#[tokio::test]
async fn a_right_that_one_controller_does_not_need_stays_for_another() -> Check {
    let mut manager = Manager::builder(Settings::default()).build_offline()?;
    let quiet = Controller::named("quiet").reconciles(&manager.informer::<Pod>()).does_not_need([
        Rule::on::<Pod>(&[Verb::Get, Verb::List]),
        Rule::on::<Event>(&[Verb::Create, Verb::Patch]),
    ]);
    manager.add(quiet.sync(async |_, _| Ok(Next::Done)));
    ensure_eq!(rules(&manager.manifests("ops", "image")?)?, ["cluster pods list,watch"]);

    manager.add(Controller::named("loud").sync(async |_, _| Ok(Next::Done)));
    ensure_eq!(
        rules(&manager.manifests("ops", "image")?)?,
        ["cluster events create,patch", "cluster pods list,watch"]
    );
    Ok(())
}

#[tokio::test]
async fn under_namespace_only_cluster_scoped_kinds_stay_in_the_cluster_role() -> Check {
    let mut settings = elected();
    (settings.namespaces, settings.webhook_cert_dir) = (vec!["a".into()], Some("/certs".into()));
    let manifests = operator(settings)?.manifests("ops", "image")?;
    let rules = rules(&manifests)?;
    ensure_eq!(
        Vec::from_iter(rules.iter().filter(|rule| rule.starts_with("cluster"))),
        ["cluster nodes list,watch"]
    );
    ensure!(
        rules.contains(&"a pods/eviction create".into())
            && manifests.contains("secretName: shop-webhooks-tls")
    );
    Ok(())
}

#[tokio::test]
async fn a_confined_leader_task_may_record_events_wherever_its_rules_reach() -> Check {
    let mut settings = Settings::default();
    settings.namespaces = vec!["a".into()];
    let mut manager = Manager::builder(settings).build_offline()?;
    manager.add_leader_task("census", async |_| Ok(()));
    manager.needs([
        Rule::on::<ConfigMap>(&[Verb::Patch]).in_namespace("b"),
        Rule::on::<Node>(&[Verb::Patch]),
    ]);
    let mut rules = rules(&manager.manifests("ops", "image")?)?;
    rules.retain(|rule| rule.contains("events"));
    ensure_eq!(rules, ["a", "b", "default"].map(|place| format!("{place} events create,patch")));
    Ok(())
}

#[tokio::test]
async fn addresses_that_cannot_work_in_a_pod_are_refused() -> Check {
    for (probes, problem) in [("127.0.0.1:8081", "not on loopback"), (":9443", "both on port 9443")]
    {
        let mut settings = elected();
        settings.health_probe_bind_address = probes.parse()?;
        let error = operator(settings)?.manifests("ops", "image").unwrap_err().to_string();
        ensure!(error.contains(problem), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn two_installs_share_only_the_crds() -> Check {
    let ids = |namespace| -> Check<BTreeSet<_>> {
        let id = |object: Value| {
            json!([object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]])
                .to_string()
        };
        Ok(parse_yaml(&operator(elected())?.manifests(namespace, "image")?)?
            .into_iter()
            .map(id)
            .collect())
    };
    ensure_eq!(
        Vec::from_iter(ids("a")?.intersection(&ids("b")?)),
        [r#"["CustomResourceDefinition",null,"points.manifests.example.com"]"#]
    );
    Ok(())
}

#[tokio::test]
async fn kubectl_reads_the_manifests_as_written_and_the_pods_pass_the_restricted_level() -> Check {
    let world = World::new().await?;
    let level = json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}});
    world.plane.patch(("v1", "Namespace"), &world.namespace, &level).await?;
    let manifests = operator(elected())?.manifests(&world.namespace, "1e3")?;
    let line =
        "apply --dry-run=server --validate=strict --warnings-as-errors --output=json -f all.yaml";
    let applied = kubectl(&world.plane, line, &[("all.yaml", &manifests)])?;
    let applied = serde_json::from_str::<Value>(&applied)?["items"].take();
    let of_kind = |kind: &str| {
        applied
            .as_array()
            .into_iter()
            .flatten()
            .find(|object| object["kind"] == kind)
            .ok_or(format!("no {kind}"))
    };
    ensure_eq!(
        of_kind("CustomResourceDefinition")?["spec"]["versions"][0]["schema"],
        json!(Point::crd().spec.versions[0].schema)
    );
    let container = &of_kind("Deployment")?["spec"]["template"]["spec"]["containers"][0];
    ensure_eq!(
        (&container["image"], &container["readinessProbe"]["httpGet"]["path"]),
        (&json!("1e3"), &json!("/readyz"))
    );
    of_kind("PodDisruptionBudget")?;

    // A webhook on Pods spares those that it needs itself. One on a custom resource spares none.
    let selector = |kind| {
        of_kind(kind).map(
            |configuration| &configuration["webhooks"][0]["namespaceSelector"]["matchExpressions"],
        )
    };
    ensure_eq!(
        selector("MutatingWebhookConfiguration")?[0]["values"],
        json!(["kube-system", "kube-node-lease", "kube-public", world.namespace])
    );
    ensure!(selector("ValidatingWebhookConfiguration")?.is_null());
    Ok(())
}

#[tokio::test]
async fn a_dry_run_is_installed_without_crds_webhooks_or_a_lease() -> Check {
    let mut settings = elected();
    settings.dry_run = true;
    let manifests = operator(settings)?.manifests("ops", "image")?;
    for absent in ["CustomResourceDefinition", "webhook", "leases"] {
        ensure!(!manifests.contains(absent), "{manifests}");
    }
    ensure!(manifests.contains("replicas: 1"));
    Ok(())
}

#[tokio::test]
async fn a_missing_right_fails_a_test_that_would_wait_for_ever_and_names_the_rule() -> Check {
    let world = World::new().await?;
    world.map("a").await?;
    let wire = |manager: &mut Manager| {
        let maps = world.informer::<ConfigMap>(manager);
        manager.add(Controller::named("maps").reconciles(&maps).sync(async move |key, cx| {
            cx.add_finalizer(&maps.get(&key)?.ok_or("it is gone")?, "example.com/a").await?;
            Ok(Next::Done)
        }));
    };
    let mut offline = Manager::builder(Settings::default()).build_offline()?;
    wire(&mut offline);
    let installation =
        world.plane.install_operator(&offline.manifests(&world.namespace, "image")?).await?;
    let mut manager = manager_on(installation.access(), settings()).await?;
    wire(&mut manager);
    let _running = Running::start(manager);
    let failure = installation.run::<()>(std::future::pending()).await.unwrap_err();
    ensure_eq!(
        failure.to_string(),
        format!(
            "the operator's roles lack: patch on configmaps in the namespace {}",
            world.namespace
        )
    );
    Ok(())
}

#[tokio::test]
async fn kubectl_reads_any_text_as_it_was_written() -> Check {
    #[rustfmt::skip]
    const PIECES: [&str; 44] = [
        "\t", "\n", "\n\n", " ", "  ", "\r", "\r\n", "word", "#", ": ", "- ", "---", "...", "|", ">", "'", "\"", "\\",
        "{{", "[", "&a", "*a", "!", "%", "@", "<<", "=", "~", "null", "no", "0o7", "0b1", "1_000", "1:30", "1e3", ".5",
        "2001-01-01", "é", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}", "\u{7f}", "\u{fffe}",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = || {
        let count = random.usize(1..6);
        let long = "long words ".repeat(if random.u8(..) < 40 { 20 } else { 0 });
        String::from_iter((0..count).map(|_| PIECES[random.usize(..PIECES.len())])) + &long
    };
    let texts =
        Vec::from_iter(PIECES.map(String::from).into_iter().chain((0..4000).map(|_| text())));
    let described = |text: &String| (text.clone(), json!({"type": "string", "description": text}));
    let schema =
        json!({"type": "object", "properties": Value::from_iter(texts.iter().map(described))});
    let mut crd = json!(Point::crd());
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = schema;
    let mut manager = Manager::builder(Settings::default()).build_offline()?;
    manager.add_crd(serde_json::from_value(crd.clone())?);

    let (world, line) = (World::new().await?, "create --dry-run=server --output=json -f crd.yaml");
    let applied = kubectl(&world.plane, line, &[("crd.yaml", &manager.crd_manifests()?)])?;
    let applied: Value = serde_json::from_str(&applied)?;
    let at = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    for text in texts {
        ensure_eq!(applied.pointer(at).ok_or("no fields")?[&text]["description"], json!(text));
    }
    Ok(())
}
