//! Spreads a model's layers over other machines, with ggml's RPC back end.
//!
//! Run a [`Worker`] on each, and name them in
//! [`ModelOptions::workers`](crate::ModelOptions::workers). They need no copy of the model.
//!
//! ```no_run
//! let options = llama::ModelOptions::default().workers(["127.0.0.1:50052", "127.0.0.1:50053"]);
//! let model = llama::Model::load_with("model.gguf", options)?;
//! # Ok::<(), llama::Error>(())
//! ```
//!
//! # What this gives up
//!
//! - **The protocol has no authentication or encryption.** Whoever can connect to a worker can
//!   read and write its process's memory, and so run code as its user.
//! - **ggml aborts the process if a worker dies**, or its connection breaks, at any time from the
//!   start of loading until the model is dropped.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use crate::{Error, Result, raw, threads};

/// How long a worker may take to accept a connection, and then to answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// Lends this machine's GPUs, or else its CPU, to one client process at a time.
///
/// ```no_run
/// llama::rpc::Worker::default().port(50053).serve()?;
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Worker {
    address: SocketAddrV4,
    threads: Option<usize>,
}

impl Default for Worker {
    fn default() -> Self {
        Self { address: SocketAddrV4::new(Ipv4Addr::LOCALHOST, 50052), threads: None }
    }
}

impl Worker {
    /// The port. The default is 50052.
    pub fn port(mut self, port: u16) -> Self {
        self.address.set_port(port);
        self
    }

    /// The interface to listen on. The default is 127.0.0.1, which only this machine can reach.
    /// Anyone who can reach another one gets [control of this process](self#what-this-gives-up).
    pub fn interface(mut self, address: Ipv4Addr) -> Self {
        self.address.set_ip(address);
        self
    }

    /// The number of threads. The default is the physical cores that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Serves until the process ends. ggml reports each connection on standard output.
    ///
    /// # Errors
    /// [`Error::Worker`] when it cannot listen; [`Error::InvalidArgument`] for port 0, or threads
    /// out of range.
    #[doc(alias = "ggml_backend_rpc_start_server")]
    pub fn serve(self) -> Result<Infallible> {
        if self.address.port() == 0 {
            return Err(Error::InvalidArgument("a worker needs a port other than 0".into()));
        }
        let address = self.address.to_string();
        // ggml does not say why it cannot listen.
        TcpListener::bind(self.address).map_err(Error::from).map_err(blame(&address))?;
        raw::rpc::serve(self.address, self.threads.unwrap_or_else(threads::default))?;
        Err(Error::Worker { address, reason: "it can no longer accept connections".into() })
    }
}

pub(crate) fn blame(address: &str) -> impl Fn(Error) -> Error + '_ {
    |error| Error::Worker { address: address.into(), reason: error.to_string() }
}

pub(crate) fn resolve(address: &str) -> Result<SocketAddrV4> {
    let found = address.trim().to_socket_addrs()?.find_map(|address| match address {
        SocketAddr::V4(address) => Some(address),
        SocketAddr::V6(_) => None,
    });
    found.ok_or_else(|| Error::Unsupported("it has no IPv4 address, which ggml needs".into()))
}

/// Checks that a worker answers. ggml would wait forever for one that is silent.
pub(crate) fn greet(address: SocketAddrV4) -> Result<()> {
    const HELLO: u8 = 14;
    const CAPABILITIES: [u8; 24] = [0; 24];
    const ANSWER_SIZE: usize = 4 + CAPABILITIES.len();

    let mut stream = TcpStream::connect_timeout(&address.into(), PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let size = (CAPABILITIES.len() as u64).to_ne_bytes();
    let mut answer = [0; 8 + ANSWER_SIZE];
    let sent = stream.write_all(&[&[HELLO][..], &size, &CAPABILITIES].concat());
    let reason = match sent.and_then(|()| stream.read_exact(&mut answer)).map_err(|e| e.kind()) {
        Ok(()) if answer.starts_with(&(ANSWER_SIZE as u64).to_ne_bytes()) => return Ok(()),
        Err(io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => {
            "it does not answer; it may be serving another client"
        }
        _ => "it is not a worker, or is of another version",
    };
    Err(Error::Unsupported(reason.into()))
}
