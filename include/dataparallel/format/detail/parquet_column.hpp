#pragma once

// Walks the rows of one Parquet column through Arrow's reader of pages. That can start at any page and holds only one,
// so the size of a row group does not matter.
//
// A column is a sequence of levels. A repetition level of 0 starts a row, and the definition level tells a value from
// an empty list and from a null.

#include <dataparallel/format/detail/arrow_input.hpp>

#include <arrow/io/buffered.h>
#include <arrow/io/memory.h>
#include <arrow/util/config.h>
#include <parquet/column_page.h>
#include <parquet/column_reader.h>
#include <parquet/schema.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace dataparallel::detail {

class parquet_column {
public:
    struct row {
        table_cell cell;
        std::uint64_t levels = 0;
        std::uint64_t bytes = 0;
    };

    struct page {
        byte_range bytes;
        std::uint64_t levels_passed = 0;
        bool uses_dictionary = false;
    };

    /// Reads a whole column chunk a little at a time, and keeps no values.
    parquet_column(table_input& input, table_header const& header, indexed_column const& column,
                   indexed_slice const& chunk)
        : column_(column), descriptor_(describe(column)), memory_(&input.memory()), levels_left_(chunk.levels) {
        auto const size = static_cast<std::int64_t>(chunk.pages.size);
        auto const file = std::make_shared<arrow_file_range>(input, chunk.pages);
        auto const buffered = value_of_result(
            arrow::io::BufferedInputStream::Create(std::clamp<std::int64_t>(size, 1, 1 << 20), memory_, file, size));
        position_ = [=, start = chunk.pages.offset] {
            return start + static_cast<std::uint64_t>(*file->Tell() - buffered->bytes_buffered());
        };
        open(buffered, header, chunk);
    }

    /// Reads a slice at once, and writes its items to `out`, which has room for one at each level.
    parquet_column(table_input& input, table_header const& header, indexed_column const& column,
                   indexed_slice const& slice, std::byte* out)
        : column_(column), descriptor_(describe(column)), memory_(&input.memory()), levels_left_(slice.skipped_levels) {
        open(std::make_shared<arrow::io::BufferReader>(input.copy_of(slice.dictionary, slice.pages)), header, slice);
        while (has_more()) at_ = size_;
        levels_left_ = slice.levels;
        out_ = out;
    }

    parquet_column(parquet_column const&) = delete;
    parquet_column& operator=(parquet_column const&) = delete;

    /// Whether a row is left. If so, `next_page` is the one in which it starts.
    bool has_more() { return at_ != size_ || fill(); }

    /// It stops early in a row of over `max_bytes`.
    row next(std::uint64_t max_bytes) {
        if (!has_more()) refuse_damaged();
        bool const is_list = column_.type.is_list != 0;
        if (is_list && repetitions_[at_] != 0) refuse_damaged();
        row found{{.first = items_passed_}};
        do {
            auto const* const first = repetitions_.data();
            std::size_t end = found.levels == 0 ? at_ + 1 : at_;
            if (is_list) end = static_cast<std::size_t>(std::find(first + end, first + size_, 0) - first);
            pass(end - at_, found);
        } while (is_list && found.bytes <= max_bytes && has_more() && repetitions_[at_] != 0);
        return found;
    }

    page const& next_page() const { return page_; }
    page const& last_page() const { return last_page_; } ///< That in which the last row ended.
    byte_range dictionary() const { return dictionary_; }

    /// Whether a row that was passed since the last call needed the dictionary.
    bool take_dictionary_use() { return std::exchange(used_dictionary_, false); }

    [[noreturn]] static void refuse_damaged() {
        throw table_fault("a column does not have the rows that its row group should; it is damaged, so copy it again");
    }

private:
    static constexpr std::size_t at_once = 4096;

    /// Tells the column of each page that Arrow's reader takes.
    struct noted_pages final : parquet::PageReader {
        noted_pages(std::unique_ptr<parquet::PageReader> from, parquet_column& to)
            : pages(std::move(from)), column(&to) {}

        std::shared_ptr<parquet::Page> NextPage() override {
            while (true) {
                std::uint64_t const start = column->position_();
                auto next = pages->NextPage();
                if (!next || column->note(*next, {start, column->position_() - start})) return next;
            }
        }
        void set_max_page_header_size(std::uint32_t size) override { pages->set_max_page_header_size(size); }

        std::unique_ptr<parquet::PageReader> pages;
        parquet_column* column;
    };

    static parquet::ColumnDescriptor describe(indexed_column const& column) {
        auto node = parquet::schema::PrimitiveNode::Make(
            "column", parquet::Repetition::OPTIONAL, static_cast<parquet::Type::type>(column.physical_type),
            parquet::ConvertedType::NONE, static_cast<int>(column.fixed_bytes));
        return {std::move(node), static_cast<std::int16_t>(column.value_level),
                static_cast<std::int16_t>(column.type.is_list)};
    }

    void open(std::shared_ptr<arrow::io::InputStream> stream, table_header const& header, indexed_slice const& slice) {
        parquet::ReaderProperties properties(memory_);
        properties.set_page_checksum_verification(true);
        auto pages =
            parquet::PageReader::Open(std::move(stream), static_cast<std::int64_t>(slice.skipped_levels + slice.levels),
                                      static_cast<parquet::Compression::type>(slice.codec), properties,
#if ARROW_VERSION_MAJOR >= 25
                                      descriptor_,
#endif
                                      header.always_compressed != 0);
        reader_ =
            parquet::ColumnReader::Make(&descriptor_, std::make_unique<noted_pages>(std::move(pages), *this), memory_);
    }

    /// False for a page without levels, which Arrow's reader would take for the end.
    bool note(parquet::Page const& next, byte_range bytes) {
        if (next.type() == parquet::PageType::DICTIONARY_PAGE) dictionary_ = bytes;
        auto const* const data = dynamic_cast<parquet::DataPage const*>(&next);
        if (data == nullptr) return true;
        page_ = {bytes, 0,
                 data->encoding() == parquet::Encoding::RLE_DICTIONARY ||
                     data->encoding() == parquet::Encoding::PLAIN_DICTIONARY};
        return data->num_values() != 0;
    }

    template <class Reader>
    void read_levels(void* values) {
        std::int64_t found = 0;
        size_ = static_cast<std::size_t>(static_cast<Reader&>(*reader_).ReadBatch(
            static_cast<std::int64_t>(std::min<std::uint64_t>(levels_left_, at_once)), definitions_.data(),
            repetitions_.data(), static_cast<typename Reader::T*>(values), &found));
        values_ = static_cast<std::size_t>(found);
    }

    /// Decodes further levels, all from one page.
    bool fill() {
        if (levels_left_ == 0) return false;
        void* const numbers = out_ != nullptr ? static_cast<void*>(out_) : strings_.data();
        switch (descriptor_.physical_type()) {
        case parquet::Type::BOOLEAN: read_levels<parquet::BoolReader>(numbers); break;
        case parquet::Type::INT32: read_levels<parquet::Int32Reader>(numbers); break;
        case parquet::Type::INT64: read_levels<parquet::Int64Reader>(numbers); break;
        case parquet::Type::FLOAT: read_levels<parquet::FloatReader>(numbers); break;
        case parquet::Type::DOUBLE: read_levels<parquet::DoubleReader>(numbers); break;
        case parquet::Type::BYTE_ARRAY: read_levels<parquet::ByteArrayReader>(strings_.data()); break;
        default:
            read_levels<parquet::FixedLenByteArrayReader>(fixed_.data());
            for (std::size_t k = 0; k < values_; ++k)
                strings_[k] = {static_cast<std::uint32_t>(column_.fixed_bytes), fixed_[k].ptr};
        }
        if (size_ == 0 || (values_ != 0 && column_.type.kind == item_kind::nulls)) refuse_damaged();
        levels_left_ -= size_;
        at_ = value_at_ = 0;
        if (out_ != nullptr) keep_values();
        return true;
    }

    /// Strings point into the page, which Arrow will overwrite.
    void keep_values() {
        if (column_.type.kind == item_kind::strings) {
            for (std::size_t k = 0; k < values_; ++k) new (out_ + k * item_bytes_) std::string_view(kept(strings_[k]));
        } else if (column_.type.element() == element_type::float16) {
            for (std::size_t k = 0; k < values_; ++k) std::memcpy(out_ + k * item_bytes_, fixed_[k].ptr, item_bytes_);
        }
        out_ += values_ * item_bytes_;
    }

    /// A dictionary's entry is copied once, however many rows have it.
    std::string_view kept(parquet::ByteArray const& stored) {
        std::string_view const text(reinterpret_cast<char const*>(stored.ptr), stored.len);
        if (!page_.uses_dictionary || text.empty()) return memory_->copy(text);
        std::string_view& known = entries_[text.data()];
        if (known.empty()) known = memory_->copy(text);
        return known;
    }

    void pass(std::size_t levels, row& to) {
        std::size_t values = levels;
        if (values_ != size_) {
            for (std::int16_t const stored : std::span(definitions_).subspan(at_, levels)) {
                auto const level = static_cast<std::uint64_t>(stored);
                if (level == column_.value_level) continue;
                --values;
                if (column_.type.is_list == 0 || level + 1 != column_.item_level) to.cell.has_null = true;
            }
            if (values > values_ - value_at_) refuse_damaged();
        }
        if (column_.type.kind == item_kind::strings)
            for (auto const& string : std::span(strings_).subspan(value_at_, values)) to.bytes += string.len;
        else
            to.bytes += values * item_bytes_;
        to.cell.size += values;
        to.levels += levels;
        at_ += levels;
        value_at_ += values;
        items_passed_ += values;
        page_.levels_passed += levels;
        last_page_ = page_;
        used_dictionary_ = used_dictionary_ || page_.uses_dictionary;
    }

    indexed_column column_;
    std::size_t item_bytes_ = column_.type.item_bytes();
    parquet::ColumnDescriptor descriptor_;
    arrow_memory* memory_;
    std::function<std::uint64_t()> position_ = [] { return std::uint64_t{0}; }; // In the file.
    std::shared_ptr<parquet::ColumnReader> reader_;

    page page_;
    page last_page_;
    byte_range dictionary_;
    bool used_dictionary_ = false;

    std::uint64_t levels_left_; // Those that are not decoded.
    std::uint64_t items_passed_ = 0;
    std::byte* out_ = nullptr;
    std::unordered_map<char const*, std::string_view> entries_;

    // What `fill` decoded last.
    std::size_t size_ = 0;
    std::size_t at_ = 0;
    std::size_t values_ = 0;
    std::size_t value_at_ = 0;
    std::array<std::int16_t, at_once> definitions_{};
    std::array<std::int16_t, at_once> repetitions_{};
    std::array<parquet::ByteArray, at_once> strings_; // It also takes numbers that are not kept.
    std::array<parquet::FixedLenByteArray, at_once> fixed_;
};

inline decoded_column read_parquet_slice(table_input& input, table_header const& header, std::string const& name,
                                         indexed_column const& column, indexed_slice const& slice, std::uint64_t rows) {
    auto const cells = input.memory().allocate<table_cell>(rows);
    std::byte* const items = input.memory().allocate(slice.levels, column.type.item_bytes()).data();
    auto const reader = std::make_unique<parquet_column>(input, header, column, slice, items);
    for (table_cell& cell : cells) cell = reader->next(no_limit).cell;
    if (reader->has_more()) parquet_column::refuse_damaged();
    return {name, column.type, cells, items};
}

} // namespace dataparallel::detail
