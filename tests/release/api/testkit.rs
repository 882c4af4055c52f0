//! Every public item of `watchkeep-testkit`.

use std::{
    fmt::Debug, fmt::Display, net::SocketAddr, ops::Deref, path::Path, path::PathBuf,
    process::Command, process::ExitStatus, time::Duration, time::Instant,
};

use bytes::Bytes;
use http::HeaderMap;
use jiff::Timestamp;
use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Client, Config};
use serde::Serialize;
use serde_json::Value;
use watchkeep_testkit::{
    Access, Answer, Binaries, Builder, Check, ControlPlane, Crds, Error, Fault, HttpProxy,
    Identity, Kind, Lease, Match, Metrics, NewConnections, Pool, Process, Progress, Reply, Request,
    Rule, Scope, Seen, Signal, SweepRun, TcpProxy,
};

const DEADLINE: Duration = watchkeep_testkit::DEADLINE;
fn consistently(
    duration: Duration,
    what: &str,
    check: impl AsyncFnMut() -> Check,
) -> impl Future<Output = ()> {
    watchkeep_testkit::consistently(duration, what, check)
}
fn crash_sweep<S: PartialEq + Debug>(
    scenario: impl AsyncFnMut(&SweepRun) -> Check<S>,
) -> impl Future<Output = watchkeep_testkit::Result<Vec<String>>> {
    watchkeep_testkit::crash_sweep::<S>(scenario)
}
fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Check<T>) -> impl Future<Output = T> {
    watchkeep_testkit::eventually::<T>(what, check)
}
fn eventually_within<T>(
    deadline: Duration,
    what: &str,
    check: impl AsyncFnMut() -> Check<T>,
) -> impl Future<Output = T> {
    watchkeep_testkit::eventually_within::<T>(deadline, what, check)
}
fn free_addr() -> watchkeep_testkit::Result<SocketAddr> {
    watchkeep_testkit::free_addr()
}
fn http_get(
    addr: SocketAddr,
    path: &str,
) -> impl Future<Output = watchkeep_testkit::Result<Reply>> + Send {
    watchkeep_testkit::http_get(addr, path)
}
fn parse_yaml(text: &str) -> watchkeep_testkit::Result<Vec<Value>> {
    watchkeep_testkit::parse_yaml(text)
}
fn rule(groups: &[&str], resources: &[&str], verbs: &[&str]) -> PolicyRule {
    watchkeep_testkit::rule(groups, resources, verbs)
}
fn wait_for<T>(
    deadline: Duration,
    what: &str,
    check: impl AsyncFnMut() -> Check<T>,
) -> impl Future<Output = watchkeep_testkit::Result<T>> {
    watchkeep_testkit::wait_for::<T>(deadline, what, check)
}
mod access {
    use super::*;

    fn via(it: Access, proxy: impl Into<SocketAddr>) -> Access {
        Access::via(it, proxy)
    }
    fn url(it: &Access) -> String {
        Access::url(it)
    }
    fn ca_pem<'it>(it: &'it Access) -> &'it str {
        Access::ca_pem(it)
    }
    fn config(it: &Access) -> Config {
        Access::config(it)
    }
    fn client(it: &Access) -> watchkeep_testkit::Result<Client> {
        Access::client(it)
    }
    fn kubeconfig(it: &Access) -> String {
        Access::kubeconfig(it)
    }
    fn kubeconfig_file(it: &Access) -> watchkeep_testkit::Result<PathBuf> {
        Access::kubeconfig_file(it)
    }
    fn implements(it: Access) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod answer {
    use super::*;

    fn status(code: u16) -> Answer {
        Answer::status(code)
    }
    fn status_saying(code: u16, message: impl Into<String>) -> Answer {
        Answer::status_saying(code, message)
    }
    fn raw(code: u16, content_type: impl Into<String>, body: impl Into<Bytes>) -> Answer {
        Answer::raw(code, content_type, body)
    }
    fn retry_after(it: Answer, seconds: u32) -> Answer {
        Answer::retry_after(it, seconds)
    }
    fn endless(it: Answer) -> Answer {
        Answer::endless(it)
    }
    fn implements(it: Answer) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod binaries {
    use super::*;

    fn find(
        progress: impl Fn(Progress) + Sync,
    ) -> impl Future<Output = watchkeep_testkit::Result<Binaries>> {
        Binaries::find(progress)
    }
    fn find_is_send(
        progress: impl Send + Sync + Fn(Progress) + Sync,
    ) -> impl Future<Output = watchkeep_testkit::Result<Binaries>> + Send {
        Binaries::find(progress)
    }
    fn path(it: &Binaries, name: &str) -> watchkeep_testkit::Result<PathBuf> {
        Binaries::path(it, name)
    }
    fn implements(it: Binaries) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod builder {
    use super::*;

    fn binaries(it: Builder, binaries: Binaries) -> Builder {
        Builder::binaries(it, binaries)
    }
    fn flag(it: Builder, flag: impl Into<String>) -> Builder {
        Builder::flag(it, flag)
    }
    fn progress_notify(it: Builder, on: bool) -> Builder {
        Builder::progress_notify(it, on)
    }
    fn start(it: Builder) -> impl Future<Output = watchkeep_testkit::Result<ControlPlane>> + Send {
        Builder::start(it)
    }
    fn implements(it: Builder) -> impl Clone + Debug + Default + Send + Sync {
        it
    }
    fn implements_2(it: Builder) -> impl Unpin {
        it
    }
}

mod check {
    use super::*;

    fn default_parameters(it: Check) -> Check<()> {
        it
    }
    fn stands_for<T>(
        it: Check<T>,
    ) -> watchkeep_testkit::Result<T, Box<dyn std::error::Error + Send + Sync>> {
        it
    }
}

mod control_plane {
    use super::*;

    fn identity(
        it: &ControlPlane,
        rules: impl IntoIterator<Item = PolicyRule>,
    ) -> impl Future<Output = watchkeep_testkit::Result<Identity>> {
        ControlPlane::identity(it, rules)
    }
    fn identity_is_send(
        it: &ControlPlane,
        rules: impl Send + Sync + IntoIterator<IntoIter: Send, Item = PolicyRule>,
    ) -> impl Future<Output = watchkeep_testkit::Result<Identity>> + Send {
        ControlPlane::identity(it, rules)
    }
    fn admin(
        it: &ControlPlane,
    ) -> impl Future<Output = watchkeep_testkit::Result<Identity>> + Send {
        ControlPlane::admin(it)
    }
    fn fresh_namespace(
        it: &ControlPlane,
    ) -> impl Future<Output = watchkeep_testkit::Result<String>> + Send {
        ControlPlane::fresh_namespace(it)
    }
    fn ensure_namespace(
        it: &ControlPlane,
        name: &str,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        ControlPlane::ensure_namespace(it, name)
    }
    fn remove_namespace(
        it: &ControlPlane,
        name: &str,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        ControlPlane::remove_namespace(it, name)
    }
    fn purge(
        it: &ControlPlane,
        kind: Kind<'_>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        ControlPlane::purge(it, kind)
    }
    fn install_crds(
        it: &ControlPlane,
        crds: impl Into<Crds>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> {
        ControlPlane::install_crds(it, crds)
    }
    fn install_crds_is_send(
        it: &ControlPlane,
        crds: impl Send + Sync + Into<Crds>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        ControlPlane::install_crds(it, crds)
    }
    fn remove_crd(
        it: &ControlPlane,
        name: &str,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        ControlPlane::remove_crd(it, name)
    }
    fn expire_watches(
        it: &ControlPlane,
        kind: Kind<'_>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        ControlPlane::expire_watches(it, kind)
    }
    fn create(
        it: &ControlPlane,
        object: &impl Serialize,
    ) -> impl Future<Output = watchkeep_testkit::Result<Value>> {
        ControlPlane::create(it, object)
    }
    fn create_is_send(
        it: &ControlPlane,
        object: &(impl Sync + Serialize),
    ) -> impl Future<Output = watchkeep_testkit::Result<Value>> + Send {
        ControlPlane::create(it, object)
    }
    fn create_all(
        it: &ControlPlane,
        objects: impl IntoIterator<Item = impl Serialize>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> {
        ControlPlane::create_all(it, objects)
    }
    fn create_all_is_send(
        it: &ControlPlane,
        objects: impl Send + Sync + IntoIterator<IntoIter: Send, Item = impl Send + Sync + Serialize>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        ControlPlane::create_all(it, objects)
    }
    fn apply(
        it: &ControlPlane,
        object: &impl Serialize,
    ) -> impl Future<Output = watchkeep_testkit::Result<Value>> {
        ControlPlane::apply(it, object)
    }
    fn apply_is_send(
        it: &ControlPlane,
        object: &(impl Sync + Serialize),
    ) -> impl Future<Output = watchkeep_testkit::Result<Value>> + Send {
        ControlPlane::apply(it, object)
    }
    fn apply_yaml(
        it: &ControlPlane,
        text: &str,
    ) -> impl Future<Output = watchkeep_testkit::Result<Vec<Value>>> + Send {
        ControlPlane::apply_yaml(it, text)
    }
    fn replace(
        it: &ControlPlane,
        object: &Value,
    ) -> impl Future<Output = watchkeep_testkit::Result<Value>> + Send {
        ControlPlane::replace(it, object)
    }
    fn get(
        it: &ControlPlane,
        kind: Kind<'_>,
        key: &str,
    ) -> impl Future<Output = watchkeep_testkit::Result<Option<Value>>> + Send {
        ControlPlane::get(it, kind, key)
    }
    fn list(
        it: &ControlPlane,
        kind: Kind<'_>,
        namespace: Option<&str>,
    ) -> impl Future<Output = watchkeep_testkit::Result<Vec<Value>>> + Send {
        ControlPlane::list(it, kind, namespace)
    }
    fn patch(
        it: &ControlPlane,
        kind: Kind<'_>,
        key: &str,
        patch: &Value,
    ) -> impl Future<Output = watchkeep_testkit::Result<Value>> + Send {
        ControlPlane::patch(it, kind, key, patch)
    }
    fn patch_status(
        it: &ControlPlane,
        kind: Kind<'_>,
        key: &str,
        patch: &Value,
    ) -> impl Future<Output = watchkeep_testkit::Result<Value>> + Send {
        ControlPlane::patch_status(it, kind, key, patch)
    }
    fn delete(
        it: &ControlPlane,
        kind: Kind<'_>,
        key: &str,
    ) -> impl Future<Output = watchkeep_testkit::Result<bool>> + Send {
        ControlPlane::delete(it, kind, key)
    }
    fn raw(
        it: &ControlPlane,
        method: &str,
        path: &str,
        body: &str,
    ) -> impl Future<Output = watchkeep_testkit::Result<Reply>> + Send {
        ControlPlane::raw(it, method, path, body)
    }
    fn start() -> impl Future<Output = watchkeep_testkit::Result<ControlPlane>> + Send {
        ControlPlane::start()
    }
    fn builder() -> Builder {
        ControlPlane::builder()
    }
    fn addr(it: &ControlPlane) -> SocketAddr {
        ControlPlane::addr(it)
    }
    fn access(it: &ControlPlane) -> Access {
        ControlPlane::access(it)
    }
    fn client(it: &ControlPlane) -> watchkeep_testkit::Result<Client> {
        ControlPlane::client(it)
    }
    fn binaries<'it>(it: &'it ControlPlane) -> &'it Binaries {
        ControlPlane::binaries(it)
    }
    fn stop_server(it: &ControlPlane) {
        ControlPlane::stop_server(it)
    }
    fn start_server(
        it: &ControlPlane,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        ControlPlane::start_server(it)
    }
    fn restart_server(
        it: &ControlPlane,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        ControlPlane::restart_server(it)
    }
    fn implements(it: ControlPlane) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod crds {
    use super::*;

    fn variants(it: Crds) -> Crds {
        match it {
            Crds::Yaml(value) => {
                let _: *const String = &raw const value;
                Crds::Yaml(value)
            }
            Crds::Folder(value) => {
                let _: *const PathBuf = &raw const value;
                Crds::Folder(value)
            }
            later => later,
        }
    }
    fn choose(subfolder: &str, default: impl Into<String>) -> Crds {
        Crds::choose(subfolder, default)
    }
    fn implements(
        it: Crds,
    ) -> impl Clone + Debug + From<CustomResourceDefinition> + From<String> + Send {
        it
    }
    fn implements_2(it: Crds) -> impl Sync + Unpin {
        it
    }
    fn implements_3<'any>(it: Crds) -> impl From<&'any Path> + From<&'any str> {
        it
    }
}

mod error {
    use super::*;

    fn variants(it: Error) -> Error {
        match it {
            Error::NoBinaries { cause, .. } => {
                let _: *const String = &raw const cause;
                unreachable!()
            }
            Error::NoBinary { name, folder, .. } => {
                let _: *const String = &raw const name;
                let _: *const PathBuf = &raw const folder;
                unreachable!()
            }
            Error::Io { action, cause, .. } => {
                let _: *const String = &raw const action;
                let _: *const std::io::Error = &raw const cause;
                unreachable!()
            }
            Error::Exited { program, status, output, .. } => {
                let _: *const String = &raw const program;
                let _: *const ExitStatus = &raw const status;
                let _: *const String = &raw const output;
                unreachable!()
            }
            Error::Timeout { what, after, last, .. } => {
                let _: *const String = &raw const what;
                let _: *const Duration = &raw const after;
                let _: *const String = &raw const last;
                unreachable!()
            }
            Error::Refused { request, code, message, .. } => {
                let _: *const String = &raw const request;
                let _: *const u16 = &raw const code;
                let _: *const String = &raw const message;
                unreachable!()
            }
            Error::Transport { request, cause, .. } => {
                let _: *const String = &raw const request;
                let _: *const Box<dyn std::error::Error + Send + Sync> = &raw const cause;
                unreachable!()
            }
            Error::UnknownKind { api_version, kind, .. } => {
                let _: *const String = &raw const api_version;
                let _: *const String = &raw const kind;
                unreachable!()
            }
            Error::Crash { number, write, cause, .. } => {
                let _: *const usize = &raw const number;
                let _: *const String = &raw const write;
                let _: *const String = &raw const cause;
                unreachable!()
            }
            Error::Invalid { what, cause, .. } => {
                let _: *const String = &raw const what;
                let _: *const Box<dyn std::error::Error + Send + Sync> = &raw const cause;
                unreachable!()
            }
            later => later,
        }
    }
    fn code(it: &Error) -> Option<u16> {
        Error::code(it)
    }
    fn implements(it: Error) -> impl Debug + Display + Send + Sync + Unpin {
        it
    }
    fn implements_2(it: Error) -> impl std::error::Error {
        it
    }
}

mod fault {
    use super::*;

    fn variants(it: Fault) -> Fault {
        match it {
            Fault::Answer(value) => {
                let _: *const Answer = &raw const value;
                Fault::Answer(value)
            }
            Fault::AnswerAfter(value) => {
                let _: *const Answer = &raw const value;
                Fault::AnswerAfter(value)
            }
            Fault::Delay(value) => {
                let _: *const Duration = &raw const value;
                Fault::Delay(value)
            }
            Fault::Hang => Fault::Hang,
            Fault::Truncate(value) => {
                let _: *const usize = &raw const value;
                Fault::Truncate(value)
            }
            Fault::Stall(value) => {
                let _: *const usize = &raw const value;
                Fault::Stall(value)
            }
            Fault::DelayEvents(value) => {
                let _: *const Duration = &raw const value;
                Fault::DelayEvents(value)
            }
            Fault::HoldEvents => Fault::HoldEvents,
            later => later,
        }
    }
    fn implements(it: Fault) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod http_proxy {
    use super::*;

    fn start(
        plane: &ControlPlane,
    ) -> impl Future<Output = watchkeep_testkit::Result<HttpProxy>> + Send {
        HttpProxy::start(plane)
    }
    fn start_http1(
        plane: &ControlPlane,
    ) -> impl Future<Output = watchkeep_testkit::Result<HttpProxy>> + Send {
        HttpProxy::start_http1(plane)
    }
    fn addr(it: &HttpProxy) -> SocketAddr {
        HttpProxy::addr(it)
    }
    fn add(it: &HttpProxy, requests: Match, fault: Fault) -> Rule {
        HttpProxy::add(it, requests, fault)
    }
    fn heal(it: &HttpProxy) {
        HttpProxy::heal(it)
    }
    fn inject(
        it: &HttpProxy,
        watches: Match,
        line: impl AsRef<[u8]>,
    ) -> impl Future<Output = usize> {
        HttpProxy::inject(it, watches, line)
    }
    fn inject_is_send(
        it: &HttpProxy,
        watches: Match,
        line: impl Send + Sync + AsRef<[u8]>,
    ) -> impl Future<Output = usize> + Send {
        HttpProxy::inject(it, watches, line)
    }
    fn end_watches(it: &HttpProxy, watches: Match) -> usize {
        HttpProxy::end_watches(it, watches)
    }
    fn open_watches(it: &HttpProxy, watches: Match) -> usize {
        HttpProxy::open_watches(it, watches)
    }
    fn seen(it: &HttpProxy, requests: Match) -> Vec<Seen> {
        HttpProxy::seen(it, requests)
    }
    fn clear_seen(it: &HttpProxy) {
        HttpProxy::clear_seen(it)
    }
    fn implements(it: HttpProxy) -> impl Debug + Send + Sync + Unpin {
        it
    }
    fn implements_2<'any>(it: SocketAddr) -> impl From<&'any HttpProxy> {
        it
    }
}

mod identity {
    use super::*;

    fn access(it: &Identity) -> Access {
        Identity::access(it)
    }
    fn access_by_token_file(it: &Identity) -> Access {
        Identity::access_by_token_file(it)
    }
    fn via(it: &Identity, proxy: impl Into<SocketAddr>) -> Access {
        Identity::via(it, proxy)
    }
    fn client(it: &Identity) -> watchkeep_testkit::Result<Client> {
        Identity::client(it)
    }
    fn config(it: &Identity) -> Config {
        Identity::config(it)
    }
    fn token(it: &Identity) -> String {
        Identity::token(it)
    }
    fn set_rules(
        it: &Identity,
        scope: impl Into<Scope>,
        rules: impl IntoIterator<Item = PolicyRule>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> {
        Identity::set_rules(it, scope, rules)
    }
    fn set_rules_is_send(
        it: &Identity,
        scope: impl Send + Sync + Into<Scope>,
        rules: impl Send + Sync + IntoIterator<IntoIter: Send, Item = PolicyRule>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        Identity::set_rules(it, scope, rules)
    }
    fn grant(
        it: &Identity,
        scope: impl Into<Scope>,
        rules: impl IntoIterator<Item = PolicyRule>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> {
        Identity::grant(it, scope, rules)
    }
    fn grant_is_send(
        it: &Identity,
        scope: impl Send + Sync + Into<Scope>,
        rules: impl Send + Sync + IntoIterator<IntoIter: Send, Item = PolicyRule>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        Identity::grant(it, scope, rules)
    }
    fn withdraw(
        it: &Identity,
        scope: impl Into<Scope>,
        rules: impl IntoIterator<Item = PolicyRule>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> {
        Identity::withdraw(it, scope, rules)
    }
    fn withdraw_is_send(
        it: &Identity,
        scope: impl Send + Sync + Into<Scope>,
        rules: impl Send + Sync + IntoIterator<IntoIter: Send, Item = PolicyRule>,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        Identity::withdraw(it, scope, rules)
    }
    fn rotate_token(it: &Identity) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        Identity::rotate_token(it)
    }
    fn revoke_old_tokens(
        it: &Identity,
    ) -> impl Future<Output = watchkeep_testkit::Result<()>> + Send {
        Identity::revoke_old_tokens(it)
    }
    fn requests(
        it: &Identity,
    ) -> impl Future<Output = watchkeep_testkit::Result<Vec<Request>>> + Send {
        Identity::requests(it)
    }
    fn writes(
        it: &Identity,
    ) -> impl Future<Output = watchkeep_testkit::Result<Vec<Request>>> + Send {
        Identity::writes(it)
    }
    fn take_requests(
        it: &Identity,
    ) -> impl Future<Output = watchkeep_testkit::Result<Vec<Request>>> + Send {
        Identity::take_requests(it)
    }
    fn clear_requests(it: &Identity) -> watchkeep_testkit::Result<()> {
        Identity::clear_requests(it)
    }
    fn implements(it: Identity) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod kind {
    use super::*;

    fn stands_for<'a>(it: Kind<'a>) -> (&'a str, &'a str) {
        it
    }
}

mod lease {
    use super::*;

    fn implements(it: Lease) -> impl Debug + Deref<Target = ControlPlane> + Send + Sync + Unpin {
        it
    }
}

mod r#match {
    use super::*;

    fn any() -> Match {
        Match::any()
    }
    fn path(part: impl Into<String>) -> Match {
        Match::path(part)
    }
    fn method(it: Match, method: &str) -> Match {
        Match::method(it, method)
    }
    fn watches(it: Match) -> Match {
        Match::watches(it)
    }
    fn reads(it: Match) -> Match {
        Match::reads(it)
    }
    fn writes(it: Match) -> Match {
        Match::writes(it)
    }
    fn param(it: Match, name: impl Into<String>) -> Match {
        Match::param(it, name)
    }
    fn skip(it: Match, count: usize) -> Match {
        Match::skip(it, count)
    }
    fn times(it: Match, count: usize) -> Match {
        Match::times(it, count)
    }
    fn implements(it: Match) -> impl Clone + Debug + Default + Send + Sync {
        it
    }
    fn implements_2(it: Match) -> impl Unpin {
        it
    }
}

mod metrics {
    use super::*;

    fn scrape(addr: SocketAddr) -> impl Future<Output = watchkeep_testkit::Result<Metrics>> + Send {
        Metrics::scrape(addr)
    }
    fn parse(text: &str) -> watchkeep_testkit::Result<Metrics> {
        Metrics::parse(text)
    }
    fn value(it: &Metrics, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        Metrics::value(it, name, labels)
    }
    fn sum(it: &Metrics, name: &str, labels: &[(&str, &str)]) -> f64 {
        Metrics::sum(it, name, labels)
    }
    fn count(it: &Metrics, name: &str, labels: &[(&str, &str)]) -> usize {
        Metrics::count(it, name, labels)
    }
    fn total_series(it: &Metrics) -> usize {
        Metrics::total_series(it)
    }
    fn text<'it>(it: &'it Metrics) -> &'it str {
        Metrics::text(it)
    }
    fn implements(it: Metrics) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod new_connections {
    use super::*;

    fn variants(it: NewConnections) -> NewConnections {
        match it {
            NewConnections::Work => NewConnections::Work,
            NewConnections::Silent => NewConnections::Silent,
            later => later,
        }
    }
    fn implements(it: NewConnections) -> impl Clone + Copy + Debug + Eq + PartialEq {
        it
    }
    fn implements_2(it: NewConnections) -> impl Send + Sync + Unpin {
        it
    }
}

mod pool {
    use super::*;

    const fn new() -> Pool {
        Pool::new()
    }
    const fn with(builder: fn() -> Builder) -> Pool {
        Pool::with(builder)
    }
    fn lease(it: &'static Pool) -> impl Future<Output = watchkeep_testkit::Result<Lease>> + Send {
        Pool::lease(it)
    }
    fn shared(it: &Pool) -> impl Future<Output = watchkeep_testkit::Result<ControlPlane>> + Send {
        Pool::shared(it)
    }
    fn implements(it: Pool) -> impl Debug + Default + Send + Sync + Unpin {
        it
    }
}

mod process {
    use super::*;

    fn spawn(command: &mut Command) -> watchkeep_testkit::Result<Process> {
        Process::spawn(command)
    }
    fn pid(it: &Process) -> u32 {
        Process::pid(it)
    }
    fn signal(it: &Process, signal: Signal) -> watchkeep_testkit::Result<()> {
        Process::signal(it, signal)
    }
    fn exit_status(it: &Process) -> Option<ExitStatus> {
        Process::exit_status(it)
    }
    fn ensure_running(it: &Process) -> watchkeep_testkit::Result<()> {
        Process::ensure_running(it)
    }
    fn wait(
        it: &Process,
        deadline: Duration,
    ) -> impl Future<Output = watchkeep_testkit::Result<ExitStatus>> + Send {
        Process::wait(it, deadline)
    }
    fn output(it: &Process) -> String {
        Process::output(it)
    }
    fn output_from(it: &Process, offset: u64) -> watchkeep_testkit::Result<Vec<u8>> {
        Process::output_from(it, offset)
    }
    fn implements(it: Process) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod progress {
    use super::*;

    fn variants(it: Progress) -> Progress {
        match it {
            Progress::Waiting => Progress::Waiting,
            Progress::Installing { tool, version, .. } => {
                let _: *const PathBuf = &raw const tool;
                let _: *const String = &raw const version;
                unreachable!()
            }
            Progress::Downloading { bytes, .. } => {
                let _: *const u64 = &raw const bytes;
                unreachable!()
            }
            Progress::Unpacking => Progress::Unpacking,
            later => later,
        }
    }
    fn implements(it: Progress) -> impl Clone + Debug + Display + Eq + PartialEq {
        it
    }
    fn implements_2(it: Progress) -> impl Send + Sync + Unpin {
        it
    }
}

mod reply {
    use super::*;

    fn public_fields(it: Reply) {
        let _: *const u16 = &raw const it.code;
        let _: *const String = &raw const it.body;
    }
    fn implements(it: Reply) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod request {
    use super::*;

    fn public_fields(it: Request) {
        let _: *const String = &raw const it.verb;
        let _: *const String = &raw const it.group;
        let _: *const String = &raw const it.resource;
        let _: *const String = &raw const it.subresource;
        let _: *const String = &raw const it.namespace;
        let _: *const String = &raw const it.name;
        let _: *const Option<u16> = &raw const it.code;
        let _: *const String = &raw const it.user_agent;
        let _: *const Timestamp = &raw const it.received;
        let _: *const String = &raw const it.uri;
    }
    fn is_write(it: &Request) -> bool {
        Request::is_write(it)
    }
    fn implements(it: Request) -> impl Clone + Debug + Eq + PartialEq + Send {
        it
    }
    fn implements_2(it: Request) -> impl Sync + Unpin {
        it
    }
}

mod result {
    use super::*;

    fn default_parameters<T>(
        it: watchkeep_testkit::Result<T>,
    ) -> watchkeep_testkit::Result<T, Error> {
        it
    }
    fn stands_for<T, E>(it: watchkeep_testkit::Result<T, E>) -> std::result::Result<T, E> {
        it
    }
}

mod rule {
    use super::*;

    fn hits(it: &Rule) -> usize {
        Rule::hits(it)
    }
    fn remove(it: &Rule) {
        Rule::remove(it)
    }
    fn implements(it: Rule) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod scope {
    use super::*;

    fn variants(it: Scope) -> Scope {
        match it {
            Scope::Cluster => Scope::Cluster,
            Scope::Namespace(value) => {
                let _: *const String = &raw const value;
                Scope::Namespace(value)
            }
            later => later,
        }
    }
    fn implements(it: Scope) -> impl Clone + Debug + Eq + Ord + PartialEq {
        it
    }
    fn implements_2(it: Scope) -> impl PartialOrd + Send + Sync + Unpin {
        it
    }
    fn implements_3<'any, T: AsRef<str> + ?Sized>(it: Scope) -> impl From<&'any T> {
        it
    }
}

mod seen {
    use super::*;

    fn public_fields(it: Seen) {
        let _: *const String = &raw const it.method;
        let _: *const String = &raw const it.path;
        let _: *const Vec<(String, String)> = &raw const it.query;
        let _: *const HeaderMap = &raw const it.headers;
        let _: *const Bytes = &raw const it.body;
        let _: *const bool = &raw const it.http2;
        let _: *const usize = &raw const it.connection;
        let _: *const Instant = &raw const it.at;
        let _: *const Option<u16> = &raw const it.code;
    }
    fn param<'it>(it: &'it Seen, name: &str) -> Option<&'it str> {
        Seen::param(it, name)
    }
    fn is_watch(it: &Seen) -> bool {
        Seen::is_watch(it)
    }
    fn implements(it: Seen) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod signal {
    use super::*;

    fn variants(it: Signal) -> Signal {
        match it {
            Signal::Term => Signal::Term,
            Signal::Int => Signal::Int,
            Signal::Kill => Signal::Kill,
            Signal::Stop => Signal::Stop,
            Signal::Cont => Signal::Cont,
            later => later,
        }
    }
    fn implements(it: Signal) -> impl Clone + Copy + Debug + Eq + PartialEq {
        it
    }
    fn implements_2(it: Signal) -> impl Send + Sync + Unpin {
        it
    }
}

mod sweep_run {
    use super::*;

    fn proxy(
        it: &SweepRun,
        plane: &ControlPlane,
    ) -> impl Future<Output = watchkeep_testkit::Result<SocketAddr>> + Send {
        SweepRun::proxy(it, plane)
    }
    fn drive<C>(
        it: &SweepRun,
        start: impl FnMut() -> Check<C>,
        script: impl Future<Output = Check>,
    ) -> impl Future<Output = Check<C>> {
        SweepRun::drive::<C>(it, start, script)
    }
    fn drive_is_send<C>(
        it: &SweepRun,
        start: impl Send + Sync + FnMut() -> Check<C>,
        script: impl Send + Sync + Future<Output = Check>,
    ) -> impl Future<Output = Check<C>> + Send
    where
        C: Send + Sync,
    {
        SweepRun::drive::<C>(it, start, script)
    }
    fn implements(it: SweepRun) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod tcp_proxy {
    use super::*;

    fn start(
        upstream: impl Into<SocketAddr>,
    ) -> impl Future<Output = watchkeep_testkit::Result<TcpProxy>> {
        TcpProxy::start(upstream)
    }
    fn start_is_send(
        upstream: impl Send + Sync + Into<SocketAddr>,
    ) -> impl Future<Output = watchkeep_testkit::Result<TcpProxy>> + Send {
        TcpProxy::start(upstream)
    }
    fn addr(it: &TcpProxy) -> SocketAddr {
        TcpProxy::addr(it)
    }
    fn cut(it: &TcpProxy) {
        TcpProxy::cut(it)
    }
    fn refuse(it: &TcpProxy) {
        TcpProxy::refuse(it)
    }
    fn disconnect(it: &TcpProxy) {
        TcpProxy::disconnect(it)
    }
    fn silence(it: &TcpProxy, new: NewConnections) {
        TcpProxy::silence(it, new)
    }
    fn silence_after(it: &TcpProxy, bytes: usize, new: NewConnections) {
        TcpProxy::silence_after(it, bytes, new)
    }
    fn delay(it: &TcpProxy, delay: Duration) {
        TcpProxy::delay(it, delay)
    }
    fn heal(it: &TcpProxy) {
        TcpProxy::heal(it)
    }
    fn has_gone_silent(it: &TcpProxy) -> bool {
        TcpProxy::has_gone_silent(it)
    }
    fn open_connections(it: &TcpProxy) -> usize {
        TcpProxy::open_connections(it)
    }
    fn total_connections(it: &TcpProxy) -> usize {
        TcpProxy::total_connections(it)
    }
    fn implements(it: TcpProxy) -> impl Debug + Send + Sync + Unpin {
        it
    }
    fn implements_2<'any>(it: SocketAddr) -> impl From<&'any TcpProxy> {
        it
    }
}
