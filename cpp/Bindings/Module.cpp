#include "Tools/Api.h"
#include "mlir/Bindings/Python/NanobindAdaptors.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace mlir::spirv_ext;
using namespace nb::literals;

static int optMain(const std::vector<nb::bytes> &arguments,
                   const std::string &version) {
  std::vector<std::string> strings;
  for (const nb::bytes &argument : arguments)
    strings.emplace_back(argument.c_str(), argument.size());
  return api::optMain(strings, version);
}

NB_MODULE(_native, m) {
  m.def("register_passes", &api::registerPasses);
  m.def("register_dialect", &api::registerDialect, "registry"_a);
  m.def("opt_main", &optMain);
}
