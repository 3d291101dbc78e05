dataparallel_test(format SOURCES lengths.cpp fixed.cpp sample_files.cpp megatron.cpp lines.cpp decoded.cpp own_format.cpp
                  not_text.cpp fork.cpp kept_indexes.cpp megatron_mapped.cpp reads.cpp COMPONENTS format loader)
