//! Random sequences of changes, against a list of rows.

use ecp_core::{
    CopyOptions, Filter, Id, Index, IndexBuilder, IndexWriter, Input, Metric, SearchOptions, Update, Value, copy,
};
use fastrand::Rng;

use crate::rows::*;
use crate::scratch::Scratch;

const DIM: usize = 6;
const SEQUENCES: u64 = 24;
const STEPS: usize = 100;

#[derive(Clone)]
struct Entry {
    id: Id,
    vector: Vec<f32>,
    group: Value,
    note: Value,
}

/// What the index should hold, in the order of insertion.
#[derive(Clone, Default)]
struct Model {
    entries: Vec<Entry>,
    next_id: u64,
}

struct Sequence {
    rng: Rng,
    text: bool,
    metric: Metric,
    pending: Model,
}

impl Sequence {
    fn id(&mut self) -> Id {
        let number = self.rng.u64(..self.pending.next_id + 50);
        if self.text { format!("doc/{number}é").into() } else { number.into() }
    }

    /// Small integers, so that ties are common and distances are exact.
    fn vector(&mut self) -> Vec<f32> {
        (0..DIM).map(|_| f32::from(self.rng.i8(-3..=3))).collect()
    }

    fn write(&mut self, writer: &mut IndexWriter, replace: bool) {
        let count = if self.rng.u8(..10) == 0 { self.rng.usize(..400) } else { self.rng.usize(..12) };
        let (numbered, noted) = (!self.text && !replace && self.rng.bool(), self.rng.bool());
        let entry = |place: usize| Entry {
            id: if numbered { (self.pending.next_id + place as u64).into() } else { self.id() },
            vector: self.vector(),
            group: Some(self.rng.i64(0..5)).filter(|group| *group > 0).into(),
            note: (noted && self.rng.bool()).then(|| "n".repeat(self.rng.usize(..4))).into(),
        };
        let batch: Vec<Entry> = (0..count).map(entry).collect();
        let rows = Rows { values: batch.iter().flat_map(|entry| entry.vector.clone()).collect(), dim: DIM };
        let (source, column) = (rows.source(), |of: fn(&Entry) -> Value| batch.iter().map(of).collect::<Vec<_>>());
        let mut input = Input::from(&source).attribute("group", column(|entry| entry.group.clone()));
        if noted {
            input = input.attribute("note", column(|entry| entry.note.clone()));
        }
        let ids = batch.iter().map(|entry| entry.id.clone()).collect::<Vec<_>>();
        input = if numbered { input.numbered() } else { input.ids(ids) };
        let result = if replace { writer.upsert(input) } else { writer.add(input) };

        let mut model = self.pending.clone();
        for mut entry in batch {
            if let Some(old) = self.pending.entries.iter().find(|old| old.id == entry.id && !noted) {
                entry.note = old.note.clone();
            }
            model.next_id = entry.id.as_u64().map_or(model.next_id + 1, |id| model.next_id.max(id + 1));
            model.entries.retain(|other| other.id != entry.id);
            model.entries.push(entry);
        }
        let clash = !replace && model.entries.len() != self.pending.entries.len() + count;
        assert_eq!(result.is_err(), clash, "{result:?}");
        if !clash {
            self.pending = model;
        }
    }

    /// Sets one group by a condition or by ids, or else a note for each id.
    fn update(&mut self, writer: &mut IndexWriter) -> Outcome {
        let ids: Vec<Id> = (0..self.rng.usize(..30)).map(|_| self.id()).collect();
        let note = |_: &Id| self.rng.bool().then(|| "u".repeat(self.rng.usize(..4))).into();
        let notes: Vec<Value> = ids.iter().map(note).collect();
        let (old, new) = (Value::from(self.rng.i64(1..5)), Value::from(self.rng.i64(1..5)));
        let known = |name: &str| writer.attributes().iter().any(|attribute| attribute.name == name);
        let (by_group, noted) = (known("group") && self.rng.bool(), self.rng.bool());
        let (by_id, mut update) = (noted || !by_group, Update::new().set("group", new.clone()));
        if by_id {
            update = update.ids(&ids);
        }
        if by_group {
            update = update.filter(Filter::eq("group", old.clone()));
        }
        if noted {
            update = update.set_each("note", notes.clone());
        }
        let mut count = 0;
        for entry in self.pending.entries.iter_mut().filter(|entry| !by_group || entry.group == old) {
            let place = ids.iter().rposition(|id| *id == entry.id);
            if place.is_some() || !by_id {
                (entry.group, count) = (new.clone(), count + 1);
                entry.note = place.filter(|_| noted).map_or(&entry.note, |place| &notes[place]).clone();
            }
        }
        assert_eq!(writer.update(&update)?, count);
        Ok(())
    }

    /// Drops the first attribute, so that the other moves.
    fn drop_attribute(&mut self, writer: &mut IndexWriter) -> Outcome {
        let Some(name) = writer.attributes().first().map(|attribute| attribute.name.clone()) else { return Ok(()) };
        for entry in &mut self.pending.entries {
            *(if name == "group" { &mut entry.group } else { &mut entry.note }) = Value::Null;
        }
        Ok(writer.drop_attribute(&name)?)
    }

    fn forget(&mut self, deleted: u64, gone: impl Fn(&Entry) -> bool) {
        let before = self.pending.entries.len();
        self.pending.entries.retain(|entry| !gone(entry));
        assert_eq!(deleted as usize, before - self.pending.entries.len());
    }

    fn check(&mut self, index: &Index) -> Outcome {
        let (query, id, entries) = (self.vector(), self.id(), &self.pending.entries);
        let mut truth: Vec<_> =
            entries.iter().map(|entry| (distance(self.metric, &query, &entry.vector), entry)).collect();
        truth.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap());
        let hits = index.search(&query, &SearchOptions::top(usize::MAX).exact())?;
        assert!(hits.ids().iter().eq(truth.iter().map(|(_, entry)| &entry.id)));
        assert!(hits.distances().iter().zip(&truth).all(|(found, (expected, _))| f64::from(*found) == *expected));

        let scanned = index.search(&query, &SearchOptions::top(20).effort(1))?;
        assert_eq!(scanned.len(), entries.len().min(20));
        for (id, found) in scanned.ids().iter().zip(scanned.distances()) {
            assert!(truth.iter().any(|(expected, entry)| entry.id == *id && f64::from(*found) == *expected));
        }
        assert_eq!(index.get(&id)?.is_some(), entries.iter().any(|entry| entry.id == id));
        if index.attributes().iter().any(|attribute| attribute.name == "group") {
            let filter = Filter::eq("group", 2).or(Filter::is_null("group")).and(Filter::exclude([&id]));
            let passes = |entry: &&Entry| [Value::Int(2), Value::Null].contains(&entry.group) && entry.id != id;
            assert_eq!(index.count(&filter)?, entries.iter().filter(passes).count() as u64);
        }
        for entry in entries {
            let row = index.get(&entry.id)?.unwrap();
            let value =
                |name| row.attributes.iter().find(|found| found.0 == name).map_or(&Value::Null, |found| &found.1);
            assert_eq!((&row.vector, value("group"), value("note")), (&entry.vector, &entry.group, &entry.note));
        }
        Ok(())
    }
}

#[test]
fn random_sequences_of_changes_agree_with_a_model() -> Outcome {
    let scratch = Scratch::in_memory();
    for seed in 0..SEQUENCES {
        println!("seed {seed}");
        let (path, metric) = (scratch.fresh(), if seed % 4 < 2 { Metric::L2 } else { Metric::Ip });
        let mut sequence =
            Sequence { rng: Rng::with_seed(seed), text: seed % 2 == 1, metric, pending: Model::default() };
        let builder = IndexBuilder::new().metric(metric).leaf_size(16).threads(1);
        let schema: &[&str] = if seed % 3 == 0 { &["group:int", "note:text"] } else { &[] };
        let mut writer = IndexWriter::create_with(&path, DIM, &builder, schema)?;
        let (backup, mut saved, forced) = (scratch.fresh(), Model::default(), CopyOptions::new().force(true));
        copy(&path, &backup, &CopyOptions::new())?;
        let (mut reader, mut committed) = (Index::open(&path)?, Model::default());
        for _ in 0..STEPS {
            match sequence.rng.u8(..31) {
                step @ 0..8 => sequence.write(&mut writer, step > 2),
                8..11 => {
                    let ids: Vec<Id> = (0..sequence.rng.usize(..60)).map(|_| sequence.id()).collect();
                    sequence.forget(writer.delete(&ids)?, |entry| ids.contains(&entry.id));
                }
                11 if sequence.rng.u8(..8) > 0
                    && writer.attributes().iter().any(|attribute| attribute.name == "group") =>
                {
                    let group = sequence.rng.i64(1..5);
                    sequence
                        .forget(writer.delete_where(&Filter::eq("group", group))?, |entry| entry.group == group.into());
                }
                11 => sequence.forget(writer.delete_where(&Filter::predicate(|_| true))?, |_| true),
                12 => writer.compact()?,
                13 => writer.retrain()?,
                14 => {
                    drop(writer);
                    writer =
                        IndexWriter::open(&path)?.auto_merge(sequence.rng.bool()).auto_retrain(sequence.rng.bool());
                    sequence.pending = committed.clone();
                    sequence.check(&verified(&path))?;
                }
                15..21 => sequence.update(&mut writer)?,
                21 => sequence.drop_attribute(&mut writer)?,
                // A backup has the last commit, whatever the writer has done since.
                22 | 23 => {
                    copy(&path, &backup, &forced)?;
                    saved = committed.clone();
                    let pending = std::mem::replace(&mut sequence.pending, saved.clone());
                    sequence.check(&verified(&backup))?;
                    sequence.pending = pending;
                }
                24 => {
                    drop(writer);
                    copy(&backup, &path, &forced)?;
                    writer = IndexWriter::open(&path)?.auto_compact(sequence.rng.bool());
                    (reader, committed, sequence.pending) = (reader.refresh()?, saved.clone(), saved.clone());
                    sequence.check(&reader)?;
                }
                25 => writer.optimize()?,
                _ => {
                    writer.commit()?;
                    (reader, committed) = (reader.refresh()?, sequence.pending.clone());
                    assert_eq!((verified(&path).len(), strays(&path)), (reader.len(), Vec::new()));
                    sequence.check(&reader)?;
                }
            }
            assert_eq!(writer.len(), sequence.pending.entries.len());
        }
    }
    Ok(())
}
