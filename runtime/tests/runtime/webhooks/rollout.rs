//! Replicas behind a stand-in for their Service, through rotations and restarts.

use std::{cell::Cell, collections::HashSet, net::SocketAddr, sync::Arc, time::Duration};

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;
use watchkeep::Settings;
use watchkeep_testkit::{Check, DEADLINE, ensure, eventually_within, free_addr};

use super::{Rig, limit_size};
use crate::support::{GADGET, Running};

/// Like kube-proxy, it chooses a backend for each new connection, and leaves open ones alone.
pub async fn route(
    address: SocketAddr,
    choose: impl Fn() -> Option<SocketAddr> + Send + 'static,
) -> Check<AbortOnDropHandle<()>> {
    let listener = TcpListener::bind(address).await?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut caller, _)) = listener.accept().await {
            let Some(backend) = choose() else { continue };
            connections.spawn(async move {
                copy_bidirectional(&mut caller, &mut TcpStream::connect(backend).await?).await
            });
        }
    })))
}

#[tokio::test]
async fn three_replicas_go_through_ten_rotations_and_a_rolling_restart_with_no_failed_admission()
-> Check {
    let tune = |settings: &mut Settings| {
        settings.leader_elect = true;
        settings.webhook_ca_rotation = Duration::from_secs(6);
        settings.webhook_drain_period = Duration::from_secs(3);
    };
    let rig = Rig::with(tune, limit_size).await?;
    let endpoints = Arc::new(Mutex::new(Vec::new()));
    let (listed, turn) = (endpoints.clone(), Cell::new(0));
    let _service = route(rig.installation.webhook_addr(), move || {
        let listed = listed.lock();
        listed.get(turn.replace(turn.get() + 1) % listed.len().max(1)).copied()
    })
    .await?;
    let start = async || -> Check<(SocketAddr, Running)> {
        let address = free_addr()?;
        let replica = rig.replica_at(address).await?;
        replica.ready().await;
        endpoints.lock().push(address);
        Ok((address, replica))
    };
    let mut replicas = try_join_all([start(), start(), start()]).await?;

    let (admitted, is_over) = (Cell::new(0), Cell::new(false));
    let write = async |name: &str| -> Check {
        rig.gadget(name, 1).await?;
        while !is_over.get() {
            rig.world.touch(GADGET, name).await?;
            let refusal = rig.refusal(10).await?;
            ensure!(refusal.contains("must be under 10"), "{refusal}");
            admitted.set(admitted.get() + 1);
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    let rotations = async {
        let mut signers = HashSet::new();
        eventually_within(3 * DEADLINE, "ten rotations are over", async || {
            signers.insert(rig.authorities().await?["current"]["name"].to_string());
            ensure!(signers.len() > 10, "{} authorities have signed", signers.len());
            Ok(())
        })
        .await;
    };
    let restarts = async {
        for _ in 0..3 {
            replicas.push(start().await?);
            let (address, mut old) = replicas.remove(0);
            old.begin_to_stop();
            old.unready(&["shutting down"]).await;
            // An endpoint goes only some time after its Pod has had SIGTERM.
            sleep(Duration::from_secs(1)).await;
            endpoints.lock().retain(|other| *other != address);
            old.stop().await?;
        }
        Check::Ok(())
    };
    let disturb = async {
        let ((), restarted) = tokio::join!(rotations, restarts);
        is_over.set(true);
        restarted
    };
    rig.installation
        .run(async { tokio::try_join!(disturb, write("a"), write("b"), write("c")) })
        .await?;
    println!("{} writes were admitted, and as many refused", admitted.get());
    ensure!(admitted.get() > 100);
    Ok(())
}
