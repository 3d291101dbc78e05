// Needs the S3 server of scripts/minio, whose port is in the environment variable MINIO_PORT.

#include "forked.hpp"
#include "read_text.hpp"
#include "scripted_server.hpp"

#include <dataparallel/format/fixed.hpp>
#include <dataparallel/storage/arrow.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/testing/check_storage.hpp>

#include <support/catch.hpp>
#include <support/files.hpp>

#include <arrow/filesystem/localfs.h>
#include <arrow/filesystem/s3fs.h>

#include <unistd.h>

#include <cstdlib>
#include <optional>

using namespace std::chrono_literals;

namespace {

std::uint16_t minio_port() {
    char const* const port = std::getenv("MINIO_PORT");
    return static_cast<std::uint16_t>(port != nullptr ? std::stoi(port) : 19900);
}

struct s3_library {
    s3_library() {
        ::setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
        ::setenv("no_proxy", "127.0.0.1", 1);
        REQUIRE(arrow::fs::EnsureS3Initialized().ok());
    }
    ~s3_library() { ARROW_WARN_NOT_OK(arrow::fs::FinalizeS3(), "ending S3"); }
};

/// With an explicit endpoint, region and keys, and no look at instance metadata, nothing else is contacted.
arrow::fs::S3Options s3_options(std::uint16_t port, std::string const& secret = "dataparallel-secret") {
    // It can start only once in a process, and must end before any static object does. Only the main thread is here.
    thread_local s3_library const started;
    auto options = arrow::fs::S3Options::FromAccessKey("dataparallel", secret);
    options.endpoint_override = "127.0.0.1:" + std::to_string(port);
    options.scheme = "http";
    options.region = "us-east-1";
    options.allow_bucket_creation = true;
    options.connect_timeout = options.request_timeout = 60;
    return options;
}

std::shared_ptr<arrow::fs::FileSystem> test_s3(arrow::fs::S3Options const& options = s3_options(minio_port())) {
    return arrow::fs::S3FileSystem::Make(options).ValueOrDie();
}

void put(arrow::fs::FileSystem& into, std::string const& path, std::string_view content) {
    auto const out = into.OpenOutputStream(path).ValueOrDie();
    REQUIRE((out->Write(content).ok() && out->Close().ok()));
}

/// MinIO's whole reply, after which it closes the connection.
std::string ask_minio(scripted_request const& request) {
    int const socket = ::socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in address{AF_INET, htons(minio_port()), {htonl(INADDR_LOOPBACK)}, {}};
    auto const text = request.text.substr(0, request.text.size() - 2) + closing + "\r\n";
    std::string reply;
    std::array<char, 1 << 16> buffer{};
    if (::connect(socket, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
        ::send(socket, text.data(), text.size(), MSG_NOSIGNAL) > 0)
        for (ssize_t got = 0; (got = ::read(socket, buffer.data(), buffer.size())) > 0;)
            reply.append(buffer.data(), static_cast<std::size_t>(got));
    ::close(socket);
    return reply;
}

std::string slow_down(scripted_request const& request) {
    return http_reply(503,
                      request.text.starts_with("HEAD")
                          ? ""
                          : "<?xml version=\"1.0\"?><Error><Code>SlowDown</Code><Message>Too fast.</Message></Error>",
                      0, closing);
}

/// An object in MinIO, and a proxy before it.
struct proxied_object {
    using fault = std::function<std::string(scripted_request const&)>;

    explicit proxied_object(std::size_t size) {
        for (int number = 0; content.size() < size; ++number) content += std::to_string(number);
        content.resize(size);
        REQUIRE(direct->CreateDir(root).ok());
        put(*direct, root + "/a", content);
    }

    /// The next requests that start with `method` are answered by these.
    void inject(std::string const& method, std::vector<fault> const& faults) {
        std::scoped_lock const lock(mutex);
        faulty_method = method;
        pending.assign(faults.rbegin(), faults.rend());
    }

    /// From the proxy's thread, where a test may not assert.
    void replace(std::string_view text) const {
        auto const out = direct->OpenOutputStream(root + "/a").ValueOrDie();
        ARROW_WARN_NOT_OK(out->Write(text), "writing");
        ARROW_WARN_NOT_OK(out->Close(), "closing");
    }

    dp::arrow_storage storage(arrow::fs::S3Options const& options) const {
        return dp::arrow_storage({.file_system = test_s3(options), .root = root, .retry_delay = 1ms});
    }
    dp::arrow_storage storage() const { return storage(s3_options(proxy.port())); }

    std::shared_ptr<arrow::fs::FileSystem> direct = test_s3();
    std::string root = "faults-" + std::to_string(::getpid());
    std::string content;
    std::mutex mutex;
    std::string faulty_method;
    std::vector<fault> pending;
    scripted_server proxy{[this](scripted_request const& request) {
        std::scoped_lock const lock(mutex);
        if (pending.empty() || !request.text.starts_with(faulty_method)) return ask_minio(request);
        auto const next = std::move(pending.back());
        pending.pop_back();
        return next(request);
    }};
};

} // namespace

TEST_CASE("Arrow's local file system keeps the contract") {
    scratch_folder const folder;
    dp::arrow_storage const disk(
        {.file_system = std::make_shared<arrow::fs::LocalFileSystem>(), .root = folder.path()});
    CHECK_NOTHROW(dp::testing::check_storage(disk, [&](auto& name, auto& text) { write_file(folder / name, text); }));
}

TEST_CASE("a real S3 server keeps the contract") {
    auto const s3 = test_s3();
    auto const root = "test-" + std::to_string(::getpid()) + "/data set";
    REQUIRE(s3->CreateDir(root).ok());
    dp::arrow_storage const bucket({.file_system = s3, .root = root});
    dp::testing::check_storage(bucket, [&](auto& name, auto& content) { put(*s3, root + '/' + name, content); });

    std::array<std::byte, 4> out{};
    for (auto const& file : bucket.list("odd")) CHECK_NOTHROW(bucket.read(file.name, 0, out));
    CHECK_THROWS_AS(bucket.read("absent", 0, out), dp::missing_file_error);
    CHECK_THROWS_AS(bucket.list("absent"), dp::missing_file_error);
    CHECK_THROWS_WITH(bucket.read("top", 9, out), says("'top' has 11 bytes"));

    dp::fixed_records const records(bucket, dp::list_files(bucket, {.suffix = "top"}), {.record_bytes = 1});
    CHECK(records.read({3, 2})[1].size() == 1);
    put(*s3, root + "/top", "cut");
    CHECK_THROWS_WITH(records.read({3, 2})[1], says("record 4 of 'top'") && says("changed"));

    dp::arrow_storage const denied({.file_system = test_s3(s3_options(minio_port(), "wrong-secret")), .root = root});
    CHECK_THROWS_WITH(denied.read("top", 0, out), says("cannot read") && says("/top"));
    CHECK_THROWS_WITH(denied.list(""), says("cannot list"));
    CHECK((bucket.stats().retries == 0 && denied.stats().retries == 0));
}

TEST_CASE("Arrow options are checked when the storage is made") {
    CHECK_THROWS_WITH(dp::arrow_storage({}), says("file_system is null"));
    CHECK_THROWS_WITH(
        dp::arrow_storage({.file_system = std::make_shared<arrow::fs::LocalFileSystem>(), .root = "s3://b"}),
        says("URI"));
}

TEST_CASE("each fault on S3 costs one retry, and no wrong byte") {
    auto const size = GENERATE(std::size_t{34}, std::size_t{100'000});
    proxied_object object(size);
    auto const bucket = object.storage();
    std::vector<proxied_object::fault> const faults{
        slow_down,
        [](auto&) { return http_reply(500, "", 0, closing); },
        [](auto&) { return http_reply(502, "<html>Bad gateway</html>", 0, closing); },
        [](auto&) { return http_reply(429, "", 0, closing); },
        [](auto&) { return hang_up; },
        [](auto& request) {
            auto const reply = ask_minio(request);
            return reply.substr(0, reply.size() - 9);
        }};
    std::uint64_t retries = 0;
    for (auto const& fault : faults) {
        CAPTURE(size, retries);
        object.inject("GET", {fault});
        CHECK(read_text(bucket, "a", 0, size) == object.content);
        CHECK(bucket.stats().retries == ++retries);
        object.inject("GET", {fault});
        CHECK(bucket.list("").size() == 1);
        CHECK(bucket.stats().retries == ++retries);
    }
    object.inject("HEAD", {slow_down});
    CHECK(bucket.stat("a").size == size);
    CHECK(bucket.stats().retries == ++retries);

    auto const page = [](auto&) { return http_reply(200, "<html>Wait</html>", 0, closing); };
    object.inject("GET", {page, page, page});
    CHECK(read_text(bucket, "a", 0, size) == object.content);
}

TEST_CASE("an object that may be looked at but not read is refused at once, however small") {
    auto const size = GENERATE(std::size_t{34}, std::size_t{100'000});
    proxied_object object(size);
    auto const bucket = object.storage();
    auto const deny = [](auto&) {
        return http_reply(403, "<Error><Code>AccessDenied</Code><Message>No key for it.</Message></Error>", 0, closing);
    };
    object.inject("GET", {deny, deny, deny});
    CHECK_THROWS_WITH(read_text(bucket, "a", 0, size), says("cannot read") && says("ACCESS_DENIED"));
    CHECK(bucket.stats().retries == 0);
}

TEST_CASE("S3 may throttle from the first request on, and for more than a few retries") {
    proxied_object object(34);
    auto const bucket = object.storage();
    object.inject("", std::vector<proxied_object::fault>(8, slow_down));
    CHECK(read_text(bucket, "a", 0, 34) == object.content);
    CHECK(bucket.stats().retries == 8);

    object.inject("", std::vector<proxied_object::fault>(8, slow_down));
    dp::arrow_storage const limited(
        {.file_system = test_s3(s3_options(object.proxy.port())), .root = object.root, .max_retries = 1});
    CHECK_THROWS_WITH(limited.stat("a"), says("2 attempts") && says("AWS Error"));
}

TEST_CASE("a request to S3 that gets no reply ends at Arrow's default time-out, and is retried") {
    proxied_object object(34);
    auto options = s3_options(object.proxy.port());
    options.request_timeout = arrow::fs::S3Options().request_timeout;
    auto const bucket = object.storage(options);
    object.inject("GET", {[](auto&) { return std::string(); }});
    CHECK(read_text(bucket, "a", 0, 34) == object.content);
    CHECK(bucket.stats().retries >= 1);
}

TEST_CASE("an object that changes between the two requests of a read is an error, or is read as one version") {
    auto const size = GENERATE(std::size_t{34}, std::size_t{100'000});
    auto const has_own_retries = GENERATE(false, true);
    proxied_object object(size);
    auto options = s3_options(object.proxy.port());
    if (has_own_retries) options.retry_strategy = arrow::fs::S3RetryStrategy::GetAwsDefaultRetryStrategy(3);
    auto const bucket = object.storage(options);
    auto const read_while_replaced_by = [&](std::string const& text, bool is_throttled = false) {
        object.replace(object.content);
        std::vector<proxied_object::fault> faults(is_throttled ? 1 : 0, slow_down);
        faults.emplace_back([&](scripted_request const& request) {
            object.replace(text);
            return ask_minio(request);
        });
        object.inject("GET", faults);
        return read_text(bucket, "a", 0, size);
    };
    for (std::size_t const left : {size / 2, size - 1, std::size_t{0}})
        for (bool const is_throttled : {false, true})
            CHECK_THROWS_WITH(read_while_replaced_by(std::string(left, 'x'), is_throttled),
                              says("'a' has " + std::to_string(left) + " bytes"));
    // Among them are the bytes with which the end of the buffer is marked.
    for (char const letter : {'x', '\xF5', '\xF6'})
        CHECK(read_while_replaced_by(std::string(size + 1, letter)) == std::string(size, letter));
}

TEST_CASE("an S3 address that never answered is given up soon") {
    scripted_server const server([](auto&) { return hang_up; });
    dp::arrow_storage const bucket(
        {.file_system = test_s3(s3_options(server.port())), .root = "b", .retry_delay = 1ms});
    CHECK_THROWS_WITH(read_text(bucket, "a", 0, 4), says("5 attempts") && says("NETWORK_CONNECTION"));
    CHECK(server.connections() <= 10);
}

TEST_CASE("a forked child cannot use its parent's S3 storage, and can use a local one") {
    proxied_object const object(34);
    std::optional<dp::arrow_storage> held = object.storage(s3_options(minio_port()));
    dp::arrow_storage const& bucket = *held;
    CHECK(read_text(bucket, "a", 0, 34) == object.content);
    CHECK(holds_in_child([&] {
        try {
            read_text(bucket, "a", 0, 34);
        } catch (dp::config_error const& refusal) {
            held.reset();
            return says("forked child").match(refusal.what());
        }
        return false;
    }));
    CHECK(holds_in_child(
        [&] { return read_text(object.storage(s3_options(minio_port())), "a", 0, 34) == object.content; }));
    CHECK(read_text(bucket, "a", 0, 34) == object.content);
    CHECK(bucket.stats().retries == 0);

    scratch_folder const folder;
    write_file(folder / "a", "abcd");
    dp::arrow_storage const disk(
        {.file_system = std::make_shared<arrow::fs::LocalFileSystem>(), .root = folder.path()});
    CHECK(holds_in_child([&] { return read_text(disk, "a", 0, 4) == "abcd" && disk.list("").size() == 1; }));
}
