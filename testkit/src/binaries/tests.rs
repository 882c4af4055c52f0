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
    Sources { assets: None, cache, version: DEFAULT_VERSION.to_owned(), conda: None, bundle: None }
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
    let sha512 = Sha512::digest(&archive).iter().map(|byte| format!("{byte:02x}")).collect();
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
    let bundle = Bundle { url: format!("http://{}/bundle.tar.gz", server.addr), sha512 };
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
