//! An outbox's Prometheus metrics, shared by its relays and consumers. No label grows with the events.

use std::collections::HashMap;

use prometheus::core::Collector;
use prometheus::{GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder};

const LATENCY_BUCKETS: [f64; 14] =
    [0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0, 3600.0];

pub struct Metrics {
    registry: Registry,
    table: String,
    published: IntCounterVec,
    failed: IntCounterVec,
    latency: HistogramVec,
    messages: IntCounterVec,
}

/// Where one relay or consumer counts.
pub struct Counters {
    pub succeeded: IntCounter,
    pub failed: IntCounter,
    pub duplicates: Option<IntCounter>,
    pub latency: Option<Histogram>,
}

/// A gauge as it is at a scrape: its name, help, labels and value.
pub type Reading = (&'static str, &'static str, Vec<(&'static str, String)>, f64);

impl Metrics {
    pub fn new(table: String) -> Self {
        let registry = Registry::new();
        let opts = |name, help| Opts::new(name, help).const_label("table", &table);
        let counter = |name, help, labels| register(&registry, IntCounterVec::new(opts(name, help), labels));
        let latency =
            opts("outbox_latency_seconds", "From an event's transaction, or its due time, to the broker's confirm.");
        Self {
            published: counter("outbox_published_total", "Events that the broker has confirmed.", &[]),
            failed: counter("outbox_failed_total", "Attempts at an event that failed. Outages do not count.", &[]),
            messages: counter(
                "outbox_consumer_messages_total",
                "Runs of a consumer: handled, failed, or dropped as a duplicate.",
                &["queue", "outcome"],
            ),
            latency: register(
                &registry,
                HistogramVec::new(prometheus::HistogramOpts::from(latency).buckets(LATENCY_BUCKETS.into()), &[]),
            ),
            registry,
            table,
        }
    }

    pub fn for_relay(&self) -> Counters {
        const NO_LABELS: &[&str] = &[];
        Counters {
            succeeded: self.published.with_label_values(NO_LABELS),
            failed: self.failed.with_label_values(NO_LABELS),
            duplicates: None,
            latency: Some(self.latency.with_label_values(NO_LABELS)),
        }
    }

    pub fn for_consumer(&self, queue: &str) -> Counters {
        let outcome = |outcome| self.messages.with_label_values(&[queue, outcome]);
        Counters {
            succeeded: outcome("handled"),
            failed: outcome("failed"),
            duplicates: Some(outcome("duplicate")),
            latency: None,
        }
    }

    /// Of two readings with the same name and labels, the later counts.
    pub fn render(&self, readings: Vec<Reading>) -> String {
        let (scrape, mut gauges) = (Registry::new(), HashMap::new());
        for (name, help, labels, value) in readings {
            let (names, values): (Vec<_>, Vec<_>) = labels.into_iter().unzip();
            let new =
                || register(&scrape, GaugeVec::new(Opts::new(name, help).const_label("table", &self.table), &names));
            gauges.entry(name).or_insert_with(new).with_label_values(&values).set(value);
        }
        TextEncoder::new()
            .encode_to_string(&[scrape.gather(), self.registry.gather()].concat())
            .expect("every family has a name and a sample")
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let registered = collector.and_then(|collector| registry.register(Box::new(collector.clone())).map(|()| collector));
    registered.expect("metric names are valid and distinct")
}
