//! Rows that were put aside, on disk or in memory: how they get there, and how they are read again.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::Space;
use super::codec::{self, Decoder};
use super::store::{Extent, SpillFile};
use crate::batches::{Size, concat, weight};
use crate::memory::{Charge, Reservation, show_size};
use crate::table::Kept;
use crate::{Error, ErrorKind, Result};

/// The rows of one block or batch. Clones share them.
#[derive(Clone)]
pub(crate) struct Piece {
    pub rows: usize,
    /// About what the rows weigh in a batch.
    pub weight: usize,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Memory(
        Box<RecordBatch>,
        #[expect(dead_code, reason = "it pays for the batch")] Arc<(Charge, Reservation)>,
    ),
    Disk(Arc<(Arc<SpillFile>, SchemaRef)>, Extent),
}

impl From<&Kept> for Piece {
    fn from(Kept { batch, hold, .. }: &Kept) -> Self {
        Self {
            rows: batch.num_rows(),
            weight: weight(batch),
            place: Place::Memory(Box::new(batch.clone()), hold.clone()),
        }
    }
}

/// Writes pieces, all to one file.
pub(crate) struct Sink {
    space: Arc<Space>,
    target: Option<Arc<(Arc<SpillFile>, SchemaRef)>>,
}

impl Sink {
    pub fn new(space: &Arc<Space>) -> Self {
        Self { space: space.clone(), target: None }
    }

    /// Puts a batch aside: in memory if that leaves room for tables, else on disk.
    pub fn keep(&mut self, batch: &RecordBatch) -> Result<Piece> {
        let (space, weight) = (&self.space, weight(batch));
        let has_room = space.table_rows.is_none() && space.budget.room() > space.budget.limit() / 3;
        let mut reservation = space.budget.reservation();
        if (has_room || !space.store.is_allowed) && reservation.try_grow(weight) {
            let hold = Arc::new((space.budget.charge(weight), reservation));
            return Ok(Piece {
                rows: batch.num_rows(),
                weight,
                place: Place::Memory(Box::new(batch.clone()), hold),
            });
        }
        self.write(batch)
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<Piece> {
        let rows: Vec<u32> = (0..batch.num_rows() as u32).collect();
        Ok(self.write_each(batch, &[&rows])?.remove(0))
    }

    /// A piece for each list of rows, in one write.
    pub fn write_each(&mut self, batch: &RecordBatch, lists: &[&[u32]]) -> Result<Vec<Piece>> {
        let Space { store, recycler, budget, .. } = &*self.space;
        if lists.is_empty() {
            return Ok(Vec::new());
        }
        if !store.is_allowed {
            return Err(does_not_fit(&self.space, budget.limit() - budget.room() + weight(batch)));
        }
        let target = match self.target.take() {
            Some(target) if target.1 == *batch.schema_ref() => target,
            Some(target) => Arc::new((target.0.clone(), batch.schema())),
            None => Arc::new((store.file()?, batch.schema())),
        };
        let target = self.target.insert(target);
        let (bytes, ends) = codec::encode(batch, lists, recycler)?;
        let extents = store.write(&target.0, bytes.bytes(), &ends)?;
        let weights = ends.iter().scan(0, |start, &end| Some(end - std::mem::replace(start, end)));
        let pieces = lists.iter().zip(extents).zip(weights);
        Ok(pieces
            .map(|((rows, extent), weight)| Piece {
                rows: rows.len(),
                weight,
                place: Place::Disk(target.clone(), extent),
            })
            .collect())
    }
}

/// The error of a join that needs at least `needed` bytes and may not spill.
pub(super) fn does_not_fit(space: &Space, needed: usize) -> Error {
    let (limit, needed) = (show_size(space.budget.limit()), show_size(needed));
    let limit = match space.budget.has_host() {
        true => format!("what the host's memory pool grants (limit {limit})"),
        false => format!("its memory limit of {limit}"),
    };
    let message = format!(
        "the join needs at least {needed}, which does not fit in {limit}, and spilling is turned off"
    );
    Error::new(ErrorKind::Memory, message)
}

/// Pieces of one schema, in order.
#[derive(Clone, Default)]
pub(crate) struct Pile {
    pieces: Arc<[Piece]>,
    pub rows: usize,
    pub weight: usize,
}

impl FromIterator<Piece> for Pile {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        let pieces: Arc<[Piece]> = pieces.into_iter().collect();
        let (rows, weight) =
            pieces.iter().fold((0, 0), |(rows, weight), piece| (rows + piece.rows, weight + piece.weight));
        Self { pieces, rows, weight }
    }
}

impl Pile {
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// Reads the rows in batches of at most `size`, or of one piece.
    pub fn loader(&self, size: Size) -> Loader {
        Loader { pieces: self.pieces.clone(), next: 0, size, ready: VecDeque::new() }
    }
}

pub(crate) struct Loader {
    pieces: Arc<[Piece]>,
    next: usize,
    size: Size,
    ready: VecDeque<RecordBatch>,
}

impl Loader {
    pub fn next(&mut self, space: &Space) -> Result<Option<RecordBatch>> {
        if let (true, Some(first)) = (self.ready.is_empty(), self.pieces.get(self.next)) {
            let (mut rows, mut weight) = (0, 0);
            let group = self.pieces[self.next..].iter().take_while(|piece| {
                let is_first = rows == 0;
                (rows, weight) = (rows + piece.rows, weight + piece.weight);
                let is_alike = std::mem::discriminant(&piece.place) == std::mem::discriminant(&first.place);
                is_alike && (is_first || (rows <= self.size.rows && weight <= self.size.bytes))
            });
            let group = &self.pieces[self.next..][..group.count()];
            self.ready = load(group, space)?.into();
            self.next += group.len();
        }
        Ok(self.ready.pop_front())
    }
}

/// The pieces are all in memory, or all on disk.
fn load(pieces: &[Piece], space: &Space) -> Result<Vec<RecordBatch>> {
    let (mut held, mut decoder) = (Vec::new(), None);
    for piece in pieces {
        match &piece.place {
            Place::Memory(batch, _) => held.push(RecordBatch::clone(batch)),
            Place::Disk(target, extent) => {
                let new =
                    || Decoder::new(&target.1, pieces.iter().map(|piece| piece.rows).sum(), &space.recycler);
                let _mapped = space.budget.charge(piece.weight);
                decoder.get_or_insert_with(new).add(&space.store.read(&target.0, *extent)?, piece.rows)?;
            }
        }
    }
    decoder.map_or_else(|| concat(&held), Decoder::finish)
}
