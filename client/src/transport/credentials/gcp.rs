//! The `gcp` auth-provider's `cmd-path`. kube runs it with no deadline, and panics on some output.

use std::{collections::HashMap, process::Stdio};

use jiff::Timestamp;
use serde_json::Value;
use tokio::process::Command;

use super::{Credentials, Issued, MARGIN, plugin};
use crate::config::field;

/// An error is the rest of a sentence about the command.
pub(super) async fn fetch(
    program: &str,
    settings: &HashMap<String, String>,
    after_refusal: bool,
) -> Result<Issued, String> {
    let saved_expiry = settings.get("expiry").and_then(|expiry| expiry.parse().ok());
    if let Some(token) = settings.get("access-token")
        && saved_expiry.is_some_and(|expiry| Timestamp::now() + MARGIN < expiry)
        && !after_refusal
    {
        return issued(token, saved_expiry);
    }

    let words = |key| settings.get(key).into_iter().flat_map(|list| list.split_whitespace());
    let mut command = Command::new(program);
    command.args(words("cmd-args")).stdin(Stdio::null()).stderr(Stdio::null());
    for name in words("cmd-drop-env") {
        command.env_remove(name);
    }
    let output = plugin::output(command, plugin::DEADLINE, None).await?;

    let Some(token_key) = settings.get("token-key") else { return issued(&output, None) };
    let output: Value = serde_json::from_str(&output).map_err(|_| "did not print JSON")?;
    let expiry = settings.get("expiry-key").map(|key| {
        find(&output, key).and_then(|time| time.parse().ok()).ok_or("printed no time at expiry-key")
    });
    issued(find(&output, token_key).ok_or("printed nothing at token-key")?, expiry.transpose()?)
}

/// The text at a path such as `{.credential.access_token}`.
fn find<'a>(output: &'a Value, path: &str) -> Option<&'a str> {
    let steps = path.split(['{', '}', '$', '.', '[', ']', '\'', '"']).filter(|s| !s.is_empty());
    output.pointer(&String::from_iter(steps.flat_map(|step| ["/", step])))?.as_str()
}

fn issued(token: &str, expiry: Option<Timestamp>) -> Result<Issued, String> {
    let authorization = Some(field::bearer(token, "gave a token that")?);
    Ok(Issued::until(Credentials { authorization, identity: None }, expiry))
}
