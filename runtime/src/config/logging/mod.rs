mod stderr;

use std::{io::IsTerminal, sync::OnceLock};

use clap::{Args, ValueEnum};
use tracing::{Dispatch, Level, Metadata, level_filters::LevelFilter, subscriber::Interest};
use tracing_subscriber::{
    EnvFilter, Layer, Registry,
    filter::{FilterExt, dynamic_filter_fn, filter_fn},
    fmt::MakeWriter,
    layer::Identity,
    prelude::*,
    reload,
};

pub(crate) use self::stderr::{DROPPED_LINES, FlushOnDrop};
use super::values::defaults;
use crate::SetupError;

/// Their debug output would drown everything else. RUST_LOG can still enable it.
const HTTP_LIBRARIES: [&str; 5] = ["h2", "hyper", "kube", "rustls", "tower"];

type LevelHandle = reload::Handle<EnvFilter, Registry>;

static LEVEL: OnceLock<LevelHandle> = OnceLock::new();

tokio::task_local! {
    static IS_DEBUGGED: bool;
}

/// Runs `task`, and if `is_debugged`, logs its debug lines whatever the level is.
pub(crate) fn debugged<F: Future>(is_debugged: bool, task: F) -> impl Future<Output = F::Output> {
    IS_DEBUGGED.scope(is_debugged, task)
}

/// Replaces the level that the process started with.
pub(crate) fn set_level(level: LevelFilter) -> Result<(), &'static str> {
    let changed = LEVEL.get().and_then(|handle| handle.reload(filter_at(level)).ok());
    changed.ok_or("this program has a `tracing` subscriber of its own")
}

fn filter_at(level: LevelFilter) -> EnvFilter {
    let quiet = HTTP_LIBRARIES.map(|name| format!("{name}={}", level.min(LevelFilter::INFO)));
    EnvFilter::new(format!("{level},{}", quiet.join(",")))
}

fn may_be_debugged(line: &Metadata) -> bool {
    *line.level() <= Level::DEBUG
        && !HTTP_LIBRARIES.iter().any(|name| line.target().starts_with(name))
}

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
        self.init_with(Identity::new().with_filter(LevelFilter::OFF))
    }

    /// As [`init`](Self::init), with a layer of your own beside the log, such as OpenTelemetry's.
    ///
    /// The log level does not apply to the layer, so give it a filter of its own.
    pub fn init_with(&self, layer: impl Layer<Registry> + Send + Sync) -> Result<(), SetupError> {
        let (writer, thread) =
            stderr::open().map_err(|error| invalid("standard error", error.to_string()))?;
        let (subscriber, level) = self.subscriber(move || writer.clone(), layer)?;
        subscriber.try_init().map_err(|error| invalid("--log-format", error.to_string()))?;
        LEVEL.get_or_init(|| level);
        stderr::keep_until_exit(thread);
        Ok(())
    }

    fn subscriber(
        &self,
        writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
        layer: impl Layer<Registry> + Send + Sync,
    ) -> Result<(Dispatch, LevelHandle), SetupError> {
        let filter = match self.log_level {
            Some(level) => filter_at(level),
            None => {
                (EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env())
                    .map_err(|error| invalid("RUST_LOG", error.to_string()))?
            }
        };
        let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let lines = tracing_subscriber::fmt::layer().with_writer(writer);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(colour).with_target(false).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        let debugged =
            dynamic_filter_fn(|line, _| IS_DEBUGGED.try_get() == Ok(true) && may_be_debugged(line))
                .with_max_level_hint(Level::DEBUG)
                .with_callsite_filter(|line| match may_be_debugged(line) {
                    true => Interest::sometimes(),
                    false => Interest::never(),
                });
        let (filter, level) = reload::Layer::new(filter);
        let layers = vec![lines.with_filter(filter.or(debugged)).boxed(), layer.boxed()];
        // This module of kube's logs the bodies that it cannot decode, Secrets included. Its caller gets the error.
        let no_bodies = filter_fn(|line| line.target() != "kube_client::client");
        Ok((tracing_subscriber::registry().with(layers).with(no_bodies).into(), level))
    }
}

fn invalid(flag: &'static str, problem: String) -> SetupError {
    SetupError::Setting { flag, problem }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn debug_lines_are_logged_for_a_debugged_task_or_once_the_level_has_changed() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let logging = Logging { log_format: LogFormat::Text, log_level: Some(LevelFilter::WARN) };
        let (subscriber, level) =
            logging.subscriber(log.reopen().unwrap(), Identity::new()).unwrap();
        let _guard = subscriber.set_default();
        let line = async |word| tracing::debug!(word);
        debugged(false, line("first")).await;
        debugged(true, line("second")).await;
        level.reload(filter_at(LevelFilter::DEBUG)).unwrap();
        line("third").await;
        let log = std::fs::read_to_string(log).unwrap();
        assert_eq!(
            ["first", "second", "third"].map(|word| log.contains(word)),
            [false, true, true]
        );
    }

    #[tokio::test]
    async fn a_body_that_kubes_client_cannot_decode_is_not_logged() {
        let serve =
            async |_: http::Request<_>| http::Response::builder().body(r#""hunter2""#.to_owned());
        let client = kube::Client::new(tower::service_fn(serve), "");
        for log_format in [LogFormat::Text, LogFormat::Json] {
            let log = tempfile::NamedTempFile::new().unwrap();
            let logging = Logging { log_format, log_level: Some(LevelFilter::TRACE) };
            let _guard =
                logging.subscriber(log.reopen().unwrap(), Identity::new()).unwrap().0.set_default();
            let request = http::Request::get("/").body(Vec::new()).unwrap();
            client.request::<u8>(request).await.unwrap_err();
            tracing::warn!("other lines stay");
            let log = std::fs::read_to_string(log).unwrap();
            assert!(log.contains("other lines stay") && !log.contains("hunter2"), "{log}");
        }
    }
}
