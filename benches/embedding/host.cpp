// Times the example host against Keyweld's own driver. Each sums both output columns; best of 5, in turns.
#include <cstdio>

#include "workloads.hpp"

static void compare(const char *name, const Workload &work) {
  MemoryPool memory(size_t{64} << 30);
  keyweld::Options options[] = {join_options("inner"), join_options("inner")};
  memory.serve(options[1].get());
  double best[] = {1e9, 1e9};
  std::atomic<int64_t> sums[2] = {};
  for (int turn = 0; turn < 10; turn++) {
    int way = turn % 2;
    auto sink = [&](const ArrowArray &batch) {
      for (int column : {0, 1}) {
        sums[way] += std::accumulate(int_column(&batch, column), int_column(&batch, column) + batch.length, int64_t{0});
      }
    };
    auto start = Clock::now();
    (way ? on_host : on_workers)(work, options[way].get(), sink, [](auto, auto &run) { run(); });
    best[way] = std::min(best[way], milliseconds_since(start));
  }
  if (sums[0] != sums[1]) throw std::runtime_error("the two ways gave different rows");
  std::printf("%-14s %9.1f %9.1f %9.2f\n", name, best[0], best[1], best[1] / best[0]);
}

int main() {
  std::printf("%-14s %9s %9s %9s\n", "shape", "driver ms", "host ms", "ratio");
  compare("sparse-medium", Workload(1'000'000, 1'000'000, 32'000'000));
  compare("sparse-large", Workload(16'000'000, 16'000'000, 32'000'000));
  compare("many-to-many", Workload(500'000, 4'000'000, 8'000'000));
}
