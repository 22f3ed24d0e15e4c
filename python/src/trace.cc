// Ranges, traces and profiles, for rondel/_trace.py.
#include "rondel/trace.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>

#include <optional>

#include "bindings.h"
#include "rondel/internal/peaks.h"
#include "rondel/profile.h"

namespace rondel::python {

void bind_trace(nb::module_& module) {
  using OpenRange = std::optional<TraceRange>;
  struct BoundRange {
    OpenRange range;
  };
  nb::class_<BoundRange>(module, "OpenRange")
      .def("__init__",
           [](BoundRange* self, const nb::bytes& name, int color) {
             new (self)
                 BoundRange{OpenRange(std::in_place, std::string_view(name.c_str(), name.size()), color)};
           })
      .def("is_open", [](const BoundRange& self) { return self.range && self.range->is_open(); })
      .def("close", [](BoundRange& self) { self.range.reset(); });

  nb::class_<Trace>(module, "Trace")
      .def("__init__", [](Trace* self, const std::filesystem::path& path,
                          int64_t nbytes) { new (self) Trace(path, {nbytes}); })
      .def("finish", [](Trace& self) {
        const TraceCounts counts = self.finish();
        return std::pair(counts.ranges, counts.dropped);
      });

  module.def("has_nvtx", has_nvtx, "Whether the NVTX headers were found for this build.");
  module.def("profile", [](const std::function<void()>& work) {
    nb::list rows;
    for (const ProfileRow& row : profile(work))
      rows.append(
          nb::make_tuple(text_of(row.layer), text_of(row.op), row.calls, row.seconds, row.flops, row.nbytes));
    return rows;
  });
  module.def("peak_flops", [](int threads) { return peak_flops({threads}); });
  module.def("peak_bytes_per_second",
             [](int64_t size, int threads) { return peak_bytes_per_second(size, {threads}); });
}

}  // namespace rondel::python
