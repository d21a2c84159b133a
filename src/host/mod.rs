//! This host's bus, HTTP and TLS, files, processes and the state store. No policy.

pub(crate) mod blocking;
pub(crate) mod bus;
pub(crate) mod descriptors;
pub(crate) mod drop_ins;
mod environment;
pub(crate) mod files;
pub mod http;
pub(crate) mod journal;
mod messages;
pub(crate) mod names;
pub(crate) mod notify;
pub(crate) mod oom;
pub(crate) mod process;
pub(crate) mod procfs;
pub(crate) mod quick_poll;
mod resolver;
pub(crate) mod script;
pub(crate) mod secret_file;
pub(crate) mod shutdown;
pub(crate) mod state;
pub(crate) mod systemd_api;
pub(crate) mod tls;
pub(crate) mod yaml;

pub use environment::{switch, variable};
pub use messages::describe;
