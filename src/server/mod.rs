//! HTTP in front of the engine. One thread runs the scheduler for every route, one serves the connections, and what
//! is slow in a request, such as tokenising it or compiling its schema, runs on neither.

mod accept;
mod access;
mod chat;
mod classify;
mod connections;
mod constraints;
mod decisions;
mod error;
mod fields;
mod messages;
mod metrics;
mod routes;
mod service;
mod worker;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};

use access::Access;
use error::ApiError;
use metrics::Metrics;
pub use service::Served;
use service::Service;

/// Connections beyond the queue's, for clients that are idle, still sending, or about to be refused.
const SPARE_CONNECTIONS: usize = 1024;

pub struct Settings {
    pub address: SocketAddr,
    /// With none, only this machine may be served, unless the key is waived.
    pub key: Option<String>,
    pub waives_key: bool,
    /// The most requests that are accepted and not yet answered.
    pub queue: usize,
    /// How long a client may take to send its headers or its body, or may leave a reply unread.
    pub client_timeout: Duration,
}

impl Settings {
    pub const QUEUE: u16 = 128;
    pub const CLIENT_TIMEOUT_SECONDS: u16 = 30;

    /// The default limits, and the key in `TRIEAGE_API_KEY`: no option takes it, so that no list of processes shows it.
    pub fn at(address: SocketAddr) -> Self {
        let key = std::env::var_os("TRIEAGE_API_KEY").map(|key| key.into_string().unwrap_or_default());
        let client_timeout = Duration::from_secs(Self::CLIENT_TIMEOUT_SECONDS.into());
        Self { address, key, waives_key: false, queue: Self::QUEUE.into(), client_timeout }
    }
}

/// What the operator should hear of. No request's text is ever among it.
pub enum Notice {
    Listening(SocketAddr),
    Ready,
    DeviceFailed(anyhow::Error),
    Stopping,
}

/// What every request can reach.
struct App {
    access: Access,
    queue: Arc<Semaphore>,
    client_timeout: Duration,
    metrics: Arc<Metrics>,
    /// Empty while the model loads.
    service: OnceLock<Arc<Service>>,
}

impl App {
    fn service(&self) -> Result<&Arc<Service>, ApiError> {
        let service = self.service.get().ok_or_else(|| ApiError::unavailable("the model is loading; try again"))?;
        if service.worker.has_stopped() { Err(ApiError::device_failed()) } else { Ok(service) }
    }
}

/// Listens at once, calls `load` on the engine's thread, and serves until a signal has come and what was accepted is
/// answered.
pub fn serve(
    settings: Settings,
    load: impl FnOnce() -> Result<Served> + Send + 'static,
    notify: fn(Notice),
) -> Result<()> {
    let Settings { address, key, waives_key, queue, client_timeout } = settings;
    let app = Arc::new(App {
        access: Access::new(address.ip(), key, waives_key)?,
        queue: Arc::new(Semaphore::new(queue)),
        client_timeout,
        metrics: Arc::default(),
        service: OnceLock::new(),
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(queue).build()?;
    let listener = runtime.block_on(TcpListener::bind(address));
    let listener = listener.with_context(|| format!("cannot listen on {address}; choose another --host or --port"))?;
    notify(Notice::Listening(listener.local_addr()?));

    let (load_failed, load_failure) = oneshot::channel();
    let loading = app.clone();
    let engine_thread = std::thread::Builder::new().name("engine".into()).spawn(move || {
        match load().and_then(|served| Service::new(served, loading.metrics.clone())) {
            Err(error) => drop(load_failed.send(error)),
            Ok((service, engine_loop)) => {
                loading.service.get_or_init(|| Arc::new(service));
                // The loop ends when the service is dropped, so this thread must not keep it.
                drop(loading);
                notify(Notice::Ready);
                engine_loop.run().unwrap_or_else(|error| notify(Notice::DeviceFailed(error)));
            }
        }
    })?;

    let limits = connections::Limits { connections: queue + SPARE_CONNECTIONS, client_timeout };
    runtime.block_on(async {
        tokio::select! {
            served = connections::serve(listener, routes::router(app.clone()), limits, notify) => served,
            Ok(error) = load_failure => Err(error),
        }
    })?;
    let was_loaded = app.service.get().is_some();
    drop((runtime, app));
    // A device is closed in good order, but a download is not waited for. A panic has been shown already.
    if was_loaded {
        let _ = engine_thread.join();
    }
    Ok(())
}
