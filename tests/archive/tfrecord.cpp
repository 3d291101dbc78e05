// The example of docs/own-reader.md, as it stands there.

#include "helpers.hpp"

#include <own_format_page.hpp>

namespace {

/// Bit by bit, so that it shares nothing with the page's checksum.
std::string with_masked_crc(std::string const& bytes) {
    std::uint32_t crc = ~0U;
    for (char const byte : bytes) {
        crc ^= static_cast<unsigned char>(byte);
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78);
    }
    crc = std::rotr(~crc, 15) + 0xA282EAD8;
    return bytes + std::string(as_text(std::as_bytes(std::span(&crc, 1))));
}

std::string tfrecord_header(std::uint64_t length) {
    return with_masked_crc(std::string(as_text(std::as_bytes(std::span(&length, 1)))));
}

std::string tfrecord_file(texts const& records) {
    std::string file;
    for (auto const& record : records) file += tfrecord_header(record.size()) + with_masked_crc(record);
    return file;
}

own_format_page::tfrecords open_tfrecords(dp::any_storage const& from, std::vector<dp::file_info> const& files) {
    scratch_folder const cache;
    return {dp::single_communicator(), from, files, {.directory = cache.path()}};
}

} // namespace

TEST_CASE("the manual's TFRecord reader reads a published file") {
    auto const disk = published_archives();
    if (!disk) return;
    auto const file = disk->stat("torchdata_example.tfrecord");
    auto const records = read_all(open_tfrecords(*disk, {file}));
    REQUIRE(records.size() == 4);
    for (auto const& record : records) CHECK_THAT(record, says("x_float"));
    CHECK(tfrecord_file(records) == read_file(DATAPARALLEL_SHARED_DIR "/samples/" + file.name));
}

TEST_CASE("the manual's TFRecord reader finds cuts and damage") {
    auto const whole = tfrecord_file({"one", "", "three"});
    auto from = storage_of({{"a", whole}, {"b", ""}, {"c", tfrecord_file({"four"})}});
    check_every_run(open_tfrecords(from, from.list("")), from, {"one", "", "three", "four"});

    from.write("a", std::string(whole).replace(13, 1, "N"));
    auto const block = open_tfrecords(from, from.list("")).read({0, 3});
    CHECK_THROWS_WITH(block[0], says("record 0 of 'a': its checksum is wrong"));
    CHECK(as_text(block[2]) == "three");

    for (auto const& bad :
         {whole.substr(0, 40), whole.substr(0, 50), "\2" + whole.substr(1), tfrecord_header(-16ULL)}) {
        from.write("a", bad);
        CHECK_THROWS_WITH(open_tfrecords(from, from.list("")), says("'a'"));
    }
}

TEST_CASE("the manual's TFRecord loader stops on four ranks and resumes on two") {
    texts written;
    for (int k = 0; k < 512; ++k) written.push_back(std::to_string(k));
    auto const from = storage_of({{"a", tfrecord_file(written)}});
    auto const records = open_tfrecords(from, from.list(""));
    texts seen;
    std::optional<dp::checkpoint> saved;
    for (int const ranks : {4, 2})
        for (auto [rank, start] = std::pair(0, saved); rank < ranks; ++rank) {
            auto loader = own_format_page::load(records, rank, ranks, start);
            for (auto const& batch : loader) {
                for (auto const& record : batch.data) seen.push_back(text_of(record));
                if (batch.ends_step) break;
            }
            saved = loader.checkpoint();
        }
    CHECK(std::ranges::is_permutation(seen, written));
}
