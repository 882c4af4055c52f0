//! Selectors, indexes, and informers without a full type.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::core::{ApiResource, PartialObjectMeta};
use serde_json::{Value, json};
use tokio::time::timeout;
use watchkeep_informer::{Event, Key, Query};
use watchkeep_testkit::DEADLINE;

use crate::support::*;

fn config_map(rig: &Rig, name: &str) -> Value {
    let metadata = json!({"namespace": rig.namespace, "name": name});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"k": "v"}})
}

#[tokio::test]
async fn an_object_that_leaves_a_label_selector_arrives_as_a_delete() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(3).await?;
    rig.label("w000", json!({"tier": "web"})).await?;
    rig.label("w001", json!({"tier": "db", "canary": ""})).await?;
    let query = rig.query().labels("tier in (web,db),!canary".parse()?);
    let events = Recorder::new(&synced(rig.widgets().matching(query).start()).await);
    rig.put("w002", 7).await?;
    rig.label("w001", json!({"canary": null})).await?;
    rig.label("w000", json!({"tier": "cache"})).await?;
    events.hears(&["listed w000 0", "added w001 1", "deleted w000 0"]).await;
    Ok(())
}

#[tokio::test]
async fn field_selectors_pick_objects_and_their_values_stay_text() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(2).await?;
    for (query, wanted) in [
        (rig.query().name("w001"), &["w001"][..]),
        (rig.query().field_not("metadata.name", "w001"), &["w000"]),
        (rig.query().field_not("metadata.name", r"x\,metadata.name=w000&"), &["w000", "w001"]),
    ] {
        let widgets = synced(rig.widgets().matching(query).start()).await;
        assert_eq!(names(widgets.list().complete()?), wanted);
    }
    let unsupported = rig.widgets().matching(rig.query().field("spec.size", "1")).start();
    assert!(failure(&unsupported).await.to_string().contains("spec.size"));
    Ok(())
}

#[tokio::test]
async fn cluster_scoped_objects_are_keyed_by_name() -> Outcome {
    let rig = Rig::shared().await?;
    let only = Query::all().name(&rig.namespace);
    let namespaces = synced(rig.informers.of::<Namespace>().matching(only).start()).await;
    assert!(namespaces.get(&Key::named(&rig.namespace))?.is_some());
    assert!(namespaces.get(&Key::named("default"))?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_metadata_only_informer_asks_for_no_more_and_follows_changes() -> Outcome {
    let rig = Rig::shared().await?;
    let builder = rig.informers.of::<PartialObjectMeta<ConfigMap>>().matching(rig.query());
    let maps = synced(builder.start()).await;
    let mut events = maps.subscribe();
    rig.plane.create(&config_map(&rig, "a")).await?;
    assert!(matches!(timeout(DEADLINE, events.next()).await?, Some(Event::Added { .. })));
    maps.relist();
    assert!(matches!(timeout(DEADLINE, events.next()).await?, Some(Event::Resynced { .. })));
    rig.plane.delete(CONFIG_MAP, &rig.key("a").to_string()).await?;
    assert!(matches!(timeout(DEADLINE, events.next()).await?, Some(Event::Deleted { .. })));
    for request in [rig.lists(), rig.watches()].concat() {
        assert!(request.headers["accept"].to_str()?.contains("as=PartialObjectMetadata"));
    }
    Ok(())
}

#[tokio::test]
async fn a_dynamic_informer_gives_listed_and_watched_objects_their_type() -> Outcome {
    let rig = Rig::shared().await?;
    rig.plane.create(&config_map(&rig, "listed")).await?;
    let builder = rig.informers.dynamic(&ApiResource::erase::<ConfigMap>(&()));
    let maps = synced(builder.matching(rig.query()).start()).await;
    rig.plane.create(&config_map(&rig, "watched")).await?;
    timeout(DEADLINE, maps.subscribe().take(2).count()).await?;
    for name in ["listed", "watched"] {
        let map = maps.get(&rig.key(name))?.ok_or("absent")?;
        assert_eq!(map.types.as_ref().map(|types| &*types.kind), Some("ConfigMap"));
        assert_eq!(map.data["data"], json!({"k": "v"}));
    }
    Ok(())
}

#[tokio::test]
async fn an_index_covers_old_and_new_objects_under_any_number_of_values() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(7).await?;
    let widgets = synced(rig.widgets().start()).await;
    let by_factor = widgets.index(|widget| {
        let size = widget.spec.size;
        [2, 3, 3, 5].into_iter().filter(move |&factor| size > 0 && size.is_multiple_of(factor))
    });
    assert_eq!(names(by_factor.get(&3).complete()?), ["w003", "w006"]);
    assert_eq!(names(by_factor.get_any([&3, &2]).complete()?), ["w002", "w003", "w004", "w006"]);
    assert!(by_factor.get(&7).complete()?.is_empty());

    rig.put("w005", 9).await?;
    rig.delete("w006").await?;
    rig.cache_equals_the_server(&widgets).await;
    assert_eq!(by_factor.keys(&3), [rig.key("w003"), rig.key("w005")]);
    assert!(!by_factor.values().contains(&5));
    Ok(())
}

#[tokio::test]
async fn greater_and_less_select_as_the_server_does() -> Outcome {
    let rig = Rig::shared().await?;
    rig.fill(5).await?;
    for (name, rank) in [("w000", "2"), ("w001", "010"), ("w002", "high"), ("w003", "")] {
        rig.label(name, json!({"rank": rank})).await?;
    }
    let all = synced(rig.widgets().start()).await;
    for (text, wanted) in
        [("rank>2", &["w001"][..]), ("rank < 10", &["w000"]), ("rank>1,rank<11", &["w000", "w001"])]
    {
        let selected =
            synced(rig.widgets().matching(rig.query().labels(text.parse()?)).start()).await;
        assert_eq!(names(selected.list().complete()?), wanted, "{text}");
        assert_eq!(names(all.list().matching(&text.parse()?).complete()?), wanted, "{text}");
    }
    for text in ["rank>", "rank>x", "rank>-1", "rank>=1", "rank<1.5"] {
        assert!(text.parse::<watchkeep_informer::Selector>().is_err(), "{text}");
    }
    Ok(())
}

#[tokio::test]
async fn a_metadata_informer_takes_whole_objects_from_a_server_without_that_view() -> Outcome {
    use watchkeep_testkit::{Answer, Fault, Match};

    let rig = Rig::paged().await?;
    let stored = rig.plane.create(&config_map(&rig, "listed")).await?;
    let version = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
    let list = json!({"kind": "ConfigMapList", "metadata": version, "items": [stored]});
    rig.http.add(
        Match::any().reads(),
        Fault::Answer(Answer::raw(200, "application/json", list.to_string())),
    );
    let maps = rig.informers.of::<PartialObjectMeta<ConfigMap>>().matching(rig.query());
    let maps = synced(maps.start()).await;
    let mut events = maps.subscribe();
    rig.inject(json!({"type": "ADDED", "object": config_map(&rig, "watched")}).to_string()).await;
    for name in ["listed", "watched"] {
        assert_eq!(timeout(DEADLINE, events.next()).await?.map(|e| e.key()), Some(rig.key(name)));
    }
    for request in [&rig.lists()[0], &rig.watches()[0]] {
        assert!(request.headers["accept"].to_str()?.ends_with(",application/json"));
    }
    Ok(())
}
