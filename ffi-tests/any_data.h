/* Arrow schemas, batches and streams of any type, sound or not, made from a row of choices. Their buffers
 * are shared, and larger than any length or offset here can reach. */
#ifndef ANY_DATA_H
#define ANY_DATA_H

#include <errno.h>

#include "check.h"

#define COUNT(list) (sizeof(list) / sizeof *(list))
#define PICK(list) ((list)[choose(COUNT(list))])

static const uint8_t *choices, *choices_end;
/* Whether structs and buffers may be wrong. Then every join must have the option "validate". */
static bool is_unsound;
/* Arrow structs, callback contexts and reserved bytes that Keyweld has not given back. */
static int64_t lent;

/* A number below `limit`. After the last choice it is 0. */
static size_t choose(size_t limit) { return choices < choices_end ? *choices++ % limit : 0; }
static bool one_in(size_t times) { return choose(times) == times - 1; }
static bool is_spoilt(void) { return is_unsound && one_in(24); }
static void lend(int64_t count) { __atomic_add_fetch(&lent, count, __ATOMIC_SEQ_CST); }

enum { SLOTS = 4096, MOST_NODES = 64, MOST_DEPTH = 3 };
static int32_t ramp32[SLOTS], small32[SLOTS], junk32[SLOTS], views[4 * SLOTS];
static int64_t ramp64[SLOTS], small64[SLOTS], junk64[SLOTS], values[4 * SLOTS];
static char letters[SLOTS], tags[SLOTS], bits[SLOTS];

static void fill_buffers(void) {
  for (int i = 0; i < SLOTS; i++) {
    ramp64[i] = ramp32[i] = i;
    small64[i] = small32[i] = i % 2;
    junk64[i] = junk32[i] = i * i % 23 - 2;
    values[i] = i * 7 % 5;
    views[4 * i] = 1;
    views[4 * i + 1] = letters[i] = (char)('a' + i % 3);
    tags[i] = (char)(i % 3 == 0);
    bits[i] = (char)(i * 37 + 0xb7);
  }
}

typedef struct {
  const char *format;
  int children, buffers;
  const void *buffer[3];
  /* How many of a child's rows each of its own takes. */
  int fan_out;
} layout;

static const layout LAYOUTS[] = {
    {"l", 0, 2, {bits, values}, 0},
    {"u", 0, 3, {bits, ramp32, letters}, 0},
    {"i", 0, 2, {bits, small32}, 0},
    {"C", 0, 2, {bits, letters}, 0},
    {"g", 0, 2, {bits, junk64}, 0},
    {"b", 0, 2, {bits, bits}, 0},
    {"n", 0, 0, {NULL}, 0},
    {"Z", 0, 3, {bits, ramp64, letters}, 0},
    {"vu", 0, 3, {bits, views, ramp64}, 0},
    {"w:3", 0, 2, {bits, letters}, 0},
    {"w:0", 0, 2, {bits, NULL}, 0},
    {"d:20,2", 0, 2, {bits, values + 1}, 0},
    {"d:60,9,256", 0, 2, {bits, values}, 0},
    {"tsu:Mars", 0, 2, {bits, values}, 0},
    {"tin", 0, 2, {bits, values}, 0},
    {"+l", 1, 2, {bits, ramp32}, 1},
    {"+L", 1, 2, {bits, ramp64}, 1},
    {"+vl", 1, 3, {bits, ramp32, small32}, 1},
    {"+vL", 1, 3, {bits, small64, small64}, 1},
    {"+w:2", 1, 1, {bits}, 2},
    {"+w:0", 1, 1, {bits}, 0},
    {"+s", 2, 1, {bits}, 1},
    {"+s", 0, 1, {bits}, 1},
    {"+us:0,1", 2, 1, {tags}, 1},
    {"+ud:1,0", 2, 2, {tags, ramp32}, 1},
    {"+r", 2, 0, {NULL}, 1},
    {"+m", 1, 2, {bits, ramp32}, 1},
};
enum { FLAT_LAYOUTS = 15 };
static const layout BATCH = {"+s", 2, 1, {NULL}, 1}, CODES = {"i", 0, 2, {bits, small32}, 0},
                    RUN_ENDS = {"i", 0, 2, {NULL, ramp32 + 1}, 0};

typedef struct type {
  const layout *layout;
  bool is_nullable;
  const struct type *children[2], *dictionary;
} type;

static type types[MOST_NODES];
static size_t type_count;

/* A type with the layout `given`, or with any. */
static const type *any_type(const layout *given, int depth) {
  type *made = &types[type_count++];
  bool may_nest = depth < MOST_DEPTH && !given && one_in(2), is_coded = may_nest && one_in(8);
  const layout *own = given ? given : is_coded ? &CODES : &LAYOUTS[choose(may_nest ? COUNT(LAYOUTS) : FLAT_LAYOUTS)];
  *made = (type){own, !given, {NULL, NULL}, is_coded ? any_type(NULL, depth + 1) : NULL};
  for (int i = 0; i < own->children; i++) {
    const layout *child = own->format[1] == 'm' ? &BATCH : own->format[1] == 'r' && i == 0 ? &RUN_ENDS : NULL;
    /* A map's keys have no NULLs. */
    if (own == &BATCH && depth > 0 && i == 0) child = &RUN_ENDS;
    made->children[i] = any_type(child, depth + 1);
  }
  return made;
}

/* The memory of one schema or batch. */
typedef struct {
  size_t count;
  struct {
    struct ArrowSchema schema, *schemas[2];
    struct ArrowArray array, *arrays[2];
    const void *buffers[4];
  } nodes[MOST_NODES];
} arena;

static void *new_arena(void) {
  lend(1);
  return zeroed_or_abort(sizeof(arena));
}

static void free_arena(void *memory) {
  if (memory) lend(-1);
  free(memory);
}

static void release_any_schema(struct ArrowSchema *schema) {
  free_arena(schema->private_data);
  schema->release = NULL;
}

static void release_any_array(struct ArrowArray *array) {
  free_arena(array->private_data);
  array->release = NULL;
}

static struct ArrowSchema *schema_in(arena *memory, const type *of, const char *name) {
  static const char *const BAD_FORMATS[] = {NULL, "", "+", "+l", "w:-1", "+w:x", "d:0,0", "d:200,-128", "+us:0,0", "\xff"};
  static const int32_t METADATA[][5] = {{0}, {1, 4, -1, 4, -2}, {1, 0, 0}, {1, -1}};
  struct ArrowSchema *schema = &memory->nodes[memory->count].schema, **children = memory->nodes[memory->count++].schemas;
  *schema = (struct ArrowSchema){.format = of->layout->format, .name = name, .n_children = of->layout->children,
                                 .children = children, .release = release_any_schema};
  schema->flags = of->is_nullable && !is_spoilt() ? ARROW_FLAG_NULLABLE : 0;
  for (int i = 0; i < of->layout->children; i++) children[i] = schema_in(memory, of->children[i], i ? "v" : "k");
  if (of->dictionary) schema->dictionary = schema_in(memory, of->dictionary, NULL);
  if (one_in(16)) schema->metadata = (const char *)METADATA[choose(COUNT(METADATA) - !is_unsound)];
  if (is_spoilt() && one_in(4)) schema->format = PICK(BAD_FORMATS);
  return schema;
}

static void spoil(struct ArrowArray *array, const layout *of) {
  size_t buffer = choose(3);
  bool is_wide = of->buffer[buffer] == ramp64 || of->buffer[buffer] == small64;
  switch (choose(8)) {
    case 0: array->length = (int64_t)choose(12) - 1; break;
    case 1: array->offset = (int64_t)choose(12) - 1; break;
    case 2: array->null_count = 1; break;
    case 3: array->n_buffers = (int64_t)choose(5) - 1; break;
    case 4: array->n_children--; break;
    case 5: array->buffers[buffer] = NULL; break;
    case 6: array->dictionary = NULL; break;
    default: array->buffers[buffer] = is_wide ? (const void *)junk64 : junk32;
  }
}

static struct ArrowArray *array_in(arena *memory, const type *of, int64_t rows) {
  size_t node = memory->count++;
  const layout *own = of->layout;
  struct ArrowArray *array = &memory->nodes[node].array;
  *array = (struct ArrowArray){.length = rows, .n_buffers = own->buffers, .n_children = own->children,
                               .buffers = memory->nodes[node].buffers, .children = memory->nodes[node].arrays,
                               .release = release_any_array};
  array->offset = own == &RUN_ENDS ? 0 : (int64_t)choose(3);
  array->null_count = of->is_nullable && one_in(2) ? -1 : 0;
  memcpy(array->buffers, own->buffer, sizeof own->buffer);
  int64_t child_rows = (array->offset + rows) * own->fan_out + 2;
  for (int i = 0; i < own->children; i++) array->children[i] = array_in(memory, of->children[i], child_rows);
  if (of->dictionary) array->dictionary = array_in(memory, of->dictionary, 3);
  if (is_spoilt()) spoil(array, own);
  return array;
}

static struct ArrowSchema any_schema(const type *of) {
  arena *memory = new_arena();
  struct ArrowSchema schema = *schema_in(memory, of, "");
  schema.private_data = memory;
  return schema;
}

static struct ArrowArray any_batch(const type *of) {
  arena *memory = new_arena();
  struct ArrowArray batch = *array_in(memory, of, (int64_t)choose(12));
  batch.private_data = memory;
  return batch;
}

static int any_stream_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out) {
  if (one_in(64)) return EIO;
  *out = any_schema(*(const type **)stream->private_data);
  return 0;
}

static int any_stream_next(struct ArrowArrayStream *stream, struct ArrowArray *out) {
  if (one_in(64)) return ENOMEM;
  out->release = NULL;
  if (choose(3)) *out = any_batch(*(const type **)stream->private_data);
  return 0;
}

static void release_any_stream(struct ArrowArrayStream *stream) {
  free_arena(stream->private_data);
  stream->release = NULL;
}

static struct ArrowArrayStream any_stream(const type *of) {
  const type **state = new_arena();
  *state = of;
  return (struct ArrowArrayStream){any_stream_schema, any_stream_next, stream_error, release_any_stream, state};
}

#endif
