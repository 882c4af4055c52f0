//! `watchkeep demo`: a throwaway cluster, and a tour of each controller on it.

mod cluster_operator;
mod klusterlet;
mod multicluster_agent;
mod openstack_version;
mod stage;
mod watcher;

use std::pin::pin;

use tokio::signal::unix::{SignalKind, signal};

use self::stage::Stage;
use crate::failure::Failure;

pub async fn run(once: bool) -> Result<(), Failure> {
    let listen = |kind| signal(kind).map_err(Failure::other);
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut stopped = pin!(async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    });
    let stage = tokio::select! {
        stage = tour() => stage.map_err(with_causes)?,
        () = &mut stopped => return Err(Failure::other("interrupted")),
    };
    if once {
        println!("\nEvery step passed.");
    } else {
        stage.invite().map_err(with_causes)?;
        stopped.await;
    }
    Ok(())
}

fn with_causes(error: anyhow::Error) -> Failure {
    Failure::Other(format!("{error:#}"))
}

async fn tour() -> anyhow::Result<Stage> {
    let mut stage = Stage::start().await?;
    cluster_operator::tour(&mut stage).await?;
    klusterlet::tour(&mut stage).await?;
    watcher::tour(&mut stage).await?;
    openstack_version::tour(&mut stage).await?;
    multicluster_agent::tour(&mut stage).await?;
    Ok(stage)
}
