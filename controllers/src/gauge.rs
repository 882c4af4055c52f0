//! Gauges of a controller's outcome. They are worked out at each scrape, so none can go stale.

use std::sync::Arc;

use watchkeep::{
    Manager,
    prometheus::{
        GaugeVec, Opts, Registry,
        core::{Collector, Desc},
        proto::MetricFamily,
    },
};

/// A gauge's name, help and label names.
pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: &'static [&'static str],
}

impl Gauge {
    /// Exports it for as long as `manager` runs. At each scrape `fill` is given a family without series.
    pub fn export(
        &'static self,
        manager: &mut Manager,
        fill: impl Fn(&GaugeVec) + Send + Sync + 'static,
    ) {
        let scraped = Scraped { gauge: self, described: self.family(), fill: Arc::new(fill) };
        let registry = manager.registry().clone();
        if let Err(error) = registry.register(Box::new(scraped.clone())) {
            return tracing::error!(metric = self.name, %error, "cannot export a metric");
        }
        // `fill` holds informers, which must stop with the manager even if the registry lives on.
        let exported = Exported { registry, scraped };
        manager.add_task(async move {
            let _exported = exported;
            std::future::pending().await
        });
    }

    fn family(&self) -> GaugeVec {
        GaugeVec::new(Opts::new(self.name, self.help), self.labels).expect("the names are valid")
    }
}

#[derive(Clone)]
struct Scraped {
    gauge: &'static Gauge,
    described: GaugeVec,
    fill: Arc<dyn Fn(&GaugeVec) + Send + Sync>,
}

impl Collector for Scraped {
    fn desc(&self) -> Vec<&Desc> {
        self.described.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let family = self.gauge.family();
        (self.fill)(&family);
        family.collect()
    }
}

struct Exported {
    registry: Registry,
    scraped: Scraped,
}

impl Drop for Exported {
    fn drop(&mut self) {
        // It fails only if the program has unregistered the gauge itself.
        let _ = self.registry.unregister(Box::new(self.scraped.clone()));
    }
}
