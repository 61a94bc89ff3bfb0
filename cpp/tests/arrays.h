// Arrays that own their values, and assertions on errors.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "ngramops/ngramops.h"

namespace ngramops::test {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
inline constexpr int kPoison = 77;

/// Around the widths of every vector unit, and a real vocabulary.
inline constexpr int64_t kAwkwardSizes[] = {1, 7, 31, 33, 1025, 50257};

using Sizes = std::initializer_list<int64_t>;
using Ids = std::vector<int32_t>;
using Reals = std::vector<float>;

/// A view of its own values, so it goes wherever a view does.
template <class T, DType kType>
struct Array : TensorView {
  std::vector<T> values;

  /// An output, poisoned.
  explicit Array(Sizes sizes) : TensorView(nullptr, kType, sizes), values(size(), T{kPoison}) {
    data = values.data();
  }

  Array(Sizes sizes, const std::vector<T>& given) : Array(sizes) {
    if (given.size() != values.size()) throw std::logic_error("the values do not fit the shape");
    std::ranges::copy(given, values.begin());
  }

  Array(Array&&) = default;
};

using F32 = Array<float, DType::kFloat32>;
using F16Bits = Array<uint16_t, DType::kFloat16>;
using BF16Bits = Array<uint16_t, DType::kBFloat16>;
using E4M3Bits = Array<uint8_t, DType::kFloat8E4M3>;
using I8 = Array<int8_t, DType::kInt8>;
using I32 = Array<int32_t, DType::kInt32>;
using I64 = Array<int64_t, DType::kInt64>;
using U8 = Array<uint8_t, DType::kUInt8>;

/// Multiples of `step` below `levels * step`: with few levels, there are many ties.
template <class Result>
Result random_array(Sizes sizes, int levels, double step = 1) {
  Result array(sizes);
  std::mt19937 random(array.size() + levels);
  for (auto& value : array.values) value = random() % levels * step;
  return array;
}

/// Ids by value, largest first, and equal ones by lower id.
inline Ids ranking(const Reals& row) {
  Ids ids(row.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::sort(ids, {}, [&](int id) { return std::pair(-row[id], id); });
  return ids;
}

inline TokenTrie trie_of(const std::vector<Ids>& lists, std::optional<Reals> values = {},
                         std::optional<Ids> groups = {}) {
  TokenTrie::Phrases phrases{.values = values, .groups = groups};
  for (const Ids& list : lists) phrases.add(list);
  return TokenTrie(phrases);
}

/// The arrays of a new `DecodeState`.
struct StateArrays {
  StateArrays(int64_t slot_count, int64_t length) : slots(slot_count), max_len(length) {
    state.initialize();
  }

  int64_t slots, max_len;
  I32 tokens{slots, max_len}, end_tokens{slots, 1};
  I32 lengths{slots}, max_lengths{slots}, top_k{slots}, reset_tokens{slots}, request_counts{slots};
  F32 log_probs{slots, max_len}, cum_log_probs{slots};
  F32 top_p{slots}, initial_top_p{slots}, decay{slots}, top_p_min{slots};
  U8 skip{slots}, finished{slots};
  DecodeState state{tokens,        log_probs, end_tokens,   lengths,  max_lengths,
                    cum_log_probs, skip,      top_k,        top_p,    initial_top_p,
                    decay,         top_p_min, reset_tokens, finished, request_counts};
};

using Strings = std::vector<std::string_view>;

/// The arrays of a Sampler.
struct SamplerMemory {
  explicit SamplerMemory(const SamplerOptions& given) : options(given) {}

  SamplerOptions options;
  I32 tokens{options.slots, options.max_len}, lengths{options.slots}, prompt_lengths{options.slots};
  U8 finished{options.slots}, memory{options.memory_bytes()};
  SamplerArrays arrays{tokens, lengths, prompt_lengths, finished, memory};
};

struct StepArrays {
  StepArrays(int64_t rows, int64_t max_logprobs) : batch(rows), top(max_logprobs) {}

  int64_t batch, top;
  I32 tokens{batch}, ranks{batch}, top_tokens{batch, top}, stops{batch}, excess{batch};
  U8 finished{batch};
  F32 log_probs{batch}, top_log_probs{batch, top};
  Step step{tokens, finished, log_probs, ranks, top_tokens, top_log_probs, stops, excess};
};

struct StepsArrays {
  StepsArrays(int64_t requests, int64_t rows, int64_t max_logprobs)
      : batch(requests), depth(rows), top(max_logprobs) {}

  int64_t batch, depth, top;
  I32 tokens{batch, depth}, ranks{batch, depth}, top_tokens{batch, depth, top};
  I32 stops{batch, depth}, excess{batch, depth}, counts{batch}, nodes{batch, depth};
  U8 finished{batch};
  F32 log_probs{batch, depth}, top_log_probs{batch, depth, top};
  Steps steps{{tokens, finished, log_probs, ranks, top_tokens, top_log_probs, stops, excess},
              counts,
              nodes};
};

template <class Error, class Call>
testing::AssertionResult throws(const Call& call, const std::string& wanted) {
  try {
    call();
  } catch (const std::exception& error) {
    const bool says_it = std::string(error.what()).find(wanted) != std::string::npos;
    if (typeid(error) == typeid(Error) && says_it) return testing::AssertionSuccess();
    return testing::AssertionFailure() << typeid(error).name() << ": " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace ngramops::test

/// The call must throw exactly `Error`, with a message that holds `text`.
#define EXPECT_ERROR(Error, text, ...) \
  EXPECT_TRUE(::ngramops::test::throws<Error>([&] { __VA_ARGS__; }, text))
#define EXPECT_REFUSED(text, ...) EXPECT_ERROR(std::invalid_argument, text, __VA_ARGS__)
