/* Shows what a format's reader gives before any convention is applied, for tests to compare.
 *
 *     dump_arrays FORMAT ROOT MOST_CELLS PATH...
 *
 * For each path it writes a line of JSON, then the cells of its attributes and variables, to which
 * the JSON points. It also reads random boxes of each variable, and says if one differs. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "array/chunks.h"
#include "format/format.h"

enum { BOXES = 6 };

typedef struct {
    Reader reader;
    Dataset *dataset;
    Arena arena;
    Buffer cells;
    uint64_t most_cells;
    unsigned seed;
    Error err;
} Dump;

static json_t *message(Dump *dump) {
    return json_string(name_copy(&dump->arena, dump->err.text, strlen(dump->err.text)));
}

/* Text is written as each string after its size. */
static void append_cells(Buffer *out, Type type, const void *cells, size_t count) {
    if (!type_is_text(type)) buffer_append(out, cells, count * type_size(type));
    for (const Text *text = cells; type_is_text(type) && count--; text++) {
        buffer_le(out, text->size, 4);
        buffer_append(out, text_data(text), text->size);
    }
}

static json_t *dump_cells(Dump *dump, Type type, const void *cells, size_t count) {
    json_int_t start = (json_int_t)dump->cells.size;
    append_cells(&dump->cells, type, cells, count);
    return json_pack("[iII]", type, start, (json_int_t)count);
}

static json_t *dump_attributes(Dump *dump, Attributes attributes) {
    json_t *object = json_object();
    for (size_t i = 0; i < attributes.count; i++) {
        const Values *values = &attributes.items[i].values;
        json_object_set_new(object, attributes.items[i].name,
                            dump_cells(dump, values->type, values->data, values->count));
    }
    return object;
}

static Status read_box(Dump *dump, const Variable *variable, const Box *box, uint8_t **out) {
    *out = arena_alloc(&dump->arena, box_cells(box), type_size(variable->type));
    if (!*out) return error_nomem(&dump->err);
    if (!box_cells(box)) return ST_OK;
    return dump->dataset->read(dump->dataset, variable, box, &dump->reader, &dump->arena, *out,
                               &dump->err);
}

static Status check_box(Dump *dump, const Variable *variable, const Box *whole,
                        const uint8_t *all) {
    Box box = {.rank = whole->rank};
    size_t size = type_size(variable->type);
    uint64_t from[MAX_RANK], to[MAX_RANK];
    cells_strides(box.rank, whole->count, size, from);
    for (size_t d = 0; d < box.rank; d++) {
        box.start[d] = (uint64_t)rand_r(&dump->seed) % whole->count[d];
        box.count[d] = 1 + (uint64_t)rand_r(&dump->seed) % (whole->count[d] - box.start[d]);
        all += box.start[d] * from[d];
    }
    cells_strides(box.rank, box.count, size, to);
    uint8_t *found, *expected = arena_alloc(&dump->arena, box_cells(&box), size);
    TRY(read_box(dump, variable, &box, &found));
    cells_copy(box.rank, box.count, size, all, from, expected, to);
    Buffer both = {0};
    append_cells(&both, variable->type, found, box_cells(&box));
    size_t half = both.size;
    append_cells(&both, variable->type, expected, box_cells(&box));
    bool is_equal =
        both.data && both.size == 2 * half && !memcmp(both.data, both.data + half, half);
    buffer_free(&both);
    return is_equal ? ST_OK : error_set(&dump->err, ST_INVALID, "a box differs from the whole");
}

static json_t *dump_variable(Dump *dump, const Variable *variable) {
    json_t *names = json_array(), *shape = json_array();
    json_t *out = json_pack("{sosososb}", "dimensions", names, "shape", shape, "attributes",
                            dump_attributes(dump, variable->attributes), "has_default_fill",
                            variable->has_default_fill);
    Box box = {.rank = variable->rank};
    uint64_t room = dump->most_cells;
    for (size_t d = box.rank; d--;) {
        const Dimension *dimension = &dump->dataset->dimensions[variable->dimensions[d]];
        box.count[d] = MIN(dimension->length, room);
        room /= MAX(box.count[d], 1);
        json_array_insert_new(names, 0, json_string(dimension->name));
        json_array_insert_new(shape, 0, json_integer((json_int_t)box.count[d]));
    }
    uint8_t *cells = NULL;
    Status st = variable->unsupported
                    ? error_set(&dump->err, ST_UNSUPPORTED, "%s", variable->unsupported)
                    : read_box(dump, variable, &box, &cells);
    for (int i = 0; !st && i < BOXES && box_cells(&box) > 1; i++) {
        if (i % 2 == 0) reader_free(&dump->reader); /* so that chunks are also decoded in part */
        st = check_box(dump, variable, &box, cells);
    }
    if (st)
        json_object_set_new(out, "error", message(dump));
    else
        json_object_set_new(out, "cells", dump_cells(dump, variable->type, cells, box_cells(&box)));
    return out;
}

static json_t *dump_path(Dump *dump, const Format *format, Access *access, const char *path) {
    EntryList found;
    dump->dataset = NULL;
    Status st = store_glob(access, path, &format->selector, &dump->arena, &found, &dump->err);
    if (!st && found.count != 1) st = error_set(&dump->err, ST_NOT_FOUND, "not one dataset");
    if (!st) st = reader_attach(&dump->reader, access, found.items, &dump->err);
    if (!st) st = format_open(format, &dump->reader, &(OpenOptions){0}, &dump->dataset, &dump->err);
    if (st) return json_pack("{so}", "error", message(dump));
    json_t *groups = json_object(), *variables = json_object();
    const Dataset *dataset = dump->dataset;
    for (size_t i = 0; i < dataset->group_count; i++)
        json_object_set_new(groups, dataset->groups[i].path,
                            dump_attributes(dump, dataset->groups[i].attributes));
    for (size_t i = 0; i < dataset->variable_count; i++)
        json_object_set_new(variables, dataset->variables[i].name,
                            dump_variable(dump, &dataset->variables[i]));
    return json_pack("{soso}", "groups", groups, "variables", variables);
}

int main(int argc, char **argv) {
    Dump dump = {0};
    Settings settings;
    Access access = {0};
    const Format *format = argc > 3 ? format_named(argv[1]) : NULL;
    if (!format || settings_load(&settings, &dump.err) ||
        store_open(argv[2], &settings, NULL, &access.store, &dump.err)) {
        fprintf(stderr, "cannot start: %s\n", dump.err.text);
        return 2;
    }
    dump.most_cells = strtoull(argv[3], NULL, 10);
    for (int i = 4; i < argc; i++) {
        json_t *result = dump_path(&dump, format, &access, argv[i]);
        json_object_set_new(result, "size", json_integer((json_int_t)dump.cells.size));
        json_dumpf(result, stdout, JSON_COMPACT);
        putchar('\n');
        fwrite(buffer_text(&dump.cells), 1, dump.cells.size, stdout);
        fflush(stdout);
        json_decref(result);
        dataset_release(dump.dataset);
        reader_detach(&dump.reader);
        arena_reset(&dump.arena);
        dump.cells.size = 0;
    }
    reader_free(&dump.reader);
    arena_free(&dump.arena);
    buffer_free(&dump.cells);
    store_close(access.store);
    return 0;
}
