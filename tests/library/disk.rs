//! Follows the changes to a folder, and works out what a power cut could leave of it.
//!
//! A file keeps only the bytes that it had at its last sync. A folder keeps the entries that it had at its last sync,
//! and any choice of the later changes to them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ecp_core::internals::Op;

/// Each file's bytes, and `None` for each folder.
pub type Image = BTreeMap<PathBuf, Option<Vec<u8>>>;

#[derive(Default)]
struct Node {
    /// `None` for a folder.
    synced_bytes: Option<Vec<u8>>,
    entries: BTreeMap<PathBuf, usize>,
    synced_entries: BTreeMap<PathBuf, usize>,
}

pub struct Disk {
    root: PathBuf,
    nodes: Vec<Node>,
}

impl Disk {
    /// Takes all that is in `root` now to be durable.
    pub fn of(root: &Path) -> Self {
        let mut disk = Self { root: root.to_owned(), nodes: vec![Node::default()] };
        disk.adopt(root);
        disk
    }

    fn adopt(&mut self, path: &Path) {
        for entry in path.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()) {
            self.apply(if entry.is_dir() { Op::CreateDir(&entry) } else { Op::Create(&entry) });
            self.adopt(&entry);
        }
        self.apply(Op::Sync(path));
    }

    fn node(&mut self, path: &Path) -> &mut Node {
        let names = path.strip_prefix(&self.root).unwrap().iter();
        let place = names.fold(0, |folder, name| self.nodes[folder].entries[Path::new(name)]);
        &mut self.nodes[place]
    }

    fn link(&mut self, path: &Path, node: Option<usize>) -> Option<usize> {
        let (entries, name) = (&mut self.node(path.parent().unwrap()).entries, Path::new(path.file_name().unwrap()));
        match node {
            Some(node) => entries.insert(name.to_owned(), node),
            None => entries.remove(name),
        }
    }

    /// Notes a change that is about to be made.
    pub fn apply(&mut self, op: Op<'_>) {
        match op {
            Op::Create(path) | Op::CreateDir(path) => {
                self.nodes.push(Node { synced_bytes: matches!(op, Op::Create(_)).then(Vec::new), ..Node::default() });
                self.link(path, Some(self.nodes.len() - 1));
            }
            Op::Write(..) => {}
            Op::Sync(path) => {
                let node = self.node(path);
                (node.synced_bytes, node.synced_entries) = (std::fs::read(path).ok(), node.entries.clone());
            }
            // Renaming onto a folder that holds anything fails.
            Op::Rename(_, to) if to.is_dir() => {}
            Op::Rename(from, to) => {
                let node = self.link(from, None);
                self.link(to, node);
            }
            Op::Remove(path) => _ = self.link(path, None),
        }
    }

    /// What survives if the unsynced changes to entries that `kept` picks, and no others, reached the device.
    fn image(&self, mut kept: impl FnMut(&Path) -> bool) -> Image {
        let (mut image, mut folders) = (Image::new(), vec![(PathBuf::new(), &self.nodes[0])]);
        while let Some((folder, node)) = folders.pop() {
            for name in BTreeSet::from_iter(node.entries.keys().chain(node.synced_entries.keys())) {
                let path = folder.join(name);
                if let Some(child) = (if kept(&path) { &node.entries } else { &node.synced_entries }).get(name) {
                    image.insert(path.clone(), self.nodes[*child].synced_bytes.clone());
                    folders.push((path, &self.nodes[*child]));
                }
            }
        }
        image
    }

    /// With none of the unsynced entries, all of them, only the manifest's, all but that, and a random half.
    pub fn images(&self, rng: &mut fastrand::Rng) -> [Image; 5] {
        let manifest = |path: &Path| path.ends_with("zarr.json") && path.iter().count() == 2;
        [
            self.image(|_| false),
            self.image(|_| true),
            self.image(manifest),
            self.image(|path| !manifest(path)),
            self.image(|_| rng.bool()),
        ]
    }
}

/// Makes `root` hold the image and nothing else.
pub fn restore(image: &Image, root: &Path) -> std::io::Result<()> {
    if root.exists() {
        std::fs::remove_dir_all(root)?;
    }
    std::fs::create_dir(root)?;
    image.iter().try_for_each(|(path, bytes)| match bytes {
        Some(bytes) => std::fs::write(root.join(path), bytes),
        None => std::fs::create_dir(root.join(path)),
    })
}
