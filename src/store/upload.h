/* upload.h: putting a file into a bucket, where it appears whole or not at all. */
#pragma once

#include "store/service.h"

Status upload_file(const Target *target, int fd, uint64_t size, bool replace, Error *err);
