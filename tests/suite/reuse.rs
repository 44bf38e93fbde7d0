//! Tables that are built once and probed many times.

use keyweld::JoinKind::*;
use keyweld::{ErrorKind, Options, Side, TableCache, build};

use crate::support::*;

#[test]
fn each_probe_is_a_whole_join_on_any_thread() {
    for memory_limit in [None, Some(16 * MIB)] {
        let folder = tempfile::tempdir().unwrap();
        let options = Options { memory_limit, spill_dir: Some(folder.path().into()), ..on_k(Inner) };
        let built = build(counting(150_000, 64), &options).unwrap();
        assert_eq!(built.stats().spilled_bytes > 0, memory_limit.is_some());
        std::thread::scope(|scope| {
            for (thread, how) in [Inner, Full, RightAnti, RightSemi, RightAnti, Anti].into_iter().enumerate()
            {
                let (built, left) = (&built, 10_000 * (thread + 1));
                scope.spawn(move || {
                    let mut joined =
                        built.probe(counting(left, 8), &Options { how, ..Options::default() }).unwrap();
                    let rows = [(Full, 150_000), (RightAnti, 150_000 - left), (Anti, 0)]
                        .into_iter()
                        .find(|of| of.0 == how);
                    assert_eq!(count(&mut joined).unwrap(), rows.map_or(left, |of| of.1), "{how}");
                });
            }
        });
        let stats = built.stats();
        assert_eq!((stats.table_builds, stats.table_reuses), (1, 5));
        assert!(stats.peak_memory_bytes <= stats.memory_limit, "{stats:?}");
        drop(built);
        assert_no_trace_in(folder.path());
    }
}

#[test]
fn a_table_outlives_a_failed_probe_and_a_probe_outlives_its_table() {
    let pool = Pool::unlimited();
    let built =
        build(table("k,b 1,x 1,y"), &Options { memory_pool: Some(pool.clone()), ..on_k(Inner) }).unwrap();
    assert_eq!(
        drain(&mut built.probe(table("k 1"), &on_k(Single)).unwrap()).unwrap_err().kind(),
        ErrorKind::Data
    );
    built.probe(table("k 1"), &on_k(Inner)).unwrap().control().cancel();
    let by_other_name = Options { left_on: vec!["id".into()], ordered: true, ..Options::default() };
    let mut joined = built.probe(table("id 1"), &by_other_name).unwrap();
    drop(built);
    assert_eq!(rows(&drain(&mut joined).unwrap()), ["1,1,x", "1,1,y"]);
    assert_eq!(pool.reserved(), 0);
}

#[test]
fn a_probe_cannot_change_what_its_table_was_built_with() {
    let built = build(table("k,j 1,1"), &on_k(Inner)).unwrap();
    let cases = [
        ("k,j 1,1", Options::on(["j"]), "built with"),
        ("k,j 1,1", Options { nulls_equal: vec![true], ..on_k(Inner) }, "built with"),
        ("k,j 1,1", Options { build: Some(Side::Left), ..on_k(Inner) }, "is the right side"),
        ("k x", on_k(Inner), "cannot be compared"),
    ];
    for (left, options, cause) in cases {
        let error = built.probe(table(left), &options).err().unwrap();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_cache_builds_again_only_when_its_values_change() {
    let (cache, mut reads) = (TableCache::new(on_k(Inner)), 0);
    for (value, builds, reuses) in
        [("a", 1, 0), ("a", 1, 1), ("a", 1, 2), ("b", 2, 2), ("b", 2, 3), ("a", 3, 3)]
    {
        let right = || {
            reads += 1;
            Ok(table(&format!("k,b 1,{value}")).into())
        };
        let built = cache.get(&[("region".into(), value.into())], right).unwrap();
        let mut joined = built.probe(table("k 1 2"), &Options::default()).unwrap();
        assert_eq!(rows(&drain(&mut joined).unwrap()), [format!("1,{value}")]);
        assert_eq!(
            (joined.stats().table_builds, joined.stats().table_reuses, reads),
            (builds, reuses, builds)
        );
    }
}
