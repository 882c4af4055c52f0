//! Writes of objects that an informer's transform has changed.

use std::sync::Arc;

use serde_json::{Value, json};
use watchkeep::{Cx, Informer};
use watchkeep_testkit::Check;

use crate::support::{GADGET, Gadget, Part, Running, World, context_of};

fn part(name: &str, count: u32) -> Value {
    json!({"name": name, "count": count, "maker": name})
}

async fn trimmed(world: &World) -> Check<(Arc<Gadget>, Cx, (Informer<Gadget>, Running))> {
    let metadata = json!({"finalizers": ["example.com/theirs"], "labels": {"theirs": "1"}});
    let spec = json!({"size": 7, "parts": [part("c", 1), part("hidden", 1), part("a", 1)]});
    world.create(GADGET, "a", json!({"metadata": metadata, "spec": spec})).await?;
    let manager = world.manager().await?;
    let trim = |gadget: &mut Gadget| {
        (gadget.metadata.finalizers, gadget.metadata.labels, gadget.spec.size) = (None, None, 0);
        gadget.spec.parts.retain(|part| part.name != "hidden");
        gadget.spec.parts.reverse();
    };
    let gadgets = manager.informers().of().matching(world.here()).transform(trim).start();
    gadgets.synced().await;
    let (cx, running) = context_of(manager).await;
    Ok((gadgets.get(&world.key("a"))?.ok_or("absent")?, cx, (gadgets, running)))
}

#[tokio::test]
async fn an_update_keeps_what_a_transform_removed() -> Check {
    let world = World::new().await?;
    let (gadget, cx, _running) = trimmed(&world).await?;
    cx.update(&gadget, |gadget| {
        gadget.metadata.labels.get_or_insert_default().insert("ours".into(), "2".into());
        gadget.spec.parts.remove(1);
        gadget.spec.parts[0].count = 2;
        gadget.spec.parts.push(Part { name: "new".into(), count: 3 });
    })
    .await?;
    let stored = world.get(GADGET, "a").await?;
    let parts = json!([part("hidden", 1), part("a", 2), {"name": "new", "count": 3}]);
    assert_eq!(stored["spec"], json!({"size": 7, "parts": parts}));
    assert_eq!(stored["metadata"]["labels"], json!({"theirs": "1", "ours": "2"}));
    assert_eq!(stored["metadata"]["finalizers"], json!(["example.com/theirs"]));
    Ok(())
}

#[tokio::test]
async fn a_finalizer_is_added_beside_those_that_a_transform_removed() -> Check {
    let world = World::new().await?;
    let (gadget, cx, _running) = trimmed(&world).await?;
    cx.add_finalizer(&gadget, "example.com/ours").await?;
    let finalizers = world.get(GADGET, "a").await?["metadata"]["finalizers"].take();
    assert_eq!(finalizers, json!(["example.com/theirs", "example.com/ours"]));
    Ok(())
}
