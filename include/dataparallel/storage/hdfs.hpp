#pragma once

// Needs the CMake component `hdfs`.

#include <dataparallel/core/count.hpp>
#include <dataparallel/os/per_process.hpp>
#include <dataparallel/storage/detail/failed_data_nodes.hpp>
#include <dataparallel/storage/detail/hidden.hpp>
#include <dataparallel/storage/detail/names.hpp>
#include <dataparallel/storage/detail/retry_rule.hpp>
#include <dataparallel/storage/detail/webhdfs.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

/// How to reach a cluster over WebHDFS, and how long to try.
struct hdfs_storage_options {
    std::string host = {}; ///< Of the NameNode, or of HttpFS: a name or an address alone.
    count port = 9870;     ///< Its web port, not the one in `hdfs://` addresses. Hadoop 2 uses 50070.
    /// The absolute folder that names are relative to.
    std::string root = "/";
    /// For simple authentication.
    std::string user = {};
    /// If set, a redirect to plain HTTP is refused.
    bool https = false;
    std::string delegation_token = {}; ///< In its URL-safe text form. It is used in place of `user`.
    bool kerberos = false;             ///< SPNEGO, with the ticket that `kinit` left.
    std::string ca_file = {};          ///< For https; the system's authorities if empty.
    std::string standby_host = {};     ///< The other NameNode of a high-availability pair, on the same port.
    std::string proxy = {};            ///< None if empty, whatever the environment says.
    std::chrono::milliseconds timeout = std::chrono::seconds(60); ///< For each attempt.
    /// In a row. If it is set, and `retry_budget` is not, it is the only limit.
    /// A read resumes where it broke off, and one that gained 1 MiB counts anew.
    count max_retries = detail::retries_not_set;
    std::chrono::milliseconds retry_delay = std::chrono::milliseconds(250); ///< It doubles each time, up to 64-fold.
    /// From a call's first failure to the start of its last attempt. 5 minutes, unless `max_retries` is set.
    std::optional<std::chrono::milliseconds> retry_budget = {};
};

/// The traffic of an `hdfs_storage` and its copies.
struct hdfs_storage_stats {
    std::uint64_t requests = 0; ///< HTTP requests; a read takes two.
    std::uint64_t retries = 0;
    std::uint64_t bytes = 0; ///< Of files' content.

    friend void serialize(auto& archive, std::same_as<hdfs_storage_stats> auto& value) {
        archive(value.requests, value.retries, value.bytes);
    }
};

/// HDFS over WebHDFS. Making it contacts nothing. Copies share their connections and counters.
/// A forked child makes its own connections.
class hdfs_storage {
public:
    explicit hdfs_storage(hdfs_storage_options options)
        : state_(std::make_shared<state>(checked(std::move(options)))) {}

    /// Sorted by name.
    std::vector<file_info> list(std::string_view folder) const {
        std::vector<file_info> files;
        auto const top = detail::folder_prefix(folder, who);
        for (std::vector pending{top}; !pending.empty();) {
            auto const prefix = std::move(pending.back());
            pending.pop_back();
            if (prefix.size() > max_path_bytes) refuse(prefix.substr(0, 200), "the folders nest without end");
            try {
                for_each_entry(prefix, [&](detail::hdfs_entry& entry) {
                    entry.info.name.insert(0, prefix);
                    if (entry.is_folder) pending.push_back(entry.info.name + '/');
                    if (entry.is_file) files.push_back(std::move(entry.info));
                });
            } catch (missing_file_error const&) {
                // A running job removes its temporary folders at any time.
                if (!detail::is_in_hidden_folder(std::string_view(prefix).substr(top.size()))) throw;
            }
        }
        detail::sort_by_name(files);
        return files;
    }

    file_info stat(std::string_view name) const {
        detail::require_file_name(name, who);
        detail::hdfs_entry found{};
        retry(name, [&](attempts&) { return ask(name, "GETFILESTATUS", detail::parse_hdfs_status, found); });
        if (!found.is_file) refuse(name, "it is a folder or a link, not a file");
        return {std::string(name), found.info.size, found.info.modified};
    }

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        detail::require_file_name(name, who);
        if (path_of(name).find('%') != std::string::npos)
            refuse(name, "some DataNodes decode a '%' twice and open another file; rename it");
        auto const require_within = [&] { detail::require_within(name, stat(name).size, offset, out.size(), who); };
        if (out.empty() || offset >> 62 != 0) return require_within();
        std::size_t filled = 0;
        bool holds_untyped = false;
        retry(name, [&](attempts& tried) {
            auto const [answer, data_node] = open(name, offset + filled, out.subspan(filled));
            auto verdict = judge_hdfs(answer);
            if (verdict.kind == verdicts::refused || verdict.kind == verdicts::missing) return verdict;
            if (!data_node.empty() && verdict.kind != verdicts::unanswered) state_->has_reached_data_node = true;
            if (answer.is_typed)
                state_->gives_types = true;
            else if (answer.received != 0)
                holds_untyped = true;
            if (holds_untyped && state_->gives_types) { // Those bytes were not this server's, so the read starts over.
                filled = 0;
                holds_untyped = false;
                verdict = detail::foreign_answer("a body without a content type");
            } else {
                state_->bytes += answer.received;
                filled += answer.received;
                if (filled == out.size()) return detail::hdfs_verdict{};
                if (answer.received >= progress_bytes) tried.restart();
            }
            if (verdict.kind == verdicts::good) verdict = {verdicts::transient, "the answer ended early"};
            // Servers answer a read past the end in several ways, none of which says so plainly.
            if (verdict.kind == verdicts::transient && answer.transport == CURLE_OK && answer.status < 500)
                require_within();
            if (!data_node.empty() && verdict.kind != verdicts::standby) {
                verdict.blames_data_node = true;
                // The NameNode redirects to a name, and looks up what is excluded by its address.
                for (auto const* host : {&data_node, &answer.address}) state_->failed_nodes.get().add(*host);
            }
            return verdict;
        });
    }

    hdfs_storage_stats stats() const { return {state_->requests, state_->rule.retries(), state_->bytes}; }

private:
    using verdicts = detail::hdfs_verdict::kinds;
    using attempts = detail::retry_rule::attempts;
    static constexpr std::string_view who = "hdfs_storage";
    static constexpr std::string_view api = "/webhdfs/v1";
    static constexpr std::size_t max_path_bytes = 32'000; // HDFS allows 8,000 characters.
    static constexpr std::size_t progress_bytes = 1 << 20;

    struct state {
        explicit state(hdfs_storage_options given)
            : options(std::move(given)), http({options.proxy, options.ca_file, options.https}), rule(options, who) {}

        hdfs_storage_options const options;
        detail::http_client http;
        detail::retry_rule rule;
        detail::os::per_process<detail::failed_data_nodes> failed_nodes;
        std::atomic<bool> uses_standby = false;
        std::atomic<bool> has_reached_data_node = false;
        std::atomic<bool> gives_types = false; // A file's bytes have come with a content type.
        std::atomic<bool> can_page = true;
        std::atomic<std::uint64_t> requests = 0;
        std::atomic<std::uint64_t> bytes = 0;
    };

    struct reply {
        detail::http_answer answer;
        std::string data_node; // The host that the request was redirected to, if any.
    };

    static hdfs_storage_options checked(hdfs_storage_options options) {
        auto const reject = [](auto const&... why) { detail::fail<config_error>(who, ": ", why...); };
        if (options.host.empty()) reject("host is empty; set it to the NameNode's name");
        for (auto* const host : {&options.host, &options.standby_host}) {
            bool const is_ipv6 = std::ranges::count(*host, ':') > 1 && host->find('/') == std::string::npos;
            if (is_ipv6 && !host->starts_with('[')) *host = '[' + *host + ']';
            if (detail::percent_encode(*host, is_ipv6 ? "[:]" : "") != *host)
                reject("the host '", *host, "' is not a name or an address alone; set port, root and https apart");
        }
        if (options.port == 0 || options.port > 65535) reject("port is ", options.port, "; it is usually 9870");
        if (options.timeout.count() <= 0) reject("timeout is ", options.timeout.count(), " ms; it must be positive");
        if (!options.root.starts_with('/')) reject("root is '", options.root, "'; give a path that starts with '/'");
        if (options.root != "/" && options.root.ends_with('/')) options.root.pop_back();
        if (options.root != "/" && !detail::is_file_name(std::string_view(options.root).substr(1)))
            reject("root is '", options.root, "'; write it without '.', '..' or an empty part");
        if (options.root != "/") options.root += '/';
        if (options.kerberos && (curl_version_info(CURLVERSION_NOW)->features & CURL_VERSION_SPNEGO) == 0)
            reject("kerberos is set, but this libcurl lacks SPNEGO; use another, or a delegation_token");
        return options;
    }

    std::string path_of(std::string_view name) const { return state_->options.root + std::string(name); }

    std::string server(bool standby) const {
        auto const& options = state_->options;
        return detail::message(options.https ? "https://" : "http://", standby ? options.standby_host : options.host,
                               ':', options.port);
    }

    template <class Error = detail::permanent_storage_error>
    [[noreturn]] void refuse(std::string_view name, std::string reason) const {
        auto const& token = state_->options.delegation_token;
        for (auto at = reason.find(token); !token.empty() && at != std::string::npos; at = reason.find(token, at + 3))
            reason.replace(at, token.size(), "***");
        detail::fail<Error>(who, ": '", path_of(name), "' at ", server(state_->uses_standby), ": ", reason);
    }

    /// One attempt, with its redirects, under one deadline.
    reply fetch(std::string_view name, std::string_view operation, std::span<std::byte> out = {}) const {
        using namespace std::chrono;
        auto const& options = state_->options;
        auto const path = detail::percent_encode(path_of(name), "/");
        auto const first = server(state_->uses_standby) + '/';
        auto url = detail::message(first, api.substr(1), path, "?op=", operation);
        if (!options.delegation_token.empty())
            url += "&delegation=" + detail::percent_encode(options.delegation_token);
        else if (!options.user.empty())
            url += "&user.name=" + detail::percent_encode(options.user);
        auto const start = steady_clock::now();
        for (int hops = 0;; ++hops) {
            auto const left = options.timeout - duration_cast<milliseconds>(steady_clock::now() - start);
            ++state_->requests;
            auto answer = state_->http.get(
                {url, std::max(left, milliseconds(1)), options.kerberos && url.starts_with(first), out});
            if (answer.location.empty() || answer.transport != CURLE_OK) {
                if (hops == 0) return {std::move(answer), {}};
                if (answer.transport != CURLE_OK)
                    answer.transport_failure += " (redirected to " + url.substr(0, url.find('/', 8)) + ')';
                auto const host = url.find("//") + 2;
                return {std::move(answer), url.substr(host, url.find_first_of(":/", host) - host)};
            }
            if (hops == 4) refuse(name, "the server redirects in a circle");
            // The NameNode respells the path with a bare '+', which some DataNodes read as a space.
            url = std::move(answer.location);
            if (auto const query = url.find('?'), at = url.find(api); at < query && query != std::string::npos)
                url.replace(at + api.size(), query - at - api.size(), path);
        }
    }

    /// Avoids the DataNodes that have failed, unless no other has the block.
    reply open(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        auto const operation = detail::message("OPEN&offset=", offset, "&length=", out.size());
        if (auto const failed = state_->failed_nodes.get().hosts(); !failed.empty()) {
            auto got = fetch(name, operation + "&excludedatanodes=" + detail::percent_encode(failed, ","), out);
            auto const verdict = judge_hdfs(got.answer);
            bool const is_refused = verdict.blames_data_node || got.answer.status == 400 || got.answer.status == 500;
            if (!got.data_node.empty() || !is_refused) return got;
            state_->failed_nodes.get().clear();
        }
        return fetch(name, operation, out);
    }

    /// One attempt at an operation whose answer is JSON.
    template <class Result>
    detail::hdfs_verdict ask(std::string_view name, std::string_view operation, Result (*parse)(std::string const&),
                             Result& result) const try {
        auto const answer = fetch(name, operation).answer;
        auto verdict = judge_hdfs(answer);
        if (verdict.kind == verdicts::good) result = parse(answer.text);
        return verdict;
    } catch (nlohmann::json::exception const& failure) {
        return detail::foreign_answer(failure.what());
    } catch (data_error const& failure) {
        return detail::foreign_answer(failure.what());
    }

    /// A page of a folder's entries, or all of them if the server has no pages, as before Hadoop 2.8.
    detail::hdfs_listing list_after(std::string const& prefix, std::string const& last) const {
        detail::hdfs_listing page;
        retry(prefix, [&](attempts&) {
            auto const list_by = [&](std::string const& operation) {
                return ask(prefix, operation, detail::parse_hdfs_listing, page);
            };
            if (!last.empty()) return list_by("LISTSTATUS_BATCH&startAfter=" + detail::percent_encode(last));
            if (state_->can_page)
                if (auto paged = list_by("LISTSTATUS_BATCH"); paged.kind != verdicts::refused) return paged;
            auto whole = list_by("LISTSTATUS");
            if (whole.kind == verdicts::good) state_->can_page = false;
            return whole;
        });
        return page;
    }

    template <class Visit>
    void for_each_entry(std::string const& prefix, Visit visit) const {
        std::set<std::string> page_ends;
        for (std::string last;;) {
            auto page = list_after(prefix, last);
            if (!page.entries.empty()) last = page.entries.back().info.name;
            if (page.has_more && !page_ends.insert(last).second)
                refuse(prefix, detail::message("the server's listing does not get past '", last, "'"));
            for (auto& entry : page.entries) {
                if (entry.info.name.empty()) refuse<missing_file_error>(prefix, "it is a file, not a folder");
                visit(entry);
            }
            if (!page.has_more) return;
        }
    }

    /// A NameNode that answers does not show that this machine can reach the DataNodes.
    detail::failure_kind kind_of(detail::hdfs_verdict const& verdict) const {
        using enum detail::failure_kind;
        if (verdict.kind != verdicts::unanswered) return transient;
        if (!verdict.blames_data_node) return unanswered;
        return state_->has_reached_data_node ? transient : doubtful;
    }

    template <class Attempt>
    void retry(std::string_view name, Attempt attempt) const {
        bool const has_standby = !state_->options.standby_host.empty();
        for (attempts tried(state_->rule);;) {
            bool was_standby = state_->uses_standby;
            detail::hdfs_verdict verdict = attempt(tried);
            if (verdict.kind == verdicts::good) return tried.succeed();
            if (verdict.kind == verdicts::refused) refuse(name, verdict.reason);
            if (verdict.kind != verdicts::unanswered) state_->rule.note_answer();
            if (verdict.kind == verdicts::missing) refuse<missing_file_error>(name, verdict.reason);
            if (verdict.kind == verdicts::standby && !has_standby)
                verdict.reason += "; set standby_host to the other NameNode";
            if (!tried.wait_to_retry(kind_of(verdict))) refuse(name, tried.explain(verdict.reason));
            // Of the threads that fail together, only one changes over.
            if (has_standby && !verdict.blames_data_node)
                state_->uses_standby.compare_exchange_strong(was_standby, !was_standby);
        }
    }

    std::shared_ptr<state> state_;
};

} // namespace dataparallel
