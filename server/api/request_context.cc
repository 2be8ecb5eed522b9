#include "server/api/request_context.h"

#include "server/api/errors.h"

namespace sardine::api {

bool RequestContext::Accept(FieldReader& fields) const {
  const absl::Status status = fields.Finish();
  if (!status.ok()) Fail(status);
  return status.ok();
}

void RequestContext::Fail(const absl::Status& status) const {
  responder->Fail(ToHttpError(status, field_names));
}

}  // namespace sardine::api
