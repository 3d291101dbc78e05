#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/storage/any_storage.hpp>
#include <dataparallel/storage/detail/names.hpp>
#include <dataparallel/storage/detail/permanent_error.hpp>
#include <dataparallel/storage/detail/retry_rule.hpp>

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <stdexcept>
#include <system_error>
#include <utility>
#include <vector>

namespace dataparallel {

/// Which failures a `retrying_storage` tries again, and for how long.
struct retrying_storage_options {
    /// In a row. If it is set, and `retry_budget` is not, it is the only limit.
    count max_retries = detail::retries_not_set;
    std::chrono::milliseconds retry_delay = std::chrono::milliseconds(250); ///< It doubles each time, up to 64-fold.
    /// From a call's first failure to the start of its last attempt. 5 minutes, unless `max_retries` is set.
    std::optional<std::chrono::milliseconds> retry_budget = {};
    /// Whether a failure may pass. Any thread may call it. It is not asked about a missing file or a read past the end.
    std::function<bool(std::exception const&)> is_transient = {};
};

/// A storage whose failed calls are tried again, by the rule of `hdfs_storage` and `arrow_storage`.
/// It cannot interrupt a call, so the storage needs a time-out of its own. Copies share the storage and the counter.
class retrying_storage {
public:
    explicit retrying_storage(any_storage inner, retrying_storage_options const& options = {})
        : inner_(std::move(inner)),
          is_transient_(options.is_transient),
          rule_(std::make_shared<detail::retry_rule>(options, who)) {}

    std::vector<file_info> list(std::string_view folder) const {
        std::vector<file_info> files;
        retry(folder, [&] { files = inner_.list(folder); });
        return files;
    }

    file_info stat(std::string_view name) const {
        file_info found;
        retry(name, [&] { found = inner_.stat(name); });
        return found;
    }

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        retry(name, [&] {
            try {
                inner_.read(name, offset, out);
            } catch (std::exception const& failure) {
                // A file that is gone or too short may fail in the same way as a storage that is down.
                if (kind_of(failure) != detail::failure_kind::permanent)
                    if (auto const size = size_if_known(name))
                        detail::require_within(name, *size, offset, out.size(), who);
                throw;
            }
        });
    }

    retry_stats stats() const { return {rule_->retries()}; }

private:
    static constexpr std::string_view who = "retrying_storage";

    template <class... Errors>
    static bool is_one_of(std::exception const& failure) {
        return (... || (dynamic_cast<Errors const*>(&failure) != nullptr));
    }

    detail::failure_kind kind_of(std::exception const& failure) const {
        using enum detail::failure_kind;
        if (is_one_of<missing_file_error, detail::permanent_storage_error>(failure)) return permanent;
        if (is_transient_) return is_transient_(failure) ? transient : permanent;
        if (is_one_of<config_error, data_error, std::logic_error, std::bad_alloc>(failure)) return permanent;
        if (auto const* const system = dynamic_cast<std::system_error const*>(&failure)) {
            auto const condition = system->code().default_error_condition();
            if (condition.category() == std::generic_category() && detail::is_permanent_errno(condition.value()))
                return permanent;
        }
        return unanswered;
    }

    std::optional<std::uint64_t> size_if_known(std::string_view name) const try {
        auto const size = inner_.stat(name).size;
        rule_->note_answer();
        return size;
    } catch (missing_file_error const&) {
        throw;
    } catch (std::exception const&) {
        return std::nullopt;
    }

    template <class Attempt>
    void retry(std::string_view name, Attempt attempt) const {
        for (detail::retry_rule::attempts tried(*rule_);;) {
            try {
                attempt();
                return tried.succeed();
            } catch (std::exception const& failure) {
                auto const kind = kind_of(failure);
                if (kind == detail::failure_kind::permanent) throw;
                if (!tried.wait_to_retry(kind))
                    std::throw_with_nested(detail::permanent_storage_error(
                        detail::message(who, ": '", name, "': ", tried.explain(failure.what()))));
            }
        }
    }

    any_storage inner_;
    std::function<bool(std::exception const&)> is_transient_;
    std::shared_ptr<detail::retry_rule> rule_;
};

} // namespace dataparallel
