/* library.h: netCDF-C, loaded on first use. It is not thread-safe: hold netcdf_lock in each call.
 */
#pragma once

#include <netcdf.h>
#include <netcdf_mem.h>
#include <pthread.h>

#include "base/library.h"

// clang-format off
#define NETCDF_SYMBOLS(X) \
    X(nc_open) X(nc_open_mem) X(nc_close) X(nc_strerror) X(nc_free_string) X(nc_reclaim_data) \
    X(nc_inq_grps) X(nc_inq_grpname) X(nc_inq_grp_full_ncid) X(nc_inq_dimids) X(nc_inq_dim) \
    X(nc_inq_varids) X(nc_inq_var) X(nc_inq_varndims) X(nc_inq_var_chunking) X(nc_inq_varnatts) \
    X(nc_inq_attname) X(nc_inq_att) X(nc_get_att) X(nc_get_vara) X(nc_inq_user_type) \
    X(nc_inq_compound_field) X(nc_create) X(nc_set_fill) X(nc_def_dim) X(nc_def_var) \
    X(nc_put_att) X(nc_enddef) X(nc_put_vara)
// clang-format on

LIBRARY_DECLARE(netcdf, NETCDF_SYMBOLS)

extern pthread_mutex_t netcdf_lock;

/* The status and message for a code that the library returned. */
Status netcdf_status(int code, Error *err);
