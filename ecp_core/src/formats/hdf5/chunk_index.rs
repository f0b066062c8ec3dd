//! Lists the addresses of a dataset's unfiltered chunks, from any of the six kinds of chunk index.

use rust_hdf5::format::BlockReader;
use rust_hdf5::format::chunk_index::btree_v2::{Bt2Header, collect_btree_v2_records};
use rust_hdf5::format::chunk_index::extensible_array::{EaDblkPath, EaGeometry, EaLoc, ExtensibleArrayHeader};
use rust_hdf5::format::chunk_index::fixed_array::FixedArrayHeader;
use rust_hdf5::format::messages::data_layout::{ChunkIndexType, DataLayoutMessage};

use super::objects::{CHECKSUM_BYTES, Objects};
use crate::error::Result;
use crate::formats::array::tiles::{NO_TILE, not_in_place};
use crate::formats::file::FieldReader;

/// More than the header of any index takes.
const HEADER_BYTES: u64 = 128;
/// The signature, the version and the class that begin a block of an array. The header's address follows them.
const BLOCK_START: u64 = 6;

/// The chunks of a dataset of one or two axes. A missing axis counts as one chunk of one value.
pub(super) struct ChunkGrid {
    pub(super) rank: usize,
    pub(super) chunk: [u64; 2],
    pub(super) chunk_bytes: u64,
    pub(super) counts: [u64; 2],
    /// The counts to which it may grow, where they are limited.
    pub(super) limits: [Option<u64>; 2],
}

impl ChunkGrid {
    /// The address of each chunk, row by row, or [`NO_TILE`].
    pub(super) fn addresses(&self, objects: &Objects, layout: &DataLayoutMessage) -> Result<Vec<u64>> {
        let (kind, index) = match *layout {
            DataLayoutMessage::Contiguous { address, .. } => return Ok(vec![address]),
            DataLayoutMessage::ChunkedV3 { b_tree_address, .. } => (None, b_tree_address),
            DataLayoutMessage::ChunkedV4 { index_type, index_address, .. } => (Some(index_type), index_address),
            _ => return Err(not_in_place("they are stored within the dataset's header")),
        };
        let mut addresses = vec![NO_TILE; (self.counts[0] * self.counts[1]) as usize];
        let mut put = |[row, column]: [u64; 2], address| {
            if row < self.counts[0] && column < self.counts[1] {
                addresses[(row * self.counts[1] + column) as usize] = address;
            }
        };
        let position =
            |words: &[u8]| [0, 1].map(|axis| if axis < self.rank { number(&words[8 * axis..][..8]) } else { 0 });
        let header = || objects.decoded((&mut &*objects).read_block(index, HEADER_BYTES));
        let (context, address_bytes) = (&objects.context, objects.address_bytes() as usize);
        let mut find: Box<dyn FnMut(u64) -> Result<u64>> = match kind {
            _ if index == NO_TILE => return Ok(addresses),
            None => {
                // A key has the chunk's size and filters, then its first value on each axis and on one more.
                objects.each_leaf(index, 8 * (self.rank + 2), &mut |key, address| {
                    let first = position(&key[8..]);
                    put([0, 1].map(|axis| first[axis] / self.chunk[axis]), address);
                    Ok(())
                })?;
                return Ok(addresses);
            }
            Some(ChunkIndexType::BTreeV2) => {
                let header = objects.decoded(Bt2Header::decode(&header()?, context))?;
                let records = objects.decoded(collect_btree_v2_records(&header, context, &mut &*objects))?;
                for record in records.chunks_exact(address_bytes + 8 * self.rank) {
                    put(position(&record[address_bytes..]), number(&record[..address_bytes]));
                }
                return Ok(addresses);
            }
            Some(ChunkIndexType::SingleChunk | ChunkIndexType::Implicit) => {
                Box::new(|slot| Ok(index.saturating_add(slot.saturating_mul(self.chunk_bytes))))
            }
            Some(ChunkIndexType::FixedArray) => {
                let header = objects.decoded(FixedArrayHeader::decode(&header()?, context))?;
                let mut walk = ArrayWalk::new(objects);
                Box::new(move |slot| walk.fixed(&header, slot))
            }
            Some(ChunkIndexType::ExtensibleArray) => {
                let header = objects.decoded(ExtensibleArrayHeader::decode(&header()?, context))?;
                let geometry = objects.decoded(EaGeometry::new(
                    header.idx_blk_elmts,
                    header.data_blk_min_elmts,
                    header.sup_blk_min_data_ptrs,
                    header.max_nelmts_bits,
                    header.max_dblk_page_nelmts_bits,
                ))?;
                let mut walk = ArrayWalk::new(objects);
                Box::new(move |slot| walk.extensible(&header, &geometry, slot))
            }
        };
        for (place, address) in (0..).zip(&mut addresses) {
            let (row, column) = (place / self.counts[1], place % self.counts[1]);
            // The axis that has no limit varies slowest.
            *address = find(match self.limits {
                [Some(rows), None] => column.saturating_mul(rows).saturating_add(row),
                [_, columns] => row.saturating_mul(columns.unwrap_or(1)).saturating_add(column),
            })?;
        }
        Ok(addresses)
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |high, byte| high << 8 | u64::from(*byte))
}

/// Looks up the slots of a fixed or an extensible array. Each kind of block has a buffer, so few lookups need a read.
struct ArrayWalk<'a> {
    objects: &'a Objects,
    index: FieldReader,
    bitmap: FieldReader,
    super_block: FieldReader,
    data: FieldReader,
}

impl<'a> ArrayWalk<'a> {
    fn new(objects: &'a Objects) -> Self {
        let [index, bitmap, super_block, data] = [0; 4].map(|at| objects.reader(at));
        Self { objects, index, bitmap, super_block, data }
    }

    /// Whether the bitmap at `at` says that a page has been written.
    fn has_page(&mut self, at: u64, page: u64) -> Result<bool> {
        self.bitmap.seek(at.saturating_add(page / 8))?;
        Ok(self.bitmap.uint(1)? & 0x80 >> (page % 8) != 0)
    }

    /// The address in `slot` of the elements at `at`, which have a checksum after each `page` of them.
    fn element(&mut self, at: u64, slot: u64, page: u64) -> Result<u64> {
        let before = slot.saturating_mul(self.objects.address_bytes()).saturating_add(slot / page * CHECKSUM_BYTES);
        self.objects.address(&mut self.data, at.saturating_add(before))
    }

    fn fixed(&mut self, header: &FixedArrayHeader, slot: u64) -> Result<u64> {
        let (at, page) = (
            header.data_blk_addr.saturating_add(BLOCK_START + self.objects.address_bytes()),
            header.dblk_page_nelmts(),
        );
        if header.data_blk_addr == NO_TILE || slot >= header.num_elmts {
            Ok(NO_TILE)
        } else if !header.is_paged() {
            self.element(at, slot, u64::MAX)
        } else if self.has_page(at, slot / page)? {
            self.element(at + header.npages().div_ceil(8) + CHECKSUM_BYTES, slot, page)
        } else {
            Ok(NO_TILE)
        }
    }

    fn extensible(&mut self, header: &ExtensibleArrayHeader, geometry: &EaGeometry, slot: u64) -> Result<u64> {
        let (objects, size) = (self.objects, self.objects.address_bytes());
        if header.idx_blk_addr == NO_TILE || slot >= header.max_idx_set {
            return Ok(NO_TILE);
        }
        // The index block lists the first elements, then data blocks, then super blocks.
        let mut listed = |place: u64| {
            objects.address(&mut self.index, header.idx_blk_addr.saturating_add(BLOCK_START + size + place * size))
        };
        let found = match objects.decoded(geometry.locate(slot))? {
            EaLoc::Index { elem } => return listed(elem as u64),
            EaLoc::Dblk(found) => found,
        };
        let prefix = BLOCK_START + size + u64::from(header.max_nelmts_bits.div_ceil(8));
        let (slot, page) = (found.offset_in_dblk, geometry.dblk_page_nelmts());
        let block = match found.path {
            EaDblkPath::Direct { idx } => listed(geometry.idx_blk_elmts() + idx as u64)?,
            EaDblkPath::ViaSblk { sblk_off, local_dblk, ndblks_in_sblk, .. } => {
                let at = match listed(geometry.idx_blk_elmts() + (geometry.ndblk_addrs() + sblk_off) as u64)? {
                    NO_TILE => return Ok(NO_TILE),
                    super_block => super_block + prefix,
                };
                let (pages, place) = (geometry.npages(found.sblk_idx), local_dblk as u64);
                if found.paged && !self.has_page(at, place * pages + slot / page)? {
                    return Ok(NO_TILE);
                }
                objects.address(&mut self.super_block, at + ndblks_in_sblk as u64 * pages.div_ceil(8) + place * size)?
            }
        };
        match block {
            NO_TILE => Ok(NO_TILE),
            _ if found.paged => self.element(block + prefix + CHECKSUM_BYTES, slot, page),
            _ => self.element(block + prefix, slot, u64::MAX),
        }
    }
}
