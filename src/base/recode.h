/* recode.h: the C library's iconv. Conda's <iconv.h> would rename it to that of another library. */
#pragma once

#include <stddef.h>

void *iconv_open(const char *to, const char *from);
size_t iconv(void *converter, char **in, size_t *in_left, char **out, size_t *out_left);
int iconv_close(void *converter);
