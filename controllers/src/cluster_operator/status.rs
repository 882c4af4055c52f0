use jiff::Timestamp;
use watchkeep::conditions::Condition;

use super::{
    flags::Flags,
    types::{OperandVersion, Status},
    version::OPERAND,
};

/// The status that `stored` should become. Nothing is measured: a running process counts as healthy.
pub fn next_status(flags: &Flags, version: &str, stored: Status, now: Timestamp) -> Status {
    let as_expected = |type_, holds: bool| Condition::new(type_, holds).reason("AsExpected");
    let available = format!("{} is available at {version}", flags.cluster_operator_title);
    let mut conditions = stored.conditions;
    conditions.set_as_given(as_expected("Available", true).message(available), now);
    conditions.set_as_given(as_expected("Degraded", false), now);
    conditions.set_as_given(as_expected("Progressing", false), now);
    conditions.set_as_given(as_expected("Upgradeable", true), now);

    let versions = vec![OperandVersion { name: OPERAND.into(), version: version.into() }];
    Status { conditions, versions, related_objects: flags.related_objects() }
}

#[cfg(test)]
mod tests {
    use super::{super::flags::MACHINE_APPROVER, *};

    fn flags(name: &str) -> Flags {
        Flags {
            cluster_operator_name: name.into(),
            cluster_operator_title: "Title".into(),
            ..Flags::default()
        }
    }

    #[test]
    fn a_new_version_changes_message_and_entry_but_no_time() {
        let flags = flags(MACHINE_APPROVER);
        let first = next_status(&flags, "1", Status::default(), Timestamp::UNIX_EPOCH);
        assert_eq!(next_status(&flags, "1", first.clone(), Timestamp::now()), first);

        let second = next_status(&flags, "2", first.clone(), Timestamp::now());
        assert_eq!(second.versions[0].version, "2");
        assert_eq!(second.conditions[0].message.as_deref(), Some("Title is available at 2"));
        assert_eq!(
            second.conditions[0].last_transition_time,
            first.conditions[0].last_transition_time
        );
    }

    #[test]
    fn only_the_machine_approver_relates_to_certificate_requests() {
        for (name, related) in [(MACHINE_APPROVER, 2), ("other", 1)] {
            let status = next_status(&flags(name), "1", Status::default(), Timestamp::now());
            assert_eq!(status.related_objects.len(), related);
        }
    }
}
