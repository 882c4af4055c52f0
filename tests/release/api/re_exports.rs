//! Second paths to one item, and the macros.

use watchkeep_informer as informer;
use watchkeep_testkit::{Check, ensure, ensure_eq};

/// Compiles only if both paths of each pair name one type.
macro_rules! same {
    ($($one:ty = $other:ty;)*) => {
        $(const _: fn($one) -> $other = |it| it;)*
    };
}

type Map = k8s_openapi::api::core::v1::ConfigMap;

same! {
    watchkeep::ApiError = informer::ApiError;
    watchkeep::CacheError = informer::CacheError;
    watchkeep::Event<Map> = informer::Event<Map>;
    watchkeep::Index<Map, u8> = informer::Index<Map, u8>;
    watchkeep::Informer<Map> = informer::Informer<Map>;
    watchkeep::Key = informer::Key;
    watchkeep::Listing<Map> = informer::Listing<Map>;
    watchkeep::Query = informer::Query;
    watchkeep::Selector = informer::Selector;
    watchkeep::conditions::Timestamp = jiff::Timestamp;
    watchkeep::informer::Informers = informer::Informers;
    watchkeep::workqueue::Lane = watchkeep_workqueue::Lane;
    watchkeep::prometheus::Registry = informer::prometheus::Registry;
    watchkeep::prometheus::Registry = watchkeep_workqueue::prometheus::Registry;
}

use watchkeep::predicate::{annotations_changed, generation_changed, labels_changed};

fn macros(count: u8) -> Check {
    ensure!(count > 0);
    ensure!(count > 0,);
    ensure!(count > 0, "{count} is not above {}", 0);
    ensure_eq!(count, 1);
    ensure_eq!(String::new(), "",);
    Ok(())
}
