#include <algorithm>
#include <cstring>
#include <numeric>

#include "masking/text/tables.h"

namespace ngramops {
namespace detail {

VocabularyTables::VocabularyTables(std::span<const std::string_view> pieces) {
  int64_t total = 0;
  for (const std::string_view piece : pieces) total += std::ssize(piece);
  if (std::ssize(pieces) > Vocabulary::kMaxTokens || total > Vocabulary::kMaxBytes) {
    fail("Vocabulary", "pieces must be at most 2^22, of 2^28 bytes together; got ", pieces.size(),
         " of ", total);
  }
  size = static_cast<int32_t>(pieces.size()), byte_count = static_cast<int32_t>(total);
  copies.host().resize(lay_out(nullptr, host));
  lay_out(copies.host().data(), host);
  auto* const offsets = const_cast<int32_t*>(host.offsets);
  for (int32_t token = 0; token < size; ++token) {
    const auto length = static_cast<int32_t>(pieces[token].size());
    std::ranges::copy(pieces[token], const_cast<uint8_t*>(host.bytes) + offsets[token]);
    offsets[token + 1] = offsets[token] + length, longest = std::max(longest, length);
  }
  const std::span sorted(const_cast<int32_t*>(host.sorted), size);
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {}, [&](int32_t token) { return piece(token); });
}

int64_t VocabularyTables::lay_out(const std::byte* base, VocabularyView& view) const {
  Arena arena(base, 4);
  view.size = size, view.lay_out(arena, byte_count);
  return arena.used();
}

std::string_view VocabularyTables::piece(int32_t token) const {
  const IndexRange range = host.piece(token);
  return {reinterpret_cast<const char*>(host.bytes) + range.begin, size_t(range.size())};
}

IndexRange VocabularyTables::starting_with(std::string_view prefix) const {
  const std::span sorted(host.sorted, size);
  const auto run = std::ranges::equal_range(
      sorted, prefix, {}, [&](int32_t token) { return piece(token).substr(0, prefix.size()); });
  return {static_cast<int32_t>(run.begin() - sorted.begin()),
          static_cast<int32_t>(run.end() - sorted.begin())};
}

void VocabularyTables::find_containing(std::string_view part, std::vector<int32_t>& tokens) const {
  if (std::ssize(part) > longest) return;
  const int32_t* next = host.offsets;  // A token's first match decides it, even one that overruns.
  while (const void* found =
             memmem(host.bytes + *next, byte_count - *next, part.data(), part.size())) {
    const auto at = static_cast<const uint8_t*>(found) - host.bytes;
    next = std::upper_bound(next, host.offsets + size, at);
    if (at + std::ssize(part) <= *next)
      tokens.push_back(static_cast<int32_t>(next - host.offsets - 1));
  }
}

}  // namespace detail

Vocabulary::Vocabulary(std::span<const std::string_view> pieces)
    : tables_(std::make_shared<detail::VocabularyTables>(pieces)) {}

int64_t Vocabulary::size() const { return tables_->size; }

std::string_view Vocabulary::operator[](int64_t token) const {
  if (token < 0 || token >= size()) {
    detail::fail<std::out_of_range>("Vocabulary", "token must be from 0 to ", size() - 1, ", got ",
                                    token);
  }
  return tables_->piece(static_cast<int32_t>(token));
}

void Vocabulary::prepare(Device device) const {
  tables_->copies.prepare("Vocabulary.prepare", device);
}

}  // namespace ngramops
