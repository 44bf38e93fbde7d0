//! `keyweld tune`.

use serde_json::Value;

use crate::folder::Folder;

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
fn bad_knobs_are_refused() {
    let folder = Folder::new(&[]);
    for flags in ["--try prefech=1", "--try kernel=fast", "--on id", "a.csv b.csv --on id --skew 1"] {
        assert_eq!(folder.run(&format!("keyweld tune {flags}")).status, Some(2), "{flags}");
    }
    folder.fails("keyweld tune --probe-rows 4000000000", &["limit"]);
}
