//! Carries the status of each copy back to its source.

use std::{sync::Arc, time::Duration};

use watchkeep::{ApiError, Cx, Key, Next, Result, Syncer};

use super::{
    caches::Pair,
    decide::{report, view::View},
    item::{Item, Kind},
    link::{Link, Session},
    wrapper::{Wrapped, Wrapper},
};

/// Every managed cluster writes to the same source, so one that lost a race stands back.
const CONFLICT_PAUSE: Duration = Duration::from_secs(3);

pub struct Reporter {
    pub link: Link,
}

impl Syncer<Item> for Reporter {
    async fn sync(&self, item: Item, local: Cx) -> Result<Next> {
        let (item, local) = (&item, &local);
        let report = |session: Arc<Session>| async move {
            let (Some(caches), Some((_, views))) = (&session.caches, session.serving(item)) else {
                return Ok(Next::Done);
            };
            if (views.admin(item.kind), views.local(item.kind)) != (View::Known, View::Known) {
                return Ok(Next::Done);
            }
            let admin = local.in_cluster(&session.admin);
            let job = Job { key: &item.key, cluster: &session.cluster, admin };
            match item.kind {
                Kind::Project => job.report(&caches.projects).await,
                Kind::WrappedSecret => job.report(&caches.wrapped_secrets).await,
                Kind::WrappedConfigMap => job.report(&caches.wrapped_config_maps).await,
                Kind::WrappedComponent => job.report(&caches.wrapped_components).await,
                Kind::AppConfig => job.report(&caches.apps).await,
                Kind::Secret | Kind::Component => Ok(Next::Done),
            }
        };
        self.link.with(report).await
    }
}

struct Job<'a> {
    key: &'a Key,
    cluster: &'a str,
    admin: Cx,
}

impl Job<'_> {
    async fn report<T: Wrapped>(&self, pair: &Pair<Wrapper<T>>) -> Result<Next> {
        let Self { key, cluster, admin } = self;
        // The copier reports an unreadable object.
        let (Ok(Some(copy)), Ok(Some(cached))) = (pair.local.get(key), pair.admin.get(key)) else {
            return Ok(Next::Done);
        };
        if report::status(cluster, &copy, &cached).is_none() {
            return Ok(Next::Done);
        }
        let Some(source) = admin.get(key).await? else { return Ok(Next::Done) };
        let Some(status) = report::status(cluster, &copy, &source) else { return Ok(Next::Done) };
        let written = admin.update_status(&source, |source| source.status = Some(status)).await;
        match written.inspect_err(|error| pause_if_conflict(admin, error)) {
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Ok(Next::Done),
        }
    }
}

pub fn pause_if_conflict(cx: &Cx, error: &ApiError) {
    if error.is_conflict() {
        cx.hold_for(CONFLICT_PAUSE);
    }
}
