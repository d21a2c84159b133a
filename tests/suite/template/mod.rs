//! `doctor` on templates: as files, and as the stack of the instance that it runs on.

mod files;
mod flow;
mod limits;
mod linter;
mod policies;
mod samples;
mod scripts;
mod user_data;
