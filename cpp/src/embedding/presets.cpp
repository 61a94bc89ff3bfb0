// The hashes of published models.
#include <algorithm>

#include "core/checks/checker.h"
#include "embedding/hash_rules.h"
#include "embedding/numpy_random.h"
#include "ngramops/embedding.h"

namespace ngramops {
namespace {

using detail::Checker;

constexpr int64_t kLargestArgument = std::numeric_limits<int32_t>::max();
constexpr int64_t kMaxSkippedPrimes = 1 << 16;
constexpr int64_t kSeedStepPerLayer = 10007;
constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;

/// The order of each column: 2..n, `per_order` times each.
std::vector<int64_t> preset_orders(const Checker& check, int64_t vocab_size, int64_t base_rows,
                                   int64_t n, const char* per_order_name, int64_t per_order) {
  check.require_range("vocab_size", vocab_size, 1, kLargestArgument / 2);
  check.require_range("base_rows", base_rows, 1, kLargestArgument);
  check.require_range("n", n, 2, detail::kMaxOrder);
  check.require_range(per_order_name, per_order, 1, detail::kMaxColumns / (n - 1));
  std::vector<int64_t> orders;
  for (int64_t order = 2; order <= n; ++order) orders.insert(orders.end(), per_order, order);
  return orders;
}

bool is_prime(uint32_t value) {
  if (value % 2 == 0) return value == 2;
  for (uint32_t divisor = 3; divisor <= value / divisor; divisor += 2) {
    if (value % divisor == 0) return false;
  }
  return value > 1;
}

/// An `xor` hash whose layer takes the next run of primes, with odd multipliers from `draw(bound)`.
template <class Draw>
NgramHash::Parameters prime_hash(const Checker& check, std::vector<int64_t> orders,
                                 int64_t vocab_size, int64_t base_rows, int64_t layer_index,
                                 Draw draw) {
  const int64_t columns = std::ssize(orders);
  check.require_range("layer", layer_index, 0, kMaxSkippedPrimes / columns);
  std::vector<int64_t> primes;
  for (auto value = static_cast<uint32_t>(base_rows);
       std::ssize(primes) < (layer_index + 1) * columns; ++value) {
    if (is_prime(value)) primes.push_back(value);
  }
  std::vector<uint64_t> factors(orders.back());
  for (uint64_t& factor : factors) factor = 2 * draw(detail::kNoLimit / vocab_size / 2) + 1;
  return {.orders = std::move(orders),
          .multipliers = std::vector(columns, factors),
          .moduli = {primes.end() - columns, primes.end()},
          .combine = NgramHash::Combine::kXor};
}

uint64_t splitmix64(uint64_t x) {
  x += kGolden;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

}  // namespace

NgramHash NgramHash::longcat(int64_t vocab_size, int64_t base_rows, int64_t n, int64_t k,
                             int64_t eos_token, std::vector<int64_t> ignore_tokens) {
  const Checker check("NgramHash.longcat", {});
  check.require_range("eos_token", eos_token, 0, kLargestArgument);
  Parameters parameters{.orders = preset_orders(check, vocab_size, base_rows, n, "k", k),
                        .eos_tokens = {eos_token},
                        .ignore_tokens = std::move(ignore_tokens)};
  for (int64_t c = 0; c < std::ssize(parameters.orders); ++c) {
    const uint64_t modulus = parameters.moduli.emplace_back(base_rows + 2 * c + 1);
    auto& powers = parameters.multipliers.emplace_back(1, 1);
    while (std::ssize(powers) < n) powers.push_back(powers.back() * vocab_size % modulus);
  }
  return NgramHash(std::move(parameters));
}

NgramHash NgramHash::qwen(int64_t vocab_size, int64_t base_rows, int64_t n, int64_t heads,
                          int64_t eos_token, int64_t layer, int64_t seed) {
  const Checker check("NgramHash.qwen", {});
  check.require_range("eos_token", eos_token, 0, kLargestArgument);
  check.require_range("seed", seed, 0);
  uint64_t state = seed + kSeedStepPerLayer * static_cast<uint64_t>(layer);
  Parameters parameters = prime_hash(
      check, preset_orders(check, vocab_size, base_rows, n, "heads", heads), vocab_size, base_rows,
      layer, [&](uint64_t bound) { return splitmix64(state += kGolden) % bound; });
  parameters.pad = eos_token;
  parameters.eos_tokens = {eos_token};
  return NgramHash(std::move(parameters));
}

NgramHash NgramHash::engram(int64_t vocab_size, int64_t base_rows, int64_t n, int64_t heads,
                            EngramOptions options) {
  const Checker check("NgramHash.engram", {});
  check.require_range("layer", options.layer, 0, kLargestArgument);
  check.require_range("seed", options.seed, 0);
  check.require_range("pad_token", options.pad_token, 0,
                      options.token_map ? std::ssize(*options.token_map) - 1 : kLargestArgument);
  const auto listed = std::ranges::find(options.layer_ids, options.layer);
  if (listed == options.layer_ids.end()) {
    check.fail("layer must be one of layer_ids, got ", options.layer);
  }
  detail::NumpyRandom random(options.seed +
                             static_cast<uint64_t>(kSeedStepPerLayer * options.layer));
  Parameters parameters = prime_hash(
      check, preset_orders(check, vocab_size, base_rows, n, "heads", heads), vocab_size, base_rows,
      listed - options.layer_ids.begin(), [&](uint64_t bound) { return random.below(bound); });
  parameters.pad = options.token_map ? (*options.token_map)[options.pad_token] : options.pad_token;
  parameters.token_map = std::move(options.token_map);
  parameters.ignore_tokens = std::move(options.ignore_tokens);
  return NgramHash(std::move(parameters));
}

}  // namespace ngramops
