// A checkpoint's tensors, with a record of those that have been asked for.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "engine/model/formats/tensor_digest.h"

namespace sardine::model {

// Reads a tensor, or one of the matrices of a stack. Thread-safe.
struct TensorReader {
  std::string name;
  StoredTensor tensor;
  std::shared_ptr<TensorDigest> digest;
  std::vector<int64_t> shape;  // These three are of the one matrix, in a stack.
  int64_t start = 0;
  int64_t bytes = 0;

  absl::Status Read(int64_t offset, int64_t size, void* out) const;
  absl::StatusOr<std::vector<std::byte>> ReadAll() const;

  // "FILE: tensor NAME", to start a message with.
  std::string Where() const;
  // Dimensions of 1 at the start do not count, since GGUF may leave them out.
  bool HasShape(std::span<const int64_t> wanted) const;
  absl::Status ExpectShape(std::initializer_list<int64_t> wanted) const;
  // `allowed` has a space between its words.
  absl::Status ExpectType(std::string_view allowed) const;
};

// Which matrix of a tensor that is stored as [count, ...]. With a count of 0 it is no stack.
struct StackPlace {
  int index = 0;
  int count = 0;
};

// One of several that go through a table between them, each for about as many bytes.
struct ReadShare {
  int reader = 0;
  int readers = 1;
};

class TensorTable {
 public:
  // `listing` is the file that says which tensors there are.
  TensorTable(std::filesystem::path listing, TensorIndex tensors)
      : listing_(std::move(listing)), tensors_(std::move(tensors)) {}

  const std::filesystem::path& listing() const { return listing_; }
  const TensorIndex& index() const { return tensors_; }
  bool Has(const std::string& name) const { return tensors_.contains(name); }
  bool IsTaken(const std::string& name) const { return taken_.contains(name); }

  absl::StatusOr<TensorReader> Take(const std::string& name, StackPlace place = {});

  // The name, type, shape and hash of each tensor that has been taken, as stored. It is the same on
  // every machine, however the tensors are sharded and were read.
  absl::StatusOr<std::string> Digest() const;
  // The same in two halves. A hash is 0 where the tensor is another reader's.
  absl::StatusOr<std::vector<uint64_t>> Hashes(ReadShare share) const;
  std::string Digest(std::span<const uint64_t> hashes) const;
  // Reads each of those through, and refuses a plain one that has a NaN or an infinity.
  absl::Status CheckTaken(ReadShare share = {}) const;

 private:
  std::set<std::string> TakenBy(ReadShare share) const;

  std::filesystem::path listing_;
  TensorIndex tensors_;
  std::map<std::string, std::shared_ptr<TensorDigest>> taken_;
};

// As "[2, 3]", cut to a length that fits in a message.
std::string ShapeText(std::span<const int64_t> shape);

}  // namespace sardine::model
