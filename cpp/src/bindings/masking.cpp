#include "ngramops/masking.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include "bindings/history.h"
#include "ngramops/drafts.h"

namespace ngramops::python {
namespace {

/// The Python class has already made these from whatever it was given.
template <class T>
using HostArray = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class T>
std::vector<T> to_vector(const HostArray<T>& array) {
  return {array.data(), array.data() + array.size()};
}

template <class T>
nb::object to_bytes(const std::vector<T>& values) {
  return nb::bytes(values.data(), values.size() * sizeof(T));
}

TokenTrie build_trie(HostArray<int32_t> tokens, HostArray<int64_t> offsets,
                     std::optional<HostArray<float>> values,
                     std::optional<HostArray<int32_t>> groups) {
  const nb::gil_scoped_release released;
  TokenTrie::Phrases phrases{to_vector(tokens), to_vector(offsets)};
  if (values) phrases.values = to_vector(*values);
  if (groups) phrases.groups = to_vector(*groups);
  return TokenTrie(phrases);
}

nb::tuple trie_arguments(const TokenTrie& trie) {
  const TokenTrie::Phrases phrases = trie.phrases();
  return nb::make_tuple(to_bytes(phrases.tokens), to_bytes(phrases.offsets),
                        phrases.values ? to_bytes(*phrases.values) : nb::none(),
                        phrases.groups ? to_bytes(*phrases.groups) : nb::none());
}

/// What every op with a trie has after its logits. Members are read in their order.
struct PhraseCall {
  explicit PhraseCall(Call& call)
      : history(read_history(call)),
        trie(call.prepared<TokenTrie>("trie", "a TokenTrie")),
        groups(call.read<PerRow<int64_t>>("groups")) {}

  History history;
  TokenTrie trie;
  PerRow<int64_t> groups;
};

/// `read_options` returns a tuple of the op's own arguments.
template <class Op, class ReadOptions>
void edit_by_phrases(Call& call, const Op& op, const ReadOptions& read_options) {
  const auto logits = call.read<ConstTensorView>("logits");
  const PhraseCall with(call);
  std::apply(
      [&](const auto&... options) {
        call.run(op, logits, with.trie, with.history, with.groups, options...,
                 call.read<TensorView>("out"));
      },
      read_options());
}

}  // namespace

void bind_masking(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<TokenTrie>(module, "TokenTrie")
      .def_static("build", build_trie, "tokens"_a, "offsets"_a, "values"_a.none(),
                  "groups"_a.none())
      .def_prop_ro("num_phrases", &TokenTrie::num_phrases)
      .def_prop_ro("num_nodes", &TokenTrie::num_nodes)
      .def_prop_ro("nbytes", &TokenTrie::nbytes)
      .def("arguments", trie_arguments)
      .def(
          "prepare", [](const TokenTrie& trie, int device) { trie.prepare(Device::cuda(device)); },
          nb::call_guard<nb::gil_scoped_release>());

  define(module, "mask_continuations", [](Call& call) {
    edit_by_phrases(call, mask_continuations, [&] {
      return std::tuple(MaskOptions{call.read<bool>("reverse"), call.read<float>("fill")});
    });
  });
  define(module, "ban_phrases",
         [](Call& call) { edit_by_phrases(call, ban_phrases, [] { return std::tuple(); }); });
  define(module, "bias_phrases",
         [](Call& call) { edit_by_phrases(call, bias_phrases, [] { return std::tuple(); }); });
  define(module, "allow_phrases", [](Call& call) {
    edit_by_phrases(call, allow_phrases,
                    [&] { return std::tuple(call.read<int64_t>("end_token")); });
  });
  define(module, "ban_repeats", [](Call& call) {
    const auto logits = call.read<ConstTensorView>("logits");
    const History history = read_history(call);
    RepeatOptions options;
    call.read("n", options.n);
    call.read("window", options.window);
    call.read("exempt", options.exempt);
    call.run(ban_repeats, logits, history, options, call.read<TensorView>("out"));
  });
  define(module, "apply_penalties", [](Call& call) {
    const auto logits = call.read<ConstTensorView>("logits");
    const History history = read_history(call);
    Penalties penalties;
    call.read("repetition", penalties.repetition);
    call.read("presence", penalties.presence);
    call.read("frequency", penalties.frequency);
    call.read("output_starts", penalties.output_starts);
    call.run(apply_penalties, logits, history, penalties, call.read<TensorView>("out"));
  });
  define(module, "penalize_repeats", [](Call& call) {
    const auto logits = call.read<ConstTensorView>("logits");
    const History history = read_history(call);
    RepeatPenalty penalty;
    call.read("multiplier", penalty.multiplier);
    call.read("base", penalty.base);
    call.read("allowed_length", penalty.allowed_length);
    call.read("window", penalty.window);
    call.read("breakers", penalty.breakers);
    call.run(penalize_repeats, logits, history, penalty, call.read<TensorView>("out"));
  });
  define(module, "apply_bitmask", [](Call& call) {
    const auto logits = call.read<ConstTensorView>("logits");
    const auto bitmask = call.read<ConstTensorView>("bitmask");
    const auto rows = call.read<std::optional<ConstTensorView>>("rows");
    call.run(apply_bitmask, logits, bitmask, rows, call.read<TensorView>("out"));
  });
  define(module, "find_phrases", [](Call& call) {
    const PhraseCall with(call);
    const auto since = call.read<PerRow<int64_t>>("since");
    const auto ends = call.read<TensorView>("out.ends");
    call.run(find_phrases, with.trie, with.history, with.groups, since, ends,
             call.read<TensorView>("out.phrases"));
  });
  define(module, "propose_tree", [](Call& call) {
    const History history = read_history(call);
    TreeOptions options;
    call.read("count", options.count);
    call.read("max_n", options.max_n);
    call.read("min_n", options.min_n);
    call.read("end_token", options.end_token);
    call.read("fill", options.fill);
    const Tree out{call.read<TensorView>("out.drafts"), call.read<TensorView>("out.parents")};
    call.run(propose_tree, history, options, out);
  });
  define(module, "propose_draft", [](Call& call) {
    const History history = read_history(call);
    DraftOptions options;
    call.read("count", options.count);
    call.read("max_n", options.max_n);
    call.read("min_n", options.min_n);
    call.read("latest", options.latest);
    call.read("end_token", options.end_token);
    call.run(propose_draft, history, options, call.read<TensorView>("out"));
  });
}

}  // namespace ngramops::python
