#include "bindings/drafts.h"
#include "serving/batch_ops.h"

namespace ngramops::python {
namespace {

using Ids = std::vector<int64_t>;

/// Of a list or a tuple.
Ids ids_of(Call& call, const char* name, nb::handle items) {
  Ids ids;
  ids.reserve(nb::len(items));
  for (const nb::handle item : items) {
    int overflow = !PyLong_CheckExact(item.ptr());
    const int64_t id = overflow ? 0 : PyLong_AsLongLongAndOverflow(item.ptr(), &overflow);
    ids.push_back(overflow ? call.convert<int64_t>(name, item) : id);
  }
  return ids;
}

/// The next argument: an array, or a list or a tuple, which is copied to `copy`.
ConstTensorView read_tokens(Call& call, const char* name, const char* entry_name, Ids& copy) {
  const nb::handle given = call.take();
  if (is_array(given)) return call.view_of(name, given, false);
  if (!PyList_Check(given.ptr()) && !PyTuple_Check(given.ptr()))
    call.fail_type(name, "a list or an array of token ids", given);
  copy = ids_of(call, entry_name, given);
  return {copy.data(), DType::kInt64, {std::ssize(copy)}};
}

/// Of a tuple of bytes objects.
std::vector<std::string> strings_of(nb::handle items) {
  std::vector<std::string> strings;
  for (const nb::handle item : items) {
    const auto bytes = nb::cast<nb::bytes>(item);
    strings.emplace_back(bytes.c_str(), bytes.size());
  }
  return strings;
}

/// Python has turned what it was given into numbers and tuples.
RequestParams read_request(nb::tuple arguments) {
  Call call("SamplingParams", arguments);
  RequestParams params;
  call.read("temperature", params.temperature);
  call.read("top_k", params.top_k);
  call.read("top_p", params.top_p);
  call.read("min_p", params.min_p);
  call.read("seed", params.seed);
  call.read("repetition_penalty", params.repetition_penalty);
  call.read("presence_penalty", params.presence_penalty);
  call.read("frequency_penalty", params.frequency_penalty);
  call.read("no_repeat_ngram_size", params.no_repeat_ngram_size);
  if (const nb::handle biases = call.take(); !biases.is_none()) {
    for (const nb::handle pair : biases.attr("items")()) {
      params.logit_bias[call.convert<int64_t>("a key of logit_bias", pair[0])] =
          call.convert<float>("a value of logit_bias", pair[1]);
    }
  }
  if (const nb::handle allowed = call.take(); !allowed.is_none())
    params.allowed_token_ids = ids_of(call, "allowed_token_ids", allowed);
  for (const nb::handle word : call.take())
    params.bad_words_ids.push_back(ids_of(call, "bad_words_ids", word));
  call.read("min_tokens", params.min_tokens);
  call.read("max_tokens", params.max_tokens);
  params.stop_token_ids = ids_of(call, "stop_token_ids", call.take());
  call.read("ignore_eos", params.ignore_eos);
  call.read("logprobs", params.logprobs);
  params.stop = strings_of(call.take());
  if (const nb::handle banned = call.take(); nb::isinstance<StringSet>(banned)) {
    params.banned_strings = nb::cast<const StringSet&>(banned);
  } else {
    params.banned_strings = strings_of(banned);
  }
  call.read("thinking_token_budget", params.thinking_token_budget);
  call.read("top_n_sigma", params.top_n_sigma);
  call.read("xtc_probability", params.xtc_probability);
  call.read("xtc_threshold", params.xtc_threshold);
  call.read("dry_multiplier", params.dry_multiplier);
  call.read("dry_base", params.dry_base);
  call.read("dry_allowed_length", params.dry_allowed_length);
  call.read("dry_window", params.dry_window);
  params.dry_breakers = strings_of(call.take());
  params.filter_order = static_cast<FilterOrder>(call.read<int>("filter_order"));
  call.read("bad_words_span_prompt", params.bad_words_span_prompt);
  params.held_token_ids = ids_of(call, "held_token_ids", call.take());
  params.check();
  return params;
}

LogprobsMode read_mode(Call& call) {
  return call.is_second("logprobs_mode", "raw", "processed") ? LogprobsMode::kProcessed
                                                             : LogprobsMode::kRaw;
}

SamplerOptions read_sampler_options(nb::tuple arguments) {
  Call call("Sampler", arguments);
  const nb::handle like = call.take();  // Only its framework and device matter.
  if (!is_array(like)) call.fail_type("like", "an array with __dlpack__", like);
  SamplerOptions options;
  call.read("slots", options.slots);
  call.read("vocab_size", options.vocab_size);
  call.read("max_len", options.max_len);
  options.eos_token_ids = ids_of(call, "eos_token_ids", call.take());
  call.read("max_logprobs", options.max_logprobs);
  options.logprobs_mode = read_mode(call);
  call.read("pool_bytes", options.pool_bytes);
  if (const nb::handle vocabulary = call.take(); !vocabulary.is_none())
    options.vocabulary = nb::cast<const Vocabulary&>(vocabulary);
  if (const nb::handle pair = call.take(); !pair.is_none())
    options.reasoning = {ids_of(call, "reasoning", pair[0]), ids_of(call, "reasoning", pair[1])};
  return options;
}

SamplerArrays read_arrays(Call& call) {
  return {call.read<TensorView>("sampler.tokens"), call.read<TensorView>("sampler.lengths"),
          call.read<TensorView>("sampler.prompt_lengths"),
          call.read<TensorView>("sampler.finished"), call.read<TensorView>("sampler.memory")};
}

/// The first of its arrays comes before it, to give the call its stream.
Sampler& read_sampler(Call& call) {
  call.read<TensorView>("sampler.tokens");
  return nb::cast<Sampler&>(call.take());
}

Sampler create(Call& call) {
  const SamplerArrays arrays = read_arrays(call);
  const nb::handle given = call.take();
  const auto& options = nb::cast<const SamplerOptions&>(given);
  std::optional<Sampler> made;
  call.run([&](const Context& context) { made.emplace(options, arrays, context); });
  return std::move(*made);
}

uint64_t add_request(Call& call) {
  Sampler& sampler = read_sampler(call);
  const auto slot = call.read<int64_t>("slot");
  Ids copies[2];
  const ConstTensorView prompt = read_tokens(call, "prompt", "each token of prompt", copies[0]);
  const ConstTensorView output = read_tokens(call, "output", "each token of output", copies[1]);
  RequestParams params = nb::cast<const RequestParams&>(call.take());
  call.read("seed", params.seed);
  uint64_t seed = 0;
  call.run(
      [&](const Context& context) { seed = sampler.add(slot, prompt, params, output, context); });
  return seed;
}

uint64_t fork_request(Call& call) {
  Sampler& sampler = read_sampler(call);
  const auto source = call.read<int64_t>("source"), target = call.read<int64_t>("target");
  auto seed = call.read<std::optional<uint64_t>>("seed");
  call.run([&](const Context& context) { seed = sampler.fork(source, target, seed, context); });
  return *seed;
}

void remove_request(Call& call) {
  Sampler& sampler = read_sampler(call);
  const auto slot = call.read<int64_t>("slot");
  call.run([&](const Context& context) { sampler.remove(slot, context); });
}

Step read_step(Call& call) {
  Step out;
  call.read("out.tokens", out.tokens);
  call.read("out.finished", out.finished);
  call.read("out.log_probs", out.log_probs);
  call.read("out.ranks", out.ranks);
  call.read("out.top_tokens", out.top_tokens);
  call.read("out.top_log_probs", out.top_log_probs);
  call.read("out.stops", out.stops);
  call.read("out.excess", out.excess);
  return out;
}

void step(Call& call) {
  const SamplerArrays arrays = read_arrays(call);
  StepInputs inputs;
  call.read("logits", inputs.logits);
  call.read("slots", inputs.slots);
  call.read("logits_rows", inputs.logits_rows);
  const auto max_logprobs = call.read<int64_t>("max_logprobs");
  const auto vocab_size = call.read<int64_t>("vocab_size");
  const LogprobsMode mode = read_mode(call);
  call.read("bitmask", inputs.bitmask);
  call.read("bitmask_rows", inputs.bitmask_rows);
  call.run(detail::step_sampler, arrays, vocab_size, max_logprobs, mode, inputs, read_step(call));
}

void verify(Call& call) {
  const SamplerArrays arrays = read_arrays(call);
  VerifyInputs inputs{read_drafts(call), call.read<Slots>("slots")};
  const auto max_logprobs = call.read<int64_t>("max_logprobs");
  const auto vocab_size = call.read<int64_t>("vocab_size");
  const LogprobsMode mode = read_mode(call);
  call.read("bitmask", inputs.bitmask);
  call.read("bitmask_rows", inputs.bitmask_rows);
  const Steps out{read_step(call), call.read<TensorView>("out.counts"),
                  call.read<TensorView>("out.nodes")};
  call.run(detail::verify_in_sampler, arrays, vocab_size, max_logprobs, mode, inputs, out);
}

void append(Call& call) {
  const SamplerArrays arrays = read_arrays(call);
  const auto vocab_size = call.read<int64_t>("vocab_size");
  const auto tokens = call.read<ConstTensorView>("tokens");
  call.run(detail::append_to_sampler, arrays, vocab_size, tokens, call.read<Slots>("slots"));
}

}  // namespace

void bind_serving(nb::module_& module) {
  nb::class_<RequestParams>(module, "RequestParams");
  nb::class_<SamplerOptions>(module, "SamplerOptions")
      .def("memory_bytes", &SamplerOptions::memory_bytes);
  nb::class_<Sampler>(module, "Sampler")
      .def("pool_free", &Sampler::pool_free, nb::call_guard<nb::gil_scoped_release>());
  module.def("request_params", read_request);
  module.def("sampler_options", read_sampler_options);
  define(module, "create_sampler", create, "Sampler");
  define(module, "add_request", add_request, "Sampler.add");
  define(module, "fork_request", fork_request, "Sampler.fork");
  define(module, "remove_request", remove_request, "Sampler.remove");
  define(module, "step_sampler", step, "Sampler.step");
  define(module, "verify_in_sampler", verify, "Sampler.verify");
  define(module, "append_to_sampler", append, "Sampler.append");
}

}  // namespace ngramops::python
