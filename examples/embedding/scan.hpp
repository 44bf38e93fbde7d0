// The host's table scan, which several threads share. The first column is the key.
#pragma once

#include <atomic>
#include <keyweld.hpp>
#include <vector>

#include "int_table.h"

class Scan {
 public:
  static constexpr int64_t kChunkRows = 16384;

  explicit Scan(const int_table &table) : table_(table), keys_(table) {
    keys_.width = 1;
    int_table_schema(&table_, schema_.out());
    int_table_schema(&keys_, key_schema_.out());
  }

  const ArrowSchema *schema() const { return schema_.get(); }
  int64_t dropped_rows() const { return dropped_rows_; }

  // From now on, rows that `filter` rules out do not leave the scan.
  void push_down(keyweld::Filter filter) { filter_ = std::move(filter); }

  // The next chunk, or an empty Array at the end.
  keyweld::Array next() {
    keyweld::Array batch;
    int64_t first = next_row_.fetch_add(kChunkRows);
    if (first >= table_.rows) return batch;
    if (filter_) return filtered(first);
    int_table_batch(&table_, first, kChunkRows, batch.out());
    return batch;
  }

  // Whether chunks lie in buffers that the thread's next chunk overwrites.
  bool recycles_buffers() const { return filter_ != nullptr; }

 private:
  // Tests the keys alone, and reads the other columns only for rows that pass.
  keyweld::Array filtered(int64_t first) {
    keyweld::Array batch;
    int_table_batch(&keys_, first, kChunkRows, batch.out());
    std::vector<uint8_t> keep(batch->length);
    keyweld::check(kw_filter_test(filter_.get(), key_schema_.get(), batch.get(), keep.data()));

    thread_local std::vector<int64_t> buffers[INT_TABLE_MAX_WIDTH];
    int_table kept = table_;
    for (int column = 0; column < table_.width; column++) {
      buffers[column].clear();
      for (size_t row = 0; row < keep.size(); row++) {
        if (keep[row]) buffers[column].push_back(table_.values[column][first + row]);
      }
      kept.values[column] = buffers[column].data();
    }
    kept.rows = buffers[0].size();
    dropped_rows_ += batch->length - kept.rows;
    int_table_batch(&kept, 0, kept.rows, batch.out());
    return batch;
  }

  int_table table_, keys_;
  keyweld::Schema schema_, key_schema_;
  keyweld::Filter filter_;
  std::atomic<int64_t> next_row_{0}, dropped_rows_{0};
};
