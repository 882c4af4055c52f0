use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, Patch},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use watchkeep_testkit::{Error, Result, crash_sweep, ensure, eventually};

use crate::{CONFIG_MAP, Outcome, POOL, config_map};

/// Gives `parent` a child, and then notes that it has. Only a fixed name makes that safe to repeat.
async fn adopt(maps: Api<ConfigMap>, child: ObjectMeta) -> kube::Result<()> {
    if maps.get("parent").await?.data.is_none() {
        let child = ConfigMap { metadata: child, ..ConfigMap::default() };
        match maps.create(&Default::default(), &child).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            other => drop(other?),
        }
        let note = Patch::Merge(json!({"data": {"child": "made"}}));
        maps.patch("parent", &Default::default(), &note).await?;
    }
    Ok(())
}

async fn sweep(child: ObjectMeta) -> Result<Vec<String>> {
    let plane = POOL.shared().await?;
    crash_sweep(async |run| {
        let namespace = plane.fresh_namespace().await?;
        plane.create(&config_map(&namespace, "parent")).await?;
        let client = plane.access().via(run.proxy(&plane).await?).client()?;
        let maps = Api::namespaced(client, &namespace);
        let start = || Ok(AbortOnDropHandle::new(tokio::spawn(adopt(maps.clone(), child.clone()))));
        let noted = eventually("the child is noted", async || {
            let parent = plane.get(CONFIG_MAP, &format!("{namespace}/parent")).await?;
            ensure!(parent.ok_or("absent")?["data"].is_object());
            Ok(())
        });
        run.drive(start, noted.map(Ok)).await?.await??;
        Ok(plane.list(CONFIG_MAP, Some(&namespace)).await?.len())
    })
    .await
}

#[tokio::test]
async fn a_sound_controller_is_crashed_after_each_write_and_passes() -> Outcome {
    let crashes = sweep(ObjectMeta { name: Some("child".into()), ..ObjectMeta::default() }).await?;
    let methods = Vec::from_iter(crashes.iter().filter_map(|write| write.split(' ').next()));
    assert_eq!(methods, ["POST", "PATCH"]);
    Ok(())
}

#[tokio::test]
async fn a_fragile_controller_fails_and_the_write_is_named() {
    let generated = ObjectMeta { generate_name: Some("child-".into()), ..ObjectMeta::default() };
    match sweep(generated).await {
        Err(Error::Crash { number: 1, write, cause, .. }) => {
            assert!(write.starts_with("POST ") && write.ends_with("/configmaps"), "{write}");
            assert_eq!(cause, "the end state is 3, not 2");
        }
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_panic_keeps_its_message() {
    let error = crash_sweep::<()>(async |_| panic!("a literal")).await.unwrap_err();
    assert!(format!("{error:?}").contains("a literal"), "{error:?}");
}
