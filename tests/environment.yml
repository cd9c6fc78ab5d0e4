# Reference readers, peers, real servers and linters for tests and benchmarks.
name: pharos-test
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytest
  - pytest-xdist
  - xarray
  - dask
  - netcdf4
  - h5py
  - h5netcdf
  - hdf5plugin
  - zarr
  - rasterio
  - pyarrow
  - libarrow-flight
  - openssl
  - python-duckdb=1.5.1
  - cftime
  - cdo
  - minio-server
  - postgresql
  - psqlodbc
  - mysql-server
  - mosquitto
  - librdkafka
  - s3fs
  - geopandas
  - scipy
  - requests
  - pyspark=4.1
  - openjdk=17
  - ruff
  - mypy
  - types-requests
  - time
  - attr # netCDF-C 4.9 runs getfattr on each file that it opens
