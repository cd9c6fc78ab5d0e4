#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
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

Status file_load(int file, uint64_t limit, Buffer *out, Error *err) {
    struct stat status;
    if (fstat(file, &status)) return error_set(err, ST_IO, "%s", strerror(errno));
    size_t size = (size_t)status.st_size;
    if (size > limit)
        return error_set(err, ST_INVALID, "it is larger than %" PRIu64 " bytes", limit);
    if (!size) return ST_OK;
    void *room = buffer_extend(out, size);
    return room ? file_read_all(file, room, size, 0, err) : error_nomem(err);
}

Status path_load(const char *path, uint64_t limit, Buffer *out, Error *err) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return error_set(err, errno == ENOENT ? ST_NOT_FOUND : ST_INVALID, "%s", strerror(errno));
    Status st = file_load(file, limit, out, err);
    close(file);
    return st;
}
