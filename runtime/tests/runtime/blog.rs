//! The `blog` example, under the roles of its manifests.

#[path = "../../examples/blog.rs"]
#[expect(dead_code, reason = "its `main` would take over this process's logging and signals")]
pub mod example;

use std::time::Duration;

use serde_json::{Value, json};
use watchkeep::{Manager, Settings};
use watchkeep_testkit::{Check, Kind, consistently, ensure, ensure_eq, eventually};

use crate::support::{A_WHILE, CONFIG_MAP, DEPLOYMENT, SERVICE, World, manager_on};

const BLOG: Kind = ("example.com/v1", "Blog");
const LEASE: Kind = ("coordination.k8s.io/v1", "Lease");

async fn reports(world: &World, reason: &str) {
    eventually("the condition gives the reason", async || {
        ensure_eq!(world.get(BLOG, "news").await?["status"]["conditions"][0]["reason"], reason);
        Ok(())
    })
    .await;
}

async fn serves(world: &World, pages: &Value) {
    eventually("the children serve this version of the pages", async || {
        let template = world.get(DEPLOYMENT, "news").await?["spec"]["template"]["metadata"].clone();
        let version = &template["annotations"]["example.com/pages-version"];
        ensure_eq!(*version, pages["metadata"]["resourceVersion"]);
        ensure_eq!(world.get(SERVICE, "news").await?["spec"]["selector"], template["labels"]);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_blog_operator_follows_its_pages_hands_over_and_cleans_up() -> Check {
    let world = World::new().await?;
    let mut settings = Settings::without_endpoints();
    settings.leader_elect = true;
    settings.leader_election_id = Some("blog".into());
    settings.leader_election_namespace = Some(world.namespace.clone());
    // Longer than any wait here, so only a released Lease changes hands.
    settings.leader_elect_lease_duration = Duration::from_secs(600);
    settings.leader_elect_renew_deadline = Duration::from_secs(500);
    settings.leader_elect_retry_period = Duration::from_millis(500);
    let offline = example::operator(Manager::builder(settings.clone()).build_offline()?);
    let installation =
        world.plane.install_operator(&offline.manifests(&world.namespace, "image")?).await?;
    let identity = installation.identity();
    let start = async || -> Check<_> {
        Ok(example::operator(manager_on(identity.access(), settings.clone()).await?).spawn())
    };
    let holder = async || -> Check<_> {
        Ok(world.get(LEASE, "blog").await?["spec"]["holderIdentity"].clone())
    };

    let first = start().await?;
    world.create(CONFIG_MAP, "directory", json!({"data": {"other": "kept"}})).await?;
    world.create(BLOG, "news", json!({"spec": {"pages": "pages"}})).await?;
    reports(&world, "NoPages").await;
    let pages = world.create(CONFIG_MAP, "pages", json!({"data": {"index.html": "a"}})).await?;
    serves(&world, &pages).await;
    reports(&world, "ChildNotReady").await;
    world.plane.finish_rollout(&world.key("news").to_string()).await?;
    reports(&world, "Synced").await;
    let listed = json!({"other": "kept", "news": "http://news"});
    ensure_eq!(world.get(CONFIG_MAP, "directory").await?["data"], listed);

    let (second, former) = (start().await?, holder().await?);
    first.stop().await?;
    let pages = world.patch(CONFIG_MAP, "pages", json!({"data": {"index.html": "b"}})).await?;
    serves(&world, &pages).await;
    ensure!(holder().await? != former);
    world.delete(SERVICE, "news").await?;
    serves(&world, &pages).await;

    world.delete(BLOG, "news").await?;
    eventually("the finalizer lets the Blog go", async || {
        ensure!(world.list(BLOG).await?.is_empty());
        Ok(())
    })
    .await;
    ensure_eq!(world.get(CONFIG_MAP, "directory").await?["data"], json!({"other": "kept"}));

    let last = holder().await?;
    drop(second);
    consistently(A_WHILE, "a dropped manager leaves its Lease, as a crash would", async || {
        ensure_eq!(holder().await?, last);
        Ok(())
    })
    .await;
    Ok(())
}
