mod stderr;

use std::io::IsTerminal;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

pub(crate) use self::stderr::{dropped_lines, flush};
use super::flags::defaults;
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
    pub fn init(&self) -> Result<(), SetupError> {
        let invalid = |flag, problem: String| SetupError::Setting { flag, problem };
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
        let builder =
            tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| stderr::Writer);
        match self.log_format {
            LogFormat::Text => builder.with_ansi(colour).with_target(false).try_init(),
            LogFormat::Json => builder.json().flatten_event(true).with_span_list(false).try_init(),
        }
        .map_err(|error| invalid("--log-format", error.to_string()))?;
        stderr::start().map_err(|error| invalid("standard error", error.to_string()))
    }
}
