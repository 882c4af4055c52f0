//! Protobuf and gzip, with the server's JSON as the oracle.

use std::{fmt::Debug, sync::Arc};

use k8s_openapi::{
    api::{
        admissionregistration, apps, autoscaling, batch, coordination, core::v1 as core, discovery,
        events, flowcontrol, networking, policy, rbac, scheduling, storage,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::core::{ApiResource, PartialObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};
use watchkeep_client::Client;
use watchkeep_informer::{Key, Object, Query, untyped::Factory};
use watchkeep_testkit::{Answer, Fault, Match, Pool, ensure, ensure_eq, eventually};

use crate::support::*;

/// Objects to which the server adds its defaults.
const OBJECTS: &str = include_str!("formats.yaml");

/// The default server lists in pages on some etcds, and streams on others.
const POOLS: [&Pool; 2] = [&POOL, &STREAMING];

async fn equals_its_json<K>(rig: &Rig, query: Query) -> Outcome
where
    K: Object<DynamicType = ()> + PartialEq + Debug,
{
    let namespace = query.only_namespace().map(String::from);
    let informer =
        synced(rig.informers.of::<K>().matching(query).with_managed_fields().start()).await;
    assert_eq!(rig.metric("protobuf_watches"), 1.0, "{}", K::kind(&()));
    let kind = (&*K::api_version(&()), &*K::kind(&()));
    // Once as listed, and once as watched.
    for round in ["listed", "watched"] {
        let live = eventually("the cache equals the server's JSON", async || {
            let live = rig.plane.list(kind, namespace.as_deref()).await?;
            let mut live = Vec::<Arc<K>>::deserialize(Value::from(live))?;
            live.sort_by_key(|object| Key::of(&**object));
            ensure!(!live.is_empty(), "there is no {kind:?}");
            ensure_eq!(informer.list().complete()?, live);
            Ok(live)
        });
        let (first, patch) =
            (Key::of(&*live.await[0]), json!({"metadata": {"annotations": {"round": round}}}));
        rig.plane.patch(kind, &first.to_string(), &patch).await?;
    }
    Ok(())
}

#[tokio::test]
async fn live_objects_of_built_in_kinds_equal_their_json() -> Outcome {
    for pool in POOLS {
        let rig = Rig::shared_in(pool).await?;
        rig.plane.apply_yaml(&OBJECTS.replace("NAMESPACE", &rig.namespace)).await?;
        macro_rules! each {
            ($query:expr; $($kind:ty)*) => {$(equals_its_json::<$kind>(&rig, $query).await?;)*};
        }
        each! { rig.query();
            core::Pod core::Service core::Secret core::ConfigMap core::PersistentVolumeClaim
            apps::v1::Deployment apps::v1::StatefulSet apps::v1::ControllerRevision batch::v1::CronJob
            autoscaling::v2::HorizontalPodAutoscaler coordination::v1::Lease discovery::v1::EndpointSlice
            events::v1::Event networking::v1::Ingress networking::v1::NetworkPolicy
            policy::v1::PodDisruptionBudget
        }
        each! { Query::all();
            core::Node rbac::v1::ClusterRole rbac::v1::ClusterRoleBinding flowcontrol::v1::FlowSchema
            flowcontrol::v1::PriorityLevelConfiguration scheduling::v1::PriorityClass storage::v1::CSIDriver
            admissionregistration::v1::ValidatingWebhookConfiguration
        }
    }
    Ok(())
}

#[tokio::test]
async fn metadata_is_protobuf_and_custom_resources_and_dynamic_objects_are_json() -> Outcome {
    for pool in POOLS {
        let mut rig = Rig::shared_in(pool).await?;
        let stored = rig.put("a", 1).await?;
        let metadata = rig.informers.of::<PartialObjectMeta<Widget>>().matching(rig.query());
        let metadata = synced(metadata.with_managed_fields().start()).await;
        assert_eq!(
            metadata.get(&rig.key("a"))?.unwrap().metadata,
            ObjectMeta::deserialize(&stored["metadata"])?
        );
        let dynamic = rig.informers.dynamic(&ApiResource::erase::<core::ConfigMap>(&()));
        let _json = (
            synced(rig.widgets().start()).await,
            synced(dynamic.matching(rig.query()).start()).await,
        );
        rig = rig.with(|options| options.protobuf = false)?;
        let _forced =
            synced(rig.informers.of::<core::Secret>().matching(rig.query()).start()).await;
        assert_eq!((rig.metric("watches"), rig.metric("protobuf_watches")), (4.0, 1.0));
    }
    Ok(())
}

#[derive(Debug, Deserialize)]
struct Switch {
    metadata: ObjectMeta,
    #[serde(rename = "type")]
    state: State,
}

#[derive(Debug, Deserialize, PartialEq)]
enum State {
    On,
    Off,
}

impl k8s_openapi::Resource for Switch {
    const API_VERSION: &str = "v1";
    const GROUP: &str = "";
    const KIND: &str = "Secret";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "secrets";
    type Scope = k8s_openapi::NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Switch {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[tokio::test]
async fn in_protobuf_a_bad_secret_stops_nothing_and_is_not_logged_and_a_relist_decodes_nothing()
-> Outcome {
    for pool in POOLS {
        let rig = Rig::shared_in(pool).await?;
        let put = async |name: &str, state: &str| {
            let metadata = json!({"namespace": rig.namespace, "name": name});
            let data = json!({"password": "hunter2"});
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": state, "stringData": data});
            rig.plane.create(&secret).await
        };
        put("a-bad", "hunter2").await?;
        put("b-good", "On").await?;
        let decoded = Arc::new(parking_lot::Mutex::new(0));
        let (count, builder) =
            (decoded.clone(), rig.informers.of::<Switch>().matching(rig.query()));
        let switches = synced(builder.transform(move |_| *count.lock() += 1).start()).await;
        put("c-bad", "hunter2").await?;
        put("d-good", "Off").await?;
        eventually("the last one arrives", async || {
            ensure_eq!(switches.get(&rig.key("d-good"))?.ok_or("not yet")?.state, State::Off);
            Ok(())
        })
        .await;
        let error = switches.get(&rig.key("a-bad")).unwrap_err().to_string();
        assert!(error.contains("type: expected one of `On`, `Off`"), "{error}");
        assert_eq!((rig.metric("undecodable_objects"), rig.metric("protobuf_watches")), (2.0, 1.0));

        let before = *decoded.lock();
        switches.relist();
        eventually("it lists again", async || {
            ensure_eq!(rig.metric("relists_total"), 1.0);
            Ok(())
        })
        .await;
        assert_eq!(*decoded.lock(), before);
        let log = rig.log();
        assert!(
            log.contains("unreadable") && !log.contains("hunter2") && !log.contains("aHVudGVy"),
            "{log}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_in_protobuf_keeps_its_message_and_a_damaged_event_leads_to_a_relist() -> Outcome
{
    let rig = Rig::shared().await?;
    let config_maps = || rig.informers.of::<core::ConfigMap>().matching(rig.query());
    let refused = config_maps().matching(Query::all().field("unheard.of", "1")).start();
    let error = failure(&refused).await;
    assert!(error.code() == Some(400) && error.to_string().contains("unheard.of"), "{error}");
    drop(refused);

    let config_maps = synced(config_maps().start()).await;
    rig.inject(b"\xff\xff\xff").await;
    rig.logs("not a watch event").await;
    healthy(&config_maps).await;
    assert_eq!(rig.metric("relists_total"), 1.0);
    Ok(())
}

/// 600 kB that compress well, where the server compresses from 128 kB.
async fn with_large_config_maps() -> Outcome<Rig> {
    let rig = Rig::shared().await?.with(|options| options.streaming_lists = false)?;
    let config_map = |n| {
        let (metadata, data) =
            (json!({"namespace": rig.namespace, "name": format!("c{n}")}), "x".repeat(200_000));
        json!({"apiVersion": CONFIG_MAP.0, "kind": CONFIG_MAP.1, "metadata": metadata, "data": {"x": data}})
    };
    rig.plane.create_all((0..3).map(config_map)).await?;
    Ok(rig)
}

#[tokio::test]
async fn a_list_comes_compressed_unless_the_kubeconfig_forbids_it() -> Outcome {
    let mut rig = with_large_config_maps().await?;
    // Only a compressed list gets through.
    rig.http.add(Match::any().reads(), Fault::Truncate(20_000));
    for protobuf in [true, false] {
        rig = rig.with(|options| options.protobuf = protobuf)?;
        let all = synced(rig.informers.of::<core::ConfigMap>().matching(rig.query()).start()).await;
        let sizes = all.list().complete()?.into_iter().map(|c| c.data.as_ref().unwrap()["x"].len());
        assert_eq!(Vec::from_iter(sizes), [200_000; 3]);
    }
    assert!(rig.watches().iter().all(|watch| watch.headers["accept-encoding"] == "identity"));

    let (mut config, options) =
        (rig.plane.access().via(&rig.tcp).config(), rig.informers.options());
    config.disable_compression = true;
    let plain = Factory::start(
        Client::builder(options.into()).connect(config)?,
        options.clone(),
        Default::default(),
    );
    let error = failure(&plain.of::<core::ConfigMap>().matching(rig.query()).start()).await;
    assert!(error.to_string().contains("truncated"), "{error}");
    Ok(())
}

#[tokio::test]
async fn the_size_limit_applies_to_what_a_list_expands_to() -> Outcome {
    let mut rig = with_large_config_maps().await?;
    for (protobuf, watched) in [(true, "d0"), (false, "d1")] {
        rig =
            rig.with(|options| (options.protobuf, options.max_object_size) = (protobuf, 100_000))?;
        let all = synced(rig.informers.of::<core::ConfigMap>().matching(rig.query()).start()).await;
        let (metadata, data) = (
            json!({"namespace": rig.namespace, "name": watched}),
            json!({"x": "x".repeat(200_000)}),
        );
        let large =
            json!({"apiVersion": "v1", "kind": CONFIG_MAP.1, "metadata": metadata, "data": data});
        rig.plane.create(&large).await?;
        for name in ["c0", "c2", watched] {
            eventually("it is unreadable", async || {
                let error = all.get(&rig.key(name)).err().ok_or("no error")?;
                ensure!(error.to_string().contains("larger than the limit of 100000"), "{error}");
                Ok(())
            })
            .await;
        }
        assert_eq!(rig.metric("relists_total"), 0.0);
    }
    Ok(())
}

#[tokio::test]
async fn a_server_may_answer_in_json_when_asked_for_protobuf() -> Outcome {
    let rig = Rig::shared().await?.with(|options| options.streaming_lists = false)?;
    let item = json!({"metadata": {"namespace": rig.namespace, "name": "a"}});
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": [item]}).to_string();
    rig.http.add(Match::any().reads(), Fault::Answer(Answer::raw(200, "application/json", list)));
    rig.http.add(Match::any().watches(), Fault::Hang);
    let all = synced(rig.informers.of::<core::ConfigMap>().matching(rig.query()).start()).await;
    assert_eq!(
        (names(all.list().complete()?), rig.metric("protobuf_watches")),
        (vec!["a".into()], 0.0)
    );
    Ok(())
}
