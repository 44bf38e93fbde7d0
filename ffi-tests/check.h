/* What the C tests share. Every Arrow struct from int_table.h owns heap memory, so the sanitizers
 * report one that is released twice or never. */
#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <string.h>

#include "../examples/embedding/int_table.h"

#define CHECK(fact) \
  ((fact) ? (void)0 \
          : (fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #fact, kw_last_error()), exit(1)))
#define OK(call) CHECK((call) == KW_OK)
#define FAILS(status, words, call) CHECK((call) == (status) && strstr(kw_last_error(), words))

static const int64_t LEFT_KEYS[] = {1, 2, 3, 3}, LEFT_VALUES[] = {10, 20, 30, 40};
static const int64_t RIGHT_KEYS[] = {3, 1, 5}, RIGHT_VALUES[] = {35, 15, 55};
static const int_table LEFT = {2, 4, {"k", "a"}, {LEFT_KEYS, LEFT_VALUES}};
static const int_table RIGHT = {2, 3, {"k", "b"}, {RIGHT_KEYS, RIGHT_VALUES}};

static inline kw_options *options_for(const char *how) {
  kw_options *options;
  OK(kw_options_new(&options));
  OK(kw_options_set_text(options, "on", "k"));
  OK(kw_options_set_text(options, "how", how));
  return options;
}

/* A table whose row `i` has `i * step` in both columns. Free `values[0]`. */
static inline int_table multiples(int64_t step, int64_t rows, const char *name) {
  int64_t *values = zeroed_or_abort(rows * sizeof *values);
  for (int64_t row = 0; row < rows; row++) values[row] = row * step;
  int_table table = {2, rows, {"k", name}, {values, values}};
  return table;
}

/* The rows of a result, and the sum of each column's values that are not NULL. */
typedef struct {
  int64_t rows, sums[2 * INT_TABLE_MAX_WIDTH];
} totals;

static inline void add_and_release(totals *sum, struct ArrowArray *batch) {
  sum->rows += batch->length;
  for (int column = 0; column < batch->n_children; column++) {
    const uint8_t *valid = batch->children[column]->buffers[0];
    for (int64_t row = 0; row < batch->length; row++) {
      int64_t bit = batch->children[column]->offset + row;
      if (!valid || valid[bit / 8] >> bit % 8 & 1) sum->sums[column] += int_column(batch, column)[row];
    }
  }
  batch->release(batch);
}

static inline totals read_all(struct ArrowArrayStream *stream) {
  totals sum = {0, {0}};
  struct ArrowArray batch;
  for (;;) {
    if (stream->get_next(stream, &batch)) CHECK(!fprintf(stderr, "%s\n", stream->get_last_error(stream)));
    if (!batch.release) break;
    add_and_release(&sum, &batch);
  }
  stream->release(stream);
  CHECK(!stream->release);
  return sum;
}

static inline uint64_t count_of(const kw_control *control, const char *name) {
  uint64_t count;
  OK(kw_control_count(control, name, &count));
  return count;
}

/* A `done` callback whose context starts with a counter. */
static inline void count_done(void *context) { ++*(int *)context; }

#endif
