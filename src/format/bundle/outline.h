/* outline.h: the structure of every dataset in a store, without its values.
 *
 * Choosing a grid takes the dimensions of all variables, and both formats scatter those through the
 * whole store. So Pharos adds the outline to what it writes, in bytes that other readers never
 * visit, and works it out when it opens a store that has none. The outline also keeps what the
 * formats cannot say, such as groups and calendars. docs/formats/atlas-and-bbf.md gives the bytes.
 */
#pragma once

#include "array/dataset.h"

/* The datasets of one form have the same names, types and dimensions, and differ in lengths. */
typedef struct {
    Bytes encoded;
    size_t dimension_count;
    uint32_t number;
    size_t rank; /* the least of those that it was sketched with */
} Form;

typedef struct {
    const Form *form; /* NULL for a dataset that is deleted for good */
    const uint64_t *lengths;
} Sketch;

/* Zero-initialise to start. */
typedef struct {
    Form **forms;
    size_t form_count;
    Map by_bytes;
    Buffer scratch;
    Arena arena;
} Forms;

/* Adds the dataset's form if it is new. *out lasts until forms_free. */
Status forms_sketch(Forms *forms, const Dataset *dataset, size_t rank, Sketch *out, Error *err);
/* Numbers the forms in order of rank. */
void forms_sort(Forms *forms);
void forms_free(Forms *forms);

/* Fills in dimensions, variables and groups. Attributes that do not shape the table get blank
 * values of their type. All of it dies with arena, or with the form. */
Status form_decode(const Form *form, const uint64_t *lengths, Arena *arena, Dataset *out,
                   Error *err);

/* Stored as it is, straight after the format's own first bytes. */
typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t checksum;
    uint64_t offset, size;
    uint64_t seal; /* of what the format's own footer said when the outline was written */
} OutlineMark;

#define MAX_OUTLINE_BYTES (UINT64_C(2) << 30)

/* An outline is its forms, then the sketch of each dataset, compressed together. */
void outline_put_forms(const Forms *forms, Buffer *out);
void outline_put_sketch(Sketch sketch, Buffer *out);
OutlineMark outline_mark(Bytes compressed, uint64_t offset, uint64_t seal);
/* Reads the outline of `count` datasets, and its seal. Sets *out to NULL if the store has none. */
Status outline_read(Source *source, uint64_t mark_offset, size_t count, Forms *forms, Sketch **out,
                    uint64_t *seal, Error *err);
