//! Carries the status of each copy back to its source.

use std::{sync::Arc, time::Duration};

use watchkeep::{ApiError, Cx, Key, Next, Result, Syncer};

use super::{
    caches::{AnyPair, Caches, Pair},
    decide::{report, view::View},
    item::{Item, Kind},
    link::{Link, Session},
    namespaces::Namespaces,
    wrapper::{Wrapped, Wrapper},
};

/// Every managed cluster writes to the same source, so one that lost a race stands back.
const CONFLICT_PAUSE: Duration = Duration::from_secs(3);

pub struct Reporter {
    pub link: Link,
    pub namespaces: Namespaces,
}

impl Syncer<Item> for Reporter {
    async fn sync(&self, item: Item, local: Cx) -> Result<Next> {
        let report = |session: Arc<Session>| async move {
            let (Some(caches), Some(namespace)) = (&session.caches, self.namespaces.serving(&item))
            else {
                return Ok(());
            };
            let admin = local.in_cluster(&session.admin);
            let job = Job { key: &item.key, namespace, cluster: &session.cluster, caches, admin };
            match item.kind {
                Kind::Project => job.report(&caches.projects).await,
                Kind::WrappedSecret => job.report(&caches.wrapped_secrets).await,
                Kind::WrappedConfigMap => job.report(&caches.wrapped_config_maps).await,
                Kind::WrappedComponent => job.report(&caches.wrapped_components).await,
                Kind::AppConfig => job.report(&caches.apps).await,
                Kind::Secret | Kind::Component => Ok(()),
            }
        };
        self.link.with(report).await
    }
}

struct Job<'a> {
    key: &'a Key,
    namespace: &'a str,
    cluster: &'a str,
    caches: &'a Caches,
    admin: Cx,
}

impl Job<'_> {
    async fn report<T: Wrapped>(&self, pair: &Pair<Wrapper<T>>) -> Result<()> {
        let Self { key, cluster, admin, .. } = self;
        if (self.caches.view(pair, self.namespace), pair.local_view()) != (View::Known, View::Known)
        {
            return Ok(());
        }
        // The copier reports an unreadable object.
        let (Ok(Some(copy)), Ok(Some(cached))) = (pair.local.get(key), pair.admin.get(key)) else {
            return Ok(());
        };
        if report::status(cluster, &copy, &cached).is_none() {
            return Ok(());
        }
        let Some(source) = admin.get(key).await? else { return Ok(()) };
        let Some(status) = report::status(cluster, &copy, &source) else { return Ok(()) };
        settle(admin, admin.update_status(&source, |source| source.status = Some(status)).await)
    }
}

/// The outcome of a status write on the admin cluster, as a sync's.
pub fn settle<K>(cx: &Cx, written: Result<K, ApiError>) -> Result<()> {
    match written {
        Err(error) if !error.is_not_found() => {
            if error.is_conflict() {
                cx.hold_for(CONFLICT_PAUSE);
            }
            Err(error.into())
        }
        _ => Ok(()),
    }
}
