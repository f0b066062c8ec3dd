//! Ids, attributes and filters.

use ecp_core::{Filter, Id, Index, IndexBuilder, IndexWriter, Input, Metric, OnDuplicate, SearchOptions, Value};

use crate::rows::*;
use crate::scratch::Scratch;

fn year(row: usize) -> Option<i64> {
    (!row.is_multiple_of(11)).then_some(row as i64 % 40 - 20)
}

fn score(row: usize) -> Option<f64> {
    (!row.is_multiple_of(13)).then_some((row % 101) as f64 / 4.0)
}

fn open(row: usize) -> Option<bool> {
    (!row.is_multiple_of(17)).then_some(row.is_multiple_of(3))
}

fn lang(row: usize) -> Option<&'static str> {
    [Some("en"), Some("de"), None, Some(""), Some("a, 'b'"), Some("日本"), Some("en")][row % 7]
}

/// An index with an attribute of each type, in several tables.
fn labelled(scratch: &Scratch, rows: &Rows) -> Outcome<Index> {
    let path = scratch.fresh();
    let mut writer = IndexWriter::create(&path, rows.dim, &IndexBuilder::new())?.auto_merge(false);
    for range in [0..5000, 5000..5001, 5001..rows.len()] {
        let batch = rows.pick(range.clone());
        let (source, column) = (batch.source(), |of: fn(usize) -> Value| range.clone().map(of).collect::<Vec<_>>());
        let input = Input::from(&source)
            .attribute("year", column(|row| year(row).into()))
            .attribute("score", column(|row| score(row).into()))
            .attribute("open", column(|row| open(row).into()))
            .attribute("lang", column(|row| lang(row).into()));
        writer.add(input)?;
    }
    writer.commit()?;
    Ok(verified(path))
}

#[test]
fn every_filter_agrees_with_brute_force() -> Outcome {
    type Passes = fn(usize) -> bool;
    let (scratch, rows) = (Scratch::new(), Rows::blobs(1, 7000, 12, 20));
    let index = labelled(&scratch, &rows)?;
    let cases: [(Filter, Passes); 22] = [
        (Filter::eq("year", -3), |row| year(row) == Some(-3)),
        (Filter::eq("year", 0), |row| year(row) == Some(0)),
        (Filter::ne("year", 0), |row| year(row).is_some_and(|year| year != 0)),
        (!Filter::eq("year", 0), |row| year(row) != Some(0)),
        (Filter::lt("year", -5), |row| year(row).is_some_and(|year| year < -5)),
        (Filter::le("score", 2), |row| score(row).is_some_and(|score| score <= 2.0)),
        (Filter::gt("score", 20.25), |row| score(row).is_some_and(|score| score > 20.25)),
        (Filter::ge("lang", "en"), |row| lang(row).is_some_and(|lang| lang >= "en")),
        (Filter::eq("lang", ""), |row| lang(row) == Some("")),
        (Filter::eq("open", false), |row| open(row) == Some(false)),
        (Filter::one_of("year", [7, -7, 99]), |row| matches!(year(row), Some(7 | -7))),
        (Filter::is_null("lang").or(Filter::is_null("open")), |row| lang(row).is_none() || open(row).is_none()),
        (Filter::only(4990..5010u64).and(Filter::exclude([5000u64])), |row| (4990..5010).contains(&row) && row != 5000),
        (Filter::eq("lang", "de").and(Filter::predicate(|id| *id != 1)), |row| lang(row) == Some("de") && row != 1),
        (Filter::eq("lang", "fr"), |_| false),
        ("lang=日本,de".parse()?, |row| matches!(lang(row), Some("日本" | "de"))),
        ("lang=\"a, 'b'\"".parse()?, |row| lang(row) == Some("a, 'b'")),
        ("lang not in (en, de)".parse()?, |row| lang(row).is_some_and(|lang| lang != "en" && lang != "de")),
        ("score = 0.25".parse()?, |row| score(row) == Some(0.25)),
        ("year>=-1".parse()?, |row| year(row).is_some_and(|year| year >= -1)),
        ("open=True".parse()?, |row| open(row) == Some(true)),
        ("score is not null".parse()?, |row| score(row).is_some()),
    ];
    for (filter, passes) in cases {
        let truth = rows.nearest(Metric::L2, rows.row(1), usize::MAX, passes);
        for filter in [index.prepare(&filter)?, filter] {
            let mut all = numbers(&index.search(rows.row(1), &SearchOptions::top(7000).filter(filter.clone()))?);
            all.sort_unstable();
            assert!(all.into_iter().eq((0..7000).filter(|row| passes(*row as usize))), "{filter:?}");
            let options = SearchOptions::top(10).filter(filter);
            let scanned = numbers(&index.search(rows.row(1), &options.clone().effort(1))?);
            assert!(scanned.len() == truth.len().min(10) && scanned.iter().all(|row| passes(*row as usize)));
            assert_exact(&index.search(rows.row(1), &options.exact())?, &truth[..scanned.len()]);
        }
    }

    let hits = index.search(rows.row(1), &SearchOptions::top(200).fields(["lang", "score"]))?;
    for (place, row) in numbers(&hits).into_iter().map(|row| row as usize).enumerate() {
        assert_eq!([&hits.fields()[0][place], &hits.fields()[1][place]], [&lang(row).into(), &score(row).into()]);
    }
    for wrong in [Filter::eq("yaer", 1), Filter::eq("year", "x"), "open=2".parse()?, "year=1.5x".parse()?] {
        let error = index.search(rows.row(1), &SearchOptions::top(1).filter(wrong)).unwrap_err();
        assert_mentions(error, &["\"year\" (int)", "\"lang\" (text)"]);
    }
    Ok(())
}

#[test]
fn recall_holds_at_every_pass_rate_for_random_and_far_filters() -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), Rows::blobs(2, 50_600, 48, 250).hold_out(600));
    let (index, mut misses) = (scratch.index(Metric::L2, &rows), Vec::new());
    // The queries are at one end of the first axis, and a far filter passes the rows at the other.
    let along = |rows: &Rows| {
        let mut order: Vec<usize> = (0..rows.len()).collect();
        order.sort_by(|a, b| rows.row(*a)[0].total_cmp(&rows.row(*b)[0]));
        order
    };
    let (queries, far, mut random) = (queries.pick(along(&queries).split_off(520)), along(&rows), along(&rows));
    fastrand::Rng::with_seed(2).shuffle(&mut random);
    for (kind, order) in [("random", random), ("far", far)] {
        for count in [0, 5, 50, 500, 2500, 5000, 25_000, 49_500] {
            let mut passes = vec![false; rows.len()];
            order[..count].iter().for_each(|row| passes[*row] = true);
            let nearest = |query, k| rows.nearest(Metric::L2, query, k, |row| passes[row]);
            let filter = Filter::only(order[..count].iter().map(|row| *row as u64));
            let prepared = index.prepare(&filter)?;
            if count <= 50 {
                let hits = index.search(queries.row(0), &SearchOptions::top(100).filter(filter))?;
                assert_exact(&hits, &nearest(queries.row(0), 100));
            }
            let truth: Vec<_> = queries.iter().map(|query| nearest(query, 10)).collect();
            let options = |_| SearchOptions::top(10).filter(prepared.clone());
            // Few rows are compared exactly, which takes more than their share of leaves but less time.
            let waste = if count < 25_000 { f64::INFINITY } else { 3.0 };
            let fault = shortfall(&index, (&queries, &truth), options, [0.95, 0.01, waste]);
            misses.extend(fault.map(|fault| format!("{kind} filter of {count} rows: {fault}")));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
    Ok(())
}

#[test]
fn a_prepared_filter_stays_right_on_later_commits() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(3, 7000, 12, 20));
    let old = labelled(&scratch, &rows)?;
    let options = SearchOptions::top(30).filter(old.prepare(&Filter::eq("lang", "en"))?);
    let before = old.search(rows.row(0), &options)?;
    let mut writer = IndexWriter::open(old.path())?;
    writer.delete(before.ids())?;
    writer.add(Input::from(&rows.pick([0, 0]).source()).attribute("lang", vec!["de", "en"]))?;
    for _ in 0..2 {
        writer.commit()?;
        let ids = numbers(&old.refresh()?.search(rows.row(0), &options)?);
        assert_eq!((ids[0], ids.len()), (7001, 30));
        assert!(ids[1..].iter().all(|id| lang(*id as usize) == Some("en") && !numbers(&before).contains(id)));
        assert_eq!(old.search(rows.row(0), &options)?, before);
        writer.compact()?;
    }
    Ok(())
}

#[test]
fn a_repeated_id_is_named_unless_a_rule_picks_its_row() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::noise(4, 5, 3));
    let source = rows.source();
    let input = Input::from(&source).ids(vec!["a", "twin", "", "twin", "007"]);
    assert_mentions(IndexBuilder::new().write(&input, scratch.fresh()).unwrap_err(), &["\"twin\"", "rows 1 and 3"]);
    for (rule, row) in [(OnDuplicate::First, 1), (OnDuplicate::Last, 3)] {
        let index = scratch.build(&IndexBuilder::new(), input.clone().on_duplicate(rule));
        assert_eq!((index.len(), &index.get("twin")?.unwrap().vector[..]), (4, rows.row(row)));
        assert_eq!((index.get(7)?, index.get("007")?.unwrap().id), (None, Id::from("007")));
    }
    Ok(())
}

/// SQL's answer for each row, where `None` is unknown.
type Answers = Vec<Option<bool>>;

/// A random condition with its answers, and how tightly it binds: 0 for `or`, 1 for `and`, and 2 for a term.
fn random_condition(rng: &mut fastrand::Rng, rows: usize, depth: usize) -> (String, Answers, u8) {
    let all = |answer: &dyn Fn(usize) -> Option<bool>| (0..rows).map(answer).collect::<Answers>();
    let part = |rng: &mut fastrand::Rng, binding: u8| match random_condition(rng, rows, depth - 1) {
        (text, answers, own) if own < binding || rng.u8(..8) == 0 => (format!("({text})"), answers),
        (text, answers, _) => (text, answers),
    };
    let (number, word) = (f64::from(rng.i8(-40..40)) / 2.0, ["en", "de", "e", "日本"][rng.usize(..4)]);
    let (text, answers) = match rng.u8(..if depth == 0 { 7 } else { 16 }) {
        0 => (format!("year>={number}"), all(&|row| year(row).map(|year| year as f64 >= number))),
        1 => (format!("year <> {number}"), all(&|row| year(row).map(|year| year as f64 != number))),
        2 => (format!("score<={number}"), all(&|row| score(row).map(|score| score <= number))),
        3 => (format!("lang={word},fr"), all(&|row| lang(row).map(|lang| lang == word))),
        4 => (format!("lang starts with {word}"), all(&|row| lang(row).map(|lang| lang.starts_with(word)))),
        5 => ("open=true".to_owned(), all(&open)),
        6 => ("score IS NULL".to_owned(), all(&|row| Some(score(row).is_none()))),
        7..10 => {
            let (text, answers) = part(rng, 2);
            (format!("not {text}"), all(&|row| answers[row].map(|answer| !answer)))
        }
        kind => {
            // One true decides an `or`, and one false an `and`.
            let (binding, decisive) = (kind % 2, kind % 2 == 0);
            let ((left, first), (right, second)) = (part(rng, binding), part(rng, binding));
            let answer = |row: usize| match [first[row], second[row]] {
                pair if pair.contains(&Some(decisive)) => Some(decisive),
                [a, b] => a.and(b),
            };
            return (format!("{left} {} {right}", if decisive { "or" } else { "AND" }), all(&answer), binding);
        }
    };
    (text, answers, 2)
}

#[test]
fn random_conditions_agree_with_brute_force() -> Outcome {
    let (scratch, rows, mut rng) = (Scratch::new(), Rows::noise(5, 5200, 2), fastrand::Rng::with_seed(5));
    let index = labelled(&scratch, &rows)?;
    for _ in 0..300 {
        let (text, answers, _) = random_condition(&mut rng, rows.len(), 4);
        let expected: Vec<u64> = (0..rows.len() as u64).filter(|row| answers[*row as usize] == Some(true)).collect();
        let (filter, count) = (text.parse::<Filter>()?, expected.len() as u64);
        assert_eq!(
            [index.count(&filter)?, index.count(&filter.clone().and(Filter::only(expected)))?],
            [count; 2],
            "{text}"
        );
        assert_eq!(index.count(&!filter)?, rows.len() as u64 - count, "{text}");
    }
    Ok(())
}

#[test]
fn any_text_is_read_or_refused_and_any_value_can_be_quoted() -> Outcome {
    let pieces: Vec<&str> =
        "a~é~1~ ~ ~\u{a0}~(~)~[~]~'~\"~,~=~!~<~&&~ and ~ or ~not ~ in ~ is null".split('~').collect();
    let mut rng = fastrand::Rng::with_seed(6);
    for _ in 0..50_000 {
        let value: String = (0..rng.usize(..10)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        for text in [value.clone(), format!("a={value}")] {
            text.parse::<Filter>().err().into_iter().for_each(|error| assert_mentions(error, &["at character"]));
        }
        let quoted: Filter = format!("a='{}'", value.replace('\'', "''")).parse()?;
        assert_eq!(format!("{quoted:?}"), format!("{:?}", Filter::eq("a", value)));
    }
    Ok(())
}
