# Libraries that every query needs are linked. The rest are loaded on first use (base/library.h).
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

add_library(libraries INTERFACE)
pkg_check_modules(linked REQUIRED IMPORTED_TARGET libdeflate libzstd liblz4 jansson libsodium)
find_library(DUCKDB_LIBRARY duckdb REQUIRED)
find_path(DUCKDB_INCLUDE duckdb.h REQUIRED)
# Spelled out, because CMake omits folders that conda's compiler knows and clang-tidy does not.
target_compile_options(libraries INTERFACE -isystem${DUCKDB_INCLUDE})
# The engine goes first, where its many lookups of its own symbols end soonest.
target_link_libraries(libraries INTERFACE ${DUCKDB_LIBRARY} PkgConfig::linked Threads::Threads
                      ${CMAKE_DL_LIBS} m)
# RPATH rather than RUNPATH, because it also holds for dlopen under a sanitizer.
target_link_options(libraries INTERFACE -Wl,--disable-new-dtags)

function(lazy_library name library header)
    find_library(${name}_LIBRARY ${library} PATH_SUFFIXES mariadb REQUIRED)
    find_path(${name}_INCLUDE ${header} PATH_SUFFIXES postgresql mariadb REQUIRED)
    target_include_directories(libraries SYSTEM INTERFACE ${${name}_INCLUDE})
    execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${${name}_LIBRARY} OUTPUT_VARIABLE dump)
    string(REGEX MATCH "SONAME +([^\n]+)" match "${dump}")
    set(LAZY_LIBRARIES ${LAZY_LIBRARIES} ${${name}_LIBRARY} PARENT_SCOPE)
    set(SONAMES "${SONAMES}#define SONAME_${name} \"${CMAKE_MATCH_1}\"\n" PARENT_SCOPE)
endfunction()

lazy_library(blosc blosc blosc.h)
lazy_library(bzip2 bz2 bzlib.h)
lazy_library(curl curl curl/curl.h)
lazy_library(expat expat expat.h)
lazy_library(geos geos_c geos_c.h)
lazy_library(gnutls gnutls gnutls/gnutls.h)
lazy_library(isal isal isa-l/igzip_lib.h)
lazy_library(microhttpd microhttpd microhttpd.h)
lazy_library(netcdf netcdf netcdf.h)
lazy_library(nghttp2 nghttp2 nghttp2/nghttp2.h)
lazy_library(snappy snappy snappy-c.h)
lazy_library(szip sz szlib.h)
lazy_library(libedit edit histedit.h)
lazy_library(libtiff tiff tiffio.h)
lazy_library(udunits udunits2 udunits2.h)
lazy_library(libzip zip zip.h)
lazy_library(libpq pq libpq-fe.h)
lazy_library(mariadb mariadb mariadb_version.h)
lazy_library(odbc odbc sqlext.h)
lazy_library(libmosquitto mosquitto mosquitto.h)
lazy_library(rdkafka rdkafka librdkafka/rdkafka.h)
lazy_library(sqlite sqlite3 sqlite3.h)
lazy_library(zlib z zlib.h)

# conda-forge keeps the connector in a folder of its own.
cmake_path(GET mariadb_LIBRARY PARENT_PATH mariadb_folder)
set(CMAKE_BUILD_RPATH ${mariadb_folder})

file(CONFIGURE OUTPUT generated/sonames.h CONTENT "#pragma once\n${SONAMES}")
