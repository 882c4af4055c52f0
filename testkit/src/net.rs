use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    time::Duration,
};

use http::{Request, Response, Uri, uri::Scheme};
use http_body_util::{BodyExt, Limited};
use kube::{Client, Config, client::Body};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{DEADLINE, Error, Result, error::IoContext, watchdog::random};

/// Below the kernel's range for outgoing connections, which could take a port before its server
/// binds it, or while that server restarts.
const PORTS: Range<u16> = 12_000..30_000;
const LARGEST_REPLY: usize = 1 << 30;

/// A loopback address that nothing listens on, and that this process has not been given before.
pub fn free_addr() -> Result<SocketAddr> {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut failure = io::Error::from(io::ErrorKind::AddrInUse);
    for _ in 0..1000 {
        let port = PORTS.start + (random() % PORTS.len() as u64) as u16;
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        match TcpListener::bind(addr) {
            Ok(_) if GIVEN.lock().insert(port) => return Ok(addr),
            Ok(_) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure).doing("find a free port")
}

/// A server on a loopback port. Dropping it closes the port and every connection.
#[derive(Debug)]
pub(crate) struct Server {
    pub(crate) addr: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    pub(crate) async fn start<F>(
        mut serve: impl FnMut(TcpStream) -> F + Send + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        const ACTION: &str = "listen on loopback";
        allow_many_files();
        let socket = tokio::net::TcpSocket::new_v4().doing(ACTION)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).doing(ACTION)?;
        // Hundreds of watches may reconnect at once.
        let listener = socket.listen(4096).doing(ACTION)?;
        let addr = listener.local_addr().doing(ACTION)?;
        let task = tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        let _ = stream.set_nodelay(true);
                        connections.spawn(serve(stream));
                    }
                    // Out of file descriptors, most likely, which passes.
                    Err(_) => sleep(Duration::from_millis(10)).await,
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { addr, _task: AbortOnDropHandle::new(task) })
    }
}

/// A proxied watch takes three descriptors or more, and the usual soft limit is 256 or 1024.
fn allow_many_files() {
    // The most that macOS accepts.
    const WANTED: nix::libc::rlim_t = 10_240;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(WANTED.min(hard)), hard);
    }
}

/// An HTTP response, read to its end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The status code.
    pub code: u16,
    /// The body, with invalid UTF-8 replaced.
    pub body: String,
}

impl Reply {
    pub(crate) async fn read(request: &str, response: Response<Body>) -> Result<Self> {
        let code = response.status().as_u16();
        let body = timeout(DEADLINE, Limited::new(response.into_body(), LARGEST_REPLY).collect())
            .await
            .map_err(|late| Error::transport(request, late))?
            .map_err(|error| Error::transport(request, error))?;
        Ok(Self { code, body: String::from_utf8_lossy(&body.to_bytes()).into_owned() })
    }

    /// The body of a success, else [`Error::Refused`].
    pub(crate) fn success(self, request: &str) -> Result<String> {
        if (200..300).contains(&self.code) {
            return Ok(self.body);
        }
        let message = serde_json::from_str::<kube::core::Status>(&self.body)
            .map_or(self.body, |status| status.message);
        Err(Error::Refused { request: request.to_owned(), code: self.code, message })
    }
}

/// Gets a plain HTTP page, such as `/readyz`. Any status code is a [`Reply`], not an error.
pub async fn http_get(addr: SocketAddr, path: &str) -> Result<Reply> {
    let url = format!("http://{addr}{path}");
    Reply::read(&format!("GET {url}"), open_url(&url).await?).await
}

/// Sends a GET to any server, trusting the system's roots.
pub(crate) async fn open_url(url: &str) -> Result<Response<Body>> {
    let invalid = |cause: http::Error| Error::invalid(format_args!("URL {url:?}"), cause);
    let mut origin = url.parse::<Uri>().map_err(|error| invalid(error.into()))?.into_parts();
    let target = origin.path_and_query.replace(http::uri::PathAndQuery::from_static("/"));
    let plain = origin.scheme == Some(Scheme::HTTP);
    let mut config = Config::new(Uri::from_parts(origin).map_err(|error| invalid(error.into()))?);
    config.default_retry = false;
    // Loading the system's roots is slow, and fails where there are none.
    config.root_cert = plain.then(Vec::new);
    let client = Client::try_from(config).map_err(|error| Error::transport(url, error))?;
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = target.map(Uri::from).unwrap_or_default();
    send(&client, &format!("GET {url}"), request).await
}

/// Waits for the head of the response, up to the deadline.
pub(crate) async fn send(
    client: &Client,
    label: &str,
    request: Request<Body>,
) -> Result<Response<Body>> {
    timeout(DEADLINE, client.send(request))
        .await
        .map_err(|late| Error::transport(label, late))?
        .map_err(|error| Error::transport(label, error))
}
