//! Faults on the admin side, in a seeded order, while the sources change.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::{Value, json};
use watchkeep_testkit::{Check, Kind, NewConnections, ensure, ensure_eq, eventually, rule};

use super::rig::*;
use crate::harness::{Operator, Outcome};

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Cut,
    Refused,
    Forgotten,
    Partitioned,
    ServerRestarted,
    NoRightsInTheNamespace,
    NoRightsAnywhere,
    NoRightsToAppConfigs,
}

type Name = (Kind<'static>, String);

/// The sources that should have copies. A name that is dropped is never used again, so a delete of
/// any of these is wrong.
struct World<'a> {
    rig: &'a Rig,
    rng: fastrand::Rng,
    wanted: BTreeSet<Name>,
    dropped: Vec<Name>,
    uids: BTreeMap<Name, Value>,
    serial: usize,
}

impl World<'_> {
    /// Places a wrapper. An app config comes with a Secret and a Component, and shares one of each.
    async fn add(&mut self, kind: Kind<'static>) -> Outcome {
        self.serial += 1;
        let (rig, name) = (self.rig, format!("n{}", self.serial));
        if kind == APP {
            let key = rig.key(APP, &name);
            rig.admin.create_all([secret(&key, "one"), component(&key, "one")]).await?;
            rig.admin.create(&app(&key, &[&name, "s"], &[&name, "c"])).await?;
            self.wanted.extend([(SECRET, name.clone()), (COMPONENT, name.clone())]);
        } else {
            rig.place(kind, &name).await?;
        }
        self.wanted.insert((kind, name));
        Ok(())
    }

    async fn change(&mut self) -> Outcome {
        let ours = Vec::from_iter(self.wanted.iter().filter(|(_, name)| name.starts_with('n')));
        let Some((kind, name)) = self.rng.choice(ours).cloned() else { return self.add(APP).await };
        let (rig, content) = (self.rig, format!("v{}", self.rng.u32(..)));
        match (kind, self.rng.u8(..5)) {
            (_, 0) => return self.add(WRAPPERS[self.serial % 5]).await,
            (SECRET, _) => {
                rig.admin.replace(&secret(&rig.key(kind, &name), &content)).await.map(drop)?
            }
            (COMPONENT, _) => {
                let spec = component("any/any", &content)["spec"].take();
                rig.edit(kind, &name, json!({"spec": spec})).await?;
            }
            (_, 1 | 2) => {
                if self.rng.bool() {
                    rig.remove(kind, &name).await?;
                } else {
                    rig.edit(kind, &name, json!({"spec": {"placement": placement(ELSEWHERE)}}))
                        .await?;
                }
                self.dropped.extend(self.wanted.extract_if(.., |(_, other)| *other == name));
            }
            (_, 3) if self.uids.contains_key(&(kind, name.clone())) => {
                rig.report(kind, &name, &entry(HERE, "Succeeded", &content)).await?;
            }
            (APP, _) => {
                let patch = json!({"spec": {"template": {"metadata": {"name": content}}}});
                rig.edit(kind, &name, patch).await?;
            }
            _ => {
                rig.edit(kind, &name, json!({"spec": {"template": template(kind, &content)}}))
                    .await?;
            }
        }
        Ok(())
    }

    async fn changes(&mut self) -> Outcome {
        for _ in 0..4 {
            self.change().await?;
        }
        self.assert_nothing_wanted_was_deleted().await
    }

    async fn assert_nothing_wanted_was_deleted(&mut self) -> Outcome {
        for name in &self.wanted {
            let copy = self.rig.local.plane.get(name.0, &self.rig.key(name.0, &name.1)).await?;
            let uid = copy.map(|mut copy| copy["metadata"]["uid"].take());
            match self.uids.get(name) {
                Some(first) => assert_eq!(uid.as_ref(), Some(first), "{name:?}"),
                None => self.uids.extend(uid.map(|uid| (name.clone(), uid))),
            }
        }
        Ok(())
    }

    async fn agrees(&self) -> Check {
        for (kind, name) in &self.wanted {
            let (source, copy) =
                (self.rig.source(*kind, name).await?, self.rig.copy(*kind, name).await?);
            for part in ["/data", "/spec/template", "/spec/workload", "/status/clusters"] {
                ensure_eq!(copy.pointer(part), source.pointer(part));
            }
        }
        for (kind, name) in &self.dropped {
            self.rig.has_no_copy(*kind, name).await?;
        }
        Ok(())
    }
}

async fn notices(agent: &Operator, failing: bool) {
    eventually("the agent notices", async || {
        let labels = [("cluster", "admin")];
        ensure!(
            (agent.metric("watchkeep_informer_failing_watches", &labels).await? > 0.0) == failing
        );
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn no_wanted_copy_is_deleted_whatever_befalls_the_admin_connection() -> Outcome {
    use Trouble::*;
    let seed = std::env::var("WATCHKEEP_TEST_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let rig = Rig::new().await?;
    let lasting = [&rig.place_application().await?[..], &[(PROJECT, "p")]].concat();
    let mut world = World {
        rig: &rig,
        rng: fastrand::Rng::with_seed(seed),
        wanted: lasting.into_iter().map(|(kind, name)| (kind, name.into())).collect(),
        dropped: Vec::new(),
        uids: BTreeMap::new(),
        serial: 0,
    };
    for kind in [WRAPPERS, WRAPPERS].concat() {
        world.add(kind).await?;
    }
    let launch = || rig.launch().args(["--silence-timeout=3s", "--agent-resync=1s"]).start();
    let mut agent = launch().await?;
    eventually("both sides agree", async || world.agrees().await).await;

    let mut troubles = [
        Cut,
        Refused,
        Forgotten,
        Partitioned,
        ServerRestarted,
        NoRightsInTheNamespace,
        NoRightsAnywhere,
        NoRightsToAppConfigs,
    ];
    world.rng.shuffle(&mut troubles);
    let projects =
        || [rule(&["clusters.verrazzano.io"], &["verrazzanoprojects"], &["list", "watch"])];
    for trouble in troubles {
        println!("seed {seed}: {trouble:?}");
        world.changes().await?;
        match trouble {
            Cut => rig.proxy.cut(),
            Refused => rig.proxy.disconnect(),
            Forgotten => rig.proxy.silence(NewConnections::Work),
            Partitioned => rig.proxy.silence(NewConnections::Silent),
            ServerRestarted => {
                rig.admin.stop_server();
                notices(&agent, true).await;
                rig.admin.start_server().await?;
            }
            NoRightsToAppConfigs => {
                let apps = rule(&["*"], &["multiclusterapplicationconfigurations"], &["*"]);
                rig.account.withdraw(&rig.namespace, [apps]).await?;
            }
            NoRightsInTheNamespace => rig.bind(&rig.namespace, false).await?,
            NoRightsAnywhere => {
                rig.bind(&rig.namespace, false).await?;
                rig.account.withdraw(HOME, projects()).await?;
            }
        }
        world.changes().await?;
        if matches!(trouble, NoRightsToAppConfigs | NoRightsInTheNamespace | NoRightsAnywhere) {
            // Open watches outlive the rights.
            rig.proxy.cut();
        }
        if world.rng.u8(..3) == 0 {
            drop(agent);
            agent = launch().await?;
        }
        if !matches!(trouble, Cut | Forgotten | ServerRestarted) {
            notices(&agent, true).await;
            world.changes().await?;
            // The trouble lasts through a resync.
            tokio::time::sleep(Duration::from_millis(1200)).await;
            rig.proxy.heal();
            rig.bind(&rig.namespace, true).await?;
            rig.account.grant(HOME, projects()).await?;
        }
        world.changes().await?;
        eventually("both sides agree again", async || world.agrees().await).await;
        world.assert_nothing_wanted_was_deleted().await?;
    }

    let writes = rig.writes().await?;
    let deleted = Vec::from_iter(writes.iter().filter(|write| write.verb == "delete"));
    assert!(!deleted.is_empty());
    assert!(deleted.iter().all(|gone| world.dropped.iter().any(|(_, name)| *name == gone.name)));
    Ok(())
}
