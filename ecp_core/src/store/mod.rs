//! The index on disk: a zarr v3 group of immutable units, and the manifest that names those in use.
//!
//! Only this module publishes. `docs/format.md` describes the bytes.

mod array;
mod array_writer;
mod attribute;
mod calibration;
mod crowds;
mod distant;
mod finder;
mod folder;
mod held_unit;
mod history;
mod in_place;
mod layout;
mod links;
mod listless;
mod manifest;
mod manifest_text;
mod meta;
mod model;
mod opening;
mod queries;
mod row_set;
mod rows;
mod segment;
mod sieve;
mod snapshot;
mod stored_files;
mod sweep;
mod table;
mod unit;
mod v1;
mod warm;

pub(crate) use array::{ArrayMeta, ZarrType};
pub(crate) use array_writer::{ArrayWriter, WRITE_BYTES};
pub use attribute::Attribute;
pub(crate) use calibration::{Calibration, Correction, LeafGaps, UsualEffort};
pub(crate) use crowds::{Crowds, LargeLeaf};
pub(crate) use finder::Finder;
pub(crate) use folder::{Folder, Planned};
pub(crate) use held_unit::HeldUnit;
pub(crate) use in_place::{InPlace, LiveRun, Located, SourceFiles, sum_of, write_source};
pub(crate) use layout::{METADATA, Maker, PLAN_FILE, SYNC_FILE, arrays, origin_of, renamed, unit_name};
pub use manifest::{FORMAT_VERSION, MAX_ROWS};
pub(crate) use manifest::{IndexOptions, Manifest, ModelEntry, Span, TableEntry};
pub(crate) use model::{read_forest, read_model, read_space, write_centroids, write_forest, write_model, write_space};
pub(crate) use row_set::{read_dead, write_rows};
pub(crate) use rows::{Bits, Blur, MOST_ORIGINS, Rounding, RowFormat};
pub(crate) use segment::List;
pub(crate) use snapshot::{Accesses, Snapshot};
pub(crate) use table::{ColumnDigests, Keep, StoredFile, Table, TableWriter, column_key, write_files};
pub(crate) use unit::{Unit, UnitWriter};
