use serde::Deserialize;
use serde_json::Value;
use watchkeep::status::{Health, health};

/// A line of what `tests/go/record-kstatus` writes.
#[derive(Deserialize)]
struct Recorded {
    verdict: String,
    object: Value,
}

#[test]
fn health_equals_the_recorded_verdicts_of_kstatus() {
    let lines = include_str!("../../vectors/kstatus.jsonl").lines();
    assert!(lines.clone().count() > 1000);
    for line in lines {
        let Recorded { verdict, object } = serde_json::from_str(line).unwrap();
        let ours = match health(&object) {
            Health::Current => "Current",
            Health::InProgress(_) => "InProgress",
            Health::Failed(_) => "Failed",
            Health::Terminating => "Terminating",
            _ => "Unknown",
        };
        assert_eq!(ours, verdict, "{object}");
    }
}
