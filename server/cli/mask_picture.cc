#include "server/cli/mask_picture.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace sardine::cli {
namespace {

using Lines = std::vector<std::string>;

// With a gap between one tile's columns and the next's.
Lines DrawCells(const HostTensor& dense, int32_t tile_keys) {
  const int64_t keys = dense.shape[3];
  Lines lines = {"cells"};
  for (int64_t row = 0; row < dense.shape[2]; ++row) {
    std::string& line = lines.emplace_back();
    for (int64_t key = 0; key < keys; ++key) {
      if (key > 0 && key % tile_keys == 0) line += ' ';
      line += dense.data[row * keys + key] == std::byte{0} ? '.' : '#';
    }
  }
  return lines;
}

Lines DrawTiles(const TileLists& tiles) {
  const int32_t columns = tiles.shape[3];
  Lines lines = {Cat("tiles of ", tiles.tile_queries, "x", tiles.tile_keys)};
  for (int32_t row = 0; row < tiles.shape[2]; ++row) {
    std::string& line = lines.emplace_back(columns, '.');
    for (int32_t i = 0; i < tiles.kv_num_blocks[row]; ++i) {
      line[tiles.kv_indices[row * columns + i]] = '+';
    }
    for (int32_t i = 0; i < tiles.full_kv_num_blocks[row]; ++i) {
      line[tiles.full_kv_indices[row * columns + i]] = '#';
    }
  }
  return lines;
}

}  // namespace

std::string DrawMask(const HostTensor* dense, const TileLists& tiles) {
  const Lines right = DrawTiles(tiles);
  const Lines left = dense == nullptr ? Lines() : DrawCells(*dense, tiles.tile_keys);
  const size_t width = left.empty() ? 0 : std::max(left.front().size(), left.back().size()) + 4;
  std::string picture;
  for (size_t i = 0; i < std::max(left.size(), right.size()); ++i) {
    std::string line = i < left.size() ? left[i] : "";
    line.resize(width, ' ');
    line += i < right.size() ? right[i] : "";
    absl::StripTrailingAsciiWhitespace(&line);
    picture += line + "\n";
  }
  return picture;
}

}  // namespace sardine::cli
