//! The test kit's change sweep: on planted bugs, on the examples, and on an operator with unusual habits.
//!
//! With `WATCHKEEP_TEST_FULL_SWEEP=SEED`, it searches for all the bugs, and each sweep takes its default number of steps.

mod bugs;
mod examples;
mod planted;
mod unusual;

use serde_json::Value;
use watchkeep::{Manager, Settings, Stepper};
use watchkeep_testkit::{
    ChangeFailure, ChangeReport, ChangeSweep, Check, ControlPlane, Error, change_sweep,
};

type Outcome = Result<ChangeReport, Error>;

fn full_sweep_seed() -> Option<u64> {
    let seed = std::env::var("WATCHKEEP_TEST_FULL_SWEEP").ok()?;
    Some(seed.parse().expect("WATCHKEEP_TEST_FULL_SWEEP is a seed, such as 0"))
}

/// Few steps, unless the full sweep is asked for.
fn sized(sweep: ChangeSweep<'_>) -> ChangeSweep<'_> {
    match full_sweep_seed() {
        Some(seed) => sweep.seed(seed),
        None => sweep.steps(8),
    }
}

/// Sweeps an operator under the roles of its manifests.
async fn sweep(
    plane: &ControlPlane,
    operator: impl Fn(Manager) -> Manager,
    sample: &Value,
    configure: impl for<'a> FnOnce(ChangeSweep<'a>) -> ChangeSweep<'a>,
) -> Check<Outcome> {
    let offline = operator(Manager::builder(Settings::default()).name("swept").build_offline()?);
    let manifests = offline.manifests(&plane.fresh_namespace().await?, "image")?;
    let installation = plane.install_operator(&manifests).await?;
    let start = async || {
        let mut settings = Settings::without_endpoints();
        settings.webhook_bind_address = installation.webhook_addr().into();
        let builder = Manager::builder(settings).name("swept").config(installation.config());
        Ok(operator(builder.build().await?).stepped().await?)
    };
    Ok(configure(change_sweep(&installation, sample)).run(start, Stepper::come_to_rest).await)
}

fn failure(outcome: Outcome) -> Check<ChangeFailure> {
    match outcome {
        Err(Error::Change(failure)) => Ok(*failure),
        Err(other) => Err(other.into()),
        Ok(report) => Err(format!("no bug was found: {report}").into()),
    }
}
