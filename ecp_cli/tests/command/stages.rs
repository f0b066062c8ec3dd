//! Builds that are cut into tasks.

use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use crate::rows::*;
use crate::shell::{Ran, Shell};

const STAGES: [&str; 5] = ["train --step sample", "train --step route", "train --step branch", "encode", "merge"];

/// Three shards with a repeated id and two invalid rows, and queries.
fn furnished() -> Shell {
    let (shell, (mut rows, queries)) = (Shell::new(), Rows::blobs(1, 9050, 24, 30).hold_out(50));
    queries.save(shell.path("q.npy"));
    rows.save(shell.path("clean.npy"));
    (rows.values[24 * 17], rows.values[24 * 8000]) = (f32::NAN, f32::INFINITY);
    (0..3).for_each(|shard| rows.pick(3000 * shard..3000 * (shard + 1)).save(shell.path(format!("e_{shard}.npy"))));
    shell.write(
        "ids.csv",
        (0..9000).fold("id,n\n".to_owned(), |text, row| text + &format!("d{},{}\n", row % 8999, row % 5)),
    );
    shell
}

/// Answers at efforts so low that any difference in the tree or the codes would show, and the calibration.
fn answers(shell: &Shell, index: &str) -> Vec<Value> {
    let search = |depth| shell.run(&format!("search {index} --queries q.npy --format jsonl {depth}")).json();
    let info = shell.index(index).info().unwrap();
    let facts = serde_json::json!([info.rows, info.leaves, info.leaf_size, info.calibration]);
    ["--effort 1", "--effort 3 -k 40", "--recall 0.7"].into_iter().flat_map(search).chain([facts]).collect()
}

fn task(stage: &str, part: u64) -> String {
    format!("stage {stage} staged.ecp --part {part}")
}

#[test]
fn staged_builds_answer_exactly_as_local_ones() {
    let shell = furnished();
    let awkward = "-i e_*.npy --skip-invalid --ids-file ids.csv --attrs n --on-duplicate last --metric cosine";
    for (options, counts) in [
        ("-i clean.npy --leaf-size 40", &[1, 2, 7][..]),
        ("-i clean.npy --levels 1 --store f16 --seed 5", &[3]),
        ("-i clean.npy --levels 3 --leaf-size 16 --metric ip", &[4, 12]),
        ("-i clean.npy --leaf-size 4000", &[5]),
        ("-i clean.npy --leaders random", &[3]),
        ("-i clean.npy --centroids q.npy", &[3]),
        (awkward, &[4]),
    ] {
        shell.run(&format!("build {options} -o local.ecp --force")).ok();
        let expected = answers(&shell, "local.ecp");
        for parts in counts {
            let plan = shell.run(&format!("stage plan {options} -o staged.ecp --force --parts {parts}")).json();
            assert_eq!(plan[0]["parts"], *parts);
            for stage in STAGES {
                (0..*parts).rev().for_each(|part| _ = shell.run(&task(stage, part)).ok());
            }
            shell.run("stage commit staged.ecp").ok();
            assert!(answers(&shell, "staged.ecp") == expected, "{options} in {parts} parts");
            assert_eq!(strays(&shell.path("staged.ecp")), [""; 0]);
        }
    }
}

#[test]
fn tasks_that_run_twice_at_once_or_again_do_no_harm() -> Outcome {
    let shell = furnished();
    shell.script("ecp build -i clean.npy -o local.ecp; ecp stage plan -i clean.npy -o staged.ecp --parts 3").ok();
    for stage in STAGES {
        let mut doomed = shell.start(&task(stage, 0));
        let children: Vec<_> = (0..6).map(|twice| shell.start(&task(stage, twice / 2))).collect();
        doomed.kill().unwrap();
        doomed.wait()?;
        children.into_iter().for_each(|child| _ = Ran::wait(child).ok());
        shell.run(&task(stage, 1)).ok();
    }
    let inode = || shell.path("staged.ecp/part-1-b2/vectors/c.0.0").metadata().map(|found| found.ino());
    let before = inode()?;
    shell.script("ecp stage plan -i clean.npy -o staged.ecp --parts 3; rm clean.npy; ecp stage commit staged.ecp").ok();
    assert_eq!(inode()?, before, "planning again keeps finished parts, and the commit copies none");
    assert!(answers(&shell, "staged.ecp") == answers(&shell, "local.ecp"));
    Ok(())
}

#[test]
fn missing_and_foreign_parts_are_named() {
    let shell = furnished();
    let prepare = "ecp stage plan -i clean.npy -o $i --parts 3 --seed $s; ecp stage train $i; ecp stage encode $i";
    shell.script(&format!("i=other.ecp s=1; {prepare}; i=staged.ecp s=2; {prepare}; ecp stage merge $i --part 0")).ok();
    let commit = || shell.run("stage commit staged.ecp");
    commit().fails(2, &["part 1", "missing", "ecp stage merge --part 1"]);
    shell.script("ecp stage merge staged.ecp; rm -r staged.ecp/part-1-b2").ok();
    commit().fails(2, &["part-1-b2", "missing", "ecp stage encode --part 2"]);
    shell.script("cp -r other.ecp/part-1-b2 staged.ecp").ok();
    commit().fails(2, &["part-1-b2", "foreign"]);
    shell.run(&task("encode", 3)).fails(2, &["no part 3"]);
    shell.run("info staged.ecp").fails(2, &["not finished"]);
    shell.script("rm -r staged.ecp/part-1-b2; ecp stage encode staged.ecp --part 2").ok();
    commit().ok();
    assert_eq!(shell.index("staged.ecp").len(), 9000);

    shell.script("rm -r other.ecp/part-1-b0; cp e_1.npy clean.npy").ok();
    shell.run("stage encode other.ecp --part 0").fails(2, &["clean.npy", "changed"]);
}

#[test]
fn a_build_resumes_only_from_sound_parts_of_the_same_input_and_options() {
    let shell = furnished();
    let begin = "rm -rf e.ecp; ecp stage plan -i clean.npy -o e.ecp; ecp stage train e.ecp; ecp stage encode e.ecp";
    let damage = "printf xxxx | dd of=e.ecp/part-1-b0/vectors/c.0.0 bs=1 seek=999 conv=notrunc";
    for (between, options, resumes) in
        [(":", "", true), (damage, "", false), (":", "--seed 1", false), ("touch -t 200001010000 clean.npy", "", false)]
    {
        shell.script(&format!("{begin}; {between}; ecp build -i clean.npy -o local.ecp --force {options}")).ok();
        let mut build = format!("build -i clean.npy -o e.ecp {options}");
        if !resumes && between != damage {
            shell.run(&build).fails(2, &["e.ecp", "staged build", "--force"]);
            build += " --force";
        }
        let log = shell.run(&build).ok().err;
        assert_eq!(log.contains("9000 resumed"), resumes, "{between} {options}: {log}");
        assert!(answers(&shell, "e.ecp") == answers(&shell, "local.ecp"));
    }
}

#[test]
fn an_index_stays_writable_while_its_successor_is_staged() {
    let shell = furnished();
    let script = "ecp build -i e_1.npy -o staged.ecp
        ecp stage plan -i clean.npy -o staged.ecp --force --parts 2; ecp stage train staged.ecp; ecp stage encode staged.ecp
        ecp delete staged.ecp --id 5; ecp compact staged.ecp";
    shell.script(script).ok();
    assert!(shell.index("staged.ecp").len() == 2999 && !shell.path("staged.ecp/part-1-b0").exists());
    shell.script("ecp stage merge staged.ecp; ecp stage commit staged.ecp").ok();
    let index = shell.index("staged.ecp");
    assert_eq!((index.len(), index.generation()), (9000, 4));
}

#[test]
fn staged_work_outlives_every_build_and_plan_that_is_refused() {
    let shell = furnished();
    let stage = "ecp stage plan -i clean.npy -o e.ecp --parts 3; ecp stage train e.ecp; ecp stage encode e.ecp";
    shell.script(stage).ok();
    let before = files(&shell.path("e.ecp"));
    for (line, cause) in [
        ("build -i e_1.npy", "staged build"),
        ("stage plan -i clean.npy --parts 2", "staged build"),
        ("build -i e_0.npy --force", "NaN"),
        ("build -i e_*.npy --ids-file ids.csv --force", "repeated"),
        ("stage plan -i e_*.npy --ids-file ids.csv --force", "repeated"),
    ] {
        shell.run(&format!("{line} -o e.ecp")).fails(2, &[cause]);
        assert!(files(&shell.path("e.ecp")) == before, "{line}");
    }
    shell.script("ecp stage merge e.ecp; ecp stage commit e.ecp").ok();
    assert_eq!(shell.index("e.ecp").len(), 9000);

    shell.script(&format!("rm -r e.ecp; {stage}; ecp build -i e_1.npy -o e.ecp --force")).ok();
    assert_eq!((shell.index("e.ecp").len(), strays(&shell.path("e.ecp")).len()), (3000, 0));
}

#[test]
fn damage_between_stages_is_named_and_planning_again_repairs_it() {
    let shell = furnished();
    let stage = "ecp stage plan -i clean.npy -o e.ecp --parts 3; ecp stage train e.ecp; ecp stage encode e.ecp";
    for file in ["codes-1-b1/codes/c.0.0", "codes-1-b2/lists/c.0.0", "model-1-b0/links/c.0.0"] {
        shell.script(&format!("rm -rf e.ecp; {stage}; printf xxxx | dd of=e.ecp/{file} conv=notrunc")).ok();
        shell.run("stage merge e.ecp").fails(1, &[file, "checksum"]);
        shell.script(&format!("{stage}; ecp stage merge e.ecp; ecp stage commit e.ecp")).ok();
        assert_eq!(shell.index("e.ecp").len(), 9000);
    }
}

#[test]
fn a_commit_that_is_run_again_succeeds_in_a_folder_of_any_name() {
    let shell = furnished();
    let script = r"here=$(printf 'donn\351es'); mkdir $here; cp clean.npy $here/$here.npy; ln -s $here linked; cd $here
        ecp stage plan -i $here.npy -o e.ecp --parts 2; for stage in train encode merge commit; do ecp stage $stage e.ecp; done";
    shell.script(script).ok();
    let before = files(&shell.path("linked/e.ecp"));
    assert_mentions(shell.run("stage commit linked/e.ecp").ok().err, &["committed already", "9000 rows"]);
    assert!(files(&shell.path("linked/e.ecp")) == before);
    shell.run("stage encode linked/e.ecp").fails(2, &["its last build is committed"]);
}
