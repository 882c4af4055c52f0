use serde_json::json;
use watchkeep::{Key, Manager, Settings};
use watchkeep_testkit::{Check, Pool};

static POOL: Pool = Pool::new();

async fn a_site_gets_its_deployment() -> Check {
    let plane = POOL.lease().await?;
    let namespace = plane.fresh_namespace().await?;
    let offline = Manager::builder(Settings::default()).name("shop").build_offline()?;
    let installation = plane.install_operator(&operator(offline).manifests(&namespace, "image")?).await?;

    let mut settings = Settings::without_endpoints();
    settings.webhook_bind_address = installation.webhook_addr().into();
    let manager = Manager::builder(settings).name("shop").config(installation.config()).build().await?;
    let mut stepper = operator(manager).stepped().await?;

    let test = async {
        let metadata = json!({"namespace": namespace, "name": "news"});
        let spec = json!({"image": "nginx:1.27", "replicas": 1});
        plane.create(&json!({"apiVersion": "shop.example.com/v1", "kind": "Site", "metadata": metadata, "spec": spec})).await?;
        let step = stepper.sync("site", Key::new(&namespace, "news")).await?;
        assert_eq!(step.writes, ["apply deployments news", "update sites/status news"]);
        Ok(())
    };
    installation.run(test).await
}
