#pragma once

// Needs only the standard library. Not in the umbrella header.

#include <dataparallel/format/detail/megatron_index.hpp>
#include <dataparallel/format/detail/unpublished_file.hpp>
#include <dataparallel/os/fork.hpp>

#include <filesystem>
#include <initializer_list>
#include <limits>
#include <ranges>
#include <utility>
#include <vector>

namespace dataparallel {

/// Writes `prefix.bin` and `prefix.idx`, byte for byte as Megatron-LM's `IndexedDatasetBuilder` does.
/// Neither appears before `finish`. A sequence that throws `data_error` adds nothing, and the writer stays usable.
/// In a forked child every call throws, and destroying the copy leaves the files alone.
template <class Token = std::int32_t>
    requires(detail::megatron_code<Token> != 0)
class megatron_writer {
public:
    explicit megatron_writer(std::filesystem::path const& prefix)
        : data_(prefix.string() + ".bin"), index_(prefix.string() + ".idx") {}

    /// Adds a sequence to the current document. It takes any range of integers that fit `Token`.
    template <std::ranges::input_range R = std::initializer_list<std::int64_t>>
        requires detail::integer<std::ranges::range_value_t<R>>
    void add_sequence(R&& tokens) {
        require_open();
        sequence_.clear();
        for (std::ranges::range_value_t<R> const token : tokens) {
            if (!std::in_range<Token>(+token))
                detail::fail<data_error>("megatron_writer: the token ", +token, " of sequence ", lengths_.size(),
                                         " does not fit ", sizeof(Token) * 8, " bits; choose a wider type");
            if (sequence_.size() == std::size_t{std::numeric_limits<std::int32_t>::max()})
                detail::fail<data_error>("megatron_writer: sequence ", lengths_.size(), " is over the limit of ",
                                         sequence_.size(), " tokens; split it");
            sequence_.push_back(static_cast<Token>(token));
        }
        is_open_ = false; // Stays so if the write fails part of the way.
        data_.write(std::span(sequence_));
        lengths_.push_back(static_cast<std::int32_t>(sequence_.size()));
        is_open_ = true;
    }

    /// Makes a document of the sequences that were added since the last.
    void end_document() {
        require_open();
        bounds_.push_back(lengths_.size());
    }

    /// Adds a sequence and ends the document.
    template <std::ranges::input_range R = std::initializer_list<std::int64_t>>
    void add_document(R&& tokens) {
        add_sequence(std::forward<R>(tokens));
        end_document();
    }

    /// Ends a document that is still open, syncs both files and replaces any older pair.
    void finish() {
        require_open();
        if (bounds_.back() != lengths_.size()) end_document();
        is_open_ = false;
        index_.write(std::span(detail::megatron_magic));
        index_.write_value(std::uint64_t{1});
        index_.write_value(detail::megatron_code<Token>);
        index_.write_value(std::uint64_t{lengths_.size()});
        index_.write_value(std::uint64_t{bounds_.size()});
        index_.write(std::span(lengths_));
        std::uint64_t offset = 0;
        for (auto const length : lengths_) {
            index_.write_value(offset);
            offset += static_cast<std::uint64_t>(length) * sizeof(Token);
        }
        index_.write(std::span(bounds_));
        data_.sync();
        index_.sync();
        index_.remove_old(); // So that a crash never leaves an old index beside new tokens.
        data_.publish();
        index_.publish();
    }

private:
    void require_open() const {
        home_.require("megatron_writer");
        if (!is_open_) detail::fail<config_error>("megatron_writer: it has finished or failed; make a new one");
    }

    detail::unpublished_file data_;
    detail::unpublished_file index_;
    std::vector<Token> sequence_;
    std::vector<std::int32_t> lengths_;
    std::vector<std::uint64_t> bounds_{0};
    detail::os::home_process home_;
    bool is_open_ = true;
};

} // namespace dataparallel
