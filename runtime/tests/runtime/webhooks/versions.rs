//! Server-side applies that move between the versions of a CRD. For those the server converts parts of objects.

use kube::{CustomResourceExt, core::crd::merge_crds};
use serde_json::{Value, json};
use watchkeep::{Manager, webhook::Conversion};
use watchkeep_testkit::{Check, ensure, ensure_eq};

use super::Rig;

mod v1 {
    use serde::{Deserialize, Serialize};

    #[derive(kube::CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
    #[kube(group = "versions.example.com", version = "v1", kind = "Farm", namespaced)]
    pub struct Spec {
        pub size: u32,
        pub image: String,
        pub tier: super::Tier,
        pub port: Option<u16>,
        /// As `HOST:PORT`.
        pub proxy: Option<String>,
        #[serde(default)]
        pub weight: u8,
    }
}

mod v2 {
    use serde::{Deserialize, Serialize};

    #[derive(kube::CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
    #[kube(group = "versions.example.com", version = "v2", kind = "Farm", namespaced)]
    pub struct Spec {
        pub replicas: u32,
        pub server: Server,
        pub proxy: Option<Proxy>,
        #[serde(default)]
        pub share: u8,
    }

    #[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
    pub struct Server {
        pub image: String,
        pub tier: super::Tier,
        pub port: Option<u16>,
    }

    #[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
    pub struct Proxy {
        pub host: String,
        pub port: u16,
    }
}

#[derive(Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
pub enum Tier {
    Gold,
    Iron,
}

pub fn wire(manager: &mut Manager) {
    manager.add_crd(merge_crds(vec![v1::Farm::crd(), v2::Farm::crd()], "v2").unwrap());
    manager.add_conversion(Conversion::<v2::Farm>::new().version(
        |old: v1::Farm| {
            let v1::Spec { size, image, tier, port, proxy, weight } = old.spec;
            let proxy = proxy.map(|proxy| -> watchkeep::Result<_> {
                let (host, port) = proxy.split_once(':').ok_or("the proxy has no port")?;
                Ok(v2::Proxy { host: host.into(), port: port.parse()? })
            });
            let (server, proxy) = (v2::Server { image, tier, port }, proxy.transpose()?);
            let spec = v2::Spec { replicas: size, server, proxy, share: weight };
            Ok(v2::Farm { metadata: old.metadata, spec })
        },
        |new: v2::Farm| {
            let v2::Spec { replicas, server: v2::Server { image, tier, port }, proxy, share } =
                new.spec;
            let proxy = proxy.map(|proxy| format!("{}:{}", proxy.host, proxy.port));
            let spec = v1::Spec { size: replicas, image, tier, port, proxy, weight: share };
            Ok(v1::Farm { metadata: new.metadata, spec })
        },
    ));
}

/// Returns the stored spec, as of that version.
async fn apply(rig: &Rig, name: &str, manager: &str, version: &str, spec: Value) -> Check<Value> {
    let (api_version, namespace) =
        (format!("versions.example.com/{version}"), &rig.world.namespace);
    let path = format!("/apis/{api_version}/namespaces/{namespace}/farms/{name}");
    let object = rig.world.manifest((&api_version, "Farm"), name, json!({"spec": spec}));
    let request = http::Request::patch(format!("{path}?fieldManager={manager}&force=true"))
        .header("content-type", "application/apply-patch+yaml")
        .body(object.to_string().into_bytes())?;
    Ok(rig.world.plane.client()?.request::<Value>(request).await?["spec"].take())
}

#[tokio::test]
async fn an_apply_moves_to_another_version_and_removes_just_what_it_has_dropped() -> Check {
    let rig = Rig::new(wire).await?;
    let _replica = rig.replica().await?;
    let old =
        json!({"size": 2, "image": "a", "tier": "Iron", "port": 80, "proxy": "p:1", "weight": 5});
    let server = json!({"image": "b", "tier": "Gold"});
    let new = json!({"replicas": 4, "server": server});
    rig.installation
        .run(async {
            apply(&rig, "alone", "flux", "v1", old.clone()).await?;
            ensure_eq!(
                apply(&rig, "alone", "flux", "v2", new.clone()).await?,
                json!({"replicas": 4, "server": server, "share": 0})
            );
            ensure_eq!(apply(&rig, "alone", "flux", "v1", old.clone()).await?, old);

            // Another manager stays at the old version, and keeps its fields.
            apply(&rig, "shared", "flux", "v1", old.clone()).await?;
            apply(&rig, "shared", "scaler", "v1", json!({"size": 7, "port": 81})).await?;
            ensure_eq!(
                apply(&rig, "shared", "flux", "v2", json!({"server": server})).await?,
                json!({"replicas": 7, "server": {"image": "b", "tier": "Gold", "port": 81}, "share": 0})
            );

            // A required field that nobody applies any more is missed, and not made up.
            apply(&rig, "short", "flux", "v1", old.clone()).await?;
            let refusal = apply(&rig, "short", "flux", "v2", json!({"server": server})).await;
            let refusal = refusal.unwrap_err().to_string();
            ensure!(refusal.contains("spec.replicas: Required value"), "{refusal}");
            Ok(())
        })
        .await
}
