// A join operator on the host's threads. Keyweld starts none.
#pragma once

#include "scan.hpp"
#include "thread_pool.hpp"

class HostJoin {
 public:
  // Gets each output batch, on any of the pool's threads.
  using Sink = std::function<void(const ArrowArray &)>;

  HostJoin(Scan &left, Scan &right, const kw_options *options) : left_(left), right_(right) {
    build_ = keyweld::make<keyweld::Build>(kw_build_new, left.schema(), right.schema(), options);
    control_ = keyweld::make<keyweld::Control>(kw_build_control, build_.get());
  }

  const kw_control *control() const { return control_.get(); }

  void run(ThreadPool &pool, bool push_down, const Sink &sink) {
    keyweld::Table table = build(pool);
    if (push_down) left_.push_down(keyweld::make<keyweld::Filter>(kw_filter_new, table.get(), nullptr));
    probe(pool, table, sink);
  }

 private:
  keyweld::Table build(ThreadPool &pool) {
    pool.run(pool.size(), control(), [&](size_t, const kw_waker *) {
      keyweld::Array batch = right_.next();
      if (!batch) return KW_FINISHED;
      keyweld::check(kw_build_push(build_.get(), batch.get(), KW_NEXT_ROW));
      return KW_WORKING;
    });
    keyweld::check(kw_build_seal(build_.get()));
    pool.run(pool.size(), control(), [&](size_t, const kw_waker *waker) {
      kw_step step;
      keyweld::check(kw_build_work(build_.get(), waker, &step));
      return step;
    });
    return keyweld::make<keyweld::Table>(kw_build_table, build_.get());
  }

  // One lane for each thread, and helpers that share what is left when the last lane ends.
  void probe(ThreadPool &pool, const keyweld::Table &table, const Sink &sink) {
    auto probe = keyweld::make<keyweld::Probe>(kw_probe_new, table.get(), pool.size(), true);
    std::vector<keyweld::Lane> lanes;
    for (size_t i = 0; i < 2 * pool.size() - 1; i++) {
      auto open = i < pool.size() ? kw_lane_new : kw_lane_new_helper;
      lanes.push_back(keyweld::make<keyweld::Lane>(open, probe.get()));
    }
    pool.run(lanes.size(), control(), [&](size_t task, const kw_waker *waker) {
      keyweld::Array output;
      kw_step step;
      keyweld::check(kw_lane_pull(lanes[task].get(), waker, output.out(), &step));
      if (step == KW_HAS_OUTPUT) sink(*output.get());
      if (step == KW_NEEDS_INPUT) keyweld::check(feed(lanes[task].get()));
      return step;
    });
  }

  kw_status feed(kw_lane *lane) {
    keyweld::Array batch = left_.next();
    if (!batch) return kw_lane_finish(lane);
    if (left_.recycles_buffers()) return kw_lane_push_borrowed(lane, batch.get(), KW_NEXT_ROW);
    return kw_lane_push(lane, batch.get(), KW_NEXT_ROW);
  }

  Scan &left_, &right_;
  keyweld::Build build_;
  keyweld::Control control_;
};
