//! A user's implementations of the traits, which a new required method or supertrait would break.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use watchkeep::{Cx, Key, Next, Result, Syncer};
use watchkeep_informer::AsObject;
use watchkeep_workqueue::RateLimiter;

struct Ours(Arc<ConfigMap>);

impl Syncer for Ours {
    async fn sync(&self, _: Key, _: Cx) -> Result<Next> {
        Ok(Next::Done)
    }
}

impl Syncer<u8> for Ours {
    async fn sync(&self, _: u8, _: Cx) -> Result<Next> {
        Ok(Next::Done)
    }
}

impl<K> RateLimiter<K> for Ours {
    fn when(&self, _: &K) -> Duration {
        Duration::ZERO
    }

    fn num_requeues(&self, _: &K) -> u32 {
        0
    }

    fn forget(&self, _: &K) {}
}

impl AsObject<ConfigMap> for Ours {
    fn as_object(&self) -> &ConfigMap {
        &self.0
    }
}

fn as_trait_objects(it: &Ours) -> (&dyn RateLimiter<Key>, &dyn AsObject<ConfigMap>) {
    (it, it)
}
