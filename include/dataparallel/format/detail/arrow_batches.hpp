#pragma once

// Arrow IPC, as a file or as a stream. A unit is one record batch.

#include <dataparallel/format/detail/arrow_columns.hpp>

#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/message.h>
#include <arrow/ipc/reader.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline arrow::ipc::IpcReadOptions reading_fields(std::span<indexed_column const> columns, arrow_memory& memory) {
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = &memory;
    options.use_threads = false;
    for (indexed_column const& column : columns) options.included_fields.push_back(static_cast<int>(column.field));
    return options;
}

/// With no columns, it reads all.
inline std::shared_ptr<arrow::ipc::RecordBatchFileReader> open_arrow_file(table_input& input,
                                                                          std::span<indexed_column const> columns) {
    auto const file = std::make_shared<arrow_file_range>(input, byte_range{0, input.size()});
    return value_of_result(arrow::ipc::RecordBatchFileReader::Open(file, reading_fields(columns, input.memory())));
}

/// Reads the batches of a stream in any sequence.
class arrow_stream {
public:
    /// A message starts with four bytes of 0xFF and the size of its metadata.
    static constexpr std::uint64_t prefix_bytes = 8;

    arrow_stream(table_input& input, std::uint64_t schema_bytes) : input_(&input), schema_bytes_(schema_bytes) {
        auto const first = open_message(input, {0, schema_bytes});
        // Arrow would take any message for a schema here.
        if (first->type() != arrow::ipc::MessageType::SCHEMA) throw table_fault("it has no schema; copy it again");
        schema_ = value_of_result(arrow::ipc::ReadSchema(*first, &memo_));
        if (!schema_->is_native_endian()) throw table_fault("it is big-endian; save it again on this machine");
    }

    /// It has no body.
    static std::unique_ptr<arrow::ipc::Message> open_message(table_input const& input, indexed_message const& at) {
        return value_of_result(arrow::ipc::Message::Open(metadata_of(input, at), nullptr));
    }

    arrow::Schema const& schema() const { return *schema_; }
    std::uint64_t dictionaries() const { return static_cast<std::uint64_t>(memo_.fields().num_dicts()); }

    /// Arrow takes dictionaries only from a stream, so a column that has one needs the whole batch.
    std::shared_ptr<arrow::RecordBatch> read(indexed_message const& batch,
                                             std::span<indexed_message const> dictionaries,
                                             std::span<indexed_column const> columns) const {
        auto const options = reading_fields(columns, input_->memory());
        if (dictionaries.empty()) {
            arrow_file_range body(*input_, body_of(batch));
            return value_of_result(
                arrow::ipc::ReadRecordBatch(*metadata_of(*input_, batch), schema_, &memo_, options, &body));
        }
        std::vector<indexed_message> all{{0, schema_bytes_}};
        all.insert(all.end(), dictionaries.begin(), dictionaries.end());
        all.push_back(batch);
        auto const reader = value_of_result(
            arrow::ipc::RecordBatchStreamReader::Open(std::make_unique<messages>(*input_, all), options));
        auto found = value_of_result(reader->Next());
        if (!found) throw table_fault("a batch is not where it was; remove the index");
        return found;
    }

private:
    struct messages final : arrow::ipc::MessageReader {
        messages(table_input& from, std::span<indexed_message const> all) : input(&from), rest(all) {}

        arrow::Result<std::unique_ptr<arrow::ipc::Message>> ReadNextMessage() override {
            return input->for_arrow([&]() -> std::unique_ptr<arrow::ipc::Message> {
                if (rest.empty()) return nullptr;
                indexed_message const next = std::exchange(rest, rest.subspan(1)).front();
                return value_of_result(
                    arrow::ipc::Message::Open(metadata_of(*input, next), input->view_of(body_of(next))));
            });
        }

        table_input* input;
        std::span<indexed_message const> rest;
    };

    static std::shared_ptr<arrow::Buffer> metadata_of(table_input const& input, indexed_message const& at) {
        return input.copy_of({at.offset + prefix_bytes, at.metadata_bytes});
    }

    static byte_range body_of(indexed_message const& at) {
        return {at.offset + prefix_bytes + at.metadata_bytes, at.body_bytes};
    }

    table_input* input_;
    std::uint64_t schema_bytes_;
    arrow::ipc::DictionaryMemo memo_;
    std::shared_ptr<arrow::Schema> schema_;
};

/// The chosen columns of an Arrow file or stream, all of which it reads.
class arrow_scan {
public:
    arrow_scan(table_input& input, table_format format, table_records_options const& options)
        : input_(&input), options_(&options), found_(format, options.columns.size()) {}

    table_scan run() {
        if (found_.header.format == table_format::arrow_file)
            scan_file();
        else
            scan_stream();
        return std::move(found_);
    }

private:
    void scan_file() {
        auto reader = open_arrow_file(*input_, {});
        if (reader->num_record_batches() == 0) return;
        find_columns(*reader->schema());
        reader = open_arrow_file(*input_, found_.columns);
        for (int k = 0; k < reader->num_record_batches(); ++k)
            add(*value_of_result(reader->ReadRecordBatch(k)), {.batch = {static_cast<std::uint64_t>(k)}});
    }

    void scan_stream() {
        indexed_unit unit{.schema_bytes = metadata_bytes_at(0)};
        arrow_stream const stream(*input_, unit.schema_bytes);
        std::vector<indexed_message> dictionaries;
        std::uint64_t fresh = 0; // The first dictionary since the last batch.
        std::uint64_t at = arrow_stream::prefix_bytes + unit.schema_bytes;
        for (bool is_first = true;;) {
            std::uint64_t const metadata_bytes = metadata_bytes_at(at);
            if (metadata_bytes == 0) break;
            auto const message = arrow_stream::open_message(*input_, {at, metadata_bytes});
            unit.batch = {at, metadata_bytes, static_cast<std::uint64_t>(message->body_length())};
            at += arrow_stream::prefix_bytes + metadata_bytes;
            input_->require_within({at, unit.batch.body_bytes});
            at += unit.batch.body_bytes;
            if (std::exchange(is_first, false)) find_columns(stream.schema());
            if (message->type() == arrow::ipc::MessageType::DICTIONARY_BATCH) {
                if (needs_dictionaries_) dictionaries.push_back(unit.batch);
                continue;
            }
            auto const read_from = [&](std::uint64_t first) {
                return stream.read(unit.batch, std::span(dictionaries).subspan(first), found_.columns);
            };
            // If all dictionaries were just replaced, the earlier ones are not needed. Arrow refuses mere additions.
            std::shared_ptr<arrow::RecordBatch> batch;
            if (fresh != 0 && dictionaries.size() - fresh >= stream.dictionaries())
                batch = unless_refused([&] { return read_from(fresh); });
            if (batch) unit.first_dictionary = fresh;
            fresh = dictionaries.size();
            unit.dictionaries = fresh - unit.first_dictionary;
            add(*(batch ? batch : read_from(unit.first_dictionary)), unit);
        }
        if (at + arrow_stream::prefix_bytes != input_->size())
            fail<table_fault>("its stream ends at byte ", at + arrow_stream::prefix_bytes, " of ", input_->size(),
                              "; if several were joined, keep each in a file of its own");
        found_.dictionaries = std::move(dictionaries);
    }

    template <class Read>
    std::shared_ptr<arrow::RecordBatch> unless_refused(Read const& read) try {
        return input_->decode(read);
    } catch (table_fault const&) {
        return nullptr;
    }

    /// 0 at the mark that ends a stream.
    std::uint64_t metadata_bytes_at(std::uint64_t at) const {
        if (at == input_->size())
            throw table_fault("its stream has no end mark, so rows may be missing; copy it again, or close its writer");
        std::array<std::uint32_t, 2> prefix{};
        input_->read(at, std::as_writable_bytes(std::span(prefix)));
        if (prefix[0] != 0xFFFFFFFF) fail<table_fault>("it is damaged at byte ", at, "; copy it again");
        return prefix[1];
    }

    static bool has_dictionary(arrow::DataType const& type) {
        return stored_type(type).id() == arrow::Type::DICTIONARY ||
               std::ranges::any_of(stored_type(type).fields(),
                                   [](auto const& field) { return has_dictionary(*field->type()); });
    }

    void find_columns(arrow::Schema const& schema) {
        for (std::size_t k = 0; k < found_.columns.size(); ++k) {
            column_path const path = find_column(schema.fields(), options_->columns[k]);
            found_.columns[k] = {path.type, static_cast<std::uint64_t>(path.steps.front())};
            needs_dictionaries_ = needs_dictionaries_ || has_dictionary(*schema.field(path.steps.front())->type());
        }
    }

    void add(arrow::RecordBatch const& batch, indexed_unit unit) {
        require_ok(batch.ValidateFull());
        unit.rows = static_cast<std::uint64_t>(batch.num_rows());
        if (unit.rows == 0) return;
        arrow_memory memory(options_->max_unit_bytes);
        memory.charge(static_cast<std::uint64_t>(input_->memory().bytes_allocated()));
        for (std::size_t k = 0; k < found_.columns.size(); ++k) {
            decoded_column const column = column_of_batch(batch, options_->columns[k], memory);
            std::uint64_t sum = unit.rows * decoded_column::row_bytes;
            for (std::size_t row = 0; row < unit.rows; ++row) {
                std::uint64_t const bytes = column.bytes_of(row);
                require_record_size(column.name, found_.rows + row, bytes, *options_);
                if (column.type.is_list != 0) found_.add_length(k, column.cells[row]);
                sum += bytes;
            }
            found_.slices.push_back({sum});
        }
        found_.add_unit(unit);
    }

    table_input* input_;
    table_records_options const* options_;
    table_scan found_;
    bool needs_dictionaries_ = false;
};

/// The batch of one unit, with the fields of these columns.
inline std::shared_ptr<arrow::RecordBatch> read_arrow_unit(table_input& input, table_index const& known,
                                                           indexed_unit const& unit,
                                                           std::span<indexed_column const> columns) {
    std::shared_ptr<arrow::RecordBatch> batch;
    if (known.header().format == table_format::arrow_file) {
        auto const reader = open_arrow_file(input, columns);
        if (unit.batch.offset < static_cast<std::uint64_t>(reader->num_record_batches()))
            batch = value_of_result(reader->ReadRecordBatch(static_cast<int>(unit.batch.offset)));
    } else {
        std::vector<indexed_message> dictionaries(unit.dictionaries);
        for (std::uint64_t k = 0; k < unit.dictionaries; ++k)
            dictionaries[k] = known.dictionary(unit.first_dictionary + k);
        batch = arrow_stream(input, unit.schema_bytes).read(unit.batch, dictionaries, columns);
    }
    if (!batch || static_cast<std::uint64_t>(batch->num_rows()) != unit.rows)
        throw table_fault("it has other rows than when it was indexed; remove the index");
    require_ok(batch->ValidateFull());
    return batch;
}

} // namespace dataparallel::detail
