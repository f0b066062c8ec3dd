//! HDF5's types, filters and attributes in ecp's terms.

use rust_hdf5::format::messages::datatype::IeeeFormat;
use rust_hdf5::{DatatypeMessage, Filter, H5Attribute};
use serde_json::Value as Json;

use crate::formats::array::Metadata;
use crate::formats::json::summarise;
use crate::formats::scalar::Scalar;

pub(super) fn scalar_of(datatype: &DatatypeMessage) -> Scalar {
    use DatatypeMessage as Type;
    let other = |name: &str| Scalar::Other(name.into());
    match datatype {
        Type::FloatingPoint {
            size: 2,
            exponent_location: 7,
            exponent_size: 8,
            mantissa_size: 7,
            exponent_bias: 127,
            ..
        } => Scalar::Bf16,
        Type::FloatingPoint { size, .. } => match datatype.ieee_format() {
            Some(IeeeFormat::Binary16) => Scalar::F16,
            Some(IeeeFormat::Binary32) => Scalar::F32,
            Some(IeeeFormat::Binary64) => Scalar::F64,
            None => Scalar::Other(format!("non-standard float of {size} bytes")),
        },
        Type::FixedPoint { size: size @ (1 | 2 | 4 | 8), signed, bit_offset: 0, bit_precision, .. }
            if u32::from(*bit_precision) == 8 * size =>
        {
            if *signed {
                Scalar::Int(*size as usize)
            } else {
                Scalar::UInt(*size as usize)
            }
        }
        Type::FixedPoint { bit_precision, .. } => Scalar::Other(format!("integer of {bit_precision} bits")),
        Type::FixedString { .. } | Type::VarLenString { .. } => Scalar::Text,
        // h5py's booleans.
        Type::Enum { base, members }
            if base.element_size() == 1 && members.iter().map(|m| &m.name).eq(["FALSE", "TRUE"]) =>
        {
            Scalar::Bool
        }
        // PyTables' booleans.
        Type::BitField { size: 1, .. } => Scalar::Bool,
        // h5py's datetime64.
        Type::Opaque { size: 8, tag } if tag.starts_with("NUMPY:<M8") => Scalar::from_numpy(&tag["NUMPY:".len()..]).0,
        Type::Enum { base, .. } => scalar_of(base),
        Type::Compound { members, .. } if members.iter().map(|m| &m.name).eq(["r", "i"]) => other("complex"),
        Type::Compound { .. } => other("compound records"),
        Type::VarLenSequence { .. } => other("variable-length lists"),
        Type::Array { .. } => other("nested arrays"),
        _ => other("opaque values"),
    }
}

/// The value of `fill`, if it is what netCDF writes for the masked values of a variable that names no `_FillValue`.
pub(super) fn netcdf_default_fill(scalar: &Scalar, fill: &[u8]) -> Option<Json> {
    const FLOAT: f64 = 9.969_209_968_386_869e36;
    let (bytes, value): (Vec<u8>, Json) = match scalar {
        Scalar::F32 => ((FLOAT as f32).to_le_bytes().into(), FLOAT.into()),
        Scalar::F64 => (FLOAT.to_le_bytes().into(), FLOAT.into()),
        Scalar::Int(4) => ((i32::MIN + 1).to_le_bytes().into(), (i32::MIN + 1).into()),
        Scalar::Int(8) => ((i64::MIN + 2).to_le_bytes().into(), (i64::MIN + 2).into()),
        _ => return None,
    };
    (bytes == fill).then_some(value)
}

pub(super) fn known_filter(id: u16) -> Option<&'static str> {
    Some(match id {
        1 => "gzip",
        2 => "shuffle",
        3 => "fletcher32",
        4 => "szip",
        5 => "nbit",
        6 => "scaleoffset",
        307 => "bzip2",
        32000 => "lzf",
        32001 => "blosc",
        32004 => "lz4",
        32008 => "bitshuffle",
        32015 => "zstd",
        32022 => "bitgroom",
        32023 => "bitround",
        32026 => "blosc2",
        _ => return None,
    })
}

pub(super) fn filter_name(filter: &Filter) -> String {
    match (known_filter(filter.id), filter.name.as_deref()) {
        (Some(name), _) => name.into(),
        (None, Some(name)) => format!("filter {} ({:?})", filter.id, name.split(';').next().unwrap_or(name)),
        (None, None) => format!("filter {}", filter.id),
    }
}

pub(super) fn attributes(names: Vec<String>, open: impl Fn(&str) -> rust_hdf5::Result<H5Attribute>) -> Metadata {
    let value = |attribute: H5Attribute| -> rust_hdf5::Result<Json> {
        let (scalar, shape) = (scalar_of(&attribute.datatype()?), attribute.shape()?);
        let mut values: Vec<Json> = match &scalar {
            Scalar::Text => attribute.read_strings_lossy()?.into_iter().map(Json::from).collect(),
            Scalar::Bool => attribute.read_raw()?.into_iter().map(|byte| Json::from(byte != 0)).collect(),
            Scalar::Int(_) => attribute.read_numeric_as::<i64>()?.into_iter().map(Json::from).collect(),
            Scalar::UInt(_) => attribute.read_numeric_as::<u64>()?.into_iter().map(Json::from).collect(),
            Scalar::Other(name) => return Ok(format!("<{name}>").into()),
            _ => attribute.read_numeric_as::<f64>()?.into_iter().map(float).collect(),
        };
        Ok(if shape.is_empty() {
            values.pop().unwrap_or_default()
        } else {
            summarise(values.len() as u64, &scalar).unwrap_or(values.into())
        })
    };
    let pair = |name: String| (open(&name).and_then(value).unwrap_or_else(|_| "<unreadable>".into()), name);
    names.into_iter().map(pair).map(|(value, name)| (name, value)).collect()
}

/// JSON has no infinity, so that is spelt out, as zarr does.
fn float(value: f64) -> Json {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ => value.into(),
    }
}
