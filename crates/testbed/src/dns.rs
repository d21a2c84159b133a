//! A name server for the test's own network, over UDP and TCP.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};

use super::require_isolation;

const HEADER_LENGTH: usize = 12;
const MAX_DATAGRAM_BYTES: usize = 512;

#[derive(Clone, Copy)]
pub struct NameServer {
    names: &'static [&'static str],
    /// How many addresses each name has, from 127.0.0.1 upwards.
    addresses: u8,
}

const NO_SUCH_NAME: u8 = 3;
const SERVER_FAILURE: u8 = 2;

impl NameServer {
    /// It serves until the test program ends. A name's first label can ask for a fault: `no-ipv6`
    /// and `failing-ipv6` get an error for IPv6. A name in `empty.test` exists, but has no address.
    pub fn start(address: &str, names: &'static [&'static str], addresses: u8) -> NameServer {
        require_isolation();
        let server = NameServer { names, addresses };
        let udp = UdpSocket::bind((address, 53)).unwrap();
        std::thread::spawn(move || {
            let mut query = [0; MAX_DATAGRAM_BYTES];
            while let Ok((length, client)) = udp.recv_from(&mut query) {
                let _ = udp.send_to(&server.answer(&query[..length], MAX_DATAGRAM_BYTES), client);
            }
        });
        let tcp = TcpListener::bind((address, 53)).unwrap();
        std::thread::spawn(move || {
            for mut client in tcp.incoming().flatten() {
                let mut length = [0; 2];
                while client.read_exact(&mut length).is_ok() {
                    let mut query = vec![0; u16::from_be_bytes(length).into()];
                    client.read_exact(&mut query).unwrap();
                    let reply = server.answer(&query, usize::MAX);
                    let length = (reply.len() as u16).to_be_bytes();
                    let _ = client.write_all(&[&length[..], &reply].concat());
                }
            }
        });
        server
    }

    /// A reply over `limit` bytes is marked as truncated, and loses its records.
    fn answer(&self, query: &[u8], limit: usize) -> Vec<u8> {
        let (mut labels, mut end) = (Vec::new(), HEADER_LENGTH);
        while query[end] > 0 {
            let next = end + 1 + usize::from(query[end]);
            labels.push(String::from_utf8_lossy(&query[end + 1..next]));
            end = next;
        }
        let question = &query[HEADER_LENGTH..end + 5];
        let is_known = self.names.contains(&labels.join(".").as_str());
        let asks_for_ipv4 = query[end + 1..end + 3] == [0, 1];
        let count = if is_known && asks_for_ipv4 {
            self.addresses
        } else {
            0
        };
        // The question's name, type A, class IN, a lifetime of 60 s, and four bytes of address.
        let record = |host| [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, host];
        let is_truncated = HEADER_LENGTH + question.len() + 16 * usize::from(count) > limit;
        let count = if is_truncated { 0 } else { count };
        let code = match labels[0].as_ref() {
            _ if labels.join(".").ends_with(".empty.test") => 0,
            "no-ipv6" if !asks_for_ipv4 => NO_SUCH_NAME,
            "failing-ipv6" if !asks_for_ipv4 => SERVER_FAILURE,
            _ if is_known => 0,
            _ => NO_SUCH_NAME,
        };
        let flags = [if is_truncated { 0x83 } else { 0x81 }, 0x80 | code];
        let mut reply = [&query[..2], &flags, &[0, 1, 0, count, 0, 0, 0, 0], question].concat();
        reply.extend((1..=count).flat_map(record));
        reply
    }
}
