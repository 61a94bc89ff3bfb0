#include "ngramops/text.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings/history.h"

namespace ngramops::python {
namespace {

/// Of a tuple of bytes objects.
std::vector<std::string_view> views_of(const nb::tuple& items) {
  std::vector<std::string_view> views;
  for (const nb::handle item : items) {
    const auto bytes = nb::cast<nb::bytes>(item);
    views.emplace_back(bytes.c_str(), bytes.size());
  }
  return views;
}

Vocabulary build_vocabulary(const nb::tuple& pieces) {
  const auto views = views_of(pieces);
  const nb::gil_scoped_release released;
  return Vocabulary(views);
}

StringSet build_string_set(const Vocabulary& vocabulary, const nb::tuple& strings,
                           const std::optional<std::vector<int32_t>>& groups) {
  const auto views = views_of(strings);
  const nb::gil_scoped_release released;
  return StringSet(vocabulary, views, groups);
}

}  // namespace

void bind_text(nb::module_& module) {
  using namespace nb::literals;
  const auto prepare = []<class Prepared>(nb::class_<Prepared>& type) {
    type.def(
        "prepare", [](const Prepared& object, int device) { object.prepare(Device::cuda(device)); },
        nb::call_guard<nb::gil_scoped_release>());
  };
  prepare(nb::class_<Vocabulary>(module, "Vocabulary").def_static("build", build_vocabulary));
  prepare(nb::class_<StringSet>(module, "StringSet")
              .def_static("build", build_string_set, "vocabulary"_a, "strings"_a, "groups"_a.none())
              .def_prop_ro("nbytes", &StringSet::nbytes));

  define(module, "ban_strings", [](Call& call) {
    const auto logits = call.read<ConstTensorView>("logits");
    const History history = read_history(call);
    const auto strings = call.prepared<StringSet>("strings", "a StringSet");
    const auto groups = call.read<PerRow<int64_t>>("groups");
    call.run(ban_strings, logits, strings, history, groups, call.read<TensorView>("out"));
  });
  define(module, "find_strings", [](Call& call) {
    const History history = read_history(call);
    const auto strings = call.prepared<StringSet>("strings", "a StringSet");
    const auto groups = call.read<PerRow<int64_t>>("groups");
    const auto since = call.read<PerRow<int64_t>>("since");
    const StringMatches out{call.read<TensorView>("out.ends"), call.read<TensorView>("out.strings"),
                            call.read<TensorView>("out.excess")};
    call.run(find_strings, strings, history, groups, since, out);
  });
}

}  // namespace ngramops::python
