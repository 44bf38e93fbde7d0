//! The first round: reads the keys, and learns the ranges, lengths and NULLs that the layouts depend on.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;

use super::{Next, Request, Round, Surveyed, group, rank, rows_per_task, scatter, sole};
use crate::Result;
use crate::array::batches::weight;
use crate::hashtable::payload::ValueProfile;
use crate::hashtable::{HashTable, Kept, RowLayout};
use crate::key::{KeyLayout, KeyProfile, Keys};
use crate::memory::Reservation;
use crate::simd::vectorized;

pub(super) struct Survey {
    request: Request,
    batches: Vec<RecordBatch>,
    reservation: Reservation,
    groups: Vec<(Range<usize>, OnceLock<Findings>)>,
}

struct Findings {
    /// Each batch's keys and weight.
    batches: Vec<(Keys, usize)>,
    keys: KeyProfile,
    values: Vec<Option<ValueProfile>>,
}

impl Findings {
    fn none(request: &Request) -> Self {
        let profile = |column| request.fetched.contains(&column).then(ValueProfile::default);
        let values = (0..request.schema.fields().len()).map(profile).collect();
        Self { batches: Vec::new(), keys: KeyProfile::empty(&request.types), values }
    }
}

impl Survey {
    pub fn new(request: Request, batches: Vec<RecordBatch>, reservation: Reservation) -> Self {
        let sizes = || batches.iter().map(RecordBatch::num_rows);
        let groups = group(sizes(), rows_per_task(sizes().sum(), request.threads));
        let groups = groups.into_iter().map(|group| (group, OnceLock::new())).collect();
        Self { request, batches, reservation, groups }
    }
}

impl Round for Survey {
    fn tasks(&self) -> usize {
        self.groups.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let (request, (group, out)) = (&self.request, &self.groups[task]);
        let mut findings = Findings::none(request);
        for batch in &self.batches[group.clone()] {
            let keys = request.types.read(batch, &request.keys, request.side)?;
            vectorized!(request.level, _ => {
                findings.keys.add(&keys);
                for (profile, array) in findings.values.iter_mut().zip(batch.columns()) {
                    if let Some(profile) = profile {
                        profile.merge(&ValueProfile::of(array));
                    }
                }
            });
            findings.batches.push((keys, weight(batch)));
        }
        out.get_or_init(|| findings);
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<Next> {
        let Self { request, batches, mut reservation, groups } = sole(self);
        let mut all = Findings::none(&request);
        for findings in groups.into_iter().filter_map(|(_, findings)| findings.into_inner()) {
            all.keys.merge(&findings.keys);
            let values = all.values.iter_mut().flatten().zip(findings.values.iter().flatten());
            values.for_each(|(all, some)| all.merge(some));
            all.batches.extend(findings.batches);
        }
        let (mut kept, mut keys, mut row_count) = (Vec::new(), Vec::new(), 0);
        for (batch, (batch_keys, weight)) in batches.into_iter().zip(all.batches) {
            let hold = Arc::new((request.budget.charge(weight), reservation.split(weight)));
            kept.push(Kept { batch, first: row_count, hold });
            row_count += batch_keys.rows;
            keys.push(batch_keys);
        }
        let layouts = |roomy| {
            let keys = KeyLayout::new(&all.keys, roomy, request.seed, request.constant_hash);
            let rows = RowLayout::new(
                &request.schema,
                &all.values,
                &request.copied,
                keys.row_bytes(),
                request.marks,
                roomy,
            );
            (keys, rows)
        };
        let roomy = layouts(true);
        let overhead = |row_bytes| HashTable::overhead(row_count, row_bytes, request.marks);
        let extra = overhead(roomy.1.bytes).saturating_sub(overhead(request.most_row_bytes()));
        let (key_layout, layout) = if reservation.try_grow(extra) { roomy } else { layouts(false) };
        let surveyed = Surveyed { request, kept, keys, row_count, key_layout, layout, reservation };
        match rank::suits(&surveyed) {
            Some(greatest) => Ok(rank::start(surveyed, greatest)),
            None => scatter::start(surveyed),
        }
    }
}
