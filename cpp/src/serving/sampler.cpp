#include <algorithm>

#include "core/checks/value_checks.h"
#include "core/gpu/staging.h"
#include "sampling/checks.h"
#include "serving/batch_ops.h"
#include "serving/given_tokens.h"
#include "serving/pool.h"
#include "serving/request.h"

namespace ngramops {

using namespace detail;

namespace {

/// Host memory that the call's kernel can read.
class HostBytes {
 public:
  HostBytes(const Checker& check, int64_t bytes) {
    if (check.device().is_cuda() && bytes > 0) {
      data_ = pinned_.emplace(check.stream(), bytes).data();
    } else {
      plain_ = std::make_unique_for_overwrite<Pack<uint32_t>[]>(ceil_div<int64_t>(bytes, 16));
      data_ = plain_.get();
    }
  }

  void* data() const { return data_; }

 private:
  std::optional<cuda::StagingBuffer> pinned_;
  std::unique_ptr<Pack<uint32_t>[]> plain_;
  void* data_;
};

template <class Body>
void run_once(const Checker& check, const Body& body) {
  dispatch(check, ForEachTeam<Body>{1, body, 0});
}

/// A replay would not repeat the host's part of the call.
void refuse_capture(const Checker& check) {
  if (check.capturing()) check.fail("a graph cannot capture this; call it between replays");
}

uint64_t seed_of_fork(uint64_t seed, uint64_t forks) {
  constexpr uint32_t kRow = ~0u;  // No draw of a request has it.
  return uint64_t{philox(seed, forks, kRow, 0)} << 32 | philox(seed, forks, kRow, 1);
}

void upload(const Checker& check, const Vocabulary& vocabulary, const SamplerView& view) {
  const std::vector<std::byte>& tables = VocabularyTables::of(vocabulary).copies.host();
  const HostBytes staged(check, std::ssize(tables));
  std::ranges::copy(tables, static_cast<std::byte*>(staged.data()));
  const CopyBytes body{view.pool + view.vocabulary_offset, static_cast<const char*>(staged.data()),
                       std::ssize(tables)};
  dispatch(check, ForEachTeam<CopyBytes>{ceil_div(body.bytes, body.kBytes), body, 5000});
}

}  // namespace

struct Sampler::State {
  struct Slot {
    std::optional<uint64_t> seed;  ///< If it has a request.
    int32_t shared_block = -1;
    uint64_t forks = 0;
  };

  /// Opens a call that changes what the host knows of the slots.
  SamplerView open(Checker& check) const {
    const SamplerView view = check_sampler_arrays(check, arrays, options.vocab_size);
    refuse_capture(check);
    return view;
  }

  void require_slot(const Checker& check, const char* name, int64_t slot) const {
    if (slot < 0 || slot >= options.slots)
      check.fail<std::out_of_range>(name, " must be from 0 to ", options.slots - 1, ", got ", slot);
  }

  /// For a request in that slot that needs so many more bytes, and uses that shared block.
  void require_room(const Checker& check, int64_t slot, int64_t bytes, int32_t block) const {
    const int32_t old = slots[slot].shared_block;
    const bool frees_old = old >= 0 && old != block && shared.users(old) == 1;
    const int64_t room = pool.free_bytes() + pool.held_by(slot) +
                         (frees_old ? pool.held_by(options.slots + old) : 0);
    if (bytes <= room) return;
    check.fail("the request's lists need ", bytes, " bytes, and ", room,
               " of pool_bytes=", pool.bytes(),
               " are free; remove finished requests, or raise pool_bytes");
  }

  /// Frees what the slot holds, for a request that uses that shared block, or -1.
  void vacate(int64_t slot, int32_t block) {
    if (block >= 0) shared.add_user(block);
    const int32_t old = slots[slot].shared_block;
    if (old >= 0 && shared.drop_user(old)) pool.release(options.slots + old);
    pool.release(slot);
    slots[slot] = {.shared_block = block};
  }

  /// Gives a vacant slot a request with that much of the pool, and runs `make_body(place)`.
  template <class MakeBody>
  void fill(const Checker& check, int64_t slot, int64_t bytes, uint64_t seed,
            const MakeBody& make_body) {
    std::vector<PoolMove> moves;
    const int64_t offset = pool.allocate(slot, bytes, moves);
    slots[slot].seed = seed;
    const HostBytes staged(check, moves.size() * sizeof(PoolMove));
    auto* const copy = static_cast<PoolMove*>(staged.data());
    std::ranges::copy(moves, copy);
    run_once(check, make_body(PoolPlace{offset, copy, std::ssize(moves)}));
  }

  const SamplerOptions options;
  const SamplerArrays arrays;
  PoolAllocator pool;
  std::vector<Slot> slots;
  SharedBlocks shared{};
  StringSetCache string_sets{};
};

Sampler::Sampler(const SamplerOptions& options, const SamplerArrays& arrays,
                 const Context& context) {
  Checker check("Sampler", context);
  check.bind("bytes", options.memory_bytes(), "memory_bytes");
  check.bind("slots", options.slots, "the options");
  check.bind("max_len", options.max_len, "the options");
  const SamplerView view = check_sampler_arrays(check, arrays, options.vocab_size);
  refuse_capture(check);
  const int64_t begin = pool_begin(view, options);
  state_.reset(
      new State{options,
                arrays,
                {2 * options.slots, begin, check.size("bytes") - view.bytes_before_pool - begin},
                std::vector<State::Slot>(options.slots)});
  if (view.slots > 0)
    dispatch(check, ForEachTeam<ClearSlots>{view.slots, {view, 0, true}, 20.0 + view.max_len});
  if (options.vocabulary) upload(check, *options.vocabulary, view);
}

Sampler::Sampler(Sampler&&) noexcept = default;
Sampler& Sampler::operator=(Sampler&&) noexcept = default;
Sampler::~Sampler() = default;

uint64_t Sampler::add(int64_t slot, const ConstTensorView& prompt_ids, const RequestParams& params,
                      const std::optional<ConstTensorView>& output_ids, const Context& context) {
  Checker check("Sampler.add", context);
  const SamplerView view = state_->open(check);
  state_->require_slot(check, "slot", slot);
  const GivenTokens prompt(check, "prompt", prompt_ids), output(check, "output", output_ids);
  if (prompt.size() >= view.max_len) {
    check.fail("prompt must be shorter than max_len=", view.max_len,
               " to leave room for a token, got ", prompt.size(), " tokens");
  }
  if (prompt.size() + output.size() > view.max_len) {
    check.fail("prompt and output must fit max_len=", view.max_len, ", got ", prompt.size(), " + ",
               output.size(), " tokens");
  }
  prompt.require_apart(check, view, slot, 0);
  output.require_apart(check, view, slot, prompt.size());
  output.require_below(check, view.vocab);
  const PreparedRequest prepared(check, state_->options, view, params, state_->string_sets);
  const std::optional<StringSet>& banned = prepared.banned_strings();

  const std::lock_guard lock(mutex_of(state_->arrays));
  int32_t block = banned ? state_->shared.find(*banned) : -1;
  const int64_t shared_bytes = banned && block < 0 ? StringTables::of(*banned).block_bytes() : 0;
  const int64_t bytes = prepared.list_bytes() + shared_bytes;
  state_->require_room(check, slot, bytes, block);
  const HostBytes staged(check, bytes + 4 * (prompt.copied_size() + output.copied_size()));
  char* const lists = static_cast<char*>(staged.data());
  auto* const room = reinterpret_cast<int32_t*>(lists + bytes);
  AddRequest body{.view = view,
                  .slot = slot,
                  .request = prepared.request(),
                  .lists = lists,
                  .shared_bytes = shared_bytes,
                  .prompt = prompt.hand_over(room),
                  .output = output.hand_over(room + prompt.copied_size()),
                  .prompt_size = static_cast<int32_t>(prompt.size()),
                  .output_size = output.size(),
                  .log = check.fault_log()};
  check_values(check, output.copied_size() < output.size(), body);
  Request& request = body.request;
  request.seed = params.seed ? *params.seed : fresh_seed(check);
  state_->vacate(slot, block);
  if (shared_bytes > 0) {
    body.shared_block = block = state_->slots[slot].shared_block = state_->shared.insert(*banned);
    StringTables::of(*banned).write_block(lists + prepared.list_bytes());
  }
  prepared.write_lists(lists, block);
  state_->fill(check, slot, bytes, request.seed, [&](const PoolPlace& place) {
    if (shared_bytes > 0) state_->pool.split(slot, shared_bytes, view.slots + block);
    body.place = place, request.pool_offset = place.offset;
    return body;
  });
  return request.seed;
}

void Sampler::step(const StepInputs& inputs, const Step& out, const Context& context) {
  const SamplerOptions& options = state_->options;
  step_sampler(state_->arrays, options.vocab_size, options.max_logprobs, options.logprobs_mode,
               inputs, out, context);
}

void Sampler::verify(const VerifyInputs& inputs, const Steps& out, const Context& context) {
  const SamplerOptions& options = state_->options;
  verify_in_sampler(state_->arrays, options.vocab_size, options.max_logprobs, options.logprobs_mode,
                    inputs, out, context);
}

void Sampler::append(const ConstTensorView& tokens, const Slots& slots, const Context& context) {
  append_to_sampler(state_->arrays, state_->options.vocab_size, tokens, slots, context);
}

uint64_t Sampler::fork(int64_t source, int64_t target, std::optional<uint64_t> seed,
                       const Context& context) {
  Checker check("Sampler.fork", context);
  const SamplerView view = state_->open(check);
  state_->require_slot(check, "source", source);
  state_->require_slot(check, "target", target);
  if (source == target) check.fail("target must differ from source, got ", target, " for both");
  const std::lock_guard lock(mutex_of(state_->arrays));
  State::Slot& original = state_->slots[source];
  if (!original.seed) check.fail("source must hold a request, got the empty slot ", source);
  const int64_t bytes = state_->pool.held_by(source);
  state_->require_room(check, target, bytes, original.shared_block);
  const uint64_t own_seed = seed.value_or(seed_of_fork(*original.seed, original.forks++));
  state_->vacate(target, original.shared_block);
  state_->fill(check, target, bytes, own_seed, [&](const PoolPlace& place) {
    return ForkRequest{view, source, target, place, own_seed};
  });
  return own_seed;
}

void Sampler::remove(int64_t slot, const Context& context) {
  Checker check("Sampler.remove", context);
  const SamplerView view = state_->open(check);
  state_->require_slot(check, "slot", slot);
  const std::lock_guard lock(mutex_of(state_->arrays));
  run_once(check, ClearSlots{view, slot, false});
  state_->vacate(slot, -1);
}

int64_t Sampler::pool_free() const {
  const std::lock_guard lock(mutex_of(state_->arrays));
  return state_->pool.free_bytes();
}

}  // namespace ngramops
