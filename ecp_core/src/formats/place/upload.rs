//! Changes one file in a bucket.

use std::fs::File;
use std::path::Path;

use super::survey::Survey;
use crate::error::{IoContext, Result};
use crate::storage::is_url;

impl Survey {
    /// Puts the file `from` at `url`, where it appears whole or not at all, or with none removes what is there. It is a
    /// local file, or one in the same bucket.
    pub(crate) fn replace(&self, url: &Path, from: Option<&Path>) -> Result<()> {
        let Some(from) = from else { return self.link(url).and_then(|link| link.delete()).doing("remove", url) };
        if is_url(from) {
            let bucket = url.ancestors().take_while(|above| is_url(above)).last().unwrap_or(url);
            let [from, to] = [from, url].map(|path| path.strip_prefix(bucket).unwrap_or(path).to_string_lossy());
            return self.link(bucket).and_then(|link| link.copy(&from, &to)).doing("write", url);
        }
        let file = File::open(from).doing("read", from)?;
        self.link(url).and_then(|link| link.upload(&file)).doing("write", url)
    }
}
