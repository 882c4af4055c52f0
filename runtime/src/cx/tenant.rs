//! Requests that are made as a tenant, and the check that stands between a tenant and the shared caches.

use std::{borrow::Cow, sync::Arc};

use k8s_openapi::api::{authorization::v1::SelfSubjectAccessReview, core::v1::Namespace};
use serde_json::json;
use watchkeep_client::{ApiError, Call, CallVerb, Client, Key, Kind, User};

use super::{Cx, json::manifest};
use crate::{Error, Result};

/// # Tenants
impl<D: Clone> Cx<D> {
    /// The same context, but the server judges its reads and writes by the rights of this user and these groups.
    ///
    /// It shares this context's connections, request limit, fence and caches. Before an apply relies on a cache, it asks
    /// the server whether the user may patch that object. [`track`](Self::track) fails, so read with [`get`](Self::get).
    /// Events, and the watches and lists that find an owner's children, are still the program's own. So is whatever
    /// you read from an informer or through [`Cluster::client`](crate::Cluster::client).
    ///
    /// Declare the right with [`Rule::impersonate_users`](crate::manifests::Rule::impersonate_users). An empty or
    /// malformed name is a terminal error.
    pub fn as_user(&self, name: &str, groups: &[&str]) -> Result<Self> {
        let user = User::new(name, groups).map_err(Error::terminal)?;
        Ok(Self { user: Some(Arc::new(user)), ..self.clone() })
    }

    /// As [`as_user`](Self::as_user), for a ServiceAccount and the groups that it has. Declare the right with
    /// `Rule::on::<ServiceAccount>(&[Verb::Impersonate])`.
    pub fn as_service_account(&self, account: &Key) -> Result<Self> {
        let (namespace, name) = (account.namespace().unwrap_or_default(), account.name());
        if [namespace, name].iter().any(|part| part.is_empty() || part.contains([':', '/'])) {
            let problem = format!("{account:?} is not the namespace and name of a ServiceAccount");
            return Err(Error::terminal(problem));
        }
        self.as_user(&format!("system:serviceaccount:{namespace}:{name}"), &[])
    }

    /// The same context with the program's own rights, for its bookkeeping.
    pub(super) fn as_program(&self) -> Self {
        Self { user: None, ..self.clone() }
    }

    pub(super) fn client(&self) -> Cow<'_, Client> {
        let client = &self.cluster.0.client;
        self.user
            .clone()
            .map_or(Cow::Borrowed(client), |user| Cow::Owned(client.impersonating(user)))
    }

    /// Fails unless the tenant, if there is one, may patch the object. A patch returns it, so that covers reading it too.
    pub(super) async fn check_may_apply(&self, kind: &Kind, key: &Key) -> Result<(), ApiError> {
        let Some(user) = &self.user else { return Ok(()) };
        // Most roles name no objects, so one answer serves all of a kind in a namespace.
        if self.may_patch(user, kind, &key.sibling("")).await?
            || self.may_patch(user, kind, key).await?
        {
            return Ok(());
        }
        let user = user.to_string();
        Err(ApiError::forbidden(format!("user {user:?} cannot patch {kind} {key:?}")))
    }

    /// An answer holds for this sync alone, so a right that is withdrawn is missed by no later one.
    async fn may_patch(&self, user: &Arc<User>, kind: &Kind, key: &Key) -> Result<bool, ApiError> {
        let question = (user.clone(), self.id(kind, key));
        if let Some(&is_allowed) = self.pending().may_patch.get(&question) {
            return Ok(is_allowed);
        }
        // To the authorizer, a Namespace is inside itself.
        let is_namespace = kind.same_objects(&Kind::of::<Namespace>(&()));
        let attributes = json!({
            "verb": "patch",
            "group": kind.resource.group,
            "version": kind.resource.version,
            "resource": kind.resource.plural,
            "namespace": if is_namespace { Some(key.name()) } else { key.namespace() },
            "name": key.name(),
        });
        let reviews = Kind::of::<SelfSubjectAccessReview>(&());
        let review = manifest(&reviews, &json!({"spec": {"resourceAttributes": attributes}}))?;
        let answer =
            self.send(Call::new(&reviews, &Key::named(""), CallVerb::Create(&review))).await?;
        let status = answer.whole::<SelfSubjectAccessReview>()?.status;
        let (is_allowed, mut pending) =
            (status.is_some_and(|status| status.allowed), self.pending());
        if !pending.is_outside_a_sync {
            pending.may_patch.insert(question, is_allowed);
        }
        Ok(is_allowed)
    }
}
