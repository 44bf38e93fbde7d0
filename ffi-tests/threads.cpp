// The C++ wrappers, and the example host's threads against reclaim and cancel from another one.
#include <cassert>
#include <numeric>

#include "../examples/embedding/host_join.hpp"
#include "../examples/embedding/memory_pool.hpp"

namespace {

constexpr int64_t kRows = 400'000;

// Row `i` of the left table has the key `i`, and of the right one `i + kRows / 2`.
int_table side(int64_t first) {
  static const std::vector<int64_t> keys = [] {
    std::vector<int64_t> all(2 * kRows);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }();
  return {2, kRows, {"k", "v"}, {&keys[first], &keys[first]}};
}

keyweld::Options options_for(const char *how) {
  auto options = keyweld::make<keyweld::Options>(kw_options_new);
  keyweld::check(kw_options_set_text(options.get(), "on", "k"));
  keyweld::check(kw_options_set_text(options.get(), "how", how));
  return options;
}

void reclaim_changes_no_result(size_t threads, const char *how, int64_t expected) {
  MemoryPool memory(64 << 20);
  {
    ThreadPool pool(threads);
    Scan left(side(0)), right(side(kRows / 2));
    auto options = options_for(how);
    memory.serve(options.get());
    HostJoin join(left, right, options.get());
    std::atomic<bool> ended{false};
    std::thread arbiter([&] {
      for (size_t freed; !ended; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        keyweld::check(kw_control_reclaim(join.control(), 1 << 20, &freed));
      }
    });
    std::atomic<int64_t> rows{0};
    join.run(pool, true, [&](const ArrowArray &batch) { rows += batch.length; });
    ended = true;
    arbiter.join();
    assert(rows == expected);
  }
  assert(memory.used() == 0);
}

void cancel_ends_every_task() {
  ThreadPool pool(3);
  Scan left(side(0)), right(side(0));
  HostJoin join(left, right, options_for("full").get());
  kw_status status = KW_OK;
  try {
    join.run(pool, false, [&](const ArrowArray &) { keyweld::check(kw_control_cancel(join.control())); });
  } catch (const keyweld::Error &error) {
    status = error.status();
  }
  assert(status == KW_CANCELLED);
}

void wrappers_own_streams() {
  keyweld::Stream left, right, joined;
  int_table table = side(0);
  int_table_stream(&table, 50'000, left.out());
  int_table_stream(&table, 50'000, right.out());
  auto options = options_for("semi");
  auto control = keyweld::make<keyweld::Control>(kw_join, left.get(), right.get(), options.get(), joined.out());
  assert(!left && !right);
  keyweld::Stream moved = std::move(joined);
  int64_t rows = 0;
  while (keyweld::Array batch = keyweld::next(moved)) rows += batch->length;
  assert(rows == kRows);
  assert(keyweld::make<keyweld::Text>(kw_control_stats, control.get()).get()[0] == '{');
}

}  // namespace

int main() {
  for (size_t threads : {1, 4}) {
    reclaim_changes_no_result(threads, "inner", kRows / 2);
    reclaim_changes_no_result(threads, "anti", kRows / 2);
    reclaim_changes_no_result(threads, "full", kRows * 3 / 2);
  }
  cancel_ends_every_task();
  wrappers_own_streams();
}
