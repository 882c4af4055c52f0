mod stderr;

use std::io::IsTerminal;

use clap::{Args, ValueEnum};
use tracing::{Dispatch, level_filters::LevelFilter};
use tracing_subscriber::{EnvFilter, filter::filter_fn, fmt::MakeWriter, prelude::*};

pub(crate) use self::stderr::{DROPPED_LINES, FlushOnDrop};
use super::values::defaults;
use crate::SetupError;

/// The standard logging flags. Leave them out to use a `tracing` subscriber of your own.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct Logging {
    /// How log lines are written to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", help_heading = "Logging")]
    pub log_format: LogFormat,
    /// error, warn, info, debug or trace. Default: what RUST_LOG says, else info
    #[arg(long, value_name = "LEVEL", help_heading = "Logging")]
    pub log_level: Option<LevelFilter>,
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum LogFormat {
    /// For people
    Text,
    /// One JSON object on each line
    Json,
}

impl Default for Logging {
    fn default() -> Self {
        defaults()
    }
}

impl Logging {
    /// Installs the process's `tracing` subscriber. Fails if `RUST_LOG` is malformed or there is one already.
    ///
    /// Logging does not block if standard error is closed or nobody reads it. Past a backlog of 1 MiB, lines are
    /// dropped and counted in `watchkeep_log_lines_dropped_total`.
    ///
    /// The backlog gets a second to be written when a manager stops, and when the calling thread ends. So call this
    /// from `main`.
    pub fn init(&self) -> Result<(), SetupError> {
        let (writer, thread) =
            stderr::open().map_err(|error| invalid("standard error", error.to_string()))?;
        let installed = self.subscriber(move || writer.clone())?.try_init();
        installed.map_err(|error| invalid("--log-format", error.to_string()))?;
        stderr::keep_until_exit(thread);
        Ok(())
    }

    fn subscriber(
        &self,
        writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
    ) -> Result<Dispatch, SetupError> {
        let filter = match self.log_level {
            // The HTTP libraries' debug output would drown everything else. RUST_LOG can still enable it.
            Some(level) => {
                let libraries = ["h2", "hyper", "kube", "rustls", "tower"];
                let quiet =
                    libraries.map(|name| format!("{name}={}", level.min(LevelFilter::INFO)));
                EnvFilter::new(format!("{level},{}", quiet.join(",")))
            }
            None => {
                (EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env())
                    .map_err(|error| invalid("RUST_LOG", error.to_string()))?
            }
        };
        let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let builder = tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer);
        // This module of kube's logs the bodies that it cannot decode, Secrets included. Its caller gets the error.
        let no_bodies = filter_fn(|line| line.target() != "kube_client::client");
        Ok(match self.log_format {
            LogFormat::Text => {
                builder.with_ansi(colour).with_target(false).finish().with(no_bodies).into()
            }
            LogFormat::Json => builder
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .finish()
                .with(no_bodies)
                .into(),
        })
    }
}

fn invalid(flag: &'static str, problem: String) -> SetupError {
    SetupError::Setting { flag, problem }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_that_kubes_client_cannot_decode_is_not_logged() {
        let serve =
            async |_: http::Request<_>| http::Response::builder().body(r#""hunter2""#.to_owned());
        let client = kube::Client::new(tower::service_fn(serve), "");
        for log_format in [LogFormat::Text, LogFormat::Json] {
            let log = tempfile::NamedTempFile::new().unwrap();
            let logging = Logging { log_format, log_level: Some(LevelFilter::TRACE) };
            let _guard = logging.subscriber(log.reopen().unwrap()).unwrap().set_default();
            let request = http::Request::get("/").body(Vec::new()).unwrap();
            client.request::<u8>(request).await.unwrap_err();
            tracing::warn!("other lines stay");
            let log = std::fs::read_to_string(log).unwrap();
            assert!(log.contains("other lines stay") && !log.contains("hunter2"), "{log}");
        }
    }
}
