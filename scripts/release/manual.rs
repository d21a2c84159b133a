//! Writes the man page and the shell completions, from the command line's own definition.
//!
//!     cargo run --example manual -- FOLDER

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use cfn_ready::cli::{cfn_signal, native};
use clap::builder::StyledStr;
use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;
use clap_mangen::roff::{Inline, Roff, bold, italic, roman};

const DESCRIPTION: [&str; 3] = [
    "cfn-ready waits until a host that runs systemd is ready, and then sends SUCCESS or FAILURE to \
     CloudFormation. It also serves as a health probe, and keeps a rolling update from stopping \
     an etcd member that its cluster cannot do without.",
    "A check is one thing that must be true, such as a unit that is active or a URL that answers. \
     Each check is ready, pending (it may yet become ready), broken (it will not unless someone \
     acts) or unknown (cfn-ready could not find out). The host is ready when all its checks are.",
    "In etcd, a voter is a member that takes part in decisions. Quorum is a majority of the \
     voters, without which the cluster stops working.",
];

const FILES: [(&str, &str); 4] = [
    (
        "/etc/cfn-ready/config.toml, /etc/cfn-ready/config.d/*.toml",
        "The configuration. These files override those of the same name under /run and /usr/lib, and flags override them all.",
    ),
    (
        "/etc/cfn-ready/environment",
        "Variables for the systemd units, such as https_proxy.",
    ),
    (
        "/var/lib/cfn-ready",
        "What cfn-ready remembers between runs, such as the signals that it has sent.",
    ),
    (
        "/var/log/cfn-init.log",
        "The log that the signal command appends to.",
    ),
];

fn main() -> Result<(), Box<dyn Error>> {
    let directory = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: manual FOLDER")?);
    fs::create_dir_all(&directory)?;
    fs::write(directory.join("cfn-ready.1"), page(&native::command()))?;
    let mut command = native::command().mut_subcommands(|command| command.mut_args(with_hint));
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut command, "cfn-ready", &directory)?;
    }
    // For a program with a hyphen in its name, clap_complete spells its `case` labels in two ways, and none matches.
    let bash = directory.join("cfn-ready.bash");
    Ok(fs::write(
        &bash,
        fs::read_to_string(&bash)?.replace("cfn__subcmd__ready", "cfn__ready"),
    )?)
}

/// Keeps the shells from offering file names for a value that is not a path.
fn with_hint(flag: Arg) -> Arg {
    match value_name(&flag) {
        Some("FILE" | "PATH") => flag.value_hint(ValueHint::AnyPath),
        Some("DIR") => flag.value_hint(ValueHint::DirPath),
        Some(_) => flag.value_hint(ValueHint::Other),
        None => flag,
    }
}

fn value_name(flag: &Arg) -> Option<&str> {
    flag.get_value_names()?.first().map(|name| name.as_str())
}

fn plain(text: Option<&StyledStr>) -> String {
    text.map(ToString::to_string).unwrap_or_default()
}

fn page(program: &Command) -> String {
    let (name, version) = (
        program.get_name(),
        program.get_version().unwrap_or_default(),
    );
    let date = std::env::var("MANUAL_DATE").unwrap_or_default();
    let mut page = Roff::new();
    page.control(
        "TH",
        [
            "CFN-READY",
            "1",
            &format!("\"{date}\""),
            &format!("{name} {version}"),
        ],
    );
    page.control("SH", ["NAME"])
        .text([roman(format!("{name} - {}", plain(program.get_about())))]);
    page.control("SH", ["SYNOPSIS"]).text([
        bold(name),
        roman(" "),
        italic("command"),
        roman(" [flags]"),
    ]);
    page.control("br", [])
        .text([bold("cfn-signal"), roman(" [options] [URL]")]);
    page.control("SH", ["DESCRIPTION"]);
    for (position, paragraph) in DESCRIPTION.into_iter().enumerate() {
        if position > 0 {
            page.control("PP", []);
        }
        page.text([roman(paragraph)]);
    }
    page.control("SH", ["COMMANDS"]);
    for command in program.get_subcommands() {
        entry(
            &mut page,
            vec![bold(command.get_name())],
            &plain(command.get_about()),
        );
    }
    for command in program.get_subcommands() {
        section(&mut page, command);
    }
    page.control("SH", ["FILES"]);
    for (path, purpose) in FILES {
        entry(&mut page, vec![italic(path)], purpose);
    }
    page.control("SH", ["SEE ALSO"])
        .text([roman("systemctl(1), etcdctl(1)")]);
    page.render()
}

fn section(page: &mut Roff, command: &Command) {
    page.control(
        "SH",
        [format!("CFN-READY {}", command.get_name().to_uppercase()).as_str()],
    );
    page.text([roman(plain(command.get_about()) + ".")]);
    let mut heading = None;
    for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()) {
        if let Some(new) = flag.get_help_heading().filter(|new| heading != Some(*new)) {
            page.control("SS", [new]);
            heading = Some(new);
        }
        let short = flag
            .get_short()
            .map(|letter| format!("-{letter}, "))
            .unwrap_or_default();
        let mut term = vec![bold(format!(
            "{short}--{}",
            flag.get_long().unwrap_or_default()
        ))];
        term.extend(
            value_name(flag)
                .into_iter()
                .flat_map(|value| [roman(" "), italic(value)]),
        );
        let requirement = if flag.is_required_set() {
            " (required)"
        } else {
            ""
        };
        entry(page, term, &(plain(flag.get_help()) + requirement));
    }
    // clap does not parse this command's options.
    let notes = if command.get_name() == "signal" {
        cfn_signal::HELP.into()
    } else {
        plain(command.get_after_help())
    };
    page.control("SS", ["Usage"]).control("nf", []);
    for line in notes.lines() {
        page.text([roman(line)]);
    }
    page.control("fi", []);
}

fn entry(page: &mut Roff, term: Vec<Inline>, meaning: &str) {
    page.control("TP", []).text(term).text([roman(meaning)]);
}
