// The distribution's abseil is built without TSan, which so never sees a Status's count drop. The
// suppression for that needs inlined frames, and the symbolizer loses some. This takes the place of
// the library's function, in the versions that have it.
#include "absl/status/status.h"

#if defined(SARDINE_TSAN) && ABSL_LTS_RELEASE_VERSION <= 20230802
void absl::Status::UnrefNonInlined(uintptr_t rep) {
  auto* shared = RepToPointer(rep);
  if (shared->ref.fetch_sub(1, std::memory_order_acq_rel) == 1) delete shared;
}
#endif
