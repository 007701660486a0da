//! Serves the metrics over HTTP.

use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::Failure;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, http};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::metrics::Metrics;

/// These keep idle clients from using up the descriptors that the keeper needs for Consul.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIFE: Duration = Duration::from_secs(10);

pub async fn listen(address: &str) -> Result<TcpListener, Failure> {
    let host = if address.starts_with(':') { "0.0.0.0" } else { "" };
    TcpListener::bind(format!("{host}{address}")).await.map_err(|error| {
        Failure::usage(format!("cannot listen on `{address}`: {error}. --listen takes a free HOST:PORT"))
    })
}

pub async fn serve(listener: TcpListener, metrics: watch::Receiver<Metrics>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let metrics = metrics.clone();
        tokio::spawn(async move {
            _ = timeout(CONNECTION_LIFE, answer(stream, metrics)).await;
            drop(place);
        });
    }
}

async fn answer(stream: TcpStream, metrics: watch::Receiver<Metrics>) -> hyper::Result<()> {
    let service = service_fn(|request| std::future::ready(page(request.uri().path(), &metrics.borrow())));
    http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service).await
}

fn page(path: &str, metrics: &Metrics) -> http::Result<Response<String>> {
    let response = Response::builder().header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
    match path {
        "/metrics" | "/" => response.body(metrics.to_string()),
        _ => response.status(StatusCode::NOT_FOUND).body("The metrics are at /metrics.\n".into()),
    }
}
