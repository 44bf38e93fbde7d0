/* The system has no memory to give: the address space is limited, or glibc's malloc fails.
 * Each attempt has a process of its own. The sanitizers replace malloc, so this runs without them. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static int64_t calls, first_failing, last_failing;

static int fails(void) {
  int64_t call = __atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST);
  return first_failing <= call && call <= __atomic_load_n(&last_failing, __ATOMIC_SEQ_CST) && (errno = ENOMEM);
}

void *malloc(size_t bytes) { return fails() ? NULL : __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return fails() ? NULL : __libc_calloc(count, bytes); }
void *realloc(void *memory, size_t bytes) { return fails() ? NULL : __libc_realloc(memory, bytes); }
int posix_memalign(void **memory, size_t alignment, size_t bytes) {
  return fails() || !(*memory = __libc_memalign(alignment, bytes)) ? ENOMEM : 0;
}

/* The test's own tables and batches must not fail, so they come from an array, and are never freed. */
static void *from_array(size_t bytes) {
  static int64_t array[9000000];
  static size_t used;
  size_t words = bytes / sizeof *array + 1;
  if ((used += words) > sizeof array / sizeof *array) abort();
  return array + used - words;
}
#define calloc(count, bytes) from_array((count) * (bytes))
#define free(memory) ((void)(memory))
#include "large_row.h"

static void limit_address_space(rlim_t bytes) {
  struct rlimit limit;
  CHECK(!getrlimit(RLIMIT_AS, &limit));
  limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
  CHECK(!setrlimit(RLIMIT_AS, &limit));
}

static void stop_failing(void) {
  __atomic_store_n(&last_failing, 0, __ATOMIC_SEQ_CST);
  limit_address_space(RLIM_INFINITY);
}

static void leave_headroom(int64_t bytes) {
  long pages;
  FILE *sizes = fopen("/proc/self/statm", "r");
  CHECK(sizes && fscanf(sizes, "%ld", &pages) == 1 && !fclose(sizes));
  limit_address_space(pages * sysconf(_SC_PAGESIZE) + bytes);
}

static void fail_one(int64_t nth) { calls = 0, first_failing = last_failing = nth; }
static void fail_from(int64_t nth) { calls = 0, first_failing = nth, last_failing = INT64_MAX; }

enum { JOINED = 10, OUT_OF_MEMORY, NOTHING_FAILED };
static workload small;

/* Joins after `arm(amount)`, and then again without it. */
static int attempt(join_fn join, const workload *work, void (*arm)(int64_t), int64_t amount) {
  int status;
  pid_t child = fork();
  if (!child) {
    arm(amount);
    int outcome = !join(work) ? OUT_OF_MEMORY : calls < first_failing ? NOTHING_FAILED : JOINED;
    stop_failing();
    CHECK(join(&small));
    _exit(outcome);
  }
  CHECK(waitpid(child, &status, 0) == child);
  if (!WIFEXITED(status) || WEXITSTATUS(status) < JOINED) {
    fprintf(stderr, "%lld rows, amount %lld: wait status %#x\n", (long long)work->left.rows, (long long)amount, status);
    exit(1);
  }
  return WEXITSTATUS(status);
}

/* Fails each allocation in turn, until the join needs fewer. */
static void fail_each(join_fn join, const workload *work, void (*arm)(int64_t)) {
  int64_t nth = 1, failures = 0;
  for (int outcome; (outcome = attempt(join, work, arm, nth)) != NOTHING_FAILED; nth++) failures += outcome == OUT_OF_MEMORY;
  CHECK(nth > 100 && failures > nth / 2);
}

/* Doubles the headroom until the join fits. On the way, more and more of the workers can start. */
static void widen_headroom(join_fn join, const workload *work) {
  for (int64_t bytes = 0; attempt(join, work, leave_headroom, bytes) == OUT_OF_MEMORY;) bytes = 2 * bytes + 900000;
}

int main(void) {
  small = new_workload(100, 1, NULL);
  for (int level = 0; level < 3; level++) fail_each(LEVELS[level], &small, fail_from);
  /* With this many rows a worker starts at once, and its allocations fail too. */
  workload parallel = new_workload(40000, 2, NULL);
  fail_each(join_arrays, &parallel, fail_one);

  /* A binary key, a list that spills, and a list key that spills. */
  for (int form = 0; form < 3; form++) {
    large_row.is_list = large_row.spills = form > 0, large_row.is_key = form != 1;
    int64_t bytes = 30 << 20;
    while (attempt(join_large_row, &small, leave_headroom, bytes) == OUT_OF_MEMORY) bytes += bytes / 2 + LARGE_ROW_BYTES / 2;
  }

  workload large = new_workload(4000000, 8, NULL), medium = large;
  medium.left.rows = medium.right.rows = 400000;
  workload spilling = medium;
  spilling.memory_limit = "8MiB";
  for (int level = 0; level < 3; level++) {
    CHECK(attempt(LEVELS[level], &large, leave_headroom, 30 << 20) == OUT_OF_MEMORY);
    widen_headroom(LEVELS[level], &medium);
    widen_headroom(LEVELS[level], &spilling);
  }
  return 0;
}
