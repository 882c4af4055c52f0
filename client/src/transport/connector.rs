//! Makes one connection: to the first of a host's addresses that answers, through the proxy, with TLS.

use std::{
    convert::Infallible, future::ready, iter::once, net::SocketAddr, sync::Arc, time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::{Uri, uri::Scheme};
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        dns::Name,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tower::{BoxError, Service, ServiceExt, service_fn, util::BoxCloneSyncService};

use crate::{
    config::{field::Login, proxy::Proxy},
    describe,
};

/// How long one address has to itself, before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);
/// Go's interval. Nothing else notices that the peer of an upgraded connection is gone.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

/// Connects to one address.
type Tcp = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;
/// The stream to the server or to the proxy. It has TLS of its own only for an `https` proxy.
type Hop = MaybeHttpsStream<TokioIo<TcpStream>>;
pub(super) type Stream = MaybeHttpsStream<Hop>;

/// As in client-go, an `https` proxy is verified with the same settings as the server.
#[derive(Clone)]
pub(super) struct Tls {
    pub config: ClientConfig,
    pub server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// Adds TLS to what `inner` connects, if the URL is `https`.
    fn over<C>(&self, inner: C, offer_http2: bool) -> HttpsConnector<C> {
        let mut https =
            HttpsConnectorBuilder::new().with_tls_config(self.config.clone()).https_or_http();
        if let Some(name) = self.server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        match offer_http2 {
            true => https.enable_all_versions().wrap_connector(inner),
            false => https.enable_http1().wrap_connector(inner),
        }
    }
}

#[derive(Clone)]
pub(super) struct Connector {
    pub tls: Tls,
    pub proxy: Option<Arc<Proxy>>,
    /// Whether its connections are to be upgraded, as for exec. HTTP/2 cannot do that.
    pub for_upgrades: bool,
    /// The caller's deadline, within which every address gets its turn.
    pub timeout: Duration,
}

impl Connector {
    pub async fn connect(&self, server: Uri) -> Result<Stream, BoxError> {
        let connecting = async {
            let next = self.proxy.as_ref().map_or(&server, |proxy| &proxy.url);
            let host = next.host().unwrap_or_default().trim_matches(['[', ']']);
            let default_port = if next.scheme() == Some(&Scheme::HTTP) { 80 } else { 443 };
            let addresses = lookup_host((host, next.port_u16().unwrap_or(default_port))).await?;
            self.connect_to_any(addresses.collect(), &server).await
        };
        connecting.await.map_err(|error| self.blame(error))
    }

    /// Names the proxy in the error's own text, as an `ApiError` shows only the innermost cause.
    pub fn blame(&self, error: BoxError) -> BoxError {
        match &self.proxy {
            Some(proxy) => format!("through the proxy {proxy}: {}", describe(&*error)).into(),
            None => error,
        }
    }

    /// An attempt lasts to the end of the TLS handshake, as a load balancer with no backend still accepts TCP.
    async fn connect_to_any(
        &self,
        addresses: Vec<SocketAddr>,
        server: &Uri,
    ) -> Result<Stream, BoxError> {
        let attempts =
            addresses.into_iter().map(|address| self.connect_to(address, server.clone()).boxed());
        first_success(attempts.collect(), self.timeout).await
    }

    async fn connect_to(&self, address: SocketAddr, server: Uri) -> Result<Stream, BoxError> {
        let tcp = tcp(address, self.for_upgrades);
        let hop = match &self.proxy {
            Some(proxy) => self.tunnel(proxy, tcp, server.clone()).await?,
            None => MaybeHttpsStream::Http(dial(tcp, server.clone()).await?),
        };
        let mut hop = Some(hop);
        let connected = service_fn(move |_: Uri| ready(hop.take().ok_or("the stream is taken")));
        dial(self.tls.over(connected, !self.for_upgrades), server).await
    }

    /// A stream to `server`, whose name the proxy resolves. `tcp` leads to the proxy.
    async fn tunnel(&self, proxy: &Proxy, tcp: Tcp, server: Uri) -> Result<Hop, BoxError> {
        if matches!(proxy.url.scheme_str(), Some("socks5" | "socks5h")) {
            return socks(proxy, tcp, server).await.map(MaybeHttpsStream::Http);
        }
        let mut tunnel = Tunnel::new(proxy.url.clone(), self.tls.over(tcp, false));
        if let Some(header) = proxy.login.as_ref().and_then(Login::basic) {
            tunnel = tunnel.with_auth(header);
        }
        dial(tunnel, server).await
    }
}

async fn socks(proxy: &Proxy, tcp: Tcp, server: Uri) -> Result<TokioIo<TcpStream>, BoxError> {
    let anonymous = SocksV5::new(proxy.url.clone(), tcp);
    let Some(Login(login)) = &proxy.login else { return dial(anonymous, server).await };
    let [name, password] =
        login.each_ref().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    match dial(anonymous.clone().with_auth(name, password), server.clone()).await {
        Ok(stream) => Ok(stream),
        // Go lets the proxy choose between a password and none. hyper offers one at a time.
        Err(error) => dial(anonymous, server).await.map_err(|_| error),
    }
}

/// Boxed, as rustc cannot prove that an async function which awaits these connectors is `Send`.
fn dial<C>(connector: C, url: Uri) -> BoxFuture<'static, Result<C::Response, BoxError>>
where
    C: Service<Uri, Future: Send, Error: Into<BoxError>> + Send + 'static,
{
    connector.oneshot(url).map(|result| result.map_err(Into::into)).boxed()
}

fn tcp(address: SocketAddr, for_upgrades: bool) -> Tcp {
    let resolved = service_fn(move |_: Name| ready(Ok::<_, Infallible>(once(address))));
    let mut tcp = HttpConnector::new_with_resolver(resolved);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
    Tcp::new(tcp.map_err(BoxError::from).map_result(move |stream| {
        // Else the kernel goes on sending a write that we have given up on, and it can land after later ones.
        // The last bytes of a tunnel are still wanted.
        let stream: TokioIo<TcpStream> = stream?;
        if !for_upgrades {
            stream.inner().set_zero_linger()?;
        }
        Ok::<_, BoxError>(stream)
    }))
}

/// Starts each attempt when an earlier one fails or is slow, and all within the first half of `deadline`.
/// If all fail, the first failure is returned.
async fn first_success<T>(
    attempts: Vec<impl Future<Output = Result<T, BoxError>>>,
    deadline: Duration,
) -> Result<T, BoxError> {
    let head_start = HEAD_START.min(deadline.div_f64(2.0 * attempts.len().max(1) as f64));
    let (mut waiting, mut started) = (attempts.into_iter(), FuturesUnordered::new());
    let mut failure = None;
    loop {
        started.extend(waiting.next());
        let ended = match waiting.len() {
            0 => Ok(started.next().await),
            _ => timeout(head_start, started.next()).await,
        };
        match ended {
            Ok(Some(Ok(success))) => return Ok(success),
            Ok(Some(Err(error))) => failure = failure.or(Some(error)),
            Ok(None) => return Err(failure.unwrap_or_else(|| "the host has no address".into())),
            Err(_still_going) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::client::ConfigExt;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpSocket},
        time::{Instant, sleep},
    };

    use super::*;

    const DEADLINE: Duration = Duration::from_secs(10);
    const NEVER: u64 = 1 << 30;

    /// Each attempt takes so many milliseconds, and then succeeds or not. Gives the outcome and its time.
    async fn race(attempts: &[(u64, bool)]) -> (Result<usize, String>, u128) {
        let attempt = async |(index, &(takes, succeeds)): (usize, &(u64, bool))| {
            sleep(Duration::from_millis(takes)).await;
            if succeeds { Ok(index) } else { Err(index.to_string().into()) }
        };
        let began = Instant::now();
        let result =
            first_success(attempts.iter().enumerate().map(attempt).collect(), DEADLINE).await;
        (result.map_err(|error| error.to_string()), began.elapsed().as_millis())
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_address_is_tried_when_one_fails_or_is_slow() {
        assert_eq!(race(&[(400, true), (1, true)]).await, (Ok(0), 400));
        assert_eq!(race(&[(10, false), (10, true)]).await, (Ok(1), 20));
        assert_eq!(race(&[(NEVER, true), (NEVER, true), (10, true)]).await, (Ok(2), 1010));
        assert_eq!(race(&[(9000, true), (10, false)]).await, (Ok(0), 9000));
        assert_eq!(race(&[(10, false), (10, false)]).await, (Err("0".into()), 20));
        assert_eq!(race(&[]).await, (Err("the host has no address".into()), 0));
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_of_many_addresses_has_half_the_deadline() {
        let attempts = [vec![(NEVER, true); 49], vec![(0, true)]].concat();
        assert_eq!(race(&attempts).await, (Ok(49), 4900));
    }

    #[tokio::test]
    async fn addresses_that_refuse_drop_packets_or_never_shake_hands_are_passed_over()
    -> Result<(), BoxError> {
        let bound = || -> std::io::Result<_> {
            let socket = TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, 1], 0).into()).map(|()| socket)
        };
        let (refusing, full) = (bound()?, bound()?.listen(0)?);
        // With its backlog full, a listener drops further SYNs.
        let _queued = TcpStream::connect(full.local_addr()?).await?;
        let (mute, last) = (bound()?.listen(8)?, TcpListener::bind("127.0.0.1:0").await?);
        let addresses = vec![
            refusing.local_addr()?,
            full.local_addr()?,
            mute.local_addr()?,
            last.local_addr()?,
        ];

        let mut config = kube::Config::new(Uri::from_static("https://localhost"));
        config.root_cert = Some(Vec::new());
        let tls = Tls { config: config.rustls_client_config()?, server_name: None };
        let connector = Connector { tls, proxy: None, for_upgrades: false, timeout: DEADLINE };
        let first_byte = async { last.accept().await?.0.read_u8().await };
        const TLS_HANDSHAKE: u8 = 22;
        tokio::select! {
            ended = connector.connect_to_any(addresses, &config.cluster_url) => panic!("{:?}", ended.err()),
            byte = timeout(DEADLINE, first_byte) => assert_eq!(byte??, TLS_HANDSHAKE),
        }
        Ok(())
    }

    #[tokio::test]
    async fn what_a_dropped_connection_has_not_sent_never_arrives_unless_it_is_a_tunnel()
    -> Result<(), BoxError> {
        for for_upgrades in [false, true] {
            let socket = TcpSocket::new_v4()?;
            socket.set_recv_buffer_size(1024)?;
            socket.bind(([127, 0, 0, 1], 0).into())?;
            let (address, server) = (socket.local_addr()?, socket.listen(1)?);
            let url = format!("http://{address}").parse()?;
            let mut client = dial(tcp(address, for_upgrades), url).await?.into_inner();
            let mut accepted = server.accept().await?.0;
            let written = client.write(&[0; 32 << 10]).await?;
            drop(client);
            let mut received = Vec::new();
            let _ = timeout(DEADLINE, accepted.read_to_end(&mut received)).await?;
            assert_eq!(received.len() == written, for_upgrades, "{written} bytes");
        }
        Ok(())
    }
}
