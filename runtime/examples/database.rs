//! An operator for state that must not be lost. `docs/authors/database.md` explains it.
//!
//! ```sh
//! cargo run -p watchkeep --example database -- manifests --only crds | kubectl apply --server-side -f -
//! cargo run -p watchkeep --example database
//! kubectl apply -f - <<END
//! {apiVersion: example.com/v1, kind: Database, metadata: {name: shop}, spec: {image: "postgres:17", storage: 1Gi, replicas: 1}}
//! END
//! ```

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, Service},
};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use watchkeep::{
    Children, Controller, Cx, Manager, Next, Result,
    status::{Health, Status, health},
};

const FINALIZER: &str = "example.com/listing";

/// A database server.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Database", namespaced, status = "Status")]
#[serde(rename_all = "camelCase")]
pub struct DatabaseSpec {
    /// The server's image.
    pub image: String,
    /// The size of each new replica's volume.
    pub storage: String,
    /// How many replicas to run or, with `maxReplicas`, the fewest.
    pub replicas: i32,
    /// Turns an autoscaler on.
    pub max_replicas: Option<i32>,
    /// The server's environment. A change restarts the Pods.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
}

/// Runs the operator, or prints its manifests.
#[tokio::main]
pub async fn main() -> Result<()> {
    Ok(operator(Manager::from_args("database").await?).run().await?)
}

/// Adds the operator to a manager, which is `main`'s or a test's.
pub fn operator(mut manager: Manager) -> Manager {
    manager.add_crd(Database::crd());
    let databases = manager.informer::<Database>();
    let (maps, scalers) =
        (manager.children::<ConfigMap>(), manager.children::<HorizontalPodAutoscaler>());
    let controller = Controller::named("database")
        .reconciles(&databases)
        .owns(&maps)
        .owns(&scalers)
        .owns(&manager.children::<Secret>())
        .owns(&manager.children::<Service>())
        .owns(&manager.children::<StatefulSet>())
        .owns(&manager.children::<Job>())
        .finalizer(FINALIZER, async move |db, cx| listings(&cx, &db).remove_all(&maps).await);
    manager.add(controller.sync_object(async move |db, cx| {
        let children = cx.children_of(&db).replace_if_immutable();
        children.create_if_absent(&password(&db)?).await?;
        children.apply(&object::<ConfigMap>(&db, json!({"data": db.spec.settings}))?).await?;
        children.apply(&service(&db)?).await?;
        let start = |new: &mut StatefulSet| {
            new.spec.get_or_insert_default().replicas = Some(db.spec.replicas)
        };
        children.apply_with_initial(&servers(&db)?, start).await?;
        if let Some(most) = db.spec.max_replicas {
            children.apply(&autoscaler(&db, most)?).await?;
        }
        children.prune(&scalers).await?;
        let job = children.apply(&analysis(&db)?).await?;
        // To kstatus, a Job that has started is current.
        if health(&job) == Health::Current
            && job.status.as_ref().and_then(|it| it.succeeded) < Some(1)
        {
            cx.set_health(&job, Health::InProgress("it is still running".into()));
        }
        listings(&cx, &db).apply(&listing(&db)?).await?;
        Ok(Next::Done)
    }));
    manager
}

fn listings(cx: &Cx, db: &Database) -> Children {
    cx.children_of(db).held_by_label(FINALIZER)
}

/// A child that has the database's name.
fn object<K: DeserializeOwned>(db: &Database, mut fields: Value) -> Result<K> {
    fields["metadata"] = json!({"name": db.name_any()});
    Ok(serde_json::from_value(fields)?)
}

/// The name and not the UID, as a selector is immutable and a restore from a backup changes the UID.
fn labels(db: &Database) -> Value {
    json!({"example.com/database": db.name_any()})
}

fn password(db: &Database) -> Result<Secret> {
    object(db, json!({"stringData": {"password": uuid::Uuid::new_v4().simple().to_string()}}))
}

fn password_as(db: &Database, variable: &str) -> Value {
    json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": db.name_any(), "key": "password"}}})
}

fn service(db: &Database) -> Result<Service> {
    let ports = json!([{"name": "sql", "port": 5432}]);
    object(db, json!({"spec": {"clusterIP": "None", "selector": labels(db), "ports": ports}}))
}

fn servers(db: &Database) -> Result<StatefulSet> {
    let settings = hex::encode(Sha256::digest(serde_json::to_vec(&db.spec.settings)?));
    let server = json!({
        "name": "server",
        "image": db.spec.image,
        "env": [password_as(db, "POSTGRES_PASSWORD"), {"name": "PGDATA", "value": "/data/pg"}],
        "envFrom": [{"configMapRef": {"name": db.name_any()}}],
        "resources": {"requests": {"cpu": "100m"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": db.spec.storage}}});
    object(
        db,
        json!({"spec": {
            "replicas": db.spec.max_replicas.is_none().then_some(db.spec.replicas),
            "serviceName": db.name_any(),
            "selector": {"matchLabels": labels(db)},
            "template": {
                "metadata": {"labels": labels(db), "annotations": {"example.com/settings": settings}},
                "spec": {"containers": [server]},
            },
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        }}),
    )
}

fn autoscaler(db: &Database, most: i32) -> Result<HorizontalPodAutoscaler> {
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": db.name_any()});
    object(
        db,
        json!({"spec": {"scaleTargetRef": target, "minReplicas": db.spec.replicas, "maxReplicas": most}}),
    )
}

/// Runs once for each image.
fn analysis(db: &Database) -> Result<Job> {
    let command = [
        "vacuumdb",
        "--all",
        "--analyze-only",
        "--username=postgres",
        &format!("--host={}", db.name_any()),
    ];
    let container = json!({"name": "analyse", "image": db.spec.image, "command": command, "env": [password_as(db, "PGPASSWORD")]});
    object(
        db,
        json!({"spec": {"template": {"spec": {"restartPolicy": "OnFailure", "containers": [container]}}}}),
    )
}

/// Tells clients in any namespace where the database is.
fn listing(db: &Database) -> Result<ConfigMap> {
    let host = format!("{}.{}", db.name_any(), db.namespace().unwrap_or_default());
    let metadata = json!({"namespace": "kube-public", "name": format!("{host}.database")});
    Ok(serde_json::from_value(json!({"metadata": metadata, "data": {"host": host}}))?)
}
