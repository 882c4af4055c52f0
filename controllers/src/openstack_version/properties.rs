//! What holds for any history of releases, targets, control planes and node sets.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use proptest::{
    bool::weighted,
    collection::vec,
    option,
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, from_value, json};

use super::{
    gates::{GATES, Wait},
    image::RELEASED,
    images::Images,
    installation::Installation,
    release::{Release, image_variable},
    services::SERVICES,
    status::next_status,
    types::{ControlPlane, NodeSet, Version},
};

fn release(number: u8) -> Release {
    let images =
        RELEASED.iter().map(|(stem, _)| (image_variable(stem), format!("{stem}:{number}")));
    let variables = images.chain([("OPENSTACK_RELEASE_VERSION".into(), number.to_string())]);
    Release::read(variables.map(|(name, value)| (name.into(), value.into()))).unwrap()
}

/// A cluster that has rolled out `target`, but for some flaws.
#[derive(Debug)]
struct Moment {
    release: u8,
    target: u8,
    disabled: Vec<usize>,
    stale_services: Vec<usize>,
    /// For each gate, whether its condition on the control plane is true.
    ready: Vec<bool>,
    has_control_plane: bool,
    /// For each, whether it is current, has nodes, has the OVN image, is ready and is deployed.
    node_sets: Option<Vec<[bool; 5]>>,
}

prop_compose! {
    fn moment()(
        release in 1..4_u8,
        target in 1..4_u8,
        disabled in vec(0..SERVICES.len(), 0..8),
        stale_services in vec(0..SERVICES.len(), 0..2),
        ready in vec(weighted(0.93), GATES.len()),
        has_control_plane in weighted(0.95),
        node_sets in option::weighted(0.95, vec(proptest::array::uniform5(weighted(0.9)), 0..3)),
    ) -> Moment {
        Moment { release, target, disabled, stale_services, ready, has_control_plane, node_sets }
    }
}

impl Moment {
    fn is_enabled(&self, section: Option<&str>) -> bool {
        section.is_none() || !self.disabled.iter().any(|&at| SERVICES[at].section == section)
    }

    fn observed(&self) -> (ControlPlane, Option<Vec<Arc<NodeSet>>>) {
        let mut images = Images::effective(&Images::default(), &release(self.target).images);
        let ovn = json!(images)["ovnControllerImage"].take();
        for &stale in &self.stale_services {
            images.single.insert(SERVICES[stale].images[0], "stale".into());
        }
        let condition =
            |type_, holds| json!({"type": type_, "status": if holds { "True" } else { "False" }});
        let conditions =
            GATES.iter().zip(&self.ready).filter_map(|(gate, &holds)| match gate.wait {
                Wait::Service(_, type_) => Some(condition(type_, holds)),
                Wait::AllServices => Some(condition("Ready", holds)),
                _ => None,
            });
        let sections = SERVICES.iter().filter_map(|service| service.section);
        let plane = json!({
            "spec": Value::from_iter(sections.map(|s| (s, json!({"enabled": self.is_enabled(Some(s))})))),
            "status": {"deployedVersion": "1", "containerImages": images, "conditions": Value::from_iter(conditions)},
        });
        let node_set = |&[current, nodes, has_ovn, ready, deployed]: &[bool; 5]| {
            let set = json!({
                "metadata": {"generation": 2},
                "spec": {"nodes": Value::from_iter(nodes.then_some(("n", "")))},
                "status": {
                    "observedGeneration": if current { 2 } else { 1 },
                    "containerImages": {"OvnControllerImage": if has_ovn { ovn.clone() } else { json!("stale") }},
                    "conditions": [condition("Ready", ready)],
                    "deployedVersion": deployed.then(|| self.target.to_string()),
                },
            });
            Arc::new(from_value(set).unwrap())
        };
        let node_sets = self.node_sets.as_ref().map(|sets| sets.iter().map(node_set).collect());
        (from_value(plane).unwrap(), node_sets)
    }

    /// How many gates come before the first flaw, worked out from the flaws and not from the objects.
    fn gates_open(&self) -> usize {
        let stale = || self.stale_services.iter().map(|&at| &SERVICES[at]);
        let sets = |test: fn(&[bool; 5]) -> bool| {
            self.node_sets
                .as_ref()
                .is_some_and(|all| all.iter().all(|s| s[0] && (!s[1] || test(s))))
        };
        let open = GATES.iter().zip(&self.ready).take_while(|(gate, ready)| match gate.wait {
            _ if !self.has_control_plane => false,
            _ if !self.is_enabled(gate.section) => true,
            Wait::Service(images, _) => **ready && !stale().any(|s| s.images[0] == images[0]),
            Wait::NodeSetsOvn => sets(|set| set[2]),
            Wait::AllServices => **ready && !stale().any(|s| self.is_enabled(s.section)),
            Wait::NodeSetsDeployed => sets(|set| set[3] && set[4]),
        });
        open.count()
    }
}

/// Syncs until nothing changes, and notes how far each update got.
fn settle(version: &mut Version, moment: &Moment, reached: &mut BTreeSet<usize>) {
    let (release, (control_plane, node_sets)) = (release(moment.release), moment.observed());
    let installation =
        Installation { control_plane: &control_plane, node_sets: node_sets.as_deref() };
    let installation = moment.has_control_plane.then_some(installation);
    version.spec.target_version = moment.target.to_string();
    for hour in 0..4 {
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour);
        let (old, new) = (&version.status, next_status(&release, version, installation, now));

        if version.is_updating() {
            let known =
                new.container_image_version_defaults.contains_key(&version.spec.target_version);
            let open = if known { moment.gates_open() } else { 0 };
            for (at, gate) in GATES.iter().enumerate() {
                assert_eq!(new.conditions.is_true(gate.condition), at < open, "{}", gate.condition);
            }
            assert_eq!(new.deployed_version != old.deployed_version, open == GATES.len());
            reached.insert(open);
        }
        assert!(new.deployed_version.is_some() || old.deployed_version.is_none());
        for (remembered, images) in &old.container_image_version_defaults {
            assert_eq!(new.container_image_version_defaults.get(remembered), Some(images));
            assert!(new.available_service_defaults.contains_key(remembered));
        }
        if new == *old {
            return;
        }
        // As the next sync would read it.
        version.status = from_value(json!(new)).unwrap();
    }
    panic!("the status keeps changing");
}

#[test]
fn gates_pass_in_order_nothing_is_forgotten_and_syncs_come_to_rest() {
    let config = Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let reached = std::cell::RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(config).run(&vec(moment(), 1..12), |history| {
        let mut version = Version::default();
        history.iter().for_each(|moment| settle(&mut version, moment, &mut reached.borrow_mut()));
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(reached.take(), (0..=GATES.len()).collect(), "updates must stop at every gate");
}
