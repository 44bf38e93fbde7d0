/* Tables of 64-bit integers as Arrow schemas, batches and streams. A real host has its own Arrow
 * export, or uses nanoarrow. Nothing is copied, so a table's values must outlive what is made of it. */
#ifndef INT_TABLE_H
#define INT_TABLE_H

#include <keyweld.h>
#include <stdlib.h>

#define INT_TABLE_MAX_WIDTH 4

typedef struct {
  int width;
  int64_t rows;
  const char *names[INT_TABLE_MAX_WIDTH];
  const int64_t *values[INT_TABLE_MAX_WIDTH];
} int_table;

static inline void *zeroed_or_abort(size_t bytes) {
  void *memory = calloc(1, bytes);
  if (!memory) abort();
  return memory;
}

typedef struct {
  struct ArrowSchema fields[INT_TABLE_MAX_WIDTH], *children[INT_TABLE_MAX_WIDTH];
} schema_parts;

static inline void release_schema(struct ArrowSchema *schema) {
  free(schema->private_data);
  schema->release = NULL;
}

static inline void int_table_schema(const int_table *table, struct ArrowSchema *out) {
  schema_parts *parts = (schema_parts *)zeroed_or_abort(sizeof *parts);
  for (int i = 0; i < table->width; i++) {
    struct ArrowSchema field = {"l", table->names[i], NULL, 0, 0, NULL, NULL, release_schema, NULL};
    parts->fields[i] = field;
    parts->children[i] = &parts->fields[i];
  }
  struct ArrowSchema schema = {"+s", "", NULL, 0, table->width, parts->children, NULL, release_schema, parts};
  *out = schema;
}

typedef struct {
  struct ArrowArray columns[INT_TABLE_MAX_WIDTH], *children[INT_TABLE_MAX_WIDTH];
  const void *buffers[INT_TABLE_MAX_WIDTH][2], *no_validity;
} batch_parts;

static inline void release_batch(struct ArrowArray *batch) {
  free(batch->private_data);
  batch->release = NULL;
}

/* Up to `rows` rows, from row `first`. */
static inline void int_table_batch(const int_table *table, int64_t first, int64_t rows, struct ArrowArray *out) {
  batch_parts *parts = (batch_parts *)zeroed_or_abort(sizeof *parts);
  if (rows > table->rows - first) rows = table->rows - first;
  for (int i = 0; i < table->width; i++) {
    struct ArrowArray column = {rows, 0, first, 2, 0, parts->buffers[i], NULL, NULL, release_batch, NULL};
    parts->buffers[i][1] = table->values[i];
    parts->columns[i] = column;
    parts->children[i] = &parts->columns[i];
  }
  struct ArrowArray batch = {rows, 0, 0, 1, table->width, &parts->no_validity,
                             parts->children, NULL, release_batch, parts};
  *out = batch;
}

typedef struct {
  int_table table;
  int64_t next_row, batch_rows;
} stream_state;

static inline int stream_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out) {
  int_table_schema(&((stream_state *)stream->private_data)->table, out);
  return 0;
}

static inline int stream_next(struct ArrowArrayStream *stream, struct ArrowArray *out) {
  stream_state *state = (stream_state *)stream->private_data;
  out->release = NULL;
  if (state->next_row < state->table.rows) {
    int_table_batch(&state->table, state->next_row, state->batch_rows, out);
    state->next_row += out->length;
  }
  return 0;
}

static inline const char *stream_error(struct ArrowArrayStream *stream) {
  (void)stream;
  return NULL;
}

static inline void release_stream(struct ArrowArrayStream *stream) {
  free(stream->private_data);
  stream->release = NULL;
}

static inline void int_table_stream(const int_table *table, int64_t batch_rows, struct ArrowArrayStream *out) {
  stream_state *state = (stream_state *)zeroed_or_abort(sizeof *state);
  state->table = *table;
  state->batch_rows = batch_rows;
  struct ArrowArrayStream stream = {stream_schema, stream_next, stream_error, release_stream, state};
  *out = stream;
}

/* The values of a batch's column of 64-bit integers. */
static inline const int64_t *int_column(const struct ArrowArray *batch, int index) {
  const struct ArrowArray *column = batch->children[index];
  return (const int64_t *)column->buffers[1] + column->offset + batch->offset;
}

#endif
