/* A host's own allocator, which fails the Nth allocation, or all from the Nth on. */
#define _POSIX_C_SOURCE 200112L
#include "workloads.h"

#define ADD(counter, amount) __atomic_add_fetch(&(counter), amount, __ATOMIC_SEQ_CST)
#define SET(counter, value) __atomic_store_n(&(counter), value, __ATOMIC_SEQ_CST)

static int64_t calls, first_failing, last_failing, live_bytes, large_allocations;

static void stop_failing(void) { SET(last_failing, 0); }

static void fail(int64_t first, int64_t last) {
  SET(calls, 0);
  SET(first_failing, first);
  SET(last_failing, last);
}

static void *allocate(void *context, size_t bytes, size_t alignment) {
  int64_t call = ADD(calls, 1);
  void *memory;
  CHECK(context == &calls && bytes > 0);
  if (ADD(first_failing, 0) <= call && call <= ADD(last_failing, 0)) return NULL;
  if (posix_memalign(&memory, alignment < sizeof memory ? sizeof memory : alignment, bytes)) return NULL;
  ADD(live_bytes, (int64_t)bytes);
  ADD(large_allocations, bytes > 4 << 20);
  return memory;
}

static void deallocate(void *context, void *memory, size_t bytes, size_t alignment) {
  CHECK(context == &calls && (uintptr_t)memory % alignment == 0);
  ADD(live_bytes, -(int64_t)bytes);
  free(memory);
}

/* Fails each allocation in turn, or about `max_attempts` of them, evenly spread. */
static void sweep(join_fn join, const workload *work, int64_t max_attempts) {
  fail(0, 0);
  CHECK(join(work));
  int64_t total = ADD(calls, 0), before = ADD(live_bytes, 0), attempts = 0, failures = 0;
  for (int64_t nth = 1; nth <= total; nth += total / max_attempts + 1) {
    for (int lasting = 0; lasting < 2; lasting++, attempts++) {
      fail(nth, lasting ? INT64_MAX : nth);
      failures += !join(work);
    }
  }
  stop_failing();
  /* A join can do without a worker or a Bloom filter, and what is allocated as a handle is freed fails nothing. */
  CHECK(failures > attempts / 2 && join(work));
  CHECK(ADD(live_bytes, 0) - before < 64 << 10);
}

static kw_table *reused;

static bool probe_reused_table(const workload *work) {
  kw_options *options = NULL;
  kw_filter *filter = NULL;
  struct ArrowArrayStream left, joined;
  bool ok = make_options(work, &options) && passed(kw_filter_new(reused, options, &filter));
  if (ok) int_table_stream(&work->left, BATCH_ROWS, &left);
  ok = ok && passed(kw_table_join(reused, &left, options, &joined, NULL)) && read_stream(work, &joined);
  kw_filter_free(filter);
  kw_options_free(options);
  return ok;
}

static void a_reusable_table_outlives_its_failed_probes(const workload *work) {
  struct ArrowArrayStream right;
  kw_options *options = options_for("inner");
  int_table_stream(&work->right, BATCH_ROWS, &right);
  OK(kw_table_build(&right, options, &reused));
  sweep(probe_reused_table, work, INT64_MAX);
  kw_table_free(reused);
  kw_options_free(options);
}

static bool join_strings_with_a_condition(const workload *work) {
  const char *left[] = {"a", NULL, "b", "c"}, *right[] = {"c", "b", NULL};
  kw_options *options = NULL;
  kw_pairs pairs = {0, NULL, NULL};
  (void)work;
  bool ok = passed(kw_options_new(&options)) && passed(kw_options_set_text(options, "condition", "1 + 1 = 2")) &&
            passed(kw_join_strings(left, 4, right, 3, options, &pairs));
  CHECK(pairs.count == (ok ? 2 : 0));
  kw_pairs_free(&pairs);
  kw_options_free(options);
  return ok;
}

int main(void) {
  OK(kw_set_allocator(allocate, deallocate, &calls));
  FAILS(KW_STATE, "first call", kw_set_allocator(allocate, deallocate, &calls));
  FAILS(KW_INVALID, "`allocate` is NULL", kw_set_allocator(NULL, deallocate, NULL));

  workload small = new_workload(100, 1, NULL), parallel = new_workload(150000, 3, NULL);
  workload spilling = new_workload(100000, 1, "2MiB"), large = new_workload(1000000, 1, NULL);
  CHECK(join_lanes(&large) && large_allocations > 0);
  for (int level = 0; level < 3; level++) {
    sweep(LEVELS[level], &small, INT64_MAX);
    sweep(LEVELS[level], &parallel, 20);
    sweep(LEVELS[level], &spilling, 20);
  }
  sweep(join_strings_with_a_condition, NULL, INT64_MAX);
  a_reusable_table_outlives_its_failed_probes(&small);
  free_workload(&small);
  free_workload(&parallel);
  free_workload(&spilling);
  free_workload(&large);
  return 0;
}
