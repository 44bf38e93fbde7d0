//! Prints the seconds that one join takes through Rust and through C, for `yardstick/scaling.py`:
//! `cargo bench --bench interfaces -- LEFT RIGHT OPTIONS`, with two Arrow stream files and a JSON object.

use std::error::Error;
use std::ffi::{CString, c_char, c_int, c_void};
use std::fs::File;
use std::ptr::null_mut;
use std::time::Instant;

use arrow_array::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream as Stream};
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_ipc::reader::StreamReader;
use keyweld::{Input, Options};

const RUNS: usize = 9;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Json = serde_json::Map<String, serde_json::Value>;

unsafe extern "C" {
    fn kw_options_new(out: *mut *mut c_void) -> c_int;
    fn kw_options_set_json(options: *mut c_void, name: *const c_char, json: *const c_char) -> c_int;
    fn kw_options_free(options: *mut c_void);
    fn kw_join(
        left: *mut Stream,
        right: *mut Stream,
        options: *mut c_void,
        out: *mut Stream,
        control: *mut c_void,
    ) -> c_int;
}

fn through_rust(sides: &[Vec<RecordBatch>; 2], json: &Json) -> Result<usize> {
    let options: Options = serde_json::from_value(json.clone().into())?;
    let [left, right] = sides.clone().map(|batches| Input::from_batches(batches[0].schema(), batches));
    keyweld::join(left, right, &options)?.map(|batch| Ok(batch?.num_rows())).sum()
}

fn through_c(sides: &[Vec<RecordBatch>; 2], json: &Json) -> Result<usize> {
    let [mut left, mut right] = sides.clone().map(|batches| {
        let schema = batches[0].schema();
        Stream::new(Box::new(RecordBatchIterator::new(batches.into_iter().map(Ok), schema)))
    });
    let (mut options, mut out) = (null_mut(), Stream::empty());
    // SAFETY: every pointer is to a live value of the type that keyweld.h asks for.
    unsafe {
        assert_eq!(kw_options_new(&raw mut options), 0);
        for (name, value) in json {
            let (name, value) = (CString::new(name.as_str())?, CString::new(value.to_string())?);
            assert_eq!(kw_options_set_json(options, name.as_ptr(), value.as_ptr()), 0);
        }
        assert_eq!(kw_join(&raw mut left, &raw mut right, options, &raw mut out, null_mut()), 0);
        kw_options_free(options);
    }
    ArrowArrayStreamReader::try_new(out)?.map(|batch| Ok(batch?.num_rows())).sum()
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [left, right, json] = &arguments[..] else { return Ok(()) };
    let read = |path| -> Result<Vec<_>> {
        StreamReader::try_new(File::open(path)?, None)?.map(|batch| Ok(batch?)).collect()
    };
    let (sides, json) = ([read(left)?, read(right)?], serde_json::from_str(json)?);
    let (mut best, mut rows) = ([f64::MAX; 2], [0; 2]);
    for _ in 0..RUNS {
        for (at, way) in [through_rust, through_c].into_iter().enumerate() {
            let start = Instant::now();
            rows[at] = way(&sides, &json)?;
            best[at] = best[at].min(start.elapsed().as_secs_f64());
        }
    }
    assert_eq!(rows[0], rows[1]);
    println!("{} {}", best[0], best[1]);
    Ok(())
}
