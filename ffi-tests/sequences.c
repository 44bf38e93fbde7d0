/* Any calls in any order, on any data. None gives KW_INTERNAL, and all that was lent comes back.
 * `main` runs seeded sequences, and fuzz/ searches for others. */
#include "any_data.h"

/* One handle of each kind, or NULL. */
static struct {
  kw_options *options;
  kw_table *table;
  kw_cache *cache;
  kw_control *control;
  kw_build *build;
  kw_filter *filter;
  kw_probe *probe;
  kw_lane *lanes[3];
  kw_waker *waker;
  struct ArrowArrayStream joined;
  struct ArrowArray output;
} held;
/* Of both sides: a batch names no type, so one that is pushed into the wrong side could not be refused. */
static const type *columns;
static int64_t output_rows;

static bool went_well(kw_status status) {
  CHECK(status != KW_INTERNAL && (status == KW_OK || *kw_last_error()));
  return status == KW_OK;
}

/* Runs a call that writes `made`. That then takes the place of the handle which was held. */
#define REPLACE(handle, kind, call) \
  do { \
    kw_##kind *made = NULL; \
    if (went_well(call)) { \
      kw_##kind##_free(handle); \
      handle = made; \
    } else CHECK(!made); \
  } while (0)
#define FREE(handle, kind) (kw_##kind##_free(handle), handle = NULL)
#define RELEASE(arrow) ((arrow).release ? (arrow).release(&(arrow)) : (void)0)

/* A context is a limit: the largest reservation, or the number of pairs, that a callback accepts. */
static void *any_context(void) {
  static const size_t LIMITS[] = {SIZE_MAX, SIZE_MAX, 1 << 20, 3};
  lend(1);
  return (void *)&PICK(LIMITS);
}
static void done(void *context) { (void)context, lend(-1); }
static void wake(void *context) { (void)context; }
static bool is_interrupted(void *context) { return (void)context, one_in(64); }
static void release(void *context, size_t bytes) { (void)context, lend(-(int64_t)bytes); }
static bool reserve(void *limit, size_t bytes) { return bytes <= *(size_t *)limit && (lend((int64_t)bytes), true); }
static int every_other(void *limit, const struct ArrowArray *left, const struct ArrowArray *right, uint8_t *matches) {
  CHECK(left->length == right->length);
  for (int64_t pair = 0; pair < left->length; pair++) matches[pair] = pair % 2;
  return (size_t)left->length > *(size_t *)limit;
}

static void set_options(void) {
  static const char *const KINDS[] = {"inner", "left", "right", "full", "semi", "anti", "right-semi", "right-anti",
                                      "mark", "not-in", "single", "cross", "outer"};
  static const char *const SETTINGS[][2] = {
      {"stress", "{\"table_rows\": 2}"}, {"stress", "{\"table_rows\": 4, \"morsel_rows\": 3}"},
      {"ordered", "true"}, {"reorder", "true"}, {"row_numbers", "true"}, {"count_matches", "true"},
      {"nulls_equal", "true"}, {"build", "\"left\""}, {"on", "[\"k\", \"v\"]"}, {"on", "null"}, {"select", "[]"},
      {"condition", "\"left.v = right.v\""}, {"filter", "\"left.v IS NULL\""}, {"batch_rows", "2"}, {"threads", "3"},
      {"threads", "0"}, {"spill", "false"}, {"disk_limit", "100"}, {"memory_limit", "\"1MiB\""}, {"suffix", "\"\""},
      {"max_spill_rounds", "0"}, {"left_rows", "18446744073709551615"}, {"right_rows", "0"}, {"how", "{"},
  };
  static const char *const NAMES[] = {"v", "missing"};
  if (choose(2)) went_well(kw_options_set_text(held.options, "how", PICK(KINDS)));
  for (size_t count = choose(3); count > 0; count--) {
    const char *const *setting = PICK(SETTINGS);
    went_well(kw_options_set_json(held.options, setting[0], setting[1]));
  }
  if (one_in(4)) went_well(kw_options_set_memory_pool(held.options, reserve, release, any_context(), done));
  if (one_in(8)) went_well(kw_options_set_interrupt(held.options, is_interrupted, any_context(), done));
  if (one_in(8))
    went_well(kw_options_set_condition(held.options, NAMES, 1 + one_in(8), NULL, 0, every_other, any_context(), done));
}

static void new_options(void) {
  REPLACE(held.options, options, kw_options_new(&made));
  OK(kw_options_set_text(held.options, "on", "k"));
  OK(kw_options_set_number(held.options, "threads", 1));
  OK(kw_options_set_number(held.options, "seed", 1));
  OK(kw_options_set_flag(held.options, "validate", is_unsound || one_in(2)));
  set_options();
}

static int64_t any_first_row(void) {
  static const int64_t ROWS[] = {0, 100, -2, INT64_MAX};
  return one_in(8) ? PICK(ROWS) : KW_NEXT_ROW;
}

static void keep_output(struct ArrowArray *batch) {
  RELEASE(held.output);
  held.output = *batch;
  if (batch->release) output_rows += batch->length;
}

static void new_build(void) {
  struct ArrowSchema left = any_schema(columns), right = any_schema(columns), output;
  REPLACE(held.build, build,
          one_in(3) ? kw_build_new_reusable(&right, held.options, &made) : kw_build_new(&left, &right, held.options, &made));
  if (went_well(kw_build_output_schema(held.build, &output))) RELEASE(output);
  RELEASE(left), RELEASE(right);
}

static void push_build(void) {
  struct ArrowArray batch = any_batch(columns);
  if (one_in(2)) went_well(kw_build_push_borrowed(held.build, &batch, any_first_row())), RELEASE(batch);
  went_well(kw_build_push(held.build, &batch, any_first_row()));
  CHECK(!batch.release);
}

static void seal_build(void) { went_well(kw_build_seal(held.build)); }

static void work_build(void) {
  kw_step step = KW_WORKING;
  while (step == KW_WORKING && !one_in(64) && went_well(kw_build_work(held.build, held.waker, &step))) continue;
  REPLACE(held.table, table, kw_build_table(held.build, &made));
}

static void use_filter(void) {
  type keys = *columns;
  const layout one_column = {"+s", 1, 1, {NULL}, 1};
  keys.layout = &one_column;
  struct ArrowSchema schema = any_schema(&keys), own;
  struct ArrowArray batch = any_batch(&keys), found;
  uint8_t keep[12];
  if (choose(2)) REPLACE(held.filter, filter, kw_filter_new(held.table, held.options, &made));
  if (went_well(kw_filter_schema(held.filter, &own))) RELEASE(own);
  if (went_well((one_in(2) ? kw_filter_keys : kw_filter_range)(held.filter, &found))) RELEASE(found);
  went_well(kw_filter_test(held.filter, &schema, &batch, keep));
  RELEASE(schema), RELEASE(batch);
}

static void new_probe(void) {
  static const size_t LANES[] = {1, 1, 1, 1, 2, 2, 0, SIZE_MAX};
  struct ArrowSchema left = any_schema(columns), output;
  size_t lanes = PICK(LANES);
  REPLACE(held.probe, probe, kw_probe_new(held.table, lanes, one_in(2), &made));
  REPLACE(held.probe, probe, kw_probe_new_with(held.table, &left, held.options, lanes, one_in(2), &made));
  if (went_well(kw_probe_schema(held.probe, &output))) RELEASE(output);
  RELEASE(left);
}

static void new_lanes(void) {
  for (int i = 0; i < 2; i++) REPLACE(held.lanes[i], lane, kw_lane_new(held.probe, &made));
  if (one_in(3)) REPLACE(held.lanes[2], lane, kw_lane_new_helper(held.probe, &made));
}

static void pull(kw_lane *lane) {
  kw_step step = KW_WORKING;
  struct ArrowArray batch;
  while ((step == KW_WORKING || step == KW_HAS_OUTPUT) && !one_in(64) &&
         went_well(kw_lane_pull(lane, held.waker, &batch, &step)))
    if (step == KW_HAS_OUTPUT) keep_output(&batch);
}

static void push_lane(void) {
  kw_lane *lane = held.lanes[one_in(4) + one_in(16)];
  struct ArrowArray batch = any_batch(columns);
  if (one_in(2)) went_well(kw_lane_push_borrowed(lane, &batch, any_first_row())), RELEASE(batch);
  went_well(kw_lane_push(lane, &batch, any_first_row()));
  CHECK(!batch.release);
  pull(lane);
}

static void finish_lanes(void) {
  for (size_t i = 0; i < COUNT(held.lanes); i++)
    if (!one_in(8)) went_well(kw_lane_finish(held.lanes[i])), pull(held.lanes[i]);
}

static void build_table(void) {
  const char *name = "day", *value = one_in(2) ? "1" : "2";
  struct ArrowArrayStream right = any_stream(columns);
  if (one_in(4)) REPLACE(held.cache, cache, kw_cache_new(held.options, &made));
  REPLACE(held.table, table,
          one_in(2) ? kw_cache_get(held.cache, &name, &value, 1, &right, &made) : kw_table_build(&right, held.options, &made));
  CHECK(!right.release);
}

static void join_streams(void) {
  static const char SCHEMA[] = "table = [{name = 'a', key = 'k'}, {name = 'a.b', key = 'v'}]";
  struct ArrowArrayStream inputs[] = {any_stream(columns), any_stream(columns)}, *out = &held.joined;
  RELEASE(held.joined);
  switch (choose(3)) {
    case 0: REPLACE(held.control, control, kw_join(inputs, inputs + 1, held.options, out, &made)); break;
    case 1:
      REPLACE(held.control, control, kw_table_join(held.table, inputs, held.options, out, &made));
      RELEASE(inputs[1]);
      break;
    default: went_well(kw_hierarchy_join(SCHEMA, "{\"tables\": [\"a\", \"a.b\"]}", inputs, 2, held.options, out, NULL));
  }
  CHECK(!inputs[0].release && !inputs[1].release);
}

static void read_stream(void) {
  struct ArrowArrayStream *joined = &held.joined;
  struct ArrowSchema schema;
  struct ArrowArray batch;
  if (joined->release && !joined->get_schema(joined, &schema)) RELEASE(schema);
  while (joined->release && !one_in(16)) {
    if (joined->get_next(joined, &batch)) {
      if (strstr(joined->get_last_error(joined), "internal error")) CHECK(!fprintf(stderr, "%s\n", joined->get_last_error(joined)));
      return;
    }
    keep_output(&batch);
    if (!batch.release) return;
  }
}

static void use_control(void) {
  size_t freed;
  char *text;
  switch (choose(4)) {
    case 1: REPLACE(held.control, control, kw_build_control(held.build, &made)); break;
    case 2: REPLACE(held.control, control, kw_table_control(held.table, &made)); break;
    case 3: REPLACE(held.control, control, kw_probe_control(held.probe, &made));
  }
  if (went_well(kw_control_stats(held.control, &text))) kw_text_free(text);
  if (went_well(kw_control_explain(held.control, one_in(2), one_in(2), &text))) kw_text_free(text);
  went_well(one_in(6) ? kw_control_cancel(held.control) : kw_control_reclaim(held.control, one_in(2) ? 1 : SIZE_MAX, &freed));
}

static void new_waker(void) { REPLACE(held.waker, waker, kw_waker_new(wake, any_context(), done, &made)); }

enum { HANDLES = 12 };
static void free_handle(size_t number) {
  switch (number) {
    case 0: FREE(held.table, table); break;
    case 1: FREE(held.cache, cache); break;
    case 2: FREE(held.control, control); break;
    case 3: FREE(held.build, build); break;
    case 4: FREE(held.filter, filter); break;
    case 5: FREE(held.probe, probe); break;
    case 6: FREE(held.waker, waker); break;
    case 7: RELEASE(held.joined); break;
    case 8: RELEASE(held.output); break;
    default: FREE(held.lanes[number - 9], lane);
  }
}
static void free_any(void) { free_handle(choose(HANDLES)); }

void run_calls(const uint8_t *bytes, size_t count) {
  /* In an order that works. Most choices go on to the next, and the others do any one in between. */
  static void (*const CALLS[])(void) = {
      new_options, new_waker,    new_build,   push_build,  push_build,   seal_build,  work_build,  use_filter,
      new_probe,   new_lanes,    push_lane,   push_lane,   finish_lanes, build_table, set_options, join_streams,
      read_stream, use_control,  free_any};
  static void (*const MEDDLINGS[])(void) = {use_control, use_control, free_any};
  choices = bytes, choices_end = bytes + count;
  if (!ramp32[1]) fill_buffers();
  is_unsound = one_in(3);
  type_count = 0;
  columns = any_type(&BATCH, 0);
  new_options();
  for (size_t next = 1; choices < choices_end;)
    (one_in(12) ? PICK(CALLS) : one_in(12) ? PICK(MEDDLINGS) : CALLS[next++ % COUNT(CALLS)])();
  FREE(held.options, options);
  for (size_t i = 0; i < HANDLES; i++) free_handle((count + i) % HANDLES);
  CHECK(lent == 0);
}

#ifndef FUZZING
static unsigned seed;
static void name_the_seed(void) {
  if (seed != UINT32_MAX) fprintf(stderr, "KEYWELD_SEED=%u fails\n", seed);
}

int main(void) {
  atexit(name_the_seed);
  const char *only = getenv("KEYWELD_SEED"), *soak = getenv("KEYWELD_SOAK");
  unsigned first = only ? (unsigned)atoi(only) : 0, end = only ? first + 1 : 300u * (unsigned)(soak ? atoi(soak) : 1);
  for (seed = first; seed < end; seed++) {
    uint8_t bytes[1000];
    srand(seed + 1);
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)rand();
    run_calls(bytes, sizeof bytes);
  }
  seed = UINT32_MAX;
  CHECK(only || output_rows > 1000);
  return 0;
}
#endif
