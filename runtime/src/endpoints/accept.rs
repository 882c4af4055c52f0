//! Accepts connections, of which only so many stay open.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

/// Set once a connection has had a request answered.
pub(crate) type InUse = Arc<AtomicBool>;

/// Runs `serve` for each connection. Beyond `most`, the oldest is closed, so that a new caller always gets in. One that
/// is in use is closed only if all are.
pub(crate) async fn accept<F>(
    listener: TcpListener,
    most: usize,
    serve: impl Fn(TcpStream, InUse) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let mut open = VecDeque::<(AbortOnDropHandle<()>, InUse)>::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.retain(|(connection, _)| !connection.is_finished());
                if open.len() >= most {
                    let unused =
                        open.iter().position(|(_, in_use)| !in_use.load(Ordering::Relaxed));
                    open.remove(unused.unwrap_or(0));
                }
                let in_use = InUse::default();
                open.push_back((
                    AbortOnDropHandle::new(tokio::spawn(serve(stream, in_use.clone()))),
                    in_use,
                ));
            }
            // Most likely out of descriptors, which a tight loop would not mend.
            Err(error) => {
                tracing::warn!(%error, address = ?listener.local_addr().ok(), "failed to accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
