//! Accepts connections, of which only so many stay open.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

/// What a connection is doing, which decides when it is closed to make room.
#[derive(Clone, Copy)]
pub(crate) struct Activity {
    /// A request has arrived whole, and its answer is being worked out.
    pub is_working: bool,
    pub has_been_answered: bool,
    /// When it was accepted, or a request last began or was answered.
    pub latest: Instant,
}

/// Runs `serve` for each connection. Beyond `most`, one is closed, so that a new caller always gets in.
pub(crate) async fn accept<F>(
    listener: TcpListener,
    most: usize,
    serve: impl Fn(TcpStream, Arc<Mutex<Activity>>) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let mut open = Vec::<(AbortOnDropHandle<()>, Arc<Mutex<Activity>>)>::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.retain(|(connection, _)| !connection.is_finished());
                if open.len() >= most {
                    let all = Vec::from_iter(open.iter().map(|(_, activity)| *activity.lock()));
                    drop(open.remove(least_needed(&all)));
                }
                let activity = Arc::new(Mutex::new(Activity {
                    is_working: false,
                    has_been_answered: false,
                    latest: Instant::now(),
                }));
                let connection = tokio::spawn(serve(stream, activity.clone()));
                open.push((AbortOnDropHandle::new(connection), activity));
            }
            // Most likely out of descriptors, which a tight loop would not mend.
            Err(error) => {
                tracing::warn!(%error, address = ?listener.local_addr().ok(), "failed to accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// The one that has been idle longest, among the new connections or the answered ones, whichever are more.
///
/// So a flood of either sort leaves half of the places to the other.
fn least_needed(all: &[Activity]) -> usize {
    let most_are_answered = all.iter().filter(|one| one.has_been_answered).count() > all.len() / 2;
    let need =
        |one: &Activity| (one.is_working, one.has_been_answered != most_are_answered, one.latest);
    (0..all.len()).min_by_key(|at| need(&all[*at])).unwrap_or(0)
}
