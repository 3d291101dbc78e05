#pragma once

// What the retry rule must know of Arrow's file systems.

#include <dataparallel/storage/detail/permanent_error.hpp>
#include <dataparallel/storage/detail/retry_rule.hpp>

#include <arrow/filesystem/filesystem.h>
#include <arrow/util/config.h>
#include <arrow/util/io_util.h>
#ifdef ARROW_S3
#include <arrow/filesystem/s3fs.h>
#endif

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <string_view>

namespace dataparallel::detail {

/// The S3 client receives the text of an error into the buffer of the read, and loses the cause if it does not fit.
/// The second spelling is libcurl's code for a failed write.
inline bool is_lost_for_lack_of_room(arrow::Status const& status) {
    std::string_view const text = status.message();
    return text.find("Failed to flush response stream") != std::string_view::npos ||
           text.find("curlCode: 23,") != std::string_view::npos;
}

/// Arrow gives the cause of a failure on S3 only as text: "... AWS Error SLOW_DOWN during GetObject operation: ...".
inline failure_kind kind_of_arrow_failure(arrow::Status const& status) {
    if (!status.IsIOError()) return failure_kind::permanent;
    if (int const code = arrow::internal::ErrnoFromStatus(status); code != 0)
        return is_permanent_errno(code) ? failure_kind::permanent : failure_kind::unanswered;
    if (is_lost_for_lack_of_room(status)) return failure_kind::unanswered;
    constexpr std::string_view marker = "AWS Error ";
    std::string_view const text = status.message();
    auto const at = text.rfind(marker);
    if (at == std::string_view::npos) return failure_kind::doubtful;
    auto const is_one_of = [cause = text.substr(at + marker.size())](std::initializer_list<std::string_view> names) {
        return std::ranges::any_of(names, [&](std::string_view name) { return cause.starts_with(name); });
    };
    if (is_one_of({"SLOW_DOWN", "THROTTLING", "SERVICE_UNAVAILABLE", "INTERNAL_FAILURE", "REQUEST_TIMEOUT",
                   "UNKNOWN (HTTP status 5", "UNKNOWN (HTTP status 408", "UNKNOWN (HTTP status 429"}))
        return failure_kind::transient;
    if (is_one_of({"NETWORK_CONNECTION", "UNKNOWN (HTTP status 2"})) return failure_kind::unanswered;
    // Arrow has only a number for some errors. The client corrects its clock after the first refusal.
    if (is_one_of({"[code", "REQUEST_TIME_TOO_SKEWED", "REQUEST_EXPIRED"})) return failure_kind::doubtful;
    return failure_kind::permanent;
}

/// A second client for an S3 file system that has no retry strategy of the user's, and else null. Arrow's own strategy
/// would repeat a request for seconds within each of our attempts, with no back-off and uncounted.
inline std::shared_ptr<arrow::fs::FileSystem> s3_without_retries([[maybe_unused]] arrow::fs::FileSystem const& given) {
#ifdef ARROW_S3
    if (auto const* const s3 = dynamic_cast<arrow::fs::S3FileSystem const*>(&given)) {
        auto options = s3->options();
        if (options.retry_strategy) return nullptr;
        options.retry_strategy = arrow::fs::S3RetryStrategy::GetAwsDefaultRetryStrategy(0);
        options.region = s3->region();
        return arrow::fs::S3FileSystem::Make(options, given.io_context()).ValueOr(nullptr);
    }
#endif
    return nullptr;
}

/// Whether it has no connections, which a forked child would share with its parent.
inline bool is_local(arrow::fs::FileSystem const& given) {
    auto const* const subtree = dynamic_cast<arrow::fs::SubTreeFileSystem const*>(&given);
    return subtree != nullptr ? is_local(*subtree->base_fs()) : given.type_name() == "local";
}

} // namespace dataparallel::detail
