//! Gives libFuzzer's bytes to the check that `KEYWELD_FUZZ` names. One program holds them all, since linking is slow.
#![no_main]

// The tests run the same checks on seeded bytes.
#[path = "../../tests/suite/fuzzed/mod.rs"]
mod fuzzed;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/model/mod.rs"]
mod model;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/support.rs"]
mod support;

use std::sync::LazyLock;

unsafe extern "C" {
    fn run_calls(bytes: *const u8, count: usize);
}

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("KEYWELD_FUZZ").as_deref() {
    Ok("expression") => |bytes| _ = fuzzed::expression(bytes),
    Ok("schema") => |bytes| _ = fuzzed::schema(bytes),
    Ok("settings") => |bytes| _ = fuzzed::settings(bytes),
    Ok("spill") => |bytes| _ = fuzzed::spill(bytes),
    Ok("csv") => keyweld_cli::fuzzed::csv,
    // SAFETY: it reads `count` bytes, and the fuzzer calls from one thread.
    Ok("calls") => |bytes| unsafe { run_calls(bytes.as_ptr(), bytes.len()) },
    other => panic!("KEYWELD_FUZZ names no check: {other:?}"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));
