//! Tells URLs from paths, and keeps their secrets out of messages.

use std::path::{Path, PathBuf};

use crate::error::EcpError;

/// Whether this is meant as a URL. That includes `s3:/bucket`, which is what a path library makes of one.
pub(crate) fn is_url(path: &Path) -> bool {
    let Some((scheme, rest)) = path.to_str().and_then(|text| text.split_once(":/")) else { return false };
    let is_scheme = scheme.len() > 1 && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_scheme && (rest.starts_with('/') || matches!(scheme, "s3" | "http" | "https"))
}

/// A URL without its user, password and query, any of which may be a secret. A local path stays as it is.
#[doc(hidden)]
pub fn redacted(path: &Path) -> PathBuf {
    let Some((scheme, rest)) = path.to_str().filter(|_| is_url(path)).and_then(|text| text.split_once(':')) else {
        return path.to_owned();
    };
    let (slashes, rest) = rest.split_at(rest.len() - rest.trim_start_matches('/').len());
    // A key may hold any character, but a bucket's name has no colon.
    let is_bucket = scheme.eq_ignore_ascii_case("s3");
    let shown = if is_bucket { rest } else { rest.split(['?', '#']).next().unwrap_or_default() };
    let host = shown.split('/').next().unwrap_or_default();
    let is_port = |text: &str| !is_bucket && (text.bytes().all(|byte| byte.is_ascii_digit()) || text.ends_with(']'));
    let place = match host.rsplit_once('@') {
        Some((user, _)) => &shown[user.len() + 1..],
        // What seemed to end the host is part of a password.
        None if rest.contains('@') && host.rsplit_once(':').is_some_and(|(_, after)| !is_port(after)) => {
            shown.split_once('@').map_or("", |(_, place)| place)
        }
        None => shown,
    };
    format!("{scheme}:{slashes}{place}").into()
}

/// The refusal of a URL by a program that was compiled without object storage.
#[cfg(not(feature = "remote"))]
pub(crate) fn needs_remote(url: &Path) -> EcpError {
    EcpError::Unsupported(format!(
        "{}: this program was compiled without object storage; turn on the `remote` feature of ecp_core",
        redacted(url).display()
    ))
}

/// The refusal of a URL for `cause`.
#[cfg(feature = "remote")]
pub(super) fn refused(url: &Path, cause: impl std::fmt::Display) -> EcpError {
    crate::error::invalid!("{}: {cause}", redacted(url).display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_password_is_shown_whatever_characters_it_has() {
        for (url, shown) in [
            ("https://me:secret@host:8080/x?sig=secret", "https://host:8080/x"),
            ("https://me:sec/ret@host/x", "https://host/x"),
            ("https://me:sec#ret@host/x", "https://"),
            ("https://me:sec?ret@host/x", "https://"),
            ("s3://key:sec/ret@bucket/x", "s3://bucket/x"),
            ("s3://key:sec@ret@bucket/x", "s3://bucket/x"),
            ("https://host:8080/a@b", "https://host:8080/a@b"),
            ("http://[::1]/a@b", "http://[::1]/a@b"),
            ("s3://bucket/a:b@c?d", "s3://bucket/a:b@c?d"),
        ] {
            assert_eq!(redacted(Path::new(url)).to_str(), Some(shown));
        }
    }
}
