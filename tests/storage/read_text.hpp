#pragma once

#include <dataparallel/storage/storage.hpp>

#include <span>
#include <string>
#include <string_view>

template <dataparallel::storage Storage>
std::string read_text(Storage const& from, std::string_view name, std::size_t offset, std::size_t size) {
    std::string text(size, ' ');
    from.read(name, offset, std::as_writable_bytes(std::span(text)));
    return text;
}
