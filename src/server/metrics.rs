//! Counts for Prometheus. Labels are routes and statuses, never anything that a client wrote.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Seconds = Counter<f64, AtomicU64>;

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
pub struct Outcome {
    pub route: String,
    pub status: u16,
}

pub struct Metrics {
    pub requests: Family<Outcome, Counter>,
    pub request_seconds: Histogram,
    pub cancelled: Counter,
    pub processing: Gauge,
    pub deferred: Gauge,
    pub prompt_tokens: Counter,
    pub cached_tokens: Counter,
    pub predicted_tokens: Counter,
    pub prompt_seconds: Seconds,
    pub predicted_seconds: Seconds,
    pub passes: Counter,
    pub compilations: Counter,
    pub kept_constraints: Gauge,
    registry: Registry,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("trieage");
        let request_seconds = Histogram::new(exponential_buckets(0.004, 2.0, 15));
        registry.register("request_seconds", "Time to the headers of a POST's 200", request_seconds.clone());
        let to = &mut registry;
        Self {
            requests: add(to, "requests", "Replies, by route and status"),
            request_seconds,
            cancelled: add(to, "requests_cancelled", "Requests dropped because the client left or a stop string came"),
            processing: add(to, "requests_processing", "Requests that share the passes"),
            deferred: add(to, "requests_deferred", "Requests that wait for a place in them"),
            prompt_tokens: add(to, "prompt_tokens", "Prompt tokens that were computed"),
            cached_tokens: add(to, "prompt_tokens_cached", "Prompt tokens that were reused"),
            predicted_tokens: add(to, "tokens_predicted", "Tokens written, forced ones included"),
            prompt_seconds: add(to, "prompt_seconds", "Time in passes while some prompt was being read"),
            predicted_seconds: add(to, "tokens_predicted_seconds", "Time in all other passes"),
            passes: add(to, "passes", "Passes over the weights"),
            compilations: add(to, "constraints_compiled", "Schemas, patterns and grammars that were not in the cache"),
            kept_constraints: add(to, "constraints_kept", "Those that are in it"),
            registry,
        }
    }
}

fn add<M: Metric + Default + Clone>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}
