//! What Helm makes of the charts, without a cluster.

use std::{collections::BTreeMap, ffi::OsStr, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::process::Run;

/// By kind, namespace and name.
type Objects = BTreeMap<String, Value>;

fn objects(yaml: &str) -> Result<Objects> {
    let documents =
        serde_saphyr::from_multiple::<Value>(yaml)?.into_iter().filter(|it| !it.is_null());
    let id = |object: &Value| {
        let parts =
            [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]];
        Vec::from_iter(parts.into_iter().filter_map(Value::as_str)).join(" ")
    };
    Ok(documents.map(|object| (id(&object), object)).collect())
}

struct Chart<'a> {
    search_path: &'a OsStr,
    program: &'a Path,
    pod_flags: &'a str,
    folder: tempfile::TempDir,
}

impl<'a> Chart<'a> {
    fn write(search_path: &'a OsStr, program: &'a Path, pod_flags: &'a str) -> Result<Self> {
        let chart = Self { search_path, program, pod_flags, folder: tempfile::tempdir()? };
        // The second time over the first.
        for _ in 0..2 {
            chart.manifests("--helm chart --image localhost:5000/team/image:1.10", "")?;
        }
        chart.helm("lint --strict chart")?;
        Ok(chart)
    }

    fn manifests(&self, own_flags: &str, more_pod_flags: &str) -> Result<String> {
        let line = format!("manifests {own_flags} -- {} {more_pod_flags}", self.pod_flags);
        Command::new(self.program).args(line.split_whitespace()).current_dir(&self.folder).run()
    }

    fn helm(&self, line: &str) -> Result<String> {
        let mut helm = Command::new("helm");
        helm.env("PATH", self.search_path).args(line.split(' ')).current_dir(&self.folder).run()
    }

    fn render(&self, release: &str, values: Value) -> Result<Objects> {
        fs::write(self.folder.path().join("values.json"), values.to_string())?;
        objects(&self.helm(&format!("template {release} chart -n 123 --no-hooks -f values.json"))?)
    }

    fn renders_what_is_printed(&self, name: &str) -> Result<()> {
        let on = json!({"enabled": true});
        let monitoring = json!({"monitoring": {"serviceMonitor": on, "alerts": on}});
        let all = "--only crds,roles,workload,webhooks,service-monitor,alerts";
        for (values, parts) in [(json!({}), ""), (monitoring, all)] {
            let flags = format!("-n 123 --image localhost:5000/team/image:1.10 {parts}");
            let (mut printed, rendered) =
                (objects(&self.manifests(&flags, "")?)?, self.render(name, values)?);
            for crd in printed.values_mut().filter(|it| it["kind"] == "CustomResourceDefinition") {
                crd["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
            }
            ensure!(printed.keys().eq(rendered.keys()), "{name} has {:?}", rendered.keys());
            for (printed, rendered) in printed.values().zip(rendered.values()) {
                ensure!(printed == rendered, "{name} prints {printed}, and renders {rendered}");
            }
        }
        Ok(())
    }
}

/// Each rule, and where it holds.
fn rules(objects: &Objects) -> Vec<String> {
    let mut rules = Vec::new();
    for role in objects.values() {
        for mut rule in role["rules"].as_array().into_iter().flatten().cloned() {
            let verbs = rule["verbs"].take();
            let verbs = verbs.as_array().into_iter().flatten();
            rules.extend(
                verbs.map(|verb| format!("{} {rule} {verb}", role["metadata"]["namespace"])),
            );
        }
    }
    rules.sort();
    rules.dedup();
    rules
}

pub fn check(search_path: &OsStr, binary: &Path, generated: &Path, example: &Path) -> Result<()> {
    Chart::write(search_path, binary, "run --controllers=watcher,klusterlet --metrics-secure")?
        .renders_what_is_printed("watchkeep")?;
    Chart::write(search_path, example, "--release=2")?.renders_what_is_printed("shop")?;
    let chart = Chart::write(search_path, generated, "")?;
    chart.renders_what_is_printed("web-shop")?;

    let confined = chart.render("web-shop", json!({"namespaces": ["a", "123"]}))?;
    let printed = objects(&chart.manifests("-n 123 --image i", "--namespace=123,a")?)?;
    ensure!(rules(&confined) == rules(&printed), "{:#?}", rules(&confined));
    let webhook = &confined["ValidatingWebhookConfiguration web-shop.123"]["webhooks"][0];
    ensure!(
        webhook["namespaceSelector"]["matchExpressions"][0]["values"] == json!(["a", "123"]),
        "{webhook}"
    );

    let (tolerations, secrets) = (json!([{"operator": "Exists"}]), json!([{"name": "pull"}]));
    let values = json!({
        "image": {"repository": "other", "tag": 20_260_101}, "imagePullSecrets": secrets, "replicaCount": 3,
        "resources": {"limits": null}, "nodeSelector": null, "tolerations": tolerations,
        "commonLabels": {"team": "{{ a }}"}, "extraArgs": ["--log-level=debug"], "namespaces": ["a"],
        "monitoring": {"dashboard": {"enabled": true}},
    });
    let rendered = chart.render("prod", values)?;
    let spec = &rendered.get("Deployment 123 prod-web-shop").context("no Deployment")?["spec"];
    let (pod, labels) = (
        &spec["template"]["spec"],
        json!({"app.kubernetes.io/name": "web-shop", "app.kubernetes.io/instance": "prod"}),
    );
    let container = &pod["containers"][0];
    for (found, wanted) in [
        (&spec["replicas"], json!(3)),
        (&spec["selector"]["matchLabels"], labels.clone()),
        (&rendered["Service 123 prod-web-shop-webhooks"]["spec"]["selector"], labels),
        (&spec["template"]["metadata"]["labels"]["team"], json!("{{ a }}")),
        (
            &rendered["ConfigMap 123 prod-web-shop-dashboard"]["metadata"]["labels"]["team"],
            json!("{{ a }}"),
        ),
        (&pod["imagePullSecrets"], secrets),
        (&pod["tolerations"], tolerations),
        (&pod["nodeSelector"], Value::Null),
        (&container["image"], json!("other:20260101")),
        (&container["resources"]["limits"], Value::Null),
        (&container["args"], json!(["--leader-elect", "--log-level=debug", "--namespace=a"])),
    ] {
        ensure!(*found == wanted, "the chart has {found} in place of {wanted}");
    }
    ensure!(!json!(rendered).to_string().contains("@helm:"), "a name was not filled in");

    for (values, cause) in [
        (json!({"replicas": 3}), "replicas"),
        (json!({"image": {"tag": 1.5}}), "tag"),
        (json!({"namespaces": ["a,b"]}), "namespaces"),
        (json!({"extraArgs": ["--partitions=4"]}), "write the chart again"),
    ] {
        let refusal =
            chart.render("prod", values).err().with_context(|| format!("a bad {cause} passed"))?;
        ensure!(refusal.to_string().contains(cause), "{refusal}");
    }
    let refusal =
        chart.manifests("--helm . --image i", "").err().context("it wrote among other files")?;
    ensure!(refusal.to_string().contains("not empty"), "{refusal}");
    Ok(())
}
