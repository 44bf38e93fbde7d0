/* Joins two Arrow streams on Keyweld's workers. */
#include <inttypes.h>
#include <stdio.h>

#include "int_table.h"

static void check(kw_status status) {
  if (status != KW_OK) {
    fprintf(stderr, "%s\n", kw_last_error());
    exit(1);
  }
}

int main(void) {
  const int64_t ordered[] = {7, 8, 7, 9}, amounts[] = {1, 2, 3, 4}, items[] = {7, 9}, prices[] = {100, 10};
  const int_table orders = {2, 4, {"item", "amount"}, {ordered, amounts}};
  const int_table stock = {2, 2, {"item", "price"}, {items, prices}};
  struct ArrowArrayStream left, right, joined;
  int_table_stream(&orders, 1024, &left);
  int_table_stream(&stock, 1024, &right);

  kw_options *options;
  check(kw_options_new(&options));
  check(kw_options_set_text(options, "on", "item"));
  check(kw_options_set_text(options, "condition", "amount * price < 200"));
  check(kw_options_set_text(options, "memory_limit", "64MiB"));
  check(kw_join(&left, &right, options, &joined, NULL));
  kw_options_free(options);

  int64_t total = 0;
  struct ArrowArray batch;
  int failed;
  while (!(failed = joined.get_next(&joined, &batch)) && batch.release) {
    for (int64_t row = 0; row < batch.length; row++) {
      total += int_column(&batch, 1)[row] * int_column(&batch, 2)[row];
    }
    batch.release(&batch);
  }
  if (failed) fprintf(stderr, "%s\n", joined.get_last_error(&joined));
  joined.release(&joined);

  printf("small orders are worth %" PRId64 "\n", total);
  return failed != 0;
}
