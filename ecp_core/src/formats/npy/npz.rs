//! NumPy's `.npz`: a zip archive of npy files.

use super::Npy;
use crate::error::Result;
use crate::formats::archive::Archive;
use crate::formats::array::{Array, Container, Details, Entry, MAX_ARRAYS};
use crate::formats::file::past_limit;

pub(crate) struct Npz(pub(crate) Archive);

impl Npz {
    fn array(&self, name: &str) -> Result<Npy> {
        let member = self.0.unchecked(&format!("{name}.npy"))?;
        Npy::parse(member.ok_or_else(|| self.0.input.damaged(format_args!("{name}.npy is missing")))?)
    }

    fn entry(&self, name: &str) -> Result<Entry> {
        self.array(name).map(|array| Entry { name: name.into(), ..array.entry })
    }
}

impl Container for Npz {
    fn name(&self) -> &str {
        self.0.input.name()
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let names: Vec<_> = self.0.names().filter_map(|name| name.strip_suffix(".npy")).collect();
        if names.len() > MAX_ARRAYS {
            return Err(past_limit(self.name(), format_args!("it lists {} arrays", names.len()), MAX_ARRAYS));
        }
        names.into_iter().map(|name| self.entry(name)).collect()
    }

    fn find(&self, name: &str) -> Option<Entry> {
        self.entry(name).ok()
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        let mut array = self.array(&entry.name)?;
        if let Some(checked) = self.0.member(&format!("{}.npy", entry.name))? {
            array.input = checked;
        }
        array.open(entry)
    }

    fn details(&self, entry: &Entry) -> Details {
        let details = self.array(&entry.name).map(|array| array.details(entry)).unwrap_or_default();
        Details { compression: self.0.compression(&format!("{}.npy", entry.name)), ..details }
    }
}
