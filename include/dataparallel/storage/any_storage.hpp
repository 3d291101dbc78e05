#pragma once

#include <dataparallel/storage/storage.hpp>

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

namespace dataparallel {

class local_storage;
class mapped_storage;

namespace detail {
class local_folder;
} // namespace detail

/// Any storage behind one type. Copies share it.
/// A temporary is moved in and a named storage is copied. One that cannot be copied is borrowed, and must outlive this.
class any_storage {
public:
    template <class S>
        requires(!std::same_as<std::remove_cvref_t<S>, any_storage> && storage<std::remove_cvref_t<S>>)
    any_storage(S&& held) {
        using plain = std::remove_cvref_t<S>;
        static_assert(std::constructible_from<plain, S> || std::is_lvalue_reference_v<S>,
                      "a storage that cannot be moved is borrowed, so it must have a name");
        using holder = std::conditional_t<std::constructible_from<plain, S>, plain, plain const&>;
        // Not for a class that derives from them, since its own `read` must not be bypassed.
        if constexpr (std::same_as<plain, local_storage> || std::same_as<plain, mapped_storage>)
            local_ = held.folder_.get();
        self_ = std::make_shared<model<holder>>(std::in_place, std::forward<S>(held));
    }

    std::vector<file_info> list(std::string_view folder) const { return self_->list(folder); }
    file_info stat(std::string_view name) const { return self_->stat(name); }
    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        self_->read(name, offset, out);
    }

private:
    friend class file_table;

    struct interface {
        virtual ~interface() = default;
        virtual std::vector<file_info> list(std::string_view folder) const = 0;
        virtual file_info stat(std::string_view name) const = 0;
        virtual void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const = 0;
    };

    template <class Holder>
    struct model final : interface {
        template <class S>
        model(std::in_place_t, S&& from) : held(std::forward<S>(from)) {}

        std::vector<file_info> list(std::string_view folder) const override { return held.list(folder); }
        file_info stat(std::string_view name) const override { return held.stat(name); }
        void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const override {
            held.read(name, offset, out);
        }

        Holder held;
    };

    std::shared_ptr<interface const> self_;
    detail::local_folder const* local_ = nullptr; // `self_` keeps it alive.
};

} // namespace dataparallel
