#pragma once

// What the answers of WebHDFS mean.

#include <dataparallel/storage/detail/http.hpp>
#include <dataparallel/storage/storage.hpp>

#include <nlohmann/json.hpp>

#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

struct hdfs_verdict {
    /// `unanswered` is silence, or a reply from something else than WebHDFS.
    enum kinds { good, missing, refused, transient, unanswered, standby };

    kinds kind = good;
    std::string reason = {};
    /// Another NameNode would do no better.
    bool blames_data_node = false;
};

inline std::string first_line(std::string const& text) {
    return text.substr(0, std::min(text.find('\n'), std::size_t{300}));
}

inline hdfs_verdict foreign_answer(std::string const& text) {
    return {hdfs_verdict::unanswered,
            message("the answer is not that of WebHDFS (", first_line(text), "); check the port and any proxy")};
}

/// The status alone says little: a denied read, an offset past the end and a standby NameNode are all 403.
inline hdfs_verdict judge_hdfs(http_answer const& answer) {
    using enum hdfs_verdict::kinds;
    if (answer.is_page) return foreign_answer(answer.text);
    if (answer.is_too_long) return {refused, "the server sent more than was asked for"};
    if (answer.transport == CURLE_PEER_FAILED_VERIFICATION || answer.transport == CURLE_SSL_CACERT_BADFILE)
        return {refused, answer.transport_failure + "; set ca_file to the cluster's certificate authority"};
    if (answer.transport == CURLE_UNSUPPORTED_PROTOCOL || answer.transport == CURLE_URL_MALFORMAT ||
        answer.transport == CURLE_SSL_CONNECT_ERROR)
        return {answer.transport == CURLE_SSL_CONNECT_ERROR ? unanswered : refused,
                answer.transport_failure + "; check host, port and https"};
    if (answer.transport != CURLE_OK && answer.status < 400)
        return {answer.status == 0 ? unanswered : transient, answer.transport_failure};
    if (answer.status == 200) return {};

    auto const body = nlohmann::json::parse(answer.text, nullptr, false);
    auto const field = [&](char const* name) {
        auto const remote = body.find("RemoteException");
        return remote != body.end() && remote->contains(name) && remote->at(name).is_string()
                   ? remote->at(name).get<std::string>()
                   : std::string();
    };
    auto const exception = field("exception");
    auto const said = first_line(exception.empty() ? answer.text : field("message"));
    auto const reason = message("HTTP ", answer.status, exception.empty() ? "" : " ", exception, ": ", said);
    auto const mentions = [&](std::string_view word) { return reason.find(word) != std::string::npos; };
    if (exception == "FileNotFoundException" || exception == "ParentNotDirectoryException") return {missing, reason};
    if (mentions("StandbyException") || mentions("not supported in state standby")) return {standby, reason};
    if (answer.status == 401 || mentions("AccessControlException") || mentions("Permission denied") ||
        exception == "SecurityException" || exception == "AuthorizationException" || exception == "InvalidToken")
        return {refused, reason + "; check user, delegation_token or kerberos, and the permissions"};
    if (answer.status == 501 || exception.starts_with("Unresolved")) return {refused, reason};
    if (answer.status >= 500 || answer.status == 408 || answer.status == 429 ||
        (answer.status == 403 && !exception.empty()))
        return {transient, reason, mentions("No active nodes") || mentions("Failed to find datanode")};
    if (!exception.empty()) return {refused, reason};
    return {refused, reason + "; is this the port of WebHDFS? It is usually 9870, or 50070 in Hadoop 2"};
}

struct hdfs_entry {
    file_info info; // Its name is the last part only, and empty for the path that was asked for.
    bool is_file;
    bool is_folder;
};

struct hdfs_listing {
    std::vector<hdfs_entry> entries;
    bool has_more = false;
};

/// Throws what nlohmann JSON throws, or `data_error`.
inline hdfs_entry parse_hdfs_entry(nlohmann::json const& status) {
    auto name = status.at("pathSuffix").get<std::string>();
    auto const type = status.at("type").get<std::string>();
    if (!status.at("length").is_number_unsigned() || name.find('/') != std::string::npos ||
        (!name.empty() && !is_file_name(name)) || (type != "FILE" && type != "DIRECTORY" && type != "SYMLINK"))
        fail<data_error>("no file is like ", status.dump());
    auto const nanoseconds = status.at("modificationTime").get<std::uint64_t>() * 1'000'000;
    return {{std::move(name), status.at("length").get<std::uint64_t>(), static_cast<std::int64_t>(nanoseconds)},
            type == "FILE",
            type == "DIRECTORY"};
}

/// The answer to GETFILESTATUS. It throws like `parse_hdfs_entry`.
inline hdfs_entry parse_hdfs_status(std::string const& text) {
    return parse_hdfs_entry(nlohmann::json::parse(text).at("FileStatus"));
}

/// The answer to LISTSTATUS or LISTSTATUS_BATCH. It throws like `parse_hdfs_entry`.
inline hdfs_listing parse_hdfs_listing(std::string const& text) {
    using nlohmann::json;
    hdfs_listing found;
    // Each entry is taken out as it ends, since a tree of them all takes several times the memory of the text.
    auto const body = json::parse(text, [&](int depth, json::parse_event_t event, json const& value) {
        if (event != json::parse_event_t::object_end || depth < 3 || !value.contains("pathSuffix")) return true;
        found.entries.push_back(parse_hdfs_entry(value));
        return false;
    });
    json const* page = &body;
    if (auto const batch = body.find("DirectoryListing"); batch != body.end()) {
        page = &batch->at("partialListing");
        found.has_more = batch->at("remainingEntries").get<std::int64_t>() != 0;
    }
    if (json const& rest = page->at("FileStatuses").at("FileStatus"); !rest.is_array() || !rest.empty())
        fail<data_error>("no list of files is like ", rest.dump());
    return found;
}

} // namespace dataparallel::detail
