#pragma once

#include <dataparallel/core/error.hpp>
#include <dataparallel/os/per_process.hpp>
#include <dataparallel/storage/detail/names.hpp>

#include <curl/curl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Leaves only letters, digits, "-._~" and those of `kept` as they are.
inline std::string percent_encode(std::string_view text, std::string_view kept = {}) {
    std::string encoded;
    for (char const letter : text) {
        auto const code = static_cast<unsigned char>(letter);
        bool const is_plain = (code >= '0' && code <= '9') || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z') ||
                              std::string_view("-._~").find(letter) < 4 || kept.find(letter) < kept.size();
        if (is_plain)
            encoded += letter;
        else
            encoded += {'%', "0123456789ABCDEF"[code >> 4], "0123456789ABCDEF"[code & 15]};
    }
    return encoded;
}

/// Whether a body is something else than a file's bytes: by its type or, if it has none, by how it starts.
inline bool is_page(char const* content_type, std::string_view body) {
    if (content_type != nullptr) {
        std::string_view const type = content_type;
        return !has_suffix(type.substr(0, type.find_first_of("; ")), "/octet-stream");
    }
    body.remove_prefix(std::min(body.size(), body.find_first_not_of(" \t\r\n")));
    constexpr std::array<std::string_view, 6> tags{"<!doctype html", "<html", "<head", "<title", "<body", "<h1"};
    return std::ranges::any_of(tags, [&](std::string_view tag) { return has_suffix(body.substr(0, tag.size()), tag); });
}

struct http_settings {
    std::string proxy;
    std::string ca_file;
    bool https_only = false;
};

struct http_request {
    std::string url;
    std::chrono::milliseconds timeout;
    bool negotiate = false;
    std::span<std::byte> out =
        {}; // If not empty, it takes the body of a 200 in place of `text`, unless that is a page.
};

struct http_answer {
    CURLcode transport = CURLE_OK;
    std::string transport_failure;
    long status = 0;
    std::string address; // The IP address that was tried, if it is known and no proxy's.
    std::string location;
    std::string text;
    std::size_t received = 0; // Of `out`.
    bool is_too_long = false;
    bool is_page = false;  // It came in place of the bytes for `out`.
    bool is_typed = false; // The bytes in `out` came with a content type.
};

/// GET for any number of threads, over connections that are kept. It follows no redirect and repeats nothing.
class http_client {
public:
    explicit http_client(http_settings settings) : settings_(std::move(settings)) {
        static CURLcode const started = curl_global_init(CURL_GLOBAL_DEFAULT);
        if (started != CURLE_OK) fail<storage_error>("libcurl did not start: ", curl_easy_strerror(started));
    }

    http_answer get(http_request const& request) {
        auto connection = borrow();
        transfer state{connection.get(), request.out, {}};
        std::array<char, CURL_ERROR_SIZE> failure{};
        set(state.curl, CURLOPT_URL, request.url.c_str());
        set(state.curl, CURLOPT_TIMEOUT_MS, static_cast<long>(request.timeout.count()));
        set(state.curl, CURLOPT_HTTPAUTH, request.negotiate ? CURLAUTH_NEGOTIATE : CURLAUTH_BASIC);
        set(state.curl, CURLOPT_USERPWD, request.negotiate ? ":" : nullptr);
        set(state.curl, CURLOPT_WRITEDATA, &state);
        set(state.curl, CURLOPT_OPENSOCKETDATA, &state);
        set(state.curl, CURLOPT_ERRORBUFFER, failure.data());
        auto& answer = state.answer;
        answer.transport = curl_easy_perform(state.curl);
        set(state.curl, CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
        if (answer.transport != CURLE_OK)
            answer.transport_failure = failure[0] != 0 ? failure.data() : curl_easy_strerror(answer.transport);
        curl_easy_getinfo(state.curl, CURLINFO_RESPONSE_CODE, &answer.status);
        char const* location = nullptr;
        curl_easy_getinfo(state.curl, CURLINFO_REDIRECT_URL, &location);
        if (location != nullptr) answer.location = location;
        char const* address = nullptr;
        curl_easy_getinfo(state.curl, CURLINFO_PRIMARY_IP, &address);
        if (answer.address.empty() && address != nullptr) answer.address = address;
        if (!settings_.proxy.empty()) answer.address.clear();
        idle_handles& idle = idle_.get();
        std::scoped_lock const lock(idle.mutex);
        idle.handles.push_back(std::move(connection));
        return std::move(answer);
    }

private:
    static constexpr std::size_t max_text_bytes = std::size_t{1} << 30;

    struct closer {
        void operator()(CURL* curl) const { curl_easy_cleanup(curl); }
    };
    using handle = std::unique_ptr<CURL, closer>;

    struct idle_handles {
        std::mutex mutex;
        std::vector<handle> handles;
    };

    struct transfer {
        CURL* curl;
        std::span<std::byte> out;
        http_answer answer;
    };

    template <class Value>
    static void set(CURL* curl, CURLoption option, Value value) {
        if (auto const code = curl_easy_setopt(curl, option, value); code != CURLE_OK)
            fail<storage_error>("libcurl refused option ", static_cast<int>(option), ": ", curl_easy_strerror(code));
    }

    static std::size_t receive(char* data, std::size_t, std::size_t size, void* context) noexcept try {
        auto& [curl, out, answer] = *static_cast<transfer*>(context);
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &answer.status);
        bool const wants_data = answer.status == 200 && !out.empty();
        if (wants_data && answer.received == 0 && !answer.is_page) {
            char const* type = nullptr;
            curl_easy_getinfo(curl, CURLINFO_CONTENT_TYPE, &type);
            answer.is_page = is_page(type, {data, size});
            answer.is_typed = type != nullptr && !answer.is_page;
        }
        bool const is_data = wants_data && !answer.is_page;
        answer.is_too_long = size > (is_data ? out.size() - answer.received : max_text_bytes - answer.text.size());
        if (answer.is_too_long) return 0;
        if (is_data) {
            std::memcpy(out.data() + answer.received, data, size);
            answer.received += size;
        } else {
            answer.text.append(data, size);
        }
        return size;
    } catch (...) {
        return 0;
    }

    /// libcurl does not tell the address of a connection that failed.
    static curl_socket_t open_socket(void* context, curlsocktype, curl_sockaddr* to) noexcept try {
        std::array<char, INET_ADDRSTRLEN> text{};
        if (to->family == AF_INET &&
            ::getnameinfo(&to->addr, to->addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0)
            static_cast<transfer*>(context)->answer.address = text.data();
        return ::socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
    } catch (...) {
        return CURL_SOCKET_BAD;
    }

    handle borrow() {
        {
            idle_handles& idle = idle_.get();
            std::scoped_lock const lock(idle.mutex);
            if (!idle.handles.empty()) {
                auto kept = std::move(idle.handles.back());
                idle.handles.pop_back();
                return kept;
            }
        }
        handle made(curl_easy_init());
        if (!made) fail<storage_error>("libcurl could not make a connection handle");
        set(made.get(), CURLOPT_NOSIGNAL, 1L);
        set(made.get(), CURLOPT_WRITEFUNCTION, static_cast<curl_write_callback>(&receive));
        set(made.get(), CURLOPT_BUFFERSIZE, 512L << 10);
        set(made.get(), CURLOPT_OPENSOCKETFUNCTION, static_cast<curl_opensocket_callback>(&open_socket));
        set(made.get(), CURLOPT_CONNECTTIMEOUT, 20L);
        // In memory. The server's cookie spares later requests a Kerberos round.
        set(made.get(), CURLOPT_COOKIEFILE, "");
        set(made.get(), CURLOPT_PROXY, settings_.proxy.c_str());
#if LIBCURL_VERSION_NUM >= 0x075500
        set(made.get(), CURLOPT_PROTOCOLS_STR, settings_.https_only ? "https" : "http,https");
#else
        set(made.get(), CURLOPT_PROTOCOLS,
            static_cast<long>(CURLPROTO_HTTPS | (settings_.https_only ? 0 : CURLPROTO_HTTP)));
#endif
        if (!settings_.ca_file.empty()) set(made.get(), CURLOPT_CAINFO, settings_.ca_file.c_str());
        return made;
    }

    http_settings settings_;
    os::per_process<idle_handles> idle_;
};

} // namespace dataparallel::detail
