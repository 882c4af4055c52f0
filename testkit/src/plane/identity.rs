use std::{collections::BTreeMap, fmt, net::SocketAddr};

use k8s_openapi::api::{authorization::v1::SubjectAccessReview, rbac::v1::PolicyRule};
use kube::{Client, Config, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ControlPlane, cleanup::KEEP_LABEL};
use crate::{Access, Error, Request, Result, random::unique, reply::send, wait::Poll};

const HOME: &str = "kube-system";
const RBAC: &str = "rbac.authorization.k8s.io";
const MARKER_GROUP: &str = "testkit.watchkeep";
const TOKEN_SECONDS: u32 = 30 * 24 * 60 * 60;

/// An RBAC rule. The core group is `""`.
pub fn rule(groups: &[&str], resources: &[&str], verbs: &[&str]) -> PolicyRule {
    let owned = |texts: &[&str]| texts.iter().map(|&text| text.to_owned()).collect();
    PolicyRule {
        api_groups: Some(owned(groups)),
        resources: Some(owned(resources)),
        verbs: owned(verbs),
        ..PolicyRule::default()
    }
}

/// Where rules hold. A string converts to the namespace of that name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Scope {
    /// Everywhere, through a ClusterRoleBinding.
    Cluster,
    /// In one namespace, which must exist, through a RoleBinding.
    Namespace(String),
}

impl<T: AsRef<str> + ?Sized> From<&T> for Scope {
    fn from(namespace: &T) -> Self {
        Self::Namespace(namespace.as_ref().to_owned())
    }
}

/// A ServiceAccount for the code under test, with rights that the test controls and a record of its requests.
///
/// Each change of rights returns once the server's authorizer enforces it. As on any cluster,
/// watches that are already open go on. A cancelled change may take effect, but is not remembered:
/// the next change of that scope, or of the token, undoes it.
pub struct Identity {
    plane: ControlPlane,
    name: String,
    token: Mutex<String>,
    /// Held through each change, so that changes do not overwrite each other.
    rights: tokio::sync::Mutex<Rights>,
}

#[derive(Default)]
struct Rights {
    rules: BTreeMap<Scope, Vec<PolicyRule>>,
    /// Each token has a ServiceAccount of its own, whose deletion revokes it. The current one is last.
    accounts: Vec<Account>,
}

struct Account {
    name: String,
    token: String,
}

impl ControlPlane {
    /// A new identity with these rules in the whole cluster. Pass `[]` for none.
    pub async fn identity(&self, rules: impl IntoIterator<Item = PolicyRule>) -> Result<Identity> {
        let rights = Rights {
            rules: [(Scope::Cluster, rules.into_iter().collect())].into(),
            accounts: Vec::new(),
        };
        let identity = Identity {
            plane: self.clone(),
            name: unique("testkit"),
            token: Mutex::default(),
            rights: rights.into(),
        };
        identity.clear_requests()?;
        identity.rotate_token().await?;
        Ok(identity)
    }

    /// A new identity that may do anything.
    pub async fn admin(&self) -> Result<Identity> {
        let any = || vec!["*".to_owned()];
        let urls =
            PolicyRule { non_resource_urls: Some(any()), verbs: any(), ..PolicyRule::default() };
        self.identity([rule(&["*"], &["*"], &["*"]), urls]).await
    }
}

impl Identity {
    /// Direct access with the current token, inline.
    pub fn access(&self) -> Access {
        self.plane.access().with_token(Some(self.token()))
    }

    /// Direct access through a token file, which [`rotate_token`](Self::rotate_token) rewrites.
    pub fn access_by_token_file(&self) -> Access {
        let access = self.plane.access().with_token(None);
        Access { token_file: Some(access.scratch.path().join(&self.name)), ..access }
    }

    /// Short for `access().via(proxy)`.
    pub fn via(&self, proxy: impl Into<SocketAddr>) -> Access {
        self.access().via(proxy)
    }

    /// Short for `access().client()`.
    pub fn client(&self) -> Result<Client> {
        self.access().client()
    }

    /// Short for `access().config()`.
    pub fn config(&self) -> Config {
        self.access().config()
    }

    /// The current bearer token.
    pub fn token(&self) -> String {
        self.token.lock().clone()
    }

    /// Replaces all rules in a scope. Pass `[]` to take them away.
    pub async fn set_rules(
        &self,
        scope: impl Into<Scope>,
        rules: impl IntoIterator<Item = PolicyRule>,
    ) -> Result<()> {
        let rules = rules.into_iter().collect();
        self.change(scope.into(), |_| Ok(rules)).await
    }

    /// Adds rules to a scope.
    pub async fn grant(
        &self,
        scope: impl Into<Scope>,
        rules: impl IntoIterator<Item = PolicyRule>,
    ) -> Result<()> {
        let rules: Vec<_> = rules.into_iter().collect();
        self.change(scope.into(), |held| Ok([held, &rules].concat())).await
    }

    /// Takes these verbs on these resources out of a scope's rules, however the rules group them.
    ///
    /// A `*` in `rules` stands for everything. One in a held rule cannot be split, and it is an
    /// error if nothing is taken away.
    pub async fn withdraw(
        &self,
        scope: impl Into<Scope>,
        rules: impl IntoIterator<Item = PolicyRule>,
    ) -> Result<()> {
        let rules: Vec<_> = rules.into_iter().collect();
        self.change(scope.into(), |held| {
            let (taken, kept): (Vec<_>, _) = held
                .iter()
                .flat_map(single_rights)
                .partition(|right| rules.iter().any(|rule| covers(rule, right)));
            if taken.is_empty() {
                Err(Error::invalid("withdrawal", "no rule in this scope names it"))
            } else {
                Ok(kept)
            }
        })
        .await
    }

    /// Issues a new token with the same rights, and writes it to the token file. Older ones stay valid.
    ///
    /// After a cancelled call, call it again before [`revoke_old_tokens`](Self::revoke_old_tokens),
    /// which might otherwise revoke the token in use.
    pub async fn rotate_token(&self) -> Result<()> {
        let mut rights = self.rights.lock().await;
        let name = unique(&format!("{}.token", self.name));
        self.plane.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(&name, Some(HOME))})).await?;
        let path = format!("/api/v1/namespaces/{HOME}/serviceaccounts/{name}/token");
        let issued: Value =
            self.plane.post(&path, &json!({"spec": {"expirationSeconds": TOKEN_SECONDS}})).await?;
        let token = issued["status"]["token"].as_str().unwrap_or_default().to_owned();
        rights.accounts.push(Account { name, token: token.clone() });
        for (scope, rules) in &rights.rules {
            self.enforce(scope, rules, &rights.accounts).await?;
        }
        self.plane.access().scratch.write(&self.name, &token)?;
        *self.token.lock() = token;
        Ok(())
    }

    /// Revokes all tokens but the current one, and waits until the server answers them with 401.
    ///
    /// That takes up to 10 s, for which the server remembers a token that it has accepted. The
    /// probes show in [`requests`](Self::requests) as `get /version`.
    pub async fn revoke_old_tokens(&self) -> Result<()> {
        let mut rights = self.rights.lock().await;
        let old = rights.accounts.len().saturating_sub(1);
        for account in &rights.accounts[..old] {
            self.plane
                .delete(("v1", "ServiceAccount"), &format!("{HOME}/{}", account.name))
                .await?;
        }
        let mut poll = Poll::new("a revoked token is refused");
        for account in &rights.accounts[..old] {
            let client = self.plane.access().with_token(Some(account.token.clone())).client()?;
            loop {
                let mut probe = http::Request::new(Body::empty());
                *probe.uri_mut() = http::Uri::from_static("/version");
                match send(&client, "GET /version", probe).await?.status() {
                    http::StatusCode::UNAUTHORIZED => break,
                    status => poll.again(status).await?,
                }
            }
        }
        rights.accounts.drain(..old);
        Ok(())
    }

    /// The requests that the server has received from this identity, oldest first.
    ///
    /// Includes all that were answered before this call, refused ones and open watches too, but not
    /// those that got 401 or that a proxy kept back. Reads only what is new in the audit log.
    pub async fn requests(&self) -> Result<Vec<Request>> {
        self.plane.audit().requests(&user(&self.name)).await
    }

    /// The [`requests`](Self::requests) that asked for a change.
    pub async fn writes(&self) -> Result<Vec<Request>> {
        Ok(self.requests().await?.into_iter().filter(Request::is_write).collect())
    }

    /// Returns the [`requests`](Self::requests) and forgets them, so that a long run sees each once.
    ///
    /// Cancelling forgets none.
    pub async fn take_requests(&self) -> Result<Vec<Request>> {
        self.plane.audit().take(&user(&self.name)).await
    }

    /// Forgets the requests received so far.
    pub fn clear_requests(&self) -> Result<()> {
        self.plane.audit().follow(&user(&self.name))
    }

    async fn change(
        &self,
        scope: Scope,
        edit: impl FnOnce(&[PolicyRule]) -> Result<Vec<PolicyRule>>,
    ) -> Result<()> {
        let mut rights = self.rights.lock().await;
        let rules = edit(rights.rules.get(&scope).map_or(&[], Vec::as_slice))?;
        self.enforce(&scope, &rules, &rights.accounts).await?;
        rights.rules.insert(scope, rules);
        Ok(())
    }

    /// Writes a role and its binding. The role also gets a new, meaningless right: once the
    /// authorizer allows that, it has this very version of the role.
    async fn enforce(
        &self,
        scope: &Scope,
        rules: &[PolicyRule],
        accounts: &[Account],
    ) -> Result<()> {
        let (role, namespace) = match scope {
            Scope::Cluster => ("ClusterRole", None),
            Scope::Namespace(namespace) => ("Role", Some(namespace.as_str())),
        };
        let marker = unique("marker");
        let rules = [rules, &[rule(&[MARKER_GROUP], &[&marker], &["get"])]].concat();
        let (api_version, metadata) = (format!("{RBAC}/v1"), metadata(&self.name, namespace));
        self.plane.apply(&json!({"apiVersion": api_version, "kind": role, "metadata": metadata, "rules": rules})).await?;
        let subject = |account: &Account| json!({"kind": "ServiceAccount", "namespace": HOME, "name": account.name});
        let binding = json!({
            "apiVersion": api_version,
            "kind": format!("{role}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": role, "name": self.name},
            "subjects": accounts.iter().map(subject).collect::<Value>(),
        });
        self.plane.apply(&binding).await?;

        let review = json!({"spec": {
            "user": accounts.last().map(|account| user(&account.name)),
            "resourceAttributes": {"namespace": namespace, "group": MARKER_GROUP, "resource": marker, "verb": "get"},
        }});
        let mut poll = Poll::new("the authorizer has the new rules");
        loop {
            let answer: SubjectAccessReview = self
                .plane
                .post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)
                .await?;
            if answer.status.is_some_and(|status| status.allowed) {
                return Ok(());
            }
            poll.again("it has the old ones").await?;
        }
    }
}

impl Drop for Identity {
    fn drop(&mut self) {
        self.plane.audit().forget(&user(&self.name));
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("name", &self.name).finish_non_exhaustive()
    }
}

fn user(account: &str) -> String {
    format!("system:serviceaccount:{HOME}:{account}")
}

fn metadata(name: &str, namespace: Option<&str>) -> Value {
    json!({"name": name, "namespace": namespace, "labels": {KEEP_LABEL: "true"}})
}

/// Splits a rule into one for each group, resource and verb.
fn single_rights(whole: &PolicyRule) -> Vec<PolicyRule> {
    let (Some(groups), Some(resources)) = (&whole.api_groups, &whole.resources) else {
        return vec![whole.clone()];
    };
    let mut rights = Vec::new();
    for group in groups {
        for resource in resources {
            rights.extend(whole.verbs.iter().map(|verb| PolicyRule {
                resource_names: whole.resource_names.clone(),
                ..rule(&[group], &[resource], &[verb])
            }));
        }
    }
    rights
}

fn covers(rule: &PolicyRule, right: &PolicyRule) -> bool {
    let within = |wide: Option<&Vec<String>>, narrow: Option<&Vec<String>>| {
        narrow
            .into_iter()
            .flatten()
            .all(|item| wide.into_iter().flatten().any(|other| other == "*" || other == item))
    };
    within(rule.api_groups.as_ref(), right.api_groups.as_ref())
        && within(rule.resources.as_ref(), right.resources.as_ref())
        && within(rule.non_resource_urls.as_ref(), right.non_resource_urls.as_ref())
        && within(Some(&rule.verbs), Some(&right.verbs))
}
