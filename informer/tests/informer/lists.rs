use std::sync::Arc;

use watchkeep_informer::CacheError;
use watchkeep_testkit::{Answer, Fault, Match, ensure, eventually};

use crate::support::*;

#[tokio::test]
async fn a_list_comes_in_pages_and_asks_for_no_version() -> Outcome {
    let rig = Rig::paged().await?.with(|options| options.page_size = 4)?;
    rig.fill(10).await?;
    let widgets = synced(rig.widgets().start()).await;
    assert_eq!(widgets.list().complete()?.len(), 10);
    let lists = rig.lists();
    let asked = lists.iter().map(|list| {
        (list.param("limit"), list.param("continue").is_some(), list.param("resourceVersion"))
    });
    assert_eq!(Vec::from_iter(asked), [false, true, true].map(|later| (Some("4"), later, None)));
    Ok(())
}

#[tokio::test]
async fn nothing_shows_before_the_last_page_and_no_write_between_pages_is_missed() -> Outcome {
    let rig = Rig::paged().await?.with(|options| options.page_size = 2)?;
    rig.fill(3).await?;
    let second_page = rig.http.add(Match::any().param("continue"), Fault::Hang);
    let widgets = rig.widgets().start();
    let events = Recorder::new(&widgets);
    eventually("the second page is asked for", async || {
        ensure!(second_page.hits() > 0);
        Ok(())
    })
    .await;
    assert!(matches!(widgets.get(&rig.key("w000")), Err(CacheError::NotListed { .. })));
    assert!(widgets.list().complete().is_err() && !widgets.has_synced());
    rig.delete("w000").await?;
    second_page.remove();
    events.hears(&["listed w000 0", "listed w001 1", "listed w002 2", "deleted w000 0"]).await;
    Ok(())
}

#[tokio::test]
async fn an_expired_continue_token_is_followed_by_one_unpaged_list() -> Outcome {
    let rig = Rig::paged().await?.with(|options| options.page_size = 2)?;
    rig.fill(3).await?;
    rig.http.add(Match::any().param("continue"), Fault::Answer(Answer::status(410)));
    let widgets = rig.widgets().start();
    let events = Recorder::new(&widgets);
    events.hears(&["listed w000 0", "listed w001 1", "listed w002 2"]).await;
    rig.delete("w000").await?;
    events.hears(&["deleted w000 0"]).await;
    let lists = rig.lists();
    let limits = Vec::from_iter(lists.iter().map(|list| list.param("limit")));
    assert_eq!(limits, [Some("2"), Some("2"), None]);
    Ok(())
}

#[tokio::test]
async fn a_relist_keeps_unchanged_objects_undecoded_and_shows_them_as_resyncs() -> Outcome {
    let rig = Rig::paged().await?.with(|options| options.page_size = 2)?;
    rig.fill(3).await?;
    let census = Census::default();
    let widgets = synced(rig.widgets().transform(census.transform()).start()).await;
    let (before, events) = (widgets.list().complete()?, Recorder::new(&widgets));
    events.take(3).await;
    rig.http.add(Match::any(), Fault::HoldEvents);
    rig.put("w001", 7).await?;
    widgets.relist();
    events.hears(&["resynced w000 0", "updated w001 1 7", "resynced w002 2"]).await;
    let after = widgets.list().complete()?;
    let same = before.iter().zip(&after).map(|(before, after)| Arc::ptr_eq(before, after));
    assert_eq!(Vec::from_iter(same), [true, false, true]);
    assert_eq!((census.decoded(), rig.metric("relists_total")), (4, 1.0));
    Ok(())
}

#[tokio::test]
async fn managed_fields_are_skipped_unless_asked_for() -> Outcome {
    let rig = Rig::shared().await?;
    rig.put("listed", 1).await?;
    for (builder, kept) in [(rig.widgets(), false), (rig.widgets().with_managed_fields(), true)] {
        let widgets = synced(builder.start()).await;
        rig.put("watched", 1).await?;
        rig.cache_equals_the_server(&widgets).await;
        let all = widgets.list().complete()?;
        let found = Vec::from_iter(all.iter().map(|w| w.metadata.managed_fields.is_some()));
        assert_eq!(found, [kept; 2]);
        rig.delete("watched").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_later_page_that_meets_a_429_is_asked_for_again() -> Outcome {
    let rig = Rig::paged().await?.with(|options| options.page_size = 2)?;
    rig.fill(3).await?;
    let busy = Fault::Answer(Answer::status(429).retry_after(1));
    rig.http.add(Match::any().param("continue").times(1), busy);
    assert_eq!(synced(rig.widgets().start()).await.list().complete()?.len(), 3);
    let [_, refused, repeated] = &rig.lists()[..] else { panic!("{:?}", rig.lists()) };
    assert_eq!(refused.param("continue"), repeated.param("continue"));
    assert!((repeated.at - refused.at).as_secs() >= 1);
    Ok(())
}
