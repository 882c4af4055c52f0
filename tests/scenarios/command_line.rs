use std::{fs, net::TcpListener, path::Path, process::Command};

use serde_json::json;
use watchkeep_testkit::{DEADLINE, Process, TcpProxy, free_addr, parse_yaml};

use crate::{
    cluster_operator::fixtures::{self as cluster_operator, converged},
    harness::{Outcome, printed, watchkeep},
};

fn run() -> Command {
    let mut command = watchkeep();
    command.args(["run", "--controllers=cluster-operator"]).env("RELEASE_VERSION", "1");
    command.args(["--metrics-bind-address=0", "--health-probe-bind-address=0"]);
    command
}

/// A kubeconfig for a loopback port on which nothing listens.
fn write_kubeconfig(folder: &Path) -> Outcome<String> {
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [{"name": "k", "cluster": {"server": format!("http://{}", free_addr()?)}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
    });
    let path = folder.join("kubeconfig");
    fs::write(&path, kubeconfig.to_string())?;
    Ok(path.display().to_string())
}

/// Checks that it exits 2 with one line that has all these words, and returns the line.
async fn refused(command: &mut Command, words: &[&str]) -> Outcome<String> {
    let process = Process::spawn(command)?;
    let (status, output) = (process.wait(DEADLINE).await?, process.output());
    assert_eq!(status.code(), Some(2), "{command:?}: {output}");
    // A controller's settings are checked after the log's first line, which gives the version.
    let lines = Vec::from_iter(output.lines().filter(|line| !line.contains("INFO starting")));
    assert!(matches!(lines[..], [line] if line.starts_with("error: ")), "{output}");
    assert!(words.iter().all(|word| output.contains(word)), "{words:?} are not all in: {output}");
    Ok(output)
}

#[tokio::test]
async fn a_bad_flag_exits_2_with_one_line_that_names_it() -> Outcome {
    for bad in [
        "--sync-timeout=soon",
        "--sync-timeout=0",
        "--silence-timeout=10ms",
        "--failure-base-delay=-1s",
        "--metrics-bind-address=8080",
        "--kube-api-qps=0",
        "--kube-api-qps=NaN",
        "--kube-api-burst=0",
        "--rate-limiter-frequency=-3",
        "--namespace=a,,b",
        "--partitions=0",
        "--partitions=64",
        "--metrics-cert-dir=certs",
        "--log-level=loud",
        "--log-format=xml",
        "--leader-elect=perhaps",
        "--leader-election-id=No/Good",
        "--leader-elect-lease-duration=10s",
        "--leader-elect-lease-duration=10900ms",
        "--leader-elect-renew-deadline=2400ms",
        "--leader-elect-retry-period=0s",
        "--watch-label-selector=a in (b",
        "--watch-label-selector=shard=a",
        "--cluster-operator-name=a/b",
        "--cluster-operator-namespace=a.b",
        "--leader-election-namespace=a.b",
        "--virtual-service-namespace=a.b",
        "--istio-gateway-namespace=a.b",
        "--watcher-route-version=2",
        "--watcher-route-version=v2/",
        "--cluster-operator-related-objects=namespaces/a,Pods",
        "--no-such-flag",
    ] {
        refused(run().arg(bad), &[bad.split('=').next().unwrap()]).await?;
    }
    refused(run().env("WATCHKEEP_SYNC_TIMEOUT", "soon"), &["--sync-timeout", "soon"]).await?;
    refused(run().env("RUST_LOG", "a=b=c"), &["RUST_LOG"]).await?;
    refused(watchkeep().arg("run"), &["--controllers"]).await?;
    Ok(())
}

#[tokio::test]
async fn an_unknown_controller_gets_the_known_names() -> Outcome {
    for args in [&["run", "--controllers", "nope"][..], &["crds", "nope"], &["rbac", "nope"]] {
        refused(watchkeep().args(args), &["nope", "cluster-operator"]).await?;
    }
    refused(watchkeep().args(["rbac", "cluster-operator", "--admin"]), &["--admin"]).await?;
    Ok(())
}

#[tokio::test]
async fn a_missing_or_malformed_kubeconfig_is_named_but_not_quoted() -> Outcome {
    let folder = tempfile::tempdir()?;
    let (good, bad) = (write_kubeconfig(folder.path())?, folder.path().join("bad"));
    refused(run().env("HOME", folder.path()), &["no kubeconfig", "--kubeconfig"]).await?;
    refused(run().env("KUBECONFIG", &bad), &["cannot read", "bad"]).await?;
    refused(run().args(["--kubeconfig", &good, "--context=other"]), &["no context \"other\""])
        .await?;
    for (content, cause) in [
        ("users: a: hunter2", "malformed at line 1"),
        ("users: hunter2", "malformed at `users`"),
        ("", "no current-context"),
    ] {
        fs::write(&bad, content)?;
        let line = refused(run().arg("--kubeconfig").arg(&bad), &["bad", cause]).await?;
        assert!(!line.contains("hunter2"));
    }
    Ok(())
}

#[tokio::test]
async fn a_port_in_use_or_an_unusable_version_file_is_named() -> Outcome {
    let (folder, taken) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?);
    let (kubeconfig, address) = (write_kubeconfig(folder.path())?, taken.local_addr()?.to_string());
    let args = ["--kubeconfig", &kubeconfig, "--metrics-bind-address", &address];
    refused(run().args(args), &["--metrics-bind-address", &address, "in use"]).await?;

    fs::write(folder.path().join("empty"), "\n")?;
    for (name, cause) in [("absent", "No such file"), ("empty", "is empty"), (".", "regular file")]
    {
        let mut command = run();
        command.args(&args[..2]).arg("--release-version-file").arg(folder.path().join(name));
        refused(&mut command, &["--release-version-file", name, cause]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn kubeconfigs_work_as_people_save_them() -> Outcome {
    let (stage, folder) = (cluster_operator::stage().await?, tempfile::tempdir()?);
    let mut config = parse_yaml(&stage.identity.access().kubeconfig())?.remove(0);
    config["contexts"][0]["context"]["namespace"] = json!("");
    config["users"][0]["user"]["token"] = json!(format!("{}\n", stage.identity.token()));
    let write = |name: &str, text: String| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| fs::write(&path, text))
            .map(|()| path)
    };
    let windows = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let yaml = write("yaml", windows(serde_saphyr::to_string(&config)?))?;
    let json = write("json", windows(format!("{config:#}")))?;
    write(".kube/config", config.to_string())?;
    let users = write("users", json!({"users": config["users"].take()}).to_string())?;
    config["users"] = json!([]);
    let several = [folder.path().join("absent"), write("rest", config.to_string())?, users];

    for (variable, value) in [
        ("WATCHKEEP_KUBECONFIG", yaml.into_os_string()),
        ("KUBECONFIG", json.into()),
        ("KUBECONFIG", std::env::join_paths(several)?),
        ("HOME", folder.path().into()),
    ] {
        let version = fastrand::u32(..).to_string();
        let mut command = run();
        command.env(variable, value).env("RELEASE_VERSION", &version).env("WATCHKEEP_CONTEXT", "");
        let _process = Process::spawn(&mut command)?;
        converged(&stage, &version).await;
    }
    Ok(())
}

#[tokio::test]
async fn an_unreachable_server_is_waited_for() -> Outcome {
    let stage = cluster_operator::stage().await?;
    let proxy = TcpProxy::start(stage.plane.addr()).await?;
    proxy.refuse();
    let operator = cluster_operator::at(&stage, "1").access(stage.identity.via(&proxy)).spawn()?;
    operator.unready_saying(&["clusteroperators.config.openshift.io", "unreachable"]).await;
    proxy.heal();
    operator.ready().await;
    converged(&stage, "1").await;
    Ok(())
}

#[test]
fn every_flag_has_a_variable() -> Outcome {
    let help = printed(&["run", "--help"])?;
    let flags = help.lines().filter_map(|line| line.strip_prefix("      --"));
    let names = Vec::from_iter(flags.filter_map(|flag| flag.split([' ', '[']).next()));
    assert!(names.contains(&"leader-elect") && names.contains(&"release-version-file"));
    for name in names {
        let variable = format!("WATCHKEEP_{}", name.to_uppercase().replace('-', "_"));
        assert!(help.contains(&variable), "{variable}");
    }
    Ok(())
}

#[test]
fn help_groups_flags_by_controller_and_completions_know_them() -> Outcome {
    let help = printed(&["run", "--help"])?;
    let (_, of_watcher) = help.split_once("\nwatcher:\n").expect("there is a heading");
    assert!(of_watcher.trim_start().starts_with("--watcher-requeue-success-interval"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(printed(&["completions", shell])?.contains("leader-election-id"), "{shell}");
    }
    assert_eq!(printed(&["--version"])?.trim(), concat!("watchkeep ", env!("CARGO_PKG_VERSION")));
    Ok(())
}

#[tokio::test]
async fn the_demo_says_how_to_get_missing_server_binaries() -> Outcome {
    let empty = tempfile::tempdir()?;
    let demo = Process::spawn(watchkeep().arg("demo").env("KUBEBUILDER_ASSETS", empty.path()))?;
    assert_eq!(demo.wait(DEADLINE).await?.code(), Some(1));
    let output = demo.output();
    assert!(output.contains("KUBEBUILDER_ASSETS") && output.contains("micromamba"), "{output}");
    Ok(())
}
