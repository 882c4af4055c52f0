//! One control plane, with the proxies and the account through which the replicas reach it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use futures::future::try_join_all;
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};
use watchkeep_testkit::{
    self as testkit, Access, Answer, ControlPlane, HttpProxy, Identity, Match, NewConnections,
    Scope, TcpProxy, parse_yaml, rule,
};

use crate::{
    api::{Api, Kind},
    program::NAMESPACE,
    schedule::Fault,
    world::MANAGED_NAMESPACES,
};

pub struct Plane {
    pub servers: ControlPlane,
    pub identity: Identity,
    rights: BTreeMap<Scope, Vec<PolicyRule>>,
    http: HttpProxy,
    pub tcp: TcpProxy,
}

impl Plane {
    /// `roles` is what `watchkeep rbac` prints. On an admin cluster a ClusterRole is bound per namespace.
    pub async fn start(crds: &str, roles: &str, is_admin: bool) -> Result<Self> {
        let servers = ControlPlane::start().await?;
        let crds = parse_yaml(crds)?.into_iter().map(|crd| loosened(crd).to_string());
        servers.install_crds(Vec::from_iter(crds).join("\n---\n")).await?;

        let mut rights = BTreeMap::<_, Vec<_>>::new();
        for role in parse_yaml(roles)?.iter().filter(|role| role["rules"].is_array()) {
            let scopes = match role["metadata"]["namespace"].as_str() {
                Some(namespace) => vec![namespace.into()],
                None if is_admin => MANAGED_NAMESPACES.map(Scope::from).into(),
                None => vec![Scope::Cluster],
            };
            let rules: Vec<PolicyRule> = serde_json::from_value(role["rules"].clone())?;
            scopes
                .into_iter()
                .for_each(|scope| rights.entry(scope).or_default().extend(rules.clone()));
        }
        let (identity, http) = (servers.identity([]).await?, HttpProxy::start(&servers).await?);
        Ok(Self { tcp: TcpProxy::start(&http).await?, servers, identity, rights, http })
    }

    pub fn api(&self) -> Result<Api> {
        Ok(Api(self.servers.client()?))
    }

    pub fn replicas_access(&self) -> Access {
        self.identity.via(&self.tcp)
    }

    pub async fn grant_all(&self) -> Result<()> {
        for (scope, rules) in &self.rights {
            if let Scope::Namespace(namespace) = scope {
                self.servers.ensure_namespace(namespace).await?;
            }
            self.identity.set_rules(scope.clone(), rules.clone()).await?;
        }
        Ok(())
    }

    /// Frees what the proxy has recorded, so that a long run keeps nothing.
    pub fn forget_requests(&self) {
        self.http.clear_seen();
    }

    /// Tells each open watch that its version has expired.
    pub async fn force_relist(&self) {
        let status =
            json!({"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410});
        self.http
            .inject(Match::any(), json!({"type": "ERROR", "object": status}).to_string())
            .await;
    }

    pub async fn begin(&self, fault: Fault, rng: &mut Rng) -> Result<()> {
        if self.tcp.has_gone_silent() {
            // Healing alone would deliver, long after, the writes that a silence held.
            self.tcp.cut();
            self.tcp.heal();
        }
        match fault {
            Fault::Drop => {
                let status = rule(&["config.openshift.io"], &["clusteroperators/status"], &["*"]);
                self.identity.withdraw(Scope::Cluster, [status]).await?;
            }
            Fault::Rights => {
                for (scope, rules) in
                    self.rights.iter().filter(|(scope, _)| **scope != NAMESPACE.into())
                {
                    let kept = Vec::from_iter(rules.iter().filter(|_| rng.bool()).cloned());
                    self.identity.set_rules(scope.clone(), kept).await?;
                }
                // Open watches would outlive the rights.
                self.tcp.cut();
            }
            Fault::Slow => self.tcp.delay(Duration::from_millis(rng.u64(50..400))),
            Fault::Silence => self.tcp.silence(NewConnections::Work),
            Fault::Expire | Fault::Restart => self.tcp.disconnect(),
            _ => {}
        }
        Ok(())
    }

    pub fn go_on(&self, fault: Fault, rng: &mut Rng) {
        match fault {
            Fault::Cut if rng.u8(..12) == 0 => self.tcp.cut(),
            Fault::Answer(code) if rng.u8(..6) == 0 => {
                let answer = Answer::status(code);
                let answer = if code == 429 { answer.retry_after(1) } else { answer };
                let (requests, fault) = match rng.u8(..3) {
                    // The write is done, but its sender is told otherwise.
                    0 if code != 429 => {
                        (Match::any().writes(), testkit::Fault::AnswerAfter(answer))
                    }
                    _ => (Match::any(), testkit::Fault::Answer(answer)),
                };
                self.http.add(requests.times(rng.usize(1..12)), fault);
                if rng.u8(..4) == 0 {
                    self.http.end_watches(Match::any());
                }
            }
            _ => {}
        }
    }

    /// `kinds` are those that are watched here.
    pub async fn end(&self, fault: Fault, kinds: impl Iterator<Item = Kind>) -> Result<()> {
        match fault {
            Fault::Drop | Fault::Rights => self.grant_all().await?,
            // Those connections stay silent: the replicas must find that out for themselves.
            Fault::Silence => return Ok(()),
            Fault::Expire => {
                let expire =
                    |kind: Kind| self.servers.expire_watches((kind.api_version, kind.name));
                try_join_all(kinds.filter(|kind| kind.crd_name().is_some()).map(expire)).await?;
            }
            // This expires the watches of every kind.
            Fault::Restart => self.servers.restart_server().await?,
            _ => {}
        }
        self.http.heal();
        self.tcp.heal();
        Ok(())
    }
}

/// Takes the schema off the spec, so that the server stores objects that the replicas cannot decode.
fn loosened(mut crd: Value) -> Value {
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        if let Some(spec) = version.pointer_mut("/schema/openAPIV3Schema/properties/spec") {
            *spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        }
    }
    crd
}
