//! Loopback ports, and the listener behind both proxies.

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    time::Duration,
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use tokio::{net::TcpStream, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{Result, error::IoContext, random::random};

/// Below the kernel's range for outgoing connections, which could take a port before its server
/// binds it, or while that server restarts.
const PORTS: Range<u16> = 12_000..30_000;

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
