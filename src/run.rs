//! `watchkeep run`.

use watchkeep::Manager;

use crate::{
    cli::{Run, distinct},
    failure::Failure,
};

pub async fn run(run: Run) -> Result<(), Failure> {
    let Run { controllers, watch_label_selector, settings, logging, flags } = run;
    let shard = watch_label_selector.unwrap_or_default();
    if let Some(whole) = controllers.iter().find(|one| !one.shardable && !shard.is_empty()) {
        let name = whole.name;
        return Err(Failure::Usage(format!("--watch-label-selector: {name} cannot be sharded")));
    }
    logging.init().map_err(Failure::usage)?;
    let mut manager =
        Manager::builder(settings).shard(shard).build().await.map_err(Failure::usage)?;
    for controller in distinct(&controllers) {
        controller.add_to(&mut manager, &flags).map_err(Failure::usage)?;
    }
    watchkeep_controllers::add_monitoring_to(&mut manager);
    manager.run().await.map_err(Failure::other)
}
