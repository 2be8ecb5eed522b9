// The input is bytes from a client, and is tried in both protocols.
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/wire.h"

namespace sardine {

void FuzzOne(std::string_view input) {
  FuzzHttpBytes(input);
  FuzzGrpcMessage(input);
}

}  // namespace sardine
