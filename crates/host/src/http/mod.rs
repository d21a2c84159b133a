//! The one HTTP stack. Every exchange has a limit of time and of size, and no redirect is followed.

mod client;
mod error;
mod message;
mod proxies;
mod stream;

pub use client::{Client, Protocol, Route};
pub use error::{Failure, NetError};
pub use message::{Reply, Request};
pub use proxies::Proxies;
pub use stream::StreamedReply;
