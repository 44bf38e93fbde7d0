/* One join at each level, for tests that make allocations fail. Each returns false if it got KW_MEMORY,
 * and true if it got the right rows. Either way it frees all that it made. */
#ifndef WORKLOADS_H
#define WORKLOADS_H

#include <errno.h>

#include "check.h"

typedef struct {
  /* The even numbers, and the multiples of three. */
  int_table left, right;
  uint64_t threads;
  const char *memory_limit;
} workload;

enum { BATCH_ROWS = 50000 };

/* Called before a join that has failed is used again, so that it cannot fail for a new reason. */
static void stop_failing(void);

static inline bool passed(kw_status status) {
  CHECK(status == KW_OK || (status == KW_MEMORY && *kw_last_error()));
  return status == KW_OK;
}

static inline workload new_workload(int64_t rows, uint64_t threads, const char *memory_limit) {
  workload made = {multiples(2, rows, "a"), multiples(3, rows, "b"), threads, memory_limit};
  return made;
}

static inline void free_workload(workload *work) {
  free((void *)work->left.values[0]);
  free((void *)work->right.values[0]);
}

/* A right join has every right row once, and the left's multiples of six. */
static inline void check_totals(const workload *work, const totals *sum) {
  int64_t rows = work->right.rows, matches = (rows + 2) / 3;
  CHECK(sum->rows == rows && sum->sums[1] == 3 * matches * (matches - 1) && sum->sums[2] == 3 * (rows * (rows - 1) / 2));
}

static inline bool make_options(const workload *work, kw_options **options) {
  return passed(kw_options_new(options)) && passed(kw_options_set_text(*options, "on", "k")) &&
         passed(kw_options_set_text(*options, "how", "right")) &&
         passed(kw_options_set_number(*options, "threads", work->threads)) &&
         (!work->memory_limit || passed(kw_options_set_text(*options, "memory_limit", work->memory_limit)));
}

static inline bool join_arrays(const workload *work) {
  kw_options *options = NULL;
  kw_pairs pairs = {0, NULL, NULL};
  const int64_t *left = work->left.values[0], *right = work->right.values[0];
  bool ok = make_options(work, &options) &&
            passed(kw_join_integers(left, work->left.rows, right, work->right.rows, options, &pairs));
  totals sum = {(int64_t)pairs.count, {0}};
  for (size_t i = 0; i < pairs.count; i++) {
    sum.sums[1] += pairs.left[i] == KW_NO_ROW ? 0 : left[pairs.left[i]];
    sum.sums[2] += right[pairs.right[i]];
  }
  if (ok) check_totals(work, &sum);
  else CHECK(!pairs.left && !pairs.right);
  kw_pairs_free(&pairs);
  kw_options_free(options);
  return ok;
}

static inline bool read_stream(const workload *work, struct ArrowArrayStream *joined) {
  struct ArrowArray batch;
  totals sum = {0, {0}};
  int code;
  while (!(code = joined->get_next(joined, &batch)) && batch.release) add_and_release(&sum, &batch);
  if (code) {
    stop_failing();
    CHECK(code == ENOMEM && joined->get_next(joined, &batch) == ENOMEM);
  } else check_totals(work, &sum);
  joined->release(joined);
  return !code;
}

static inline bool join_streams(const workload *work) {
  kw_options *options = NULL;
  kw_control *control = NULL;
  char *plan = NULL;
  struct ArrowArrayStream left, right, joined;
  bool ok = make_options(work, &options);
  if (ok) {
    int_table_stream(&work->left, BATCH_ROWS, &left);
    int_table_stream(&work->right, BATCH_ROWS, &right);
    ok = passed(kw_join(&left, &right, options, &joined, &control));
    CHECK(!left.release && !right.release && ok == (control != NULL));
  }
  ok = ok && read_stream(work, &joined) && passed(kw_control_explain(control, true, false, &plan));
  kw_text_free(plan);
  kw_control_free(control);
  kw_options_free(options);
  return ok;
}

/* Every other batch is borrowed. */
static inline bool run_build(const workload *work, kw_build *build) {
  bool ok = true;
  kw_step step = KW_WORKING;
  for (int64_t row = 0; ok && row < work->right.rows; row += BATCH_ROWS) {
    struct ArrowArray batch;
    int_table_batch(&work->right, row, BATCH_ROWS, &batch);
    ok = passed(row / BATCH_ROWS % 2 ? kw_build_push(build, &batch, row) : kw_build_push_borrowed(build, &batch, row));
    if (batch.release) batch.release(&batch);
  }
  ok = ok && passed(kw_build_seal(build));
  while (ok && step != KW_FINISHED) ok = passed(kw_build_work(build, NULL, &step));
  if (!ok) {
    stop_failing();
    CHECK(kw_build_work(build, NULL, &step) == KW_MEMORY);
  }
  return ok;
}

static inline bool run_lane(const workload *work, kw_lane *lane) {
  bool ok = true;
  kw_step step = KW_WORKING;
  totals sum = {0, {0}};
  struct ArrowArray batch;
  for (int64_t row = 0; ok && step != KW_FINISHED;) {
    if (!(ok = passed(kw_lane_pull(lane, NULL, &batch, &step)))) break;
    if (step == KW_HAS_OUTPUT) add_and_release(&sum, &batch);
    if (step != KW_NEEDS_INPUT) continue;
    if (row < work->left.rows) {
      int_table_batch(&work->left, row, BATCH_ROWS, &batch);
      ok = passed(kw_lane_push(lane, &batch, row));
      row += BATCH_ROWS;
    } else ok = passed(kw_lane_finish(lane));
  }
  if (ok) check_totals(work, &sum);
  else {
    stop_failing();
    CHECK(kw_lane_pull(lane, NULL, &batch, &step) == KW_MEMORY);
  }
  return ok;
}

static inline bool join_lanes(const workload *work) {
  kw_options *options = NULL;
  kw_build *build = NULL;
  kw_table *table = NULL;
  kw_filter *filter = NULL;
  kw_probe *probe = NULL;
  kw_lane *lane = NULL;
  struct ArrowSchema left, right;
  int_table_schema(&work->left, &left);
  int_table_schema(&work->right, &right);
  bool ok = make_options(work, &options) && passed(kw_build_new(&left, &right, options, &build)) &&
            run_build(work, build) && passed(kw_build_table(build, &table)) &&
            passed(kw_filter_new(table, NULL, &filter)) && passed(kw_probe_new(table, 1, false, &probe)) &&
            passed(kw_lane_new(probe, &lane)) && run_lane(work, lane);
  kw_lane_free(lane);
  kw_probe_free(probe);
  kw_filter_free(filter);
  kw_table_free(table);
  kw_build_free(build);
  kw_options_free(options);
  left.release(&left);
  right.release(&right);
  return ok;
}

typedef bool (*join_fn)(const workload *);
static const join_fn LEVELS[] = {join_arrays, join_streams, join_lanes};

#endif
