// The input is bytes from a client, and is tried in both protocols.
//
// How the bytes are cut must change no HTTP request. The count of a gRPC request's fields must miss
// nothing that Protobuf parses.
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/wire.h"

namespace sardine {

void FuzzOne(std::string_view input) {
  FuzzHttpBytes(input);
  FuzzGrpcMessage(input);
}

}  // namespace sardine
