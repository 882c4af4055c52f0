//! One life cycle of each controller, with a crash after each of its writes in turn.

use serde_json::{Value, json};
use watchkeep_testkit::{Check, ControlPlane, Kind, SweepRun, crash_sweep, ensure, eventually};

use crate::{
    cluster_operator::fixtures as co,
    harness::{Launch, Outcome, Stage},
    klusterlet::fixtures as kl,
    multicluster_agent::rig as mc,
    openstack_version::fixtures as os,
    watcher::fixtures as wa,
};

/// Plays `script` against the binary, and returns every object of these kinds once it is idle.
async fn play(
    run: &SweepRun,
    stage: &Stage,
    launch: impl Fn() -> Launch,
    script: impl Future<Output = Outcome>,
    (namespace, kinds): (Option<&str>, &[Kind<'_>]),
) -> Check<Vec<Value>> {
    let access = stage.identity.via(run.proxy(&stage.plane).await?);
    let start = || Ok(launch().access(access.clone()).spawn()?);
    let operator = run.drive(start, async { Ok(script.await?) }).await?;
    operator.ready().await;
    operator.idle().await;
    lasting_state(&stage.plane, namespace, kinds).await
}

async fn lasting_state(
    plane: &ControlPlane,
    namespace: Option<&str>,
    kinds: &[Kind<'_>],
) -> Check<Vec<Value>> {
    let mut objects = Vec::new();
    for &kind in kinds {
        objects.extend(plane.list(kind, namespace).await?);
    }
    objects.iter_mut().for_each(drop_what_differs_between_runs);
    Ok(objects)
}

fn drop_what_differs_between_runs(value: &mut Value) {
    const FIELDS: [&str; 6] = [
        "uid",
        "resourceVersion",
        "managedFields",
        "namespace",
        "creationTimestamp",
        "lastTransitionTime",
    ];
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !FIELDS.contains(&&**name));
            fields.values_mut().for_each(drop_what_differs_between_runs);
        }
        Value::Array(entries) => entries.iter_mut().for_each(drop_what_differs_between_runs),
        _ => {}
    }
}

/// Fails unless a crash followed a write with each of these methods and path endings.
fn assert_swept(crashes: &[String], expected: &[(&str, &str)]) {
    for (method, end) in expected {
        let found = crashes.iter().any(|write| write.starts_with(method) && write.ends_with(end));
        assert!(found, "no crash after {method} {end} in {crashes:#?}");
    }
}

#[tokio::test]
async fn the_cluster_operator_controller_survives_every_crash() -> Outcome {
    let stage = co::stage().await?;
    let crashes = crash_sweep(async |run| {
        stage.plane.purge(co::OPERATOR).await?;
        let script = async {
            co::converged(&stage, "4.7.0").await;
            co::damage(&stage).await?;
            co::converged(&stage, "4.7.0").await;
            stage.plane.delete(co::OPERATOR, co::NAME).await?;
            co::converged(&stage, "4.7.0").await;
            Ok(())
        };
        play(run, &stage, || co::at(&stage, "4.7.0"), script, (None, &[co::OPERATOR])).await
    });
    assert_swept(&crashes.await?, &[("POST", "clusteroperators"), ("PUT", "status")]);
    Ok(())
}

#[tokio::test]
async fn the_klusterlet_controller_survives_every_crash() -> Outcome {
    let stage = kl::stage().await?;
    let plane = &stage.plane;
    let crashes = crash_sweep(async |run| {
        plane.purge(kl::KLUSTERLET).await?;
        kl::healthy_agents(plane, kl::NS, kl::K).await?;
        let script = async {
            for name in [kl::K, "doomed"] {
                plane.create(&kl::klusterlet(name, json!({}))).await?;
            }
            kl::reports(plane, kl::K, kl::healthy(kl::K)).await;
            plane.delete(kl::KLUSTERLET, "doomed").await?;
            kl::set_pods(plane, kl::NS, kl::WORK, (1, 3)).await?;
            let degraded = [kl::ready(kl::K), kl::desired(3), kl::short_of(2, kl::WORK)];
            kl::reports(plane, kl::K, degraded).await;
            Ok(())
        };
        play(run, &stage, || stage.launch(), script, (None, &[kl::KLUSTERLET])).await
    });
    assert_swept(&crashes.await?, &[("PUT", "status")]);
    Ok(())
}

#[tokio::test]
async fn the_watcher_controller_survives_every_crash() -> Outcome {
    let stage = wa::stage().await?;
    let plane = &stage.plane;
    wa::create(plane, &wa::gateway(wa::G, &["a.example"])).await?;
    let crashes = crash_sweep(async |run| {
        let mut midway = Vec::new();
        let script = async {
            wa::create(plane, &wa::watcher(wa::W)).await?;
            wa::reaches(plane, wa::W, "Ready").await;
            plane.patch(wa::WATCHER, wa::W, &json!({"spec": {"serviceInfo": {"port": 9}}})).await?;
            wa::reaches(plane, wa::W, "Ready").await;
            midway =
                lasting_state(plane, None, &wa::KINDS).await.map_err(anyhow::Error::from_boxed)?;
            plane.delete(wa::WATCHER, wa::W).await?;
            wa::gone(plane, wa::WATCHER, wa::W).await;
            Ok(())
        };
        let end = play(run, &stage, || stage.launch(), script, (None, &wa::KINDS)).await?;
        Ok((midway, end))
    });
    let route = "virtualservices/w";
    let writes =
        [("PATCH", "watchers/w"), ("POST", "virtualservices"), ("PUT", route), ("DELETE", route)];
    assert_swept(&crashes.await?, &writes);
    Ok(())
}

#[tokio::test]
async fn the_openstack_version_controller_survives_every_crash() -> Outcome {
    let cloud = os::Cloud::new().await?;
    let plane = &cloud.stage.plane;
    let crashes = crash_sweep(async |run| {
        let mut midway = Vec::new();
        let script = async {
            cloud.create_version("1.0.0").await?;
            cloud.shows(&os::SETTLED).await;
            cloud.create_plane("main").await?;
            cloud.report(os::PLANE, json!({"conditions": os::conditions(&["Ready"], &[])})).await?;
            cloud.has("/status/deployedVersion", "1.0.0").await;
            let custom = json!({"customContainerImages": {"agentImage": "mine"}});
            cloud.patch(os::VERSION, json!({"spec": custom})).await?;
            cloud.has("/status/containerImages/agentImage", "mine").await;
            midway = lasting_state(plane, None, &[os::VERSION])
                .await
                .map_err(anyhow::Error::from_boxed)?;
            for kind in [os::VERSION, os::PLANE] {
                plane.delete(kind, &cloud.key("main")).await?;
            }
            cloud.has("", ()).await;
            Ok(())
        };
        let end =
            play(run, &cloud.stage, || cloud.release(1), script, (None, &[os::VERSION])).await?;
        Ok((midway, end))
    });
    assert_swept(&crashes.await?, &[("", "openstackversions/main"), ("", "status")]);
    Ok(())
}

#[tokio::test]
async fn the_agent_survives_every_crash() -> Outcome {
    let rig = mc::Rig::new().await?;
    let kinds = [mc::SECRET, mc::COMPONENT, mc::APP];
    let (local, namespace) = (&rig.local.plane, Some(&*rig.namespace));
    let crashes = crash_sweep(async |run| {
        local.purge(mc::PROJECT).await?;
        let kubeconfig = rig.account.via(run.proxy(&rig.admin).await?).kubeconfig();
        rig.set_agent_secret(Some(&kubeconfig), Some(mc::HERE)).await?;
        let mut midway = Vec::new();
        let script = async {
            let application = rig.place_application().await?;
            rig.all_copied(&application).await;
            rig.edit(mc::SECRET, "s", json!({"data": {"key": mc::bytes("two")}})).await?;
            rig.copy_has(mc::SECRET, "s", "/data/key", mc::bytes("two")).await;
            let entry = mc::entry(mc::HERE, "Succeeded", "done");
            rig.report(mc::APP, "a", &entry).await?;
            let reported = eventually("the report arrives", async || {
                ensure!(rig.source(mc::APP, "a").await?["status"]["clusters"][0] == entry);
                let sources = lasting_state(&rig.admin, namespace, &kinds).await?;
                Ok([sources, lasting_state(local, namespace, &kinds).await?].concat())
            });
            midway = reported.await;
            for (kind, name) in application.into_iter().rev() {
                rig.remove(kind, name).await?;
            }
            rig.gone(&application).await;
            Ok(())
        };
        let launch = || rig.launch().args(["--agent-heartbeat=1h"]);
        let end = play(run, &rig.local, launch, script, (namespace, &kinds)).await?;
        Ok((midway, end))
    });
    let writes =
        [("POST", "secrets"), ("PUT", "secrets/s"), ("PUT", "a/status"), ("DELETE", "secrets/s")];
    assert_swept(&crashes.await?, &writes);
    Ok(())
}
