//! The `database` example, through what people do to a database. `tests/rival` runs it beside the real controllers.

#[path = "../../examples/database.rs"]
#[expect(dead_code, reason = "its `main` would take over this process's logging and signals")]
pub mod example;

use serde_json::json;
use watchkeep::{Manager, Settings};
use watchkeep_testkit::{Check, Kind};

use crate::{
    converging::{STATEFUL_SET, container},
    deleting::names,
    restoring::{SECRET, back_up_and_restore},
    support::{CONFIG_MAP, POOL, SERVICE, World},
};

const DATABASE: Kind = ("example.com/v1", "Database");
const AUTOSCALER: Kind = ("autoscaling/v2", "HorizontalPodAutoscaler");
const JOB: Kind = ("batch/v1", "Job");

#[tokio::test]
async fn a_database_keeps_its_password_and_its_replicas_through_changes_edits_and_a_restore()
-> Check {
    let plane = POOL.lease().await?;
    let world = World::on((*plane).clone()).await?;
    world.plane.ensure_namespace("kube-public").await?;
    let offline =
        example::operator(Manager::builder(Settings::default()).name("database").build_offline()?);
    let installation =
        world.plane.install_operator(&offline.manifests(&world.namespace, "image")?).await?;
    let start = async || -> Check<_> {
        let builder = Manager::builder(Settings::without_endpoints()).name("database");
        Ok(example::operator(builder.config(installation.config()).build().await?)
            .stepped()
            .await?)
    };
    let test = async {
        let mut stepper = start().await?;
        world
            .create(
                DATABASE,
                "db",
                json!({"spec": {"image": "a", "storage": "1Gi", "replicas": 3}}),
            )
            .await?;
        stepper.settle().await?;
        let password = world.get(SECRET, "db").await?["data"].take();
        let (first, job) = (world.get(STATEFUL_SET, "db").await?, world.get(JOB, "db").await?);

        world
            .patch(
                DATABASE,
                "db",
                json!({"spec": {"maxReplicas": 5, "image": "b", "settings": {"A": "1"}}}),
            )
            .await?;
        stepper.settle().await?;
        let mut second = world.get(STATEFUL_SET, "db").await?;
        assert_eq!(
            (&second["spec"]["replicas"], &second["metadata"]["uid"]),
            (&json!(3), &first["metadata"]["uid"])
        );
        assert_ne!(second["spec"]["template"]["metadata"], first["spec"]["template"]["metadata"]);
        assert_ne!(world.get(JOB, "db").await?["metadata"]["uid"], job["metadata"]["uid"]);

        second["spec"]["replicas"] = json!(4);
        let expected = second["spec"].clone();
        container(&mut second)["env"][0] = json!({"name": "POSTGRES_PASSWORD", "value": "debug"});
        world.plane.replace(&second).await?;
        stepper.settle().await?;
        assert_eq!(world.get(STATEFUL_SET, "db").await?["spec"], expected);

        drop(stepper);
        world.delete(JOB, "db").await?;
        back_up_and_restore(
            &world,
            &[DATABASE, SECRET, CONFIG_MAP, SERVICE, STATEFUL_SET, AUTOSCALER],
        )
        .await?;
        assert!(start().await?.settle().await?.iter().all(|step| step.result.is_ok()));
        assert_eq!(
            (
                world.get(SECRET, "db").await?["data"].take(),
                world.get(STATEFUL_SET, "db").await?["spec"].take()
            ),
            (password, expected)
        );
        let mut stepper = start().await?;
        assert!(stepper.settle().await?.iter().all(|step| step.writes.is_empty()));

        world.patch(DATABASE, "db", json!({"spec": {"maxReplicas": null}})).await?;
        stepper.settle().await?;
        assert!(names(&world, AUTOSCALER).await?.is_empty());
        let listing = format!("kube-public/db.{}.database", world.namespace);
        assert!(world.plane.get(CONFIG_MAP, &listing).await?.is_some());
        world.delete(DATABASE, "db").await?;
        stepper.settle().await?;
        assert!(
            world.plane.get(CONFIG_MAP, &listing).await?.is_none()
                && names(&world, DATABASE).await?.is_empty()
        );
        Ok(())
    };
    installation.run(test).await
}
