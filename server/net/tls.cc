#include "server/net/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <vector>

#include "base/file.h"
#include "base/status.h"

namespace sardine::net {
namespace {

constexpr int64_t kMaxPemBytes = 4 << 20;

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using PrivateKey = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

// OpenSSL's words for its last error, which it then forgets.
std::string TakeSslError() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "unknown error";
}

Bio EmptyBio() { return {BIO_new(BIO_s_mem()), BIO_free}; }

std::string TextOf(const Bio& bio) {
  char* data = nullptr;
  const auto size = BIO_get_mem_data(bio.get(), &data);
  return {data, static_cast<size_t>(size)};
}

absl::StatusOr<Bio> OpenPem(const std::string& path) {
  ASSIGN_OR_RETURN(std::string text, ReadFile(path, kMaxPemBytes));
  // Files that were joined may have one each, and OpenSSL would skip the block behind it.
  for (size_t at = 0; (at = text.find("\xEF\xBB\xBF", at)) != std::string::npos;) {
    text.replace(at, 3, "\n\n\n");
  }
  Bio bio = EmptyBio();
  BIO_write(bio.get(), text.data(), static_cast<int>(text.size()));
  BIO_set_mem_eof_return(bio.get(), 0);
  return bio;
}

absl::StatusOr<std::vector<Certificate>> ReadCertificates(const std::string& path) {
  ASSIGN_OR_RETURN(const Bio bio, OpenPem(path));
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(bio.get(), nullptr, nullptr, const_cast<char*>(""))) {
    certificates.emplace_back(next, X509_free);
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const std::string error = TakeSslError();
  if (!at_end) {
    return Invalid(path, ": certificate ", certificates.size() + 1, " is damaged: ", error);
  }
  if (certificates.empty()) return Invalid(path, ": it holds no certificate in PEM form");
  return certificates;
}

absl::StatusOr<PrivateKey> ReadPrivateKey(const std::string& path) {
  ASSIGN_OR_RETURN(const Bio bio, OpenPem(path));
  bool encrypted = false;
  // By default OpenSSL would ask on the terminal.
  const auto no_passphrase = [](char*, int, int, void* asked) {
    *static_cast<bool*>(asked) = true;
    return -1;
  };
  PrivateKey key(PEM_read_bio_PrivateKey(bio.get(), nullptr, no_passphrase, &encrypted),
                 EVP_PKEY_free);
  ERR_clear_error();
  if (key != nullptr) return key;
  return Invalid(path, encrypted ? ": the key has a passphrase; openssl pkey writes it without one"
                                 : ": it holds no private key in PEM form");
}

std::string PemOf(const Certificate& certificate) {
  const Bio bio = EmptyBio();
  PEM_write_bio_X509(bio.get(), certificate.get());
  return TextOf(bio);
}

absl::Status UseOwnCertificate(const TlsFiles& files, TlsIdentity& identity) {
  ASSIGN_OR_RETURN(const std::vector<Certificate> chain, ReadCertificates(files.certificate));
  ASSIGN_OR_RETURN(const PrivateKey key, ReadPrivateKey(files.key));
  if (X509_check_private_key(chain[0].get(), key.get()) != 1) {
    ERR_clear_error();
    return Invalid(files.key, " is not the key of the first certificate in ", files.certificate);
  }
  SSL_CTX* context = identity.context.get();
  const auto add = [&](const Certificate& link) {
    return SSL_CTX_add1_chain_cert(context, link.get()) == 1;
  };
  if (SSL_CTX_use_certificate(context, chain[0].get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, key.get()) != 1 ||
      !std::all_of(chain.begin() + 1, chain.end(), add)) {
    return Invalid(files.certificate, " cannot be used: ", TakeSslError());
  }
  for (const Certificate& link : chain) identity.chain += PemOf(link);
  const Bio bio = EmptyBio();
  PEM_write_bio_PrivateKey(bio.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  identity.key = TextOf(bio);
  return absl::OkStatus();
}

absl::Status RequireClientCertificates(const std::string& path, TlsIdentity& identity) {
  ASSIGN_OR_RETURN(const std::vector<Certificate> authorities, ReadCertificates(path));
  SSL_CTX* context = identity.context.get();
  for (const Certificate& authority : authorities) {
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get()) != 1 ||
        SSL_CTX_add_client_CA(context, authority.get()) != 1) {
      return Invalid(path, " cannot be used: ", TakeSslError());
    }
    identity.client_ca += PemOf(authority);
  }
  // An authority need not be a root, as it need not for gRPC.
  X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_PARTIAL_CHAIN);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Without a name for its sessions, OpenSSL fails every verified client that resumes one.
  const unsigned char name = 's';
  SSL_CTX_set_session_id_context(context, &name, 1);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TlsIdentity> TlsIdentity::Read(const TlsFiles& files) {
  TlsIdentity identity = {.context = {SSL_CTX_new(TLS_server_method()), SSL_CTX_free}};
  SSL_CTX* context = identity.context.get();
  if (context == nullptr) return absl::InternalError(TakeSslError());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);  // Tickets cost us no memory.
  RETURN_IF_ERROR(UseOwnCertificate(files, identity));
  if (files.client_ca.empty()) return identity;
  RETURN_IF_ERROR(RequireClientCertificates(files.client_ca, identity));
  return identity;
}

absl::StatusOr<std::string> ReadFirstCertificate(const std::string& path) {
  ASSIGN_OR_RETURN(const std::vector<Certificate> chain, ReadCertificates(path));
  return PemOf(chain[0]);
}

std::string PeerCertificateOf(const SSL& connection) {
  const Certificate certificate(SSL_get1_peer_certificate(&connection), X509_free);
  return certificate != nullptr ? PemOf(certificate) : "";
}

absl::Status Tls::Load(const TlsFiles& files) {
  absl::StatusOr<TlsIdentity> identity = TlsIdentity::Read(files);
  RETURN_IF_ERROR(Annotate(identity.status(), "TLS"));
  const std::scoped_lock lock(mutex_);
  identity_ = std::make_shared<const TlsIdentity>(*std::move(identity));
  return absl::OkStatus();
}

std::shared_ptr<const TlsIdentity> Tls::identity() const {
  const std::scoped_lock lock(mutex_);
  return identity_;
}

}  // namespace sardine::net
