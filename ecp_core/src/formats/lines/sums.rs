//! Tells the total below a spreadsheet's table from a vector, such as that of the word "total".

/// What spreadsheets and pandas call the row.
const LABELS: [&str; 5] = ["total", "totals", "grand total", "sum", "all"];
/// A sheet is saved as it is shown, with rounded values, so its total may differ from their sum by this share.
const ROUNDING: f64 = 0.02;

/// The sum of each dimension, and the last row that is labelled like a total.
#[derive(Default)]
pub(super) struct Sums {
    sums: Vec<f64>,
    rows: u64,
    labelled: Option<(u64, Vec<f32>)>,
}

impl Sums {
    /// Adds a row, whose other `cells` may label it.
    pub(super) fn add<'c>(&mut self, line: u64, values: &[f32], mut cells: impl Iterator<Item = &'c [u8]>) {
        self.sums.resize(values.len(), 0.0);
        self.sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += f64::from(*value));
        self.rows += 1;
        let is_label = |cell: &[u8]| {
            let cell = cell.trim_ascii();
            LABELS.iter().any(|label| cell.strip_suffix(b":").unwrap_or(cell).eq_ignore_ascii_case(label.as_bytes()))
        };
        if cells.any(is_label) {
            self.labelled = Some((line, values.to_vec()));
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.sums.resize(self.sums.len().max(other.sums.len()), 0.0);
        self.sums.iter_mut().zip(other.sums).for_each(|(sum, more)| *sum += more);
        self.rows += other.rows;
        self.labelled = self.labelled.take().into_iter().chain(other.labelled).max_by_key(|(line, _)| *line);
    }

    /// The line of the labelled row, if it is the sum of two or more others.
    pub(super) fn total_line(&self) -> Option<u64> {
        let (line, values) = self.labelled.as_ref().filter(|_| self.rows > 2)?;
        let values = || values.iter().copied().map(f64::from);
        let error: f64 = values().zip(&self.sums).map(|(value, sum)| (sum - 2.0 * value).abs()).sum();
        (error < ROUNDING * values().map(f64::abs).sum::<f64>()).then_some(*line)
    }
}
