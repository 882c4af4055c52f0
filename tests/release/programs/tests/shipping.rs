/// It builds a controller and drops it, so it only has to compile.
#[expect(dead_code, unused_variables)]
mod rights {
    include!("../docs/shipping-1.rs");
}

mod extras {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use watchkeep_testkit::{Check, ensure, eventually, http_get};
    include!("../docs/shipping-2.rs");

    static IS_MIGRATED: AtomicBool = AtomicBool::new(false);

    async fn migrate(_: watchkeep::Cx) -> watchkeep::Result<()> {
        IS_MIGRATED.store(true, Relaxed);
        Ok(())
    }

    async fn ping_database() -> watchkeep::Result<()> {
        Err("it is down".into())
    }

    #[tokio::test]
    async fn the_task_runs_and_the_check_decides_readiness() -> Check {
        let plane = crate::POOL.lease().await?;
        let (mut settings, probes) =
            (watchkeep::Settings::without_endpoints(), watchkeep_testkit::free_addr()?);
        settings.health_probe_bind_address = probes.into();
        let mut manager =
            Manager::builder(settings).config(plane.access().config()).build().await?;
        extras(&mut manager);
        let _running = manager.spawn();
        eventually("both have run", async || {
            let reply = http_get(probes, "/readyz").await?;
            ensure!(
                IS_MIGRATED.load(Relaxed) && reply.code == 503 && reply.body.contains("database"),
                "{}",
                reply.body
            );
            Ok(())
        })
        .await;
        Ok(())
    }
}
