#include "server/api/image_fields.h"

#include <utility>

#include "base/error_details.h"
#include "server/images/inline_file.h"

namespace sardine::api {
namespace {

chat::Image NamedImage(absl::StatusOr<chat::Image> image, std::string field, FieldReader& fields) {
  if (!image.ok()) {
    fields.Check(Prepend(ErrorDetails::Of(Field::AsSent(std::move(field)), " "), image.status()));
    return {};
  }
  image->field = std::move(field);
  return *std::move(image);
}

}  // namespace

chat::Image ReadImagePart(const Json& part, const std::string& path, FieldReader& fields) {
  if (const Json id = part["file_id"]; !id.IsNull()) {
    fields.Refuse(id, ": the server keeps no files, so give image_url");
  }
  for (const char* size : {"min_pixels", "max_pixels", "resized_width", "resized_height"}) {
    if (!part[size].IsNull()) fields.Refuse(part[size], ": resize the image before sending it");
  }
  const Json given = fields.Required(part["image_url"]);
  // LiteLLM's `format` is a media type.
  if (given.IsObject()) fields.RefuseOthers(given, {"url", "detail", "format"});
  // The model's own processor decides how large a picture is.
  for (const Json& holder : {part, given}) {
    fields.OneOf(holder["detail"], {"auto", "low", "high", "original"});
  }
  const std::string url = fields.RequiredString(given.IsObject() ? given["url"] : given);
  return NamedImage(images::FromUrl(url), path + ".image_url", fields);
}

chat::Image ReadImageBlock(const Json& block, const std::string& path, FieldReader& fields) {
  fields.RefuseOthers(block, {"type", "source", "cache_control"});
  const Json source = fields.Required(block["source"]);
  if (!source.IsObject()) fields.Expect(source, "an object");
  const std::string type = fields.RequiredString(source["type"]);
  if (type == "url") {
    fields.RefuseOthers(source, {"type", "url"});
    return NamedImage(images::FromUrl(fields.RequiredString(source["url"])), path + ".source",
                      fields);
  }
  if (type != "base64") fields.RefuseType(source, R"("base64" or "url")");
  fields.RefuseOthers(source, {"type", "media_type", "data"});
  fields.String(source["media_type"]);  // The file itself says what it is.
  return NamedImage(images::FromBase64(fields.RequiredString(source["data"])), path + ".source",
                    fields);
}

}  // namespace sardine::api
