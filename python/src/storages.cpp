#include "storages.hpp"

#include "calls.hpp"

#include <dataparallel/comm/guards.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/mapped.hpp>
#include <dataparallel/storage/retrying.hpp>

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string_view.h>

#include <cstring>

namespace dataparallel::python {
namespace {

/// A storage that is written in Python.
class python_storage {
public:
    explicit python_storage(nb::handle object) : object_(object) {}

    std::vector<file_info> list(std::string_view folder) const {
        return call("listing", folder, [&] {
            std::vector<file_info> files;
            for (nb::handle const file : object_.get().attr("list")(folder)) files.push_back(as_file_info(file));
            return files;
        });
    }

    file_info stat(std::string_view name) const {
        return call("looking at", name, [&] { return as_file_info(object_.get().attr("stat")(name)); });
    }

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        if (out.empty()) return;
        call("reading", name, [&] {
            nb::object const result = object_.get().attr("read")(name, offset, out.size());
            Py_buffer content;
            if (PyObject_GetBuffer(result.ptr(), &content, PyBUF_SIMPLE) != 0) throw nb::python_error();
            auto const size = static_cast<std::size_t>(content.len);
            if (size == out.size()) std::memcpy(out.data(), content.buf, size);
            PyBuffer_Release(&content);
            if (size != out.size())
                detail::fail<storage_error>("the storage gave ", size, " bytes of '", name, "' for the ", out.size(),
                                            " from ", offset, " on; the file has changed, or its read is wrong");
        });
    }

private:
    template <class Work>
    static std::invoke_result_t<Work> call(std::string_view doing, std::string_view name, Work const& work) {
        return call_python(detail::message(doing, " '", name, '\''), work, failure_kind::storage);
    }

    static file_info as_file_info(nb::handle file) {
        if (!nb::isinstance<file_info>(file)) fail_type("a storage must give file_info, not ", type_of(file));
        return nb::cast<file_info>(file);
    }

    shared_object object_;
};

} // namespace

any_storage as_storage(nb::handle given) {
    if (nb::isinstance<any_storage>(given)) return nb::cast<any_storage>(given);
    for (char const* const method : {"list", "stat", "read"})
        if (!nb::hasattr(given, method))
            fail_type("storage is of type ", type_of(given), ", which has no method ", method,
                      "; use mapped_storage(folder), local_storage(folder) or fsspec_storage(filesystem, root)");
    return python_storage(given);
}

std::vector<file_info> as_files(any_storage const& from, nb::handle given, any_communicator const& comm) {
    if (nb::isinstance<nb::str>(given)) fail_type("files is one name; give a list of names, or use list_files");
    std::vector<file_info> files;
    std::vector<std::size_t> only_named;
    for (nb::handle const file : given) {
        if (nb::isinstance<file_info>(file)) {
            files.push_back(nb::cast<file_info>(file));
        } else if (std::filesystem::path name; nb::try_cast(file, name)) {
            only_named.push_back(files.size());
            files.push_back({name.native()});
        } else {
            fail_type("files holds ", type_of(file), "; it must hold names or file_info");
        }
    }
    run_interruptibly([&] {
        run_together(comm, [&] {
            for (std::size_t const k : only_named) files[k] = from.stat(files[k].name);
        });
    });
    return files;
}

void bind_storages(nb::module_& module) {
    nb::class_<file_info>(module, "file_info", "A file of a storage.")
        .def(
            "__init__",
            [](file_info* self, std::string name, integer size, std::int64_t modified) {
                new (self) file_info{std::move(name), count(size), modified};
            },
            "name"_a, "size"_a, "modified"_a = 0)
        .def_ro("name", &file_info::name, "Relative to the storage's root, with /.")
        .def_ro("size", &file_info::size, "In bytes.")
        .def_ro("modified", &file_info::modified, "Nanoseconds since 1970.")
        .def("__repr__", [](file_info const& self) {
            return nb::str("file_info({!r}, {}, {})").format(self.name, self.size, self.modified);
        });

    nb::class_<any_storage> const storages(module, "storage", "Files that are read without Python.");
    module.def(
        "local_storage",
        [](std::filesystem::path const& root, bool direct) { return any_storage(local_storage({root, direct})); },
        "root"_a, nb::kw_only(), "direct"_a = false, releases_gil(),
        "The files below a folder. direct reads large blocks past the page cache.");
    module.def(
        "mapped_storage", [](std::filesystem::path const& root) { return any_storage(mapped_storage({root})); },
        "root"_a, releases_gil(), "The same, mapped into memory. A file must not be cut while it is open.");
    module.def(
        "retrying_storage",
        [](storage_like const& inner, std::optional<integer> max_retries, double retry_delay,
           std::optional<double> retry_budget) {
            retrying_storage_options options{.retry_delay = as_duration(retry_delay, "retry_delay"),
                                             .retry_budget = as_duration(retry_budget, "retry_budget")};
            if (max_retries) options.max_retries = *max_retries;
            return any_storage(retrying_storage(as_storage(inner), options));
        },
        "storage"_a, nb::kw_only(), "max_retries"_a = nb::none(), "retry_delay"_a = 0.25, "retry_budget"_a = nb::none(),
        "Tries a storage's failed calls again, by default for 5 minutes. Times are in seconds.");
    module.def(
        "list_files",
        [](storage_like const& from, std::string folder, std::string suffix, bool include_hidden) {
            return interruptible_detached(
                [own = as_storage(from),
                 options = list_files_options{std::move(folder), std::move(suffix), {}, include_hidden}] {
                    return list_files(own, options);
                });
        },
        "storage"_a, nb::kw_only(), "folder"_a = "", "suffix"_a = "", "include_hidden"_a = false,
        "The files below a folder whose names end in suffix, sorted. Finding none raises missing_file_error.");
}

} // namespace dataparallel::python
