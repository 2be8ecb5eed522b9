// A connection's bytes, through TLS or not. It is for http_server.cc alone, being slow to compile.
#pragma once

#include <optional>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>

#include "base/status.h"
#include "server/net/tls.h"

namespace sardine::http {

// Handlers are asio's, and must keep it alive. One read and one write may be under way at a time.
class ByteStream {
 public:
  using ErrorCode = boost::system::error_code;
  using Executor = boost::asio::io_context::executor_type;
  using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, Executor>;

  // `identity` is null for no TLS.
  ByteStream(Socket socket, const net::TlsIdentity* identity) : socket_(std::move(socket)) {
    if (identity == nullptr) return;
    SSL* ssl = SSL_new(identity->context.get());
    SARDINE_CHECK(ssl != nullptr);
    tls_.emplace(socket_, ssl);
  }

  Executor executor() { return socket_.get_executor(); }

  // Before all else. With no TLS it calls back at once.
  template <typename Handler>
  void Handshake(Handler done) {
    if (!tls_) return done(ErrorCode());
    tls_->async_handshake(boost::asio::ssl::stream_base::server, std::move(done));
  }

  // After the handshake. Empty if the client showed none.
  std::string PeerCertificate() {
    return tls_ ? net::PeerCertificateOf(*tls_->native_handle()) : "";
  }

  static bool IsPlainHttp(ErrorCode handshake_error) {
    return handshake_error.category() == boost::asio::error::get_ssl_category() &&
           ERR_GET_REASON(handshake_error.value()) == SSL_R_HTTP_REQUEST;
  }
  // After such an error, so that the client can be told what it did.
  void DropTls() { plain_ = true; }

  template <typename Handler>
  void ReadSome(boost::asio::mutable_buffer buffer, Handler done) {
    if (tls_ && !plain_) return tls_->async_read_some(buffer, std::move(done));
    socket_.async_read_some(buffer, std::move(done));
  }

  template <typename Handler>
  void WriteSome(boost::asio::const_buffer buffer, Handler done) {
    if (tls_ && !plain_) return tls_->async_write_some(buffer, std::move(done));
    socket_.async_write_some(buffer, std::move(done));
  }

  // Tells the client that nothing more will come. `owner` is held for as long as that takes.
  // Once OpenSSL has said so, it takes more data for an error. So a client that is `still_sending`
  // is told by TCP alone.
  void EndWriting(const std::shared_ptr<void>& owner, bool still_sending) {
    if (tls_ && !plain_ && !still_sending) return tls_->async_shutdown([owner](ErrorCode) {});
    ErrorCode ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
  }

  void Close() {
    ErrorCode ignored;
    std::ignore = socket_.close(ignored);
  }

 private:
  Socket socket_;
  std::optional<boost::asio::ssl::stream<Socket&>> tls_;
  bool plain_ = false;
};

}  // namespace sardine::http
