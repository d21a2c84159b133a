//! The `cfn-ready` binary.

fn main() -> std::process::ExitCode {
    cfn_ready::app::main(std::env::args_os().collect()).into()
}
