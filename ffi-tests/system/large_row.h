/* A join of one row with itself. The row is larger than the reserve for failed allocations. */
#ifndef LARGE_ROW_H
#define LARGE_ROW_H

#include "../workloads.h"

enum { LARGE_ROW_BYTES = 72 << 20 };

/* Its column "v" is binary or a list of integers, and the key or not. */
static struct {
  bool is_list, is_key, spills;
} large_row;

static void large_row_schema(struct ArrowSchema *out) {
  static struct ArrowSchema item = {"l", "item", NULL, 0, 0, NULL, NULL, release_schema, NULL}, *items = &item;
  int_table_schema(&LEFT, out);
  struct ArrowSchema *field = out->children[1];
  field->name = "v";
  field->format = large_row.is_list ? "+l" : "z";
  field->n_children = large_row.is_list;
  field->children = &items;
}

static void large_row_batch(struct ArrowArray *out) {
  static int64_t zeros[LARGE_ROW_BYTES / 8];
  static int32_t offsets[2];
  static const void *buffers[] = {NULL, offsets, zeros}, *item_buffers[] = {NULL, zeros};
  static struct ArrowArray item = {LARGE_ROW_BYTES / 8, 0, 0, 2, 0, item_buffers, NULL, NULL, release_batch, NULL}, *items = &item;
  offsets[1] = large_row.is_list ? item.length : LARGE_ROW_BYTES;
  int_table_batch(&LEFT, 0, 1, out);
  struct ArrowArray *column = out->children[1];
  column->n_buffers = large_row.is_list ? 2 : 3;
  column->buffers = buffers;
  column->n_children = large_row.is_list;
  column->children = &items;
}

static bool join_large_row(const workload *work) {
  kw_options *options = NULL;
  kw_build *build = NULL;
  kw_control *control = NULL;
  kw_table *table = NULL;
  kw_probe *probe = NULL;
  kw_lane *lane = NULL;
  struct ArrowSchema schema;
  struct ArrowArray left, right, output;
  kw_step step = KW_WORKING;
  size_t freed;
  int64_t rows = 0;
  large_row_schema(&schema);
  large_row_batch(&left);
  large_row_batch(&right);
  bool ok = make_options(work, &options) && passed(kw_options_set_text(options, "on", large_row.is_key ? "v" : "k")) &&
            passed(kw_build_new(&schema, &schema, options, &build)) && passed(kw_build_control(build, &control)) &&
            passed(kw_build_push(build, &right, KW_NEXT_ROW)) &&
            passed(kw_control_reclaim(control, large_row.spills ? SIZE_MAX : 0, &freed)) && passed(kw_build_seal(build));
  while (ok && step != KW_FINISHED) ok = passed(kw_build_work(build, NULL, &step));
  ok = ok && passed(kw_build_table(build, &table)) && passed(kw_probe_new(table, 1, false, &probe)) &&
       passed(kw_lane_new(probe, &lane)) && passed(kw_lane_push(lane, &left, KW_NEXT_ROW)) && passed(kw_lane_finish(lane));
  while (ok && (ok = passed(kw_lane_pull(lane, NULL, &output, &step))) && step != KW_FINISHED)
    if (step == KW_HAS_OUTPUT) rows += output.length, output.release(&output);
  CHECK(!ok || rows == 1);
  kw_lane_free(lane);
  kw_probe_free(probe);
  kw_table_free(table);
  kw_control_free(control);
  kw_build_free(build);
  kw_options_free(options);
  return ok;
}

#endif
