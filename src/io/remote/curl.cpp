#include "io/remote/curl.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <vector>

#include "anyweights/files.h"
#include "core/text.h"
#include "io/paths.h"
#include "io/system/system.h"
#include "io/waiting.h"

namespace anyweights::remote {
namespace {

class Library {
  void* handle_ = load();

  static void* load() {
    for (const char* name : os::curl_libraries()) {
      if (void* handle = ::dlopen(name, RTLD_NOW | RTLD_LOCAL)) return handle;
    }
    throw missing();
  }

  static Error missing() {
    return {Error::Kind::unsupported,
            "reading a URL needs libcurl, which this machine lacks.",
            {.hint = "on Debian or Ubuntu: apt-get install libcurl4 ca-certificates"}};
  }

  template <class Function>
  Function* find(const char* name) const {
    void* function = ::dlsym(handle_, name);
    if (function == nullptr) throw missing();
    return reinterpret_cast<Function*>(function);
  }

  Library() { find<decltype(curl_global_init)>("curl_global_init")(CURL_GLOBAL_DEFAULT); }

 public:
  static const Library& get() {
    static const Library library;
    return library;
  }

  decltype(&curl_easy_init) create = find<decltype(curl_easy_init)>("curl_easy_init");
  decltype(&curl_easy_reset) reset = find<decltype(curl_easy_reset)>("curl_easy_reset");
  decltype(&curl_easy_cleanup) destroy = find<decltype(curl_easy_cleanup)>("curl_easy_cleanup");
  decltype(&curl_easy_setopt) set = find<decltype(curl_easy_setopt)>("curl_easy_setopt");
  decltype(&curl_easy_perform) perform = find<decltype(curl_easy_perform)>("curl_easy_perform");
  decltype(&curl_easy_getinfo) info = find<decltype(curl_easy_getinfo)>("curl_easy_getinfo");
  decltype(&curl_easy_strerror) words = find<decltype(curl_easy_strerror)>("curl_easy_strerror");
  decltype(&curl_getdate) date = find<decltype(curl_getdate)>("curl_getdate");
};

// Handles that are not in use, each with its open connections.
class Pool {
 public:
  static Pool& get() {
    static Pool& pool = *new Pool;  // Never destroyed: at exit, TLS may be gone already.
    return pool;
  }

  CURL* take() {
    const std::scoped_lock lock(mutex_);
    // After a fork they are the parent's, and even closing them would speak on its connections.
    if (std::exchange(process_, ::getpid()) != ::getpid()) idle_.clear();
    CURL* handle = idle_.empty() ? Library::get().create() : idle_.back();
    if (handle == nullptr) throw std::bad_alloc();
    if (!idle_.empty()) idle_.pop_back();
    return handle;
  }

  void give(CURL* handle, const Library& curl) {
    curl.reset(handle);
    const std::scoped_lock lock(mutex_);
    if (idle_.size() == kMostIdle) return curl.destroy(handle);
    idle_.push_back(handle);
  }

 private:
  static constexpr std::size_t kMostIdle = 32;

  Pool() { idle_.reserve(kMostIdle); }

  std::mutex mutex_;
  pid_t process_ = 0;
  std::vector<CURL*> idle_;
};

Reply::Mishap mishap_of(CURLcode code) {
  switch (code) {
    case CURLE_OK: return Reply::Mishap::none;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_URL_MALFORMAT: return Reply::Mishap::unreachable;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE: return Reply::Mishap::untrusted;
    default: return Reply::Mishap::dropped;
  }
}

class Exchange {
 public:
  Exchange(const Url& url, const Receiver& receiver) : reply_{url}, receiver_(receiver) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { Pool::get().give(handle_, curl_); }

  Reply run(const Message& message, const Settings& settings) {
    const std::vector<std::string>& headers = message.headers;
    std::vector<curl_slist> lines(headers.size());
    for (std::size_t i = 0; i < lines.size(); ++i) {
      lines[i] = {const_cast<char*>(headers[i].c_str()),
                  i + 1 < lines.size() ? &lines[i + 1] : nullptr};
    }
    set(CURLOPT_HTTPHEADER, lines.empty() ? nullptr : lines.data());
    configure(settings);
    describe(message);
    listen();

    const CURLcode code = curl_.perform(handle_);
    if (thrown_) std::rethrow_exception(thrown_);
    curl_.info(handle_, CURLINFO_RESPONSE_CODE, &reply_.status);
    const char* redirect = nullptr;
    curl_.info(handle_, CURLINFO_REDIRECT_URL, &redirect);
    if (redirect != nullptr) reply_.redirect = redirect;
    if (!satisfied_) reply_.mishap = mishap_of(code);
    reply_.cause = curl_.words(code);
    long tunnel = 0;
    curl_.info(handle_, CURLINFO_HTTP_CONNECTCODE, &tunnel);
    if (tunnel / 100 == 4) {
      reply_.mishap = Reply::Mishap::barred;
      reply_.status = tunnel;
    }
    return std::move(reply_);
  }

 private:
  template <class T>
  void set(CURLoption option, T value) {
    curl_.set(handle_, option, value);
  }

  void set_if_given(CURLoption option, const std::string& value) {
    if (!value.empty()) set(option, value.c_str());
  }

  // A libcurl that came with us was built elsewhere, and its default file is not on this machine.
  // Then the system's certificates count, or else those that came with it.
  std::string fallback_certificates() const {
    const char* own = nullptr;
    curl_.info(handle_, CURLINFO_CAINFO, &own);
    if (own == nullptr || ::access(own, R_OK) == 0) return {};
    if (std::string file = os::certificate_file(); !file.empty()) return file;
    Dl_info library{};
    if (::dladdr(reinterpret_cast<void*>(curl_.create), &library) == 0) return {};
    return parent_of(library.dli_fname) + "cacert.pem";
  }

  void configure(const Settings& settings) {
    constexpr std::uint64_t kDay = 86'400;
    const auto quiet = static_cast<long>(std::min(settings.quiet_seconds, kDay));
    set(CURLOPT_URL, reply_.url.text().c_str());
    set(CURLOPT_USERAGENT, "anyweights");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    set(CURLOPT_CONNECTTIMEOUT, std::min(quiet, 30L));
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, quiet);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (reply_.url.scheme == "http") set_if_given(CURLOPT_PROXY, settings.http_proxy);
    set_if_given(CURLOPT_CAINFO, settings.certificate_file.empty() ? fallback_certificates()
                                                                   : settings.certificate_file);
    set_if_given(CURLOPT_CAPATH, settings.certificate_folder);
  }

  void describe(const Message& message) {
    const std::string_view method = message.method;
    if (method == "PUT" || method == "POST") {
      set(CURLOPT_POSTFIELDS,
          message.body.empty() ? "" : reinterpret_cast<const char*>(message.body.data()));
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(message.body.size()));
      set(CURLOPT_UPLOAD_BUFFERSIZE, 512L << 10);
    }
    if (method != "GET") set(CURLOPT_CUSTOMREQUEST, message.method);
    if (message.key_id.empty()) return;
    const std::string scope = "aws:amz:" + message.region + ":s3";
    // An older one would send the secret itself, as a password.
    if (curl_.set(handle_, CURLOPT_AWS_SIGV4, scope.c_str()) != CURLE_OK) {
      throw Error(Error::Kind::unsupported, "this machine's libcurl cannot sign requests for S3.",
                  {.hint = "install libcurl 7.86 or later."});
    }
    set(CURLOPT_USERNAME, message.key_id.c_str());
    set(CURLOPT_PASSWORD, message.secret.c_str());
  }

  void listen() {
    for (const CURLoption data : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
      set(data, this);
    }
    set(CURLOPT_HEADERFUNCTION, &call<&Exchange::take_header>);
    set(CURLOPT_WRITEFUNCTION, &call<&Exchange::take_content>);
    set(CURLOPT_XFERINFOFUNCTION, &on_tick);
    set(CURLOPT_NOPROGRESS, 0L);
  }

  // An exception must not pass through libcurl.
  template <class Work>
  bool guarded(const Work& work) {
    try {
      work();
    } catch (...) {
      thrown_ = std::current_exception();
    }
    return !thrown_ && !satisfied_;
  }

  template <void (Exchange::*kTake)(std::string_view)>
  static std::size_t call(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    Exchange& self = *static_cast<Exchange*>(context);
    return self.guarded([&] { (self.*kTake)({data, size}); }) ? size : 0;
  }

  static int on_tick(void* context, curl_off_t /*to_get*/, curl_off_t /*got*/,
                     curl_off_t /*to_send*/, curl_off_t /*sent*/) {
    return static_cast<Exchange*>(context)->guarded(StopCheck::run_all) ? 0 : 1;
  }

  void take_header(std::string_view line) {
    constexpr std::size_t kMostHeaders = 256;
    constexpr std::string_view kSpace = " \t\r\n";
    if (line.starts_with("HTTP/")) reply_.headers.clear();  // Those of an interim reply.
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos || reply_.headers.size() == kMostHeaders) return;
    const std::size_t start = std::min(line.find_first_not_of(kSpace, colon + 1), line.size());
    const std::size_t end = std::max(line.find_last_not_of(kSpace) + 1, start);
    reply_.headers[lowercase(line.substr(0, colon))] = line.substr(start, end - start);
  }

  // Reading a short page of excuses to its end keeps the connection usable.
  void take_content(std::string_view data) {
    constexpr std::size_t kLongestPage = 64 << 10;
    curl_.info(handle_, CURLINFO_RESPONSE_CODE, &reply_.status);
    if (reply_.has_content()) {
      satisfied_ = !receiver_(reply_, std::as_bytes(std::span(data)));
    } else {
      satisfied_ = reply_.excuse.append(data).size() > kLongestPage;
    }
  }

  const Library& curl_ = Library::get();
  Reply reply_;
  const Receiver& receiver_;
  CURL* handle_ = Pool::get().take();
  std::exception_ptr thrown_;
  bool satisfied_ = false;
};

}  // namespace

std::string_view Reply::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

std::optional<double> seconds_until(const std::string& date) {
  const std::time_t then = Library::get().date(date.c_str(), nullptr);
  if (then < 0) return std::nullopt;
  return std::max(0.0, std::difftime(then, std::time(nullptr)));
}

Reply exchange(const Url& url, const Message& message, const Settings& settings,
               const Receiver& receiver) {
  return Exchange(url, receiver).run(message, settings);
}

}  // namespace anyweights::remote
