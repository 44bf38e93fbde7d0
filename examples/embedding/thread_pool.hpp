// The host's own threads. A task that is blocked gives its thread back, until Keyweld wakes it.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <keyweld.hpp>
#include <mutex>
#include <thread>
#include <vector>

class ThreadPool {
 public:
  // One bounded step of the task with this number.
  using Step = std::function<kw_step(size_t task, const kw_waker *)>;

  explicit ThreadPool(size_t threads) {
    while (threads_.size() < threads) threads_.emplace_back([this] { serve(); });
  }

  ~ThreadPool() {
    change([&] { stopping_ = true; });
    for (auto &thread : threads_) thread.join();
  }

  size_t size() const { return threads_.size(); }

  // Steps `count` tasks until all have finished. The first exception cancels `join`, and is rethrown.
  void run(size_t count, const kw_control *join, const Step &step) {
    Group group{step, join, count, nullptr};
    std::vector<std::shared_ptr<Task>> tasks;
    for (size_t number = 0; number < count; number++) {
      auto task = tasks.emplace_back(std::make_shared<Task>(Task{this, &group, number, nullptr, State::kQueued}));
      task->waker = keyweld::make<keyweld::Waker>(kw_waker_new, wake, new std::weak_ptr<Task>(task), forget);
    }
    change([&] { queue_.insert(queue_.end(), tasks.begin(), tasks.end()); });
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return group.unfinished == 0; });
    if (group.error) std::rethrow_exception(group.error);
  }

 private:
  struct Group {
    const Step &step;
    const kw_control *join;
    size_t unfinished;
    std::exception_ptr error;
  };

  // A wake can come before the step that says KW_BLOCKED has returned; kWoken remembers it.
  enum class State { kQueued, kRunning, kWoken, kBlocked, kFinished };

  struct Task {
    ThreadPool *pool;
    Group *group;
    size_t number;
    keyweld::Waker waker;
    State state;
  };

  static void wake(void *context) {
    if (auto task = static_cast<std::weak_ptr<Task> *>(context)->lock()) {
      task->pool->change([&] {
        if (task->state == State::kRunning) task->state = State::kWoken;
        if (task->state == State::kBlocked) task->pool->enqueue(task);
      });
    }
  }

  static void forget(void *context) { delete static_cast<std::weak_ptr<Task> *>(context); }

  void change(const std::function<void()> &update) {
    std::lock_guard lock(mutex_);
    update();
    changed_.notify_all();
  }

  void enqueue(const std::shared_ptr<Task> &task) {
    task->state = State::kQueued;
    queue_.push_back(task);
  }

  std::shared_ptr<Task> dequeue() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (queue_.empty()) return nullptr;
    auto task = queue_.front();
    queue_.pop_front();
    task->state = State::kRunning;
    return task;
  }

  void serve() {
    while (auto task = dequeue()) {
      Group &group = *task->group;
      kw_step last = KW_WORKING;
      std::exception_ptr error;
      try {
        while (last != KW_BLOCKED && last != KW_FINISHED) last = group.step(task->number, task->waker.get());
      } catch (...) {
        error = std::current_exception();
        change([&] { group.error = group.error ? group.error : error; });
        kw_control_cancel(group.join);
      }
      change([&] {
        if (error || last == KW_FINISHED) {
          task->state = State::kFinished;
          group.unfinished--;
        } else if (task->state == State::kWoken) {
          enqueue(task);
        } else {
          task->state = State::kBlocked;
        }
      });
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Task>> queue_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};
