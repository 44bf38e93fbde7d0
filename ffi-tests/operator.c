/* Joins that the host drives, all on one thread. */
#include "check.h"

static kw_build *new_build(const int_table *left, const int_table *right, const kw_options *options) {
  struct ArrowSchema schemas[2];
  kw_build *build;
  int_table_schema(left ? left : right, &schemas[0]);
  int_table_schema(right, &schemas[1]);
  OK(left ? kw_build_new(&schemas[0], &schemas[1], options, &build)
          : kw_build_new_reusable(&schemas[1], options, &build));
  for (int i = 0; i < 2; i++) schemas[i].release(&schemas[i]);
  return build;
}

static void push_all(kw_build *build, const int_table *table) {
  struct ArrowArray batch;
  for (int64_t row = 0; row < table->rows; row += 10000) {
    int_table_batch(table, row, 10000, &batch);
    OK(kw_build_push(build, &batch, KW_NEXT_ROW));
    CHECK(!batch.release);
  }
}

/* Seals and frees `build`. */
static kw_table *finish_build(kw_build *build) {
  kw_step step;
  kw_table *table;
  OK(kw_build_seal(build));
  FAILS(KW_STATE, "sealed", kw_build_seal(build));
  do OK(kw_build_work(build, NULL, &step));
  while (step == KW_WORKING);
  CHECK(step == KW_FINISHED);
  OK(kw_build_table(build, &table));
  kw_build_free(build);
  return table;
}

/* Pulls until the lane needs input, is blocked or has finished. */
static kw_step pull(kw_lane *lane, const kw_waker *waker, totals *sum) {
  for (;;) {
    struct ArrowArray batch;
    kw_step step;
    OK(kw_lane_pull(lane, waker, &batch, &step));
    if (step == KW_HAS_OUTPUT) add_and_release(sum, &batch);
    else if (step != KW_WORKING) return step;
  }
}

/* Runs one whole lane over the rows from `first` to `end`. */
static void run_lane(kw_probe *probe, const int_table *table, int64_t first, int64_t end, totals *sum) {
  kw_lane *lane;
  struct ArrowArray batch;
  OK(kw_lane_new(probe, &lane));
  for (int64_t row = first; row < end; row += 10000) {
    int_table_batch(table, row, end - row < 10000 ? end - row : 10000, &batch);
    OK(kw_lane_push(lane, &batch, row));
    CHECK(pull(lane, NULL, sum) == KW_NEEDS_INPUT);
  }
  OK(kw_lane_finish(lane));
  CHECK(pull(lane, NULL, sum) == KW_FINISHED);
  kw_lane_free(lane);
}

typedef struct {
  int done;
  size_t used, capacity;
} pool;

static bool reserve(void *context, size_t bytes) {
  pool *memory = context;
  if (bytes > memory->capacity - memory->used) return false;
  memory->used += bytes;
  return true;
}

static void release(void *context, size_t bytes) {
  CHECK(((pool *)context)->used >= bytes);
  ((pool *)context)->used -= bytes;
}

static int64_t rows_passing(const kw_filter *filter, int_table table) {
  struct ArrowSchema schema;
  struct ArrowArray keys;
  uint8_t *keep = zeroed_or_abort(table.rows);
  table.width = 1;
  int_table_schema(&table, &schema);
  int_table_batch(&table, 0, table.rows, &keys);
  OK(kw_filter_test(filter, &schema, &keys, keep));
  int64_t passing = 0;
  for (int64_t row = 0; row < table.rows; row++) passing += keep[row];
  keys.release(&keys);
  schema.release(&schema);
  free(keep);
  return passing;
}

/* The table spills because the pool is small, or else because the host reclaims. */
static void lanes_run_in_turn_while_spilling(size_t capacity, bool reclaim) {
  int_table left = multiples(2, 600000, "a"), right = multiples(3, 1000000, "b");
  pool memory = {0, 0, capacity};
  kw_options *options = options_for("right");
  OK(kw_options_set_memory_pool(options, reserve, release, &memory, count_done));
  kw_build *build = new_build(&left, &right, options);
  kw_options_free(options);
  kw_control *control;
  OK(kw_build_control(build, &control));
  push_all(build, &right);
  kw_table *table = finish_build(build);
  if (reclaim) {
    size_t before = memory.used, freed;
    CHECK(count_of(control, "spilled_bytes") == 0);
    /* More than its buffers hold. */
    OK(kw_control_reclaim(control, before / 4 * 3, &freed));
    CHECK(freed >= before / 4 * 3 && memory.used < before);
  }
  CHECK(count_of(control, "spilled_bytes") > 0);

  kw_filter *filter;
  struct ArrowArray batch;
  OK(kw_filter_new(table, NULL, &filter));
  CHECK(rows_passing(filter, right) == right.rows && rows_passing(filter, left) < 300000);
  OK(kw_filter_keys(filter, &batch));
  CHECK(!batch.release);
  kw_filter_free(filter);

  kw_probe *probe;
  totals sum = {0, {0}};
  OK(kw_probe_new(table, 2, false, &probe));
  kw_table_free(table);
  run_lane(probe, &left, 0, 300000, &sum);
  CHECK(sum.rows == 100000);
  run_lane(probe, &left, 300000, 600000, &sum);
  CHECK(sum.rows == 1000000 && sum.sums[1] == 6 * (199999LL * 200000 / 2));
  CHECK(sum.sums[2] == 3 * (999999LL * 1000000 / 2));
  kw_probe_free(probe);
  CHECK(memory.used == 0);
  kw_control_free(control);
  CHECK(memory.done == 1);
  free((void *)left.values[0]);
  free((void *)right.values[0]);
}

static void a_borrowed_buffer_may_be_reused_and_rows_keep_the_hosts_numbers(void) {
  int64_t key = 7;
  int_table one = {1, 1, {"k"}, {&key}};
  struct ArrowArray batch;
  struct ArrowSchema schema;
  kw_options *options = options_for("inner");
  OK(kw_options_set_flag(options, "row_numbers", true));
  kw_build *build = new_build(&one, &one, options);
  OK(kw_build_output_schema(build, &schema));
  CHECK(schema.n_children == 3 && !strcmp(schema.children[2]->name, "right_row"));
  schema.release(&schema);
  int_table_batch(&one, 0, 1, &batch);
  OK(kw_build_push_borrowed(build, &batch, 1LL << 40));
  key = 8;
  OK(kw_build_push_borrowed(build, &batch, 5));

  kw_table *table = finish_build(build);
  kw_probe *probe;
  kw_lane *lane;
  totals sum = {0, {0}};
  OK(kw_probe_new(table, 1, false, &probe));
  OK(kw_lane_new(probe, &lane));
  key = 7;
  OK(kw_lane_push_borrowed(lane, &batch, 1LL << 33));
  key = 9;
  CHECK(pull(lane, NULL, &sum) == KW_NEEDS_INPUT);
  OK(kw_lane_finish(lane));
  CHECK(pull(lane, NULL, &sum) == KW_FINISHED);
  CHECK(sum.rows == 1 && sum.sums[0] == 7 && sum.sums[1] == 1LL << 33 && sum.sums[2] == 1LL << 40);
  batch.release(&batch);
  kw_table_free(table);
  kw_probe_free(probe);
  kw_lane_free(lane);
  kw_options_free(options);
}

static void a_reusable_table_has_filters_and_wakes_helpers(void) {
  kw_options *inner = options_for("inner"), *full = options_for("full");
  kw_build *build = new_build(NULL, &RIGHT, inner);
  push_all(build, &RIGHT);
  kw_table *table = finish_build(build);

  kw_filter *filter;
  struct ArrowSchema schema;
  struct ArrowArray batch;
  totals keys = {0, {0}}, sum = {0, {0}};
  OK(kw_filter_new(table, full, &filter));
  CHECK(!filter);
  OK(kw_filter_new(table, inner, &filter));
  OK(kw_filter_schema(filter, &schema));
  CHECK(schema.n_children == 1 && !strcmp(schema.children[0]->format, "l"));
  schema.release(&schema);
  OK(kw_filter_range(filter, &batch));
  CHECK(int_column(&batch, 0)[0] == 1 && int_column(&batch, 0)[1] == 5);
  batch.release(&batch);
  OK(kw_filter_keys(filter, &batch));
  add_and_release(&keys, &batch);
  CHECK(keys.rows == 3 && keys.sums[0] == 9);
  kw_filter_free(filter);

  kw_probe *probe;
  kw_lane *helper;
  kw_waker *waker;
  kw_control *control;
  int wakes = 0;
  FAILS(KW_STATE, "kw_probe_new_with", kw_probe_new(table, 1, true, &probe));
  int_table_schema(&LEFT, &schema);
  OK(kw_probe_new_with(table, &schema, full, 1, true, &probe));
  schema.release(&schema);
  OK(kw_probe_schema(probe, &schema));
  CHECK(schema.n_children == 3);
  schema.release(&schema);
  OK(kw_waker_new(count_done, &wakes, NULL, &waker));
  OK(kw_lane_new_helper(probe, &helper));
  CHECK(pull(helper, waker, &sum) == KW_BLOCKED && wakes == 0);
  run_lane(probe, &LEFT, 0, LEFT.rows, &sum);
  CHECK(wakes > 0 && pull(helper, waker, &sum) == KW_FINISHED && sum.rows == 5);
  OK(kw_probe_control(probe, &control));
  CHECK(count_of(control, "output_rows") == 5);
  kw_control_free(control);
  kw_waker_free(waker);
  kw_lane_free(helper);
  kw_probe_free(probe);
  kw_table_free(table);
  kw_options_free(inner);
  kw_options_free(full);
}

static void calls_in_the_wrong_state_are_refused(void) {
  kw_options *options = options_for("inner");
  kw_build *build = new_build(&LEFT, &RIGHT, options);
  struct ArrowArray batch;
  kw_table *table;
  kw_step step;
  FAILS(KW_STATE, "", kw_build_table(build, &table));
  OK(kw_build_work(build, NULL, &step));
  CHECK(step == KW_BLOCKED);
  int_table_batch(&RIGHT, 0, 3, &batch);
  FAILS(KW_INVALID, "`build` is NULL", kw_build_push(NULL, &batch, KW_NEXT_ROW));
  FAILS(KW_INPUT, "released", kw_build_push(build, &batch, KW_NEXT_ROW));
  int_table_batch(&RIGHT, 0, 3, &batch);
  FAILS(KW_INVALID, "first_row", kw_build_push(build, &batch, -2));
  int_table_batch(&RIGHT, 0, 3, &batch);
  batch.children[1]->length = 2;
  FAILS(KW_INPUT, "column \"b\"", kw_build_push(build, &batch, KW_NEXT_ROW));
  push_all(build, &RIGHT);
  table = finish_build(build);
  build = new_build(&LEFT, &RIGHT, options);
  OK(kw_build_seal(build));
  int_table_batch(&RIGHT, 0, 3, &batch);
  FAILS(KW_STATE, "sealed", kw_build_push(build, &batch, KW_NEXT_ROW));
  kw_build_free(build);

  kw_probe *probe, *second_probe;
  kw_lane *lane, *second_lane;
  kw_control *control;
  FAILS(KW_INVALID, "lane", kw_probe_new(table, 0, false, &probe));
  OK(kw_probe_new(table, 1, false, &probe));
  FAILS(KW_STATE, "", kw_probe_new(table, 1, false, &second_probe));
  OK(kw_lane_new(probe, &lane));
  FAILS(KW_STATE, "", kw_lane_new(probe, &second_lane));
  int_table_batch(&LEFT, 0, 4, &batch);
  OK(kw_lane_push(lane, &batch, KW_NEXT_ROW));
  int_table_batch(&LEFT, 0, 4, &batch);
  FAILS(KW_STATE, "", kw_lane_push(lane, &batch, KW_NEXT_ROW));
  FAILS(KW_INVALID, "`batch` is NULL", kw_lane_pull(lane, NULL, NULL, &step));
  OK(kw_probe_control(probe, &control));
  OK(kw_control_cancel(control));
  FAILS(KW_CANCELLED, "cancelled", kw_lane_pull(lane, NULL, &batch, &step));
  kw_control_free(control);
  kw_lane_free(lane);
  kw_probe_free(probe);
  kw_table_free(table);
  kw_options_free(options);
}

static void small_joins_take_little_of_a_pool(void) {
  enum { JOINS = 12 };
  int_table ten = multiples(1, 10, "a");
  pool memory = {0, 0, 256 << 20};
  kw_lane *lanes[JOINS];
  kw_options *options = options_for("inner");
  OK(kw_options_set_number(options, "threads", 8));
  OK(kw_options_set_memory_pool(options, reserve, release, &memory, NULL));
  for (int i = 0; i < JOINS; i++) {
    kw_probe *probe;
    struct ArrowArray batch;
    totals sum = {0, {0}};
    size_t before = memory.used;
    kw_build *build = new_build(&ten, &ten, options);
    push_all(build, &ten);
    kw_table *table = finish_build(build);
    OK(kw_probe_new(table, 1, false, &probe));
    OK(kw_lane_new(probe, &lanes[i]));
    int_table_batch(&ten, 0, 10, &batch);
    OK(kw_lane_push(lanes[i], &batch, KW_NEXT_ROW));
    CHECK(pull(lanes[i], NULL, &sum) == KW_NEEDS_INPUT && memory.used > before && memory.used - before < 1 << 20);
    kw_probe_free(probe);
    kw_table_free(table);
  }
  for (int i = 0; i < JOINS; i++) kw_lane_free(lanes[i]);
  CHECK(memory.used == 0);
  kw_options_free(options);
  free((void *)ten.values[0]);
}

static kw_probe *right_join_of_two_lanes(void) {
  kw_probe *probe;
  kw_options *options = options_for("right");
  kw_build *build = new_build(&LEFT, &RIGHT, options);
  push_all(build, &RIGHT);
  kw_table *table = finish_build(build);
  OK(kw_probe_new(table, 2, false, &probe));
  kw_table_free(table);
  kw_options_free(options);
  return probe;
}

static void a_missing_lane_fails_the_others(void) {
  kw_lane *lane, *other;
  kw_waker *waker;
  kw_step step;
  struct ArrowArray batch;
  kw_probe *probe = right_join_of_two_lanes();
  OK(kw_lane_new(probe, &lane));
  OK(kw_lane_new(probe, &other));
  int_table_batch(&LEFT, 0, LEFT.rows, &batch);
  OK(kw_lane_push(lane, &batch, KW_NEXT_ROW));
  OK(kw_lane_finish(other));
  kw_lane_free(lane);
  FAILS(KW_STATE, "dropped with input", kw_lane_pull(other, NULL, &batch, &step));
  kw_lane_free(other);
  kw_probe_free(probe);

  int wakes = 0;
  totals sum = {0, {0}};
  probe = right_join_of_two_lanes();
  OK(kw_waker_new(count_done, &wakes, NULL, &waker));
  OK(kw_lane_new_helper(probe, &other));
  run_lane(probe, &LEFT, 0, LEFT.rows, &sum);
  CHECK(pull(other, waker, &sum) == KW_BLOCKED && wakes == 0);
  kw_probe_free(probe);
  CHECK(wakes > 0);
  FAILS(KW_STATE, "2 lanes", kw_lane_pull(other, waker, &batch, &step));
  kw_lane_free(other);
  kw_waker_free(waker);
}

/* Asks for 1 MiB, and expects at least that, but no more than `max_share` percent of what the join holds. */
static void reclaim_a_little(const kw_control *control, const pool *memory, size_t max_share) {
  size_t before = memory->used, freed;
  OK(kw_control_reclaim(control, 1 << 20, &freed));
  CHECK(freed >= 1 << 20 && freed <= before / 100 * max_share);
}

enum { WHILE_BUILDING, AFTER_THE_SEAL, WHEN_BUILT, WHILE_RESTORING };

static void a_reclaim_frees_about_what_is_asked(int phase) {
  int_table rows = multiples(3, 1000000, "a");
  pool memory = {0, 0, phase == WHILE_RESTORING ? 16 << 20 : 1 << 30};
  kw_control *control;
  kw_table *table;
  kw_probe *probe;
  kw_lane *lane;
  kw_step step;
  struct ArrowArray batch;
  totals sum = {0, {0}};
  kw_options *options = options_for("inner");
  OK(kw_options_set_memory_pool(options, reserve, release, &memory, NULL));
  kw_build *build = new_build(&rows, &rows, options);
  OK(kw_build_control(build, &control));
  push_all(build, &rows);
  if (phase == WHILE_BUILDING) reclaim_a_little(control, &memory, 25);
  OK(kw_build_seal(build));
  if (phase == AFTER_THE_SEAL) reclaim_a_little(control, &memory, 25);
  do OK(kw_build_work(build, NULL, &step));
  while (step == KW_WORKING);
  if (phase == WHEN_BUILT) reclaim_a_little(control, &memory, 25);

  OK(kw_build_table(build, &table));
  OK(kw_probe_new(table, 1, false, &probe));
  OK(kw_lane_new(probe, &lane));
  int_table_batch(&rows, 0, rows.rows, &batch);
  OK(kw_lane_push(lane, &batch, KW_NEXT_ROW));
  CHECK(pull(lane, NULL, &sum) == KW_NEEDS_INPUT);
  OK(kw_lane_finish(lane));
  if (phase == WHILE_RESTORING) {
    for (int64_t half = (sum.rows + rows.rows) / 2; sum.rows < half;) {
      OK(kw_lane_pull(lane, NULL, &batch, &step));
      if (step == KW_HAS_OUTPUT) add_and_release(&sum, &batch);
    }
    reclaim_a_little(control, &memory, 100);
  }
  CHECK(pull(lane, NULL, &sum) == KW_FINISHED && sum.rows == rows.rows && sum.sums[2] == 3 * (999999LL * 1000000 / 2));
  kw_lane_free(lane);
  kw_probe_free(probe);
  kw_table_free(table);
  kw_build_free(build);
  kw_control_free(control);
  kw_options_free(options);
  free((void *)rows.values[0]);
}

static void keep_schema(struct ArrowSchema *schema) { schema->release = NULL; }
static void keep_array(struct ArrowArray *array) { array->release = NULL; }

/* Pushes one row, whose key is 1 and whose other column is `column`. */
static kw_status push_column(struct ArrowSchema field, struct ArrowArray column) {
  struct ArrowSchema schema;
  struct ArrowArray batch;
  kw_build *build;
  kw_options *options = options_for("inner");
  int_table_schema(&LEFT, &schema);
  int_table_batch(&LEFT, 0, 1, &batch);
  *schema.children[1] = field;
  *batch.children[1] = column;
  OK(kw_build_new_reusable(&schema, options, &build));
  kw_status status = kw_build_push_borrowed(build, &batch, KW_NEXT_ROW);
  batch.release(&batch);
  schema.release(&schema);
  kw_build_free(build);
  kw_options_free(options);
  return status;
}

static void a_view_that_holds_a_pointer_is_refused(void) {
  static const char TEXT[] = "longer than twelve bytes";
  const int64_t size = sizeof TEXT - 1;
  struct {
    uint32_t length;
    char prefix[4];
    const char *pointer;
  } view = {sizeof TEXT - 1, {'l', 'o', 'n', 'g'}, TEXT};
  const void *buffers[] = {NULL, &view, TEXT, &size};
  struct ArrowSchema field = {"vu", "text", NULL, 0, 0, NULL, NULL, keep_schema, NULL};
  struct ArrowArray column = {1, 0, 0, 4, 0, buffers, NULL, NULL, keep_array, NULL};
  FAILS(KW_INPUT, "not a pointer", push_column(field, column));
  /* Buffer 0, offset 0. */
  view.pointer = NULL;
  OK(push_column(field, column));
}

/* Without "validate", a union's unknown tag is found by a bounds check. `run` sees that nothing is printed. */
static void a_panic_is_a_status(void) {
  const int8_t tag = 9;
  const int32_t offset = 0;
  const void *buffers[] = {&tag, &offset};
  struct ArrowSchema member = {"n", "none", NULL, ARROW_FLAG_NULLABLE, 0, NULL, NULL, keep_schema, NULL}, *members = &member;
  struct ArrowArray values = {1, 1, 0, 0, 0, NULL, NULL, NULL, keep_array, NULL}, *children = &values;
  struct ArrowSchema field = {"+ud:0", "either", NULL, 0, 1, &members, NULL, keep_schema, NULL};
  struct ArrowArray column = {1, 0, 0, 2, 1, buffers, &children, NULL, keep_array, NULL};
  FAILS(KW_INTERNAL, "internal error", push_column(field, column));
}

int main(void) {
  small_joins_take_little_of_a_pool();
  a_missing_lane_fails_the_others();
  for (int phase = WHILE_BUILDING; phase <= WHILE_RESTORING; phase++) a_reclaim_frees_about_what_is_asked(phase);
  a_view_that_holds_a_pointer_is_refused();
  a_panic_is_a_status();
  lanes_run_in_turn_while_spilling(16 << 20, false);
  lanes_run_in_turn_while_spilling(1 << 30, true);
  a_borrowed_buffer_may_be_reused_and_rows_keep_the_hosts_numbers();
  a_reusable_table_has_filters_and_wakes_helpers();
  calls_in_the_wrong_state_are_refused();
  return 0;
}
