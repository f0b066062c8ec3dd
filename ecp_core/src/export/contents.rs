//! An index's vectors, centroids, assignments or tree, as a table for the writers of other formats.

use std::ops::Range;
use std::path::Path;

use roaring::RoaringBitmap;

use super::table::distinct;
use super::tree;
use crate::build::LiveRows;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::filter::Filter;
use crate::flags::FORCE;
use crate::formats::{Item, ReadCost, Scalar, WRITER_BYTES};
use crate::index::{Assignments, Index, tree_bytes, tree_of};
use crate::names::named_enum;
use crate::output::{WriteOptions, WriteSummary, same_file, write_table};
use crate::store::{Accesses, Snapshot};
use crate::value::{Cell, CellSink, ValueKind};

/// What [`Index::export`] writes.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Default, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum Export {
    /// The live rows in the order of insertion, as `vectors`, with `ids` and every attribute.
    #[default]
    Vectors,
    /// A row for each leaf, as `centroids`. Those that the caller gave come back as they were.
    Centroids,
    /// For each live row, `ids`; `leaf`: the row of its centroid; and `distance` from that centroid, in the index's
    /// metric, or squared Euclidean under the inner product.
    Assignments,
    /// A row for each node, with the fields of a [`TreeNode`](crate::TreeNode).
    Tree,
}

named_enum!(Export, "thing to export");

struct Contents<'a> {
    snapshot: &'a Snapshot,
    what: Export,
    /// The rows to write.
    live: RoaringBitmap,
    vectors: LiveRows<&'a Snapshot>,
    /// For centroids and assignments.
    assignments: Option<Assignments<'a>>,
}

impl Index {
    /// Writes part of the index as npy, npz, safetensors, GGUF, zarr, HDF5 or Parquet, as the extension of `output` says.
    ///
    /// Unless it is [forced](WriteOptions::force), it replaces only an earlier export of the same part.
    pub fn export(&self, what: Export, output: impl AsRef<Path>, options: &WriteOptions) -> Result<WriteSummary> {
        self.export_rows(what, None, output.as_ref(), options)
    }

    /// As [`export`](Self::export), for only the rows that pass `filter`.
    pub fn export_where(
        &self,
        what: Export,
        filter: &Filter,
        output: impl AsRef<Path>,
        options: &WriteOptions,
    ) -> Result<WriteSummary> {
        if !matches!(what, Export::Vectors | Export::Assignments) {
            return Err(invalid!("a filter chooses rows, so it does not apply to the {what}; leave it out"));
        }
        self.export_rows(what, Some(filter), output.as_ref(), options)
    }

    fn export_rows(
        &self,
        what: Export,
        filter: Option<&Filter>,
        output: &Path,
        options: &WriteOptions,
    ) -> Result<WriteSummary> {
        // In an npy file, only its name tells earlier centroids from the rows that they were trained on.
        if what == Export::Centroids
            && !options.force
            && self.info()?.sources.iter().any(|source| same_file(source.path.as_ref(), output))
        {
            return Err(invalid!(
                "{}: the index was built from it; pass {FORCE} to replace it, or choose another name",
                output.display()
            ));
        }
        // Rows are read once each, so mapping or caching them would only use up the memory cap. If a later commit has
        // swept the files, this index's own handles still reach them.
        let (root, manifest) = (&self.snapshot().root.for_job(&options.resources), &self.snapshot().manifest);
        let uncached = Snapshot::open(root, manifest.clone(), &Accesses::all(crate::storage::Access::Direct), None);
        let snapshot = uncached.as_ref().unwrap_or(self.snapshot());
        let options = &options.clone().index(self)?.resources(options.resources.clone().shared());
        let working = match what {
            Export::Vectors => 0,
            Export::Centroids | Export::Assignments => Assignments::bytes(snapshot),
            Export::Tree => tree_bytes(snapshot),
        };
        let filtering = filter.map_or(0, |filter| filter.working_bytes(snapshot));
        root.share_cap(&options.resources);
        let _memory = options.resources.pool().hold(snapshot.resident_bytes() + working + filtering);
        let metadata =
            [("metric".to_owned(), manifest.metric.to_string())].into_iter().chain(manifest.meta.clone()).collect();
        if what == Export::Tree {
            let upload = options.resources.hold_upload(&[Some(output)]);
            options.resources.pool().require(WRITER_BYTES, "export this tree")?;
            drop(upload);
            let nodes = tree_of(snapshot, &options.resources)?;
            return write_table(tree::columns(&nodes, self.id_kind()), metadata, output, options);
        }
        let live = filter.map_or_else(|| Ok(snapshot.live()), |filter| filter.rows(snapshot))?;
        let contents = Contents {
            snapshot,
            what,
            vectors: LiveRows { snapshot, live: Some(live.clone()) },
            live,
            assignments: (what != Export::Vectors).then(|| Assignments::of(snapshot)).transpose()?,
        };
        write_table(contents.items(), metadata, output, options)
    }
}

impl Contents<'_> {
    fn items(&self) -> Vec<Item<'_>> {
        let format = self.vectors.format();
        let (rows, dim, dtype) = match self.what {
            Export::Centroids => (self.snapshot.leaves(), format.dim(), EmbeddingDtype::F32),
            _ => (self.vectors.len(), format.shown_len(), format.dtype()),
        };
        let columns = self.columns();
        let names = distinct([self.what.to_string()].into_iter().chain(columns.iter().map(|(name, ..)| name.clone())));
        let matrix = (self.what != Export::Assignments).then(|| {
            let access = ReadCost::default();
            let read = |rows, out: &mut [u8]| self.read_rows(rows, out);
            Item::matrix(&names[0], [rows, dim], dtype.into(), access, read, |start, rows| start + rows)
        });
        let columns = names[1..].iter().zip(columns).enumerate().map(|(column, (name, (_, scalar, nullable)))| {
            Item::column(name, rows, scalar, nullable, move |rows, sink| self.read_column(column, rows, sink))
        });
        matrix.into_iter().chain(columns).collect()
    }

    fn read_rows(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let dim = self.snapshot.manifest.dim;
        let Some(assignments) = &self.assignments else {
            return self.vectors.read_shown(rows, out);
        };
        for (leaf, out) in rows.zip(out.chunks_exact_mut(4 * dim)) {
            EmbeddingDtype::F32.narrow(&assignments.centroid(leaf as u32)?, out);
        }
        Ok(())
    }

    /// The name and type of each column, and whether it may hold nulls.
    fn columns(&self) -> Vec<(String, Scalar, bool)> {
        let manifest = &self.snapshot.manifest;
        let mut columns = vec![("ids".to_owned(), manifest.id_kind.unwrap_or_default().into(), false)];
        match self.what {
            Export::Centroids | Export::Tree => columns.clear(),
            Export::Assignments => columns
                .extend([("leaf".to_owned(), Scalar::Int(8), false), ("distance".to_owned(), Scalar::F32, false)]),
            Export::Vectors => columns.extend(manifest.attributes.iter().enumerate().map(|(place, attribute)| {
                let nullable = self.snapshot.tables.iter().any(|table| table.may_be_null(place));
                let kind = match (attribute.kind, attribute.precision) {
                    (Some(ValueKind::Float), Some(dtype)) => dtype.into(),
                    (kind, _) => kind.into(),
                };
                (attribute.name.clone(), kind, nullable)
            })),
        }
        columns
    }

    fn read_column(&self, column: usize, rows: Range<usize>, visit: CellSink<'_>) -> Result<()> {
        let stored =
            |live: usize| self.live.select(live as u32).map_or(self.snapshot.manifest.stored_rows(), u64::from);
        let rows = stored(rows.start)..stored(rows.end);
        let Some(assignments) = self.assignments.as_ref().filter(|_| column > 0) else {
            let (mut passing, mut row) = (self.live.range(rows.start as u32..).peekable(), rows.start as u32);
            let mut if_passing = |cell: Cell<'_>| {
                row += 1;
                if passing.next_if_eq(&(row - 1)).is_some() { visit(cell) } else { Ok(()) }
            };
            let mut tables = self.snapshot.tables.iter();
            return tables.try_for_each(|table| table.for_each_in(column.checked_sub(1), &rows, &mut if_passing));
        };
        let mut rows = self.live.range(rows.start as u32..rows.end as u32);
        match column {
            1 => rows.try_for_each(|row| visit(Cell::Int(assignments.label(assignments.leaf_of(row)?).into()))),
            _ => assignments.measure(rows, |_, _, distance, _| visit(Cell::Float(distance.into()))),
        }
    }
}
