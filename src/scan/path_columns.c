#include "scan/path_columns.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

bool key_folder_next(const char **at, KeyFolder *out) {
    for (const char *slash; strchr(*at, '=') && (slash = strchr(*at, '/'));) {
        const char *name = *at, *equals = memchr(name, '=', (size_t)(slash - name));
        *at = slash + 1;
        if (!equals || equals == name) continue;
        *out = (KeyFolder){name, equals + 1, (size_t)(equals - name), (size_t)(slash - equals - 1)};
        return true;
    }
    return false;
}

static bool spells(const char *name, const char *text, size_t length) {
    return !strncasecmp(name, text, length) && !name[length];
}

bool key_folder_is_null(KeyFolder folder) {
    return !folder.value_length || spells("NULL", folder.value, folder.value_length) ||
           spells("__HIVE_DEFAULT_PARTITION__", folder.value, folder.value_length);
}

bool key_folder_is_text(KeyFolder folder) {
    if (key_folder_is_null(folder)) return false;
    size_t sign = folder.value[0] == '-', digits = strspn(folder.value + sign, "0123456789");
    return !digits || digits > 18 || sign + digits != folder.value_length;
}

static Column *find_column(Collection *c, size_t first, const char *name, size_t length) {
    for (size_t i = first; i < c->column_count; i++)
        if (spells(c->columns[i].name, name, length)) return &c->columns[i];
    return NULL;
}

static Status add_column(Collection *c, const char *name, size_t length, Type type, Error *err) {
    if (find_column(c, 0, name, length)) return ST_OK;
    if (c->column_count == c->table.column_count + MAX_PATH_COLUMNS)
        return error_set(err, ST_LIMIT, "the paths hold more than %d keys", MAX_PATH_COLUMNS);
    Column *column = &c->columns[c->column_count++];
    *column = (Column){.name = name_copy(&c->arena, name, length), .type = type};
    return column->name ? ST_OK : error_nomem(err);
}

static Status add_folders(Collection *c, const char *path, Error *err) {
    size_t first = c->table.column_count;
    for (KeyFolder folder; key_folder_next(&path, &folder);) {
        if (!c->options.partitions && !find_column(c, first, folder.key, folder.key_length))
            TRY(add_column(c, folder.key, folder.key_length, TYPE_I64, err));
        Column *column = find_column(c, first, folder.key, folder.key_length);
        if (column && key_folder_is_text(folder)) column->type = TYPE_TEXT;
    }
    return ST_OK;
}

Status path_columns_add(Collection *c, Error *err) {
    const CollectionOptions *options = &c->options;
    c->columns = ARENA_NEW(&c->arena, Column, c->table.column_count + MAX_PATH_COLUMNS);
    if (!c->columns) return error_nomem(err);
    for (; c->column_count < c->table.column_count; c->column_count++)
        c->columns[c->column_count] = c->table.columns[c->column_count];
    for (size_t i = 0; i < options->partition_count; i++)
        TRY(add_column(c, options->partitions[i], strlen(options->partitions[i]), TYPE_I64, err));
    for (size_t i = 0; i < c->count; i++) TRY(add_folders(c, c->paths[i], err));
    if (!options->adds_filename) return ST_OK;
    if (find_column(c, 0, "filename", strlen("filename")))
        return error_set(err, ST_INVALID, "filename := true: the files have a column of that name");
    c->filename_end = (uint32_t)c->column_count + 1;
    return add_column(c, "filename", strlen("filename"), TYPE_TEXT, err);
}

static char *percent_decode(KeyFolder folder, Arena *arena) {
    char *text = arena_strndup(arena, folder.value, folder.value_length), *to = text;
    if (!text) return NULL;
    for (const unsigned char *from = (unsigned char *)text; *from; from++) {
        bool is_escape = *from == '%' && isxdigit(from[1]) && isxdigit(from[2]);
        *to++ =
            (char)(is_escape ? strtol((char[]){(char)from[1], (char)from[2], 0}, NULL, 16) : *from);
        from += is_escape ? 2 : 0;
    }
    *to = '\0';
    return text;
}

Status path_column_read(const Collection *c, size_t member, size_t column, Arena *arena,
                        Values *out, Error *err) {
    const char *text = c->paths[member];
    if (column + 1 != c->filename_end) {
        KeyFolder found = {0};
        for (KeyFolder folder; key_folder_next(&text, &folder);)
            if (spells(c->columns[column].name, folder.key, folder.key_length)) found = folder;
        text = NULL;
        if (!key_folder_is_null(found) && !(text = percent_decode(found, arena)))
            return error_nomem(err);
    }
    Scalar *cell = ARENA_NEW(arena, Scalar, 1);
    *out = (Values){c->columns[column].type, 1, cell, text ? NULL : ARENA_NEW(arena, uint8_t, 1)};
    if (!cell || (text ? !(text = name_copy(arena, text, strlen(text))) : !out->valid))
        return error_nomem(err);
    if (text && out->type == TYPE_I64) cell->i = strtoll(text, NULL, 10);
    if (text && out->type == TYPE_TEXT) cell->text = text_borrow(text, (uint32_t)strlen(text));
    return ST_OK;
}
