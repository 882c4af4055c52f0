use watchkeep::Manager;
use watchkeep_testkit::{Check, ControlPlane, crash_sweep};

async fn no_crash_loses_or_doubles_a_deployment(plane: ControlPlane) -> Check {
    crash_sweep(async |run| {
        plane.purge(("shop.example.com/v1", "Site")).await?;
        let namespace = plane.fresh_namespace().await?;
        let access = plane.access().via(run.proxy(&plane).await?);
        let start = || Ok(operator(Manager::new(access.client()?)).spawn());
        let _running = run.drive(start, create_a_site_and_wait(&plane, &namespace)).await?;
        Ok(plane.list(("apps/v1", "Deployment"), Some(&namespace)).await?.len())
    })
    .await?;
    Ok(())
}
