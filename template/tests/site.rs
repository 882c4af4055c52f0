//! The operator on a real API server, with exactly the roles and webhooks of its manifests.

use serde_json::{Value, json};
use watchkeep::{Manager, Settings, Stepper};
use watchkeep_testkit::{Check, ControlPlane, Installation, Kind, Pool, change_sweep};

use my_operator::{NAME, operator};

static POOL: Pool = Pool::new();
const SITE: Kind = ("my-operator.example.com/v1", "Site");
const SERVICE: Kind = ("v1", "Service");

async fn install(plane: &ControlPlane, namespace: &str) -> Check<Installation> {
    let offline = Manager::builder(Settings::default()).name(NAME);
    let manifests = operator(offline.build_offline()?).manifests(namespace, "image")?;
    Ok(plane.install_operator(&manifests).await?)
}

/// A stepper syncs only when it is told to, so a test needs no waits.
async fn start(installation: &Installation) -> Check<Stepper> {
    let mut settings = Settings::without_endpoints();
    settings.webhook_bind_address = installation.webhook_addr().into();
    let builder = Manager::builder(settings).name(NAME);
    let manager = builder.config(installation.config()).build().await?;
    Ok(operator(manager).stepped().await?)
}

fn site(namespace: &str) -> Value {
    json!({
        "apiVersion": SITE.0, "kind": SITE.1,
        "metadata": {"namespace": namespace, "name": "shop"},
        "spec": {"image": "nginx:1.27", "replicas": 1, "port": 80},
    })
}

/// It takes its changes from the CRD's schema, so it covers the fields that you add.
#[tokio::test]
async fn no_change_restart_restore_or_delete_goes_wrong() -> Check {
    let plane = POOL.lease().await?;
    let namespace = plane.fresh_namespace().await?;
    let installation = install(&plane, &namespace).await?;
    let report = change_sweep(&installation, &site(&namespace))
        .steps(30)
        .run(async || start(&installation).await, Stepper::come_to_rest)
        .await?;
    println!("{report}");
    Ok(())
}

#[tokio::test]
async fn a_site_gets_its_children_and_a_bad_change_is_refused() -> Check {
    let plane = POOL.lease().await?;
    let namespace = plane.fresh_namespace().await?;
    let installation = install(&plane, &namespace).await?;
    let mut stepper = start(&installation).await?;

    let test = async {
        let key = &format!("{namespace}/shop");
        plane.create(&site(&namespace)).await?;
        stepper.settle().await?;
        assert!(plane.get(SERVICE, key).await?.is_some());

        // No Pod runs here, so the test says that the rollout has ended.
        plane.finish_rollout(key).await?;
        stepper.settle().await?;
        let site = plane.get(SITE, key).await?.ok_or("the Site is gone")?;
        assert_eq!(site["status"]["conditions"][0]["status"], "True");

        let no_port = json!({"spec": {"port": null}});
        plane.patch(SITE, key, &no_port).await?;
        stepper.settle().await?;
        assert!(plane.get(SERVICE, key).await?.is_none());

        let no_tag = json!({"spec": {"image": "nginx"}});
        let refusal = plane.patch(SITE, key, &no_tag).await.unwrap_err();
        assert!(refusal.to_string().contains("spec.image: needs a tag"));
        Ok(())
    };
    installation.run(test).await
}
