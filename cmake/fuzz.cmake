# Every build knows the targets' sources, for the linter. Only one with FUZZ links them.
file(GLOB FUZZ_SOURCES CONFIGURE_DEPENDS tests/fuzz/*.c)
add_executable(fuzzer EXCLUDE_FROM_ALL ${FUZZ_SOURCES} src/engine/allocators.c)
target_link_libraries(fuzzer $<LINK_LIBRARY:WHOLE_ARCHIVE,core>)
if(NOT FUZZ)
    return()
endif()

# gcc defines that macro by itself, and gives the warnings. Unlike gcc, clang 14 takes NULL + 0 for
# a pointer that overflows.
target_compile_options(core PUBLIC -fsanitize=fuzzer-no-link -D__SANITIZE_ADDRESS__ -w
                       -fno-sanitize=pointer-overflow)
set(unsealed --wrap=sums_find_wrong,--wrap=libdeflate_crc32,--wrap=ZSTD_compress2)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer -rdynamic LINKER:${unsealed}
                    LINKER:--wrap=bind,--wrap=fork,--wrap=folder_make,--wrap=library_load)
# The engine needs a newer C++ library than clang's, and finds it at run time.
target_link_options(fuzzer PRIVATE LINKER:--allow-shlib-undefined)
# This build's program writes the seeds of Atlas and BBF.
target_sources(pharos PRIVATE tests/fuzz/unsealed.c)
target_link_options(pharos PRIVATE LINKER:${unsealed})
