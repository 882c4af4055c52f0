//! A fault in the operator must not stop the cluster.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use k8s_openapi::{
    api::{
        certificates::v1::CertificateSigningRequest,
        coordination::v1::Lease,
        core::v1::{ConfigMap, Node},
        storage::v1::CSINode,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::CustomResourceExt;
use serde_json::{Value, json};
use tracing::Level;
use watchkeep::{
    Controller, Manager, Next, Settings,
    webhook::{Operation, Webhook},
};
use watchkeep_testkit::{
    Check, ControlPlane, consistently, ensure, ensure_eq, eventually, free_addr,
};

use super::{CA_SECRET, NAME, Rig, SECRET, limit_size};
use crate::{
    logs::Logs,
    support::{A_WHILE, Running, World, install},
};

const DEGRADED: &str = "watchkeep_webhook_replica_degraded";

async fn is_ready_despite(replica: &Running, words: &[&str]) -> Check {
    let page = eventually("the probe names the cause", async || {
        let page = replica.page("/readyz").await?;
        ensure!(words.iter().all(|word| page.body.contains(word)), "{}", page.body);
        Ok(page)
    })
    .await;
    ensure!(page.code == 200, "{}: {}", page.code, page.body);
    ensure_eq!(replica.total(DEGRADED), 1.0);
    Ok(())
}

#[tokio::test]
async fn a_controllers_fault_stalls_a_new_replica_but_takes_no_serving_one_out() -> Check {
    let (logs, world) = (Logs::capture(Level::WARN), World::new().await?);
    let (widgets, database_is_up) = (world.own_kind(), Arc::new(AtomicBool::new(true)));
    let (kind, is_up) = (widgets.clone(), database_is_up.clone());
    let wire = move |manager: &mut Manager| {
        limit_size(manager);
        let (widgets, is_up) = (manager.informers().dynamic(&kind).start(), is_up.clone());
        let controller = Controller::named("widgets").reconciles(&widgets);
        manager.add(controller.sync(async |_, _| Ok(Next::Done)));
        manager.add_readiness_check("database", async move || {
            if is_up.load(Relaxed) { Ok(()) } else { Err("it is down".into()) }
        });
    };
    let rig = Rig::with(|settings| settings.leader_elect = true, wire).await?;
    let replica = rig.replica().await?;
    replica.unready(&["widgets", "404"]).await;
    install(&world.plane, &widgets, "Namespaced").await?;
    replica.ready().await;

    database_is_up.store(false, Relaxed);
    is_ready_despite(&replica, &["database: it is down"]).await?;
    ensure_eq!(logs.lines("database: it is down").len(), 1);
    database_is_up.store(true, Relaxed);
    eventually("the metric falls", async || {
        ensure_eq!((&*replica.page("/readyz").await?.body, replica.total(DEGRADED)), ("ok\n", 0.0));
        Ok(())
    })
    .await;

    let crd = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    world.plane.delete(crd, &format!("widgets.{}", widgets.group)).await?;
    is_ready_despite(&replica, &["widgets", "404"]).await?;
    ensure!(replica.total("watchkeep_informer_failing_watches") > 0.0);
    rig.installation.run(rig.gadget("a", 1)).await?;
    Ok(())
}

#[tokio::test]
async fn during_a_controllers_fault_a_restarted_replica_serves_and_a_new_release_does_not() -> Check
{
    async fn start(rig: &mut Rig, revision: &'static str, works: bool) -> Check<Running> {
        rig.tune = Box::new(|settings| settings.webhook_revision = Some(revision.into()));
        rig.wire = Box::new(move |manager| {
            limit_size(manager);
            let check = async move || if works { Ok(()) } else { Err("it is down".into()) };
            manager.add_readiness_check("database", check);
        });
        // The API server calls the one that has restarted.
        let is_called = revision == "one" && !works;
        rig.replica_at(if is_called { rig.installation.webhook_addr() } else { free_addr()? }).await
    }
    async fn is_noted(rig: &Rig, revision: &str) -> Check {
        let secret = rig.home.get(SECRET, CA_SECRET).await?;
        ensure_eq!(secret["metadata"]["annotations"]["watchkeep/ready-revision"], revision);
        Ok(())
    }
    let mut rig = Rig::new(limit_size).await?;
    let first = start(&mut rig, "one", true).await?;
    first.ready().await;
    eventually("its revision is noted", async || is_noted(&rig, "one").await).await;
    drop(first);

    let restarted = start(&mut rig, "one", false).await?;
    restarted.ready().await;
    is_ready_despite(&restarted, &["database: it is down"]).await?;
    let bad = start(&mut rig, "two", false).await?;
    eventually("the check alone keeps it unready", async || {
        let page = bad.page("/readyz").await?;
        ensure_eq!((page.code, &*page.body), (503, "database: it is down\n"));
        Ok(())
    })
    .await;

    let good = start(&mut rig, "three", true).await?;
    good.ready().await;
    eventually("the new revision is noted", async || is_noted(&rig, "three").await).await;
    consistently(A_WHILE, "the old one gives way", async || is_noted(&rig, "three").await).await;
    rig.installation.run(rig.gadget("a", 1)).await.map(drop)
}

/// The status and the body with which the server answers a create by `user`.
async fn create_as(
    plane: &ControlPlane,
    user: &str,
    path: &str,
    object: &Value,
) -> Check<(u16, String)> {
    let request = http::Request::post(format!("{path}?dryRun=All"))
        .header("content-type", "application/json")
        .header("impersonate-user", user)
        .header("impersonate-group", "system:masters");
    let response =
        plane.client()?.send(request.body(object.to_string().into_bytes().into())?).await?;
    let status = response.status().as_u16();
    Ok((status, String::from_utf8(response.into_body().collect_bytes().await?.into())?))
}

#[tokio::test]
async fn with_the_operator_down_a_node_can_join_and_the_operator_can_come_back() -> Check {
    let plane = ControlPlane::start().await?;
    let mut manager = Manager::builder(Settings::default()).name(NAME).build_offline()?;
    manager.add_webhook(Webhook::mutating("nodes", async |node: Node, _| Ok(node)));
    let keep = Webhook::validating("keep-nodes", async |_: Node, _| Ok(()));
    manager.add_webhook(keep.on([Operation::Delete]));
    manager.add_webhook(Webhook::validating("csi", async |_: CSINode, _| Ok(())));
    manager.add_webhook(Webhook::validating("csr", async |_: CertificateSigningRequest, _| Ok(())));
    manager.add_webhook(Webhook::validating("leases", async |_: Lease, _| Ok(())));
    manager.add_webhook(Webhook::validating("maps", async |_: ConfigMap, _| Ok(())));
    manager.add_webhook(Webhook::validating("crds", async |_: CustomResourceDefinition, _| Ok(())));
    // Nothing listens at the address that this registers.
    plane.install_operator(&manager.manifests("ops", "image")?).await?;

    let named = json!({"metadata": {"name": "a"}});
    let key = rcgen::KeyPair::generate()?;
    let request = rcgen::CertificateParams::default().serialize_request(&key)?.pem()?;
    let csr = json!({"metadata": {"name": "a"}, "spec": {
        "request": k8s_openapi::ByteString(request.into()),
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["client auth"],
    }});
    let crd = json!(super::conversion::v1::Shelf::crd());
    let csi = json!({"metadata": {"name": "a"}, "spec": {"drivers": []}});
    let leases = |namespace| format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    let maps = |namespace| format!("/api/v1/namespaces/{namespace}/configmaps");
    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

    for (path, object) in [(&*leases("default"), &named), (&maps("default"), &named), (crds, &crd)]
    {
        eventually("an ordinary write is refused", async || {
            let (_, body) = create_as(&plane, "someone", path, object).await?;
            ensure!(body.contains("failed calling webhook"), "{body}");
            Ok(())
        })
        .await;
    }
    let mut refused = Vec::new();
    for (user, path, object) in [
        ("system:bootstrap:a", "/apis/certificates.k8s.io/v1/certificatesigningrequests", &csr),
        ("system:node:a", "/api/v1/nodes", &named),
        ("system:node:a", "/apis/storage.k8s.io/v1/csinodes", &csi),
        ("system:node:a", &leases("kube-node-lease"), &named),
        ("system:kube-controller-manager", &maps("kube-public"), &named),
        // It keeps the endpoints of the Service `kubernetes`, in `default`.
        ("system:apiserver", &maps("default"), &named),
        // A replica writes a conversion's `caBundle` before it is ready.
        ("system:serviceaccount:ops:shop", crds, &crd),
    ] {
        let (status, body) = create_as(&plane, user, path, object).await?;
        refused.extend((status != 201).then_some(body));
    }
    ensure!(refused.is_empty(), "{refused:#?}");

    // No node needs a delete in order to join, so that guard holds.
    plane.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}})).await?;
    ensure!(plane.delete(("v1", "Node"), "a").await.is_err());
    Ok(())
}
