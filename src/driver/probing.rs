//! Keeps a probe's lanes fed, and brings their output to the caller, in order if need be.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use arrow_array::RecordBatch;
use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use super::crew::{Crew, Work};
use super::feed::Feed;
use crate::Result;
use crate::array::batches::{Morsel, weight};
use crate::memory::Charge;
use crate::operator::{Context, Lane, Probe, Step};

/// The place of a morsel in the output of an ordered join: the number of its first row.
type Turn = u64;
const LAST_TURN: Turn = u64::MAX;
/// Slots that only the morsel whose turn it is may use, so that later ones cannot stall it.
const SLOTS_FOR_FIRST: usize = 2;

struct Probing {
    probe: Probe,
    context: Arc<Context>,
    board: Mutex<Board>,
    /// It has room for every slot, so a send never blocks.
    output: Sender<(Turn, RecordBatch, Charge)>,
}

struct Busy {
    lane: Box<Lane>,
    turn: Turn,
    is_helper: bool,
}

#[derive(Default)]
struct Board {
    input: VecDeque<Morsel>,
    input_has_ended: bool,
    #[expect(clippy::vec_box, reason = "lanes are large, and move in and out under the lock")]
    hungry: Vec<Box<Lane>>,
    busy: Vec<Busy>,
    blocked: Vec<Busy>,
    /// The turns of the lanes that threads have taken. Each holds a slot for the batch that it may make.
    running: Vec<Turn>,
    /// The turns of the batches that wait for the caller, and their slots: several, for one huge row.
    waiting: Vec<(Turn, usize)>,
}

impl Board {
    /// No output of an earlier turn is still to be sent.
    fn first_turn(&self) -> Turn {
        let started = self.busy.iter().map(|busy| busy.turn).chain(self.running.iter().copied());
        started.chain(self.input.front().map(|morsel| morsel.first_row)).min().unwrap_or(LAST_TURN)
    }

    /// The batches of one turn reach the caller in the order that they were made.
    fn hand_over(&mut self, turn: Turn) {
        let at = self.waiting.iter().position(|waiting| waiting.0 == turn).expect("`step` noted it");
        self.waiting.remove(at);
    }

    fn is_done(&self) -> bool {
        self.hungry.is_empty() && self.busy.is_empty() && self.blocked.is_empty() && self.running.is_empty()
    }

    /// The slots that turns up to `last` hold.
    fn slots_until(&self, last: Turn) -> usize {
        let held = self.running.iter().map(|&turn| (turn, 1)).chain(self.waiting.iter().copied());
        held.filter(|&(turn, _)| turn <= last).map(|(_, slots)| slots).sum()
    }

    /// The lane with the earliest turn, if there is a slot for its output.
    fn take(&mut self, depth: usize, is_ordered: bool) -> Result<Option<Busy>> {
        if self.input_has_ended && self.input.is_empty() {
            self.busy.extend(self.hungry.drain(..).map(|mut lane| {
                lane.finish();
                Busy { lane, turn: LAST_TURN, is_helper: false }
            }));
        }
        let earliest =
            self.busy.iter().enumerate().min_by_key(|(_, busy)| busy.turn).map(|(at, busy)| (at, busy.turn));
        let turn = earliest.map(|(_, turn)| turn).or(self.input.front().map(|morsel| morsel.first_row));
        let may_pass =
            |turn| is_ordered && turn == self.first_turn() && self.slots_until(turn) < SLOTS_FOR_FIRST;
        if self.slots_until(LAST_TURN) >= depth && !turn.is_some_and(may_pass) {
            return Ok(None);
        }
        let taken = if let Some((at, _)) = earliest {
            Some(self.busy.swap_remove(at))
        } else if let Some(mut lane) = self.hungry.pop_if(|_| !self.input.is_empty()) {
            let morsel = self.input.pop_front().expect("it was just seen");
            let turn = morsel.first_row;
            lane.push_morsel(morsel)?;
            Some(Busy { lane, turn, is_helper: false })
        } else {
            self.blocked.pop()
        };
        Ok(taken.inspect(|busy| self.running.push(busy.turn)))
    }
}

impl Work for Probing {
    fn step(&self) -> bool {
        let taken = self.board.lock().take(self.context.queue_depth, self.probe.is_ordered());
        // The join's control keeps any error.
        let Ok(Some(mut busy)) = taken else { return false };
        let Ok(step) = busy.lane.pull(Waker::noop()) else { return true };
        let output =
            if let Step::Output(batch) = &step { Some((batch.clone(), weight(batch))) } else { None };
        let (space, mut board) = (&self.context.space, self.board.lock());
        if let Some((batch, bytes)) = output {
            board.waiting.push((busy.turn, (bytes / space.morsel.bytes).max(1)));
            let _ = self.output.send((busy.turn, batch, space.budget.charge(bytes)));
        }
        let at = board.running.iter().position(|&turn| turn == busy.turn).expect("`take` noted it");
        board.running.swap_remove(at);
        match step {
            Step::Blocked => board.blocked.push(busy),
            Step::Finished if busy.is_helper => {}
            Step::Finished => board.blocked.push(Busy {
                lane: Box::new(self.probe.helper()),
                turn: LAST_TURN,
                is_helper: true,
            }),
            _ if busy.lane.is_hungry() => board.hungry.push(busy.lane),
            _ => board.busy.push(busy),
        }
        !matches!(step, Step::Blocked)
    }
}

/// The caller's end of a probe.
pub(super) struct Reader {
    probing: Arc<Probing>,
    output: Receiver<(Turn, RecordBatch, Charge)>,
    /// Batches that came before their turn.
    early: BTreeMap<Turn, VecDeque<(RecordBatch, Charge)>>,
}

impl Reader {
    pub fn start(probe: Probe, context: Arc<Context>, crew: &Crew) -> Result<Self> {
        let hungry = (0..context.threads).map(|_| probe.lane().map(Box::new)).collect::<Result<_>>()?;
        let (sender, output) = bounded(context.queue_depth + SLOTS_FOR_FIRST);
        let probing = Arc::new(Probing {
            probe,
            context,
            board: Mutex::new(Board { hungry, ..Board::default() }),
            output: sender,
        });
        crew.assign(Some(probing.clone()));
        Ok(Self { probing, output, early: BTreeMap::new() })
    }

    /// `check` runs between steps, and ends the work with its error. Past `deadline`, the batch may be empty.
    pub fn next(
        &mut self,
        feed: &mut Feed,
        crew: &mut Crew,
        deadline: Option<Instant>,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<RecordBatch>> {
        loop {
            feed.input.run_hooks().and_then(|()| check())?;
            self.refill(feed, crew)?;
            let board = self.probing.board.lock();
            let (first_turn, is_done) = (board.first_turn(), board.is_done());
            drop(board);
            // A lane that failed has left the board, so this must come after the look at it.
            self.probing.context.control.check()?;
            if let Some((turn, batch)) = self.receive(first_turn) {
                self.probing.board.lock().hand_over(turn);
                crew.recruit();
                return Ok(Some(batch));
            }
            if is_done {
                return Ok(None);
            }
            crew.recruit();
            crew.step_or_wait();
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(Some(RecordBatch::new_empty(self.probing.probe.schema())));
            }
        }
    }

    fn refill(&self, feed: &mut Feed, crew: &mut Crew) -> Result<()> {
        let Probing { probe, context, board, .. } = &*self.probing;
        // Enough that no worker runs dry while the caller does a step itself.
        let wanted = 2 * context.threads - 1;
        let board_now = board.lock();
        let lacking =
            if board_now.input_has_ended { 0 } else { wanted.saturating_sub(board_now.input.len()) };
        drop(board_now);
        for _ in 0..lacking {
            let Some(morsel) = feed.next(context, context.least_morsel(false), probe.morsel()?)? else {
                board.lock().input_has_ended = true;
                break;
            };
            board.lock().input.push_back(morsel);
            crew.recruit();
        }
        Ok(())
    }

    fn receive(&mut self, first_turn: Turn) -> Option<(Turn, RecordBatch)> {
        if !self.probing.probe.is_ordered() {
            return self.output.try_recv().ok().map(|(turn, batch, _)| (turn, batch));
        }
        for (turn, batch, charge) in self.output.try_iter() {
            self.early.entry(turn).or_default().push_back((batch, charge));
        }
        let mut earliest = self.early.first_entry().filter(|entry| *entry.key() <= first_turn)?;
        let (turn, (batch, _)) = (*earliest.key(), earliest.get_mut().pop_front()?);
        if earliest.get().is_empty() {
            earliest.remove();
        }
        Some((turn, batch))
    }
}
