//! Finds each storage option: in what the caller gave, else in the environment, else in the AWS profile.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ini::{Ini, ParseOption};

/// Each option's name, its other spellings, and its environment variables in order of precedence.
const OPTIONS: [(&str, &[&str], &[&str]); 26] = [
    ("access_key_id", &["key"], &["AWS_ACCESS_KEY_ID"]),
    ("secret_access_key", &["secret"], &["AWS_SECRET_ACCESS_KEY"]),
    ("session_token", &["token"], &["AWS_SESSION_TOKEN"]),
    ("region", &["default_region", "region_name"], &["AWS_REGION", "AWS_DEFAULT_REGION"]),
    ("endpoint_url", &["endpoint", "endpoint_url_s3"], &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]),
    ("profile", &["profile_name"], &["AWS_PROFILE"]),
    ("anonymous", &["anon", "skip_signature"], &["ECP_ANONYMOUS", "AWS_SKIP_SIGNATURE"]),
    ("web_identity_token_file", &[], &["AWS_WEB_IDENTITY_TOKEN_FILE"]),
    ("role_arn", &[], &["AWS_ROLE_ARN"]),
    ("role_session_name", &[], &["AWS_ROLE_SESSION_NAME"]),
    ("endpoint_url_sts", &[], &["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"]),
    ("container_credentials_relative_uri", &[], &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"]),
    ("container_credentials_full_uri", &[], &["AWS_CONTAINER_CREDENTIALS_FULL_URI"]),
    ("container_authorization_token_file", &[], &["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]),
    ("instance_metadata", &[], &["ECP_INSTANCE_METADATA"]),
    ("metadata_endpoint", &[], &["AWS_EC2_METADATA_SERVICE_ENDPOINT"]),
    ("ca_bundle", &[], &["AWS_CA_BUNDLE"]),
    ("allow_http", &[], &["AWS_ALLOW_HTTP"]),
    ("virtual_hosted_style_request", &[], &["AWS_VIRTUAL_HOSTED_STYLE_REQUEST"]),
    ("request_payer", &["requester_pays"], &["AWS_REQUEST_PAYER"]),
    ("server_side_encryption", &[], &["AWS_SERVER_SIDE_ENCRYPTION"]),
    ("sse_kms_key_id", &[], &["AWS_SSE_KMS_KEY_ID"]),
    ("timeout", &[], &["ECP_TIMEOUT"]),
    ("retries", &["max_retries"], &["ECP_RETRIES"]),
    ("lease", &[], &["ECP_LEASE"]),
    ("grace_period", &[], &["ECP_GRACE_PERIOD"]),
];

/// The longest time that an option can give, so that sums of times cannot overflow: ten years.
const MOST_SECONDS: f64 = 3.2e8;

/// Options by name. It has no `Debug`, since some are secrets.
#[derive(Clone, Default, Hash)]
pub(super) struct Layer(BTreeMap<&'static str, String>);

/// An option's name, however it is spelled.
fn name_of(spelling: &str) -> Option<&'static str> {
    let spelling = spelling.to_ascii_lowercase();
    let spelling = spelling.strip_prefix("aws_").unwrap_or(&spelling);
    OPTIONS.iter().find(|(name, others, _)| *name == spelling || others.contains(&spelling)).map(|option| option.0)
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Layer {
    pub(super) fn given(options: &BTreeMap<String, String>) -> Result<Self, String> {
        let known = |(spelling, value): (&String, &String)| match name_of(spelling) {
            Some(name) => Ok((name, value.clone())),
            None => {
                let names = OPTIONS.map(|option| option.0).join(", ");
                Err(format!("{spelling:?} is not a storage option; use one of: {names}"))
            }
        };
        options.iter().map(known).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn environment() -> Self {
        let set = |(name, _, variables): &(&'static str, _, &[&str])| {
            Some((*name, variables.iter().find_map(|name| variable(name))?))
        };
        Self(OPTIONS.iter().filter_map(set).collect())
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        debug_assert_eq!(name_of(name), Some(name));
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// These options, and those of `lower` that they lack.
    pub(super) fn over(&self, lower: &Self) -> Self {
        Self(lower.0.clone().into_iter().chain(self.0.clone()).collect())
    }

    pub(super) fn switch(&self, name: &str) -> Result<Option<bool>, String> {
        let parse = |value: &str| match &*value.to_ascii_lowercase() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(format!("the storage option {name} must be true or false")),
        };
        self.get(name).map(parse).transpose()
    }

    fn seconds(&self, name: &str, least: f64, default: u64) -> Result<Duration, String> {
        let Some(text) = self.get(name) else { return Ok(Duration::from_secs(default)) };
        let seconds = text.trim_end_matches('s').parse().ok().filter(|seconds| *seconds >= least);
        (seconds.map(|seconds: f64| Duration::from_secs_f64(seconds.min(MOST_SECONDS))))
            .ok_or_else(|| format!("the storage option {name} must be a number of seconds, {least} or more"))
    }
}

/// A profile of `~/.aws/config` and `~/.aws/credentials`.
#[derive(Default)]
pub(super) struct Profile {
    pub(super) name: String,
    pub(super) options: Layer,
    /// A key that asks for a way of signing in which ecp lacks.
    pub(super) unsupported: Option<&'static str>,
}

impl Profile {
    /// A profile that is `named` must exist.
    pub(super) fn read(named: Option<&str>) -> Result<Self, String> {
        let (mut profile, mut found) = (Self { name: named.unwrap_or("default").into(), ..Self::default() }, false);
        for (file, moved) in [("config", "AWS_CONFIG_FILE"), ("credentials", "AWS_SHARED_CREDENTIALS_FILE")] {
            let at_home = || Some(std::env::home_dir()?.join(".aws").join(file));
            let Some(path) = variable(moved).map(PathBuf::from).or_else(at_home) else { continue };
            let Ok(text) = std::fs::read_to_string(&path) else { continue };
            let plain = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
            // The parser's own message may quote the line.
            let sections = Ini::load_from_str_opt(text.trim_start_matches('\u{feff}'), plain)
                .map_err(|error| format!("line {} of {} is not valid; mend it", error.line, path.display()))?;
            for (title, section) in sections.iter() {
                if title.map(|title| title.strip_prefix("profile ").unwrap_or(title).trim()) != Some(&profile.name) {
                    continue;
                }
                found = true;
                let options = section.iter().filter_map(|(key, value)| Some((name_of(key)?, value.to_owned())));
                profile.options.0.extend(options);
                let others =
                    ["source_profile", "credential_source", "credential_process", "sso_session", "sso_start_url"];
                profile.unsupported = others.into_iter().find(|key| section.contains_key(key)).or(profile.unsupported);
            }
        }
        if !found && profile.name != "default" {
            return Err(format!(
                "there is no AWS profile called {:?}; add it to ~/.aws/config, or choose another",
                profile.name
            ));
        }
        Ok(profile)
    }
}

/// How long things may take.
#[derive(Debug, Clone, Copy)]
pub(super) struct Patience {
    /// For a request that makes no progress.
    pub(super) timeout: Duration,
    pub(super) retries: u32,
    /// For a writer that does not renew its lease.
    pub(super) lease: Duration,
    /// For readers of a commit that has been replaced.
    pub(super) grace_period: Duration,
}

impl Patience {
    /// By default, a store that refuses is tried for about 7 seconds, and one that is silent for a minute.
    pub(super) fn of(options: &Layer) -> Result<Self, String> {
        let retries = options.get("retries").map_or(Ok(7), str::parse);
        Ok(Self {
            timeout: options.seconds("timeout", 0.01, 15)?,
            retries: retries.map_err(|_| "the storage option retries must be a whole number, 0 or more")?,
            lease: options.seconds("lease", 1.0, 30)?,
            grace_period: options.seconds("grace_period", 0.0, 3600)?,
        })
    }
}
