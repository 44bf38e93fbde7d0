// A small database that embeds Keyweld, with its own threads, memory pool and filter push-down.
#include <iostream>
#include <numeric>

#include "host_join.hpp"
#include "memory_pool.hpp"

int main() try {
  // One order in four is for an item in stock.
  std::vector<int64_t> ordered(4'000'000), items(1'000'000), prices(items.size(), 3);
  std::iota(ordered.begin(), ordered.end(), 0);
  for (size_t row = 0; row < items.size(); row++) items[row] = 4 * row;
  Scan orders({1, int64_t(ordered.size()), {"item"}, {ordered.data()}});
  Scan stock({2, int64_t(items.size()), {"item", "price"}, {items.data(), prices.data()}});

  MemoryPool memory(24 << 20);
  ThreadPool threads(3);
  auto options = keyweld::make<keyweld::Options>(kw_options_new);
  keyweld::check(kw_options_set_text(options.get(), "on", "item"));
  keyweld::check(kw_options_set_number(options.get(), "threads", threads.size()));
  memory.serve(options.get());

  std::atomic<int64_t> total{0};
  HostJoin join(orders, stock, options.get());
  join.run(threads, /*push_down=*/true, [&](const ArrowArray &batch) {
    total += std::accumulate(int_column(&batch, 1), int_column(&batch, 1) + batch.length, int64_t{0});
  });

  uint64_t spilled;
  keyweld::check(kw_control_count(join.control(), "spilled_bytes", &spilled));
  std::cout << "orders in stock are worth " << total << "\n"
            << "the scan dropped " << orders.dropped_rows() << " rows, and the join spilled " << spilled << " bytes\n";
} catch (const std::exception &error) {
  std::cerr << error.what() << "\n";
  return 1;
}
