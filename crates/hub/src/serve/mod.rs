//! Serves a store through the Hugging Face Hub's HTTP API.

mod access;
mod api;
mod file;
mod hashing;
mod metrics;
mod options;
mod range;
mod refusal;
mod repo;
mod request;
mod route;
mod site;
mod turns;
mod upload;
mod upstream;
mod view;
mod visit;

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::Router;
use axum::serve::ListenerExt;
use shardstore::{Observer, Store};
use socket2::{SockRef, TcpKeepalive};

pub(crate) use self::access::Access;
pub use self::access::Tokens;
pub use self::options::ServeOptions;
use self::site::Site;
pub(crate) use self::view::View;
use self::visit::AccessLog;
use crate::import::Spool;
use crate::{Error, Result, Token};

/// Few threads are needed, since they only copy decoded bytes to sockets.
const SOCKET_THREADS: usize = 4;
const CANCEL_POLL: Duration = Duration::from_millis(50);
/// How long background work gets to notice that the server has stopped.
const WIND_DOWN: Duration = Duration::from_secs(3);
/// At shutdown, the time that the last commit's answer gets to reach its client.
const LAST_WORDS: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// How long a connection may be silent before the system asks whether its client is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// A socket on which a store is about to be served.
#[derive(Debug)]
pub struct Server {
    store: Store,
    listener: TcpListener,
    address: SocketAddr,
    options: ServeOptions,
}

impl Server {
    /// Listens on `address`, such as `127.0.0.1:8080`. Port 0 takes any free one.
    ///
    /// Fails if the address is not loopback and `options` do not allow that. It also fails if there
    /// is no store, unless uploads or an upstream are enabled, in which case it creates one.
    pub fn bind(store: &Store, address: &str, options: &ServeOptions) -> Result<Self> {
        let cannot_listen = |cause| Error::Listen { address: address.into(), cause };
        let choices: Vec<_> = address.to_socket_addrs().map_err(cannot_listen)?.collect();
        options.token.as_ref().map(Token::secret).transpose()?;
        if !may_listen(&choices, options) {
            return Err(Error::Exposed { address: address.into() });
        }
        check(options)?;
        if options.allow_uploads || options.upstream.is_some() {
            Spool::new(options.staging_dir.as_deref(), "uploads")?;
            store.create_if_absent()?;
        }
        store.models()?;
        let listener = TcpListener::bind(&choices[..]).map_err(cannot_listen)?;
        listener.set_nonblocking(true).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        Ok(Self { store: store.clone(), listener, address, options: options.clone() })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers requests until `observer` cancels. `on_failure` is called for each request that the
    /// store could not answer, as when it finds damage, and for each failed fetch.
    ///
    /// After cancellation it accepts no new connections, gives running transfers
    /// [`ServeOptions::grace`] to finish, and waits for running commits.
    ///
    /// On Linux this turns off transparent huge pages for the process. Every thread would hold
    /// several that are mostly empty, which doubles or triples a server's memory.
    pub fn run(
        self,
        observer: Arc<dyn Observer>,
        on_failure: impl Fn(&shardstore::Error) + Send + Sync + 'static,
    ) -> Result<()> {
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(true);
        let site = Arc::new(Site::new(&self, observer.clone(), Box::new(on_failure))?);
        let Self { listener, address, options, .. } = self;
        let cannot_listen = |cause| Error::Listen { address: address.to_string(), cause };
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(SOCKET_THREADS).enable_all().build();
        let runtime = runtime.map_err(cannot_listen)?;
        let outcome = runtime.block_on(serve(listener, site, observer, options.grace));
        runtime.shutdown_timeout(WIND_DOWN);
        outcome.map_err(cannot_listen)
    }
}

/// Finds what is wrong with `options` before the server is announced.
fn check(options: &ServeOptions) -> Result<()> {
    if options.allow_uploads && !options.tokens.has_writer() {
        return Err(Error::NoWriter);
    }
    if let Some(hub) = &options.upstream {
        upstream::origin_of("upstream", &hub.endpoint)?;
        hub.find_token()?.as_ref().map(Token::secret).transpose()?;
        options.excluded()?;
    }
    options.public_url.as_ref().map(|url| upstream::origin_of("public URL", url)).transpose()?;
    options.access_log.as_deref().map(AccessLog::open).transpose().map(drop)
}

fn may_listen(addresses: &[SocketAddr], options: &ServeOptions) -> bool {
    options.token.is_some()
        || !options.tokens.is_empty()
        || options.allow_anonymous
        || addresses.iter().all(|address| address.ip().to_canonical().is_loopback())
}

async fn serve(
    listener: TcpListener,
    site: Arc<Site>,
    observer: Arc<dyn Observer>,
    grace: Duration,
) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| {
        _ = stream.set_nodelay(true);
        _ = SockRef::from(&*stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
    });
    // A model's name has one or two parts, which a router's patterns cannot express. So every
    // request goes to the fallback.
    let app = Router::new().fallback(site::answer).with_state(site.clone());
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    let serving = axum::serve(listener, app).with_graceful_shutdown(cancelled(observer.clone()));
    let out_of_patience = async {
        cancelled(observer).await;
        tokio::time::sleep(grace).await;
        if commits_end(&site).await {
            tokio::time::sleep(LAST_WORDS).await;
        }
    };
    tokio::spawn(sweep_uploads(site.clone()));
    let outcome = tokio::select! {
        outcome = serving => outcome,
        () = out_of_patience => Ok(()),
    };
    // A commit goes on when its client has left.
    commits_end(&site).await;
    outcome
}

/// Waits for running commits, and returns whether there were any.
async fn commits_end(site: &Site) -> bool {
    let mut has_waited = false;
    while site.uploads.as_ref().is_some_and(|it| it.committing.load(Ordering::SeqCst) > 0) {
        has_waited = true;
        tokio::time::sleep(CANCEL_POLL).await;
    }
    has_waited
}

async fn sweep_uploads(site: Arc<Site>) {
    while site.uploads.is_some() {
        tokio::time::sleep(SWEEP_EVERY).await;
        let site = site.clone();
        tokio::task::spawn_blocking(move || {
            site.uploads.iter().for_each(|uploads| uploads.staging.drop_idle(Instant::now()));
        });
    }
}

async fn cancelled(observer: Arc<dyn Observer>) {
    while !observer.is_cancelled() {
        tokio::time::sleep(CANCEL_POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_open_by_default() {
        let allows = |address: &str, options| may_listen(&[address.parse().unwrap()], options);
        let default = ServeOptions::default();
        let with_token = ServeOptions { token: Some(Token::new("t")), ..default.clone() };
        let anonymous = ServeOptions { allow_anonymous: true, ..default.clone() };
        for address in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(allows(address, &default), "{address}");
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(!allows(address, &default), "{address}");
            assert!(allows(address, &with_token) && allows(address, &anonymous), "{address}");
        }
    }
}
