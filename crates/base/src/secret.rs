//! Values that must never reach a log, a report or the record.

use std::fmt;
use std::ops::Range;

use url::Url;

/// A credential. It has no `Display`, and its `Debug` prints nothing of it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        Secret(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

const MASK: &str = "[redacted]";

/// Masks these secrets in a server's message. AWS and S3 quote the request when they reject a
/// signature.
pub fn scrub(text: &str, secrets: &[Secret]) -> String {
    // Shorter values protect nothing, and would match ordinary words.
    const MIN_LENGTH: usize = 4;
    let mut secrets: Vec<_> = secrets
        .iter()
        .map(Secret::expose)
        .filter(|secret| secret.len() >= MIN_LENGTH)
        .collect();
    // Longest first: masking a secret that is part of a longer one would leave the rest visible.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.into_iter().fold(text.to_owned(), |text, secret| {
        let escaped: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        text.replace(secret, MASK).replace(&escaped, MASK)
    })
}

/// Where the password is in what follows a URL's `://`. People leave the `/` and the `@` in a
/// password unescaped, so it runs to the last `@` of the word. A long user name without a password
/// is a token.
fn find_password(after_scheme: &str, is_http: bool) -> Option<Range<usize>> {
    const MIN_TOKEN: usize = 16;
    let word = after_scheme.split(char::is_whitespace).next()?;
    let (login, _) = word.rsplit_once('@')?;
    let Some((user, password)) = login.split_once(':') else {
        let is_token = is_http && login.len() >= MIN_TOKEN && !login.contains(['/', '?', '"']);
        return is_token.then_some(0..login.len());
    };
    // As in `https://registry:5000/image@sha256:...`.
    let after_digits = password.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_port = is_http
        && after_digits.len() < password.len()
        && after_digits.starts_with(['/', '?', '"', '\'', ',']);
    let is_login = !user.contains(['/', '[', '?']) && !is_port;
    is_login.then_some(user.len() + 1..login.len())
}

/// Where the passwords of all URLs are in a text. `slashes` is what follows a scheme.
fn password_ranges(text: &str, slashes: &'static str) -> impl Iterator<Item = Range<usize>> {
    let (mut start, mut previous) = (0, None::<&str>);
    text.split(slashes).filter_map(move |part| {
        let offset = start;
        start += part.len() + slashes.len();
        let scheme = (previous
            .replace(part)?
            .rsplit(|c: char| !c.is_ascii_alphabetic()))
        .next()?;
        let is_http = ["http", "https"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(scheme));
        let found = find_password(part, is_http)?;
        Some(offset + found.start..offset + found.end)
    })
}

/// The passwords of all URLs in a text.
pub fn url_passwords(text: &str) -> Vec<Secret> {
    let passwords = password_ranges(text, "://").filter_map(|range| text.get(range));
    passwords.map(Secret::new).collect()
}

/// JSON may escape the slashes.
fn mask_passwords(text: &str) -> String {
    mask_passwords_after(&mask_passwords_after(text, "://"), r":\/\/")
}

fn mask_passwords_after(text: &str, slashes: &'static str) -> String {
    let (mut masked, mut copied) = (String::new(), 0);
    for password in password_ranges(text, slashes) {
        masked.extend([text.get(copied..password.start).unwrap_or_default(), MASK]);
        copied = password.end;
    }
    masked + text.get(copied..).unwrap_or_default()
}

/// Python's HTTP clients quote a URL from its path on, so a slash is enough to make one. JDBC puts its
/// parameters after a semicolon.
fn mask_queries(text: &str, is_secret: fn(&str) -> bool) -> String {
    let mask = |word: &str| {
        let mark = if word.contains("jdbc:") { "?;" } else { "?" };
        let Some((path, query)) = word
            .find(|c| mark.contains(c))
            .map(|at| word.split_at(at + 1))
        else {
            return word.to_owned();
        };
        if !(authorises(query) || (path.contains('/') && is_secret(query))) {
            return word.to_owned();
        }
        let end = query
            .trim_end()
            .trim_end_matches(['"', '\'', '`', ')', ';', ':', ',']);
        let after = query.strip_prefix(end).unwrap_or_default();
        format!("{path}{MASK}{after}")
    };
    text.split_inclusive(char::is_whitespace)
        .map(mask)
        .collect()
}

/// Whether a parameter's name suggests that the query authorises the request.
fn authorises(query: &str) -> bool {
    const ENDINGS: [&str; 11] = [
        "sig",
        "signature",
        "token",
        "key",
        "keyid",
        "credential",
        "secret",
        "password",
        "passwd",
        "pwd",
        "auth",
    ];
    let mut parameters = query
        .split(['&', ';'])
        .filter_map(|pair| pair.split_once('='));
    parameters.any(|(name, _)| {
        let name = name.to_ascii_lowercase();
        ENDINGS.iter().any(|ending| name.ends_with(ending))
    })
}

/// Masks the password of every URL in a text, and every query that holds a signature or a token.
/// All output passes through it, by way of `text::printable` and `text::printable_json`.
pub fn mask_secrets(text: &str) -> String {
    if !text.contains(['@', '?', ';']) {
        return text.to_owned();
    }
    mask_queries(&mask_passwords(text), authorises)
}

/// The same for another program's output, in which every query is masked.
pub fn mask_url_secrets(text: &str) -> String {
    mask_queries(&mask_passwords(text), |query| query.contains('='))
}

/// A URL whose query or user name may authorise the request, so neither is ever shown.
#[derive(Clone, PartialEq, Eq)]
pub struct PrivateUrl(Url);

impl PrivateUrl {
    /// The error does not quote the text, which may hold a signature.
    pub fn parse(text: &str) -> Result<Self, String> {
        match Url::parse(text.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(PrivateUrl(url)),
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
                Err("the URL must start with http:// or https://".into())
            }
            Err(error) => Err(format!("not a URL: {error}")),
        }
    }

    pub fn expose(&self) -> &Url {
        &self.0
    }

    /// The user and the password, as Basic authentication sends them.
    pub fn login(&self) -> Option<Secret> {
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
        let (user, password) = (self.0.username(), self.0.password().unwrap_or_default());
        let has_login = !user.is_empty() || !password.is_empty();
        has_login.then(|| Secret::new(format!("{}:{}", decode(user), decode(password))))
    }

    /// The parts of the URL to mask if a reply quotes them.
    pub fn secrets(&self) -> Vec<Secret> {
        let query = self.0.query().unwrap_or_default();
        let escaped = query
            .split('&')
            .filter_map(|pair| pair.split_once('='))
            .map(|(_, value)| Secret::new(value));
        let plain = self.0.query_pairs().map(|(_, value)| Secret::new(value));
        // Short values, as in `verbose=true`, are no signatures.
        let values = escaped
            .chain(plain)
            .chain([Secret::new(query)])
            .filter(|value| value.0.len() >= 6);
        values.chain(self.0.password().map(Secret::new)).collect()
    }
}

impl fmt::Display for PrivateUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            self.0.origin().ascii_serialization(),
            self.0.path()
        )
    }
}

impl fmt::Debug for PrivateUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_masked_whatever_it_holds() {
        for password in ["PW", "a/b", "12/b", "a@b/c", "a:b", "a?b#c", "a'b\"c"] {
            assert_eq!(
                mask_secrets(&format!("at postgres://u:{password}@h/db now")),
                "at postgres://u:[redacted]@h/db now"
            );
        }
    }

    #[test]
    fn a_token_in_place_of_a_user_is_masked() {
        let url = "https://0123456789abcdefghij@git.example/x";
        assert_eq!(mask_secrets(url), "https://[redacted]@git.example/x");
    }

    #[test]
    fn a_query_that_authorises_is_masked_and_its_quote_is_kept() {
        for query in [
            "X-Amz-Signature=S",
            "a=1&sig=S",
            "temp_url_sig=S",
            "access_token=S",
        ] {
            assert_eq!(
                mask_secrets(&format!("curl 'https://h/p?{query}' -f")),
                "curl 'https://h/p?[redacted]' -f"
            );
        }
    }

    #[test]
    fn a_url_is_found_however_it_is_written() {
        for text in [
            r#"{"u":"https:\/\/u:hunter2@h"}"#,
            "HTTPS://hunter2hunter2hunter2@h",
            "h.example.com?token=hunter2",
            "jdbc:sqlserver://h;user=a;password=hunter2",
        ] {
            assert!(!mask_secrets(text).contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn text_without_a_secret_is_left_alone() {
        for text in [
            "https://registry.example:5000/image@sha256:0a",
            "http://registry:5000/image@sha256:0a",
            r#"{"a":"http://db:80","m":"me@x.com"}"#,
            "http://h/p?keyword=a&bypass=1&design=2",
            "http://[::1]:80/@me",
            "http://h/a:b@c",
            "ssh://git@host and getty@tty1.service",
            "http://h/health?full=1",
            "postgres://u:[redacted]@h/p?[redacted]",
        ] {
            assert_eq!(mask_secrets(text), text);
        }
    }
}
