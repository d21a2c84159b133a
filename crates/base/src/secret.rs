//! Values that must never reach a log, a report or the record.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Range;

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

/// Splits a word of several URLs, as in `a://u:p@h,b://u:p@h`, into the first login and the rest.
/// People leave `/`, `@` and even `://` in a password unescaped, so a login runs to the last `@`
/// before the next URL. The `@` of an image's digest is not one.
fn split_after_login<'a>(word: &'a str, slashes: &str) -> Option<(&'a str, &'a str)> {
    fn splits(text: &str) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        text.match_indices('@')
            .filter_map(|(at, _)| Some((text.get(..at)?, text.get(at + 1..)?)))
            .filter(|(_, rest)| !rest.starts_with("sha256:"))
    }
    let next_url = || {
        let (_, login) = word.split_once(slashes)?;
        let (_, password) = login.split_once(':')?;
        let (_, host) = splits(password).next()?;
        let (_, next) = host.split_once([',', ';', '"', '\'', '=', '|'])?;
        Some(word.len() - next.len() + next.find(slashes)?)
    };
    let (first_url, _) = word.split_at(next_url().unwrap_or(word.len()));
    let (login, _) = splits(first_url).next_back()?;
    Some((login, word.get(login.len() + 1..)?))
}

/// Whether the two sides of a colon can only be a host and its port. `http://a:12/b@c` may be
/// either that or a login, and so is masked.
fn is_host_and_port(before: &str, after: &str) -> bool {
    let rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_host = before == "localhost" || before.parse::<Ipv4Addr>().is_ok();
    is_host && rest.len() < after.len() && rest.starts_with(['/', '?', '"', '\'', ','])
}

/// Where the password starts in the text before a login's `@`. A long user name without a password
/// is a token.
fn password_start(text: &str, slashes: &str) -> Option<usize> {
    const MIN_TOKEN: usize = 16;
    text.match_indices(slashes).find_map(|(at, _)| {
        let (before, rest) = text.split_at(at);
        let login = rest.strip_prefix(slashes)?;
        let (user, rest) = login.split_at(login.find([':', '/', '[', '?']).unwrap_or(login.len()));
        let scheme = before.rsplit(|c: char| !c.is_ascii_alphabetic()).next()?;
        let is_http = ["http", "https"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(scheme));
        let name = user.split('@').next()?;
        let is_token = is_http && name.len() >= MIN_TOKEN && !name.contains(['"', ',']);
        let secret = match rest.strip_prefix(':') {
            _ if is_token && (rest.is_empty() || name != user) => login,
            Some(password) if !is_host_and_port(user, password) => password,
            _ => return None,
        };
        Some(text.len() - secret.len())
    })
}

/// Where the passwords of all URLs are in a text. `slashes` is what follows a scheme.
fn password_ranges(text: &str, slashes: &str) -> Vec<Range<usize>> {
    let (mut ranges, mut word_end) = (Vec::new(), 0);
    // Compact JSON has no white space between its strings.
    let words = text
        .split_inclusive(char::is_whitespace)
        .flat_map(|word| word.split_inclusive("\",\""))
        .flat_map(|word| word.split_inclusive("\"},"))
        .flat_map(|word| word.split_inclusive("\"],"));
    for mut word in words {
        word_end += word.len();
        while let Some((login, rest)) = split_after_login(word, slashes) {
            let offset = word_end - word.len();
            let start = password_start(login, slashes);
            ranges.extend(start.map(|start| offset + start..offset + login.len()));
            word = rest;
        }
    }
    ranges
}

/// The passwords of all URLs in a text.
pub fn url_passwords(text: &str) -> Vec<Secret> {
    let ranges = password_ranges(text, "://").into_iter();
    let passwords = ranges.filter_map(|range| text.get(range));
    // A long e-mail address as the user is taken for a token, and so is in the range too.
    passwords
        .flat_map(|all| [Some(all), all.split_once(':').map(|(_, rest)| rest)])
        .flatten()
        .map(Secret::new)
        .collect()
}

/// Where the secret queries are in a text. Python's HTTP clients quote a URL from its path on, so a
/// slash is enough to make one. JDBC puts its parameters after a semicolon.
fn query_ranges(text: &str, is_secret: fn(&str) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut word_end = 0;
    let words = text.split_inclusive(char::is_whitespace);
    words.filter_map(move |word| {
        word_end += word.len();
        let mark = if word.contains("jdbc:") { "?;" } else { "?" };
        let (path, query) = word.split_once(|c| mark.contains(c))?;
        let secret = query
            .trim_end()
            .trim_end_matches(['"', '\'', '`', ')', ';', ':', ',']);
        let start = word_end - query.len();
        (authorises(query) || (path.contains('/') && is_secret(query)))
            .then_some(start..start + secret.len())
    })
}

/// A password may hold a `?` and a query an `@`, so both are looked for before either is masked.
fn mask(text: &str, is_secret_query: fn(&str) -> bool) -> String {
    let mut ranges = password_ranges(text, "://");
    // JSON may escape the slashes.
    ranges.extend(password_ranges(text, r":\/\/"));
    ranges.extend(query_ranges(text, is_secret_query));
    ranges.sort_by_key(|range| range.start);
    let (mut masked, mut copied) = (String::new(), 0);
    for range in ranges {
        if range.start > copied {
            masked.extend([text.get(copied..range.start).unwrap_or_default(), MASK]);
        }
        copied = copied.max(range.end);
    }
    masked + text.get(copied..).unwrap_or_default()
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
    mask(text, authorises)
}

/// The same for another program's output, in which every query is masked.
pub fn mask_url_secrets(text: &str) -> String {
    mask(text, |query| query.contains('='))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_masked_whatever_it_holds() {
        let plain = ["PW", "a/b", "a@b/c", "a:b", "a?b#c", "a'b\"c"];
        let like_a_port = ["12/b", "12/", "12?b", "12,b", "12'b", "12\"b"];
        let like_a_url = ["a://b", "://", "12://b", "a,b://c", "a@b://c", "a://b:c"];
        for password in plain.iter().chain(&like_a_port).chain(&like_a_url) {
            for start in ["postgres://u", "http://u", "https://first.last@example.com"] {
                let text = format!("at {start}:{password}@h/db now");
                assert_eq!(
                    mask_secrets(&text),
                    format!("at {start}:[redacted]@h/db now")
                );
                assert!(url_passwords(&text).contains(&Secret::new(*password)));
            }
        }
    }

    #[test]
    fn each_url_of_a_word_keeps_its_host() {
        for text in [
            "http://u:PW@a:1,http://v:PW@b:2",
            r#"["amqp://u:PW@a","amqp://v:PW@b"]"#,
            "https://u:PW@registry/image@sha256:0a,https://v:PW@b",
            "--to=me@x.com,--url=http://localhost:80/?next=ftp://u:PW@a",
        ] {
            assert_eq!(mask_secrets(text), text.replace("PW", MASK));
        }
    }

    #[test]
    fn a_token_in_place_of_a_user_is_masked() {
        let url = "https://0123456789abcdefghij@git.example/x";
        assert_eq!(mask_secrets(url), "https://[redacted]@git.example/x");
    }

    #[test]
    fn the_password_of_a_user_as_long_as_a_token_is_known_by_itself() {
        let passwords = url_passwords("https://firstname.lastname@example.com:hunter2@h");
        assert_eq!(scrub("wrong: hunter2", &passwords), "wrong: [redacted]");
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
            "https://hunter2hunter2hunter2@h:443/repo@main",
            "https://hunter2hunter2hunter2@h/repo@main",
            "https://hunter2hunter2hunter2@a,https://hunter2hunter2hunter2@b",
            "mysql://localhost:1hunter2@h",
            "jdbc:postgresql://db:5432/app?user=me@srv&password=hunter2",
            "https://api:8443/v1?email=a@b.com&token=hunter2",
            "mysql://db:3306/app?password=a@hunter2",
            "postgres://u:hunter2?key=hunter2@h",
            r#"{"u":"https://u:hunter2@h","m":"me@x.com"}"#,
            "http://localhost:1/a@b,http://u:hunter2@c",
            "http://h/p,https://hunter2hunter2hunter2@a,http://u:hunter2@c",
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
            r#"{"a":"http://web:80/health","s":"down","m":"me@x.com"}"#,
            r#"[{"a":"http://web"},{"m":"me@x.com"}]"#,
            "https://www.example-company.com,me@x.com",
            "http://h/p?keyword=a&bypass=1&design=2",
            "http://[::1]:80/@me",
            "http://localhost:8080/users/me@x.com",
            "http://10.0.0.1:8080/users/me@x.com",
            "http://h/a:b@c",
            "ssh://git@host and getty@tty1.service",
            "http://h/health?full=1",
            "postgres://u:[redacted]@h/p?[redacted]",
        ] {
            assert_eq!(mask_secrets(text), text);
        }
    }
}
