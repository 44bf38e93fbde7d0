/* Joins of streams: results, ownership on every path, reuse, callbacks, plans and hierarchies. */
#include <errno.h>

#include "check.h"

static kw_status start(const int_table *left, const int_table *right, const kw_options *options,
                       struct ArrowArrayStream *out, kw_control **control) {
  struct ArrowArrayStream inputs[2];
  int_table_stream(left, left->rows / 10 + 1, &inputs[0]);
  int_table_stream(right, right->rows / 10 + 1, &inputs[1]);
  kw_status status = kw_join(&inputs[0], &inputs[1], options, out, control);
  CHECK(!inputs[0].release && !inputs[1].release);
  return status;
}

static void expect_failure(struct ArrowArrayStream *joined, int code, const char *words) {
  struct ArrowArray batch;
  int result;
  while (!(result = joined->get_next(joined, &batch))) {
    CHECK(batch.release);
    batch.release(&batch);
  }
  CHECK(result == code && joined->get_next(joined, &batch) == code);
  CHECK(strstr(joined->get_last_error(joined), words));
  joined->release(joined);
}

static int text_has(char *text, const char *words) {
  int found = strstr(text, words) != NULL;
  kw_text_free(text);
  return found;
}

static void a_chain_of_joins_is_one_plan_of_at_most_1024_tables(void) {
  struct ArrowArrayStream chain, right;
  kw_options *options = options_for("semi");
  kw_control *control;
  char *text;
  for (int is_too_long = 0; is_too_long <= 1; is_too_long++) {
    OK(start(&LEFT, &LEFT, options, &chain, NULL));
    for (int tables = 3; tables <= 1024; tables++) {
      struct ArrowArrayStream left = chain;
      int_table_stream(&LEFT, 10, &right);
      OK(kw_join(&left, &right, options, &chain, tables == 1024 ? &control : NULL));
    }
    OK(kw_control_explain(control, false, false, &text));
    CHECK(text_has(text, "SUBPLAN"));
    kw_control_free(control);
    if (is_too_long) {
      struct ArrowArrayStream longer;
      int_table_stream(&LEFT, 10, &right);
      FAILS(KW_INVALID, "at most 1024 tables", kw_join(&chain, &right, options, &longer, NULL));
    } else {
      OK(start(&LEFT, &LEFT, options, &right, NULL));
      CHECK(read_all(&chain).rows == read_all(&right).rows);
    }
  }
  kw_options_free(options);
}

static void a_join_gives_rows_metrics_and_a_plan(void) {
  struct ArrowArrayStream joined;
  struct ArrowSchema schema;
  kw_control *control;
  char *text;
  kw_options *options = options_for("left");
  OK(kw_options_set_names(options, "select", (const char *[]){"b", "a"}, 2));
  OK(kw_options_set_number(options, "left_rows", 4));
  OK(kw_options_set_number(options, "right_rows", 1000000000));
  OK(start(&LEFT, &RIGHT, options, &joined, &control));
  kw_options_free(options);
  OK(kw_control_explain(control, false, false, &text));
  CHECK(text_has(text, "HYBRID_HASH_JOIN") && count_of(control, "left_rows") == 0);
  CHECK(!joined.get_schema(&joined, &schema) && !strcmp(schema.children[0]->name, "b"));
  schema.release(&schema);

  totals sum = read_all(&joined);
  CHECK(sum.rows == 4 && sum.sums[0] == 85 && sum.sums[1] == 100 && count_of(control, "output_rows") == 4);
  OK(kw_control_stats(control, &text));
  CHECK(text_has(text, "\"build_side\":\"left\""));
  OK(kw_control_explain(control, true, true, &text));
  CHECK(text[0] == '{' && text_has(text, "output_rows"));
  uint64_t count;
  FAILS(KW_INVALID, "did you mean \"output_rows\"", kw_control_count(control, "output_row", &count));
  FAILS(KW_INVALID, "not a whole number", kw_control_count(control, "phase", &count));
  kw_control_free(control);
}

static int fail_later(struct ArrowArrayStream *stream, struct ArrowArray *out) {
  return ((stream_state *)stream->private_data)->next_row > 50000 ? ENOSPC : stream_next(stream, out);
}

static int lose_a_column(struct ArrowArrayStream *stream, struct ArrowArray *out) {
  stream_next(stream, out);
  out->n_children = 1;
  return 0;
}

static void inputs_are_released_on_every_path(void) {
  int_table left = multiples(2, 300000, "a"), right = multiples(3, 200000, "b");
  struct ArrowArrayStream a, b, joined;
  struct ArrowArray batch;
  kw_options *options = options_for("inner");
  OK(kw_options_set_flag(options, "validate", true));

  FAILS(KW_INVALID, "on", start(&left, &right, NULL, &joined, NULL));
  FAILS(KW_INVALID, "`out` is NULL", start(&left, &right, options, NULL, NULL));
  int_table_stream(&right, 1000, &b);
  FAILS(KW_INVALID, "`left` is NULL", kw_join(NULL, &b, options, &joined, NULL));
  int_table_stream(&left, 1000, &a);
  FAILS(KW_INVALID, "released", kw_join(&a, &a, options, &joined, NULL));

  OK(start(&left, &right, options, &joined, NULL));
  joined.release(&joined);
  OK(start(&left, &right, options, &joined, NULL));
  CHECK(!joined.get_next(&joined, &batch) && batch.length > 0);
  joined.release(&joined);
  CHECK(int_column(&batch, 0)[0] % 6 == 0 && int_column(&batch, 0)[0] == int_column(&batch, 2)[0]);
  batch.release(&batch);

  for (int fault = 0; fault < 4; fault++) {
    int_table_stream(&left, 10000, &a);
    int_table_stream(&right, 10000, &b);
    (fault % 2 ? &b : &a)->get_next = fault < 2 ? fail_later : lose_a_column;
    OK(kw_join(&a, &b, options, &joined, NULL));
    expect_failure(&joined, EIO, fault < 2 ? "No space left" : "1 columns, and its schema says 2");
  }
  kw_options_free(options);
  free((void *)left.values[0]);
  free((void *)right.values[0]);
}

static void tables_are_reused(void) {
  struct ArrowArrayStream input, joined;
  kw_table *table;
  kw_cache *cache;
  kw_control *control;
  kw_options *options = options_for("inner");
  int_table_stream(&RIGHT, 2, &input);
  OK(kw_table_build(&input, options, &table));
  int_table_stream(&LEFT, 2, &input);
  OK(kw_table_join(table, &input, NULL, &joined, NULL));
  kw_table_free(table);
  CHECK(read_all(&joined).sums[2] == 85);

  OK(kw_cache_new(options, &cache));
  const char *name = "day", *days[] = {"1", "1", "2"};
  for (int i = 0; i < 3; i++) {
    int_table_stream(i == 0 ? &RIGHT : &LEFT, 2, &input);
    OK(kw_cache_get(cache, &name, &days[i], 1, &input, &table));
    int_table_stream(&LEFT, 2, &input);
    OK(kw_table_join(table, &input, options, &joined, NULL));
    CHECK(read_all(&joined).rows == (i < 2 ? 3 : 6));
    OK(kw_table_control(table, &control));
    CHECK(count_of(control, "table_builds") == (i < 2 ? 1u : 2u));
    kw_control_free(control);
    kw_table_free(table);
  }
  kw_cache_free(cache);
  kw_options_free(options);
}

typedef struct {
  int done, result;
} condition;

static int a_below_b(void *context, const struct ArrowArray *left, const struct ArrowArray *right, uint8_t *matches) {
  for (int64_t i = 0; i < left->length; i++) matches[i] = int_column(left, 0)[i] < int_column(right, 0)[i];
  return ((condition *)context)->result;
}

static void a_host_gives_its_own_condition(void) {
  struct ArrowArrayStream joined;
  condition state = {0, 0};
  const char *a = "a", *b = "b";
  kw_options *options = options_for("anti");
  OK(kw_options_set_condition(options, &a, 1, &b, 1, a_below_b, &state, count_done));
  OK(start(&LEFT, &RIGHT, options, &joined, NULL));
  CHECK(read_all(&joined).sums[1] == 20 + 40);
  state.result = 7;
  OK(start(&LEFT, &RIGHT, options, &joined, NULL));
  kw_options_free(options);
  CHECK(state.done == 0);
  expect_failure(&joined, EIO, "returned 7");
  CHECK(state.done == 1);
}

static bool always(void *context) { return !context; }

static void joins_can_be_stopped(void) {
  struct ArrowArrayStream stream;
  kw_control *control;
  kw_table *table;
  kw_options *options = options_for("inner");
  OK(start(&LEFT, &RIGHT, options, &stream, &control));
  OK(kw_control_cancel(control));
  expect_failure(&stream, ECANCELED, "cancelled");
  kw_control_free(control);
  OK(kw_options_set_interrupt(options, always, NULL, NULL));
  int_table_stream(&RIGHT, 1, &stream);
  FAILS(KW_CANCELLED, "interrupted", kw_table_build(&stream, options, &table));
  kw_options_free(options);
}

static void a_hierarchy_is_joined(void) {
  const char *schema = "[[table]]\nname = 'R'\nkey = 'k'\n[[table]]\nname = 'R.L'\nkey = 'a'\n";
  const char *query = "{\"tables\": [\"R\", \"R.L\"], \"how\": \"left\", \"flat\": true}";
  struct ArrowArrayStream inputs[2], joined;
  int_table_stream(&RIGHT, 2, &inputs[0]);
  int_table_stream(&LEFT, 2, &inputs[1]);
  OK(kw_hierarchy_join(schema, query, inputs, 2, NULL, &joined, NULL));
  totals sum = read_all(&joined);
  CHECK(sum.rows == 4 && sum.sums[1] == 35 + 35 + 15 + 55 && sum.sums[3] == 80);
  int_table_stream(&RIGHT, 2, &inputs[0]);
  FAILS(KW_INVALID, "2 tables", kw_hierarchy_join(schema, query, inputs, 1, NULL, &joined, NULL));
  FAILS(KW_INVALID, "`inputs` cannot have", kw_hierarchy_join(schema, query, inputs, (size_t)-1, NULL, &joined, NULL));
}

static int endless_type(struct ArrowArrayStream *stream, struct ArrowSchema *out) {
  static struct ArrowSchema list, *item = &list;
  list = (struct ArrowSchema){"+l", "k", NULL, 0, 1, &item, NULL, release_schema, NULL};
  stream_schema(stream, out);
  out->children[0] = &list;
  return 0;
}

static void what_is_past_a_limit_is_refused(void) {
  enum { KEYS = 1025, LEVELS = 1000000 };
  static char nested[LEVELS + 1];
  const char *keys[KEYS];
  for (int i = 0; i < KEYS; i++) keys[i] = "k";
  struct ArrowArrayStream joined, endless;
  kw_table *table;
  kw_options *options = options_for("inner");
  int_table_stream(&RIGHT, 1, &endless);
  endless.get_schema = endless_type;
  FAILS(KW_INVALID, "more than 60 levels", kw_table_build(&endless, options, &table));
  OK(kw_options_set_text(options, "filter", memset(nested, '(', LEVELS)));
  FAILS(KW_INVALID, "nested at most 100", start(&LEFT, &RIGHT, options, &joined, NULL));
  OK(kw_options_set_json(options, "filter", "null"));
  OK(kw_options_set_number(options, "threads", UINT64_MAX));
  FAILS(KW_INVALID, "from 1 to 4096", start(&LEFT, &RIGHT, options, &joined, NULL));
  OK(kw_options_set_json(options, "threads", "null"));
  OK(kw_options_set_names(options, "on", keys, KEYS));
  FAILS(KW_INVALID, "at most 1024 keys", start(&LEFT, &RIGHT, options, &joined, NULL));
  FAILS(KW_INVALID, "recursion limit", kw_options_set_json(options, "on", memset(nested, '[', LEVELS)));
  kw_options_free(options);
}

int main(void) {
  what_is_past_a_limit_is_refused();
  a_join_gives_rows_metrics_and_a_plan();
  a_chain_of_joins_is_one_plan_of_at_most_1024_tables();
  inputs_are_released_on_every_path();
  tables_are_reused();
  a_host_gives_its_own_condition();
  joins_can_be_stopped();
  a_hierarchy_is_joined();
  return 0;
}
