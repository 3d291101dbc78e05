#pragma once

#include <dataparallel/core/detail/npy_header.hpp>
#include <dataparallel/format/detail/archive_input.hpp>
#include <dataparallel/format/detail/names_text.hpp>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel::detail {

/// Walks the chosen arrays of a .npz file. What is wrong with the file is a `content_error`.
class npz_reader {
public:
    /// No names choose all. The window and the names must outlive it.
    npz_reader(file_window& window, std::span<std::string const> chosen, std::uint64_t limit)
        : chosen_(chosen), limit_(limit) {
        auto const head = window.head();
        if (head.starts_with("PK\5\6")) fail<content_error>("has no arrays; leave it out");
        if (!head.starts_with("PK\3\4")) fail<content_error>(why_not("a .npz file", head));
        zip_.support(::archive_read_support_format_zip_seekable);
        zip_.open(window);
    }

    /// Goes to the next array, or returns false.
    bool next() {
        while (::archive_entry* const entry = next_member()) {
            char const* const path = ::archive_entry_pathname(entry);
            name_ = path != nullptr ? path : "";
            if (name_.ends_with('/')) continue;
            bool const is_array = name_.ends_with(".npy");
            if (is_array) name_.resize(name_.size() - 4);
            if (!seen_.insert(name_).second) fail<content_error>("has '", name_, "' twice; write it again");
            if (!chosen_.empty() && std::ranges::find(chosen_, name_) == chosen_.end()) continue;
            if (!is_array)
                fail<content_error>("has the member '", name_,
                                    "', which is no .npy file; write it with numpy.savez, "
                                    "or choose the arrays to read");
            size_ = static_cast<std::uint64_t>(::archive_entry_size(entry));
            if (size_ > limit_ - total_)
                fail<content_error>("has the array '", name_,
                                    "', with which it unpacks to "
                                    "more than the limit of ",
                                    limit_, " bytes; choose fewer arrays, or raise max_record_bytes");
            total_ += size_;
            zip_.set_place(message(" in its array '", name_, "'"));
            return true;
        }
        for (auto const& name : chosen_)
            if (!seen_.contains(name)) fail<content_error>("has no array '", name, "'; it has ", names_text(seen_));
        return false;
    }

    std::string const& name() const { return name_; }

    /// Of the array's .npy file, unpacked.
    std::uint64_t bytes() const { return size_; }

    /// Unpacks little more than the header.
    npy_header read_header() {
        std::vector<std::byte> start;
        auto const take = [&](std::size_t wanted) {
            while (start.size() < wanted) {
                auto const some = zip_.next_data();
                if (some.empty()) return;
                auto const kept = some.first(std::min(some.size(), max_npy_header_bytes));
                start.insert(start.end(), kept.begin(), kept.end());
            }
        };
        take(npy_prefix_bytes);
        take(parsing([&](std::string_view where) { return npy_data_offset(start, where); }));
        return parsing([&](std::string_view where) { return parse_npy_header(start, size_, where); });
    }

    /// Unpacks all into `out`, which has `bytes()`, and compares its checksum.
    array_view read_array(std::span<std::byte> out) {
        auto room = out;
        for (auto some = zip_.next_data(); !some.empty(); some = zip_.next_data()) {
            if (some.size() > room.size()) refuse_size();
            std::memcpy(room.data(), some.data(), some.size());
            room = room.subspan(some.size());
        }
        if (!room.empty()) refuse_size();
        return parsing([&](std::string_view where) { return npy_array(out, where); });
    }

private:
    ::archive_entry* next_member() {
        auto const locale = fixed_locale::utf8();
        zip_.set_place({});
        return zip_.next_entry();
    }

    template <class Parse>
    auto parsing(Parse const& parse) const -> decltype(parse("")) try {
        return parse(message("has the array '", name_, "'"));
    } catch (data_error const& fault) {
        throw content_error(fault.what());
    }

    [[noreturn]] void refuse_size() const {
        fail<content_error>("is damaged: its array '", name_, "' does not have the ", size_,
                            " bytes that it says; copy it again");
    }

    archive_input zip_;
    std::span<std::string const> chosen_;
    std::uint64_t limit_;
    std::set<std::string> seen_;
    std::string name_;
    std::uint64_t size_ = 0;
    std::uint64_t total_ = 0;
};

} // namespace dataparallel::detail
