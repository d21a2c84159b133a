//! The tests of the real binary. Those that need root or a server are ignored by plain `cargo test`.

mod checks;
mod compatibility;
mod config;
mod doctor;
mod emulators;
mod etcd;
mod explain;
mod help;
mod hosts;
mod kubernetes;
mod parsers;
mod replies;
mod reports;
mod run_faults;
mod signals;
mod static_binary;
mod store;
mod systemd;
mod template;
mod tls;
