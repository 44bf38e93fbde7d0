// C++17 wrappers for keyweld.h: handles that free themselves, and errors as exceptions.
// Call the C functions with `handle.get()`.
#ifndef KEYWELD_HPP
#define KEYWELD_HPP

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "keyweld.h"

namespace keyweld {

class Error : public std::runtime_error {
 public:
  Error(kw_status status, const char *message) : std::runtime_error(message), status_(status) {}
  kw_status status() const noexcept { return status_; }

 private:
  kw_status status_;
};

// Throws unless `status` is KW_OK.
inline void check(kw_status status) {
  if (status != KW_OK) throw Error(status, kw_last_error());
}

struct Free {
  void operator()(kw_options *handle) const noexcept { kw_options_free(handle); }
  void operator()(kw_table *handle) const noexcept { kw_table_free(handle); }
  void operator()(kw_cache *handle) const noexcept { kw_cache_free(handle); }
  void operator()(kw_control *handle) const noexcept { kw_control_free(handle); }
  void operator()(kw_build *handle) const noexcept { kw_build_free(handle); }
  void operator()(kw_filter *handle) const noexcept { kw_filter_free(handle); }
  void operator()(kw_probe *handle) const noexcept { kw_probe_free(handle); }
  void operator()(kw_lane *handle) const noexcept { kw_lane_free(handle); }
  void operator()(kw_waker *handle) const noexcept { kw_waker_free(handle); }
  void operator()(char *text) const noexcept { kw_text_free(text); }
};

template <class T>
using Handle = std::unique_ptr<T, Free>;

using Options = Handle<kw_options>;
using Table = Handle<kw_table>;
using Cache = Handle<kw_cache>;
using Control = Handle<kw_control>;
using Build = Handle<kw_build>;
using Filter = Handle<kw_filter>;
using Probe = Handle<kw_probe>;
using Lane = Handle<kw_lane>;
using Waker = Handle<kw_waker>;
using Text = Handle<char>;

// Calls a function whose last parameter receives a handle: `make<Lane>(kw_lane_new, probe.get())`.
template <class Result, class Function, class... Arguments>
Result make(Function function, Arguments... arguments) {
  // GCC 12 takes text that was read from a plain local pointer for a pointer to that local.
  struct {
    typename Result::pointer handle = nullptr;
  } out;
  check(function(arguments..., &out.handle));
  return Result(out.handle);
}

// An Arrow struct that is released with this object, unless a call has taken it.
template <class T>
class Owned {
 public:
  Owned() = default;
  Owned(Owned &&other) noexcept : value_(std::exchange(other.value_, T{})) {}
  Owned &operator=(Owned other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Owned() { reset(); }

  void reset() noexcept {
    if (value_.release) value_.release(&value_);
  }
  // Releases what it holds, and gives the place for a call's output.
  T *out() noexcept {
    reset();
    return &value_;
  }
  T *get() noexcept { return &value_; }
  const T *get() const noexcept { return &value_; }
  const T *operator->() const noexcept { return &value_; }
  explicit operator bool() const noexcept { return value_.release != nullptr; }

 private:
  T value_{};
};

using Schema = Owned<ArrowSchema>;
using Array = Owned<ArrowArray>;
using Stream = Owned<ArrowArrayStream>;

// The next batch of a stream, or an empty Array at its end. A failure is thrown as std::runtime_error.
inline Array next(Stream &stream) {
  ArrowArray batch{};
  if (int code = stream->get_next(stream.get(), &batch)) {
    const char *message = stream->get_last_error(stream.get());
    throw std::runtime_error(message ? message : "a stream failed with errno " + std::to_string(code));
  }
  Array owned;
  *owned.out() = batch;
  return owned;
}

}  // namespace keyweld

#endif  // KEYWELD_HPP
