#pragma once

#include "helpers.hpp"

#include <cstdint>
#include <span>
#include <string>
#include <vector>

template <class T>
std::string stored_bytes_of(std::vector<T> const& values) {
    return text_of(std::as_bytes(std::span(values)));
}

/// A .npy of version 1 with any text as its header. numpy.cpp has files that NumPy wrote.
inline std::string npy_with_header(std::string header, std::string const& data = {}) {
    header.resize((header.size() + 74) / 64 * 64 - 10, ' ');
    return "\x93NUMPY\1\0"s + stored_bytes_of(std::vector{static_cast<std::uint16_t>(header.size())}) + header + data;
}

inline std::string npy_file(std::string const& descr, std::string const& shape, std::string const& data = {}) {
    return npy_with_header("{'descr': '" + descr + "', 'fortran_order': False, 'shape': " + shape + ", }", data);
}

template <class Stored>
std::string llm_c_file(std::vector<Stored> const& tokens) {
    std::vector<std::int32_t> header(256);
    header[0] = sizeof(Stored) == 2 ? 20240520 : 20240801;
    header[1] = sizeof(Stored) == 2 ? 1 : 7;
    header[2] = static_cast<std::int32_t>(tokens.size());
    return stored_bytes_of(header) + stored_bytes_of(tokens);
}
