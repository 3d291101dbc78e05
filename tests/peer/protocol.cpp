#include "cluster.hpp"

#include <boost/asio/write.hpp>

namespace {

namespace peer = dp::detail::peer;
using peer::kind;

peer::tcp::endpoint const any_loopback_port(peer::asio::ip::address_v4::loopback(), 0);

/// A node's server by itself, so that a test knows the token.
struct lone_server {
    explicit lone_server(dp::peer_cache_options options) : shared(std::move(options)) { source.write("a", "abc"); }

    std::unique_ptr<peer::link> connect() { return std::make_unique<peer::link>(patient, io, server.endpoint()); }

    std::uint64_t size_of_a(peer::link& to) const {
        to.send_request({{.kind = kind::read}, "a"}, token);
        return to.receive_reply().size;
    }

    scratch_folder scratch;
    dp::testing::memory_storage source;
    peer::job_token token{1, 2};
    peer::context shared;
    peer::context patient{{.timeout = 60s}};
    peer::source_reader from{shared, source};
    peer::hit_table table;
    peer::node node{shared, from, table, (scratch / "").string(), 0, 0};
    peer::server server{shared, node, any_loopback_port.address(), token};
    peer::asio::io_context io;
};

/// Closed, with no byte of answer.
bool is_dropped(peer::link& connection) {
    try {
        std::byte first{};
        connection.receive({&first, 1});
    } catch (peer::link_timeout const&) {
        return false;
    } catch (peer::link_error const&) {
        return true;
    }
    return false;
}

} // namespace

TEST_CASE("ranks on one host use loopback, whatever the address") {
    cluster job;
    job.start({0, 1}, {.capacity = 1, .address = GENERATE("", "lo", "127.0.0.2")});
    CHECK(job[1].address() == "127.0.0.1");
    CHECK(job[0].port() != job[1].port());
}

TEST_CASE("a job that spans hosts takes one address that others can reach") {
    for (auto const* const everything : {"0.0.0.0", "::", "::ffff:0.0.0.0"})
        CHECK_THROWS_WITH(peer::listening_address(everything, false), says("every interface"));
    for (auto const* const loopback : {"lo", "127.0.1.1", "::1"})
        CHECK_THROWS_WITH(peer::listening_address(loopback, false), says("loopback"));
}

TEST_CASE("a cache does not serve a request without its job's token") {
    cluster job;
    job.source.write("a", "abc");
    job.start({0, 0});
    peer::context const asker({.timeout = 60s});
    peer::asio::io_context io;
    peer::link stranger(asker, io, {any_loopback_port.address(), job[0].port()});
    stranger.send(peer::encode_frame({{.kind = kind::read, .length = 3}, "a"}));
    CHECK(is_dropped(stranger));
    CHECK(job.source.stats().reads == 0);
    for (auto const& rank : job.ranks) CHECK(read_whole(*rank, "a") == "abc");
}

TEST_CASE("a wrong token or a malformed request is dropped, and the server carries on") {
    lone_server lone({.capacity = 100});
    auto const good = lone.connect();
    auto const signed_frame = [&](peer::header const& head, std::string const& name) {
        return peer::encode_frame({head, name}, lone.token);
    };
    auto garbled = signed_frame({.kind = kind::read}, "a");
    garbled.back() = std::byte{'b'};
    auto const text = "GET / HTTP/1.1\r\n" + std::string(200, ' ');
    std::vector<std::vector<std::byte>> const requests{
        peer::encode_frame({{.kind = kind::read}, "a"}, {1, 3}),
        peer::encode_frame({{.kind = kind::read}, "a"}, {0, 2}),
        {bytes_of(text).begin(), bytes_of(text).end()},
        garbled,
        signed_frame({.kind = kind::done}, "a"),
        signed_frame({.kind = kind::read, .length = ~std::uint64_t{0}}, "a"),
        signed_frame({.kind = kind::read}, std::string(5000, 'a')),
        signed_frame({.kind = kind::read}, "../a"),
        signed_frame({.kind = kind::put}, "")};
    for (auto const& request : requests) {
        auto const bad = lone.connect();
        bad->send(request);
        CHECK(is_dropped(*bad));
        CHECK(lone.size_of_a(*good) == 3);
    }
    CHECK(lone.shared.stats().rejected == requests.size());

    good->send_request({{.kind = kind::put, .size = ~std::uint64_t{0}}, "huge"}, lone.token);
    CHECK_THAT(good->receive_reply().text, says("capacity is 100"));

    // Content that is cut short, or is not what was promised, is not published and keeps no room.
    for (std::string const content : {"12", "12345"}) {
        auto const producer = lone.connect();
        producer->send_request({{.kind = kind::put, .size = 5}, "b"}, lone.token);
        REQUIRE(producer->receive_reply().kind == kind::done);
        producer->send(bytes_of(content));
    }
    CHECK(eventually([&] { return lone.node.store().content() == dp::peer_traffic(); }));
    CHECK(std::filesystem::is_empty(lone.scratch.path()));
}

TEST_CASE("a reader that leaves in mid-transfer does not harm the server") {
    lone_server lone({.capacity = 1 << 30});
    constexpr std::size_t size = 16 << 20;
    lone.source.write("large", std::string(size, 'x'));
    for (int reader = 0; reader < 4; ++reader) {
        auto const leaving = lone.connect();
        leaving->send_request({{.kind = kind::read, .length = size}, "large"}, lone.token);
        if (reader % 2 == 0) CHECK(leaving->receive_reply().kind == kind::stored);
    }
    CHECK(lone.size_of_a(*lone.connect()) == 3);
}

TEST_CASE("silent connections are dropped") {
    lone_server lone({.capacity = 100, .timeout = 50ms});
    CHECK(is_dropped(*lone.connect()));
}

TEST_CASE("connections are bounded") {
    lone_server lone({.capacity = 100, .timeout = 1h, .max_connections = 3});
    std::vector<std::unique_ptr<peer::link>> crowd(10);
    for (auto& one : crowd) one = lone.connect();
    CHECK(lone.size_of_a(*lone.connect()) == 3);
    CHECK(lone.shared.stats().rejected == 8);
}

TEST_CASE("a rank whose idle connection was closed opens another") {
    cluster job;
    job.start({0, 1, 2, 3}, {.capacity = 100, .max_connections = 2});
    job[0].publish("a", bytes_of("abc"));
    for (int round = 0; round < 3; ++round)
        for (auto const& rank : job.ranks) CHECK(read_whole(*rank, "a") == "abc");
    CHECK(job[1].stats().connections > 2);
}

TEST_CASE("more readers at once than a node has connections wait their turn") {
    cluster job;
    job.source = dp::testing::memory_storage({.delay = 200ms});
    job.start({0, 1}, {.capacity = 100, .timeout = 60s, .max_connections = 4});
    auto const name = name_at_home(job[0], 1);
    job.source.write(name, "abc");
    at_once(16, [&](std::size_t) { read_part(job[0], name, 0, 3); });
    CHECK(job.source.stats().reads == 1);
    CHECK(job[0].stats().lost_nodes == 0);
}

TEST_CASE("a holder that dies, stalls, garbles or answers another request: the right bytes come from the source") {
    std::string const fault = GENERATE("dies", "stalls", "garbles", "answers another");
    auto const content = noise(100'000, 4);
    dp::testing::memory_storage source;
    source.write("a", content);

    peer::asio::io_context io;
    peer::tcp::acceptor listener(io, any_loopback_port);
    scratch_folder const scratch;
    peer::job_layout const job{.nodes = {{.endpoint = listener.local_endpoint()}}, .mine = 1, .folder = scratch.path()};
    std::thread holder([&] {
        peer::net_error ended;
        auto socket = listener.accept(ended);
        listener.close();
        // Another file of the same size passes every checksum.
        bool const is_another = fault == "answers another";
        auto const served = is_another ? noise(content.size(), 6) : content;
        std::vector<std::uint64_t> sums;
        peer::add_sums(sums, bytes_of(served), 0);
        std::array<char, sizeof(peer::header) + 1> request{};
        auto const send = [&](auto const& bytes) { peer::asio::write(socket, peer::asio::buffer(bytes), ended); };
        peer::asio::read(socket, peer::asio::buffer(request), ended);
        peer::header asked;
        std::memcpy(static_cast<void*>(&asked), request.data(), sizeof asked);
        std::uint64_t const answered = peer::sum_of(asked, is_another ? "b" : "a");
        send(peer::encode_frame(peer::header{.kind = kind::stored, .size = content.size(), .request = answered}));
        send(sums);
        send(is_another ? served : fault == "garbles" ? noise(content.size(), 5) : content.substr(0, 50'000));
        if (fault != "dies") peer::asio::read(socket, peer::asio::buffer(request), ended);
    });

    peer::context shared({.timeout = 500ms});
    peer::source_reader from(shared, source);
    peer::network net(shared, job, nullptr);
    peer::catalog const published(shared, job, net);
    peer::hit_table const table;
    auto const folder = peer::open_file(job.folder, O_PATH);
    std::string got(content.size(), '\0');
    CHECK_NOTHROW(peer::reader(shared, job, table, folder, net, published, from)
                      .read("a", 0, std::as_writable_bytes(std::span(got))));
    holder.join();
    CHECK((got == content));
    CHECK(shared.stats().source.objects == 1);
    CHECK(shared.stats().lost_nodes == 1);
}
