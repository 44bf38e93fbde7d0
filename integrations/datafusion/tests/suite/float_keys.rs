//! NaNs and signed zeros as keys, against DataFusion's own join.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::prelude::{SessionConfig, SessionContext};
use keyweld_datafusion::with_keyweld;

use crate::support::{run, run_script, session, sorted};

fn with_floats(context: SessionContext) -> SessionContext {
    let other_nan = f64::from_bits(f64::NAN.to_bits() | 1 << 50);
    let values = [f64::NAN, -f64::NAN, other_nan, 0.0, -0.0, 1.5, f64::INFINITY].map(Some);
    let floats: Float64Array = values.into_iter().chain([None]).collect();
    let ids = Int64Array::from_iter_values(0..floats.len() as i64);
    let columns: [(&str, ArrayRef); 2] = [("id", Arc::new(ids)), ("f", Arc::new(floats))];
    context.register_batch("floats", RecordBatch::try_from_iter(columns).unwrap()).unwrap();
    context
}

#[tokio::test]
async fn nans_match_by_their_bits_and_zeros_by_their_value() {
    let context = with_floats(with_keyweld(SessionContext::new()));
    let (pairs, _) = run(&context, "select a.id, b.id from floats a join floats b on a.f = b.f").await;
    assert_eq!(sorted(pairs), ["0,0", "1,1", "2,2", "3,3", "3,4", "4,3", "4,4", "5,5", "6,6"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_form_of_float_key_gives_the_host_s_answer() {
    let keys = [
        "f",
        "arrow_cast(f, 'Float32')",
        "arrow_cast(f, 'Float16')",
        "arrow_cast(f, 'Dictionary(Int32, Float64)')",
        "[f, 1.0]",
        "arrow_cast([f], 'LargeList(Float32)')",
        "arrow_cast([f], 'FixedSizeList(1, Float64)')",
        "struct('text', f)",
        "[struct([f])]",
    ];
    let queries = [
        "select a.id, b.id from a join b on a.k = b.k",
        "select a.id, b.id from a full join b on (a.k is not distinct from b.k)",
        "select a.id, b.id from a left join b on a.k = b.k and a.id % 2 = b.id % 2",
        "select id from a where not exists (select 1 from b where a.k = b.k)",
        "select id from a where k not in (select k from b where id < 6)",
    ];
    for (key, threshold) in keys.into_iter().flat_map(|key| [(key, 0), (key, 1 << 30)]) {
        let config = SessionConfig::new()
            .with_batch_size(2)
            .set_u64("datafusion.optimizer.hash_join_single_partition_threshold", threshold)
            .set_u64("datafusion.optimizer.hash_join_single_partition_threshold_rows", threshold);
        let [stock, ours] =
            [session(config.clone(), None), with_keyweld(session(config, None))].map(with_floats);
        let tables = format!(
            "create table a as select id, {key} k from floats;
             create table b as select id, {key} k from floats where id not in (1, 3)"
        );
        run_script(&stock, &tables).await;
        run_script(&ours, &tables).await;
        for sql in queries {
            let ((expected, _), (found, plan)) = (run(&stock, sql).await, run(&ours, sql).await);
            assert!(format!("{plan:?}").contains("KeyweldJoinExec"), "{key}: {sql}");
            assert_eq!(sorted(found), sorted(expected), "{key}, threshold {threshold}: {sql}");
        }
    }
}
