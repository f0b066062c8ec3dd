//! Takes true neighbours from a file, and checks that they are this index's.

use std::path::Path;

use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::filter::Filter;
use crate::id::Id;
use crate::index::{Index, SearchOptions};
use crate::metric::Metric;
use crate::progress::Resources;
use crate::search::Searcher;
use crate::source::{describe_file, read_truth};

/// The recall of the search that tries to beat a truth. An exact one would cost what the truth was given to save.
const CHALLENGE_RECALL: f64 = 0.99;
/// The errors of rounded values add like random ones, and this many times their joint size is past 6 deviations.
const ERROR_SIZES: f64 = 4.0;
/// The relative error of a distance that is summed in f32.
const ARITHMETIC_ERROR: f64 = 2e-6;

/// The memory that the array `dataset` in `path` takes, as it is stored and again as ids.
pub(super) fn truth_bytes(path: &Path, dataset: &str) -> Result<usize> {
    let arrays = describe_file(path)?.arrays;
    let named = arrays.iter().filter(|array| array.name.trim_matches('/') == dataset.trim_matches('/'));
    let bytes =
        |shape: &[u64]| shape.iter().fold(2 * size_of::<i64>(), |bytes, side| bytes.saturating_mul(*side as usize));
    Ok(named.map(|array| bytes(&array.shape)).max().unwrap_or(0))
}

/// The distance of the `k`-th true neighbour of each of `queries`, from the array of ids `dataset` in `path`.
///
/// Where a search finds nearer rows, their distance stands, so that wrong neighbours never pass for recall.
pub(super) fn last_distances(
    index: &Index,
    queries: &[f32],
    k: usize,
    (path, dataset): (&Path, &str),
    resources: &Resources,
) -> Result<Vec<f32>> {
    let ((ids, width), count) = (read_truth(path, dataset)?, queries.len() / index.dim());
    let path = crate::storage::redacted(path);
    let (path, index_path) = (path.display(), index.path().display());
    if width < k || ids.len() != count * width {
        let rows = ids.len() / width.max(1);
        return Err(invalid!(
            "{path}: {dataset:?} is {rows} x {width}, but {count} queries need {k} true neighbours each"
        ));
    }
    let mut challenge = SearchOptions::top(k).recall(CHALLENGE_RECALL).resources(resources.clone());
    challenge.as_stored = true;
    let (mut lasts, mut beaten) = (Vec::with_capacity(count), 0);
    // Only the last of each is kept, since all the hits of a large k would not fit a cap.
    let mut found = Vec::with_capacity(count);
    index.search_each(queries, &challenge, &mut |_, hits| {
        let last = hits.ids().last().cloned().zip(hits.distances().get(k - 1).copied());
        found.push(last);
        Ok(())
    })?;
    for ((query, ids), found) in queries.chunks_exact(index.dim()).zip(ids.chunks_exact(width)).zip(found) {
        resources.check_cancelled()?;
        let only = Filter::only(ids[..k].iter().map(|id| *id as u64));
        let given = index.search(query, &SearchOptions::top(k).exact().filter(only))?;
        if given.len() < k {
            return Err(invalid!(
                "{path}: {dataset:?} names rows that {index_path} lacks, or one row twice; give the ids of {k} of \
                 its rows for each query, or leave it out to have the neighbours computed"
            ));
        }
        let last = given.distances()[k - 1];
        // Rounded rows are judged by their own neighbours, which those of the originals only bound.
        let own = found.as_ref().filter(|_| index.recall_ceiling().is_some()).map_or(last, |(_, own)| own.min(last));
        let nearer = match found.filter(|(_, nearer)| *nearer < last) {
            Some((id, nearer)) => {
                let explained = last_error(index, query, &given.ids()[k - 1])? + last_error(index, query, &id)?;
                (f64::from(last - nearer) > explained).then_some(nearer)
            }
            None => None,
        };
        beaten += usize::from(nearer.is_some());
        lasts.push(nearer.unwrap_or(own));
    }
    if 2 * beaten > count {
        return Err(invalid!(
            "{path}: {dataset:?} is not the true neighbours in {index_path}, which has nearer rows by {} for {beaten} \
             of {count} queries; check its rows, metric and order, or leave it out to have the neighbours computed",
            index.metric()
        ));
    }
    Ok(lasts)
}

/// How far the distance of the row `id` may be from what it was before the row was rounded for storage.
fn last_error(index: &Index, query: &[f32], id: &Id) -> Result<f64> {
    let (snapshot, format) = (index.snapshot(), index.snapshot().manifest.row_format());
    if let Some((rounding, row)) = format.rounding().zip(snapshot.finder().row_of(id)?) {
        let (mut searcher, mut bytes) = (Searcher::default(), vec![0; format.bytes()]);
        searcher.start(snapshot, query)?;
        snapshot.read_rows(row.into(), &mut bytes)?;
        return Ok(ERROR_SIZES * f64::from(rounding.blur(index.metric(), &searcher.query, &bytes).deviation));
    }
    let Some(row) = index.get(id)?.filter(|_| format.is_plain()) else { return Ok(0.0) };
    let pairs = || query.iter().zip(&row.vector).map(|(q, x)| (f64::from(*q), f64::from(*x)));
    let sum = |term: &dyn Fn(f64, f64) -> f64| pairs().map(|(q, x)| term(q, x)).sum::<f64>();
    // Half of the gap between a stored value and the next.
    let rounding = |x: f64| match index.dtype() {
        EmbeddingDtype::F16 => (x.abs() * half::f16::EPSILON.to_f64()).max(half::f16::from_bits(1).to_f64()) / 2.0,
        EmbeddingDtype::Bf16 => x.abs() * half::bf16::EPSILON.to_f64() / 2.0,
        _ => x.abs() * f64::from(f32::EPSILON) / 2.0,
    };
    let spread =
        |slope: &dyn Fn(f64, f64) -> f64| ERROR_SIZES * sum(&|q, x| (slope(q, x) * rounding(x)).powi(2)).sqrt();
    let [query_length, row_length] = [sum(&|q, _| q * q), sum(&|_, x| x * x)].map(f64::sqrt);
    let (lengths, shift) = (query_length * row_length, sum(&|_, x| rounding(x).powi(2)));
    Ok(match index.metric() {
        Metric::L2 => spread(&|q, x| 2.0 * (x - q)) + shift + ARITHMETIC_ERROR * sum(&|q, x| (x - q).powi(2)),
        Metric::Cosine if lengths > 0.0 => {
            let cosine = sum(&|q, x| q * x) / lengths;
            let slope = |q: f64, x: f64| (q / query_length - cosine * x / row_length) / row_length;
            spread(&slope) + shift / row_length.powi(2) + ARITHMETIC_ERROR
        }
        _ => spread(&|q, _| q) + ARITHMETIC_ERROR * lengths,
    })
}
