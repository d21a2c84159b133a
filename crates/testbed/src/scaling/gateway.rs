//! etcd's JSON gateway, which is quicker to ask than etcdctl.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::Value;

/// Calls `/v3/METHOD` at the host of this number. The calling thread must be on its network.
pub fn call(host: usize, method: &str, request: &Value, limit: Duration) -> Option<Value> {
    let address = SocketAddr::from(([10, 9, 0, host as u8 + 1], 2379));
    let mut stream = TcpStream::connect_timeout(&address, limit).ok()?;
    stream.set_read_timeout(Some(limit)).ok()?;
    let (body, mut reply) = (request.to_string(), String::new());
    let length = body.len();
    let request = format!("POST /v3/{method} HTTP/1.0\r\ncontent-length: {length}\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).ok()?;
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    head.starts_with("HTTP/1.0 200")
        .then(|| serde_json::from_str(body).ok())?
}
