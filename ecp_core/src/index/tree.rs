//! Describes the nodes of the tree, for browsing.

use serde::Serialize;

use super::assignments::Assignments;
use super::handle::Index;
use crate::error::Result;
use crate::filter::root_node;
use crate::id::Id;
use crate::kernel::AlignedBytes;
use crate::progress::Resources;
use crate::quant::{Query, width_of};
use crate::store::Snapshot;

/// A node's description with a short id, and its nearest row while that is sought.
const BYTES_PER_NODE: usize = size_of::<TreeNode>() + 64;

/// A branch or a leaf of the tree, from [`Index::tree`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TreeNode {
    /// Its number, which [`Filter::under`](crate::Filter::under) takes. No later tree of the index has this number.
    pub node: u64,
    /// `None` for the root.
    pub parent: Option<u64>,
    /// Its depth below the root.
    pub level: u32,
    /// The live rows below it.
    pub rows: u64,
    /// The one of them that is nearest to its centroid, if it has any.
    pub central_id: Option<Id>,
    /// For a leaf: its number in [assignments](crate::Export::Assignments), which is the row of its centroid.
    pub leaf: Option<u32>,
}

impl Index {
    /// Every node of the tree in order of number, so parents come before their children. It reads each live row once.
    ///
    /// ```
    /// use ecp_core::{EmbeddingsSource, Filter, IndexBuilder};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("emb.ecp");
    /// let rows = [0.0f32, 1.0, 2.0, 50.0, 51.0];
    /// let index = IndexBuilder::new().leaves(2).build(&EmbeddingsSource::from_slice(&rows, 1)?, &path)?;
    /// let nodes = index.tree()?;
    /// let largest = nodes.iter().filter(|node| node.level == 1).max_by_key(|node| node.rows).unwrap();
    /// assert_eq!((largest.rows, largest.central_id.clone()), (3, Some(1.into())));
    /// assert_eq!(index.count(&Filter::under(largest.node))?, 3);
    /// # Ok::<(), ecp_core::EcpError>(())
    /// ```
    pub fn tree(&self) -> Result<Vec<TreeNode>> {
        self.tree_with(&Resources::default())
    }

    /// As [`tree`](Self::tree), which `resources` may cancel.
    pub fn tree_with(&self, resources: &Resources) -> Result<Vec<TreeNode>> {
        let _memory = self.reserve(tree_bytes(self.snapshot()), "describe the tree")?;
        tree_of(self.snapshot(), resources)
    }
}

/// The memory that [`tree_of`] takes.
pub(crate) fn tree_bytes(snapshot: &Snapshot) -> usize {
    let branches = snapshot.model.as_ref().map_or(0, |model| model.branches());
    let centres = branches * (size_of::<Query>() + 8 * width_of(snapshot.manifest.dim));
    Assignments::bytes(snapshot) + centres + BYTES_PER_NODE * (branches + snapshot.leaves())
}

pub(crate) fn tree_of(snapshot: &Snapshot, resources: &Resources) -> Result<Vec<TreeNode>> {
    let Some(model) = &snapshot.model else { return Ok(Vec::new()) };
    let (assignments, branches) = (Assignments::of(snapshot)?, model.branches() as u32);
    let number = |place: u32| root_node(snapshot) + u64::from(place);
    let mut nodes: Vec<TreeNode> = Vec::with_capacity(model.branches() + model.leaves());
    for node in 0..branches + model.leaves() as u32 {
        let (parent, leaf) = (model.parent(node), node.checked_sub(branches).map(|leaf| assignments.label(leaf)));
        let level = parent.map_or(0, |parent| nodes[parent as usize].level + 1);
        nodes.push(TreeNode { node: number(node), parent: parent.map(number), level, rows: 0, central_id: None, leaf });
    }
    let centre = |branch| {
        let mut centre = Query::default();
        assignments.aim(&mut centre, &model.centre(branch)?);
        Ok(centre)
    };
    let centres = (0..branches).map(centre).collect::<Result<Vec<_>>>()?;
    let mut nearest: Vec<Option<(f32, u32)>> = vec![None; nodes.len()];
    assignments.measure(snapshot.live().into_iter(), |row, leaf, distance, bytes| {
        for node in std::iter::successors(Some(branches + leaf), |node| model.parent(*node)).map(|node| node as usize) {
            let distance = centres.get(node).map_or(distance, |centre| assignments.distance(centre, bytes));
            nodes[node].rows += 1;
            if nearest[node].is_none_or(|(least, _)| distance < least) {
                nearest[node] = Some((distance, row));
            }
        }
        resources.check_cancelled()
    })?;
    let mut buffer = AlignedBytes::default();
    for (node, nearest) in nodes.iter_mut().zip(nearest) {
        node.central_id = nearest.map(|(_, row)| snapshot.table_of(row).id(row, &mut buffer)).transpose()?;
    }
    Ok(nodes)
}
