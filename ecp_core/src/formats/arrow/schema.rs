//! The columns that an Arrow schema has, and their types.

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};

use crate::formats::scalar::{DAY, MICROSECOND, SECOND, Scalar};

/// A field that is not a struct.
#[derive(Clone)]
pub(super) struct Leaf {
    /// With those of the structs around it, as in `meta.lang`.
    pub(super) name: String,
    /// Its place in the schema, and then in each struct.
    pub(super) path: Vec<usize>,
    pub(super) field: FieldRef,
}

pub(super) fn leaves(fields: &Fields) -> Vec<Leaf> {
    let of_field = |(place, field): (usize, &FieldRef)| {
        let within = |leaf: Leaf| Leaf {
            name: format!("{}.{}", field.name(), leaf.name),
            path: [&[place], &leaf.path[..]].concat(),
            ..leaf
        };
        match field.data_type() {
            DataType::Struct(fields) => leaves(fields).into_iter().map(within).collect(),
            _ => vec![Leaf { name: field.name().clone(), path: vec![place], field: field.clone() }],
        }
    };
    fields.iter().enumerate().flat_map(of_field).collect()
}

/// The items of a list.
pub(super) fn items_of(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// The shape of each row of a tensor column, unless that is one vector.
pub(super) fn tensor_shape(field: &Field) -> Option<Vec<u64>> {
    #[derive(serde::Deserialize)]
    struct Tensor {
        shape: Vec<u64>,
    }
    let json = field.extension_type_metadata()?;
    let is_tensor = field.extension_type_name()? == "arrow.fixed_shape_tensor";
    serde_json::from_str(json).ok().map(|Tensor { shape }| shape).filter(|shape| is_tensor && shape.len() > 1)
}

pub(super) fn is_uuid(field: &Field) -> bool {
    field.extension_type_name() == Some("arrow.uuid")
}

/// Whether the values are bytes, which are read as text if they are.
pub(super) fn holds_bytes(field: &Field) -> bool {
    use DataType::*;
    matches!(field.data_type(), Binary | LargeBinary | BinaryView | FixedSizeBinary(_)) && !is_uuid(field)
}

/// The type of one value of a field that is not a list.
pub(super) fn scalar_of(field: &Field) -> Scalar {
    match (field.extension_type_name(), field.data_type()) {
        (Some("lance.bfloat16"), DataType::FixedSizeBinary(2)) => Scalar::Bf16,
        (Some("arrow.bool8"), DataType::Int8) => Scalar::Bool,
        (_, DataType::Dictionary(_, values)) if !matches!(**values, DataType::Dictionary(..)) => plain_scalar(values),
        (_, data_type) => plain_scalar(data_type),
    }
}

fn plain_scalar(data_type: &DataType) -> Scalar {
    use DataType::*;
    let size = data_type.primitive_width().unwrap_or(0);
    match data_type {
        Null => Scalar::Null,
        Boolean => Scalar::Bool,
        Int8 | Int16 | Int32 | Int64 | Time32(_) | Time64(_) | Duration(_) => Scalar::Int(size),
        UInt8 | UInt16 | UInt32 | UInt64 => Scalar::UInt(size),
        Float16 => Scalar::F16,
        Float32 => Scalar::F32,
        Float64 => Scalar::F64,
        Decimal32(_, 0) | Decimal64(_, 0) | Decimal128(_, 0) => Scalar::Int(8),
        Decimal32(_, 1..) | Decimal64(_, 1..) | Decimal128(_, 1..) => Scalar::F64,
        Date32 => Scalar::Time(DAY),
        Timestamp(TimeUnit::Second, _) => Scalar::Time(SECOND),
        Timestamp(TimeUnit::Millisecond, _) | Date64 => Scalar::Time(SECOND / 1000),
        Timestamp(TimeUnit::Microsecond, _) => Scalar::Time(MICROSECOND),
        Timestamp(TimeUnit::Nanosecond, _) => Scalar::Time(1),
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(1..) => Scalar::Text,
        // What follows the bracket may be a whole schema.
        other => Scalar::Other(other.to_string().split('(').next().unwrap_or_default().to_lowercase()),
    }
}

/// The digits after the point of a decimal.
pub(super) fn decimal_scale(data_type: &DataType) -> Option<i32> {
    match data_type {
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => {
            Some((*scale).into())
        }
        _ => None,
    }
}

/// The type of the items of a list, if they are numbers or booleans that lie end to end.
pub(super) fn number_of(item: &Field) -> Option<Scalar> {
    let scalar = scalar_of(item);
    let is_plain = item.data_type().is_integer() || item.data_type().is_floating();
    (is_plain || *item.data_type() == DataType::Boolean || scalar == Scalar::Bf16).then_some(scalar)
}
