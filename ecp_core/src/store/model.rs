//! Stores a model, and the pieces of one that training tasks hand to each other.

use super::array::ZarrType;
use super::manifest::Manifest;
use super::unit::{Unit, UnitWriter};
use crate::cluster::{Node, TreeShape};
use crate::error::{EcpError, Result};
use crate::model::{Model, TreeArrays, TreeBytes};
use crate::quant::Space;
use crate::storage::{Access, Root};

const SPACE: &str = "space";
const LINKS: &str = "links";
const FACTORS: &str = "factors";
const OFFSETS: &str = "offsets";
const NODES: &str = "nodes";

/// The arrays that [`read_model`] reads, the largest last.
pub(super) const MODEL_ARRAYS: [&str; 5] = [SPACE, LINKS, FACTORS, super::arrays::CODES, OFFSETS];

fn damaged(root: &Root, unit: &Unit) -> EcpError {
    root.corrupt(&unit.name, "the tree is damaged")
}

pub(crate) fn write_space(unit: &mut UnitWriter, space: &Space) -> Result<()> {
    unit.put(SPACE, ZarrType::Float32, None, &space.to_floats())
}

pub(crate) fn read_space(root: &Root, unit: &Unit, manifest: &Manifest) -> Result<Space> {
    Space::from_floats(manifest.metric, manifest.dim, &unit.read(root, SPACE)?).ok_or_else(|| damaged(root, unit))
}

pub(crate) fn write_model(unit: &mut UnitWriter, model: &Model) -> Result<()> {
    let TreeArrays { links, factors, offsets, codes } = &model.arrays;
    write_space(unit, &model.space)?;
    unit.put(LINKS, ZarrType::Uint32, Some(2), links)?;
    unit.put(FACTORS, ZarrType::Float32, Some(4), factors)?;
    unit.put(OFFSETS, ZarrType::Int8, Some(model.space.width()), offsets.get(0..offsets.len()))?;
    unit.put(super::arrays::CODES, ZarrType::Uint8, Some(model.layout.bytes()), codes.get(0..codes.len()))
}

/// Adds the centroids that the leaves were made from, end to end, and for each leaf its row among them.
pub(crate) fn write_centroids(unit: &mut UnitWriter, centroids: &[f32], labels: &[u32]) -> Result<()> {
    unit.put(super::arrays::LABELS, ZarrType::Uint32, None, labels)?;
    unit.put(super::arrays::GIVEN, ZarrType::Float32, Some(centroids.len() / labels.len()), centroids)
}

/// The large arrays are mapped, so this takes little time at any size.
pub(crate) fn read_model(root: &Root, unit: &Unit, manifest: &Manifest) -> Result<Model> {
    // A probe cannot stop to fetch a block, so a remote model is read whole.
    let access = if root.fetcher().is_some() { Access::Direct } else { Access::Mapped };
    let map = |array| unit.open(root, array, &access).and_then(TreeBytes::stored);
    let (offsets, codes) = (map(OFFSETS)?, map(super::arrays::CODES)?);
    let arrays = TreeArrays { links: unit.read(root, LINKS)?, factors: unit.read(root, FACTORS)?, offsets, codes };
    let model = Model::from_arrays(read_space(root, unit, manifest)?, arrays).ok_or_else(|| damaged(root, unit))?;
    model.require_sound().map(|()| model)
}

/// Writes trees depth first.
pub(crate) fn write_forest(unit: &mut UnitWriter, trees: &[Node], width: usize) -> Result<()> {
    let mut nodes = unit.appender(NODES, ZarrType::Uint32, Some(4))?;
    let mut offsets = unit.appender(OFFSETS, ZarrType::Int8, Some(width))?;
    let mut stack: Vec<&Node> = trees.iter().rev().collect();
    while let Some(node) = stack.pop() {
        let words = [node.children.len() as u32, node.step.to_bits(), node.spread.to_bits(), node.label];
        nodes.push(bytemuck::cast_slice(&words))?;
        offsets.push(&node.offset)?;
        stack.extend(node.children.iter().rev());
    }
    unit.close_appender(nodes)?;
    unit.close_appender(offsets)
}

pub(crate) fn read_forest(root: &Root, unit: &Unit, width: usize) -> Result<Vec<Node>> {
    fn tree<'a>(entries: &mut impl Iterator<Item = (&'a [u32; 4], &'a [u8])>, depth: usize) -> Option<Node> {
        let (&[children, step, spread, label], offset) = entries.next().filter(|_| depth <= TreeShape::DEEPEST)?;
        let children = (0..children).map(|_| tree(entries, depth + 1)).collect::<Option<_>>()?;
        Some(Node {
            offset: offset.to_vec(),
            step: f32::from_bits(step),
            spread: f32::from_bits(spread),
            label,
            children,
        })
    }
    let (nodes, offsets) = (unit.read::<[u32; 4]>(root, NODES)?, unit.read::<u8>(root, OFFSETS)?);
    let mut entries = nodes.iter().zip(offsets.chunks_exact(width));
    let mut trees = Vec::new();
    while entries.len() > 0 {
        trees.push(tree(&mut entries, 1).ok_or_else(|| damaged(root, unit))?);
    }
    Ok(trees)
}
