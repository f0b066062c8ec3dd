//! Imports tensors through DLPack, as torch, JAX and others export them.
//!
//! The capsule is held and never marked as consumed, so its own destructor releases the tensor.

use std::ffi::c_void;

use ecp_core::ElementType;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};

use super::borrowed::{BorrowedArray, Exported, Owner, too_large, wrong_dtype, wrong_rank};
use crate::error::value_error;

/// `DLTensor`, which is also how a `DLManagedTensor` begins.
#[repr(C)]
#[derive(Clone, Copy)]
struct Tensor {
    data: *const c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In values. Null means row-major.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`, as of major version 1.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: *const c_void,
    deleter: *const c_void,
    flags: u64,
    tensor: Tensor,
}

/// Ordinary memory, and host memory pinned by CUDA or ROCm.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];

fn not_on_cpu(object: &Bound<'_, PyAny>) -> PyErr {
    let device = object.getattr("device").map_or_else(|_| "a GPU".into(), |device| format!("the device {device}"));
    value_error!("the tensor is on {device}; move it to the CPU first, as with tensor.cpu()")
}

fn export<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let (py, mut object) = (object.py(), object.clone());
    if let Some(is_cpu) = object.getattr_opt(intern!(py, "is_cpu"))?
        && !is_cpu.is_truthy()?
    {
        return Err(not_on_cpu(&object));
    }
    // torch exports no tensor that requires grad, and would export a lazily negated one with the wrong sign.
    if object.hasattr(intern!(py, "resolve_neg"))? {
        object = object.call_method0(intern!(py, "detach"))?.call_method0(intern!(py, "resolve_neg"))?;
    } else if !HOST_DEVICES.contains(&object.call_method0("__dlpack_device__")?.extract::<(i32, i32)>()?.0) {
        return Err(not_on_cpu(&object));
    }
    match object.call_method("__dlpack__", (), Some(&[("max_version", (1, 0))].into_py_dict(py)?)) {
        // An older exporter does not know the keyword. A subclass of the error is about the values.
        Err(error) if error.get_type(py).is(py.get_type::<PyTypeError>()) => object.call_method0("__dlpack__"),
        exported => exported,
    }
}

fn tensor_in(capsule: &Bound<'_, PyCapsule>) -> PyResult<Tensor> {
    if !capsule.is_valid_checked(Some(c"dltensor_versioned")) {
        let pointer = capsule.pointer_checked(Some(c"dltensor"))?;
        // SAFETY: a live capsule of this name points to a `DLManagedTensor`, whose first field is the tensor.
        return Ok(unsafe { pointer.cast::<Tensor>().read() });
    }
    let pointer = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
    // SAFETY: a live capsule of this name points to a struct that, in every version, begins with its major version.
    match unsafe { pointer.cast::<u32>().read() } {
        // SAFETY: major version 1 has the layout of `Versioned`.
        1 => Ok(unsafe { pointer.cast::<Versioned>().as_ref() }.tensor),
        major => Err(value_error!("the tensor uses DLPack {major}, and only 1 is known; convert it to numpy first")),
    }
}

fn element_of(Tensor { code, bits, lanes, .. }: Tensor) -> PyResult<ElementType> {
    Ok(match (code, bits, lanes) {
        (0, 8, 1) => ElementType::Int8,
        (1, 8, 1) => ElementType::UInt8,
        (6, 8, 1) => ElementType::Bool,
        (2, 16, 1) => ElementType::F16,
        (2, 32, 1) => ElementType::F32,
        (2, 64, 1) => ElementType::F64,
        (4, 16, 1) => ElementType::Bf16,
        (0, _, 1) => return Err(wrong_dtype(format_args!("int{bits}"))),
        (1, _, 1) => return Err(wrong_dtype(format_args!("uint{bits}"))),
        (5, _, 1) => return Err(wrong_dtype(format_args!("complex{bits}"))),
        (6, _, 1) => return Err(wrong_dtype("bool")),
        _ => return Err(wrong_dtype(format_args!("DLPack type {code}, in {lanes} lanes of {bits} bits"))),
    })
}

pub(super) fn borrow(object: &Bound<'_, PyAny>) -> PyResult<BorrowedArray> {
    let capsule = export(object)?;
    let tensor = tensor_in(capsule.cast()?)?;
    if !HOST_DEVICES.contains(&tensor.device_type) {
        return Err(not_on_cpu(object));
    }
    let (element, item_size) = (element_of(tensor)?, usize::from(tensor.bits / 8));
    let axes = |values: *const i64| {
        let rank = usize::try_from(tensor.ndim).ok().filter(|rank| *rank > 0 && !values.is_null())?;
        // SAFETY: `shape`, and `strides` unless it is null, point to `ndim` values that live as long as the capsule.
        Some(unsafe { std::slice::from_raw_parts(values, rank) })
    };
    let sizes = axes(tensor.shape).ok_or_else(|| wrong_rank(&[]))?;
    let shape = sizes.iter().map(|size| usize::try_from(*size).ok()).collect::<Option<Vec<_>>>();
    let row_major = [sizes[sizes.len() - 1], 1];
    let steps = axes(tensor.strides).unwrap_or(&row_major[2 - sizes.len().min(2)..]);
    let in_bytes = |step: &i64| isize::try_from(*step).ok()?.checked_mul(item_size as isize);
    let strides = steps.iter().map(in_bytes).collect::<Option<Vec<_>>>();
    let origin =
        usize::try_from(tensor.byte_offset).ok().and_then(|by| tensor.data.expose_provenance().checked_add(by));
    let (Some(shape), Some(strides), Some(origin)) = (shape, strides, origin) else { return Err(too_large()) };
    let exported = Exported { origin, element, item_size, big_endian: false, shape: &shape, strides: &strides };
    Ok(BorrowedArray::new(exported.span()?, Owner::Capsule(capsule.unbind())))
}
