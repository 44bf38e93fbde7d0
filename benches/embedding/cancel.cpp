// Cancels joins from another thread at moments spread over their run, and prints for each phase the longest
// time until the thread that runs the join has its error.
#include <cstdio>
#include <cstring>
#include <map>

#include "workloads.hpp"

static std::string phase_of(const kw_control *control) {
  auto stats = keyweld::make<keyweld::Text>(kw_control_stats, control);
  const char *start = std::strstr(stats.get(), "\"phase\":\"") + std::strlen("\"phase\":\"");
  return {start, std::strchr(start, '"')};
}

// `span` is the time over which to spread the moments, in milliseconds. With 0 it is one whole run.
static void measure(const char *name, const Workload &work, const kw_options *options, double span = 0) {
  constexpr int kMoments = 16;
  for (auto [way, driver] : {std::pair{on_workers, "driver"}, {on_host, "host"}}) {
    auto start = Clock::now();
    if (span == 0) way(work, options, [](auto &) {}, [](auto, auto &run) { run(); });
    double length = span ? span : milliseconds_since(start);
    std::map<std::string, double> worst;
    for (int moment = 0; moment < kMoments; moment++) {
      way(work, options, [](auto &) {}, [&](const kw_control *control, auto &run) {
        std::string phase;
        Clock::time_point cancelled, seen;
        std::thread canceller([&] {
          std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(length * (moment + 0.5) / kMoments));
          phase = phase_of(control);
          cancelled = Clock::now();
          keyweld::check(kw_control_cancel(control));
        });
        try {
          run();
        } catch (const std::runtime_error &error) {
          seen = Clock::now();
          if (!std::strstr(error.what(), "cancelled")) throw;
        }
        canceller.join();
        double waited = std::chrono::duration<double, std::milli>(seen - cancelled).count();
        if (waited > 0) worst[phase] = std::max(worst[phase], waited);
      });
    }
    std::printf("%-14s %-7s", name, driver);
    for (const char *phase : {"build", "seal", "probe", "drain"}) {
      worst.count(phase) ? std::printf(" %7.1f", worst[phase]) : std::printf(" %7s", "-");
    }
    std::printf("\n");
  }
}

int main() {
  std::printf("%-22s %7s %7s %7s %7s\n", "worst ms", "build", "seal", "probe", "drain");
  Workload large(16'000'000, 16'000'000, 4'000'000);
  auto options = join_options("full");
  measure("in memory", large, options.get());
  keyweld::check(kw_options_set_text(options.get(), "memory_limit", "64MiB"));
  measure("spilling", large, options.get());
  options = join_options("inner");
  keyweld::check(kw_options_set_text(options.get(), "condition", "l_v + r_v < 0"));
  measure("one hot key", Workload(1, 8'000'000, 1'000'000), options.get(), 400);
}
