#include "masking/bitmask.h"

namespace ngramops::detail {
namespace {

template <class Bits>
void mask_row_as(const Bits* in, int64_t width, TokenBits bits, uint32_t flip, Bits fill,
                 Bits* out) {
  using Vector [[gnu::vector_size(kVectorBytes)]] = Bits;
  constexpr int kLanes = kVectorBytes / sizeof(Bits), kLaneBits = 8 * sizeof(Bits);
  Vector own_bit, in_high_half;  // 32 lanes of 16 bits take the two halves of a word.
  for (int lane = 0; lane < kLanes; ++lane) {
    own_bit[lane] = static_cast<Bits>(1u << lane % kLaneBits);
    in_high_half[lane] = lane >= kLaneBits;
  }
  const auto splat = [](uint32_t word) { return Vector{} + static_cast<Bits>(word); };
  int64_t first = 0;
  for (; first + 32 <= width; first += 32) {
    const uint32_t kept = bits.word(first / 32) ^ flip;
    if (kept == ~0u && in == out) continue;
    for (int at = 0; at < 32; at += kLanes) {
      Vector values, word = splat(kept >> at);
      if (kLanes > kLaneBits) word = in_high_half != 0 ? splat(kept >> 16) : word;
      __builtin_memcpy(&values, in + first + at, sizeof values);
      values = (word & own_bit) != 0 ? values : splat(fill);
      __builtin_memcpy(out + first + at, &values, sizeof values);
    }
  }
  for (; first < width; ++first) out[first] = bits.has(first) != (flip & 1) ? in[first] : fill;
}

}  // namespace

template <SimdLevel Level>
void BitmaskKernels<Level>::mask_row(const void* in, DType dtype, int64_t width, TokenBits bits,
                                     bool banned, void* out) {
  FloatTypes::with(dtype, [&]<class T>(T) {
    using Bits = BitsOf<T>;
    mask_row_as(static_cast<const Bits*>(in), width, bits, banned ? ~0u : 0,
                bit_cast<Bits>(negative_infinity<T>()), static_cast<Bits*>(out));
  });
}

template struct BitmaskKernels<kCompiledLevel>;

}  // namespace ngramops::detail
