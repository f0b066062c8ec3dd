//! Limits of the system, and other processors.

use serde_json::{Value, json};

use crate::rows::*;
use crate::shell::{ECP, Ran, Shell};

#[test]
fn five_hundred_shards_and_two_thousand_leaves_need_few_open_files() -> Outcome {
    let (shell, rows) = (Shell::new(), Rows::blobs(1, 20_000, 16, 100));
    for shard in 0..500 {
        rows.pick(40 * shard..40 * (shard + 1)).save(shell.path(format!("e_{shard}.npy")));
        shell.write(&format!("id_{shard}.txt"), (0..40).map(|row| format!("{shard}/{row}\n")).collect::<String>());
    }
    let script = "ulimit -n 64
        ecp build --input 'e_*.npy' --ids-file 'id_*.txt' --leaf-size 10 --output e.ecp --threads 8
        for n in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
            ecp add e.ecp --input e_$n.npy --ids-file id_$n.txt --replace --no-merge
        done
        ecp search e.ecp --queries e_499.npy -k 1 --format jsonl
        ecp compact e.ecp
        ecp search e.ecp --queries e_499.npy -k 1 --format jsonl --memory 64MiB";
    let lines = shell.script(script).json();
    assert!(lines.iter().map(|line| line["ids"].clone()).eq((0..80).map(|row| json!([format!("499/{}", row % 40)]))));
    assert!(shell.index("e.ecp").info()?.leaves > 1900);
    Ok(())
}

#[test]
fn a_write_that_the_system_refuses_is_named_and_changes_nothing() {
    let shell = Shell::new();
    Rows::noise(2, 5000, 64).save(shell.path("e.npy"));
    Rows::noise(3, 5000, 64).save(shell.path("more.npy"));
    shell.script("ecp build -i e.npy; ecp delete e.ecp --id 1; ecp search e.ecp --id 2 -o out.csv").ok();
    let before = files(&shell.path(""));
    for (args, path) in [
        ("build -i e.npy --force", "e.ecp"),
        ("add e.ecp -i more.npy", "e.ecp"),
        ("compact e.ecp", "e.ecp"),
        ("search e.ecp --self --effort 1 -o out.csv", "out.csv"),
    ] {
        shell.script(&format!("ulimit -f 500; exec ecp {args}")).fails(1, &[path, "cannot write"]);
        assert!(files(&shell.path("")) == before, "{args}");
    }
}

/// Checks lines of hits against brute force.
fn assert_scores(lines: &[Value], rows: &Rows, queries: &Rows, metric: ecp_core::Metric) {
    assert_eq!(lines.len(), queries.len());
    for (line, query) in lines.iter().zip(queries.iter()) {
        let found = |name: &str| line[name].as_array().unwrap().iter().map(|value| value.as_f64().unwrap());
        for (id, found) in found("ids").zip(found("distances")) {
            let expected = distance(metric, query, rows.row(id as usize));
            assert!(close(found as f32, expected), "{metric}, {} dimensions: {found}, not {expected}", rows.dim);
        }
        assert!(close(found("distances").next().unwrap() as f32, rows.nearest(metric, query, 1, |_| true)[0].0));
    }
}

#[test]
fn every_kernel_matches_brute_force_at_awkward_dimensions() {
    let shell = Shell::new();
    for dim in [1, 3, 7, 17, 33, 100, 531, 1043] {
        let base = Rows::noise(3, 1, dim).pick([0; 600]);
        let rows = base.map(|row, column, value| if column + 1 == dim { 0.5 + row as f32 / 16.0 } else { value });
        let queries = rows.pick((0..600).step_by(15));
        rows.save(shell.path("e.npy"));
        queries.save(shell.path("q.npy"));
        for kernels in ["portable", "avx2", "avx512"] {
            let run = |args: &str| Ran::from(shell.command(args).env("ECP_KERNELS", kernels).output().unwrap()).ok();
            for metric in METRICS {
                if run(&format!("build -i e.npy --force --leaf-size 32 --metric {metric}")).err.contains("cannot run") {
                    println!("this processor has no {kernels} kernels");
                    break;
                }
                for depth in ["--exact", "--effort 8"] {
                    let lines = run(&format!("search e.ecp --queries q.npy --format jsonl {depth}")).json();
                    assert_scores(&lines, &rows, &queries, metric);
                    let own = lines.iter().zip((0..).step_by(15)).all(|(line, row)| line["ids"][0] == row);
                    assert!(own || metric != ecp_core::Metric::L2, "{kernels}, {dim} dimensions, {depth}");
                }
            }
        }
    }
}

#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn a_processor_without_avx2_builds_and_searches() {
    let shell = Shell::new();
    if shell.script("command -v qemu-x86_64").code != Some(0) {
        assert!(std::env::var_os("ECP_REQUIRE_QEMU").is_none_or(|value| value != "1"), "qemu-x86_64 is not installed");
        return eprintln!("skipped: qemu-x86_64 is not installed");
    }
    let rows = Rows::blobs(4, 700, 24, 5);
    let queries = rows.pick(0..20).map(|_, _, value| value + 0.01);
    rows.save(shell.path("e.npy"));
    queries.save(shell.path("q.npy"));
    let old = |args: &str| shell.script(&format!("qemu-x86_64 -cpu Nehalem '{ECP}' {args}")).ok();
    old("convert -i e.npy -o e.zarr");
    old("build -i e.zarr -o old.ecp");
    shell.run("build -i e.npy -o new.ecp").ok();
    for args in ["old.ecp", "new.ecp"].map(|index| format!("search {index} --queries q.npy --effort 3 --format jsonl"))
    {
        assert_scores(&old(&args).json(), &rows, &queries, ecp_core::Metric::L2);
        assert_scores(&shell.run(&args).json(), &rows, &queries, ecp_core::Metric::L2);
    }
    assert_eq!(old("eval old.ecp --queries q.npy --effort 1 --format json").json()[0]["kernels"], "portable");
}
