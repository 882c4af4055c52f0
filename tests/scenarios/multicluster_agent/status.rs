use std::time::{Duration, Instant};

use futures::future::try_join_all;
use serde_json::{Value, json};
use watchkeep_testkit::{Answer, Fault, HttpProxy, Kind, Match, ensure, eventually, rule};

use super::rig::*;
use crate::harness::Outcome;

/// Waits until the source has this entry, and returns its status.
async fn reported(rig: &Rig, kind: Kind<'_>, name: &str, entry: &Value) -> Value {
    eventually("the source has the copy's entry", async || {
        let status = rig.source(kind, name).await?["status"].take();
        ensure!(status["clusters"].as_array().is_some_and(|all| all.contains(entry)), "{status}");
        Ok(status)
    })
    .await
}

#[tokio::test]
async fn a_copys_entry_reaches_its_source_and_the_rest_of_the_status_stays() -> Outcome {
    let rig = Rig::new().await?;
    let _agent = rig.start().await?;
    let (ours, theirs) =
        (entry(HERE, "Succeeded", "ConfigMap created"), entry(ELSEWHERE, "Failed", "no"));
    for kind in WRAPPERS {
        rig.place(kind, "w").await?;
        let status = json!({"status": {"state": "Failed", "clusters": [theirs]}});
        rig.admin.patch_status(kind, &rig.key(kind, "w"), &status).await?;
        assert_eq!(rig.copied(kind, "w").await["status"], Value::Null);
        rig.report(kind, "w", &ours).await?;
        let condition = json!({"type": "DeployComplete", "status": "True",
            "message": "ConfigMap created", "lastTransitionTime": ours["lastUpdateTime"]});
        let expected =
            json!({"state": "Failed", "clusters": [theirs, ours], "conditions": [condition]});
        assert_eq!(reported(&rig, kind, "w", &ours).await, expected);
    }

    for flip in 0..20 {
        let flipped = entry(HERE, ["Failed", "Succeeded"][flip % 2], &format!("flip {flip}"));
        rig.report(MC_MAP, "w", &flipped).await?;
        let status = reported(&rig, MC_MAP, "w", &flipped).await;
        assert_eq!(status["clusters"], json!([theirs, flipped]));
        assert_eq!(status["conditions"].as_array().map(Vec::len), Some(2));
    }
    Ok(())
}

#[tokio::test]
async fn a_report_survives_a_restart_a_missing_right_and_being_erased() -> Outcome {
    let rig = Rig::new().await?;
    rig.place(MC_MAP, "w").await?;
    let agent = rig.start().await?;
    rig.copied(MC_MAP, "w").await;
    drop(agent);
    let unseen = entry(HERE, "Failed", "while stopped");
    rig.report(MC_MAP, "w", &unseen).await?;
    let agent = rig.start().await?;
    reported(&rig, MC_MAP, "w", &unseen).await;

    let right = rule(&["*"], &["multiclusterconfigmaps/status"], &["update"]);
    rig.account.withdraw(&rig.namespace, [right]).await?;
    let refused = entry(HERE, "Succeeded", "while refused");
    rig.report(MC_MAP, "w", &refused).await?;
    agent.logged(&["multicluster-agent-status", "forbidden"]).await;
    rig.bind(&rig.namespace, true).await?;
    reported(&rig, MC_MAP, "w", &refused).await;

    let erase = json!({"status": {"clusters": null}});
    rig.admin.patch_status(MC_MAP, &rig.key(MC_MAP, "w"), &erase).await?;
    reported(&rig, MC_MAP, "w", &refused).await;
    Ok(())
}

#[tokio::test]
async fn sixty_reports_get_past_a_rival_writer_and_lose_none_of_its_entries() -> Outcome {
    let rig = Rig::new().await?;
    let names = Vec::from_iter((0..60).map(|n| format!("w{n}")));
    try_join_all(names.iter().map(|name| rig.place(MC_MAP, name))).await?;
    let _agent = rig.start().await?;
    rig.all_copied(&Vec::from_iter(names.iter().map(|name| (MC_MAP, &**name)))).await;

    // Adds an entry of its own for each round, by read, change and conditional write.
    let append = async |name: &str, round: usize| -> Outcome {
        loop {
            let source = rig.source(MC_MAP, name).await.map_err(anyhow::Error::from_boxed)?;
            let mut entries = source["status"]["clusters"].as_array().cloned().unwrap_or_default();
            entries.push(entry(&format!("rival{round}"), "Pending", "busy"));
            let version = &source["metadata"]["resourceVersion"];
            let patch =
                json!({"metadata": {"resourceVersion": version}, "status": {"clusters": entries}});
            match rig.admin.patch_status(MC_MAP, &rig.key(MC_MAP, name), &patch).await {
                Err(error) if error.code() == Some(409) => {}
                other => return Ok(other.map(drop)?),
            }
        }
    };
    let rival = async {
        let (began, mut rounds) = (Instant::now(), 0);
        while began.elapsed() < Duration::from_secs(15) {
            for some in names.chunks(10) {
                try_join_all(some.iter().map(|name| append(name, rounds))).await?;
            }
            rounds += 1;
        }
        Ok(rounds)
    };
    let ours = entry(HERE, "Succeeded", "done");
    let reports = try_join_all(names.iter().map(|name| rig.report(MC_MAP, name, &ours)));
    let (rounds, _) = tokio::try_join!(rival, reports)?;
    for name in &names {
        let status = reported(&rig, MC_MAP, name, &ours).await;
        assert_eq!(status["clusters"].as_array().map(Vec::len), Some(rounds + 1), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn conflicts_are_retried_three_seconds_apart_and_hold_up_no_other_report() -> Outcome {
    let rig = Rig::new().await?;
    let proxy = HttpProxy::start(&rig.admin).await?;
    rig.set_agent_secret(Some(&rig.account.via(&proxy).kubeconfig()), Some(HERE)).await?;
    let conflict = Fault::Answer(Answer::status(409));
    let contested = proxy.add(Match::path("/contested").writes(), conflict);
    let _agent = rig.start().await?;
    let done = entry(HERE, "Succeeded", "done");
    // More than there are workers.
    for name in (0..8).map(|n| format!("contested{n}")).chain(["quiet".into()]) {
        rig.place(MC_MAP, &name).await?;
        rig.copied(MC_MAP, &name).await;
        rig.report(MC_MAP, &name, &done).await?;
    }
    reported(&rig, MC_MAP, "quiet", &done).await;

    let mut touches = 0;
    let tries = eventually("it tries three times, while the source keeps changing", async || {
        touches += 1;
        let touch = json!({"metadata": {"annotations": {"touch": touches.to_string()}}});
        rig.edit(MC_MAP, "contested0", touch).await?;
        let tries = proxy.seen(Match::path("/contested0/status").writes());
        ensure!(tries.len() >= 3);
        Ok(tries)
    })
    .await;
    assert!(tries.windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(3)));
    contested.remove();
    reported(&rig, MC_MAP, "contested0", &done).await;
    Ok(())
}
