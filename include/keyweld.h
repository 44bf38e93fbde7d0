/* Keyweld: an embeddable hash-join engine. Generated from src/capi by cbindgen; do not edit.
 *
 * Rules for every function, unless its comment says otherwise:
 *
 * Errors    It returns a kw_status, and writes its outputs only on KW_OK. A NULL argument gives
 *           KW_INVALID. An output must not share its address with an input.
 * Memory    A failed allocation gives KW_MEMORY. If the call pushed, pulled or worked for a join, that
 *           join has failed too. Free it as usual; other joins and reusable tables go on.
 * Handles   A handle that is written to an output is the caller's, to be freed once with its _free
 *           function while no call is using it. Handles may be freed in any order; freeing NULL does
 *           nothing. Each handle's comment says which threads may use it.
 * Text      It is UTF-8 and ends in NUL. Text and lists are lent for the call; a list of 0 items may
 *           be NULL.
 * Arrow     A batch is a struct array with one child for each column. An input that is not const is
 *           taken: it is marked released when the call returns, and Keyweld calls its release callback
 *           exactly once, also if the call fails. A const input stays the caller's. Outputs are the
 *           caller's to release, on any thread.
 * Callbacks They must return: no exception and no longjmp may leave them.
 * Features  A library that was built without the feature `driver` lacks the functions that take plain
 *           arrays or streams, the cache and kw_control_explain. See docs/embedding.md.
 */

#ifndef KEYWELD_H
#define KEYWELD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE

#define ARROW_FLAG_DICTIONARY_ORDERED 1
#define ARROW_FLAG_NULLABLE 2
#define ARROW_FLAG_MAP_KEYS_SORTED 4

struct ArrowSchema {
  const char *format;
  const char *name;
  const char *metadata;
  int64_t flags;
  int64_t n_children;
  struct ArrowSchema **children;
  struct ArrowSchema *dictionary;
  void (*release)(struct ArrowSchema *);
  void *private_data;
};

struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void **buffers;
  struct ArrowArray **children;
  struct ArrowArray *dictionary;
  void (*release)(struct ArrowArray *);
  void *private_data;
};

#endif /* ARROW_C_DATA_INTERFACE */

#ifndef ARROW_C_STREAM_INTERFACE
#define ARROW_C_STREAM_INTERFACE

struct ArrowArrayStream {
  int (*get_schema)(struct ArrowArrayStream *, struct ArrowSchema *out);
  int (*get_next)(struct ArrowArrayStream *, struct ArrowArray *out);
  const char *(*get_last_error)(struct ArrowArrayStream *);
  void (*release)(struct ArrowArrayStream *);
  void *private_data;
};

#endif /* ARROW_C_STREAM_INTERFACE */

// Goes up when a program built with an older header would no longer work. It is the soname's number.
#define KW_ABI_VERSION 1

// Stands for the missing side of a pair.
#define KW_NO_ROW -1

// As `first_row`, numbers a batch's rows in their order of arrival.
#define KW_NEXT_ROW -1

// How a call went. After anything but `KW_OK`, `kw_last_error` says why.
typedef enum kw_status {
  KW_OK = 0,
  // A bad argument, option, column name, type or expression.
  KW_INVALID = 1,
  // A call that the handle's state does not allow.
  KW_STATE = 2,
  // An input stream or a callback failed, or an array does not match its schema.
  KW_INPUT = 3,
  // The rows are at fault: an overflow, a failed cast, a second match in a `single` join.
  KW_DATA = 4,
  // An allocation failed, or the join does not fit in its memory and may not spill.
  KW_MEMORY = 5,
  // A spill file could not be written or read back.
  KW_SPILL = 6,
  KW_CANCELLED = 7,
  // A fault in Keyweld.
  KW_INTERNAL = 8,
} kw_status;

// The answer to one call that did a bounded amount of work.
typedef enum kw_step {
  // Push a batch into this lane, or finish it.
  KW_NEEDS_INPUT = 0,
  // The next rows of the result were written.
  KW_HAS_OUTPUT = 1,
  // Work was done and more remains: call again.
  KW_WORKING = 2,
  // Nothing can be done until other threads get further. The waker is woken then.
  KW_BLOCKED = 3,
  // Nothing more will come from this call.
  KW_FINISHED = 4,
} kw_step;

// A table that is being built. It starts no thread. Any threads may use it at once.
typedef struct kw_build kw_build;

// Keeps the last table for as long as its comparison values stay the same. Any threads may use it at once.
typedef struct kw_cache kw_cache;

// Cancels, reclaims and reports. Any threads may use it at once, also after its join has ended.
// It keeps no table or thread alive.
typedef struct kw_control kw_control;

// What a table's keys say about which probe rows can match. It covers spilled rows too, and keeps no
// table alive. Any threads may use it at once.
typedef struct kw_filter kw_filter;

// One input and output of a probe. It may change threads, but is used by one at a time;
// a call that overlaps another gets `KW_STATE`.
typedef struct kw_lane kw_lane;

// What to join on, what to return, and with which resources. Calls copy what they need from it.
// Any threads may use it at once while none changes it.
typedef struct kw_options kw_options;

// One pass over a table. It starts no thread. Any threads may use it at once.
typedef struct kw_probe kw_probe;

// A sealed hash table. Any threads may use it at once. Probes keep it alive after it is freed.
typedef struct kw_table kw_table;

// The way to wake one of the host's tasks. Any threads may use it at once.
typedef struct kw_waker kw_waker;

// Returns `bytes` of memory, never 0, at a multiple of `alignment`, which is a power of two. Or returns NULL.
typedef void *(*kw_allocate_fn)(void *context, size_t bytes, size_t alignment);

// Frees what `kw_allocate_fn` returned for the same `bytes` and `alignment`.
typedef void (*kw_deallocate_fn)(void *context, void *memory, size_t bytes, size_t alignment);

// Asks for `bytes` more. False makes the join spill. It must neither block nor call Keyweld.
typedef bool (*kw_reserve_fn)(void *context, size_t bytes);

// Gives back `bytes` that were reserved. It must not call Keyweld.
typedef void (*kw_release_fn)(void *context, size_t bytes);

// Says that no callback will get `context` again. It is called once, from any thread, also if the
// call that took it fails. It may be NULL.
typedef void (*kw_done_fn)(void *context);

// Tests candidate pairs. `left` and `right` are struct arrays of the columns that were asked for, lent
// for the call; row `i` of both is one pair. Set `matches[i]`, which starts as 0, where it matches.
// Any result but 0 fails the join.
typedef int (*kw_condition_fn)(void *context,
                               const struct ArrowArray *left,
                               const struct ArrowArray *right,
                               uint8_t *matches);

// Returns true to cancel the join.
typedef bool (*kw_interrupt_fn)(void *context);

// Says that a call which answered `KW_BLOCKED` is worth making again. It may come from any thread,
// also before that call has returned, and must not call Keyweld.
typedef void (*kw_wake_fn)(void *context);

// A result as positions in the two arrays: pair `i` is `left[i]` and `right[i]`.
// A side is `KW_NO_ROW` where the row has no match, or the join kind does not show that side.
typedef struct kw_pairs {
  size_t count;
  int64_t *left;
  int64_t *right;
} kw_pairs;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0". The text is static.
const char *kw_version(void);

// The `KW_ABI_VERSION` that the library was built with.
uint32_t kw_abi_version(void);

// The message of the last call that failed on this thread, or "". It lives until the next one fails.
const char *kw_last_error(void);

// Frees text that a function wrote to a `char **`.
void kw_text_free(char *text);

// Has the host's allocator serve all of Keyweld's memory, hash tables included, until the process ends.
// Call it before any other function, or it gives `KW_STATE`. The callbacks come from any threads at once,
// also while a thread ends, and must not call Keyweld. A NULL from `allocate` becomes `KW_MEMORY`.
enum kw_status kw_set_allocator(kw_allocate_fn allocate, kw_deallocate_fn deallocate, void *context);

// Makes options that have their defaults. Wherever a function takes `options`, NULL means the same.
enum kw_status kw_options_new(struct kw_options **out);

// Frees options. Joins that were made with them go on.
void kw_options_free(struct kw_options *options);

// Sets an option to text: ("how", "left"), ("on", "id"), ("memory_limit", "256MiB").
// On an error, this and the other setters leave the options as they were.
enum kw_status kw_options_set_text(struct kw_options *options, const char *name, const char *value);

// Sets an option to a number: ("threads", 4).
enum kw_status kw_options_set_number(struct kw_options *options, const char *name, uint64_t value);

// Sets an option to true or false: ("ordered", true).
enum kw_status kw_options_set_flag(struct kw_options *options, const char *name, bool value);

// Sets "on", "left_on", "right_on" or "select" to `count` column names.
enum kw_status kw_options_set_names(struct kw_options *options,
                                    const char *name,
                                    const char *const *names,
                                    size_t count);

// Sets any option to a JSON value: ("nulls_equal", "[true, false]"). "null" gives it its default.
enum kw_status kw_options_set_json(struct kw_options *options, const char *name, const char *json);

// Has joins reserve their memory from the host's pool, in place of the process-wide budget.
// A join starts with 256 KiB, and asks for more as its data grows. The callbacks come from any threads at once.
enum kw_status kw_options_set_memory_pool(struct kw_options *options,
                                          kw_reserve_fn reserve,
                                          kw_release_fn release,
                                          void *context,
                                          kw_done_fn done);

// Adds the host's own `ON` condition over the named columns. A pair must pass both this and the
// option "condition". `test` is called from any threads at once.
enum kw_status kw_options_set_condition(struct kw_options *options,
                                        const char *const *left_columns,
                                        size_t left_count,
                                        const char *const *right_columns,
                                        size_t right_count,
                                        kw_condition_fn test,
                                        void *context,
                                        kw_done_fn done);

// Has the calling thread ask `is_interrupted` between its steps of work, wherever Keyweld's own
// workers run the join. This also cancels calls that give no `kw_control`, such as `kw_table_build`.
enum kw_status kw_options_set_interrupt(struct kw_options *options,
                                        kw_interrupt_fn is_interrupted,
                                        void *context,
                                        kw_done_fn done);

// Makes a waker for `kw_build_work` and `kw_lane_pull`.
enum kw_status kw_waker_new(kw_wake_fn wake, void *context, kw_done_fn done, struct kw_waker **out);

// Frees a waker. A join that was given it may still wake it, until `done` is called.
void kw_waker_free(struct kw_waker *waker);

// Joins two arrays of integers, which stay the caller's. In `options` each side is one column, "key".
// Free the result with `kw_pairs_free`.
enum kw_status kw_join_integers(const int64_t *left,
                                size_t left_count,
                                const int64_t *right,
                                size_t right_count,
                                const struct kw_options *options,
                                struct kw_pairs *out);

// As `kw_join_integers`, for strings in any encoding, compared byte by byte. A NULL pointer is a NULL key.
enum kw_status kw_join_strings(const char *const *left,
                               size_t left_count,
                               const char *const *right,
                               size_t right_count,
                               const struct kw_options *options,
                               struct kw_pairs *out);

// Frees both lists of `pairs`, whose pointers must be unchanged, and leaves it empty.
void kw_pairs_free(struct kw_pairs *pairs);

// Frees the handle. The table goes once no build, probe or cache holds it.
void kw_table_free(struct kw_table *table);

// Checks the options, and writes the lazy result to `out`. Takes both inputs.
//
// The thread that reads `out` reads the inputs and releases their arrays, and works beside Keyweld's
// workers. Releasing `out` stops the join; its batches stay valid. `control` may be NULL.
enum kw_status kw_join(struct ArrowArrayStream *left,
                       struct ArrowArrayStream *right,
                       const struct kw_options *options,
                       struct ArrowArrayStream *out,
                       struct kw_control **control);

// Takes `right`, reads it now, and builds a table that many joins can probe.
// It uses the options' keys, "nulls_equal" and resources.
enum kw_status kw_table_build(struct ArrowArrayStream *right,
                              const struct kw_options *options,
                              struct kw_table **out);

// As `kw_join`, with a reusable table as the right side. Keys, "nulls_equal" and resources that
// `options` leaves out are the table's.
enum kw_status kw_table_join(const struct kw_table *table,
                             struct ArrowArrayStream *left,
                             const struct kw_options *options,
                             struct ArrowArrayStream *out,
                             struct kw_control **control);

// Makes a cache whose tables are built as by `kw_table_build` with `options`.
enum kw_status kw_cache_new(const struct kw_options *options, struct kw_cache **out);

// Gives the last table if the `count` named comparison values are the last call's, and only
// releases `right`. For other values it builds a new table from `right`.
enum kw_status kw_cache_get(const struct kw_cache *cache,
                            const char *const *names,
                            const char *const *values,
                            size_t count,
                            struct ArrowArrayStream *right,
                            struct kw_table **out);

// Frees a cache. Tables that it gave out stay valid.
void kw_cache_free(struct kw_cache *cache);

// As `kw_join`, for tables of one hierarchy. Of `options` it uses only the resources.
//
// `schema` is the text of a schema file. `query` is a JSON object with "tables" (the target first), and
// optionally "how", "on", "filter", "ordered" and "flat". Takes the `count` streams at `inputs`, one for
// each of "tables".
enum kw_status kw_hierarchy_join(const char *schema,
                                 const char *query,
                                 struct ArrowArrayStream *inputs,
                                 size_t count,
                                 const struct kw_options *options,
                                 struct ArrowArrayStream *out,
                                 struct kw_control **control);

// The control of a build, and of the one join that `kw_build_new` planned.
enum kw_status kw_build_control(const struct kw_build *build, struct kw_control **out);

// The control of the build that made `table`.
enum kw_status kw_table_control(const struct kw_table *table, struct kw_control **out);

// The control of one probe.
enum kw_status kw_probe_control(const struct kw_probe *probe, struct kw_control **out);

// Ends the join and wakes its blocked tasks. Its calls then give `KW_CANCELLED`, and its stream `ECANCELED`.
enum kw_status kw_control_cancel(const struct kw_control *control);

// Frees about `bytes`, in any phase and on the calling thread: first buffers, then partitions of the table,
// which go to disk. Writes how many were freed so far; what a lane is working on goes when its step ends.
// Do not call it from one of the join's own callbacks.
enum kw_status kw_control_reclaim(const struct kw_control *control, size_t bytes, size_t *out);

// The phase, every metric so far and the settings really used, as a JSON object. Free it with `kw_text_free`.
enum kw_status kw_control_stats(const struct kw_control *control, char **out);

// One whole number of `kw_control_stats`, such as "left_rows", "output_rows" or "spilled_bytes".
enum kw_status kw_control_count(const struct kw_control *control, const char *name, uint64_t *out);

// The plan of a join of streams, as a text tree or as JSON. It runs nothing. With `analyze` it has the
// metrics so far and advice, so read the stream first. Free it with `kw_text_free`.
enum kw_status kw_control_explain(const struct kw_control *control, bool analyze, bool json, char **out);

// Frees a control. The join goes on.
void kw_control_free(struct kw_control *control);

// Plans one join, and starts its build. The option "build" names the side to push here; the default
// is "right". Only what that join needs is stored.
enum kw_status kw_build_new(const struct ArrowSchema *left,
                            const struct ArrowSchema *right,
                            const struct kw_options *options,
                            struct kw_build **out);

// Starts the build of a right side that any number of joins will probe.
// It uses the options' keys, "nulls_equal" and resources.
enum kw_status kw_build_new_reusable(const struct ArrowSchema *right,
                                     const struct kw_options *options,
                                     struct kw_build **out);

// The output columns of the join that `kw_build_new` planned. Release the schema.
enum kw_status kw_build_output_schema(const struct kw_build *build, struct ArrowSchema *out);

// Takes `batch` and adds its rows. It is released later, inside any call on this join, on that call's thread.
// `first_row` is `KW_NEXT_ROW`, or the host's number for its first row, for "ordered" and "row_numbers".
enum kw_status kw_build_push(const struct kw_build *build, struct ArrowArray *batch, int64_t first_row);

// As `kw_build_push`, but copies the rows. The host keeps `batch`, and may reuse its buffers at once.
enum kw_status kw_build_push_borrowed(const struct kw_build *build,
                                      const struct ArrowArray *batch,
                                      int64_t first_row);

// Says that every push has returned.
enum kw_status kw_build_seal(const struct kw_build *build);

// Runs one pending task, and writes `KW_WORKING`, `KW_BLOCKED` (also before the seal) or `KW_FINISHED`.
// With a NULL `waker` nothing is woken.
enum kw_status kw_build_work(const struct kw_build *build, const struct kw_waker *waker, enum kw_step *out);

// The table, once `kw_build_work` has said `KW_FINISHED`.
enum kw_status kw_build_table(const struct kw_build *build, struct kw_table **out);

// Frees a build, at any stage. A table that it gave out stays valid.
void kw_build_free(struct kw_build *build);

// Reads the table's keys once and makes their filter. Call it before the table's probe starts.
//
// Writes NULL where dropping probe rows would change the result: with no keys, or where the kind
// shows unmatched probe rows or depends on their NULLs. For a reusable table the kind is that of `options`.
enum kw_status kw_filter_new(const struct kw_table *table,
                             const struct kw_options *options,
                             struct kw_filter **out);

// The columns of `kw_filter_range` and `kw_filter_keys`: one for each key, in the build side's type
// without its encoding. Release the schema.
enum kw_status kw_filter_schema(const struct kw_filter *filter, struct ArrowSchema *out);

// A batch of two rows: each key's least and greatest value. Both are NULL for a key with no value, or of
// a floating-point, interval or nested type. Under "nulls_equal", keep probe rows whose key is NULL too.
enum kw_status kw_filter_range(const struct kw_filter *filter, struct ArrowArray *out);

// A batch of the distinct keys that can match, for an `IN` list. If there are more than 1,024, or they take
// more than 1 MiB, the batch that is written has a NULL `release`.
enum kw_status kw_filter_keys(const struct kw_filter *filter, struct ArrowArray *out);

// Tests rows against a Bloom filter. `keys` is a batch of the probe side's key columns only, in key order.
// Writes one byte of `keep` for each row: 0 if it cannot match, else 1.
enum kw_status kw_filter_test(const struct kw_filter *filter,
                              const struct ArrowSchema *key_schema,
                              const struct ArrowArray *keys,
                              uint8_t *keep);

// Frees a filter.
void kw_filter_free(struct kw_filter *filter);

// Starts the one join that `kw_build_new` planned, to be fed by exactly `lanes` lanes.
//
// A probe row leaves by the lane that it came in, also after a spill, and "ordered" holds for each
// lane. With `pooled`, spilled rows leave by any lane, so that each spilled partition is read back only once.
enum kw_status kw_probe_new(const struct kw_table *table, size_t lanes, bool pooled, struct kw_probe **out);

// As `kw_probe_new`, for a whole join of `left` with a reusable table. Keys default to the table's names.
enum kw_status kw_probe_new_with(const struct kw_table *table,
                                 const struct ArrowSchema *left,
                                 const struct kw_options *options,
                                 size_t lanes,
                                 bool pooled,
                                 struct kw_probe **out);

// The output columns. Release the schema.
enum kw_status kw_probe_schema(const struct kw_probe *probe, struct ArrowSchema *out);

// Frees the handle. Its lanes go on. If fewer were made than it declared, those that wait for the end of
// the probe get `KW_STATE`.
void kw_probe_free(struct kw_probe *probe);

// The next of the declared lanes. They may run at once or one after another, and never say `KW_BLOCKED`.
// The last one to end also gives the rows that wait for the end of the probe, such as unmatched build rows.
enum kw_status kw_lane_new(const struct kw_probe *probe, struct kw_lane **out);

// An optional lane without input, which shares the work that follows the last lane's end.
// It says `KW_BLOCKED` until then. Once made, pull it until it says `KW_FINISHED`.
enum kw_status kw_lane_new_helper(const struct kw_probe *probe, struct kw_lane **out);

// Takes `batch`, when the lane is new or has said `KW_NEEDS_INPUT`. Output may point into it, so it is
// released once the lane and that output are done with it. `first_row` is as for `kw_build_push`.
enum kw_status kw_lane_push(const struct kw_lane *lane, struct ArrowArray *batch, int64_t first_row);

// As `kw_lane_push`, but copies the rows. The host keeps `batch`, and may reuse its buffers at once.
enum kw_status kw_lane_push_borrowed(const struct kw_lane *lane,
                                     const struct ArrowArray *batch,
                                     int64_t first_row);

// Says that no more input will come. Pull until `KW_FINISHED`.
enum kw_status kw_lane_finish(const struct kw_lane *lane);

// Does a bounded amount of work, and writes what to do next to `out`. Only with `KW_HAS_OUTPUT` it
// writes `batch`, which the host must release, and which outlives the join. `waker` may be NULL.
enum kw_status kw_lane_pull(const struct kw_lane *lane,
                            const struct kw_waker *waker,
                            struct ArrowArray *batch,
                            enum kw_step *out);

// Frees a lane, at any stage. Rows that it had not given out are lost. If that would make other lanes' rows
// wrong, as unread input does in a join that returns unmatched build rows, their calls get `KW_STATE`.
void kw_lane_free(struct kw_lane *lane);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif /* KEYWELD_H */
