//! Chooses where credentials come from.
//!
//! Invariant: a store is never built without a source, since `object_store` would then ask the instance metadata service.

use object_store::aws::AmazonS3Builder;

use super::settings::{Layer, Profile, variable};
use crate::flags::STORAGE_OPTIONS;

/// It has no `Debug`, since it holds secrets.
#[derive(Clone, Hash)]
pub(super) enum Credentials {
    Anonymous,
    Keys {
        id: String,
        secret: String,
        token: Option<String>,
    },
    WebIdentity {
        token_file: String,
        role: String,
        session: String,
        endpoint: Option<String>,
    },
    /// A path at the address that ECS gives its tasks.
    Task(String),
    Container {
        url: String,
        token_file: String,
    },
    Instance {
        endpoint: Option<String>,
    },
}

impl Credentials {
    /// The first that is set: by the caller, in the environment, in the profile, for a container, or for the instance.
    pub(super) fn choose(given: &Layer, environment: &Layer, profile: &Profile, all: &Layer) -> Result<Self, String> {
        // A profile that the caller names outranks the environment.
        let layers = [Some(given), given.get("profile").is_none().then_some(environment)];
        for layer in layers.into_iter().flatten() {
            if let Some(found) = Self::within(layer, all)? {
                return Ok(found);
            }
        }
        if let Some(key) = profile.unsupported {
            let name = &profile.name;
            return Err(format!(
                "the AWS profile {name:?} signs in by {key}, which ecp cannot do; set the variables that `aws configure export-credentials --profile {name} --format env` prints"
            ));
        }
        if let Some(found) = Self::within(&profile.options, all)? {
            return Ok(found);
        }
        if let Some(path) = all.get("container_credentials_relative_uri") {
            return Ok(Self::Task(path.into()));
        }
        if let Some(url) = all.get("container_credentials_full_uri") {
            let token_file = all.get("container_authorization_token_file").ok_or(
                "container credentials at a full URI need a token in a file; set AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
            )?;
            return Ok(Self::Container { url: url.into(), token_file: token_file.into() });
        }
        let disabled = variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        match all.switch("instance_metadata")? {
            Some(true) if disabled => Err(
                "no credentials were found, and AWS_EC2_METADATA_DISABLED forbids asking the instance metadata service; unset it".into(),
            ),
            Some(true) => {
                Ok(Self::Instance { endpoint: all.get("metadata_endpoint").map(|url| url.trim_end_matches('/').into()) })
            }
            _ => Err(format!(
                "no credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or pass keys in {STORAGE_OPTIONS}. To ask the EC2 instance metadata service, set ECP_INSTANCE_METADATA=true. For a public bucket, set ECP_ANONYMOUS=true"
            )),
        }
    }

    /// Keys are never put together from two layers.
    fn within(layer: &Layer, all: &Layer) -> Result<Option<Self>, String> {
        if layer.switch("anonymous")? == Some(true) && all.switch("anonymous")? == Some(true) {
            return Ok(Some(Self::Anonymous));
        }
        // A key that was read from a file often ends in a line break, which no header can hold.
        let key = |name: &str| match layer.get(name).map(str::trim) {
            Some(key) if key.chars().any(|letter| letter.is_control() || !letter.is_ascii()) => {
                Err(format!("{name} holds a character that no key has; copy it again"))
            }
            key => Ok(key.map(str::to_owned)),
        };
        match (key("access_key_id")?, key("secret_access_key")?, layer.get("web_identity_token_file")) {
            (Some(id), Some(secret), _) => Ok(Some(Self::Keys { id, secret, token: key("session_token")? })),
            (None, None, None) => Ok(None),
            (None, None, Some(token_file)) => Ok(Some(Self::WebIdentity {
                token_file: token_file.into(),
                role: all.get("role_arn").ok_or("a web identity needs a role; set AWS_ROLE_ARN")?.into(),
                session: all.get("role_session_name").unwrap_or("ecp").into(),
                endpoint: all.get("endpoint_url_sts").map(str::to_owned),
            })),
            _ => {
                Err("half of the credentials is missing; give AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY together"
                    .into())
            }
        }
    }

    pub(super) fn configure(&self, builder: AmazonS3Builder) -> AmazonS3Builder {
        use object_store::aws::AmazonS3ConfigKey as Key;
        let options = match self {
            // Without keys, even unused ones, the builder would fall back on the instance.
            Self::Anonymous => vec![(Key::AccessKeyId, Some("none")), (Key::SecretAccessKey, Some("none"))],
            Self::Keys { id, secret, token } => {
                vec![
                    (Key::AccessKeyId, Some(&**id)),
                    (Key::SecretAccessKey, Some(secret)),
                    (Key::Token, token.as_deref()),
                ]
            }
            Self::WebIdentity { token_file, role, session, endpoint } => vec![
                (Key::WebIdentityTokenFile, Some(&**token_file)),
                (Key::RoleArn, Some(role)),
                (Key::RoleSessionName, Some(session)),
                (Key::StsEndpoint, endpoint.as_deref()),
            ],
            Self::Task(path) => vec![(Key::ContainerCredentialsRelativeUri, Some(&**path))],
            Self::Container { url, token_file } => vec![
                (Key::ContainerCredentialsFullUri, Some(&**url)),
                (Key::ContainerAuthorizationTokenFile, Some(token_file)),
            ],
            Self::Instance { endpoint } => vec![(Key::MetadataEndpoint, endpoint.as_deref())],
        };
        let set = options.into_iter().filter_map(|(key, value)| Some((key, value?)));
        set.fold(builder, |builder, (key, value)| builder.with_config(key, value))
    }
}
