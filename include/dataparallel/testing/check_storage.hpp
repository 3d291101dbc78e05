#pragma once

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/os/thread_pool.hpp>
#include <dataparallel/storage/any_storage.hpp>
#include <dataparallel/storage/detail/names.hpp>

#include <algorithm>
#include <array>
#include <functional>
#include <latch>
#include <map>
#include <string>
#include <vector>

namespace dataparallel {
namespace detail {

class storage_check {
public:
    using writer = std::function<void(std::string const& name, std::string const& content)>;

    storage_check(any_storage tested, writer write) : tested_(std::move(tested)), write_(std::move(write)) {}

    void run() {
        put("top", 10);
        put("d/empty", 0);
        put("d/e/large", large);
        put("d-e/sibling", 3);
        put("d/caf\xC3\xA9 au lait", 4);
        // A storage may refuse these by name, but must not mistake one for another.
        std::size_t size = 20;
        for (auto const* name : {"odd/a%20b", "odd/a b", "odd/a+b", "odd/a?b=c&d", "odd/a#b", "odd/a;b", "odd/100%"})
            put(name, ++size);
        listings();
        reads();
        refusals();
        threads();
        put("top", 11);
        expect(tested_.stat("top").size == 11 && reads_rightly("top", 0, 11),
               "a replaced file is read as it was before");
    }

private:
    static constexpr std::size_t large = (std::size_t{5} << 19) + 17;

    template <class... Parts>
    static void expect(bool holds, Parts const&... otherwise) {
        if (!holds) fail<error>("check_storage: ", otherwise...);
    }

    void put(std::string const& name, std::size_t size) {
        std::string content(size, '\0');
        for (std::size_t at = 0; at < size; ++at) content[at] = static_cast<char>(mix(at + (size << 32)));
        write_(name, files_[name] = content);
    }

    bool reads_rightly(std::string const& name, std::size_t offset, std::size_t size) const {
        std::string got(size + 2, '!');
        tested_.read(name, offset, std::as_writable_bytes(std::span(got).subspan(1, size)));
        return got == message('!', std::string_view(files_.at(name)).substr(offset, size), '!');
    }

    void listings() const {
        for (std::string const folder : {"", "d", "d/e", "odd"}) {
            auto listed = tested_.list(folder);
            sort_by_name(listed);
            auto next = listed.begin();
            for (auto const& [name, content] : files_) {
                if (!folder.empty() && !name.starts_with(folder + '/')) continue;
                expect(next != listed.end() && next->name == name, "list('", folder, "') gives ",
                       next == listed.end() ? "nothing" : next->name, " in place of ", name);
                expect(next->size == content.size(), "list gives '", name, "' the size ", next->size, ", not ",
                       content.size());
                expect(tested_.stat(name) == *next++, "stat and list disagree on '", name, "'");
            }
            expect(next == listed.end(), "list('", folder, "') gives more than the files below that folder");
        }
    }

    void reads() const {
        for (auto const& [name, content] : files_) {
            try {
                expect(reads_rightly(name, 0, content.size()), "'", name, "' is read wrongly");
            } catch (storage_error const& refusal) {
                if (!name.starts_with("odd/") || std::string_view(refusal.what()).find(name) == std::string::npos)
                    throw;
            }
        }
        using stretch = std::array<std::size_t, 2>;
        for (auto const [offset, size] :
             {stretch{1, 1}, {(1 << 20) - 3, 7}, {5, large - 6}, {large - 1, 1}, {large, 0}})
            expect(reads_rightly("d/e/large", offset, size), size, " bytes at offset ", offset, " are read wrongly");
    }

    template <class Call>
    static void expect_throw(std::string_view what, Call call) {
        bool threw = false;
        try {
            call();
        } catch (std::exception const&) {
            threw = true;
        }
        expect(threw, what, " does not throw");
    }

    void refusals() const {
        std::array<std::byte, 4> out{};
        expect_throw("a read that ends past the end", [&] { tested_.read("top", 7, out); });
        expect_throw("a read that starts at the end", [&] { tested_.read("top", 10, out); });
        expect_throw("a read at offset 2^32", [&] { tested_.read("top", std::uint64_t{1} << 32, out); });
        expect_throw("a read at offset 2^64 - 2", [&] { tested_.read("top", ~std::uint64_t{1}, out); });
        expect_throw("a read of an empty file", [&] { tested_.read("d/empty", 0, out); });
        expect_throw("a read of a missing file", [&] { tested_.read("absent", 0, out); });
        expect_throw("a read of a folder", [&] { tested_.read("d", 0, out); });
        expect_throw("stat of a missing file", [&] { tested_.stat("absent"); });
        expect_throw("stat of a folder", [&] { tested_.stat("d"); });
    }

    void threads() const {
        std::array<std::string, 4> faults;
        std::latch running(faults.size());
        os::thread_pool readers(faults.size(), "check_storage", faults.size());
        for (std::size_t k = 0; k < faults.size(); ++k)
            readers.post([&, k](std::size_t) {
                try {
                    for (std::size_t turn = 0; turn < 8; ++turn)
                        if (!reads_rightly("d/e/large", (turn * 4 + k) * 70'001, 90'000)) faults[k] = "wrong bytes";
                } catch (std::exception const& failure) {
                    faults[k] = failure.what();
                }
                running.count_down();
            });
        running.wait();
        for (auto const& fault : faults) expect(fault.empty(), "reads from several threads fail: ", fault);
    }

    any_storage tested_;
    writer write_;
    std::map<std::string, std::string> files_;
};

} // namespace detail

namespace testing {

/// Checks that a storage keeps the contract, and throws an `error` that names the first breach. The storage starts
/// empty; `write(name, content)` makes or replaces a file in it by other means. It writes under 3 MiB.
inline void check_storage(any_storage tested,
                          std::function<void(std::string const& name, std::string const& content)> write) {
    detail::storage_check(std::move(tested), std::move(write)).run();
}

} // namespace testing
} // namespace dataparallel
