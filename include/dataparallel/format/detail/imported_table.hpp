#pragma once

// Tables that another library holds in memory, through Arrow's C stream interface. Nothing of Arrow is linked.

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/element_type.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The layouts of `ArrowSchema`, `ArrowArray` and `ArrowArrayStream`, which Arrow has fixed for good.
namespace arrow_c {

struct schema {
    char const* format;
    char const* name;
    char const* metadata;
    std::int64_t flags;
    std::int64_t n_children;
    schema** children;
    schema* dictionary;
    void (*release)(schema*);
    void* private_data;
};

struct array {
    std::int64_t length;
    std::int64_t null_count;
    std::int64_t offset;
    std::int64_t n_buffers;
    std::int64_t n_children;
    void const** buffers;
    array** children;
    array* dictionary;
    void (*release)(array*);
    void* private_data;
};

struct stream {
    int (*get_schema)(stream*, schema*);
    int (*get_next)(stream*, array*);
    char const* (*get_last_error)(stream*);
    void (*release)(stream*);
    void* private_data;
};

template <class Struct>
struct owned : Struct {
    owned() : Struct{} {}
    owned(owned const&) = delete;
    owned& operator=(owned const&) = delete;
    ~owned() {
        if (this->release != nullptr) this->release(this);
    }
};

/// Entry `k` of a buffer, which need not be aligned. Truth values are bits.
template <class T>
T entry_of(void const* buffer, std::int64_t k) {
    auto const* const bytes = static_cast<unsigned char const*>(buffer);
    T value;
    if constexpr (std::same_as<T, bool>)
        value = (bytes[k / 8] >> (k % 8) & 1) != 0;
    else
        std::memcpy(&value, bytes + static_cast<std::size_t>(k) * sizeof value, sizeof value);
    return value;
}

/// `k` includes the array's offset.
inline bool is_null(array const& values, std::int64_t k) {
    return values.null_count != 0 && values.buffers[0] != nullptr && !entry_of<bool>(values.buffers[0], k);
}

} // namespace arrow_c

/// One row's list: `size` entries of `items`, from `first` on.
struct imported_list {
    arrow_c::array const* items = nullptr;
    element_type type = element_type::int32;
    std::int64_t first = 0; ///< With the offset of `items`.
    std::size_t size = 0;

    bool has_null() const {
        for (std::size_t k = 0; items->null_count != 0 && k < size; ++k)
            if (arrow_c::is_null(*items, first + static_cast<std::int64_t>(k))) return true;
        return false;
    }

    /// Calls `use(value)` for each entry, in the type that is stored.
    template <class Use>
    void for_each(Use const& use) const {
        with_element_type(type, [&]<class Stored>(Stored) {
            if constexpr (std::integral<Stored>)
                for (std::size_t k = 0; k < size; ++k)
                    use(arrow_c::entry_of<Stored>(items->buffers[1], first + static_cast<std::int64_t>(k)));
        });
    }
};

/// All batches of a stream, of which columns of lists of integers can be read in place. Any thread may read it.
class imported_table {
public:
    /// A column of lists.
    struct list_column {
        std::string name;
        std::size_t place = 0;
        element_type type = element_type::int32;
        bool has_wide_offsets = false;
        std::optional<std::int64_t> fixed_size{};
    };

    /// Reads the stream to its end. The caller releases it. `who` starts the errors.
    imported_table(arrow_c::stream& stream, std::string_view who) : who_(who) {
        auto const check = [&](int code) {
            if (code == 0) return;
            char const* const why = stream.get_last_error(&stream);
            fail<data_error>(who_, ": the table cannot be read: ", why != nullptr ? why : message("error ", code));
        };
        check(stream.get_schema(&stream, &schema_));
        if (std::string_view(schema_.format) != "+s")
            fail<config_error>(who_, ": this is a single column; pass the table that holds it");
        for (;;) {
            auto& batch = batches_.emplace_back();
            check(stream.get_next(&stream, &batch));
            if (batch.release == nullptr) break;
            starts_.push_back(starts_.back() + static_cast<std::uint64_t>(batch.length));
        }
    }

    std::uint64_t size() const { return starts_.back(); }

    list_column find(std::string_view name) const {
        std::string names;
        for (std::size_t place = 0; std::cmp_less(place, schema_.n_children); ++place) {
            char const* const found = schema_.children[place]->name;
            if (found != nullptr && found == name) return describe(place);
            names += message(place == 0 ? "'" : ", '", found != nullptr ? found : "", '\'');
        }
        fail<config_error>(who_, ": the table has no column '", name, "'; it has ", names.empty() ? "none" : names);
    }

    /// Nothing if it is null. `row` is below `size()`.
    std::optional<imported_list> at(list_column const& column, index row) const {
        auto const number = static_cast<std::size_t>(std::ranges::upper_bound(starts_, row) - starts_.begin() - 1);
        arrow_c::array const& batch = batches_[number];
        arrow_c::array const& lists = *batch.children[column.place];
        std::int64_t const in_batch = batch.offset + static_cast<std::int64_t>(row - starts_[number]);
        std::int64_t const k = lists.offset + in_batch;
        if (arrow_c::is_null(batch, in_batch) || arrow_c::is_null(lists, k)) return std::nullopt;
        auto const start_of = [&](std::int64_t list) -> std::int64_t {
            if (column.fixed_size) return list * *column.fixed_size;
            return column.has_wide_offsets ? arrow_c::entry_of<std::int64_t>(lists.buffers[1], list)
                                           : arrow_c::entry_of<std::int32_t>(lists.buffers[1], list);
        };
        arrow_c::array const& items = *lists.children[0];
        std::int64_t const first = start_of(k);
        std::int64_t const end = start_of(k + 1);
        if (first < 0 || first > end || end > items.length)
            fail<data_error>(who_, ": the offsets of row ", row, " in the column '", column.name, "' are damaged");
        return imported_list{&items, column.type, items.offset + first, static_cast<std::size_t>(end - first)};
    }

private:
    list_column describe(std::size_t place) const {
        arrow_c::schema const& lists = *schema_.children[place];
        std::string_view const format = lists.format;
        bool const is_fixed = format.starts_with("+w:");
        if (is_fixed || format == "+l" || format == "+L") {
            arrow_c::schema const& items = *lists.children[0];
            constexpr std::string_view codes = "bcCsSiIlL"; // In the order of `element_type`.
            std::string_view const code = items.format;
            if (auto const type = codes.find(code);
                code.size() == 1 && type != std::string_view::npos && items.dictionary == nullptr)
                return {lists.name, place, static_cast<element_type>(type), format == "+L",
                        is_fixed ? std::optional<std::int64_t>(std::stoll(lists.format + 3)) : std::nullopt};
        }
        fail<config_error>(who_, ": the column '", lists.name, "' does not hold lists of integers; ",
                           format == "u" || format == "U" || format == "vu"
                               ? "tokenise its text with make_token_store"
                               : "cast it to list<int32>, or choose another");
    }

    std::string who_;
    arrow_c::owned<arrow_c::schema> schema_;
    std::deque<arrow_c::owned<arrow_c::array>> batches_;
    std::vector<index> starts_{0};
};

} // namespace dataparallel::detail
