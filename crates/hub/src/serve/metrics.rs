//! Counts what the server does, for Prometheus. No metric is labelled with a model or a token.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub(super) struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
    pub open_requests: Gauge,
    pub sent_bytes: Counter,
    pub hashed_bytes: Counter,
    pub uploads: Counter,
    pub uploaded_bytes: Counter,
    pub fetches: Counter,
    pub fetched_bytes: Counter,
    pub stored_bytes: Counter,
    pub failures: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        fn new<M: Metric + Clone + Default>(all: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            all.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("shardstore");
        let seconds: Family<Labels, Histogram> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 11)));
        registry.register("request_seconds", "Time until an answer's last byte", seconds.clone());
        let all = &mut registry;
        Self {
            seconds,
            requests: new(all, "requests", "Requests that have ended"),
            open_requests: new(all, "open_requests", "Requests that are under way"),
            sent_bytes: new(all, "sent_bytes", "Bytes of answers"),
            hashed_bytes: new(all, "hashed_bytes", "Bytes read to learn the hashes of files"),
            uploads: new(all, "uploads", "Revisions made from uploads"),
            uploaded_bytes: new(all, "uploaded_bytes", "Bytes of the files that uploads committed"),
            fetches: new(all, "fetches", "Revisions fetched from the upstream"),
            fetched_bytes: new(all, "fetched_bytes", "Bytes downloaded for them"),
            stored_bytes: new(all, "stored_bytes", "Growth of the store by uploads and fetches"),
            failures: new(all, "failures", "Faults of the store, the disk or a fetch"),
            registry,
        }
    }

    pub fn count_request(&self, route: &str, status: u16, seconds: f64) {
        let mut labels = vec![("route", route.to_owned())];
        self.seconds.get_or_create(&labels).observe(seconds);
        labels.push(("status", status.to_string()));
        self.requests.get_or_create(&labels).inc();
    }

    pub fn answer(&self) -> Response {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a string takes any text");
        ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response()
    }
}
