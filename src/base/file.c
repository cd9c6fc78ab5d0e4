#include "base/file.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define AT_POSITION UINT64_MAX

Status file_write_at(int file, const void *bytes, size_t size, uint64_t offset, Error *err) {
    for (size_t done = 0; done < size;) {
        const char *rest = (const char *)bytes + done;
        ssize_t count = offset == AT_POSITION
                            ? write(file, rest, size - done)
                            : pwrite(file, rest, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return error_set(err, ST_IO, "cannot write: %s", strerror(errno));
        done += (size_t)MAX(count, 0);
    }
    return ST_OK;
}

Status file_write_all(int file, const void *bytes, size_t size, Error *err) {
    return file_write_at(file, bytes, size, AT_POSITION, err);
}

Status file_read_all(int file, void *out, size_t size, uint64_t offset, Error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file, (char *)out + done, size - done, (off_t)(offset + done));
        if (count <= 0)
            return error_set(err, ST_IO, "cannot read a temporary file: %s",
                             strerror(count ? errno : ENODATA));
        done += (size_t)count;
    }
    return ST_OK;
}
