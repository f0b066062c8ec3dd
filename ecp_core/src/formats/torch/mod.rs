//! Files of `torch.save`: a pickle of tensors, and the storages that they view, in a zip archive or one after another.

mod checkpoint;
mod read;

use self::read::{PICKLE, Torch};
use super::array::Container;
use super::spec::{Candidate, Spec};
use crate::error::Result;

pub(super) const TORCH: Spec = Spec {
    name: "torch",
    extensions: &["pt", "pth", "ckpt"],
    recognise: |file| is_stream(&file.head) || file.zip_folder(&[PICKLE]).is_some(),
    open: Ok(open),
    writer: None,
};

/// Whether it is in the older format, which pickles a magic number first.
fn is_stream(head: &[u8]) -> bool {
    const MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    /// The protocol takes two bytes, and a frame nine.
    const LATEST_START: usize = 11;
    head.starts_with(b"\x80") && head.windows(MAGIC.len()).take(LATEST_START + 1).any(|found| found == MAGIC)
}

fn open(file: Candidate<'_>) -> Result<Box<dyn Container>> {
    #[cfg(feature = "zip")]
    if let Some((root, archive)) = file.zip_folder(&[PICKLE]).zip(file.archive) {
        return Ok(Box::new(Torch::of_archive(archive, root)?));
    }
    Ok(Box::new(Torch::of_stream(file.input)?))
}
