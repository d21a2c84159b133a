//! cfn-signal's command line, parsed by the rules of Python's optparse.

use base::text::truncate;
use base::{Secret, Status};

use super::{Stop, VERSION};

pub const HELP: &str = "\
Usage: cfn-signal [options] [WaitConditionHandle URL]

Sends SUCCESS or FAILURE to a stack's resource, or to a wait condition's URL
(plain or base64). `cfn-ready signal` and a link named cfn-signal are the same.

Options:
  -h, --help                 Show this help
      --version              Show the version
  -s, --success true|false   Send FAILURE if false [true]
  -e, --exit-code N          Send FAILURE if N is not 0
  -i, --id ID                The signal's id [the instance id, else the host name]

For a resource:
      --stack NAME|ARN       The stack
      --resource ID          The resource's logical id
      --region REGION        The stack's region [us-east-1]
      --url URL              CloudFormation's endpoint [the region's]

For a wait condition's URL:
  -r, --reason TEXT          Why it failed [Configuration failed.]
  -d, --data TEXT            Data for the wait condition

Credentials (the first that is given; with none, the instance's own identity):
  -f, --credential-file FILE Lines AWSAccessKeyId= and AWSSecretKey=, mode 600
      --role NAME            The role in the instance profile
      --access-key KEY       An access key id
      --secret-key SECRET    That key's secret

Proxies, as [scheme://][user:password@]host:port:
      --http-proxy PROXY     [$http_proxy]
      --https-proxy PROXY    [$https_proxy]

Exit codes: 0 delivered (even a FAILURE), 1 not delivered, 2 bad options

With CFN_READY_WAIT=1 in the environment, it waits for the checks configured in
/etc/cfn-ready before it sends SUCCESS, and sends FAILURE if they do not pass.

Examples:
  # Signal SUCCESS. In a script, pass the last command's result with -e $?.
  cfn-ready signal -e 0 --stack prod --resource Web --region eu-west-1
";

/// In the order in which an ambiguous prefix lists them.
const LONG: [&str; 16] = [
    "access-key",
    "credential-file",
    "data",
    "exit-code",
    "help",
    "http-proxy",
    "https-proxy",
    "id",
    "reason",
    "region",
    "resource",
    "role",
    "secret-key",
    "stack",
    "success",
    "url",
];

const SHORT: [(char, &str); 7] = [
    ('s', "success"),
    ('e', "exit-code"),
    ('i', "id"),
    ('r', "reason"),
    ('d', "data"),
    ('f', "credential-file"),
    ('h', "help"),
];

/// As in Python, an empty value counts as absent, except for `id` and `resource`.
#[derive(Clone, Debug, Default)]
pub struct CfnSignalOptions {
    says_false: bool,
    exited_badly: bool,
    pub id: Option<String>,
    pub reason: Option<String>,
    pub data: Option<String>,
    pub stack: Option<String>,
    pub resource: Option<String>,
    pub region: Option<String>,
    pub url: Option<String>,
    pub credential_file: Option<String>,
    pub role: Option<String>,
    pub access_key: Option<String>,
    pub secret_key: Option<Secret>,
    pub http_proxy: Option<Secret>,
    pub https_proxy: Option<Secret>,
    pub handle: Option<Secret>,
}

impl CfnSignalOptions {
    pub fn status(&self) -> Status {
        if self.says_false || self.exited_badly {
            Status::Failure
        } else {
            Status::Success
        }
    }

    /// `typed` is the option as an error names it.
    fn set(&mut self, option: &str, typed: &str, value: &str) -> Result<(), Stop> {
        let text = Some(value.to_owned()).filter(|value| !value.is_empty());
        let secret = text.clone().map(Secret::new);
        match option {
            "success" if matches!(value, "true" | "false") => self.says_false = value == "false",
            "success" => {
                return Err(refuse(format!(
                    "option {typed}: invalid choice: '{}' (choose from 'true', 'false')\n\
                     hint: unlike cfn-init, cfn-signal has -s for --success and -r for --reason; \
                     name the target with --stack and --resource",
                    truncate(value, 80)
                )));
            }
            "exit-code" => {
                let refusal = || {
                    refuse(format!(
                        "option {typed}: invalid integer value: '{}'",
                        truncate(value, 80)
                    ))
                };
                self.exited_badly = !is_zero(value).ok_or_else(refusal)?;
            }
            "id" => self.id = Some(value.into()),
            "resource" => self.resource = Some(value.into()),
            "reason" => self.reason = text,
            "data" => self.data = text,
            "stack" => self.stack = text,
            "region" => self.region = text,
            "url" => self.url = text,
            "credential-file" => self.credential_file = text,
            "role" => self.role = text,
            "access-key" => self.access_key = text,
            "secret-key" => self.secret_key = secret,
            "http-proxy" => self.http_proxy = secret,
            _ => self.https_proxy = secret,
        }
        Ok(())
    }
}

fn refuse(cause: String) -> Stop {
    let message = format!(
        "Usage: cfn-signal [options] [WaitConditionHandle URL]\n\ncfn-signal: error: {cause}"
    );
    Stop::Usage(super::UsageError { cause, message })
}

/// Whether a number is zero, or `None` if optparse would not take it. Its first characters choose the base, and
/// Python's `int` then allows white space, a sign, single underscores and any length.
fn is_zero(text: &str) -> Option<bool> {
    let lower = text.to_ascii_lowercase();
    let (radix, prefix, text) = match lower.strip_prefix("0b") {
        Some("") => return Some(true),
        Some(rest) => (2, "0b", rest),
        None if lower.starts_with("0x") => (16, "0x", lower.as_str()),
        None if lower.starts_with('0') => (8, "0o", lower.as_str()),
        None => (10, "", lower.as_str()),
    };
    let unsigned = text.trim().strip_prefix(['+', '-']).unwrap_or(text.trim());
    let digits = match unsigned.strip_prefix(prefix) {
        Some(rest) if radix != 10 => rest.strip_prefix('_').unwrap_or(rest),
        _ => unsigned,
    };
    let is_number = digits
        .split('_')
        .all(|group| !group.is_empty() && group.chars().all(|c| c.is_digit(radix)));
    is_number.then(|| digits.chars().all(|c| matches!(c, '0' | '_')))
}

fn long_option(name: &str) -> Result<&'static str, Stop> {
    let candidates: Vec<_> = LONG
        .into_iter()
        .filter(|option| option.starts_with(name))
        .collect();
    match candidates[..] {
        [] if name == "version" => Err(Stop::Info(format!("{VERSION}\n"))),
        [] => Err(refuse(format!("no such option: --{}", truncate(name, 80)))),
        [only] => Ok(only),
        _ => Err(refuse(format!(
            "ambiguous option: --{name} (--{}?)",
            candidates.join(", --")
        ))),
    }
}

pub fn parse(words: &[String]) -> Result<CfnSignalOptions, Stop> {
    let (mut options, mut positional, mut words) =
        (CfnSignalOptions::default(), Vec::new(), words.iter());
    while let Some(word) = words.next() {
        let mut letters = word.strip_prefix('-').unwrap_or_default().chars();
        let (option, typed, attached) = match letters.next() {
            None => {
                positional.push(word);
                continue;
            }
            Some('-') if letters.as_str().is_empty() => break,
            Some('-') => {
                let (name, value) = letters
                    .as_str()
                    .split_once('=')
                    .map_or((letters.as_str(), None), |(n, v)| (n, Some(v)));
                let option = long_option(name)?;
                if option == "help" && value.is_some() {
                    return Err(refuse("--help option does not take a value".into()));
                }
                (option, format!("--{option}"), value)
            }
            Some(letter) => {
                let known = SHORT.into_iter().find(|(short, _)| *short == letter);
                let (_, option) =
                    known.ok_or_else(|| refuse(format!("no such option: -{letter}")))?;
                (
                    option,
                    format!("-{letter}"),
                    Some(letters.as_str()).filter(|rest| !rest.is_empty()),
                )
            }
        };
        if option == "help" {
            return Err(Stop::Info(HELP.into()));
        }
        // An option eats the next word, whatever it is.
        let value = attached.or_else(|| words.next().map(String::as_str));
        options.set(
            option,
            &typed,
            value.ok_or_else(|| refuse(format!("{typed} option requires 1 argument")))?,
        )?;
    }
    options.handle = positional
        .into_iter()
        .chain(words)
        .next()
        .filter(|url| !url.is_empty())
        .map(Secret::new);
    Ok(options)
}
