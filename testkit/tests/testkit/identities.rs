use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::WatchParams};
use watchkeep_testkit::{DEADLINE, Error, Process, Scope, rule};

use crate::{Outcome, POOL, config_map, refusal};

#[tokio::test]
async fn changes_of_rights_hold_as_soon_as_they_return() -> Outcome {
    let plane = POOL.lease().await?;
    let (mine, other) = (plane.fresh_namespace().await?, plane.fresh_namespace().await?);
    let identity = plane.identity([]).await?;
    let client = identity.client()?;
    let get = async |namespace: &str| {
        refusal(Api::<ConfigMap>::namespaced(client.clone(), namespace).get("a").await)
    };
    let list = async || {
        Api::<ConfigMap>::namespaced(client.clone(), &mine).list(&Default::default()).await
    };
    assert_eq!(get(&mine).await, Some(403));

    identity.grant(&mine, [rule(&[""], &["configmaps", "secrets"], &["get", "list"])]).await?;
    assert_eq!((get(&mine).await, get(&other).await), (Some(404), Some(403)));

    identity.withdraw(&mine, [rule(&[""], &["configmaps"], &["get"])]).await?;
    assert_eq!(get(&mine).await, Some(403));
    list().await?;
    let again = identity.withdraw(&mine, [rule(&[""], &["configmaps"], &["get"])]).await;
    assert!(matches!(again, Err(Error::Invalid { .. })), "{again:?}");

    identity.set_rules(&mine, []).await?;
    assert_eq!(refusal(list().await), Some(403));
    identity.set_rules(Scope::Cluster, [rule(&[""], &["configmaps"], &["get"])]).await?;
    plane.purge(("rbac.authorization.k8s.io/v1", "ClusterRoleBinding")).await?;
    assert_eq!(get(&other).await, Some(404));
    Ok(())
}

#[tokio::test]
async fn every_answered_request_is_on_record_with_its_code() -> Outcome {
    let plane = POOL.lease().await?;
    let namespace = plane.fresh_namespace().await?;
    let identity = plane.identity([rule(&[""], &["configmaps"], &["create", "watch"])]).await?;
    let bystander = plane.admin().await?;
    let api = Api::<ConfigMap>::namespaced(identity.client()?, &namespace);

    for count in 1..=30 {
        let name = format!("c{count}");
        api.create(&Default::default(), &serde_json::from_value(config_map(&namespace, &name))?)
            .await?;
        let writes = identity.writes().await?;
        assert_eq!(writes.len(), count);
        let last = &writes[count - 1];
        assert_eq!((&*last.verb, &*last.resource, last.code), ("create", "configmaps", Some(201)));
        assert_eq!((&last.namespace, &last.name), (&namespace, &name));
    }

    identity.clear_requests()?;
    let latest = plane.create(&config_map(&namespace, "latest")).await?;
    let version = latest["metadata"]["resourceVersion"].as_str().ok_or("no version")?;
    let _open = api.watch(&WatchParams::default(), version).await?;
    assert_eq!(refusal(api.get("c1").await), Some(403));
    let requests = identity.requests().await?;
    let seen: Vec<_> = requests.iter().map(|request| (&*request.verb, request.code)).collect();
    assert_eq!(seen, [("watch", Some(200)), ("get", Some(403))]);
    assert_eq!(bystander.requests().await?, []);

    assert_eq!(identity.take_requests().await?, requests);
    assert_eq!(refusal(api.get("c2").await), Some(403));
    assert_eq!(identity.take_requests().await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_token_file_follows_rotation_and_the_old_token_is_revoked() -> Outcome {
    let plane = POOL.lease().await?;
    let identity = plane.admin().await?;
    let old = identity.client()?;
    let kubeconfig = identity.access_by_token_file().kubeconfig_file()?;

    identity.rotate_token().await?;
    old.apiserver_version().await?;
    identity.revoke_old_tokens().await?;
    assert_eq!(refusal(old.apiserver_version().await), Some(401));

    let mut command = std::process::Command::new(plane.binaries().path("kubectl")?);
    command.arg("--kubeconfig").arg(kubeconfig).args([
        "get",
        "--raw",
        "/api/v1/namespaces/default",
    ]);
    let kubectl = Process::spawn(&mut command)?;
    assert!(kubectl.wait(DEADLINE).await?.success());
    assert!(
        identity.requests().await?.iter().any(|request| request.user_agent.starts_with("kubectl"))
    );
    Ok(())
}

#[tokio::test]
async fn kube_reads_the_kubeconfig() -> Outcome {
    let plane = POOL.lease().await?;
    let kubeconfig =
        kube::config::Kubeconfig::from_yaml(&plane.admin().await?.access().kubeconfig())?;
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    assert_eq!(kube::Client::try_from(config)?.apiserver_version().await?.major, "1");
    Ok(())
}
