# Everything that the build needs. Tests and benchmarks add tests/environment.yml.
name: pharos
channels:
  - conda-forge
dependencies:
  - c-compiler
  - cmake
  - ninja
  - pkg-config
  - nodejs
  - python
  - cmocka
  - libduckdb=1.5.1
  - duckdb-extension-httpfs=1.5.1
  - libdeflate
  - zlib
  - zstd
  - lz4-c
  - blosc
  - libaec
  - bzip2
  - expat
  - libtiff
  - libnetcdf
  - libmicrohttpd
  - libnghttp2
  - gnutls
  - libcurl
  - jansson
  - libsodium
  - geos
  - udunits2
  - libzip
  - libpq
  - libsqlite
  - mosquitto
  - librdkafka
