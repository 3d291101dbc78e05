#pragma once

#include <dataparallel/records/record_source.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <type_traits>
#include <utility>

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

private:
    struct interface {
        virtual ~interface() = default;
        virtual std::uint64_t size() const = 0;
        virtual record_origin origin(index record) const = 0;
        virtual std::uint64_t bytes(record_run run) const = 0;
        virtual record_run unit(index record) const = 0;
        virtual block read(record_run run) const = 0;
    };

    template <class Source>
    struct model final : interface {
        explicit model(Source&& source) : held(std::move(source)) {}

        std::uint64_t size() const override { return held.size(); }
        record_origin origin(index record) const override { return held.origin(record); }
        std::uint64_t bytes(record_run run) const override { return held.bytes(run); }
        record_run unit(index record) const override { return held.unit(record); }
        block read(record_run run) const override { return erase(held.read(run)); }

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
