// Which web pages may call the HTTP port. A browser sends any page's request to any address that
// it can reach, loopback included, and says only in Origin and Host where the page came from.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace sardine::net {

class SitePolicy {
 public:
  // Each replaces its list with one that is separated by commas, in which * allows all. The error
  // goes on from the setting's name.
  absl::Status SetOrigins(std::string_view list);
  absl::Status SetHosts(std::string_view list);

  // `host` is the name or address that the server listens on. It is `guarded` if clients need a key
  // or a certificate. Until this is called, it is taken to be on loopback and unguarded.
  void DescribeServer(std::string_view host, bool loopback, bool guarded);

  // These take the fields' values, which are empty for a field that is missing.
  bool AllowsHost(std::string_view host) const;
  bool AllowsOrigin(std::string_view origin, std::string_view host) const;
  // Whether the operator has named it, so that its pages may read replies.
  bool SharesWith(std::string_view origin) const;

 private:
  // Whether no stranger's DNS can have led a browser here under that name.
  bool IsOwnName(std::string_view host) const;

  std::set<std::string> origins_;
  std::set<std::string> hosts_;
  std::string bound_name_;
  bool loopback_ = true;
  bool guarded_ = false;
};

}  // namespace sardine::net
