/* rkyv.h: archives of the Rust library rkyv 0.8 with 64-bit pointers, as Atlas and BBF store them:
 * C-like structures that point at each other by relative offsets, with the root at the end. */
#pragma once

#include "array/type.h"
#include "codec/codec.h"

/* An enum has its tag first, and a payload of 8 bytes or more at RKYV_PAYLOAD. */
enum { RKYV_PAYLOAD = 8, RKYV_VEC = 16, RKYV_STRING = 16 };

/* Untrusted bytes. Failure is sticky: follow pointers freely, then check once. A pointer that is
 * followed is checked, so the fields of what it gives need no check. */
typedef struct {
    Bytes bytes;
    /* No two pointers share a target, so following each once visits no more than the whole. */
    size_t unvisited;
    bool failed;
} Archive;

typedef struct {
    const uint8_t *at;
    size_t count;
} Items;

static inline uint64_t load_le(const uint8_t *at, size_t width) {
    uint64_t value = 0;
    memcpy(&value, at, width);
    return value;
}

/* NULL if the bytes are too few. */
const uint8_t *archive_open(Bytes bytes, size_t root_size, Archive *out);
/* Each gives nothing after a failure. */
Items archive_vec(Archive *archive, const uint8_t *field, size_t item_size);
const uint8_t *archive_box(Archive *archive, const uint8_t *field, size_t size);
Text archive_string(Archive *archive, const uint8_t *field);
/* A string as a name in the arena; NULL when out of memory. */
char *archive_name(Archive *archive, const uint8_t *field, Arena *arena);
/* Each item is a string, then the value. */
Items archive_map(Archive *archive, const uint8_t *field, size_t item_size);

/* Writes an archive. Values go in runs: those of a vector, a box or the root. What a value points
 * to must be written, by a nested run, in the order of its fields. Failure is sticky.
 * Zero-initialise to start. */
typedef struct {
    Buffer out;
    Buffer open;     /* the values of unfinished runs, innermost last */
    Buffer pointers; /* where in `open` there are pointers, which hold positions until it ends */
} Archiver;

typedef struct {
    size_t start, pointers;
} Run;

typedef struct {
    uint64_t position, count;
} Target;

Run archiver_begin(const Archiver *archiver);
/* Adds a zeroed value to the innermost run, and gives its place for the setters. */
size_t archiver_add(Archiver *archiver, size_t size);
/* Its values are aligned to 8. */
Target archiver_end(Archiver *archiver, Run run, size_t item_size);
/* A whole run of numbers. */
Target archiver_numbers(Archiver *archiver, const void *numbers, size_t count, size_t width);

void archiver_set(Archiver *archiver, size_t place, uint64_t value, size_t width);
void archiver_set_vec(Archiver *archiver, size_t place, Target target);
void archiver_set_string(Archiver *archiver, size_t place, const char *text, size_t length);
/* Writes a map with distinct keys. Each value is `value_size` plain bytes. */
void archiver_set_map(Archiver *archiver, size_t place, const char *const *keys, const void *values,
                      size_t value_size, size_t count);

/* Packs up an archiver whose one run is unfinished, until its next change. */
Buffer *archiver_suspend(Archiver *archiver);
/* Adds the values of a suspended run to the innermost one. */
void archiver_resume(Archiver *archiver, const Buffer *suspended);

Status archiver_status(const Archiver *archiver, Error *err);
void archiver_free(Archiver *archiver);
