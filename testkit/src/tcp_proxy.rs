use std::{io, net::SocketAddr, time::Duration};

use bytes::{Bytes, BytesMut};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use crate::{Result, net::Server};

const CHUNK_BYTES: usize = 16 << 10;
/// Per connection and direction. Beyond it the sender is held up, as by a full network buffer.
const QUEUED_CHUNKS: usize = 256;

/// What becomes of connections that are opened during a silence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NewConnections {
    /// They work, as when a NAT gateway has forgotten the old ones.
    Work,
    /// They are accepted and silent too, as in a network partition.
    Silent,
}

/// A proxy that breaks connections, without looking into them.
///
/// Each fault holds from the moment its method returns, and until [`heal`](Self::heal). The proxy
/// runs on the runtime that started it, and dropping it closes all its connections.
///
/// ```no_run
/// # use watchkeep_testkit::{ControlPlane, TcpProxy};
/// # async fn example(plane: ControlPlane) -> watchkeep_testkit::Result<()> {
/// let proxy = TcpProxy::start(plane.addr()).await?;
/// let client = plane.access().via(&proxy).client()?;
/// // ... start watching Widgets with `client` ...
///
/// proxy.disconnect();
/// plane.delete(("example.com/v1", "Widget"), "default/missed").await?;
/// plane.expire_watches(("example.com/v1", "Widget")).await?;
/// proxy.heal(); // The watch now resumes into a real 410.
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct TcpProxy {
    server: Server,
    state: watch::Sender<State>,
}

/// Connections are numbered from 0, so "all that are open now" is "all below `total`".
#[derive(Debug, Default)]
struct State {
    total: usize,
    open: usize,
    cut_below: usize,
    faults: Faults,
}

#[derive(Debug, Default)]
struct Faults {
    refuse: bool,
    silent_below: usize,
    bytes_until_silence: Option<(usize, NewConnections)>,
    delay: Duration,
}

impl State {
    fn silence(&mut self, new: NewConnections) {
        self.faults.silent_below =
            if new == NewConnections::Work { self.total } else { usize::MAX };
    }

    /// How many of `wanted` bytes from the server may pass before a planned silence.
    fn spend(&mut self, wanted: usize) -> usize {
        let Some((left, new)) = self.faults.bytes_until_silence.take() else { return wanted };
        if wanted < left {
            self.faults.bytes_until_silence = Some((left - wanted, new));
        } else {
            self.silence(new);
        }
        wanted.min(left)
    }
}

impl TcpProxy {
    /// Starts a proxy for an address: [`ControlPlane::addr`](crate::ControlPlane::addr), or another `&proxy`.
    pub async fn start(upstream: impl Into<SocketAddr>) -> Result<Self> {
        let (upstream, state) = (upstream.into(), watch::Sender::new(State::default()));
        let shared = state.clone();
        let server =
            Server::start(move |client| Connection::new(&shared).serve(client, upstream)).await?;
        Ok(Self { server, state })
    }

    /// Where the proxy listens.
    pub fn addr(&self) -> SocketAddr {
        self.server.addr
    }

    /// Closes the open connections. New ones work.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut_below = state.total);
    }

    /// Closes new connections as soon as they are accepted. Open ones go on.
    pub fn refuse(&self) {
        self.state.send_modify(|state| state.faults.refuse = true);
    }

    /// [`refuse`](Self::refuse) and [`cut`](Self::cut): a gap in which the client sees nothing.
    pub fn disconnect(&self) {
        self.refuse();
        self.cut();
    }

    /// Stops forwarding on the open connections, in both directions, and keeps them open.
    pub fn silence(&self, new: NewConnections) {
        self.state.send_modify(|state| state.silence(new));
    }

    /// Starts a [`silence`](Self::silence) once this many more bytes have come from the server.
    ///
    /// All connections count together, with their TLS handshakes.
    pub fn silence_after(&self, bytes: usize, new: NewConnections) {
        self.state.send_modify(|state| state.faults.bytes_until_silence = Some((bytes, new)));
    }

    /// Adds this much latency in each direction.
    pub fn delay(&self, delay: Duration) {
        self.state.send_modify(|state| state.faults.delay = delay);
    }

    /// Ends all faults. Silent connections that are still open deliver what they held.
    pub fn heal(&self) {
        self.state.send_modify(|state| state.faults = Faults::default());
    }

    /// Whether a silence has begun since the last [`heal`](Self::heal).
    pub fn has_gone_silent(&self) -> bool {
        self.state.borrow().faults.silent_below > 0
    }

    /// How many connections clients have open, silent ones included.
    pub fn open_connections(&self) -> usize {
        self.state.borrow().open
    }

    /// How many connections clients have ever made, refused ones included.
    pub fn total_connections(&self) -> usize {
        self.state.borrow().total
    }
}

impl From<&TcpProxy> for SocketAddr {
    fn from(proxy: &TcpProxy) -> Self {
        proxy.addr()
    }
}

struct Connection {
    number: usize,
    refused: bool,
    state: watch::Sender<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Client,
    Server,
}

impl Connection {
    fn new(state: &watch::Sender<State>) -> Self {
        let (number, refused) = quietly(state, |state| {
            state.total += 1;
            state.open += 1;
            (state.total - 1, state.faults.refuse)
        });
        Self { number, refused, state: state.clone() }
    }

    async fn serve(self, mut client: TcpStream, upstream: SocketAddr) {
        if self.refused {
            return;
        }
        let forward = async {
            let mut server = TcpStream::connect(upstream).await?;
            server.set_nodelay(true)?;
            let ((from_client, to_client), (from_server, to_server)) =
                (client.split(), server.split());
            tokio::select! {
                ended = self.pump(Source::Client, from_client, to_server) => ended,
                ended = self.pump(Source::Server, from_server, to_client) => ended,
            }
        };
        tokio::select! {
            biased;
            () = self.until(|state| self.number < state.cut_below) => {}
            _ = forward => {}
        }
    }

    /// Reads apart from writing, so that a delay is latency and not a limit on throughput.
    async fn pump(
        &self,
        source: Source,
        mut from: ReadHalf<'_>,
        to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let (queue, queued) = mpsc::channel(QUEUED_CHUNKS);
        let read = async move {
            let mut buffer = BytesMut::with_capacity(CHUNK_BYTES);
            while from.read_buf(&mut buffer).await.is_ok_and(|bytes| bytes > 0) {
                let _ = queue.send((Instant::now(), buffer.split().freeze())).await;
                buffer.reserve(CHUNK_BYTES);
            }
            drop(queue);
            // A client that gives up on a silent connection ends it. Else the writer does, when done.
            self.until(|state| source == Source::Client && self.is_silent(state)).await;
        };
        tokio::select! {
            () = read => Ok(()),
            ended = self.write(source, queued, to) => ended,
        }
    }

    async fn write(
        &self,
        source: Source,
        mut queued: mpsc::Receiver<(Instant, Bytes)>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        while let Some((arrived, mut chunk)) = queued.recv().await {
            let delay = self.state.borrow().faults.delay;
            if !delay.is_zero() {
                sleep_until(arrived + delay).await;
            }
            while !chunk.is_empty() {
                self.until(|state| !self.is_silent(state)).await;
                let allowed = match source {
                    Source::Client => chunk.len(),
                    Source::Server => quietly(&self.state, |state| state.spend(chunk.len())),
                };
                to.write_all(&chunk.split_to(allowed)).await?;
            }
        }
        // A silent connection does not pass on its end either.
        self.until(|state| !self.is_silent(state)).await;
        Ok(())
    }

    fn is_silent(&self, state: &State) -> bool {
        self.number < state.faults.silent_below
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        // Cannot fail, as `self` holds a sender.
        let _ = self.state.subscribe().wait_for(condition).await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        quietly(&self.state, |state| state.open -= 1);
    }
}

/// Changes the state without waking every connection: each looks for itself before it forwards.
fn quietly<T: Default>(state: &watch::Sender<State>, change: impl FnOnce(&mut State) -> T) -> T {
    let mut result = T::default();
    state.send_if_modified(|state| {
        result = change(state);
        false
    });
    result
}
