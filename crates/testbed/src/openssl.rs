//! Certificates of any algorithm, made by the `openssl` command as operators make them.

use std::process::Command;

use super::{Scratch, output, words};

/// The paths of a certificate and its key.
pub struct Issued {
    pub cert: String,
    pub key: String,
}

pub struct OpenSsl(Scratch);

impl OpenSsl {
    pub fn new() -> OpenSsl {
        OpenSsl(Scratch::new())
    }

    /// A CA for a year. `key` is a curve such as `P-256`, or what `-newkey` takes.
    pub fn ca(&self, key: &str) -> Issued {
        self.request(key, "-subj /CN=ca")
    }

    /// A certificate for a year. `flags` are those of `openssl req`, and override ours.
    pub fn issue(&self, ca: &Issued, key: &str, names: &str, flags: &str) -> Issued {
        let Issued { cert, key: ca_key } = ca;
        let flags = format!(
            "-subj /CN=leaf -CA {cert} -CAkey {ca_key} -addext basicConstraints=CA:FALSE \
             -addext subjectAltName={names} {flags}"
        );
        self.request(key, &flags)
    }

    fn request(&self, key_type: &str, flags: &str) -> Issued {
        let name = self.0.path(&fastrand::u64(..).to_string());
        let (cert, key) = (format!("{name}.crt"), format!("{name}.key"));
        let key_type = match key_type.starts_with("P-") {
            true => format!("ec -pkeyopt ec_paramgen_curve:{key_type}"),
            false => key_type.into(),
        };
        let line = format!(
            "req -x509 -config /dev/null -nodes -days 365 -newkey {key_type} -keyout {key} \
             -out {cert} {}{flags}",
            if flags.contains("-CA ") {
                ""
            } else {
                "-addext basicConstraints=critical,CA:TRUE "
            },
        );
        output(Command::new("openssl").args(words(&line)));
        Issued { cert, key }
    }
}
