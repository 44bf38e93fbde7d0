//! A random join whose own spill files are damaged between its steps.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use keyweld::{ErrorKind, Input};
use parking_lot::Mutex;

use super::Choices;
use crate::model::Case;
use crate::support::{assert_no_trace_in, drain, open_files};

/// Does to one spill file what a failing disk might.
fn damage(folder: &Path, [which, way, high, low]: [u8; 4]) {
    let paths = open_files(folder);
    let Some(path) = paths.iter().cycle().nth(which.into()) else { return };
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    let at = bytes.len() * usize::from(u16::from_be_bytes([high, low])) / (1 << 16);
    match (way % 4, &mut bytes[at..]) {
        (0, [byte, ..]) => *byte ^= 1 << (way / 32),
        (1, rest) => rest.fill(0),
        (2, _) => bytes.rotate_left(at),
        _ => return file.set_len(at as u64).unwrap(),
    }
    file.write_all_at(&bytes, 0).unwrap();
}

/// Two bytes choose the join. Each five after them say how many steps pass, and what damage is done then.
pub fn spill(bytes: &[u8]) -> bool {
    let (folder, mut choices) = (tempfile::tempdir().unwrap(), Choices(bytes.iter()));
    let rng = &mut Rng::with_seed(u16::from_be_bytes([choices.byte(), choices.byte()]).into());
    let mut case = Case::random(rng, 40).spilling(rng);
    (case.options.threads, case.options.spill_dir) = (Some(1), Some(folder.path().into()));
    let steps = choices.0.as_slice().as_chunks().0.iter().flat_map(|&[pause, which, way, high, low]| {
        std::iter::repeat_n(None, usize::from(pause % 32)).chain([Some([which, way, high, low])])
    });
    let steps = Arc::new(Mutex::new(Vec::from_iter(steps).into_iter()));
    let joined = case.start_with(rng, |schema, batches| {
        let (steps, folder) = (steps.clone(), folder.path().to_owned());
        Input::from_batches(schema, batches).with_hook(move || {
            steps.lock().next().flatten().inspect(|&how| damage(&folder, how));
            Ok(())
        })
    });
    let outcome = joined.and_then(|mut joined| drain(&mut joined));
    assert_no_trace_in(folder.path());
    let is_noticed = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Spill);
    if !is_noticed {
        case.check(outcome);
    }
    is_noticed
}
