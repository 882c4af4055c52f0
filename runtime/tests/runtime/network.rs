//! The way to the server: proxies, requests that it turns away unprocessed, and upgraded connections.

mod proxies;
mod resending;
mod upgrades;

use std::{net::SocketAddr, sync::Arc};

use kube::Config;
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;
use watchkeep_client::{Client, Limits};
use watchkeep_testkit::Check;

fn connect(config: Config) -> Check<Client> {
    Ok(Client::builder(Limits::default()).connect(config)?)
}

/// A server on loopback. Dropping it closes its connections.
struct Mock {
    addr: SocketAddr,
    certificate: Option<Vec<u8>>,
    _task: AbortOnDropHandle<()>,
}

impl Mock {
    async fn plain<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Check<Self>
    where
        F: Future<Output = std::io::Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let addr = listener.local_addr()?;
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream));
            }
        });
        Ok(Self { addr, certificate: None, _task: AbortOnDropHandle::new(task) })
    }

    /// Prefers HTTP/2, as an API server does.
    async fn tls<F>(
        serve: impl Fn(TlsStream<TcpStream>) -> F + Clone + Send + 'static,
    ) -> Check<Self>
    where
        F: Future<Output = std::io::Result<()>> + Send + 'static,
    {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        #[allow(deprecated, reason = "ring is the only provider in the build")]
        let tls = ServerConfig::builder().with_no_client_auth();
        let mut tls = tls.with_single_cert(vec![identity.cert.der().clone()], key.into())?;
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let tls = TlsAcceptor::from(Arc::new(tls));
        let mock = Self::plain(move |stream| {
            let (handshake, serve) = (tls.accept(stream), serve.clone());
            async move {
                let stream = handshake.await?;
                serve(stream).await
            }
        });
        Ok(Self { certificate: Some(identity.cert.der().to_vec()), ..mock.await? })
    }

    /// For a mock of the API server, over TLS.
    fn config(&self) -> Check<Config> {
        let mut config = Config::new(format!("https://{}", self.addr).parse()?);
        config.root_cert = Some(Vec::from_iter(self.certificate.clone()));
        Ok(config)
    }
}

/// Reads the head of an HTTP/1.1 request, and nothing after it.
async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await?.into());
    }
    Ok(head)
}
