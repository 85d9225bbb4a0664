//! Accepts connections until a signal comes, and then lets those in use finish.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutStream;

use super::Notice;

pub struct Limits {
    /// Past this many, new ones wait in the system's backlog.
    pub connections: usize,
    pub client_timeout: Duration,
}

pub async fn serve(mut listener: TcpListener, router: Router, limits: Limits, notify: fn(Notice)) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_signal = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(limits.client_timeout);
    let (places, open) = (Arc::new(Semaphore::new(limits.connections)), GracefulShutdown::new());

    loop {
        // axum's `accept` waits and tries again when the process is out of files.
        let next = async { (places.clone().acquire_owned().await, Listener::accept(&mut listener).await.0) };
        let (place, stream) = tokio::select! {
            next = next => next,
            () = stop_signal() => break,
        };
        // A streamed token must not wait for the one before it to be acknowledged.
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(limits.client_timeout));
        let service = TowerToHyperService::new(router.clone());
        let connection = open.watch(http.serve_connection(TokioIo::new(Box::pin(stream)), service));
        // When a client leaves, hyper drops its handler, and with it the request's work.
        tokio::spawn(async move { drop((connection.await, place)) });
    }

    drop(listener);
    notify(Notice::Stopping);
    tokio::select! {
        () = open.shutdown() => Ok(()),
        () = stop_signal() => anyhow::bail!("stopped by a second signal, with requests unanswered"),
    }
}
