//! What an author says of a kind holds for every use of it.

use kube::{
    Api, CustomResource,
    api::{DynamicObject, Patch},
    core::ApiResource,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::Level;
use watchkeep::kinds;
use watchkeep::{Manager, Settings, webhook::Webhook};
use watchkeep_testkit::{Check, Kind, Match, ensure, ensure_eq, eventually, rule};

use crate::{
    logs::Logs,
    support::{World, context_of, install, kind_of, manager_on, settings},
};

pub const LOGIN: Kind = ("kinds.example.com/v1", "Login");

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "kinds.example.com", version = "v1", kind = "Login", namespaced)]
#[kube(schema = "disabled")]
pub struct LoginSpec {
    pub password: String,
}

pub async fn install_logins(world: &World) -> Check {
    kinds::set_confidential::<Login>(&(), true);
    install(&world.plane, &ApiResource::erase::<Login>(&()), "Namespaced").await
}

async fn world_with_logins() -> Check<World> {
    let world = World::new().await?;
    install_logins(&world).await?;
    Ok(world)
}

fn login(password: &str) -> Value {
    json!({"spec": {"password": password}})
}

#[tokio::test]
async fn a_kind_is_shown_or_withheld_in_errors_warnings_and_diffs_as_its_author_says() -> Check {
    let world = World::new().await?;
    let resource = world.own_kind();
    install(&world.plane, &resource, "Namespaced").await?;
    let stored = world.create(kind_of(&resource), "a", login("old")).await?;
    let stored: DynamicObject = serde_json::from_value(stored)?;

    for is_confidential in [false, true] {
        kinds::set_confidential::<DynamicObject>(&resource, is_confidential);
        let (logs, mut settings) = (Logs::capture(Level::INFO), settings());
        settings.dry_run = true;
        let (cx, _running) = context_of(manager_on(world.access(), settings).await?).await;
        let invalid = json!({"metadata": {"labels": {"a": "hunter2!"}}});
        let error = cx.dynamic(resource.clone()).patch(&stored, &invalid).await.unwrap_err();
        let api: Api<DynamicObject> =
            Api::namespaced_with(cx.cluster().client(), &world.namespace, &resource);
        let patch = json!({"metadata": {"hunter2": 1}, "spec": {"password": "hunter2"}});
        api.patch("a", &Default::default(), &Patch::Merge(patch)).await?;

        let (warning, diff) = (logs.lines("the API server warns"), logs.lines("spec.password"));
        for shown in [format!("{error} {error:?}"), warning.concat(), diff.concat()] {
            let found = (shown.contains("withheld"), shown.contains("hunter2"));
            ensure!(found == (is_confidential, !is_confidential), "{shown}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_denied_write_of_a_confidential_kind_names_the_missing_right() -> Check {
    let world = world_with_logins().await?;
    let identity = world.plane.identity([]).await?;
    let (cx, _running) = context_of(manager_on(identity.access(), settings()).await?).await;
    let denial = cx.create(&world.draft::<Login>("a", login("hunter2"))).await.unwrap_err();
    let right = format!("create logins.kinds.example.com in the namespace {:?}", world.namespace);
    ensure!(denial.to_string().contains(&format!("403 Forbidden: cannot {right}")), "{denial}");
    let denial = cx.get::<Login>(&world.key("a")).await.unwrap_err();
    ensure!(denial.to_string().contains(r#"cannot get resource "logins""#), "{denial}");
    Ok(())
}

#[tokio::test]
async fn a_confidential_kinds_mark_says_nothing_of_its_values() -> Check {
    let world = world_with_logins().await?;
    let ((cx, _running), mut marks) = (world.context().await?, Vec::new());
    for password in ["one", "another"] {
        let stored = cx.apply_if_changed(&world.draft::<Login>("a", login(password))).await?;
        ensure_eq!(stored.spec.password, password);
        marks.push(stored.metadata.annotations.clone().ok_or("it has no mark")?);
    }
    ensure_eq!(marks[0], marks[1]);
    Ok(())
}

#[tokio::test]
async fn no_json_of_a_confidential_kind_is_kept_for_updates() -> Check {
    let world = world_with_logins().await?;
    let identity = world.plane.identity([]).await?;
    let rights = [rule(&["kinds.example.com"], &["logins"], &["get", "list", "watch", "update"])];
    identity.grant(&*world.namespace, rights).await?;
    let manager = manager_on(identity.via(&world.proxy), settings()).await?;
    let logins = world.informer::<Login>(&manager);
    logins.synced().await;
    let (cx, _running) = context_of(manager).await;
    // Of another kind, only the first update would read its object.
    for name in ["first", "second", "third", "fourth"] {
        world.create(LOGIN, name, login("old")).await?;
        let cached = eventually("it is cached", async || {
            Ok(logins.get(&world.key(name))?.ok_or("absent")?)
        });
        cx.update(&cached.await, |login| login.spec.password = "new".into()).await?;
        ensure_eq!(world.proxy.seen(Match::path(format!("logins/{name}"))).len(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_webhook_spares_the_api_server_unless_its_kind_is_custom() -> Check {
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
    #[kube(group = "routes.k8s.io", version = "v1", kind = "Route", namespaced)]
    #[kube(schema = "disabled")]
    struct RouteSpec {}

    let is_spared = || -> Check<bool> {
        let mut manager = Manager::builder(Settings::default()).name("shop").build_offline()?;
        manager.add_webhook(Webhook::validating("routes", async |_: Route, _| Ok(())));
        Ok(manager.manifests("ops", "image")?.contains("system:apiserver"))
    };
    ensure!(is_spared()?);
    kinds::set_custom::<Route>(&(), true);
    ensure!(!is_spared()?);
    Ok(())
}
