//! Tests that step.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use watchkeep::{Controller, Next, Severity, StepError};
use watchkeep_testkit::{Check, ControlPlane, Fault, Match};

use crate::{
    logs::Logs,
    support::{CONFIG_MAP, World},
};

/// Does to each ConfigMap what its name says.
async fn stepper(world: &World) -> Check<watchkeep::Stepper> {
    let mut manager = world.manager().await?;
    let maps = world.informer::<ConfigMap>(&manager);
    manager.add(Controller::named("c").reconciles(&maps).sync(async move |key, cx| {
        let Some(map) = maps.get(&key)? else { return Ok(Next::Done) };
        let stamp = match key.name() {
            "fail" => return Err("as told".into()),
            "flap" => map.resource_version().unwrap_or_default(),
            _ => "once".into(),
        };
        cx.update(&map, |map| drop(map.annotations_mut().insert("stamp".into(), stamp))).await?;
        cx.record(&map, Severity::Normal, "Stamped", "It has a stamp");
        Ok(Next::Done)
    }));
    Ok(manager.stepped().await?)
}

#[tokio::test]
async fn a_step_sees_the_tests_last_write_and_shows_what_the_sync_did() -> Check {
    let world = World::new().await?;
    let mut stepper = stepper(&world).await?;
    world.proxy.add(Match::any(), Fault::DelayEvents(std::time::Duration::from_millis(200)));
    world.map("a").await?;
    let step = stepper.sync("c", world.key("a")).await?;
    assert_eq!(step.writes, ["update configmaps a"]);
    assert_eq!((&step.events[0].about, &*step.events[0].reason), (&world.key("a"), "Stamped"));
    assert_eq!(step.result.unwrap(), Next::Done);
    assert!(stepper.sync("c", world.key("a")).await?.writes.is_empty());

    assert!(matches!(stepper.sync("d", world.key("a")).await, Err(StepError::NoSuchController(_))));
    assert!(matches!(stepper.sync("c", "a").await, Err(StepError::NoSuchController(_))));
    Ok(())
}

#[tokio::test]
async fn settling_names_the_key_that_never_comes_to_rest() -> Check {
    let world = World::new().await?;
    let mut stepper = stepper(&world).await?;
    world.map("calm").await?;
    for (name, cause) in [("fail", "as told"), ("flap", "update configmaps flap")] {
        world.map(name).await?;
        let error = stepper.settle().await.unwrap_err().to_string();
        assert!(error.contains(&world.key(name).to_string()) && error.contains(cause), "{error}");
        world.delete(CONFIG_MAP, name).await?;
        stepper.settle().await?;
    }
    assert!(stepper.settle().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn coming_to_rest_returns_the_error_of_a_key_for_as_long_as_it_fails() -> Check {
    let world = World::new().await?;
    let mut stepper = stepper(&world).await?;
    world.map("calm").await?;
    world.map("fail").await?;
    for _ in 0..2 {
        let error = format!("c fails on {}: as told", world.key("fail"));
        assert_eq!(stepper.come_to_rest().await?, [error]);
    }
    world.delete(CONFIG_MAP, "fail").await?;
    assert_eq!(stepper.come_to_rest().await?, [""; 0]);
    world.map("flap").await?;
    assert!(matches!(stepper.come_to_rest().await, Err(StepError::Restless { .. })));
    Ok(())
}

#[tokio::test]
async fn a_passing_test_logs_no_error_from_the_start_of_its_server_to_the_end() -> Check {
    let logs = Logs::capture(tracing::Level::ERROR);
    let world = World::on(ControlPlane::start().await?).await?;
    let mut stepper = stepper(&world).await?;
    world.map("a").await?;
    stepper.settle().await?;
    world.map("fail").await?;
    assert!(stepper.sync("c", world.key("fail")).await?.result.is_err());
    drop((stepper, world));
    tokio::task::yield_now().await;
    assert_eq!(logs.lines("ERROR"), [""; 0]);
    Ok(())
}
