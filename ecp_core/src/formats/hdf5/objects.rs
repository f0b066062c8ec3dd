//! Finds the message that says where a dataset's values are, since the crate does not tell.
//!
//! The crate has already read the same structures and checked their checksums, so they are only walked here.

use std::collections::HashSet;

use rust_hdf5::format::dense_link::read_dense_links;
use rust_hdf5::format::messages::data_layout::DataLayoutMessage;
use rust_hdf5::format::messages::link::{LinkMessage, LinkTarget};
use rust_hdf5::format::messages::link_info::LinkInfoMessage;
use rust_hdf5::format::messages::{
    MSG_DATA_LAYOUT, MSG_LINK, MSG_LINK_INFO, MSG_OBJ_HEADER_CONTINUATION, MSG_SYMBOL_TABLE,
};
use rust_hdf5::format::{BlockReader, FormatContext, FormatError, FormatResult};

use crate::error::Result;
use crate::formats::array::tiles::NO_TILE;
use crate::formats::file::{FieldReader, InputFile};

/// What ends each block of the newer structures.
pub(super) const CHECKSUM_BYTES: u64 = 4;

/// A file from its superblock on, which is where its addresses count from.
pub(super) struct Objects {
    pub(super) input: InputFile,
    pub(super) context: FormatContext,
    root: u64,
}

impl BlockReader for &Objects {
    fn read_block(&mut self, offset: u64, len: u64) -> FormatResult<Vec<u8>> {
        let block = self.input.vec_at(offset, len.min(self.input.len().saturating_sub(offset)));
        block.map_err(|cause| FormatError::InvalidData(cause.to_string()))
    }
}

impl Objects {
    pub(super) fn open(input: InputFile) -> Result<Self> {
        let head = input.array_at::<16>(0)?;
        let (sizes, fixed, addresses) = match head[8] {
            0 => (13, 24, 5),
            1 => (13, 28, 5),
            _ => (9, 12, 3),
        };
        let context = FormatContext { sizeof_addr: head[sizes], sizeof_size: head[sizes + 1] };
        if context.sizeof_addr.max(context.sizeof_size) > 8 {
            return Err(input.damaged("its addresses are too long"));
        }
        let objects = Self { input, context, root: 0 };
        let root = objects.address(&mut objects.reader(0), fixed + addresses * objects.address_bytes())?;
        Ok(Self { root, ..objects })
    }

    pub(super) fn address_bytes(&self) -> u64 {
        self.context.sizeof_addr.into()
    }

    fn length_bytes(&self) -> u64 {
        self.context.sizeof_size.into()
    }

    pub(super) fn reader(&self, at: u64) -> FieldReader {
        FieldReader::new(&self.input, at)
    }

    /// The address that is stored at `at`, or [`NO_TILE`] if it is undefined.
    pub(super) fn address(&self, reader: &mut FieldReader, at: u64) -> Result<u64> {
        reader.seek(at)?;
        let address = reader.uint(self.address_bytes() as usize)?;
        match u64::from(address.count_ones()) == 8 * self.address_bytes() {
            true => Ok(NO_TILE),
            false => self.input.require(address, 0).map(|()| address),
        }
    }

    pub(super) fn decoded<T>(&self, result: FormatResult<T>) -> Result<T> {
        result.map_err(|cause| self.input.damaged(cause))
    }

    /// The layout of the dataset at `path`, on which every link is a hard one.
    pub(super) fn layout(&self, path: &str) -> Result<DataLayoutMessage> {
        let lost = || self.input.damaged(format_args!("{path:?} cannot be found in it"));
        let mut object = self.root;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            object = self.child(object, name)?.ok_or_else(lost)?;
        }
        let (_, at, len) =
            self.messages(object)?.into_iter().find(|found| found.0 == MSG_DATA_LAYOUT).ok_or_else(lost)?;
        Ok(self.decoded(DataLayoutMessage::decode(&self.input.vec_at(at, len)?, &self.context))?.0)
    }

    /// The type, the address and the length of each message of an object's header.
    fn messages(&self, object: u64) -> Result<Vec<(u16, u64, u64)>> {
        let mut reader = self.reader(object);
        let [signature @ .., _, flags] = reader.array::<6>()?;
        let (is_old, flag) = (signature != *b"OHDR", |bit: u8| u64::from(flags >> bit & 1));
        let first = if is_old {
            reader.skip(2)?;
            (object + 16, reader.uint(4)?)
        } else {
            reader.skip(16 * flag(5) + 4 * flag(4))?;
            let len = reader.uint(1 << (flags & 3))?;
            (reader.position(), len)
        };
        let (type_bytes, prefix) = if is_old { (2, 8) } else { (1, 4 + 2 * flag(2)) };
        let (mut blocks, mut seen, mut messages) = (vec![first], HashSet::new(), Vec::new());
        while let Some((mut at, len)) = blocks.pop() {
            self.input.require(at, len)?;
            let end = if seen.insert(at) { at + len } else { at };
            while at + prefix <= end {
                reader.seek(at)?;
                let (kind, data, len) = (reader.uint(type_bytes)? as u16, at + prefix, reader.uint(2)?);
                if kind == MSG_OBJ_HEADER_CONTINUATION {
                    let (next, len) = (self.address(&mut reader, data)?, reader.uint(self.length_bytes() as usize)?);
                    // A newer block lies between a signature and a checksum of the same length.
                    let edge = if is_old { 0 } else { CHECKSUM_BYTES };
                    blocks.push((next.saturating_add(edge), len.saturating_sub(2 * edge)));
                }
                messages.push((kind, data, len));
                at = data + len;
            }
        }
        Ok(messages)
    }

    /// The object that `group` calls `name`.
    fn child(&self, group: u64, name: &str) -> Result<Option<u64>> {
        let context = &self.context;
        for (kind, at, len) in self.messages(group)? {
            let links = match kind {
                MSG_SYMBOL_TABLE => return self.symbol(at, name),
                MSG_LINK => vec![self.decoded(LinkMessage::decode(&self.input.vec_at(at, len)?, context))?.0],
                MSG_LINK_INFO => {
                    match self.decoded(LinkInfoMessage::decode(&self.input.vec_at(at, len)?, context))?.0 {
                        info if info.is_dense() => {
                            self.decoded(read_dense_links(&info, context, &mut &*self).and_then(|links| links.whole()))?
                        }
                        _ => continue,
                    }
                }
                _ => continue,
            };
            let target = links.into_iter().find(|link| link.name == name).map(|link| link.target);
            if let Some(LinkTarget::Hard { address }) = target {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }

    /// The same for an older group, whose message at `at` names a B-tree of its members and a heap of their names.
    fn symbol(&self, at: u64, name: &str) -> Result<Option<u64>> {
        /// What follows the two addresses of a member.
        const CACHE_BYTES: u64 = 24;
        let (mut reader, address_bytes, mut found) = (self.reader(0), self.address_bytes(), None);
        let (tree, heap) = (self.address(&mut reader, at)?, self.address(&mut reader, at + address_bytes)?);
        let names = self.address(&mut reader, heap.saturating_add(8 + 2 * self.length_bytes()))?;
        let wanted = [name.as_bytes(), &[0]].concat();
        self.each_leaf(tree, self.length_bytes() as usize, &mut |_, node| {
            reader.seek(node.saturating_add(6))?;
            for member in 0..reader.uint(2)? {
                let at = node + 8 + member * (2 * address_bytes + CACHE_BYTES);
                let text = names.saturating_add(self.address(&mut reader, at)?);
                if self.input.vec_at(text, wanted.len() as u64).is_ok_and(|text| text == wanted) {
                    found = Some(self.address(&mut reader, at + address_bytes)?);
                }
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Visits the key and the address of each entry in the leaves of a version 1 B-tree.
    pub(super) fn each_leaf(
        &self,
        tree: u64,
        key_bytes: usize,
        visit: &mut dyn FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        let (mut nodes, mut seen, mut key) = (vec![tree], HashSet::new(), vec![0; key_bytes]);
        while let Some(node) = nodes.pop() {
            let mut reader = self.reader(node);
            let [signature @ .., _, level, low, high] = reader.array::<8>()?;
            if signature != *b"TREE" || !seen.insert(node) {
                return Err(self.input.damaged("a B-tree of it leads astray"));
            }
            reader.skip(2 * self.address_bytes())?;
            for _ in 0..u16::from_le_bytes([low, high]) {
                reader.fill(&mut key)?;
                let at = reader.position();
                match self.address(&mut reader, at)? {
                    child if level == 0 => visit(&key, child)?,
                    child => nodes.push(child),
                }
            }
        }
        Ok(())
    }
}
