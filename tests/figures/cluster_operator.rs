use std::time::Duration;

use crate::{
    Memory,
    harness::{Outcome, Stage},
};

#[tokio::test]
async fn idles_under_25_mib() -> Outcome {
    let stage = Stage::new("cluster-operator", &[]).await?;
    let operator = stage.launch().env("RELEASE_VERSION", "4.7.0").start().await?;
    operator.idle_after(1.0).await;
    stage.assert_no_writes_for(Duration::from_secs(10)).await;
    let Memory { now, peak, .. } = Memory::of(operator.process.pid())?;
    println!("cluster-operator, idle: {now:.1} MiB resident, peak {peak:.1} MiB");
    assert!(now < 25.0);
    Ok(())
}
