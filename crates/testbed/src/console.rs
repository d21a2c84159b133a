//! A terminal that keeps what is written to it.

use std::fs::File;
use std::io::Read;
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

pub struct Console {
    pub path: String,
    written: Arc<Mutex<Vec<u8>>>,
    /// Reading ends when the last writer has gone.
    _writer: std::os::fd::OwnedFd,
}

impl Console {
    pub fn open() -> Console {
        let reader =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        unlockpt(&reader).unwrap();
        let path = ptsname(&reader, []).unwrap().into_string().unwrap();
        let writer = rustix::fs::open(
            &path,
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .unwrap();
        let console = Console {
            path,
            written: Arc::default(),
            _writer: writer,
        };
        let (written, mut reader, mut chunk) =
            (console.written.clone(), File::from(reader), [0; 4096]);
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = reader.read(&mut chunk) {
                written.lock().unwrap().extend(&chunk[..length]);
            }
        });
        console
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.written.lock().unwrap()).into_owned()
    }
}
