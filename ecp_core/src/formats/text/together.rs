//! Reads many columns of one CSV file in one pass, so that time does not grow with the square of their number.

use std::collections::HashMap;

use super::layout::TextLayout;
use super::spelling::Seen;
use super::{TextColumn, sample};
use crate::error::Result;
use crate::formats::choice::ID_NAMES;
use crate::formats::file::InputFile;
use crate::value::{Cell, ValueKind};

impl TextColumn {
    /// What [`Self::scan`] would find of `names` in the table that this column is of, by their places among them.
    ///
    /// A name comes with `None` if the header surely lacks it, and is left out if only a scan of its own can tell.
    pub(crate) fn scan_beside(&self, input: &InputFile, names: &[String]) -> Result<Vec<(usize, Option<Self>)>> {
        if self.layout.columns < 2 || self.layout.name.is_empty() {
            return Ok(Vec::new());
        }
        let header = self.layout.header(&sample(input)?);
        let mut places = HashMap::<String, Vec<usize>>::new();
        header.iter().zip(0..).for_each(|(name, at)| places.entry(name.to_ascii_lowercase()).or_default().push(at));
        let (mut absent, mut asked, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (number, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            match places.get(&name.to_ascii_lowercase()).map(Vec::as_slice) {
                Some(&[at]) => {
                    let layout = TextLayout { at, name: header[at].clone(), ..self.layout.clone() };
                    columns.push(Self { layout, len: self.len, seen: Seen::default() });
                    asked.push(number);
                }
                None if name.is_ascii() && !ID_NAMES.contains(&name.as_str()) => absent.push((number, None)),
                _ => {}
            }
        }
        let places: Vec<usize> = columns.iter().map(|column| column.layout.at).collect();
        self.for_each_text_at(input, &places, &mut |column, text| {
            columns[column].seen.add(text);
            Ok(())
        })?;
        Ok(asked.into_iter().zip(columns.into_iter().map(Some)).chain(absent).collect())
    }

    /// Whether both lie under one header, if they are of one file.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        let shape =
            |layout: &TextLayout| (layout.dialect.delimiter, layout.dialect.quoting, layout.skip, layout.columns);
        shape(&self.layout) == shape(&other.layout)
    }

    /// Streams, row by row, `columns` that are [beside](Self::is_beside) this one, as [`Self::cells`] streams each.
    pub(crate) fn cells_beside(
        &self,
        input: &InputFile,
        columns: &[(&Self, ValueKind)],
        sink: &mut dyn FnMut(usize, Cell<'_>) -> Result<()>,
    ) -> Result<()> {
        let places: Vec<usize> = columns.iter().map(|(column, _)| column.layout.at).collect();
        self.for_each_text_at(input, &places, &mut |at, text| sink(at, columns[at].0.cell(text, Some(columns[at].1))))
    }
}
