#include "Tools/Api.h"
#include "mlir/Bindings/Python/NanobindAdaptors.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace mlir::spirv_ext;
using namespace nb::literals;

static std::string toString(const nb::bytes &bytes) {
  return {bytes.c_str(), bytes.size()};
}

/// Runs `work` without the GIL; gives the fields of its outcome.
template <typename Work>
static nb::tuple run(const nb::bytes &contents, const nb::bytes &name,
                     Work work) {
  api::Source source{{contents.c_str(), contents.size()}, toString(name)};
  api::Outcome outcome;
  {
    nb::gil_scoped_release released;
    outcome = work(source);
  }
  auto bytes = [](const std::string &text) {
    return nb::bytes(text.data(), text.size());
  };
  nb::dict weights;
  for (auto &[key, blob] : outcome.weights)
    weights[nb::str(key.data(), key.size())] = bytes(std::exchange(blob, {}));
  return nb::make_tuple(outcome.succeeded, bytes(outcome.output),
                        bytes(outcome.diagnostics), bytes(outcome.report),
                        weights);
}

template <auto Main>
static int command(const std::vector<nb::bytes> &arguments,
                   const std::string &version) {
  std::vector<std::string> strings;
  for (const nb::bytes &argument : arguments)
    strings.push_back(toString(argument));
  return Main(strings, version);
}

NB_MODULE(_native, m) {
  m.def("register_passes", &api::registerPasses);
  m.def("register_dialect", &api::registerDialect, "registry"_a);
  m.def(
      "compile",
      [](const nb::bytes &contents, const nb::bytes &name,
         decltype(api::CompileOptions::pipeline) pipeline, bool printStages,
         bool printTiming, bool verifyStages) {
        api::CompileOptions options{pipeline, printStages, printTiming,
                                    verifyStages};
        return run(contents, name, [&](const api::Source &source) {
          return api::compile(source, options);
        });
      },
      "contents"_a, "name"_a, "options"_a, nb::kw_only(), "print_stages"_a,
      "print_timing"_a, "verify_stages"_a);
  m.def("serialize", [](const nb::bytes &contents, const nb::bytes &name) {
    return run(contents, name, api::serialize);
  });
  m.def("deserialize", [](const nb::bytes &contents, const nb::bytes &name) {
    return run(contents, name, api::deserialize);
  });
  m.def("opt_main", &command<api::optMain>);
  m.def("translate_main", &command<api::translateMain>);
}
