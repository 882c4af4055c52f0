//! The sweep finds no bug in the examples that have a custom resource and a controller.

use clap::Parser;
use kube::CustomResourceExt;
use serde_json::{Value, json};
use watchkeep::{Manager, Stepper};
use watchkeep_testkit::{Access, ChangeSweep, Check, ControlPlane, Property, change_sweep};

use super::{sized, sweep};
use crate::{
    blog, bundle, database, example::site, fleet, ports::from_kube_runtime as banner,
    support::POOL, tenants::allow,
};

const RESTORE: &str = r#"{"do": "restore"}"#;

fn sample(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "shop"}, "spec": spec})
}

fn map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "1"}})
}

async fn passes(
    plane: &ControlPlane,
    operator: fn(Manager) -> Manager,
    sample: Value,
    configure: impl for<'a> FnOnce(ChangeSweep<'a>) -> ChangeSweep<'a>,
) -> Check {
    let report = sweep(plane, operator, &sample, |sweep| configure(sized(sweep))).await??;
    println!("{}: {report}", sample["kind"]);
    assert!(!report.changed.is_empty(), "{report}");
    Ok(())
}

#[tokio::test]
async fn the_blog_example_passes_and_survives_a_restore() -> Check {
    fn with_pages(sweep: ChangeSweep<'_>) -> ChangeSweep<'_> {
        let maps = ["pages", "drafts", blog::example::DIRECTORY].map(map);
        maps.iter()
            .fold(sweep, ChangeSweep::beside)
            .values("/spec/pages", ["drafts", "pages", "none"])
    }
    let (plane, blog) = (POOL.lease().await?, sample("Blog", json!({"pages": "pages"})));
    sweep(&plane, blog::example::operator, &blog, |it| with_pages(it).replay(RESTORE)).await??;
    passes(&plane, blog::example::operator, blog, with_pages).await
}

#[tokio::test]
async fn the_site_example_passes_and_survives_a_restore() -> Check {
    let plane = POOL.lease().await?;
    let operator = async |access: Access| -> Check<_> {
        let kubeconfig = format!("--kubeconfig={}", access.kubeconfig_file()?.display());
        let flags =
            ["site", &kubeconfig, "--metrics-bind-address=0", "--health-probe-bind-address=0"];
        Ok(site::operator(site::Flags::try_parse_from(flags)?).await?)
    };
    let namespace = plane.fresh_namespace().await?;
    let manifests = operator(plane.access()).await?.manifests(&namespace, "image")?;
    let installation = plane.install_operator(&manifests).await?;
    let start = async || Ok(operator(installation.access()).await?.stepped().await?);
    let sweep =
        || change_sweep(&installation, &sample("Site", json!({"image": "a:1", "replicas": 2})));
    sweep().replay(RESTORE).run(&start, Stepper::come_to_rest).await?;
    let report = sized(sweep()).run(&start, Stepper::come_to_rest).await?;
    println!("Site: {report}");
    assert!(!report.changed.is_empty(), "{report}");
    Ok(())
}

#[tokio::test]
async fn the_fleet_example_passes() -> Check {
    let fleet = sample("Fleet", json!({"members": ["a", "b"], "port": 80}));
    passes(&*POOL.lease().await?, fleet::example::operator, fleet, |sweep| sweep).await
}

#[tokio::test]
async fn the_database_example_passes() -> Check {
    let plane = POOL.lease().await?;
    plane.ensure_namespace("kube-public").await?;
    let spec = json!({"image": "postgres:17", "storage": "1Gi", "replicas": 2});
    passes(&plane, database::example::operator, sample("Database", spec), |sweep| {
        // With an autoscaler, the count is that one's to change.
        sweep.keeps("StatefulSet", "/spec/replicas")
    })
    .await
}

#[tokio::test]
async fn the_bundle_example_passes() -> Check {
    let plane = POOL.lease().await?;
    let namespace = plane.fresh_namespace().await?;
    allow(&plane, &namespace, &["*"], &["*"]).await?;
    let mut bundle =
        sample("Bundle", json!({"serviceAccount": "tenant", "manifests": [map("prices")]}));
    bundle["metadata"]["namespace"] = namespace.into();
    // A Bundle with no account could never be cleaned up.
    let nobody = r#"{"do": "set", "field": "/spec/serviceAccount", "to": ""}"#;
    let report =
        sweep(&plane, bundle::example::operator, &bundle, |it| it.replay(nobody)).await??;
    assert_eq!((report.steps, report.rejected.len()), (0, 1), "{report}");
    // The clean-up has only the account's rights, so by design a delete waits while those are missing.
    passes(&plane, bundle::example::operator, bundle, |it| it.fixed("/spec/serviceAccount")).await
}

#[tokio::test]
async fn the_port_from_kube_runtime_passes_but_for_the_write_at_each_sync_that_it_admits() -> Check
{
    let operator = |mut manager: Manager| {
        manager.add_crd(banner::Banner::crd());
        banner::operator(manager)
    };
    let (plane, banner) = (POOL.lease().await?, sample("Banner", json!({"text": "Hello"})));
    passes(&plane, operator, banner, |sweep| sweep.skip(Property::RestartsQuietly)).await
}
