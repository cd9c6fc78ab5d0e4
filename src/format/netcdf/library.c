#include "format/netcdf/library.h"

#include <errno.h>

LIBRARY_IMPLEMENT(netcdf, NETCDF_SYMBOLS)

pthread_mutex_t netcdf_lock = PTHREAD_MUTEX_INITIALIZER;

Status netcdf_status(int code, Error *err) {
    if (code == NC_NOERR) return ST_OK;
    if (code == NC_EHDFERR && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) code = errno;
    /* Positive codes are the system's. */
    Status st = code == NC_ENOMEM ? ST_NOMEM : code > 0 ? ST_IO : ST_CORRUPT;
    return error_set(err, st, "%s", netcdf.nc_strerror(code));
}
