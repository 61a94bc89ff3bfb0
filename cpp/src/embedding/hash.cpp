#include <algorithm>
#include <string>

#include "core/arena.h"
#include "embedding/hash_tables.h"

namespace ngramops {
namespace detail {
namespace {

constexpr const char* kHash = "NgramHash";
constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();

template <class T>
void require_each(const std::string& name, const std::vector<T>& values, T low, T high) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] >= low && values[i] <= high) continue;
    fail(kHash, name, "[", i, "] must be between ", low, " and ", high, ", got ", values[i]);
  }
}

void require_one_a_column(const char* name, size_t size, size_t columns) {
  if (size != columns) {
    fail(kHash, name, " must have one entry for each of the ", columns, " orders, got ", size);
  }
}

void check_parameters(const NgramHash::Parameters& given) {
  const size_t columns = given.orders.size();
  if (columns < 1 || columns > kMaxColumns) {
    fail(kHash, "orders must name 1 to ", kMaxColumns, " columns, got ", columns);
  }
  require_one_a_column("multipliers", given.multipliers.size(), columns);
  require_one_a_column("moduli", given.moduli.size(), columns);
  require_each<int64_t>("orders", given.orders, 1, kMaxOrder);
  require_each<int64_t>("moduli", given.moduli, 1, kLargest);
  for (size_t c = 0; c < columns; ++c) {
    const std::string name = "multipliers[" + std::to_string(c) + "]";
    if (std::ssize(given.multipliers[c]) < given.orders[c]) {
      fail(kHash, name, " must have at least orders[", c, "]=", given.orders[c], " entries, got ",
           given.multipliers[c].size());
    }
    if (given.combine == NgramHash::Combine::kAdd) {
      require_each<uint64_t>(name, given.multipliers[c], 0, kLargest);
    }
  }
  if (given.offsets) {
    require_one_a_column("offsets", given.offsets->size(), columns);
    require_each<int64_t>("offsets", *given.offsets, 0, kLargest);
  }
  if (given.token_map) {
    if (given.token_map->empty()) fail(kHash, "token_map must not be empty");
    require_each<int64_t>("token_map", *given.token_map, 0, kLargest);
  }
  if (given.pad < 0 || given.pad > kLargest) {
    fail(kHash, "pad must be between 0 and ", kLargest, ", got ", given.pad);
  }
  require_each<int64_t>("eos_tokens", given.eos_tokens, 0, kLargest);
  require_each<int64_t>("ignore_tokens", given.ignore_tokens, 0, kLargest);
}

/// A token in both lists sorts first as an ignored one, which is the entry that a search finds.
std::vector<uint32_t> sorted_stops(const NgramHash::Parameters& given) {
  std::vector<uint32_t> stops;
  for (const int64_t token : given.ignore_tokens) stops.push_back(2 * token);
  for (const int64_t token : given.eos_tokens) stops.push_back(2 * token + 1);
  std::ranges::sort(stops);
  return stops;
}

}  // namespace

HashTables::HashTables(NgramHash::Parameters given) : parameters(std::move(given)) {
  check_parameters(parameters);
  const int columns = static_cast<int>(parameters.orders.size());
  if (!parameters.offsets) {
    parameters.offsets.emplace(columns);
    for (int c = 1; c < columns; ++c) {
      (*parameters.offsets)[c] = (*parameters.offsets)[c - 1] + parameters.moduli[c - 1];
    }
  }
  for (int c = 0; c < columns; ++c) {
    num_rows = std::max(num_rows, (*parameters.offsets)[c] + parameters.moduli[c]);
  }
  if (num_rows > kLargest) fail(kHash, "num_rows must be below 2^31, got ", num_rows);

  const std::vector<uint32_t> stops = sorted_stops(parameters);
  sizes = {.map_size = parameters.token_map ? std::ssize(*parameters.token_map) : 0,
           .stop_count = static_cast<int32_t>(stops.size()),
           .column_count = columns,
           .order = static_cast<int32_t>(std::ranges::max(parameters.orders)),
           .pad = static_cast<int32_t>(parameters.pad),
           .use_xor = parameters.combine == NgramHash::Combine::kXor};
  HashView host;
  copies.host().resize(lay_out(nullptr, host));
  lay_out(copies.host().data(), host);

  for (int c = 0; c < columns; ++c) {
    auto* factors = const_cast<FactorGroup*>(host.factors) + c * host.groups();
    for (int j = 0; j < parameters.orders[c]; ++j)
      factors[j / kGroup].at[j % kGroup] = parameters.multipliers[c][j];
    const_cast<HashColumn&>(host.columns[c]) =
        HashColumn::of(parameters.moduli[c], (*parameters.offsets)[c]);
  }
  std::ranges::copy(stops, const_cast<uint32_t*>(host.stops));
  if (parameters.token_map) {
    std::ranges::copy(*parameters.token_map, const_cast<int32_t*>(host.token_map));
  }
}

int64_t HashTables::lay_out(const std::byte* base, HashView& view) const {
  Arena arena(base, 16);
  view = sizes;
  view.columns = arena.take<HashColumn>(sizes.column_count);
  view.factors = arena.take<FactorGroup>(sizes.column_count * sizes.groups());
  view.stops = arena.take<uint32_t>(sizes.stop_count);
  view.token_map = arena.take<int32_t>(sizes.map_size);
  return arena.used();
}

HashView HashTables::view(const NgramHash& hash, Checker& check) {
  const HashTables& tables = *hash.tables_;
  HashView view;
  tables.lay_out(tables.copies.find(check), view);
  return view;
}

}  // namespace detail

NgramHash::NgramHash(Parameters parameters)
    : tables_(std::make_shared<detail::HashTables>(std::move(parameters))) {}

const NgramHash::Parameters& NgramHash::parameters() const { return tables_->parameters; }
int64_t NgramHash::columns() const { return tables_->sizes.column_count; }
int64_t NgramHash::num_rows() const { return tables_->num_rows; }

void NgramHash::prepare(Device device) const {
  tables_->copies.prepare("NgramHash.prepare", device);
}

}  // namespace ngramops
