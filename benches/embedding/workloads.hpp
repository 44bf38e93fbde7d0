// The yardstick's shapes of sparse keys, and the two ways to run them from C++.
#pragma once

#include <chrono>
#include <numeric>
#include <random>

#include "../../examples/embedding/host_join.hpp"
#include "../../examples/embedding/memory_pool.hpp"

using Clock = std::chrono::steady_clock;

inline double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

inline size_t thread_count() {
  const char *given = std::getenv("THREADS");
  return given ? std::stoul(given) : std::thread::hardware_concurrency();
}

struct Side {
  std::vector<int64_t> keys, values;
  const char *value_name;

  int_table table() const { return {2, int64_t(keys.size()), {"k", value_name}, {keys.data(), values.data()}}; }
};

struct Workload {
  Side left{{}, {}, "l_v"}, right{{}, {}, "r_v"};

  // Both sides draw from `distinct` keys. A build side of that many rows has each key once.
  Workload(size_t distinct, size_t build_rows, size_t probe_rows) {
    std::mt19937_64 random(1);
    std::vector<int64_t> pool(distinct);
    for (auto &key : pool) key = random() >> 1;
    for (auto [side, rows] : {std::pair{&left, probe_rows}, {&right, build_rows}}) {
      for (size_t row = 0; row < rows; row++) {
        side->keys.push_back(pool[side == &right && rows == distinct ? row : random() % distinct]);
        side->values.push_back(random() % (1 << 20));
      }
    }
  }
};

inline keyweld::Options join_options(const char *how) {
  const char *output[] = {"l_v", "r_v"};
  auto options = keyweld::make<keyweld::Options>(kw_options_new);
  keyweld::check(kw_options_set_text(options.get(), "on", "k"));
  keyweld::check(kw_options_set_text(options.get(), "how", how));
  keyweld::check(kw_options_set_text(options.get(), "build", "right"));
  keyweld::check(kw_options_set_names(options.get(), "select", output, 2));
  keyweld::check(kw_options_set_number(options.get(), "threads", thread_count()));
  return options;
}

// Gets the join's control once the join exists, and gives the function that runs it.
using Runner = std::function<void(const kw_control *, const std::function<void()> &run)>;

inline void on_workers(const Workload &work, const kw_options *options, const HostJoin::Sink &sink,
                       const Runner &runner) {
  constexpr int64_t kBatchRows = 122'880;
  keyweld::Stream left, right, joined;
  int_table tables[] = {work.left.table(), work.right.table()};
  int_table_stream(&tables[0], kBatchRows, left.out());
  int_table_stream(&tables[1], kBatchRows, right.out());
  auto control = keyweld::make<keyweld::Control>(kw_join, left.get(), right.get(), options, joined.out());
  runner(control.get(), [&] {
    while (keyweld::Array batch = keyweld::next(joined)) sink(*batch.get());
  });
}

inline void on_host(const Workload &work, const kw_options *options, const HostJoin::Sink &sink, const Runner &runner) {
  ThreadPool pool(thread_count());
  Scan left(work.left.table()), right(work.right.table());
  HostJoin join(left, right, options);
  runner(join.control(), [&] { join.run(pool, false, sink); });
}
