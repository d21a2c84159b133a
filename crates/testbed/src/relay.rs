//! A TCP relay that breaks a long reply, such as the stream of a snapshot.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{eventually, isolate};

/// What happens to a reply once enough of it has passed.
#[derive(Clone, Copy, Debug)]
pub enum Break {
    Cut,
    Stall,
    /// One bit is changed, inside a long run of the letter x.
    FlipBit,
    /// From then on it passes at about this many bytes a second.
    Slow(usize),
}

pub struct Relay {
    pub url: String,
    has_broken: Arc<AtomicBool>,
}

impl Relay {
    pub fn start(target: &'static str, after_bytes: usize, how: Break) -> Relay {
        isolate();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Relay {
            url: format!("http://{}", listener.local_addr().unwrap()),
            has_broken: Arc::default(),
        };
        let has_broken = relay.has_broken.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(target).unwrap();
                let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                std::thread::spawn(move || {
                    let _ = std::io::copy(&mut from, &mut to);
                    to.shutdown(Shutdown::Both)
                });
                let has_broken = has_broken.clone();
                std::thread::spawn(move || pass(server, client, after_bytes, how, &has_broken));
            }
        });
        relay
    }

    pub fn wait_until_broken(&self) {
        eventually("the reply breaks", || {
            self.has_broken.load(Ordering::Relaxed)
        });
    }
}

fn pass(
    mut server: TcpStream,
    mut client: TcpStream,
    mut left: usize,
    how: Break,
    has_broken: &AtomicBool,
) -> Option<()> {
    let mut buffer = [0; 16 * 1024];
    loop {
        let length = server.read(&mut buffer).ok().filter(|length| *length > 0)?;
        let piece = &mut buffer[..length];
        left = left.saturating_sub(length);
        if left == 0 {
            has_broken.store(true, Ordering::Relaxed);
            match how {
                Break::Cut => return client.shutdown(Shutdown::Both).ok(),
                // The other direction's thread keeps both connections open.
                Break::Stall => return None,
                Break::Slow(rate) => super::pause(length as f64 / rate as f64),
                Break::FlipBit => {
                    if let Some(at) = piece.windows(64).position(|run| run == [b'x'; 64]) {
                        piece[at + 32] ^= 1;
                        left = usize::MAX;
                    }
                }
            }
        }
        client.write_all(piece).ok()?;
    }
}
