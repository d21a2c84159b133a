//! A loopback HTTP server that can misbehave at every stage of a reply.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::isolate;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// As sent: a whole URL where the server is used as a proxy.
    pub target: String,
    /// With lower-case names.
    pub headers: Vec<(String, String)>,
    pub body: String,
    /// The body, unchanged.
    pub bytes: Vec<u8>,
    pub arrived: Instant,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn is_proxied(&self) -> bool {
        !self.target.starts_with('/')
    }

    pub fn path_and_query(&self) -> &str {
        self.target
            .strip_prefix("http://")
            .and_then(|rest| Some(&rest[rest.find('/')?..]))
            .unwrap_or(&self.target)
    }

    pub fn path(&self) -> &str {
        self.path_and_query().split('?').next().unwrap()
    }

    pub fn query(&self) -> &str {
        self.target.split_once('?').map_or("", |(_, query)| query)
    }
}

#[derive(Clone, Debug)]
pub enum Reply {
    Whole {
        status: u16,
        headers: Vec<(&'static str, String)>,
        body: String,
    },
    /// A 200 with the bytes of this file.
    File(std::path::PathBuf),
    /// These bytes, and then the end of the connection.
    Raw(Vec<u8>),
    /// Closes the connection without a word.
    Drop,
    /// Sends these bytes, and then resets the connection.
    Reset(String),
    /// Sends these bytes, and then nothing.
    Stall(String),
    /// A 200 whose body never ends.
    Endless,
    /// Joins the client to this address, as a proxy does for CONNECT.
    Tunnel(String),
}

impl Reply {
    pub fn new(status: u16, kind: &str, body: impl Into<String>) -> Reply {
        Reply::Whole {
            status,
            headers: vec![("content-type", kind.into())],
            body: body.into(),
        }
    }

    pub fn text(status: u16, body: impl Into<String>) -> Reply {
        Reply::new(status, "text/plain", body)
    }

    pub fn with_header(mut self, name: &'static str, value: impl Into<String>) -> Reply {
        if let Reply::Whole { headers, .. } = &mut self {
            headers.push((name, value.into()));
        }
        self
    }
}

type Handler = dyn Fn(&Request) -> Reply + Send + Sync;

/// Stops listening when it is dropped.
pub struct Server {
    pub address: SocketAddr,
    scheme: &'static str,
    requests: Arc<Mutex<Vec<Request>>>,
    /// How many handlers are running.
    busy: Arc<AtomicUsize>,
    stopped: Arc<AtomicBool>,
    listener: TcpListener,
}

impl Server {
    pub fn start(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        Server::start_at("127.0.0.1:0", None, handler)
    }

    pub fn start_at(
        address: &str,
        tls: Option<Arc<rustls::ServerConfig>>,
        handler: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Server {
        isolate();
        let listener = TcpListener::bind(address).unwrap();
        rustix::net::listen(&listener, 1024).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let (requests, stopped) = (
            Arc::<Mutex<Vec<Request>>>::default(),
            Arc::<AtomicBool>::default(),
        );
        let server = Server {
            address: listener.local_addr().unwrap(),
            scheme,
            requests: requests.clone(),
            busy: Arc::default(),
            stopped: stopped.clone(),
            listener: listener.try_clone().unwrap(),
        };
        let busy = server.busy.clone();
        let handler: Arc<Handler> = Arc::new(move |request: &Request| {
            busy.fetch_add(1, Ordering::SeqCst);
            requests.lock().unwrap().push(request.clone());
            let reply = handler(request);
            busy.fetch_sub(1, Ordering::SeqCst);
            reply
        });
        std::thread::spawn(move || {
            for socket in listener
                .incoming()
                .take_while(|_| !stopped.load(Ordering::Relaxed))
                .flatten()
            {
                let (tls, handler) = (tls.clone(), handler.clone());
                std::thread::spawn(move || match tls {
                    None => serve(&mut &socket, &socket, &*handler),
                    Some(tls) => {
                        let mut session = rustls::ServerConnection::new(tls).unwrap();
                        serve(
                            &mut rustls::Stream::new(&mut session, &mut &socket),
                            &socket,
                            &*handler,
                        )
                    }
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address)
    }

    /// Waits until each request that has arrived has been handled.
    pub fn wait_until_idle(&self) {
        super::eventually("the server is idle", || {
            self.busy.load(Ordering::SeqCst) == 0
        });
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

fn read_request(stream: &mut impl Read) -> Option<Request> {
    let (mut bytes, mut chunk) = (Vec::new(), [0; 8192]);
    loop {
        let length = stream.read(&mut chunk).ok().filter(|length| *length > 0)?;
        bytes.extend(&chunk[..length]);
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(start) = head.parse(&bytes).ok()? else {
            continue;
        };
        let pair = |header: &httparse::Header| {
            (
                header.name.to_lowercase(),
                String::from_utf8_lossy(header.value).into(),
            )
        };
        let mut request = Request {
            method: head.method?.into(),
            target: head.path?.into(),
            headers: head.headers.iter().map(pair).collect(),
            body: String::new(),
            bytes: bytes[start..].into(),
            arrived: Instant::now(),
        };
        let length = (request.header("content-length")).map_or(0, |text| text.parse().unwrap());
        let received = request.bytes.len();
        request.bytes.resize(received.max(length), 0);
        stream.read_exact(&mut request.bytes[received..]).ok()?;
        request.body = String::from_utf8_lossy(&request.bytes).into();
        return Some(request);
    }
}

fn serve(stream: &mut (impl Read + Write), socket: &TcpStream, handler: &Handler) -> Option<()> {
    socket.set_read_timeout(Some(super::TIMEOUT)).ok()?;
    socket.set_nodelay(true).ok()?;
    match handler(&read_request(stream)?) {
        Reply::Whole {
            status,
            headers,
            body,
        } => {
            let headers: String = headers
                .iter()
                .map(|(name, value)| format!("{name}: {value}\r\n"))
                .collect();
            let reply = format!(
                "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\nconnection: close\r\n\r\n{body}",
                body.len()
            );
            stream
                .write_all(reply.as_bytes())
                .and_then(|()| stream.flush())
                .ok()
        }
        Reply::File(path) => {
            let body = std::fs::read(path).unwrap();
            let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), &body].concat()).ok()
        }
        Reply::Raw(bytes) => stream.write_all(&bytes).ok(),
        Reply::Drop => None,
        Reply::Reset(start) => {
            stream.write_all(start.as_bytes()).ok()?;
            rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO)).ok()
        }
        Reply::Stall(start) => stream
            .write_all(start.as_bytes())
            .and_then(|()| stream.read(&mut [0]))
            .ok()
            .map(drop),
        Reply::Endless => {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
            std::io::copy(&mut std::io::repeat(b'x'), stream)
                .ok()
                .map(drop)
        }
        Reply::Tunnel(address) => {
            let far = TcpStream::connect(address).ok()?;
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
            let pump = |mut from: &TcpStream, mut to: &TcpStream| {
                let _ = std::io::copy(&mut from, &mut to);
                to.shutdown(std::net::Shutdown::Write).ok()
            };
            std::thread::scope(|scope| {
                scope.spawn(|| pump(&far, socket));
                pump(socket, &far)
            })
        }
    }
}
