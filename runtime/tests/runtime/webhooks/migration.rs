//! Retiring a CRD's old storage version.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use kube::{CustomResourceExt, core::crd::merge_crds};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use watchkeep::{Manager, Settings, flags::Address, webhook::Conversion};
use watchkeep_testkit::{
    Check, Installation, Kind, Lease, consistently, crash_sweep, ensure, ensure_eq, eventually,
    eventually_within,
};

use super::NAME;
use crate::support::{A_WHILE, CRD, POOL, Running, World, settings};

#[derive(Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
pub struct Port {
    name: String,
    number: Option<u16>,
    note: Option<String>,
}

mod v1 {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        serde::Deserialize,
        serde::Serialize,
        schemars::JsonSchema,
    )]
    #[kube(group = "migration.example.com", version = "v1", kind = "Mill", namespaced)]
    pub struct Spec {
        pub size: u32,
        /// These two become one.
        pub image: String,
        pub tag: String,
        #[serde(default)]
        pub weight: u8,
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        pub ports: Option<Vec<super::Port>>,
        /// The conversion forgets this.
        pub legacy: Option<String>,
    }
}

mod v2 {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        serde::Deserialize,
        serde::Serialize,
        schemars::JsonSchema,
    )]
    #[kube(group = "migration.example.com", version = "v2", kind = "Mill", namespaced)]
    pub struct Spec {
        pub replicas: u32,
        #[schemars(example = &"a:1")]
        pub image: String,
        #[serde(default)]
        pub share: u8,
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        pub listeners: Option<Vec<super::Port>>,
    }
}

const OLD: Kind = ("migration.example.com/v1", "Mill");
const NEW: Kind = ("migration.example.com/v2", "Mill");
const MILLS: &str = "mills.migration.example.com";
const PROGRESS: &str = "watchkeep/storage-migration";

fn wire(manager: &mut Manager) {
    manager.add_crd(merge_crds(vec![v1::Mill::crd(), v2::Mill::crd()], "v2").unwrap());
    manager.add_conversion(Conversion::<v2::Mill>::new().version(
        |old: v1::Mill| {
            let v1::Spec { size, image, tag, weight, ports, .. } = old.spec;
            let spec = v2::Spec {
                replicas: size,
                image: format!("{image}:{tag}"),
                share: weight,
                listeners: ports,
            };
            Ok(v2::Mill { metadata: old.metadata, spec })
        },
        |new: v2::Mill| {
            let v2::Spec { replicas, image, share, listeners } = new.spec;
            let (image, tag) = image.rsplit_once(':').ok_or("the image has no tag")?;
            let (image, tag) = (image.into(), tag.into());
            let spec = v1::Spec {
                size: replicas,
                image,
                tag,
                weight: share,
                ports: listeners,
                legacy: None,
            };
            Ok(v1::Mill { metadata: new.metadata, spec })
        },
    ));
}

fn plain() -> Value {
    json!({"size": 0, "image": "a", "tag": "1"})
}

/// A cluster on which the first release is installed.
struct Mills {
    world: World,
    _lease: Lease,
}

impl Mills {
    async fn new() -> Check<Self> {
        let plane = POOL.lease().await?;
        plane.remove_crd(MILLS).await?;
        plane.install_crds(v1::Mill::crd()).await?;
        Ok(Self { world: World::on((*plane).clone()).await?, _lease: plane })
    }

    async fn apply(&self, kind: Kind<'_>, name: &str, manager: &str, spec: Value) -> Check<Value> {
        let path = format!("/apis/{}/namespaces/{}/mills/{name}", kind.0, self.world.namespace);
        let object = self.world.manifest(kind, name, json!({"spec": spec}));
        let request = http::Request::patch(format!("{path}?fieldManager={manager}&force=true"))
            .header("content-type", "application/apply-patch+yaml")
            .body(object.to_string().into_bytes())?;
        Ok(self.world.plane.client()?.request(request).await?)
    }

    async fn install_second_release(&self) -> Check<Installation> {
        let mut offline = Manager::builder(Settings::default()).name(NAME).build_offline()?;
        wire(&mut offline);
        Ok(self
            .world
            .plane
            .install_operator(&offline.manifests(&self.world.namespace, "image")?)
            .await?)
    }

    async fn crd(&self) -> Check<Value> {
        Ok(self.world.plane.get(CRD, MILLS).await?.ok_or("absent")?)
    }

    async fn progress(&self) -> Check<Value> {
        let crd = self.crd().await?;
        Ok(serde_json::from_str(
            crd["metadata"]["annotations"][PROGRESS].as_str().ok_or("no progress")?,
        )?)
    }

    async fn trimmed(&self, within: Duration) {
        eventually_within(within, "storedVersions is trimmed", async || {
            let crd = self.crd().await?;
            ensure_eq!(crd["status"]["storedVersions"], json!(["v2"]));
            ensure_eq!(crd["metadata"]["annotations"][PROGRESS], Value::Null);
            Ok(())
        })
        .await;
    }

    async fn stays_untrimmed(&self) {
        consistently(A_WHILE, "nothing is trimmed", async || {
            ensure_eq!(self.crd().await?["status"]["storedVersions"], json!(["v1", "v2"]));
            Ok(())
        })
        .await;
    }

    /// The server can then read no object that etcd still has in the old version.
    async fn install_third_release(&self) -> Check {
        Ok(self.world.plane.install_crds(v2::Mill::crd()).await?)
    }
}

async fn manager(config: kube::Config, tune: impl FnOnce(&mut Settings)) -> Check<Manager> {
    let mut settings = settings();
    (settings.storage_migration_delay, settings.storage_migration_rate) = (Duration::ZERO, 1000);
    (settings.webhook_bind_address, settings.webhook_drain_period) = (Address::Off, Duration::ZERO);
    tune(&mut settings);
    let mut manager = Manager::builder(settings).name(NAME).config(config).build().await?;
    wire(&mut manager);
    Ok(manager)
}

async fn replica(installation: &Installation, tune: impl FnOnce(&mut Settings)) -> Check<Running> {
    let tune = |settings: &mut Settings| {
        settings.webhook_bind_address = installation.webhook_addr().into();
        tune(settings);
    };
    Ok(Running::start(manager(installation.config(), tune).await?))
}

/// Each manager's version and fields.
fn owners(object: &Value) -> BTreeMap<String, Value> {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let owner = |entry: &Value| {
        (
            entry["manager"].as_str().unwrap_or_default().into(),
            json!([entry["apiVersion"], entry["fieldsV1"]]),
        )
    };
    entries.map(owner).collect()
}

const A_MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn each_manager_owns_afterwards_what_it_would_own_had_it_applied_the_new_version() -> Check {
    let mills = Mills::new().await?;
    let (web, noted) = (
        json!([{"name": "web", "number": 80}]),
        json!([{"name": "web", "note": "<&>"}, {"name": "<a>"}]),
    );
    let applies = [
        (
            "flux",
            json!({"size": 1, "image": "a", "tag": "1", "weight": 0, "ports": web}),
            json!({"image": "a:2", "share": 0, "listeners": web}),
        ),
        ("scaler", json!({"size": 7}), json!({"replicas": 7})),
        ("updater", json!({"tag": "2"}), json!({"image": "a:2"})),
        ("mesh", json!({"ports": noted}), json!({"listeners": noted})),
    ];
    for (manager, old, _) in &applies {
        mills.apply(OLD, "shared", manager, old.clone()).await?;
    }
    let labelled = json!({"metadata": {"labels": {"a": "b"}}, "spec": plain()});
    mills.world.create(OLD, "created", labelled).await?;

    let installation = mills.install_second_release().await?;
    let _replica = replica(&installation, |_| {}).await?;
    installation
        .run(async {
            mills.trimmed(A_MINUTE).await;
            Ok(())
        })
        .await?;
    mills.install_third_release().await?;

    mills.apply(NEW, "oracle", "flux", json!({"replicas": 1, "image": "a:2"})).await?;
    for (manager, _, new) in applies.iter().rev() {
        mills.apply(NEW, "oracle", manager, new.clone()).await?;
    }
    let [shared, oracle] =
        [mills.world.get(NEW, "shared").await?, mills.world.get(NEW, "oracle").await?];
    ensure_eq!(owners(&shared), owners(&oracle));
    ensure_eq!(shared["spec"], oracle["spec"]);
    let fields = json!({
        "f:metadata": {"f:labels": {".": {}, "f:a": {}}},
        "f:spec": {".": {}, "f:image": {}, "f:replicas": {}, "f:share": {}},
    });
    let created = owners(&mills.world.get(NEW, "created").await?);
    ensure_eq!(Vec::from_iter(created.into_values()), [json!([NEW.0, fields])]);
    let dropped = mills.apply(NEW, "shared", "mesh", json!({})).await?;
    ensure_eq!(dropped["spec"]["listeners"], web);
    Ok(())
}

#[tokio::test]
async fn an_object_that_would_lose_a_field_is_left_and_named_and_nothing_is_trimmed() -> Check {
    let mills = Mills::new().await?;
    let mut legacy = plain();
    legacy["legacy"] = "precious".into();
    let stored = mills.apply(OLD, "b", "flux", legacy).await?;
    for name in ["a", "c"] {
        mills.apply(OLD, name, "flux", plain()).await?;
    }
    let installation = mills.install_second_release().await?;
    let replica = replica(&installation, |_| {}).await?;
    let test = async {
        eventually("the object is named", async || {
            let (progress, key) = (mills.progress().await?, mills.world.key("b").to_string());
            ensure_eq!(
                progress["left"],
                json!({key: "spec.legacy would be lost in the conversion from v1"})
            );
            ensure_eq!((&progress["total"], &progress["remaining"]), (&json!(3), &json!(1)));
            ensure_eq!(replica.total("watchkeep_storage_migration_blocked"), 1.0);
            Ok(())
        })
        .await;
        mills.stays_untrimmed().await;
        ensure_eq!(mills.world.get(OLD, "b").await?, stored);
        ensure_eq!(owners(&mills.world.get(NEW, "c").await?)["flux"][0], json!(NEW.0));

        mills.apply(OLD, "b", "flux", plain()).await?;
        mills.trimmed(A_MINUTE).await;

        // As the docs advise after a write in the old version.
        mills.apply(OLD, "late", "flux", plain()).await?;
        let both = json!({"status": {"storedVersions": ["v1", "v2"]}});
        mills.world.plane.patch_status(CRD, MILLS, &both).await?;
        mills.trimmed(A_MINUTE).await;
        ensure_eq!(owners(&mills.world.get(NEW, "late").await?)["flux"][0], json!(NEW.0));
        Ok(())
    };
    installation.run(test).await
}

#[tokio::test]
async fn it_waits_for_the_last_pod_of_another_release() -> Check {
    let mills = Mills::new().await?;
    let stored = mills.apply(OLD, "a", "flux", plain()).await?;
    let installation = mills.install_second_release().await?;
    for account in [NAME, "other"] {
        mills.world.create(("v1", "ServiceAccount"), account, json!({})).await?;
    }
    let pod = async |name, account, image| {
        let spec =
            json!({"serviceAccountName": account, "containers": [{"name": NAME, "image": image}]});
        mills.world.create(("v1", "Pod"), name, json!({"spec": spec})).await
    };
    let own = pod("own", NAME, "shop:2").await?["metadata"]["uid"].as_str().map(String::from);
    tokio::try_join!(
        pod("standby", NAME, "shop:2"),
        pod("old", NAME, "shop:1"),
        pod("foreign", "other", "shop:1")
    )?;
    let _replica = replica(&installation, |settings| settings.pod_uid = own).await?;
    let test = async {
        eventually("it has looked twice", async || {
            let requests = installation.identity().requests().await?;
            ensure!(requests.iter().filter(|request| request.resource == "pods").count() > 1);
            Ok(())
        })
        .await;
        mills.stays_untrimmed().await;
        ensure_eq!(mills.world.get(OLD, "a").await?, stored);
        mills.world.delete(("v1", "Pod"), "old").await?;
        mills.trimmed(A_MINUTE).await;
        Ok(())
    };
    installation.run(test).await
}

/// `WATCHKEEP_TEST_OBJECTS` sets their number.
#[tokio::test]
async fn objects_under_steady_edits_lose_nothing_and_a_restart_resumes() -> Check {
    let count: usize =
        std::env::var("WATCHKEEP_TEST_OBJECTS").map_or(Ok(200), |text| text.parse())?;
    let (mills, long) = (Mills::new().await?, A_MINUTE + Duration::from_millis(100) * count as u32);
    let (world, name) = (&mills.world, |number: usize| format!("m{number:05}"));
    world
        .plane
        .create_all((0..count).map(|n| world.manifest(OLD, &name(n), json!({"spec": plain()}))))
        .await?;
    let installation = mills.install_second_release().await?;
    let _standby = replica(&installation, |settings| settings.storage_migration_rate = 0).await?;

    let (mut sizes, is_done) = (vec![0; count], Cell::new(false));
    let edit = async {
        let mut random = fastrand::Rng::with_seed(1);
        while !is_done.get() {
            let number = random.usize(..count);
            sizes[number] += 1;
            world.patch(NEW, &name(number), json!({"spec": {"replicas": sizes[number]}})).await?;
        }
        Check::Ok(())
    };
    let migrate = async {
        let pace = |rate| move |settings: &mut Settings| settings.storage_migration_rate = rate;
        let first = Running::start(manager(installation.config(), pace(20)).await?);
        let noted = eventually("it shows its progress", async || mills.progress().await).await;
        drop(first);
        let done = count - noted["remaining"].as_u64().ok_or("no count")? as usize;
        ensure!((1..=45).contains(&done), "at 20 a second: {noted}");
        installation.identity().clear_requests()?;
        let _second = Running::start(manager(installation.config(), pace(1000)).await?);
        mills.trimmed(long).await;
        is_done.set(true);
        let requests = installation.identity().requests().await?;
        ensure!(requests.iter().all(|request| request.name != name(0)), "it began again");
        Ok(())
    };
    installation.run(async { tokio::try_join!(edit, migrate) }).await?;

    mills.install_third_release().await?;
    let stored = world.list(NEW).await?;
    ensure_eq!(stored.len(), count);
    for (object, size) in stored.iter().zip(&sizes) {
        ensure_eq!(object["spec"], json!({"replicas": size, "image": "a:1", "share": 0}));
        ensure!(!object["metadata"]["managedFields"].to_string().contains(OLD.0), "{object}");
    }
    println!("{count} objects, {} edits", sizes.iter().sum::<u32>());
    Ok(())
}

#[tokio::test]
async fn a_crash_after_any_write_changes_nothing_in_the_end() -> Check {
    let mills = Mills::new().await?;
    let installation = mills.install_second_release().await?;
    let _standby = replica(&installation, |settings| settings.storage_migration_rate = 0).await?;
    let plane = &mills.world.plane;
    let sweep = crash_sweep(async |run| {
        plane.purge(NEW).await?;
        plane
            .patch_status(CRD, MILLS, &json!({"status": {"storedVersions": ["v1", "v2"]}}))
            .await?;
        // As an earlier leader has left it, so that its removal is among the writes.
        plane
            .patch(CRD, MILLS, &json!({"metadata": {"annotations": {PROGRESS: "damaged"}}}))
            .await?;
        for name in ["a", "b"] {
            mills.apply(OLD, name, "flux", plain()).await?;
        }
        let config = installation.access().via(run.proxy(plane).await?).config();
        let start = || {
            let config = config.clone();
            Ok(AbortOnDropHandle::new(tokio::spawn(async move {
                let manager = manager(config, |_| {}).await.expect("the settings are valid");
                manager.run_until(std::future::pending()).await
            })))
        };
        let _leader = run
            .drive(start, async {
                mills.trimmed(A_MINUTE).await;
                Ok(())
            })
            .await?;
        let end = |object: &Value| (object["spec"].clone(), owners(object));
        Ok(Vec::from_iter(mills.world.list(NEW).await?.iter().map(end)))
    });
    ensure_eq!(installation.run(async { Ok(sweep.await?) }).await?.len(), 4);
    Ok(())
}
