use std::{sync::Arc, time::Duration};

use watchkeep_informer::{Key, Object};

use super::Cx;
use crate::Result;

/// The pauses between attempts of [`Cx::retry_on_conflict`]. There is one more attempt than pauses.
///
/// The default is client-go's: 10, 50 and 250 ms. Each pause is stretched by up to 10% at random.
#[derive(Clone, Debug)]
pub struct ConflictRetry(Vec<Duration>);

impl ConflictRetry {
    /// Retries after each of these pauses.
    pub fn after(pauses: impl IntoIterator<Item = Duration>) -> Self {
        Self(pauses.into_iter().collect())
    }
}

impl Default for ConflictRetry {
    fn default() -> Self {
        Self::after([10, 50, 250].map(Duration::from_millis))
    }
}

/// # Conflicts
impl<D: Clone> Cx<D> {
    /// Runs `attempt` on `object` and, after each conflict, on a fresh read of it.
    ///
    /// `attempt` should compute everything from the object that it is given. Returns `None` if the object turns out to
    /// be gone. If every attempt conflicts, the last conflict is the error.
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::ConfigMap, std::sync::Arc, watchkeep::*};
    /// # async fn sync(cx: Cx, map: Arc<ConfigMap>) -> Result<()> {
    /// let cx = &cx;
    /// cx.retry_on_conflict(&ConflictRetry::default(), map, |map| async move {
    ///     Ok(cx.update(&map, |map| map.immutable = Some(true)).await?)
    /// })
    /// .await?;
    /// # Ok(()) }
    /// ```
    pub async fn retry_on_conflict<K, T, F>(
        &self,
        retry: &ConflictRetry,
        mut object: Arc<K>,
        mut attempt: impl FnMut(Arc<K>) -> F,
    ) -> Result<Option<T>>
    where
        K: Object<DynamicType = D>,
        F: Future<Output = Result<T>>,
    {
        let key = Key::of(&object);
        let mut pauses = retry.0.iter();
        loop {
            let error = match attempt(object).await {
                Ok(done) => return Ok(Some(done)),
                // The 404 may be about another object, a namespace or a subresource, so check whether ours is gone.
                Err(error) if error.api_error().is_some_and(|error| error.code() == Some(404)) => {
                    return self.get::<K>(&key).await?.map_or(Ok(None), |_| Err(error));
                }
                Err(error) => error,
            };
            let Some(pause) = pauses.next().filter(|_| error.is_conflict()) else {
                return Err(error);
            };
            tokio::time::sleep(pause.mul_f64(1.0 + fastrand::f64() / 10.0)).await;
            let Some(fresh) = self.get(&key).await? else { return Ok(None) };
            object = Arc::new(fresh);
        }
    }
}
