//! The `http` thread. It serves from the start of the process to its end, and reaches shards by mailbox.

mod cached;
mod context;
mod health;
mod scrape;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use millrace_http::Tls;
use tracing::{info, warn};

pub use self::context::Context;
use crate::config::{Address, HttpSettings};
use crate::descriptors::Descriptors;
use crate::tls::Contexts;
use crate::{console_backend, listeners, logging};

const BACKLOG: i32 = 128;
const HELPER_THREADS: usize = 4;

fn router(context: &Arc<Context>) -> Router {
    Router::new()
        .route("/healthz", get(health::liveness))
        .route("/readyz", get(health::readiness))
        .route("/metrics", get(scrape::answer))
        .with_state(context.clone())
        .merge(console_backend::router(context))
}

/// Starts the thread, unless the listener is off or its default address can't be had.
pub fn start(context: &Arc<Context>, descriptors: &Descriptors) -> Result<(), String> {
    let settings = &context.config.http;
    let Some(wanted) = &settings.address else { return Ok(()) };
    let tls = settings.is_secure.then(|| current_tls(context.tls.clone()));
    let (socket, address) = match listen(wanted) {
        Ok(listening) => listening,
        Err(error) => {
            let trouble = listeners::explain("http.listener", &wanted.host, wanted.port, &error);
            if settings.is_required {
                return Err(trouble);
            }
            warn!("going on without metrics, health checks and the console: {trouble}");
            return Ok(());
        }
    };
    let failed = |error: io::Error| format!("cannot start the HTTP thread: {error}");
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().thread_name("http-work").max_blocking_threads(HELPER_THREADS);
    let runtime = builder.build().map_err(failed)?;
    let socket = {
        let _inside = runtime.enter();
        tokio::net::TcpListener::from_std(socket).map_err(failed)?
    };
    let (context, max_connections) = (context.clone(), (descriptors.connections / 16).clamp(8, 128));
    let serve =
        move || runtime.block_on(millrace_http::serve(socket, tls, max_connections, router(&context)));
    std::thread::Builder::new().name("http".into()).spawn(serve).map_err(failed)?;
    // Scripts take "listening on" for the address of a node that is ready.
    info!(target: logging::ALWAYS, "HTTP is at {}://{address}", if settings.is_secure { "https" } else { "http" });
    Ok(())
}

fn listen(address: &Address) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = listeners::bind_socket(&address.host, address.port)?;
    rustix::net::listen(&socket, BACKLOG)?;
    let socket = TcpListener::from(socket);
    socket.set_nonblocking(true)?;
    let address = socket.local_addr()?;
    Ok((socket, address))
}

fn current_tls(contexts: Arc<Contexts>) -> Tls {
    Box::new(move || {
        contexts.acceptor(HttpSettings::NAME).expect("it was opened at the start").config.clone()
    })
}
