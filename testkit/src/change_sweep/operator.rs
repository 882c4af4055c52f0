//! The operator under test, which the test kit knows only through two closures.

use futures::{FutureExt, future::LocalBoxFuture};

use crate::{Check, error::BoxError};

/// Hides the closures' types, so that the sweep is compiled once.
pub(super) trait Operator {
    fn start(&mut self) -> LocalBoxFuture<'_, Check>;
    fn stop(&mut self);
    /// Returns the errors of the syncs that still fail.
    fn rest(&mut self) -> LocalBoxFuture<'_, Check<Vec<String>>>;
}

pub(super) struct Closures<S, R, C> {
    pub start: S,
    pub rest: R,
    pub running: Option<C>,
}

impl<S, R, C, E> Operator for Closures<S, R, C>
where
    S: AsyncFnMut() -> Check<C>,
    R: AsyncFnMut(&mut C) -> Result<Vec<String>, E>,
    E: Into<BoxError>,
{
    fn start(&mut self) -> LocalBoxFuture<'_, Check> {
        async { (self.start)().await.map(|running| self.running = Some(running)) }.boxed_local()
    }

    fn stop(&mut self) {
        self.running = None;
    }

    fn rest(&mut self) -> LocalBoxFuture<'_, Check<Vec<String>>> {
        async {
            let running = self.running.as_mut().ok_or("the operator is not running")?;
            (self.rest)(running).await.map_err(Into::into)
        }
        .boxed_local()
    }
}
