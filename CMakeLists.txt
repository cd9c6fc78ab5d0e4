cmake_minimum_required(VERSION 3.25)
project(pharos VERSION 0.1.0 LANGUAGES C)

set(SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(OPTIMIZE 3 CACHE STRING "The level of optimisation, as after -O")
option(FUZZ "Build the targets of libFuzzer; needs clang" OFF)
option(WERROR "Treat warnings as errors" OFF)

set(CMAKE_C_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE PHAROS_VERSION="${PROJECT_VERSION}")
# No contraction, so that every processor rounds alike. No traps or errno, so that loops vectorise.
add_compile_options(-g -ffp-contract=off -fno-trapping-math -fno-math-errno -fopenmp-simd
                    -Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla $<$<BOOL:${WERROR}>:-Werror>)
if(SANITIZE)
    add_compile_options(-O1 -fsanitize=${SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${SANITIZE})
else()
    # The program and libpharos share objects. Hidden symbols keep the calls between them direct.
    add_compile_options(-O${OPTIMIZE} -fPIC -fvisibility=hidden)
endif()

include(cmake/libraries.cmake)
include(cmake/web.cmake)

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS src/*.c)
# Only the program replaces the allocators of C++: a library leaves those of its host alone.
list(FILTER SOURCES EXCLUDE REGEX "/src/(cli/|engine/allocators)")
add_library(core STATIC ${SOURCES})
target_include_directories(core PUBLIC include src ${CMAKE_BINARY_DIR}/generated)
target_link_libraries(core PUBLIC libraries)
set_source_files_properties(src/engine/range_joins.c PROPERTIES COMPILE_OPTIONS -fexceptions)

file(GLOB CLI_SOURCES CONFIGURE_DEPENDS src/cli/*.c)
add_executable(pharos ${CLI_SOURCES} src/engine/allocators.c)
target_link_libraries(pharos $<LINK_LIBRARY:WHOLE_ARCHIVE,core>)

if(NOT SANITIZE)
    add_library(libpharos SHARED include/pharos.h)
    set_target_properties(libpharos PROPERTIES PREFIX "" LINKER_LANGUAGE C)
    target_link_libraries(libpharos PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,core>)
    # Threads keep state whose destructors lie in the library, so it is never unloaded.
    target_link_options(libpharos PRIVATE -Wl,-z,nodelete -Wl,--no-undefined
                        -Wl,--version-script=${CMAKE_SOURCE_DIR}/src/library/exports.map)
    include(cmake/install.cmake)
endif()

include(cmake/fuzz.cmake)

enable_testing()
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
file(GLOB UNIT_TESTS CONFIGURE_DEPENDS tests/unit/test_*.c)
foreach(source ${UNIT_TESTS})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} $<LINK_LIBRARY:WHOLE_ARCHIVE,core> PkgConfig::cmocka)
    add_test(NAME ${name} COMMAND ${name})
endforeach()
set_tests_properties(test_library test_allocations
                     PROPERTIES ENVIRONMENT PHAROS_EXAMPLES=${CMAKE_SOURCE_DIR}/examples)
foreach(name malloc calloc realloc arena_alloc arena_zero arena_copy arena_strndup
             arena_strdup arena_printf arena_vprintf arena_grow json_loads json_loadb)
    target_link_options(test_allocations PRIVATE LINKER:--wrap=${name})
endforeach()
target_link_options(test_isolation PRIVATE LINKER:--wrap=duckdb_prepare)

add_executable(dump_arrays tests/unit/dump_arrays.c)
target_link_libraries(dump_arrays $<LINK_LIBRARY:WHOLE_ARCHIVE,core>)
