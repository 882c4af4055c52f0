use std::{
    os::unix::fs::PermissionsExt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use flate2::{Compression, write::GzEncoder};
use parking_lot::Mutex;
use sha2::{Digest, Sha512};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::{Check, ensure, eventually, net::Server};

fn sources(cache: &TempDir) -> Sources {
    let cache = Some(cache.path().join("watchkeep"));
    Sources {
        assets: None,
        etcd: None,
        cache,
        version: DEFAULT_VERSION.to_owned(),
        conda: None,
        bundle: None,
    }
}

/// Serves a bundle of these files behind a redirect, as GitHub does, and counts the downloads.
async fn release(files: &[&str]) -> Check<(Server, Bundle, Arc<AtomicUsize>)> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for file in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(file.len() as u64);
        archive.append_data(&mut header, format!("some/folder/{file}"), file.as_bytes())?;
    }
    let archive = archive.into_inner()?.finish()?;
    let sha512 = hex::encode(Sha512::digest(&archive));
    let downloads = Arc::new(AtomicUsize::new(0));
    let counter = downloads.clone();
    let server = Server::start(move |mut stream| {
        let (archive, counter) = (archive.clone(), counter.clone());
        async move {
            let mut request = [0; 4096];
            assert!(stream.read(&mut request).await.unwrap() > 0);
            let response = if request.starts_with(b"GET /moved?key=1 ") {
                counter.fetch_add(1, Ordering::Relaxed);
                [b"HTTP/1.0 200 OK\r\n\r\n".as_slice(), &archive].concat()
            } else {
                format!(
                    "HTTP/1.0 302 Found\r\nLocation: http://{}/moved?key=1\r\n\r\n",
                    stream.local_addr().unwrap()
                )
                .into()
            };
            stream.write_all(&response).await.unwrap();
        }
    })
    .await?;
    let url = format!("http://{}/bundle.tar.gz", server.addr);
    let bundle = Bundle { url, sha512, environment: Default::default() };
    Ok((server, bundle, downloads))
}

/// A stand-in for conda that runs `script` with the prefix in `$prefix`.
fn conda(cache: &TempDir, script: &str) -> Check<Option<PathBuf>> {
    let (source, tool) = (cache.path().join("script"), cache.path().join("conda"));
    fs::write(
        &source,
        format!("#!/bin/sh\nprefix=$8\nmkdir -p \"$prefix/bin\"\ncd \"$prefix/bin\"\n{script}\n"),
    )?;
    // Written by another process: a file that any of our threads' forks has open cannot be run.
    ensure!(Command::new("install").arg(source).arg(&tool).status()?.success());
    Ok(Some(tool))
}

#[tokio::test]
async fn fetches_at_once_download_the_bundle_once() -> Check {
    let cache = TempDir::new()?;
    let (_server, bundle, downloads) =
        release(&["etcd", "kube-apiserver", "kubectl", "other"]).await?;
    let sources =
        Sources { bundle: Some(bundle), conda: conda(&cache, "exit 1")?, ..sources(&cache) };
    let steps = Mutex::new(Vec::new());
    let report = |step| steps.lock().push(step);

    let (first, second) = tokio::try_join!(sources.find(&report), sources.find(&report))?;
    assert_eq!(downloads.load(Ordering::Relaxed), 1);
    assert_eq!(first.path("etcd")?, second.path("etcd")?);
    assert_eq!(fs::read_to_string(first.path("kubectl")?)?, "kubectl");
    assert_ne!(fs::metadata(first.path("etcd")?)?.permissions().mode() & 0o100, 0);
    assert!(matches!(first.path("other"), Err(Error::NoBinary { .. })));
    for step in [Progress::Waiting, Progress::Downloading { bytes: 0 }, Progress::Unpacking] {
        assert!(steps.lock().contains(&step), "{step}");
    }
    Ok(())
}

#[tokio::test]
async fn the_download_obeys_the_proxy_variables_at_each_redirect() -> Check {
    let (server, bundle, downloads) = release(&["etcd", "kube-apiserver"]).await?;
    let (upstream, heads) = (server.addr, Arc::new(Mutex::new(Vec::new())));
    let noted = heads.clone();
    let proxy = Server::start(move |mut stream| {
        let noted = noted.clone();
        async move {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap().into());
            }
            noted.lock().push(head);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut upstream = tokio::net::TcpStream::connect(upstream).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut stream, &mut upstream).await;
        }
    })
    .await?;
    // The redirect is to 127.0.0.1.
    let host = format!("localhost:{}", upstream.port());
    let fetch = async |proxy: &str, no_proxy: &str| -> Check<Result<Binaries>> {
        let variables = [("HTTP_PROXY", proxy), ("NO_PROXY", no_proxy)];
        let bundle = Bundle {
            url: format!("http://{host}/bundle.tar.gz"),
            sha512: bundle.sha512.clone(),
            environment: variables.map(|(name, value)| (name.into(), value.into())).into(),
        };
        let cache = TempDir::new()?;
        Ok(Sources { bundle: Some(bundle), ..sources(&cache) }.find(&|_| {}).await)
    };

    let with_password = format!("me:p%40ss@{}", proxy.addr);
    fetch(&with_password, "127.0.0.1").await??;
    fetch(&with_password, "localhost,127.0.0.0/8,").await??;
    assert_eq!(downloads.load(Ordering::Relaxed), 2);
    let [head] = &heads.lock().clone()[..] else { panic!("{heads:?}") };
    assert!(head.starts_with(&format!("CONNECT {host} ")), "{head}");
    assert!(head.contains("Basic bWU6cEBzcw=="), "{head}");

    for malformed in
        ["me:hunter2@localhost:port", "me:a@hunter2@localhost", "ftp://me:hunter2@localhost"]
    {
        let error = fetch(malformed, "").await?.unwrap_err().to_string();
        assert!(error.contains("HTTP_PROXY") && !error.contains("hunter2"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_bundle_with_a_wrong_sum_is_not_unpacked() -> Check {
    let cache = TempDir::new()?;
    let (_server, bundle, _) = release(&["etcd", "kube-apiserver"]).await?;
    let sources =
        Sources { bundle: Some(Bundle { sha512: "00".to_owned(), ..bundle }), ..sources(&cache) };
    let error =
        sources.find(&|step| assert_ne!(step, Progress::Unpacking)).await.unwrap_err().to_string();
    assert!(error.contains("SHA-512") && error.contains("Set KUBEBUILDER_ASSETS"), "{error}");
    assert_eq!(fs::read_dir(cache.path().join("watchkeep"))?.count(), 1, "only the lock");
    Ok(())
}

#[tokio::test]
async fn an_interrupted_install_is_not_taken_for_a_whole_one() -> Check {
    let cache = TempDir::new()?;
    let stuck = Sources {
        conda: conda(&cache, "touch etcd kube-apiserver; sleep 600")?,
        ..sources(&cache)
    };
    let half_done = eventually("the install has begun", async || {
        ensure!(cache.path().join("watchkeep/partial/bin/kube-apiserver").exists());
        Ok(())
    });
    tokio::select! {
        found = stuck.find(&|_| {}) => panic!("{found:?}"),
        () = half_done => {}
    }
    assert!(matches!(sources(&cache).find(&|_| {}).await, Err(Error::NoBinaries { .. })));

    let working = Sources {
        conda: conda(&cache, r#"echo "$@" | tee etcd kube-apiserver"#)?,
        ..sources(&cache)
    };
    working.find(&|_| {}).await?;
    let arguments = fs::read_to_string(sources(&cache).find(&|_| {}).await?.path("etcd")?)?;
    assert!(arguments.contains("--override-channels --channel conda-forge"), "{arguments}");
    assert!(arguments.contains("kubernetes-server=1.34.3"), "{arguments}");
    Ok(())
}

#[tokio::test]
async fn a_named_etcd_replaces_only_the_etcd_of_the_folder() -> Check {
    let cache = TempDir::new()?;
    let [newer, newest, server] =
        ["newer", "newest", "kube-apiserver"].map(|name| cache.path().join(name));
    [&newer, &newest, &server].into_iter().try_for_each(|file| fs::write(file, ""))?;
    let named = || Sources { etcd: Some(newer.clone()), ..sources(&cache) };

    let fetching = Sources { conda: conda(&cache, "touch etcd kube-apiserver")?, ..named() };
    let fetched = fetching.find(&|_| {}).await?;
    assert_eq!(fetched.path("etcd")?, newer);
    let unnamed = sources(&cache).find(&|_| {}).await?;
    assert_eq!(unnamed.path("etcd")?, fetched.path("kube-apiserver")?.with_file_name("etcd"));

    let assets = Sources { assets: Some(cache.path().to_owned()), ..named() }.find(&|_| {}).await?;
    assert_eq!((assets.path("etcd")?, assets.path("kube-apiserver")?), (newer, server));
    assert_eq!(assets.clone().with_etcd(&newest)?.path("etcd")?, newest);
    assert!(matches!(assets.with_etcd(cache.path()), Err(Error::Invalid { .. })));
    Ok(())
}

#[tokio::test]
async fn a_named_etcd_that_is_not_a_file_is_an_error() -> Check {
    let cache = TempDir::new()?;
    for path in [cache.path().join("absent"), cache.path().to_owned()] {
        let expected = format!("invalid TEST_ASSET_ETCD {}: it is not a file", path.display());
        let found = Sources { etcd: Some(path), ..sources(&cache) }.find(&|_| {}).await;
        assert_eq!(describe(&found.unwrap_err()), expected);
    }
    Ok(())
}

#[tokio::test]
async fn each_failure_names_its_cause() -> Check {
    let cache = TempDir::new()?;
    let failures = [
        (Sources { assets: Some(cache.path().to_owned()), ..sources(&cache) }, "holds no etcd"),
        (
            Sources { version: "../latest".to_owned(), ..sources(&cache) },
            "WATCHKEEP_TEST_KUBERNETES",
        ),
        (
            Sources { conda: conda(&cache, "echo no such version; exit 1")?, ..sources(&cache) },
            "no such version",
        ),
        (Sources { cache: None, ..sources(&cache) }, "XDG_CACHE_HOME"),
        (sources(&cache), "no micromamba, mamba or conda is on PATH"),
    ];
    for (sources, expected) in failures {
        let error = sources.find(&|_| {}).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}
