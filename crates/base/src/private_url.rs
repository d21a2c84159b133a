//! A URL that is shown without its secrets.

use std::fmt;

use url::Url;

use super::secret::{Secret, mask_url_secrets, url_passwords};

/// A URL whose query or user name may authorise the request, so neither is ever shown.
#[derive(Clone, PartialEq, Eq)]
pub struct PrivateUrl {
    url: Url,
    shown: String,
}

impl PrivateUrl {
    /// The error does not quote the text, which may hold a signature.
    pub fn parse(text: &str) -> Result<Self, String> {
        match Url::parse(text.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(PrivateUrl {
                shown: shown(&url, text.trim()),
                url,
            }),
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
                Err("the URL must start with http:// or https://".into())
            }
            Err(error) => Err(format!("not a URL: {error}")),
        }
    }

    pub fn expose(&self) -> &Url {
        &self.url
    }

    /// The user and the password, as Basic authentication sends them.
    pub fn login(&self) -> Option<Secret> {
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
        let (user, password) = (self.url.username(), self.url.password().unwrap_or_default());
        let has_login = !user.is_empty() || !password.is_empty();
        has_login.then(|| Secret::new(format!("{}:{}", decode(user), decode(password))))
    }

    /// The parts of the URL to mask if a reply quotes them.
    pub fn secrets(&self) -> Vec<Secret> {
        let query = self.url.query().unwrap_or_default();
        let escaped = query
            .split('&')
            .filter_map(|pair| pair.split_once('='))
            .map(|(_, value)| Secret::new(value));
        let plain = self.url.query_pairs().map(|(_, value)| Secret::new(value));
        // Short values, as in `verbose=true`, are no signatures.
        let values = escaped
            .chain(plain)
            .chain([Secret::new(query)])
            .filter(|value| value.expose().len() >= 6);
        values.chain(self.url.password().map(Secret::new)).collect()
    }
}

/// The origin and the path. A password with an unescaped `/`, `?` or `#` is parsed as a port, a
/// path and so on, so such a URL is masked as it was typed.
fn shown(url: &Url, typed: &str) -> String {
    let first_parameter = url.query().and_then(|query| query.split('=').next());
    let mut parts = [Some(url.path()), first_parameter, url.fragment()].into_iter();
    if parts.any(|part| part.is_some_and(|part| part.contains('@')))
        && !url_passwords(typed).is_empty()
    {
        let masked = mask_url_secrets(typed);
        return masked.split(['?', '#']).next().unwrap_or_default().into();
    }
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

impl fmt::Display for PrivateUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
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

    fn shown(text: &str) -> String {
        PrivateUrl::parse(text).unwrap().to_string()
    }

    #[test]
    fn a_password_that_is_parsed_as_another_part_is_not_shown() {
        for password in ["/PW", "80/PW", "12/PW", "12#PW", "12?PW", "/P?W", "P@W/PW"] {
            let url = format!("http://admin:{password}@h:8080/x?full");
            assert_eq!(shown(&url), "http://admin:[redacted]@h:8080/x");
        }
    }

    #[test]
    fn any_other_url_is_shown_as_its_origin_and_path() {
        assert_eq!(shown("http://u:PW@web:81/x?a=b@c"), "http://web:81/x");
        assert_eq!(shown("http://web:81/x?a=b@c"), "http://web:81/x");
        assert_eq!(shown("http://web/a@b"), "http://web/a@b");
    }
}
