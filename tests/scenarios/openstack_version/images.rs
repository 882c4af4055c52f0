//! From the environment and the spec to the published images.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use futures::{StreamExt, TryStreamExt};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent},
};
use serde_json::{Value, json};
use watchkeep_testkit::DEADLINE;

use super::fixtures::*;
use crate::harness::Outcome;

#[tokio::test]
async fn a_new_version_is_first_not_started_and_then_ready_with_every_image() -> Outcome {
    let cloud = Cloud::new().await?;
    let kind = GroupVersionKind::gvk("core.openstack.org", "v1beta1", VERSION.1);
    let client = cloud.stage.plane.access().client()?;
    let api = Api::<DynamicObject>::all_with(client, &ApiResource::from_gvk(&kind));
    let _operator = cloud.release(1).start().await?;
    let from = api.list(&Default::default()).await?.metadata.resource_version.unwrap_or_default();
    cloud.create_version("1.0.0").await?;
    let status = cloud.shows(&SETTLED).await;

    let written = api.watch(&Default::default(), &from).await?.try_filter_map(async |event| {
        let WatchEvent::Modified(version) = event else { return Ok(None) };
        Ok(Some(version.data).filter(|version| version["status"].is_object()))
    });
    let first = tokio::time::timeout(DEADLINE, Box::pin(written).next()).await?.unwrap()?;
    assert_eq!(summary(&first), ["Ready", "Initialized"].map(|type_| (type_, NOT_STARTED.into())));

    assert_eq!(cloud.version().await?["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(status["availableVersion"], "1.0.0");
    assert_eq!(status.get("deployedVersion"), None);
    assert_eq!(status["serviceDefaults"], json!({"glanceWsgi": "true"}));

    let defaults = status["containerImageVersionDefaults"]["1.0.0"].as_object().unwrap();
    assert_eq!(defaults.len(), 94);
    for stem in STEMS.split_whitespace() {
        let name = stem.replace('_', "") + "Image";
        let (_, url) =
            defaults.iter().find(|(field, _)| field.eq_ignore_ascii_case(&name)).unwrap();
        assert_eq!(*url, format!("img/{}:1", stem.replace("INFRA_DNSMASQ", "NEUTRON_API")));
    }
    let mut expected = defaults.clone();
    expected.remove("edpmOpenstackNetworkExporterImage");
    for field in ["cinderVolumeImage", "manilaShareImage"] {
        let backends = json!({"default": expected.remove(field)});
        expected.insert(format!("{field}s"), backends);
    }
    for alias in ["octaviaApacheImage", "ceilometerProxyImage"] {
        expected.insert(alias.into(), "img/APACHE:1".into());
    }
    assert_eq!(status["containerImages"], Value::Object(expected));
    Ok(())
}

#[tokio::test]
async fn custom_images_show_at_once_and_vanish_when_removed() -> Outcome {
    let cloud = Cloud::new().await?;
    let _operator = cloud.release(1).start().await?;
    cloud.create_version("1.0.0").await?;
    let plain = cloud.shows(&SETTLED).await;

    let custom = json!({
        "novaAPIImage": "nova", "apacheImage": "apache", "edpmOpenstackNetworkExporterImage": "exporter",
        "cinderVolumeImages": {"a": "x", "default": "y"},
    });
    cloud.patch(VERSION, json!({"spec": {"customContainerImages": custom}})).await?;
    let mut expected = plain.clone();
    expected["observedGeneration"] = 2.into();
    let images = &mut expected["containerImages"];
    for field in ["apacheImage", "octaviaApacheImage", "ceilometerProxyImage"] {
        images[field] = "apache".into();
    }
    images["novaAPIImage"] = "nova".into();
    images["openstackNetworkExporterImage"] = "exporter".into();
    images["cinderVolumeImages"]["a"] = "x".into();
    assert_eq!(cloud.shows(&SETTLED).await, expected);
    assert_eq!(cloud.version().await?["spec"]["customContainerImages"], custom);

    cloud.patch(VERSION, json!({"spec": {"customContainerImages": null}})).await?;
    assert_eq!(cloud.shows(&SETTLED).await["containerImages"], plain["containerImages"]);
    Ok(())
}

#[tokio::test]
async fn values_are_trimmed_and_each_variable_that_is_not_known_is_named() -> Outcome {
    let cloud = Cloud::new().await?;
    let operator = (cloud.stage.launch())
        .env("OPENSTACK_RELEASE_VERSION", "1.2.3\r\n")
        .env("OPENSTACK_RELEASE_VERSION_SCHEME", "csvEpochAppend")
        .env("OPERATOR_CONDITION_NAME", "openstack-operator.v1.0.0-0.1234567890.p")
        .env(variable("GLANCE_API"), " r/i:t?a=b\n")
        .env(variable("KSM"), "")
        .env("RELATED_IMAGE_CONTAINER_TEMPLATE_URL_DEFAULT", "stray")
        .env("RELATED_IMAGE_NOVA_API_IMAGE_X_Y", "stray")
        .env("related_image_apache_image_url_default", "stray")
        .env(OsStr::from_bytes(b"RELATED_IMAGE_\xff"), OsStr::from_bytes(b"\xff"))
        .start()
        .await?;
    cloud.create_version("1.2.3.1234567890.p").await?;
    let status = cloud.shows(&SETTLED).await;
    let images = json!({"glanceAPIImage": "r/i:t?a=b", "ksmImage": ""});
    assert_eq!(status["availableVersion"], "1.2.3.1234567890.p");
    assert_eq!(status["containerImageVersionDefaults"], json!({"1.2.3.1234567890.p": images}));
    assert_eq!(status["containerImages"], images);
    for unknown in ["CONTAINER_TEMPLATE", "NOVA_API_IMAGE_X_Y", "image_apache", "IMAGE_\u{fffd}"] {
        assert_eq!(operator.log_lines(&["WARN", "no known image", unknown]), 1, "{unknown}");
    }
    assert_eq!(operator.log_lines(&["WARN"]), 4);
    Ok(())
}

#[tokio::test]
async fn an_unusable_release_exits_2_names_the_variable_and_changes_nothing() -> Outcome {
    let cloud = Cloud::new().await?;
    cloud.install().await?;
    let before = cloud.version().await?;
    let (version, image) = ("OPENSTACK_RELEASE_VERSION", variable("NOVA_API"));
    cloud.stage.launch().refuses_to_start(&[version]).await?;
    for typed in ["", " ", "\"1.0.0\"", "OPENSTACK_RELEASE_VERSION=1.0.0", "1.0.0\u{200b}"] {
        cloud.release(1).env(version, typed).refuses_to_start(&[version]).await?;
    }
    for typed in
        [&b"\xff"[..], b"'r.test/nova:1'", b"r.test/nova:1 # pinned", b"${REGISTRY}/nova:1"]
    {
        cloud.release(1).env(&image, OsStr::from_bytes(typed)).refuses_to_start(&[&image]).await?;
    }

    let bare = || cloud.stage.launch().env(version, "1.0.0");
    bare().refuses_to_start(&[&variable("*"), &image]).await?;
    bare().env(&image, "").refuses_to_start(&[&variable("*")]).await?;
    let misspelt =
        bare().env(variable("NOVA_APL"), "r.test/nova:1").refuses_to_start(&[&image]).await?;
    assert_eq!(misspelt.log_lines(&["WARN", &variable("NOVA_APL")]), 1);
    assert_eq!(cloud.version().await?, before);
    Ok(())
}

#[tokio::test]
async fn an_unknown_or_absent_target_is_an_error_until_it_is_corrected() -> Outcome {
    let cloud = Cloud::new().await?;
    let _operator = cloud.release(1).start().await?;
    let refused = async |target: &str| {
        let error = format!(
            "False/Error/Warning/error occured targetVersion \"{target}\" is not a known version"
        );
        cloud.shows(&[("Ready", &error), ("Initialized", &error)]).await
    };
    cloud.create(VERSION, "main", Value::Null).await?;
    refused("").await;
    cloud.target("9.9.9").await?;
    let status = refused("9.9.9").await;
    assert_eq!(status["availableVersion"], "1.0.0");
    assert_eq!(status["availableServiceDefaults"], json!({"1.0.0": {"glanceWsgi": "true"}}));
    assert_eq!(status.get("containerImages"), None);

    cloud.target("1.0.0").await?;
    let images = &cloud.shows(&SETTLED).await["containerImages"];
    assert_eq!(images["novaAPIImage"], "img/NOVA_API:1");
    cloud.target("").await?;
    assert_eq!(refused("").await["containerImages"], *images);
    Ok(())
}
