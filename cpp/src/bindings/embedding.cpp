#include "ngramops/embedding.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings/call.h"
#include "embedding/sglang.h"

namespace ngramops::python {
namespace {

namespace sglang = detail::sglang;

template <class T = int64_t>
std::vector<T> list_of(Call& call, const char* name, nb::handle items) {
  if (!nb::isinstance<nb::list>(items)) call.fail_type(name, "a sequence of integers", items);
  std::vector<T> values;
  for (const nb::handle item : items) {
    values.push_back(call.convert<T>(name, item));
    if (std::is_unsigned_v<T> && item < nb::int_(0)) {
      call.fail(name, " must not be negative, got ", nb::str(item).c_str());
    }
  }
  return values;
}

std::vector<int64_t> read_list(Call& call, const char* name) {
  return list_of(call, name, call.take());
}

std::optional<std::vector<int64_t>> read_optional_list(Call& call, const char* name) {
  const nb::handle items = call.take();
  return items.is_none() ? std::nullopt : std::optional(list_of(call, name, items));
}

NgramHash general_hash(nb::tuple arguments) {
  Call call("NgramHash", arguments);
  NgramHash::Parameters given{.orders = read_list(call, "orders")};
  const nb::handle columns = call.take();
  if (!nb::isinstance<nb::list>(columns)) call.fail_type("multipliers", "a sequence", columns);
  for (const nb::handle column : columns) {
    given.multipliers.push_back(list_of<uint64_t>(call, "multipliers", column));
  }
  given.moduli = read_list(call, "moduli");
  if (call.is_second("combine", "add", "xor")) given.combine = NgramHash::Combine::kXor;
  given.offsets = read_optional_list(call, "offsets");
  given.token_map = read_optional_list(call, "token_map");
  call.read("pad", given.pad);
  given.eos_tokens = read_list(call, "eos_tokens");
  given.ignore_tokens = read_list(call, "ignore_tokens");
  return NgramHash(std::move(given));
}

/// The four sizes with which every preset begins.
std::array<int64_t, 4> read_sizes(Call& call, const char* last) {
  return {call.read<int64_t>("vocab_size"), call.read<int64_t>("base_rows"),
          call.read<int64_t>("n"), call.read<int64_t>(last)};
}

void bind_hash(nb::module_& module) {
  nb::class_<NgramHash>(module, "NgramHash")
      .def_static("general", general_hash)
      .def_static("longcat",
                  [](nb::tuple arguments) {
                    Call call("NgramHash.longcat", arguments);
                    const auto [vocab, rows, n, k] = read_sizes(call, "k");
                    const auto eos = call.read<int64_t>("eos_token");
                    return NgramHash::longcat(vocab, rows, n, k, eos,
                                              read_list(call, "ignore_tokens"));
                  })
      .def_static(
          "qwen",
          [](nb::tuple arguments) {
            Call call("NgramHash.qwen", arguments);
            const auto [vocab, rows, n, heads] = read_sizes(call, "heads");
            const auto eos = call.read<int64_t>("eos_token"), layer = call.read<int64_t>("layer");
            return NgramHash::qwen(vocab, rows, n, heads, eos, layer, call.read<int64_t>("seed"));
          })
      .def_static("engram",
                  [](nb::tuple arguments) {
                    Call call("NgramHash.engram", arguments);
                    const auto [vocab, rows, n, heads] = read_sizes(call, "heads");
                    return NgramHash::engram(
                        vocab, rows, n, heads,
                        {read_list(call, "layer_ids"), call.read<int64_t>("layer"),
                         call.read<int64_t>("pad_token"), read_optional_list(call, "token_map"),
                         read_list(call, "ignore_tokens"), call.read<int64_t>("seed")});
                  })
      .def_prop_ro("columns", &NgramHash::columns)
      .def_prop_ro("num_rows", &NgramHash::num_rows)
      .def_prop_ro("moduli", [](const NgramHash& hash) { return hash.parameters().moduli; })
      .def_prop_ro("multipliers",
                   [](const NgramHash& hash) { return hash.parameters().multipliers; })
      .def_prop_ro("offsets", [](const NgramHash& hash) { return hash.parameters().offsets; })
      .def("arguments",
           [](const NgramHash& hash) {
             using namespace nb::literals;
             const NgramHash::Parameters& given = hash.parameters();
             return nb::module_::import_("builtins")
                 .attr("dict")(
                     "orders"_a = given.orders, "multipliers"_a = given.multipliers,
                     "moduli"_a = given.moduli,
                     "combine"_a = given.combine == NgramHash::Combine::kXor ? "xor" : "add",
                     "offsets"_a = given.offsets, "token_map"_a = given.token_map,
                     "pad"_a = given.pad, "eos_tokens"_a = given.eos_tokens,
                     "ignore_tokens"_a = given.ignore_tokens);
           })
      .def(
          "prepare", [](const NgramHash& hash, int device) { hash.prepare(Device::cuda(device)); },
          nb::call_guard<nb::gil_scoped_release>());
}

Requests read_requests(Call& call, bool store) {
  Requests requests{call.read<ConstTensorView>("tokens")};
  call.read("counts", requests.counts);
  const nb::handle table = call.take();
  if (!table.is_none()) requests.table = call.view_of("table", table, store);
  call.read("rows", requests.rows);
  call.read("positions", requests.positions);
  return requests;
}

EmbeddingTable read_table(Call& call) {
  EmbeddingTable table{call.read<ConstTensorView>("weight")};
  call.read("scales", table.scales);
  call.read("first_row", table.first_row);
  return table;
}

void read_sglang_past(Call& call, Requests& requests, bool store) {
  requests.table = call.view_of("ne_token_table", call.take(), store);
  requests.rows = call.read<ConstTensorView>("row_indices");
  requests.positions = call.read<ConstTensorView>("column_starts");
}

template <bool Ragged>
void sglang_ids(Call& call) {
  sglang::Hash hash{call.read<int64_t>("ne_n"),
                    call.read<int64_t>("ne_k"),
                    call.read<ConstTensorView>("ne_weights"),
                    call.read<ConstTensorView>("ne_mods"),
                    call.read<ConstTensorView>("exclusive_ne_embedder_size_sums"),
                    0};
  Requests requests;
  if (Ragged) {
    call.read("tokens", requests.tokens);
    requests.counts = call.read<ConstTensorView>("exclusive_req_len_sums");
  }
  read_sglang_past(call, requests, false);
  const auto out = call.read<TensorView>("n_gram_ids");
  call.read("eos_token_id", hash.eos_token);
  call.run(sglang::compute_n_gram_ids, call.op(), hash, requests, out);
}

template <bool Ragged>
void sglang_update(Call& call) {
  Requests requests{call.read<ConstTensorView>("tokens")};
  read_sglang_past(call, requests, true);
  std::optional<ConstTensorView> ignored;
  if (Ragged) {
    requests.counts = call.read<ConstTensorView>("req_lens");
    call.read("ignore_tokens", ignored);
  }
  call.run(sglang::update_token_table, call.op(), requests, ignored);
}

}  // namespace

void bind_embedding(nb::module_& module) {
  bind_hash(module);
  define(module, "ngram_ids", [](Call& call) {
    const auto hash = call.prepared<NgramHash>("hash", "an NgramHash");
    const auto store = call.read<bool>("store");
    const Requests requests = read_requests(call, store);
    call.run(ngram_ids, hash, requests, store, call.read<TensorView>("out"));
  });
  define(module, "ngram_embedding", [](Call& call) {
    const auto hash = call.prepared<NgramHash>("hash", "an NgramHash");
    const auto store = call.read<bool>("store");
    const Requests requests = read_requests(call, store);
    const EmbeddingTable table = read_table(call);
    call.run(ngram_embedding, hash, table, requests, store,
             call.output_of_type(call.optional_dtype("dtype")));
  });
  define(module, "update_token_table",
         [](Call& call) { call.run(update_token_table, read_requests(call, true)); });
  define(module, "embedding", [](Call& call) {
    const auto ids = call.read<ConstTensorView>("ids");
    const EmbeddingTable table = read_table(call);
    call.run(embedding, table, ids, call.output_of_type(call.optional_dtype("dtype")));
  });
  define(module, "sglang_ids", sglang_ids<true>, "compute_n_gram_ids");
  define(module, "sglang_ids_decode", sglang_ids<false>, "compute_n_gram_ids_decode");
  define(module, "sglang_update", sglang_update<true>, "update_token_table");
  define(module, "sglang_update_decode", sglang_update<false>, "update_token_table_decode");
}

}  // namespace ngramops::python
