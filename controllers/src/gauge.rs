//! Gauges of a controller's outcome. They are worked out at each scrape, so none can go stale.

use std::sync::{Arc, Weak};

use watchkeep::{
    Manager,
    prometheus::{
        GaugeVec, Opts,
        core::{Collector, Desc},
        proto::MetricFamily,
    },
};

use crate::setting::BadSetting;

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
    ) -> Result<(), BadSetting> {
        let fill: Arc<Fill> = Arc::new(fill);
        let scraped =
            Scraped { gauge: self, described: self.family(), fill: Arc::downgrade(&fill) };
        // `fill` holds informers, which must stop with the manager even if the registry lives on.
        manager.add_task(async move {
            let _fill = fill;
            std::future::pending().await
        });
        let registered = manager.registry().register(Box::new(scraped));
        registered.map_err(|error| BadSetting::new(self.name, error))
    }

    fn family(&self) -> GaugeVec {
        GaugeVec::new(Opts::new(self.name, self.help), self.labels).expect("the names are valid")
    }
}

type Fill = dyn Fn(&GaugeVec) + Send + Sync;

struct Scraped {
    gauge: &'static Gauge,
    described: GaugeVec,
    fill: Weak<Fill>,
}

impl Collector for Scraped {
    fn desc(&self) -> Vec<&Desc> {
        self.described.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let Some(fill) = self.fill.upgrade() else { return Vec::new() };
        let family = self.gauge.family();
        fill(&family);
        family.collect()
    }
}
