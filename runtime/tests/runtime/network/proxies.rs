//! CONNECT and SOCKS proxies. The client's own tests replay which proxy client-go chooses.

use std::{env, io, net::SocketAddr, process::Command, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Config;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional},
    net::TcpStream,
};
use tracing::Level;
use watchkeep::{Controller, Manager};
use watchkeep_testkit::{Check, DEADLINE, Match, NewConnections, Process, TcpProxy, free_addr};

use super::{Mock, connect, read_head};
use crate::{
    logs::Logs,
    support::{Running, Tally, World, settings},
};

const LOGIN: &str = r"dom\me:hunter2@:";
const LOGIN_IN_URL: &str = "dom%5Cme:hunter2%40%3A@";

/// Notes what it is asked for, but only ever connects to its one upstream.
pub struct Proxy {
    scheme: &'static str,
    mock: Mock,
    pub targets: Tally<String>,
}

#[derive(Clone)]
struct Relay {
    upstream: SocketAddr,
    login: Option<&'static str>,
    targets: Tally<String>,
}

impl Proxy {
    pub async fn start(
        scheme: &'static str,
        upstream: SocketAddr,
        login: Option<&'static str>,
    ) -> Check<Self> {
        let targets = Tally::new();
        let relay = Relay { upstream, login, targets: targets.clone() };
        let mock = match scheme {
            "http" => Mock::plain(move |stream| relay.clone().connect(stream)).await?,
            "https" => Mock::tls(move |stream| relay.clone().connect(stream)).await?,
            _ => Mock::plain(move |stream| relay.clone().socks(stream)).await?,
        };
        Ok(Self { scheme, mock, targets })
    }

    pub fn before(&self, mut config: Config, login: &str) -> Check<Config> {
        config.proxy_url = Some(format!("{}://{login}{}", self.scheme, self.mock.addr).parse()?);
        config.root_cert.get_or_insert_default().extend(self.mock.certificate.clone());
        Ok(config)
    }
}

impl Relay {
    async fn connect(self, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let head = read_head(&mut stream).await?;
        let header = |login| format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login));
        if self.login.is_some_and(|login| !head.contains(&header(login))) {
            return stream.write_all(b"HTTP/1.1 407 Who is it\r\n\r\n").await;
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        self.relay(head.split(' ').nth(1).unwrap_or_default().into(), stream).await
    }

    /// RFC 1928 and RFC 1929, for IPv4 targets.
    async fn socks(self, mut stream: TcpStream) -> io::Result<()> {
        async fn counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
            let mut bytes = vec![0; stream.read_u8().await?.into()];
            stream.read_exact(&mut bytes).await.map(|_| bytes)
        }
        let (_version, method) = (stream.read_u8().await?, self.login.map_or(0, |_| 2));
        if !counted(&mut stream).await?.contains(&method) {
            return stream.write_all(&[5, 0xff]).await;
        }
        stream.write_all(&[5, method]).await?;
        if let Some(login) = self.login {
            stream.read_u8().await?;
            let given = [counted(&mut stream).await?, counted(&mut stream).await?].join(&b':');
            if given != login.as_bytes() {
                return stream.write_all(&[1, 1]).await;
            }
            stream.write_all(&[1, 0]).await?;
        }
        let (_command, ip) = (stream.read_u32().await?, stream.read_u32().await?);
        let target = SocketAddr::from((ip.to_be_bytes(), stream.read_u16().await?));
        stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        self.relay(target.to_string(), stream).await
    }

    async fn relay(
        self,
        target: String,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        self.targets.push(target);
        let mut upstream = TcpStream::connect(self.upstream).await?;
        copy_bidirectional(&mut stream, &mut upstream).await.map(drop)
    }
}

#[tokio::test]
async fn each_kind_of_proxy_carries_http2_with_or_without_a_password() -> Check {
    let world = World::new().await?;
    for scheme in ["http", "https", "socks5", "socks5h"] {
        for (wanted, given) in [(None, ""), (None, LOGIN_IN_URL), (Some(LOGIN), LOGIN_IN_URL)] {
            let proxy = Proxy::start(scheme, world.proxy.addr(), wanted).await?;
            connect(proxy.before(world.access().config(), given)?)?.server_version().await?;
            assert_eq!(proxy.targets.all(), [world.proxy.addr().to_string()], "{scheme} {given}");
        }
    }
    let seen = world.proxy.seen(Match::any());
    assert_eq!(seen.len(), 12);
    assert!(
        seen.iter().all(|seen| seen.http2 && !seen.headers.contains_key("proxy-authorization"))
    );
    Ok(())
}

#[tokio::test]
async fn pings_find_a_connection_that_is_silent_behind_a_proxy() -> Check {
    let world = World::new().await?;
    let link = TcpProxy::start(&world.proxy).await?;
    let proxy = Proxy::start("http", link.addr(), None).await?;
    let mut settings = settings();
    settings.silence_timeout = Duration::from_secs(3);
    let config = proxy.before(world.access().config(), "")?;
    let manager = Manager::builder(settings).config(config).build().await?;
    let (maps, synced) = (world.informer::<ConfigMap>(&manager), Tally::new());
    let _running = Running::with(manager, synced.sync(Controller::named("c").reconciles(&maps)));
    world.map("before").await?;
    synced.expect(&["before"]).await;

    link.silence(NewConnections::Work);
    world.map("during").await?;
    synced.expect(&["during"]).await;
    let watch = world.proxy.seen(Match::any().watches()).pop().ok_or("no watch")?;
    let seconds: u64 = watch.param("timeoutSeconds").ok_or("no timeout")?.parse()?;
    assert!(watch.http2 && seconds >= 300, "it lasts {seconds} s");
    Ok(())
}

#[tokio::test]
async fn a_proxys_failure_names_the_proxy_and_not_its_password() -> Check {
    let (logs, nobody) = (Logs::capture(Level::TRACE), free_addr()?);
    let config = || Check::Ok(Config::new(format!("http://{nobody}").parse()?));
    for (scheme, cause) in [("http", "authoriz"), ("https", "authoriz"), ("socks5", "credentials")]
    {
        let proxy = Proxy::start(scheme, nobody, Some("me:another")).await?;
        let client = connect(proxy.before(config()?, LOGIN_IN_URL)?)?;
        let (name, refused) =
            (format!("{scheme}://{}", proxy.mock.addr), client.server_version().await);
        drop(proxy);
        tokio::task::yield_now().await;
        for (result, cause) in [(refused, cause), (client.server_version().await, "")] {
            let error = result.err().ok_or("the call succeeded")?;
            let text = error.to_string();
            assert!(text.contains(&name) && text.contains(cause), "{text}");
            assert!(!format!("{error:?} {client:?}").contains("hunter2"), "{error:?}");
        }
        assert!(!logs.lines(&name).is_empty());
    }
    assert_eq!(logs.lines("hunter2"), [""; 0]);
    Ok(())
}

/// Runs itself again in a process that has the variables.
#[tokio::test]
async fn the_proxy_variables_of_the_process_are_obeyed() -> Check {
    const SERVER: &str = "WATCHKEEP_TEST_PROXIED_SERVER";
    if let Ok(url) = env::var(SERVER) {
        let client = connect(Config::new(url.parse()?))?.to_kube();
        client.request_text(http::Request::get("/").body(Vec::new())?).await?;
        return Ok(());
    }
    let server = Mock::plain(async |mut stream| {
        read_head(&mut stream).await?;
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await
    })
    .await?;
    let proxy = Proxy::start("http", server.addr, None).await?;
    // Go exempts `localhost` only in lower case, which gives a proxied name that is still on loopback.
    let (proxied, loopback) =
        (format!("LOCALHOST:{}", server.addr.port()), server.addr.to_string());
    for (host, no_proxy) in [(&proxied, "a.test,"), (&proxied, &proxied), (&loopback, "")] {
        let name = std::thread::current().name().ok_or("the test has no name")?.to_owned();
        let child = Process::spawn(
            Command::new(env::current_exe()?)
                .args(["--exact", &name])
                .env(SERVER, format!("http://{host}"))
                .env("HTTP_PROXY", proxy.mock.addr.to_string())
                .env("NO_PROXY", no_proxy),
        )?;
        assert!(child.wait(DEADLINE).await?.success(), "{}", child.output());
        assert_eq!(proxy.targets.all(), [proxied.as_str()]);
    }
    Ok(())
}
