#pragma once

#include <dataparallel/records/detail/record_parts.hpp>
#include <dataparallel/records/record_source.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

/// Whether what a block gives can be passed on as a `Record` that refers to no temporary.
template <class Given, class Record>
concept passes_as =
    std::same_as<Given, Record> ||
    (std::is_reference_v<Record>
         ? std::is_lvalue_reference_v<Given> &&
               std::convertible_to<std::add_pointer_t<Given>, std::add_pointer_t<Record>>
         : std::convertible_to<Given, Record> &&
               (std::is_lvalue_reference_v<Given> || std::is_scalar_v<Given> || std::ranges::borrowed_range<Given>));

} // namespace detail

/// Any record source whose blocks give a `Record`, behind one type. Copies share the source.
/// `Record` is a value, such as `std::string_view`, or a reference, such as `example const&`.
template <class Record>
class any_record_source {
public:
    /// What `read` returns: a `record_block` that holds the source's own.
    class block {
    public:
        Record operator[](std::size_t k) const { return at_(held_.get(), k); }

    private:
        friend any_record_source;

        template <class Block>
        explicit block(std::shared_ptr<Block> held)
            : held_(std::move(held)),
              at_([](void const* from, std::size_t k) -> Record { return (*static_cast<Block const*>(from))[k]; }) {}

        std::shared_ptr<void const> held_;
        Record (*at_)(void const*, std::size_t);
    };

    template <class Source>
        requires(!std::same_as<Source, any_record_source> && record_source<Source> &&
                 detail::passes_as<record_t<Source>, Record>)
    any_record_source(Source source) : self_(std::make_shared<model<Source>>(std::move(source))) {}

    std::uint64_t size() const { return self_->size(); }
    record_origin origin(index record) const { return self_->origin(record); }
    std::uint64_t bytes(record_run run) const { return self_->bytes(run); }
    record_run unit(index record) const { return self_->unit(record); }
    block read(record_run run) const { return self_->read(run); }

    // For the library's own use: the faster ways to read, which stand in for those that the source lacks.
    block read_runs(std::span<record_run const> runs) const { return self_->read_runs(runs); }
    block read_parts(std::span<piece const> parts) const
        requires detail::cuttable<Record>
    {
        return self_->read_parts(parts);
    }
    std::uint64_t part_bytes(piece part) const { return self_->part_bytes(part); }
    bool reads_are_views() const { return self_->reads_are_views(); }
    std::vector<record_run> single_reads() const { return self_->single_reads(); }
    std::vector<record_run> costly_units() const { return self_->costly_units(); }
    bool advise(std::span<piece const> parts) const { return self_->advise(parts); }

private:
    struct interface {
        virtual ~interface() = default;
        virtual std::uint64_t size() const = 0;
        virtual record_origin origin(index record) const = 0;
        virtual std::uint64_t bytes(record_run run) const = 0;
        virtual record_run unit(index record) const = 0;
        virtual block read(record_run run) const = 0;
        virtual block read_runs(std::span<record_run const> runs) const = 0;
        virtual block read_parts(std::span<piece const> parts) const = 0;
        virtual std::uint64_t part_bytes(piece part) const = 0;
        virtual bool reads_are_views() const = 0;
        virtual std::vector<record_run> single_reads() const = 0;
        virtual std::vector<record_run> costly_units() const = 0;
        virtual bool advise(std::span<piece const> parts) const = 0;
    };

    struct cut_block {
        block wholes;
        std::vector<piece> parts;

        Record operator[](std::size_t k) const { return detail::cut_record(wholes[k], parts[k]); }
    };

    template <class Source>
    struct model final : interface {
        explicit model(Source&& source) : held(std::move(source)) {}

        std::uint64_t size() const override { return held.size(); }
        record_origin origin(index record) const override { return held.origin(record); }
        std::uint64_t bytes(record_run run) const override { return held.bytes(run); }
        record_run unit(index record) const override { return held.unit(record); }
        block read(record_run run) const override { return erase(held.read(run)); }
        block read_runs(std::span<record_run const> runs) const override {
            return erase(detail::read_any_runs(held, runs));
        }
        block read_parts(std::span<piece const> parts) const override {
            block found = erase(detail::read_any_parts(held, parts));
            if constexpr (detail::cuttable<Record> && !detail::reads_parts<Source>)
                return erase(cut_block{std::move(found), {parts.begin(), parts.end()}});
            else
                return found;
        }
        std::uint64_t part_bytes(piece part) const override { return detail::bytes_for_part(held, part); }
        bool reads_are_views() const override { return detail::gives_views(held); }
        std::vector<record_run> single_reads() const override { return detail::read_singly(held); }
        std::vector<record_run> costly_units() const override { return detail::costly_units_of(held); }
        bool advise(std::span<piece const> parts) const override { return detail::give_advice(held, parts); }

        Source held;
    };

    template <class Block>
    static block erase(Block typed) {
        return block(std::make_shared<Block>(std::move(typed)));
    }

    std::shared_ptr<interface const> self_;
};

template <record_source Source>
any_record_source(Source) -> any_record_source<record_t<Source>>;

} // namespace dataparallel
