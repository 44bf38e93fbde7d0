//! How a host drives the operator, and what happens when it stops early or wants memory back.

use std::task::Waker;

use arrow_array::RecordBatch;

use super::*;
use crate::hashtable::tests::batch;
use crate::{ErrorKind, JoinKind, Options, Result};

pub(crate) fn rows(keys: &[i64]) -> RecordBatch {
    batch(keys, "v", &vec!["x"; keys.len()])
}

/// A probe of the table of the keys 1, 2 and 3.
pub(crate) fn probe(how: JoinKind, lanes: Lanes) -> Probe {
    let right = rows(&[1, 2, 3]);
    let build = Build::new(&right.schema(), &right.schema(), &Options { how, ..Options::on(["k"]) }).unwrap();
    build.push(right).unwrap();
    assert!(matches!(build.work(Waker::noop()), Ok(Step::Blocked)));
    build.seal().unwrap();
    while !matches!(build.work(Waker::noop()).unwrap(), Step::Finished) {}
    build.table().unwrap().probe(lanes).unwrap()
}

/// Pushes `keys`, finishes the lane and counts its output.
fn run(mut lane: Lane, keys: &[i64]) -> Result<usize> {
    lane.push(rows(keys))?;
    lane.finish();
    let mut count = 0;
    loop {
        match lane.pull(Waker::noop())? {
            Step::Output(batch) => count += batch.num_rows(),
            Step::Finished => return Ok(count),
            step => assert!(matches!(step, Step::Working)),
        }
    }
}

#[test]
fn the_last_lane_to_end_also_returns_the_unmatched_build_rows() {
    let probe = probe(JoinKind::Right, Lanes::Pooled(2));
    assert_eq!(run(probe.lane().unwrap(), &[1]).unwrap(), 1);
    assert_eq!(run(probe.lane().unwrap(), &[1]).unwrap(), 1 + 2);
}

#[test]
fn a_lane_that_is_dropped_with_input_fails_a_join_that_needs_every_probe_row() {
    for (how, outcome) in [
        (JoinKind::Right, Err(ErrorKind::State)),
        (JoinKind::RightAnti, Err(ErrorKind::State)),
        (JoinKind::Left, Ok(1)),
    ] {
        let probe = probe(how, Lanes::Pooled(2));
        probe.lane().unwrap().push(rows(&[2])).unwrap();
        assert_eq!(run(probe.lane().unwrap(), &[1]).map_err(|error| error.kind()), outcome, "{how}");
    }
}

#[test]
fn a_helper_does_not_wait_for_a_lane_that_can_never_be_opened() {
    for (how, outcome) in [(JoinKind::Inner, Ok(1)), (JoinKind::Right, Err(ErrorKind::State))] {
        let probe = probe(how, Lanes::Pooled(2));
        let (lane, mut helper) = (probe.lane().unwrap(), probe.helper());
        assert!(matches!(helper.pull(Waker::noop()), Ok(Step::Blocked)));
        drop(probe);
        assert_eq!(run(lane, &[1]).map_err(|error| error.kind()), outcome, "{how}");
        assert_eq!(helper.pull(Waker::noop()).unwrap_err().kind(), ErrorKind::State);
    }
}
