#include "two_processes.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

namespace {

/// While it lives, the disk refuses files over a size.
class file_size_limit {
public:
    explicit file_size_limit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
        ::getrlimit(RLIMIT_FSIZE, &before_);
        rlimit const limit{bytes, before_.rlim_max};
        ::setrlimit(RLIMIT_FSIZE, &limit);
    }
    file_size_limit(file_size_limit const&) = delete;
    file_size_limit& operator=(file_size_limit const&) = delete;
    ~file_size_limit() {
        ::setrlimit(RLIMIT_FSIZE, &before_);
        std::signal(SIGXFSZ, handler_);
    }

private:
    void (*handler_)(int);
    rlimit before_{};
};

void flip_bit(std::filesystem::path const& path, std::size_t at) {
    auto bytes = read_file(path);
    bytes.at(at) ^= 1;
    write_file(path, bytes);
}

} // namespace

TEST_CASE("a node that is killed or stopped in mid-epoch is waited for once") {
    int const signal = GENERATE(SIGKILL, SIGSTOP);
    cluster job;
    job.way = each_keeping(400, signal == SIGSTOP);
    data_set const data{100, 2000};
    data.write_to(job.source);
    two_processes const pair(job, {.capacity = data.bytes(), .timeout = 1s, .retry_after = 1h}, child_role::own_node,
                             [&](dp::peer_cache const& child) { data.wrong_reads(child, 70); });
    CHECK(data.wrong_reads(pair.cache()) + data.wrong_reads(pair.cache(), 50) == 0);
    pair.signal_child(signal);
    CHECK(data.wrong_reads(pair.cache()) == 0);
    auto const then = pair.cache().stats();
    CHECK(data.wrong_reads(pair.cache()) == 0);
    CHECK(then.lost_nodes == 1);
    CHECK(pair.cache().stats().lost_nodes == 1);
    CHECK(pair.cache().stats().connections == then.connections);
    CHECK_THROWS_WITH(pair.cache().close(), says("rank 1"));
}

TEST_CASE("a node that resumes is used again") {
    cluster job;
    job.way = each_keeping(20, true);
    data_set const data{40, 100};
    data.write_to(job.source);
    two_processes const pair(job, {.capacity = data.bytes(), .timeout = 1s, .retry_after = 10ms}, child_role::own_node,
                             [&](dp::peer_cache const& child) { data.wrong_reads(child); });
    pair.signal_child(SIGSTOP);
    CHECK(data.wrong_reads(pair.cache()) == 0);
    pair.signal_child(SIGCONT);
    CHECK(eventually([&] { return data.wrong_reads(pair.cache()) == 0 && pair.cache().stats().peer.objects > 0; }));
}

TEST_CASE("a hold that its lost home never heard of does not end another") {
    cluster job;
    for (int number = 0; number < 64; ++number)
        for (std::string const prefix : {"kept", "rival"}) job.source.write(prefix + std::to_string(number), "1234");
    two_processes const pair(job, {.capacity = 4, .timeout = 1s, .retry_after = 10ms});
    auto const& cache = pair.cache();
    auto const kept = name_at_home(cache, 1, "kept");
    auto const rival = name_at_home(cache, 1, "rival");
    auto const is_hit = [&](std::string const& name) {
        auto const before = cache.stats().peer;
        read_whole(cache, name);
        return cache.stats().peer != before;
    };
    auto const first = cache.hold(kept);
    pair.signal_child(SIGSTOP);
    CHECK_FALSE(is_hit(kept));
    auto second = cache.hold(kept);
    pair.signal_child(SIGCONT);
    CHECK(eventually([&] { return is_hit(kept); }));
    second = {};
    for (int pass = 0; pass < 10; ++pass) CHECK_FALSE(is_hit(rival));
    CHECK(is_hit(kept));
}

TEST_CASE("a node that waits for a slow source is not lost, unless it waits too long") {
    bool const patient = GENERATE(true, false);
    cluster job;
    job.way = each_keeping(1, patient);
    std::atomic<int> reads = 0;
    job.source = dp::testing::memory_storage({.on_read = [&](auto&&...) {
        if (++reads > 1) return;
        if (patient) return std::this_thread::sleep_for(1500ms);
        eventually([&] { return reads > 1; });
    }});
    job.start({0, 0}, {.capacity = 100, .timeout = 1s, .busy_timeout = patient ? 60'000ms : 300ms});
    job.source.write("a", "slowly");
    CHECK(read_part(job.other_than_serving(), "a", 0, 1) == "s");
    CHECK(job.other_than_serving().stats().lost_nodes == (patient ? 0 : 1));
    CHECK(reads == (patient ? 1 : 2));
    job.ranks.clear();
}

TEST_CASE("a damaged file is noticed by every path, and fetched anew") {
    cluster job;
    job.way = each_keeping(40'000);
    job.start({0, 0, 1});
    auto const name = name_at_home(job[0], job[0].serving_rank());
    auto const content = noise(job.way.chunk_bytes == 0 ? 40'000 : 200'000, 3);
    job.source.write(name, content);
    read_whole(job[0], name);
    auto const first_reads = job.source.stats().reads;
    int const keeper = job.object_files(0).empty() ? 1 : 0;
    std::vector<std::function<void(std::filesystem::path const&)>> const harms{
        [](auto const& path) { flip_bit(path, 0); },
        [](auto const& path) { flip_bit(path, 39'999); },
        [](auto const& path) { flip_bit(path, 40'009); },
        [](auto const& path) {
            auto const time = std::filesystem::last_write_time(path);
            std::this_thread::sleep_for(20ms); // Past the tick of the kernel's clock in which the file was made.
            flip_bit(path, 20'000);
            std::filesystem::last_write_time(path, time);
        },
        [](auto const& path) { std::filesystem::resize_file(path, 20'000); },
        [](auto const& path) { write_file(path, std::string(50'000, '\0')); },
        [](auto const& path) { std::filesystem::remove(path); }};
    std::uint64_t harmed = 0;
    for (auto const& harm : harms) {
        for (auto const& rank : job.ranks) {
            harm(job.object_files(keeper).at(0));
            CHECK((read_whole(*rank, name) == content));
            CHECK((read_whole(*rank, name) == content));
            CHECK(job.total(&dp::peer_cache_stats::damaged) == ++harmed);
            CHECK(job.source.stats().reads == harmed + first_reads);
            CHECK(rank->stats().lost_nodes == 0);
        }
    }
    std::filesystem::remove_all(job.directory(keeper));
    for (auto const& rank : job.ranks) CHECK((read_whole(*rank, name) == content));
}

TEST_CASE("an object's file that cannot be opened is named with its folder") {
    namespace peer = dp::detail::peer;
    scratch_folder const scratch;
    auto const folder = peer::open_file(scratch / "", O_PATH | O_DIRECTORY);
    CHECK_THROWS_WITH(peer::object_reader(folder, 0xab, 1), says(scratch / "00000000000000ab.object"));
}

TEST_CASE("always_verify catches a disk that changes bytes and no time") {
    cluster job;
    job.source.write("a", "abc");
    job.start({0, 0}, {.capacity = 3, .always_verify = true});
    read_whole(job[0], "a");
    // Only the first store through a mapping touches the file's times.
    auto const cached = dp::detail::peer::open_file(job.object_files(0).at(0), O_RDWR);
    auto* const bytes = static_cast<char*>(::mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, cached.number(), 0));
    REQUIRE(static_cast<void*>(bytes) != MAP_FAILED);
    bytes[0] = 'a';
    dp::detail::peer::backdate(cached);
    auto const& serving = job[job[0].serving_rank()];
    CHECK(read_whole(serving, "a") == "abc");
    bytes[0] = 'X';
    CHECK(read_whole(job[GENERATE(0, 1)], "a") == "abc");
    CHECK(serving.stats().damaged == 1);
    ::munmap(bytes, 1);
}

TEST_CASE("no damage between jobs is ever accepted") {
    cluster job;
    job.way = each_keeping(1, true);
    job.source.write("a", "content");
    dp::peer_cache_options const options{.capacity = 100, .max_transfers = 1};
    job.start({0}, options);
    read_whole(job[0], "a");
    auto const size = std::filesystem::file_size(job.object_files(0).at(0));
    for (std::size_t at = 0; at < 2 * size; at += 3) {
        auto const path = job.object_files(0).at(0);
        at < size ? flip_bit(path, at) : std::filesystem::resize_file(path, at - size);
        job.start({0}, options);
        REQUIRE(read_whole(job[0], "a") == "content");
        REQUIRE(job[0].stats().damaged == 1);
    }
}

TEST_CASE("a damaged only copy is an error") {
    cluster job;
    job.way = each_keeping(1);
    job.start({0, 1});
    auto const name = name_at_home(job[0], GENERATE(0, 1));
    job[1].publish(name, bytes_of("abc"));
    flip_bit(job.object_files(1).at(0), 1);
    CHECK_THROWS_WITH(read_whole(job[GENERATE(0, 1)], name), says("only copy") && says("damaged"));
}

TEST_CASE("a disk that refuses writes costs only the caching") {
    cluster job;
    job.way = each_keeping(1000);
    data_set const data{40, 5000};
    data.write_to(job.source);
    job.start({0, 0, 1}, {.capacity = data.bytes(), .retry_after = 1ms});
    std::size_t wrong = 0;
    std::vector<std::string> refusals;
    {
        // Nothing may be printed here, since the output may be a file.
        file_size_limit const full(1000);
        for (auto const& rank : job.ranks) {
            wrong += data.wrong_reads(*rank);
            try {
                rank->publish("made", bytes_of(noise(5000, 0)));
            } catch (dp::cache_error const& problem) {
                refusals.emplace_back(problem.what());
            }
        }
    }
    CHECK(wrong == 0);
    CHECK(refusals.size() == 3);
    for (auto const& refusal : refusals) CHECK_THAT(refusal, says("File too large"));
    CHECK(job[2].stats().failed_writes > 1);
    CHECK(job.object_files(0).empty());
    CHECK(eventually([&] { return job.run_epoch(data, 0) == 0; }));
}
