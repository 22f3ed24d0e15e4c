// A Spool as a file for libsndfile, which can then seek even if the bytes come from a pipe or go to one.
#pragma once

#include <sndfile.h>

#include <algorithm>
#include <memory>
#include <string>

#include "support/spool.h"

namespace rondel::cli {

// The state behind libsndfile's virtual I/O.
struct SoundFile {
  using Handle = std::unique_ptr<SNDFILE, decltype(&sf_close)>;

  Spool bytes = {};
  sf_count_t claimed_size = 0;  // if larger, the size that the library is told
  sf_count_t position = 0;
  sf_count_t furthest = 0;  // the furthest byte that the library has read to, or reached by a relative seek
  std::exception_ptr error = {};  // of a read or a write, which cannot pass through the library

  template <class Action>
  sf_count_t attempt(const Action& action) {
    try {
      const sf_count_t count = action();
      position += count;
      return count;
    } catch (...) {
      error = std::current_exception();
      return 0;
    }
  }
  void throw_any_error() const {
    if (error) std::rethrow_exception(error);
  }

  static SoundFile& of(void* self) { return *static_cast<SoundFile*>(self); }
  sf_count_t size() const { return std::max<sf_count_t>(bytes.size(), claimed_size); }

  // Opens the file with libsndfile; null on failure. This object must outlive the handle.
  Handle open(int mode, SF_INFO& info) {
    static SF_VIRTUAL_IO calls{
        [](void* self) { return of(self).size(); },
        [](sf_count_t offset, int from, void* self) {
          SoundFile& file = of(self);
          sf_count_t start = file.size();
          if (from == SEEK_SET) start = 0;
          if (from == SEEK_CUR) start = file.position;
          file.position = start + std::clamp<sf_count_t>(offset, -start, SF_COUNT_MAX - start);
          if (from == SEEK_CUR) file.furthest = std::max(file.furthest, file.position);
          return file.position;
        },
        [](void* to, sf_count_t count, void* self) -> sf_count_t {
          SoundFile& file = of(self);
          if (file.position >= file.bytes.size()) {
            file.position = std::max(file.position, file.size());
            return 0;
          }
          count = file.attempt([&] { return file.bytes.read(file.position, to, count); });
          file.furthest = std::max(file.furthest, file.position);
          return count;
        },
        [](const void* from, sf_count_t count, void* self) {
          SoundFile& file = of(self);
          return file.attempt([&] { return file.bytes.write(file.position, from, count), count; });
        },
        [](void* self) { return of(self).position; }};
    return {sf_open_virtual(&calls, mode, &info, this), sf_close};
  }
};

}  // namespace rondel::cli
