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
