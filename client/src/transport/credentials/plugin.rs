//! A kubeconfig's `exec` credential plugin. kube would run it with no deadline, and quote its output in errors.

use std::{
    io::{IsTerminal, stdin},
    process::Stdio,
    time::Duration,
};

use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command};

use super::issued::{Credentials, Issued};
use crate::{config::field, text, transport::tls::Identity};

const DEADLINE: Duration = Duration::from_secs(60);
/// Time for a person to log in.
const INTERACTIVE_DEADLINE: Duration = Duration::from_secs(600);
const LARGEST_OUTPUT: u64 = 1 << 20;

pub(super) struct Plugin {
    command: String,
    exec: ExecConfig,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl Plugin {
    pub fn new(exec: &ExecConfig) -> Result<Self, String> {
        let command = field::given(exec.command.as_deref()).ok_or("exec has no command")?;
        if exec.provide_cluster_info && exec.cluster.is_none() {
            return Err("exec has provideClusterInfo, but no cluster to provide".into());
        }
        Ok(Self { command: command.into(), exec: exec.clone() })
    }

    pub async fn run(&self) -> Result<Issued, String> {
        let may_prompt = self.exec.interactive_mode != Some(ExecInteractiveMode::Never);
        let interactive = may_prompt && stdin().is_terminal();
        let mut command = self.command(interactive);
        command.stdin(if interactive { Stdio::inherit() } else { Stdio::null() });
        command.stderr(if may_prompt { Stdio::inherit() } else { Stdio::null() });
        let deadline = if interactive { INTERACTIVE_DEADLINE } else { DEADLINE };
        let output = output(command, deadline, self.exec.install_hint.as_deref()).await;
        (output.and_then(|output| issued(&output)))
            .map_err(|problem| format!("the credential plugin {:?} {problem}", self.command))
    }

    fn command(&self, interactive: bool) -> Command {
        let exec = &self.exec;
        let mut spec = json!({"interactive": interactive});
        if exec.provide_cluster_info {
            spec["cluster"] = json!(exec.cluster);
        }
        let info = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});
        let variables = exec.env.iter().flatten();
        let mut command = Command::new(&self.command);
        command
            .args(exec.args.iter().flatten())
            .envs(variables.filter_map(|entry| Some((entry.get("name")?, entry.get("value")?))))
            .env("KUBERNETES_EXEC_INFO", info.to_string());
        for name in exec.drop_env.iter().flatten() {
            command.env_remove(name);
        }
        command
    }
}

/// What `command` prints. An error is the rest of a sentence about the command.
async fn output(
    mut command: Command,
    deadline: Duration,
    install_hint: Option<&str>,
) -> Result<String, String> {
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().map_err(|error| {
        let hint = install_hint.map(|hint| format!("; its installHint is {:?}", hint.trim()));
        format!("cannot be started: {error}{}", hint.unwrap_or_default())
    })?;
    let finish = async {
        let (mut bytes, lost) = (Vec::new(), |error| format!("cannot be followed: {error}"));
        if let Some(stdout) = child.stdout.take() {
            stdout.take(LARGEST_OUTPUT + 1).read_to_end(&mut bytes).await.map_err(lost)?;
        }
        if bytes.len() as u64 > LARGEST_OUTPUT {
            return Err("printed more than 1 MiB".to_owned());
        }
        match child.wait().await.map_err(lost)? {
            status if status.success() => {
                Ok(text::decode(&bytes).ok_or("did not print UTF-8 text")?.into_owned())
            }
            status => Err(format!("failed ({status})")),
        }
    };
    let outcome = tokio::time::timeout(deadline, finish).await;
    outcome.map_err(|_| format!("was stopped, as it had not finished after {deadline:?}"))?
}

fn issued(output: &str) -> Result<Issued, String> {
    let ExecCredential { status } = serde_saphyr::from_str(output)
        .map_err(|_| "did not print an ExecCredential with a well-formed status")?;
    let token = field::given(status.token.as_deref());
    let authorization =
        token.map(|token| field::bearer(token, "printed a token that")).transpose()?;
    let pair = [&status.client_certificate_data, &status.client_key_data];
    let identity = match pair.map(|pem| field::given(pem.as_deref())) {
        [Some(certificate), Some(key)] => Some(
            Identity::from_pem(certificate, key)
                .map_err(|problem| format!("printed unusable credentials: {problem}"))?,
        ),
        _ if authorization.is_some() => None,
        _ => return Err("printed neither a token nor a client certificate with its key".into()),
    };
    Ok(Issued::until(Credentials { authorization, identity }, status.expiration_timestamp))
}
