//! The types of torch's values.

use crate::formats::scalar::Scalar;

/// The values of a storage class or a dtype, and their size.
pub(super) fn element_type(name: &str) -> (Scalar, u64) {
    let other = |size| (Scalar::Other(name.trim_end_matches("Storage").to_lowercase()), size);
    let scalar = match name.trim_end_matches("Storage") {
        "Half" | "float16" => Scalar::F16,
        "BFloat16" | "bfloat16" => Scalar::Bf16,
        "Float" | "float32" => Scalar::F32,
        "Double" | "float64" => Scalar::F64,
        "Char" | "int8" => Scalar::Int(1),
        "Short" | "int16" => Scalar::Int(2),
        "Int" | "int32" => Scalar::Int(4),
        "Long" | "int64" => Scalar::Int(8),
        "Byte" | "Untyped" | "uint8" => Scalar::UInt(1),
        "uint16" => Scalar::UInt(2),
        "uint32" => Scalar::UInt(4),
        "uint64" => Scalar::UInt(8),
        "Bool" | "bool" => Scalar::Bool,
        "QInt8" | "QUInt8" | "QUInt4x2" | "QUInt2x4" => return other(1),
        "QInt32" => return other(4),
        "ComplexFloat" => return other(8),
        "ComplexDouble" => return other(16),
        _ => return other(0),
    };
    let size = scalar.size() as u64;
    (scalar, size)
}
