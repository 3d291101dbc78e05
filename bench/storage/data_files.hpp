#pragma once

// The files of the benchmark from files to tensors. TMPDIR chooses their disk.

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/format/lengths.hpp>
#include <dataparallel/format/megatron_writer.hpp>
#include <dataparallel/os/file.hpp>

#include <support/files.hpp>

#include <fcntl.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace dp = dataparallel;

inline constexpr std::size_t file_bytes = 256'000'000;

inline dp::detail::os::file open_to_read(std::filesystem::path const& path) {
    return {path, O_RDONLY, [](dp::detail::os::failure const& failed) { throw std::runtime_error(failed.text()); }};
}

/// Pages that are mapped stay.
inline void drop_from_page_cache(std::filesystem::path const& path) {
    if (::posix_fadvise(open_to_read(path).number(), 0, 0, POSIX_FADV_DONTNEED) != 0)
        throw std::runtime_error("cannot drop " + path.string() + " from the page cache");
}

inline void write_random_file(std::filesystem::path const& path, std::size_t bytes) {
    std::vector<std::uint64_t> words(bytes / 8);
    for (std::uint64_t k = 0; auto& word : words) word = dp::detail::mix(k++);
    write_file(path, {reinterpret_cast<char const*>(words.data()), bytes});
    open_to_read(path).sync();
}

/// Documents of random 16-bit tokens in `tokens.bin` and `tokens.idx`.
struct token_corpus {
    explicit token_corpus(std::function<std::uint32_t(std::minstd_rand&)> const& draw_length) {
        std::minstd_rand random;
        std::vector<std::uint16_t> pool(1 << 20);
        for (auto& token : pool) token = static_cast<std::uint16_t>(random() % 50'257);
        dp::megatron_writer<std::uint16_t> writer(folder / "tokens");
        while (starts.back() * 2 < file_bytes) {
            auto const length = lengths.emplace_back(draw_length(random));
            writer.add_document(std::span(pool).subspan(random() % (pool.size() - length), length));
            starts.push_back(starts.back() + length);
        }
        writer.finish();
    }

    std::filesystem::path data() const { return folder / "tokens.bin"; }

    scratch_folder folder;
    std::vector<std::uint32_t> lengths;
    std::vector<std::uint64_t> starts{0}; ///< In tokens.
};

/// With the lengths of Wikipedia's passages, which are at most 512.
inline token_corpus const& wikipedia_corpus() {
    static token_corpus const corpus([all = dp::read_lengths(DATAPARALLEL_SHARED_DIR "/lengths/wikipedia_512.csv")](
                                         std::minstd_rand& random) { return all[random() % all.size()]; });
    return corpus;
}

/// Of 729 tokens on average.
inline token_corpus const& web_corpus() {
    static token_corpus const corpus([](std::minstd_rand& random) {
        return 1 + static_cast<std::uint32_t>(std::exponential_distribution(1 / 728.5)(random));
    });
    return corpus;
}
