// Answers each line of JSON on standard input with one on standard output:
//
//   {"size": file}                            {"size": [width, height]}
//   {"decode": file, "to": file}              {"sizes": [[width, height]]}
//   {"open": folder, "max_tokens": n}         {"placeholder": text, "token": id, ...} or {}
//   {"width": n, "height": n}                 {"text": text, "views": [[rows, columns, ...]]}
//   {"cut": file, "to": file}                 {"sizes": [[width, height], ...]}
//
// or with {"error": message}. Pixels go end to end into the file `to`. To decode, a "filter" by its
// number resizes the picture to "width" and "height".
#include <fstream>
#include <initializer_list>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/json.h"
#include "base/json_writer.h"
#include "base/status.h"
#include "engine/image/resize.h"
#include "engine/vision/processor.h"

namespace sardine::vision {
namespace {

void WriteInts(std::initializer_list<int32_t> values, JsonWriter& out) {
  out.BeginArray();
  for (const int32_t value : values) out.Int(value);
  out.EndArray();
}

absl::StatusOr<std::string> FileAt(const Json& name) {
  ASSIGN_OR_RETURN(const std::string path, name.String());
  return ReadFile(path, INT32_MAX);
}

absl::StatusOr<image::Size> SizeIn(const Json& request) {
  image::Size size;
  ASSIGN_OR_RETURN(size.width, request["width"].Int(0, INT32_MAX));
  ASSIGN_OR_RETURN(size.height, request["height"].Int(0, INT32_MAX));
  return size;
}

absl::Status WritePixels(const std::vector<image::Rgb>& pictures, const Json& request,
                         JsonWriter& out) {
  ASSIGN_OR_RETURN(const std::string path, request["to"].String());
  std::ofstream file(path, std::ios::binary);
  out.Key("sizes").BeginArray();
  for (const image::Rgb& picture : pictures) {
    file.write(reinterpret_cast<const char*>(picture.bytes.data()), std::ssize(picture.bytes));
    WriteInts({picture.size.width, picture.size.height}, out);
  }
  out.EndArray();
  return absl::OkStatus();
}

absl::Status Decode(const Json& request, JsonWriter& out) {
  ASSIGN_OR_RETURN(const std::string file, FileAt(request["decode"]));
  std::vector<image::Rgb> pictures(1);
  ASSIGN_OR_RETURN(pictures[0], image::Decode(file));
  if (request.Has("filter")) {
    ASSIGN_OR_RETURN(const int64_t filter, request["filter"].Int(0, 2));
    ASSIGN_OR_RETURN(const image::Size size, SizeIn(request));
    pictures[0] = image::Resize(pictures[0], size, static_cast<image::Filter>(filter));
  }
  return WritePixels(pictures, request, out);
}

absl::Status Open(const Json& request, std::unique_ptr<Processor>& processor, JsonWriter& out) {
  ASSIGN_OR_RETURN(const std::string folder, request["open"].String());
  ProcessorOptions options;
  if (!request["max_tokens"].IsNull()) {
    ASSIGN_OR_RETURN(options.max_tokens, request["max_tokens"].Int(0, INT32_MAX));
  }
  ASSIGN_OR_RETURN(processor, Processor::Open(folder, options));
  if (!processor) return absl::OkStatus();
  out.Key("placeholder").String(processor->placeholder());
  out.Key("token").Int(processor->token());
  out.Key("side").Int(processor->format().side);
  out.Key("levels").Floats(processor->format().levels);
  out.Key("most_patches").Int(processor->MostPatches());
  out.Key("most_view_tokens").Int(processor->MostViewTokens());
  out.Key("settings").String(processor->Settings());
  return absl::OkStatus();
}

absl::Status LayOut(const Json& request, const Processor& processor, JsonWriter& out) {
  ASSIGN_OR_RETURN(const image::Size size, SizeIn(request));
  ASSIGN_OR_RETURN(const Layout layout, processor.LayOut(size));
  out.Key("text").String(layout.text).Key("views").BeginArray();
  for (const View& view : layout.views) {
    WriteInts({view.rows, view.columns, view.token_rows, view.token_columns}, out);
  }
  out.EndArray();
  return absl::OkStatus();
}

absl::Status Answer(const std::string& line, std::unique_ptr<Processor>& processor,
                    JsonWriter& out) {
  ASSIGN_OR_RETURN(const Json request, Json::Parse(line, "request"));
  if (request.Has("size")) {
    ASSIGN_OR_RETURN(const std::string file, FileAt(request["size"]));
    ASSIGN_OR_RETURN(const image::Size size, image::ReadSize(file));
    WriteInts({size.width, size.height}, out.Key("size"));
    return absl::OkStatus();
  }
  if (request.Has("decode")) return Decode(request, out);
  if (request.Has("open")) return Open(request, processor, out);
  if (!processor) return Invalid("no processor is open");
  if (!request.Has("cut")) return LayOut(request, *processor, out);
  ASSIGN_OR_RETURN(const std::string file, FileAt(request["cut"]));
  ASSIGN_OR_RETURN(const std::vector<image::Rgb> views, processor->Cut(file));
  return WritePixels(views, request, out);
}

}  // namespace
}  // namespace sardine::vision

int main() {
  std::unique_ptr<sardine::vision::Processor> processor;
  for (std::string line; std::getline(std::cin, line);) {
    sardine::JsonWriter out;
    const absl::Status status = sardine::vision::Answer(line, processor, out.BeginObject());
    if (!status.ok()) out.Key("error").String(std::string(status.message()));
    std::cout << out.EndObject().Take() << '\n' << std::flush;
  }
}
