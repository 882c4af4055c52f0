//! What a manager does in place of running, under `manifests`, `plan` and `detach-crds`.

use std::{
    io::{ErrorKind, Write},
    path::Path,
};

use watchkeep_client::{Client, Key, Limits};

use super::Manager;
use crate::{
    Error, RunError, SetupError,
    config::{Install, Installed, Output, Part, Wired},
    crd::detach,
    kubeconfig,
    manifests::chart::{self, Chart, WATCHED},
};

impl Manager {
    pub(super) async fn run_subcommand(self, subcommand: Wired) -> Result<(), RunError> {
        match subcommand {
            Wired::Manifests(install) => match &install.helm {
                Some(folder) => self.write_chart(folder, &install),
                None => print(&self.render(&install)?),
            },
            Wired::Plan { installed, deployment, output } => {
                let plan = self.plan_for(&installed.namespace, deployment.as_deref()).await?;
                print(&match output {
                    Output::Text => plan.to_string(),
                    Output::Json => format!("{:#}\n", serde_json::json!(plan)),
                })?;
                match plan.exit_code() {
                    0 => Ok(()),
                    code => std::process::exit(code.into()),
                }
            }
            Wired::DetachCrds(installed) => self.detach_crds(&installed).await,
        }
    }

    fn write_chart(&self, folder: &Path, install: &Install) -> Result<(), RunError> {
        let names = chart::names(self.program());
        self.check_statuses()?;
        names.check()?;
        if !self.pod_settings.namespaces.is_empty() {
            let problem = "a chart takes it as the value `namespaces`".into();
            return Err(SetupError::Setting { flag: "--namespace", problem }.into());
        }
        let confined = self.roles_of(&names, &[WATCHED.into()])?.into_iter();
        let (watched, others): (Vec<_>, Vec<_>) =
            confined.partition(|role| role.namespace.as_deref() == Some(WATCHED));
        // A watched namespace may have one of the other Roles too.
        let name = format!("{}-watched.{}", names.name, names.namespace);
        let account = Key::new(&names.namespace, &names.name);
        let watched_roles = watched.iter().flat_map(|role| role.manifests(&name, Some(&account)));
        let part = |part| self.part(part, &names, install);
        let chart = Chart {
            crds: part(Part::Crds)?,
            roles: part(Part::Roles)?,
            confined_roles: self.role_manifests(&names, &others),
            watched_roles: watched_roles.collect(),
            workload: part(Part::Workload)?,
            webhooks: part(Part::Webhooks)?,
            service_monitor: part(Part::ServiceMonitor)?,
            alerts: part(Part::Alerts)?,
            dashboard: part(Part::Dashboard)?,
            has_conversion: self.has_conversion(&names)?,
        };
        let version = self.pod_settings.invocation.version.as_deref();
        chart.write(folder, self.program(), version, install).map_err(|error| {
            SetupError::Setting { flag: "--helm", problem: format!("{folder:?}: {error}") }.into()
        })
    }

    async fn detach_crds(self, installed: &Installed) -> Result<(), RunError> {
        let Installed { namespace, kubeconfig, context, .. } = installed;
        let config = kubeconfig::load(kubeconfig.as_deref(), context.as_deref()).await;
        let builder = Client::builder(Limits::default()).user_agent(self.program());
        let client = config.and_then(|config| builder.connect(config)).map_err(SetupError::from)?;
        for crd in self.own_crds().iter().filter(|crd| crd.has_conversion()) {
            let outcome = detach::detach(&client, crd.name(), self.program(), namespace).await;
            let about = |error: Error| error.context(format!("cannot detach {}", crd.name()));
            let outcome = outcome.map_err(|error| RunError::Subcommand(about(error).into_std()))?;
            print(&format!("{} {outcome}\n", crd.name()))?;
        }
        Ok(())
    }
}

fn print(text: &str) -> Result<(), RunError> {
    let mut out = std::io::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        // A reader that stops early, as `head` does, is no failure.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(RunError::Print(error)),
        _ => Ok(()),
    }
}
