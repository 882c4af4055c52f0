use std::iter::successors;

use serde_json::{Value, json};
use watchkeep_testkit::{ControlPlane, Crds, Error, Kind};

use crate::{CONFIG_MAP, Outcome, POOL, config_map};

const WIDGET: Kind = ("example.com/v1", "Widget");
const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
";

fn widget(name: &str) -> Value {
    json!({"apiVersion": WIDGET.0, "kind": WIDGET.1, "metadata": {"name": name, "finalizers": ["example.com/hold"]}, "size": 1})
}

#[tokio::test]
async fn objects_are_written_and_read_as_json() -> Outcome {
    let plane = POOL.lease().await?;
    let namespace = plane.fresh_namespace().await?;
    let key = format!("{namespace}/a");
    assert_eq!(plane.get(CONFIG_MAP, &key).await?, None);

    plane
        .apply_yaml(&format!(
            "---\n{}\n---\n# nothing\n---\n{}",
            config_map(&namespace, "a"),
            config_map(&namespace, "b")
        ))
        .await?;
    let mut patched = plane.patch(CONFIG_MAP, &key, &json!({"data": {"x": "1"}})).await?;
    assert_eq!(plane.list(CONFIG_MAP, Some(&namespace)).await?[0], patched);
    patched["data"] = json!({"y": "2"});
    plane.replace(&patched).await?;
    assert_eq!(plane.get(CONFIG_MAP, &key).await?.unwrap()["data"], json!({"y": "2"}));
    assert!(plane.delete(CONFIG_MAP, &key).await?);
    assert!(!plane.delete(CONFIG_MAP, &key).await?);

    plane.create_all((0..600).map(|n| config_map(&namespace, &format!("c{n}")))).await?;
    assert_eq!(plane.list(CONFIG_MAP, Some(&namespace)).await?.len(), 601);
    plane.purge(CONFIG_MAP).await?;
    assert_eq!(plane.list(CONFIG_MAP, Some(&namespace)).await?.len(), 0);
    plane.remove_namespace(&namespace).await?;
    assert_eq!(plane.get(("v1", "Namespace"), &namespace).await?, None);
    Ok(())
}

#[tokio::test]
async fn mistakes_are_named() -> Outcome {
    let plane = POOL.lease().await?;
    let empty = tempfile::tempdir()?;
    let failures = [
        (plane.get(CONFIG_MAP, "a").await.unwrap_err(), "namespace/name"),
        (plane.get(("v1", "Nothing"), "a").await.unwrap_err(), "no kind Nothing"),
        (plane.create(&json!({"kind": "Pod"})).await.unwrap_err(), "no apiVersion"),
        (
            plane.create(&config_map("absent", "a")).await.unwrap_err(),
            "404: namespaces \"absent\" not found",
        ),
        (
            plane.patch_status(CONFIG_MAP, "a/b", &json!({"phase": 1})).await.unwrap_err(),
            "\"status\"",
        ),
        (plane.apply_yaml("a: [").await.unwrap_err(), "invalid YAML"),
        (plane.install_crds("kind: Pod").await.unwrap_err(), "its kind is \"Pod\""),
        (plane.install_crds(empty.path()).await.unwrap_err(), "holds no definition"),
        (plane.binaries().path("kube-nothing").unwrap_err(), "holds no kube-nothing"),
    ];
    for (error, expected) in failures {
        let mut chain = successors(Some(&error as &dyn std::error::Error), |&error| error.source());
        assert!(chain.any(|link| link.to_string().contains(expected)), "{error:?}");
    }
    assert_eq!(plane.get(CONFIG_MAP, "default/a?b c").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_crd_is_installed_replaced_and_removed() -> Outcome {
    let plane = POOL.lease().await?;
    plane.remove_crd("widgets.example.com").await?;
    let folder = tempfile::tempdir()?;
    std::fs::write(
        folder.path().join("widgets.yaml"),
        format!("\u{feff}{}", WIDGETS.replace('\n', "\r\n")),
    )?;
    std::fs::write(folder.path().join("README.txt"), "not: [yaml")?;
    plane.install_crds(Crds::Folder(folder.path().to_owned())).await?;
    plane.create(&widget("a")).await?;
    assert_eq!(
        plane.patch_status(WIDGET, "a", &json!({"status": {"ok": true}})).await?["status"]["ok"],
        true
    );

    let crd = async || {
        plane
            .get(("apiextensions.k8s.io/v1", "CustomResourceDefinition"), "widgets.example.com")
            .await
    };
    let before = crd().await?;
    plane.install_crds(WIDGETS).await?;
    assert_eq!(crd().await?, before);

    plane.install_crds(WIDGETS.replace(", x-kubernetes-preserve-unknown-fields: true", "")).await?;
    assert_eq!(plane.create(&widget("pruned")).await?["size"], Value::Null);

    plane.remove_crd("widgets.example.com").await?;
    assert_eq!(plane.raw("GET", "/apis/example.com/v1/widgets", "").await?.code, 404);
    plane.install_crds(WIDGETS).await?;
    assert_eq!(plane.list(WIDGET, None).await?.len(), 0);
    Ok(())
}

async fn assert_expires(plane: &ControlPlane, kind: Kind<'_>, path: &str) -> Outcome {
    let list: Value = serde_json::from_str(&plane.raw("GET", path, "").await?.body)?;
    let version = list["metadata"]["resourceVersion"].as_str().ok_or("no version")?;
    plane.expire_watches(kind).await?;
    let reply = plane
        .raw("GET", &format!("{path}?watch=true&timeoutSeconds=5&resourceVersion={version}"), "")
        .await?;
    let event: Value = serde_json::from_str(&reply.body)?;
    assert_eq!(
        (reply.code, &event["type"], &event["object"]["code"]),
        (200, &json!("ERROR"), &json!(410))
    );
    Ok(())
}

#[tokio::test]
async fn old_watches_of_custom_and_built_in_kinds_get_a_real_410() -> Outcome {
    let plane = POOL.lease().await?;
    plane.install_crds(WIDGETS).await?;
    assert_expires(&plane, WIDGET, "/apis/example.com/v1/widgets").await?;
    assert_expires(&plane, CONFIG_MAP, "/api/v1/configmaps").await
}

#[tokio::test]
async fn two_leases_are_two_clusters_and_a_stopped_server_is_started_for_the_next() -> Outcome {
    let (first, second) = tokio::try_join!(POOL.lease(), POOL.lease())?;
    let namespace = first.fresh_namespace().await?;
    assert_eq!(second.get(("v1", "Namespace"), &namespace).await?, None);

    first.stop_server();
    assert!(matches!(first.list(CONFIG_MAP, None).await, Err(Error::Transport { .. })));
    drop(first);
    // From a task, which also shows that the futures are `Send`.
    tokio::spawn(async {
        let plane = POOL.lease().await?;
        plane.install_crds(WIDGETS).await?;
        plane.purge(WIDGET).await?;
        plane.admin().await?.requests().await
    })
    .await??;
    Ok(())
}

#[tokio::test]
async fn a_bad_server_flag_is_reported_in_the_servers_words() {
    let error = ControlPlane::builder()
        .progress_notify(true)
        .flag("--no-such-flag")
        .start()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");
}

#[tokio::test]
async fn an_apply_keeps_text_that_yaml_would_change() -> Outcome {
    let plane = POOL.shared().await?;
    let mut map = config_map(&plane.fresh_namespace().await?, "a");
    map["data"] = json!({"text": "é \u{7f} \u{85} \u{2028} \u{ffff} 😀"});
    assert_eq!(plane.apply(&map).await?["data"], map["data"]);
    Ok(())
}
