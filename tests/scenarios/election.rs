use std::time::{Duration, Instant};

use serde_json::{Value, json};
use watchkeep_testkit::{
    DEADLINE, Fault, HttpProxy, Identity, Kind, Match, NewConnections, Request, Scope, Signal,
    TcpProxy, consistently, ensure, ensure_eq, eventually,
};

use crate::{
    cluster_operator::fixtures::{self as cluster_operator, converged, damage},
    harness::{Launch, Outcome, Stage},
};

pub const LEASE: Kind = ("coordination.k8s.io/v1", "Lease");
/// Short enough to wait out, long enough for a busy machine to renew in.
const SHORT: [&str; 2] = ["--leader-elect-lease-duration=8s", "--leader-elect-renew-deadline=6s"];
const SHORT_DURATION: Duration = Duration::from_secs(8);
const SHORT_DEADLINE: Duration = Duration::from_secs(6);

struct Election {
    namespace: String,
    stage: Stage,
}

impl Election {
    async fn new() -> Outcome<Self> {
        let stage = cluster_operator::stage().await?;
        Ok(Self { namespace: stage.plane.fresh_namespace().await?, stage })
    }

    /// An account for each replica, so that the audit log tells them apart.
    async fn account(&self) -> Outcome<Identity> {
        let identity = self.stage.plane.identity([]).await?;
        self.stage
            .grant_roles(&identity, &["--leader-elect", "--namespace", &self.namespace])
            .await?;
        Ok(identity)
    }

    /// Its Lease outlasts any test, unless `SHORT` is added.
    fn replica(&self, identity: &Identity, version: &str) -> Launch {
        cluster_operator::at(&self.stage, version).access(identity.access()).args([
            "--leader-elect",
            "--leader-election-id=lock",
            &format!("--leader-election-namespace={}", self.namespace),
            "--leader-elect-lease-duration=10m",
            "--leader-elect-renew-deadline=1m",
            "--leader-elect-retry-period=300ms",
        ])
    }

    async fn lease(&self) -> Outcome<Value> {
        let lease = self.stage.plane.get(LEASE, &format!("{}/lock", self.namespace)).await?;
        Ok(lease.unwrap_or_default())
    }
}

async fn sent(identity: &Identity, verb: &str, resource: &str) -> Outcome<Vec<Request>> {
    let mut requests = identity.requests().await?;
    requests.retain(|request| request.verb == verb && request.resource == resource);
    Ok(requests)
}

#[tokio::test]
async fn a_warm_standby_writes_nothing_and_takes_over_at_once_on_sigterm() -> Outcome {
    let election = Election::new().await?;
    let (one, two) = (election.account().await?, election.account().await?);
    let leader = election.replica(&one, "1").start().await?;
    converged(&election.stage, "1").await;
    let standby = election.replica(&two, "2").start().await?;
    damage(&election.stage).await?;
    converged(&election.stage, "1").await;

    let status = "leader_election_master_status";
    assert_eq!(leader.metric(status, &[("name", "lock")]).await?, 1.0);
    assert_eq!(standby.metric(status, &[]).await?, 0.0);
    assert_eq!(standby.metric("watchkeep_informer_objects", &[]).await?, 1.0);
    assert_eq!(standby.metric("workqueue_adds_total", &[]).await?, 0.0);
    assert!(two.writes().await?.is_empty());
    let first = election.lease().await?["spec"].take();
    assert_eq!(
        (&first["leaseTransitions"], &first["leaseDurationSeconds"]),
        (&json!(0), &json!(600))
    );
    let holder = first["holderIdentity"].as_str().unwrap();
    assert!(one.writes().await?.iter().all(|write| write.user_agent.contains(holder)));

    two.clear_requests()?;
    assert_eq!(leader.stop().await?.code(), Some(0));
    converged(&election.stage, "2").await;
    assert!(sent(&two, "list", "clusteroperators").await?.is_empty());
    let second = election.lease().await?["spec"].take();
    assert_eq!(second["leaseTransitions"], 1);
    assert_ne!(second["acquireTime"], first["acquireTime"]);

    let events = election.stage.plane.list(("v1", "Event"), Some(&election.namespace)).await?;
    for change in ["became leader", "stopped leading"] {
        let message = format!("{holder} {change}");
        let told =
            |event: &Value| event["message"] == *message && event["reason"] == "LeaderElection";
        assert!(events.iter().any(told), "{message} is not in {events:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_stopping_standby_leaves_the_lease_alone() -> Outcome {
    let election = Election::new().await?;
    let (one, two) = (election.account().await?, election.account().await?);
    let _leader = election.replica(&one, "1").start().await?;
    assert_eq!(election.replica(&two, "2").start().await?.stop().await?.code(), Some(0));
    assert!(two.writes().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn after_sigkill_the_standby_waits_out_the_lease() -> Outcome {
    let election = Election::new().await?;
    let (one, two) = (election.account().await?, election.account().await?);
    let leader = election.replica(&one, "1").args(SHORT).start().await?;
    let _standby = election.replica(&two, "2").start().await?;
    leader.process.signal(Signal::Kill)?;
    converged(&election.stage, "2").await;

    let renewed =
        one.writes().await?.into_iter().rfind(|w| w.resource == "leases" && w.code.is_some());
    let gap = two.writes().await?[0].received.duration_since(renewed.unwrap().received);
    assert!(gap.unsigned_abs() >= SHORT_DURATION, "{gap}");
    Ok(())
}

#[tokio::test]
async fn a_leader_that_cannot_renew_starts_no_write_after_its_deadline_and_exits_1() -> Outcome {
    let election = Election::new().await?;
    let (one, proxy) = (election.account().await?, HttpProxy::start(&election.stage.plane).await?);
    // Refused, so that it keeps trying to write for as long as it is allowed to.
    one.withdraw(Scope::Cluster, [cluster_operator::status_rule()]).await?;
    let launch = election.replica(&one, "1").access(one.via(&proxy)).args(SHORT);
    let leader = launch.args(["--cluster-operator-resync=50ms"]).start().await?;
    leader.logged(&["sync failed"]).await;
    proxy.add(Match::path("leases"), Fault::Hang);
    assert_eq!(leader.process.wait(DEADLINE).await?.code(), Some(1));
    assert_eq!(leader.log_lines(&["error: leader election lost"]), 1);

    let writes = one.writes().await?;
    let last =
        |resource: &str| writes.iter().rfind(|write| write.resource == resource).unwrap().received;
    let went_on_for = last("clusteroperators").duration_since(last("leases")).as_secs_f64();
    // The margin is for the last write's way to the server. No rival could lead before its end.
    assert!((1.0..SHORT_DURATION.as_secs_f64()).contains(&went_on_for), "{went_on_for}");
    Ok(())
}

#[tokio::test]
async fn a_leader_that_is_cut_off_is_replaced() -> Outcome {
    let election = Election::new().await?;
    let (one, two) = (election.account().await?, election.account().await?);
    let proxy = TcpProxy::start(election.stage.plane.addr()).await?;
    let leader = election.replica(&one, "1").access(one.via(&proxy)).args(SHORT).start().await?;
    let _standby = election.replica(&two, "2").start().await?;
    converged(&election.stage, "1").await;
    proxy.disconnect();
    converged(&election.stage, "2").await;
    one.clear_requests()?;
    proxy.heal();
    assert_eq!(leader.process.wait(DEADLINE).await?.code(), Some(1));
    assert!(one.writes().await?.iter().all(|write| write.resource == "events"));
    Ok(())
}

#[tokio::test]
async fn a_frozen_leader_writes_nothing_when_it_wakes() -> Outcome {
    let election = Election::new().await?;
    let (one, two) = (election.account().await?, election.account().await?);
    let leader = election.replica(&one, "1").args(SHORT).start().await?;
    let _standby = election.replica(&two, "2").start().await?;
    leader.idle_after(1.0).await;
    leader.process.signal(Signal::Stop)?;
    // The change to "2" now waits in its socket, and it would undo that.
    converged(&election.stage, "2").await;
    one.clear_requests()?;
    leader.process.signal(Signal::Cont)?;
    assert_eq!(leader.process.wait(DEADLINE).await?.code(), Some(1));
    assert!(one.writes().await?.iter().all(|write| write.resource != "clusteroperators"));
    assert_eq!(election.lease().await?["spec"]["leaseTransitions"], 1);
    Ok(())
}

#[tokio::test]
async fn a_leader_outlives_one_silent_connection() -> Outcome {
    let election = Election::new().await?;
    let (one, proxy) =
        (election.account().await?, TcpProxy::start(election.stage.plane.addr()).await?);
    let timings = ["--leader-elect-lease-duration=15s", "--leader-elect-renew-deadline=10s"];
    let leader = election.replica(&one, "1").access(one.via(&proxy)).args(timings).start().await?;
    proxy.silence(NewConnections::Work);
    one.clear_requests()?;
    eventually("it renews on a new connection", async || {
        leader.process.ensure_running()?;
        ensure!(sent(&one, "update", "leases").await?.len() > 3);
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn timestamps_far_in_the_past_or_future_make_no_difference() -> Outcome {
    let election = Election::new().await?;
    let one = election.account().await?;
    for time in ["1971-01-01T00:00:00.000000Z", "9999-12-31T23:59:59.000000Z"] {
        election.stage.plane.delete(LEASE, &format!("{}/lock", election.namespace)).await?;
        let lease = json!({
            "apiVersion": LEASE.0, "kind": LEASE.1,
            "metadata": {"namespace": election.namespace, "name": "lock", "labels": {"kept": "yes"}},
            "spec": {"holderIdentity": "gone", "leaseDurationSeconds": 2, "leaseTransitions": 7,
                     "acquireTime": time, "renewTime": time},
        });
        election.stage.plane.create(&lease).await?;
        let started = Instant::now();
        let replica = election.replica(&one, "1").start().await?;
        replica.logged(&["became leader"]).await;
        assert!(started.elapsed() >= Duration::from_secs(2));
        let lease = election.lease().await?;
        assert_eq!(lease["spec"]["leaseTransitions"], 8);
        assert_eq!(lease["metadata"]["labels"]["kept"], "yes");
    }
    Ok(())
}

#[tokio::test]
async fn a_leader_that_sees_a_rival_steps_down_at_once_and_leaves_it_the_lease() -> Outcome {
    let election = Election::new().await?;
    let one = election.account().await?;
    let launch = election.replica(&one, "1").args(["--leader-elect-renew-deadline=9m"]);
    let leader = launch.start().await?;
    converged(&election.stage, "1").await;
    let key = format!("{}/lock", election.namespace);
    let rival = json!({"holderIdentity": "other", "leaseDurationSeconds": i32::MAX});
    election.stage.plane.patch(LEASE, &key, &json!({"spec": rival})).await?;
    assert_eq!(leader.process.wait(DEADLINE).await?.code(), Some(1));
    for words in [["new leader", "other"], ["WARN", "duration is absurd"]] {
        assert_eq!(leader.log_lines(&words), 1, "{words:?}");
    }
    assert_eq!(election.lease().await?["spec"]["holderIdentity"], "other");
    Ok(())
}

#[tokio::test]
async fn a_successors_lease_is_never_released() -> Outcome {
    let election = Election::new().await?;
    let one = election.account().await?;
    // It will be stopped before its next renewal.
    let leader =
        election.replica(&one, "1").args(["--leader-elect-retry-period=45s"]).start().await?;
    converged(&election.stage, "1").await;
    let key = format!("{}/lock", election.namespace);
    election.stage.plane.patch(LEASE, &key, &json!({"spec": {"holderIdentity": "other"}})).await?;
    assert_eq!(leader.stop().await?.code(), Some(0));
    assert_eq!(election.lease().await?["spec"]["holderIdentity"], "other");
    Ok(())
}

#[tokio::test]
async fn a_lease_that_is_deleted_or_cleared_by_hand_stays_with_its_leader() -> Outcome {
    let election = Election::new().await?;
    let (one, two) = (election.account().await?, election.account().await?);
    // The standby looks far more often than the leader renews.
    let leader =
        election.replica(&one, "1").args(["--leader-elect-retry-period=2s"]).start().await?;
    let standby = election.replica(&two, "2").start().await?;
    let holder = election.lease().await?["spec"]["holderIdentity"].take();
    let (plane, key) = (&election.stage.plane, format!("{}/lock", election.namespace));
    for delete in [true, false] {
        match delete {
            true => drop(plane.delete(LEASE, &key).await?),
            false => {
                drop(plane.patch(LEASE, &key, &json!({"spec": {"holderIdentity": ""}})).await?)
            }
        }
        eventually("the leader has it again", async || {
            ensure_eq!(election.lease().await?["spec"]["holderIdentity"], holder);
            Ok(())
        })
        .await;
    }
    assert!(two.writes().await?.is_empty());
    leader.process.ensure_running()?;
    standby.process.ensure_running()?;
    Ok(())
}

#[tokio::test]
async fn a_renewal_that_conflicts_takes_the_slow_path() -> Outcome {
    let election = Election::new().await?;
    let one = election.account().await?;
    let leader = election.replica(&one, "1").start().await?;
    let (key, label) = (format!("{}/lock", election.namespace), json!({"labels": {"a": "1"}}));
    election.stage.plane.patch(LEASE, &key, &json!({"metadata": label})).await?;
    eventually("it reads the Lease and renews", async || {
        ensure_eq!(leader.metric("leader_election_slowpath_total", &[]).await?, 1.0);
        Ok(())
    })
    .await;
    assert_eq!(election.lease().await?["spec"]["leaseTransitions"], 0);
    Ok(())
}

#[tokio::test]
async fn the_lease_is_renewed_past_the_request_limit_and_through_the_drain() -> Outcome {
    let election = Election::new().await?;
    let one = election.account().await?;
    // The list takes the only token, so the first sync waits for ever. A refused stream would take it first.
    let starved = [
        "--disable-streaming-lists",
        "--kube-api-qps=0.001",
        "--kube-api-burst=1",
        "--graceful-shutdown-timeout=9s",
    ];
    let leader = election.replica(&one, "1").args(SHORT).args(starved).start().await?;
    eventually("a sync is running", async || {
        ensure_eq!(leader.metric("controller_runtime_active_workers", &[]).await?, 1.0);
        Ok(())
    })
    .await;
    leader.process.signal(Signal::Term)?;
    leader.unready_saying(&["shutting down"]).await;
    let draining = Instant::now();
    consistently(SHORT_DEADLINE / 2, "it goes on leading", async || {
        ensure!(election.lease().await?["spec"]["holderIdentity"] != "");
        Ok(())
    })
    .await;
    assert_eq!(leader.process.wait(DEADLINE).await?.code(), Some(0));
    assert!(draining.elapsed() > SHORT_DEADLINE);
    assert_eq!(election.lease().await?["spec"]["holderIdentity"], "");
    Ok(())
}

#[tokio::test]
async fn missing_lease_rights_show_in_the_log_and_on_readyz_until_granted() -> Outcome {
    let election = Election::new().await?;
    let (stage, identity) = (&election.stage, &election.stage.identity);
    let replica = election.replica(identity, "1").spawn()?;
    replica.unready_saying(&["Lease", "lock", "cannot get resource \"leases\""]).await;
    replica.logged(&["WARN", "leases", "forbidden"]).await;
    assert!(identity.writes().await?.is_empty());
    stage.grant_roles(identity, &["--leader-elect", "--namespace", &election.namespace]).await?;
    replica.ready().await;
    converged(stage, "1").await;
    Ok(())
}
