//! `keyweld tune`.

use serde_json::Value;

use crate::folder::{Folder, lines};

fn report(folder: &Folder, flags: &str) -> Value {
    folder.ok(&format!("keyweld tune --seconds 60 -o out {flags}"));
    serde_json::from_str(&folder.read("out/report.json")).unwrap()
}

#[test]
fn a_generated_workload_has_its_shape() {
    let folder = Folder::new(&[]);
    for key in ["int", "dense", "text", "composite"] {
        let shape =
            format!("--build-rows 900 --probe-rows 4000 --duplicates 3 --key-type {key} --try prefetch=0");
        assert_eq!(report(&folder, &format!("{shape} --skew 1"))["rows"], 12_000);
        let rows = report(&folder, &format!("{shape} --match-rate 0.25"))["rows"].as_u64().unwrap();
        assert!((2_700..3_300).contains(&rows), "{rows}");
    }
}

#[test]
fn knobs_are_varied_unless_they_are_fixed() {
    let folder = Folder::with_samples();
    let report = report(&folder, "orders.csv customers.csv --on customer_id --batch-rows 100");
    let trials = report["trials"].as_array().unwrap();
    let varied = |knob: &str| trials.iter().any(|trial| !trial["settings"][knob].is_null());
    assert!(varied("prefetch") && varied("partitions") && varied("queue_depth") && !varied("batch_rows"));
    assert!(
        trials.iter().all(|trial| trial["stats"]["output_rows"] == 4 && trial["stats"]["batch_rows"] == 100)
    );
    let settings = keyweld::Settings::load(&folder.path("out/settings.toml")).unwrap();
    assert_eq!(settings.batch_rows, Some(100));
    let plot = folder.read("out/plot.svg");
    assert!(plot.starts_with("<svg") && plot.contains("prefetch=0") && plot.contains("probe"));
}

#[test]
fn a_join_that_is_too_slow_for_the_budget_is_sampled() {
    let rows = 200_000;
    let left = lines("id,v", rows, |row| format!("{},{row}", row * 7919 % rows));
    let folder = Folder::pair(&left, &lines("id,w", rows / 2, |row| format!("{row},x")));
    // No machine tries a thousand settings on all the rows in half a second.
    let tries = Vec::from_iter((1..=1000).map(|rows| (rows * 64).to_string())).join(",");
    for files in ["l.csv r.csv", "r.csv l.csv"] {
        let text =
            folder.ok(&format!("keyweld tune {files} --on id --seconds 1 --try batch-rows={tries} -o out"));
        let report: Value = serde_json::from_str(&folder.read("out/report.json")).unwrap();
        let stats = &report["trials"][0]["stats"];
        let sampled = stats["left_rows"].as_u64().max(stats["right_rows"].as_u64()).unwrap() as usize;
        assert!(report["sampled"] == true && sampled < rows && text.starts_with("A sample of"), "{text}");
        let matches = (0..sampled).filter(|row| row * 7919 % rows < rows / 2).count();
        assert_eq!(report["rows"], matches, "every row of the sample keeps its match");
        assert!(text.contains("No time was left") && !text.contains("Nothing beats"), "{text}");
    }
}

#[test]
fn bad_knobs_are_refused() {
    let folder = Folder::new(&[]);
    for flags in ["--try prefech=1", "--try kernel=fast", "--on id", "a.csv b.csv --on id --skew 1"] {
        assert_eq!(folder.run(&format!("keyweld tune {flags}")).status, Some(2), "{flags}");
    }
    folder.fails("keyweld tune --probe-rows 4000000000", &["limit"]);
}
