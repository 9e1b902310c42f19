//! A read-only Hub over a store.

#[allow(dead_code, reason = "uploads come next")]
mod access;
mod api;
mod file;
mod range;
mod refusal;
mod route;
mod site;
#[allow(dead_code, reason = "the pages come next")]
mod view;

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use shardstore::{Observer, Store};
use socket2::{SockRef, TcpKeepalive};

pub(crate) use self::access::Access;
use self::access::Gate;
pub use self::access::Tokens;
use self::site::Site;
pub(crate) use self::view::View;
use crate::{Error, Result, Token};

/// They only copy decoded bytes to sockets.
const SOCKET_THREADS: usize = 4;
const CANCEL_POLL: Duration = Duration::from_millis(50);
/// How long answers that are under way may go on once the server is told to stop.
const GRACE: Duration = Duration::from_secs(3);
/// How long a connection may be silent before the system asks whether its client is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Who may read from a [`Server`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ServeOptions {
    /// Answer only requests that bear this token.
    pub token: Option<Token>,
    /// Also answer those that bear one of these, as far as its rights go.
    pub tokens: Tokens,
    /// Listen beyond loopback even without a token.
    pub allow_anonymous: bool,
}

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
    /// Fails if there is no store, or if the address is not loopback and `options` do not allow that.
    pub fn bind(store: &Store, address: &str, options: &ServeOptions) -> Result<Self> {
        let cannot_listen = |cause| Error::Listen { address: address.into(), cause };
        let choices: Vec<_> = address.to_socket_addrs().map_err(cannot_listen)?.collect();
        options.token.as_ref().map(Token::secret).transpose()?;
        if !may_listen(&choices, options) {
            return Err(Error::Exposed { address: address.into() });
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

    /// Answers requests until `observer` cancels. `on_failure` hears of each request that the store
    /// could not answer, as when it meets damage.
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
        let Self { store, listener, address, options } = self;
        let gate = Gate::new(options.token.as_ref(), &options.tokens, options.allow_anonymous)?;
        let site = Arc::new(Site::new(&store, gate, Box::new(on_failure)));
        let cannot_listen = |cause| Error::Listen { address: address.to_string(), cause };
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(SOCKET_THREADS).enable_all().build();
        let runtime = runtime.map_err(cannot_listen)?;
        let outcome = runtime.block_on(serve(listener, site, observer));
        runtime.shutdown_timeout(GRACE);
        outcome.map_err(cannot_listen)
    }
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
) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| {
        _ = stream.set_nodelay(true);
        _ = SockRef::from(&*stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
    });
    // A model's name has one part or two, which no pattern of a router can tell apart.
    let app = Router::new().fallback(get(site::answer)).with_state(site);
    let serving = axum::serve(listener, app).with_graceful_shutdown(cancelled(observer.clone()));
    let out_of_patience = async {
        cancelled(observer).await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        outcome = serving => outcome,
        () = out_of_patience => Ok(()),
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
