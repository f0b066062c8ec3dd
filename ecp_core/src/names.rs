//! Gives a fieldless enum the names that flags, Python arguments and the manifest share.

/// Adds `name`, `FromStr` and serde to an enum that derives strum's `IntoStaticStr` and `VariantArray`. Unlike strum's own
/// `FromStr`, this one lists the names when it fails.
macro_rules! named_enum {
    ($type:ident, $what:literal) => {
        impl $type {
            /// The name used in flags and in JSON.
            pub fn name(self) -> &'static str {
                self.into()
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::error::EcpError;

            fn from_str(text: &str) -> $crate::error::Result<Self> {
                let all = <Self as strum::VariantArray>::VARIANTS.iter().copied();
                all.clone().find(|value| value.name() == text).ok_or_else(|| {
                    let names = all.map(Self::name).collect::<Vec<_>>().join(", ");
                    $crate::error::invalid!("unknown {} {text:?}; use one of: {names}", $what)
                })
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use named_enum;
