//! The nodes of the tree, as a table for the writers of other formats.

use crate::formats::{Item, Scalar};
use crate::id::{Id, IdKind};
use crate::index::TreeNode;
use crate::value::Cell;

/// A column for each field of `nodes`, whose ids are of `kind`.
pub(super) fn columns(nodes: &[TreeNode], kind: IdKind) -> Vec<Item<'_>> {
    fn number<'a>(value: Option<impl Into<i128>>) -> Cell<'a> {
        value.map_or(Cell::Null, |value| Cell::Int(value.into()))
    }
    let column = |name: &str, scalar: Scalar, cell: fn(&TreeNode) -> Cell<'_>| {
        let nullable = nodes.iter().any(|node| cell(node).is_null());
        Item::column(name, nodes.len(), scalar, nullable, move |rows, sink| {
            nodes[rows].iter().map(cell).try_for_each(sink)
        })
    };
    vec![
        column("node", Scalar::Int(8), |node| number(Some(node.node))),
        column("parent", Scalar::Int(8), |node| number(node.parent)),
        column("level", Scalar::Int(8), |node| number(Some(node.level))),
        column("rows", Scalar::Int(8), |node| number(Some(node.rows))),
        column("central_id", kind.into(), |node| node.central_id.as_ref().map_or(Cell::Null, Id::cell)),
        column("leaf", Scalar::Int(8), |node| number(node.leaf)),
    ]
}
