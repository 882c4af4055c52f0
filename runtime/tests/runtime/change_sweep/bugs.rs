//! The sweep finds the planted bugs, and nothing in the same operator without them.

use std::time::Instant;

use serde_json::json;
use watchkeep_testkit::{ChangeSweep, Check, ControlPlane, Property};

use super::{
    Outcome, failure, full_sweep_seed,
    planted::{self, BUGS, Bug},
    sized, sweep,
};
use crate::support::POOL;

async fn sweep_with(
    plane: &ControlPlane,
    bug: Option<Bug>,
    configure: impl for<'a> FnOnce(ChangeSweep<'a>) -> ChangeSweep<'a>,
) -> Check<Outcome> {
    let routes =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": planted::ROUTES}});
    let operator = |manager| planted::operator(manager, bug);
    sweep(plane, operator, &planted::sample(), |sweep| configure(sweep.beside(&routes))).await
}

#[tokio::test]
async fn it_finds_and_shrinks_one_half_of_the_planted_bugs() -> Check {
    finds_and_shrinks(BUGS.into_iter().rev().step_by(2)).await
}

#[tokio::test]
async fn it_finds_and_shrinks_the_other_half_of_the_planted_bugs() -> Check {
    finds_and_shrinks(BUGS.into_iter().step_by(2).rev()).await
}

/// The steps that it prints must show the bug again.
async fn finds_and_shrinks(bugs: impl Iterator<Item = Bug>) -> Check {
    const QUICK: [Bug; 2] = [Bug::StartTimeInTemplate, Bug::ReadyFromOldRollout];
    let (plane, seed) = (POOL.lease().await?, full_sweep_seed().unwrap_or(0));
    let mut missed = Vec::new();
    for bug in bugs.filter(|bug| full_sweep_seed().is_some() || QUICK.contains(bug)) {
        let began = Instant::now();
        let outcome = sweep_with(&plane, Some(bug), |sweep| sweep.seed(seed)).await?;
        if outcome.is_ok() {
            println!("{bug:?} was missed, after {:.0?}", began.elapsed());
            missed.push(bug);
            continue;
        }
        let found = failure(outcome)?;
        println!("{bug:?}, after {:.0?}: {found}", began.elapsed());
        assert!(found.steps.len() <= 2, "{found}");
        let steps = found.steps.join("\n");
        let again = failure(sweep_with(&plane, Some(bug), |sweep| sweep.replay(&steps)).await?)?;
        assert_eq!((again.property, again.steps), (found.property, found.steps));
        // So the planted bug is the cause.
        sweep_with(&plane, None, |sweep| sweep.replay(&steps)).await??;
    }
    // The target is 18 of the 20.
    assert!(missed.len() <= usize::from(full_sweep_seed().is_some()), "{missed:?}");
    Ok(())
}

#[tokio::test]
async fn each_property_fails_on_a_bug_that_breaks_it_and_says_what_it_saw() -> Check {
    use {Bug::*, Property::*};
    let set = |field: &str, to| json!({"do": "set", "field": format!("/spec/{field}"), "to": to});
    let (no_port, password) = (set("port", json!(null)), set("authentication", json!(true)));
    let budget = set("budget", json!({}));
    let cases = [
        (NoPrune, vec![no_port.clone()], Converges, "Service/shop is left over"),
        (
            NoWatchOnChild,
            vec![json!({"do": "delete", "child": "Service/shop"})],
            RepairsChildren,
            "Service/shop is missing",
        ),
        (
            StateInStatus,
            vec![password.clone(), json!({"do": "restore"})],
            SurvivesRestore,
            "Secret/shop /data/password is",
        ),
        (MissingOwner, vec![budget.clone()], DeletesCleanly, "PodDisruptionBudget/shop is left"),
        (FinalizerNeverGoes, vec![no_port], DeletesCleanly, "there is no Service"),
        (
            MissingRight,
            vec![budget.clone(), set("budget", json!(null))],
            HasRights,
            "delete on poddisruptionbudgets.policy",
        ),
        (UnwrapOnOptional, vec![budget], NeverPanics, "planted.rs"),
        (PasswordRegenerated, vec![password], ComesToRest, "apply secrets shop"),
    ];
    let plane = POOL.lease().await?;
    for (bug, steps, property, words) in cases {
        let steps = String::from_iter(steps.iter().map(ToString::to_string));
        let found = failure(sweep_with(&plane, Some(bug), |sweep| sweep.replay(&steps)).await?)?;
        assert!(found.property == property && found.cause.contains(words), "{bug:?}: {found}");
    }
    Ok(())
}

#[tokio::test]
async fn it_raises_no_alarm_without_a_bug() -> Check {
    let plane = POOL.lease().await?;
    let report = sweep_with(&plane, None, sized).await??;
    println!("{report}");
    assert!(!report.changed.is_empty(), "{report}");
    Ok(())
}
