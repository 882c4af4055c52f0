use std::sync::Arc;

use kube::core::PartialObjectMeta;
use watchkeep_informer::Query;

use crate::support::*;

#[tokio::test]
async fn two_subscribers_share_one_list_one_watch_and_one_copy() -> Outcome {
    let rig = Rig::paged().await?;
    let one = synced(rig.widgets().start()).await;
    let two = rig.informers.clone().of::<Widget>().matching(rig.query()).compact().start();
    let (first, second) = (Recorder::new(&one), Recorder::new(&two));
    rig.put("a", 1).await?;
    first.hears(&["added a 1"]).await;
    second.hears(&["added a 1"]).await;
    assert!(Arc::ptr_eq(&one.list().complete()?[0], &two.list().complete()?[0]));
    assert_eq!((rig.lists().len(), rig.watches().len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn another_type_scope_selector_or_option_gets_a_watch_of_its_own() -> Outcome {
    let rig = Rig::shared().await?;
    let start_each = || -> Outcome<_> {
        let widgets = [
            rig.widgets(),
            rig.widgets().matching(Query::all().namespace("default")),
            rig.widgets().matching(rig.query().labels("a=1".parse()?)),
            rig.widgets().matching(rig.query().labels("a=2".parse()?)),
            rig.widgets().matching(rig.query().name("a")),
            rig.widgets().with_managed_fields(),
            rig.widgets().transform(|widget| widget.spec.size = 1),
            rig.widgets().transform(|widget| widget.spec.size = 2),
        ];
        let metadata = rig.informers.of::<PartialObjectMeta<Widget>>().matching(rig.query());
        Ok((widgets.map(|builder| builder.start()), metadata.start()))
    };
    let _twice = [start_each()?, start_each()?];
    assert_eq!(rig.metric("watches"), 9.0);
    rig.watching(9).await;
    Ok(())
}

#[tokio::test]
async fn the_order_of_selector_terms_does_not_prevent_sharing() -> Outcome {
    let rig = Rig::shared().await?;
    let one = rig.query().labels("a=1,b=2".parse()?).name("x").field_not("metadata.name", "y");
    let two = rig.query().labels("b=2,a=1".parse()?).field_not("metadata.name", "y").name("x");
    let _both = [one, two].map(|query| rig.widgets().matching(query).start());
    assert_eq!(rig.metric("watches"), 1.0);
    Ok(())
}

#[tokio::test]
async fn transforms_that_capture_are_not_shared() -> Outcome {
    let rig = Rig::shared().await?;
    rig.put("a", 1).await?;
    let scaled = [2, 3].map(|by| rig.widgets().transform(move |w| w.spec.size *= by).start());
    for (informer, size) in scaled.into_iter().zip([2, 3]) {
        assert_eq!(synced(informer).await.list().complete()?[0].spec.size, size);
    }
    Ok(())
}
