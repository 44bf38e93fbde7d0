// The host's own memory accounting. It must outlive the joins that use it.
#pragma once

#include <atomic>
#include <keyweld.hpp>

class MemoryPool {
 public:
  explicit MemoryPool(size_t capacity) : capacity_(capacity) {}

  void serve(kw_options *options) {
    keyweld::check(kw_options_set_memory_pool(options, reserve, release, this, nullptr));
  }

  size_t used() const { return used_; }

 private:
  static bool reserve(void *context, size_t bytes) {
    auto &pool = *static_cast<MemoryPool *>(context);
    size_t used = pool.used_;
    do {
      if (bytes > pool.capacity_ - used) return false;
    } while (!pool.used_.compare_exchange_weak(used, used + bytes));
    return true;
  }

  static void release(void *context, size_t bytes) { static_cast<MemoryPool *>(context)->used_ -= bytes; }

  const size_t capacity_;
  std::atomic<size_t> used_{0};
};
