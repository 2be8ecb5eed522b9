#include "engine/group/step_messages.h"

#include "engine/group/message.h"

namespace sardine::group {

// Each names all its struct's members, so that it stops compiling when one is added.

void Members(auto& archive, Is<kernels::Range> auto& range) { archive(range.begin, range.end); }

void Members(auto& archive, Is<kernels::PageTables> auto& tables) {
  auto& [origins, pages] = tables;
  archive(origins, pages);
}

void Members(auto& archive, Is<kernels::StateTables::Save> auto& save) {
  auto& [end, state] = save;
  archive(end, state);
}

void Members(auto& archive, Is<kernels::StateTables> auto& tables) {
  auto& [sources, cu_saves, saves, blocks] = tables;
  archive(sources, cu_saves, saves, blocks);
}

// The model makes those that are left out.
void Members(auto& archive, Is<kernels::Batch> auto& batch) {
  auto& [tokens, positions, cu_seqlens, key_lengths, tables, output_rows, pooled, segments,
         position_ids, rope_sets, states, stored, proposed, conditionings, adapters, rope_positions,
         open] = batch;
  archive(tokens, positions, cu_seqlens, key_lengths, tables, output_rows, pooled, segments,
          rope_sets, states, stored, proposed);
}

void Members(auto& archive, Is<kernels::SamplingParams> auto& params) {
  auto& [temperature, top_k, top_p, min_p, repetition, frequency, presence, bias, stop_ids, seed,
         top_logprobs, processed, ranks] = params;
  archive(temperature, top_k, top_p, min_p, repetition, frequency, presence, bias, stop_ids, seed,
          top_logprobs, processed, ranks);
}

// But for its two pointers.
void Members(auto& archive, Is<kernels::SamplingRequest> auto& request) {
  auto& [params, choice, position, vocabulary, may_stop, allowed, prompt_length, history, given] =
      request;
  archive(choice, position, vocabulary, may_stop, prompt_length, history, given);
}

void Members(auto& archive, Is<kernels::TokenLogprob> auto& entry) {
  auto& [token, logprob] = entry;
  archive(token, logprob);
}

void Members(auto& archive, Is<kernels::SampledToken> auto& sampled) {
  auto& [token, logprob, top, rank] = sampled;
  archive(token, logprob, top, rank);
}

namespace {

// The rows of one sequence share their params, which are sent once.
template <typename T>
void PutShared(Writer& writer, const std::shared_ptr<const T>& value, const T*& last) {
  writer(value != nullptr);
  if (value == nullptr) return;
  writer(value.get() != last);
  if (std::exchange(last, value.get()) != value.get()) writer(*value);
}

template <typename T>
std::shared_ptr<const T> GetShared(Reader& reader, std::shared_ptr<const T>& last) {
  bool present = false;
  bool fresh = false;
  reader(present);
  if (!present) return nullptr;
  reader(fresh);
  if (fresh) {
    const auto value = std::make_shared<T>();
    reader(*value);
    last = value;
  }
  reader.Require(last != nullptr);
  return last;
}

// Of an inset's tokens, those at these positions.
kernels::Range TokensAt(const kernels::Inset& inset, kernels::Range positions) {
  const kernels::Range shared = inset.positions().Intersect(positions);
  return shared.empty() ? kernels::Range() : shared.From(inset.start);
}

void PutInsets(Writer& writer, std::span<const kernels::Inset> insets, kernels::Range positions,
               int64_t hidden) {
  writer(static_cast<uint32_t>(insets.size()));
  for (const kernels::Inset& inset : insets) {
    const kernels::Range tokens = TokensAt(inset, positions);
    writer(inset.start, inset.rows, inset.columns, tokens);
    if (tokens.empty()) continue;
    const int64_t floats = inset.depth * hidden;
    writer.Append(inset.vectors.get() + tokens.begin * floats,
                  tokens.size() * floats * sizeof(float));
  }
}

// The vectors that were not sent are never written, and so take no memory.
std::vector<kernels::Inset> GetInsets(Reader& reader, const InsetShape& shape) {
  std::vector<kernels::Inset> insets;
  uint32_t count = 0;
  for (reader(count); count > 0; --count) {
    kernels::Inset inset = {.depth = shape.depth};
    kernels::Range tokens;
    reader(inset.start, inset.rows, inset.columns, tokens);
    const int64_t size = int64_t{inset.rows} * inset.columns;
    const int32_t earliest = insets.empty() ? 0 : insets.back().positions().end;
    if (!reader.Require(inset.start >= earliest && inset.rows > 0 && inset.columns > 0 &&
                        inset.start + size <= shape.most_tokens && tokens.begin >= 0 &&
                        tokens.begin <= tokens.end && tokens.end <= size)) {
      break;
    }
    if (!tokens.empty()) {
      const int64_t floats = int64_t{shape.depth} * shape.hidden;
      const std::shared_ptr<float[]> vectors(new float[size * floats]);
      reader.Copy(vectors.get() + tokens.begin * floats, tokens.size() * floats * sizeof(float));
      inset.vectors = {vectors, vectors.get()};
    }
    insets.push_back(std::move(inset));
  }
  return insets;
}

}  // namespace

std::string EncodeStep(const kernels::Batch& batch,
                       std::span<const kernels::SamplingRequest> requests, int hidden) {
  SARDINE_CHECK(std::ssize(batch.conditionings) == batch.sequences());
  SARDINE_CHECK(requests.size() == batch.output_rows.size());
  Writer writer;
  writer(uint32_t{0}, batch);
  for (int i = 0; i < batch.sequences(); ++i) {
    const kernels::Conditioning& conditioning = *batch.conditionings[i];
    const int32_t end = batch.key_lengths[i];
    writer(conditioning.variant);
    PutInsets(writer, conditioning.insets, {end - batch.QueryLength(i), end}, hidden);
  }
  const kernels::SamplingParams* params = nullptr;
  const kernels::TokenMask* allowed = nullptr;
  for (const kernels::SamplingRequest& request : requests) {
    writer(request);
    PutShared(writer, request.params, params);
    PutShared(writer, request.allowed, allowed);
  }
  return writer.Take();
}

std::string EncodeRelease(uint32_t serial) { return Encode(serial); }

absl::StatusOr<StepMessage> DecodeStep(std::string_view bytes, const InsetShape& insets) {
  Reader reader(bytes);
  StepMessage step;
  reader(step.released);
  if (step.released == 0) reader(step.batch);
  step.conditionings.resize(step.batch.sequences());
  for (kernels::Conditioning& conditioning : step.conditionings) {
    reader(conditioning.variant);
    conditioning.insets = GetInsets(reader, insets);
  }
  std::shared_ptr<const kernels::SamplingParams> params;
  std::shared_ptr<const kernels::TokenMask> allowed;
  step.requests.resize(step.batch.output_rows.size());
  for (kernels::SamplingRequest& request : step.requests) {
    reader(request);
    request.params = GetShared(reader, params);
    request.allowed = GetShared(reader, allowed);
    reader.Require(request.params != nullptr);
  }
  RETURN_IF_ERROR(reader.Finish());
  return step;
}

std::string EncodeReport(const kernels::ModelOutput& output) {
  return Encode(output.sampled, output.vectors, output.overflowed);
}

absl::StatusOr<kernels::ModelOutput> DecodeReport(std::string_view bytes) {
  kernels::ModelOutput output;
  RETURN_IF_ERROR(Decode(bytes, output.sampled, output.vectors, output.overflowed));
  return output;
}

}  // namespace sardine::group
