//! What people do to a child: with `kubectl`, and with a backup.

use std::{path::PathBuf, process::Stdio};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};
use watchkeep_testkit::{Check, ControlPlane, Kind, ensure, eventually};

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub enum Edit {
    Command(Vec<String>),
    MergePatch(Value),
}

pub struct People<'a> {
    pub plane: &'a ControlPlane,
    pub namespace: &'a str,
    pub kubeconfig: PathBuf,
    pub cache: &'a std::path::Path,
}

impl People<'_> {
    /// Whether it succeeded.
    pub async fn kubectl(&self, arguments: &[&str], input: &Value) -> Check<bool> {
        let mut command = Command::new(self.plane.binaries().path("kubectl")?);
        command.arg("--kubeconfig").arg(&self.kubeconfig).arg("--cache-dir").arg(self.cache);
        command.args(["--namespace", self.namespace]).args(arguments);
        let mut kubectl = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(mut stdin) = kubectl.stdin.take().filter(|_| !input.is_null()) {
            stdin.write_all(input.to_string().as_bytes()).await?;
        }
        Ok(kubectl.wait().await?.success())
    }

    pub async fn edit(&self, kind: Kind<'_>, edit: &Edit) -> Check<bool> {
        let words = match edit {
            Edit::Command(words) => words.clone(),
            Edit::MergePatch(patch) => {
                vec!["patch".into(), "--type=merge".into(), format!("--patch={patch}")]
            }
        };
        let (object, mut words) =
            (format!("{}/web", kind.1), Vec::from_iter(words.iter().map(String::as_str)));
        words.insert(if ["set", "rollout"].contains(&words[0]) { 2 } else { 1 }, &object);
        self.kubectl(&words, &Value::Null).await
    }

    /// As Velero does: new UIDs, no owner references, and none of what the server has allocated.
    pub async fn back_up_and_restore(
        &self,
        objects: &[(Kind<'_>, &str)],
        keeps_managers: bool,
    ) -> Check {
        let mut backups = Vec::new();
        for (kind, name) in objects {
            backups.push(
                self.plane
                    .get(*kind, &format!("{}/{name}", self.namespace))
                    .await?
                    .ok_or("it is absent")?,
            );
        }
        for (kind, name) in objects.iter().rev() {
            let key = format!("{}/{name}", self.namespace);
            self.kubectl(&["delete", kind.1, name, "--wait=false"], &Value::Null).await?;
            eventually("it is gone", async || {
                ensure!(self.plane.get(*kind, &key).await?.is_none());
                Ok(())
            })
            .await;
        }
        for ((kind, name), mut backup) in objects.iter().zip(backups) {
            let managers =
                json!({"metadata": {"managedFields": backup["metadata"]["managedFields"]}});
            let mut keep = |pointer: &str, is_kept: fn(&str) -> bool| {
                backup
                    .pointer_mut(pointer)
                    .and_then(Value::as_object_mut)
                    .map(|fields| fields.retain(|name, _| is_kept(name)))
            };
            keep("", |name| name != "status");
            keep("/metadata", |name| {
                ["name", "namespace", "labels", "annotations", "finalizers"].contains(&name)
            });
            keep("/spec", |name| !name.starts_with("clusterIP") && name != "healthCheckNodePort");
            if kind.1 == "Job" {
                keep("/spec", |name| name != "selector");
                keep("/spec/template/metadata/labels", |name| !name.ends_with("controller-uid"));
            }
            for port in backup
                .pointer_mut("/spec/ports")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                port["nodePort"] = Value::Null;
            }
            self.plane.create(&backup).await?;
            if keeps_managers {
                self.plane.patch(*kind, &format!("{}/{name}", self.namespace), &managers).await?;
            }
        }
        Ok(())
    }
}
