/* The query that a call stands for. */
#include "engine/internal.h"
#include "engine/tabular.h"
#include "engine/twins.h"
#include "scan/path_columns.h"

/* Up to this many, each partition is a branch of its own, which a filter on its keys removes. The
 * engine's own reader needs none, since it applies such filters to its list of files. */
enum { MAX_PARTITION_BRANCHES = 1024 };

/* The part of a path that holds its key=value folders, with the last one's slash. */
static size_t folders_length(const char *path) {
    size_t length = 0;
    for (const char *at = path; (at = strchr(at, '=')) && (at = strchr(at, '/'));)
        length = (size_t)(++at - path);
    return length;
}

static size_t root_length(const TabularFile *file) {
    return file->local_path ? strlen(file->local_path) - strlen(file->entry.path) : 0;
}

typedef struct {
    FileGroup **items;
    size_t count;
} Groups;

static Status join_group(TabularCall *call, const TabularFile *file, bool by_folders, Map *known,
                         Groups *groups, Error *err) {
    by_folders &= !file->local_path;
    char *key =
        arena_printf(&call->arena, "%p %d %zu %.*s", (const void *)file->shape, !file->local_path,
                     root_length(file), by_folders ? (int)folders_length(file->entry.path) : 0,
                     file->entry.path);
    MapSlot *slot = key ? map_put(known, NULL, key, strlen(key)) : NULL;
    if (!slot) return error_nomem(err);
    FileGroup *group = slot->value;
    if (!group) {
        groups->items = arena_grow(&call->arena, groups->items, groups->count, sizeof(FileGroup *));
        if (!groups->items || !(group = slot->value = ARENA_NEW(&call->arena, FileGroup, 1)))
            return error_nomem(err);
        *group = (FileGroup){.call = call, .shares_folders = by_folders};
        groups->items[groups->count++] = group;
    }
    if (!(group->files =
              arena_grow(&call->arena, group->files, group->count, sizeof(TabularFile *))))
        return error_nomem(err);
    group->files[group->count++] = file;
    return ST_OK;
}

static Status group_files(TabularCall *call, bool by_folders, Groups *out, Error *err) {
    Map known = {0};
    Status st = ST_OK;
    *out = (Groups){0};
    for (size_t i = 0; !st && i < call->file_count; i++)
        st = join_group(call, &call->files[i], by_folders, &known, out, err);
    map_free(&known);
    return st;
}

typedef struct {
    TabularCall *call;
    Buffer sql;
    Buffer *scans;
    size_t *positions; /* of each merged column in the current shape, plus 1 */
} Writer;

/* The engine filters its list of files only by a column that it calls filename. */
static const char *path_column(const FileGroup *group) {
    return group->files[0]->local_path && !tabular_has_column(group->call, "filename")
               ? "filename"
               : TABULAR_PATH;
}

/* The path as users know it. */
static void write_path(Buffer *sql, const FileGroup *group) {
    size_t characters = text_characters(group->files[0]->local_path, root_length(group->files[0]));
    buffer_printf(sql, characters ? "substr(files.\"%s\", %zu)" : "files.\"%s\"",
                  path_column(group), characters + 1);
}

/* Where the path column has a key's value, in characters; at 0 if it has none. */
typedef struct {
    size_t first, count;
} Place;

static Place find_value(const TabularFile *file, const char *key) {
    Place place = {0};
    const char *path = file->entry.path, *at = path;
    for (KeyFolder folder; key_folder_next(&at, &folder);)
        if (!strncmp(key, folder.key, folder.key_length) && !key[folder.key_length])
            place = (Place){text_characters(file->local_path, root_length(file)) +
                                text_characters(path, (size_t)(folder.value - path)) + 1,
                            text_characters(folder.value, folder.value_length)};
    return place;
}

/* To filter its list, the engine sets up the whole expression anew for each file. One substr takes
 * a quarter as long as a search for the key. */
static void write_value(Buffer *sql, const FileGroup *group, const char *key) {
    Place place = find_value(group->files[0], key);
    bool is_fixed = place.first && group->files[0]->local_path;
    for (size_t i = 1; is_fixed && i < group->count; i++) {
        Place other = find_value(group->files[i], key);
        is_fixed = other.first == place.first && other.count == place.count;
    }
    if (is_fixed) {
        buffer_printf(sql, "substr(files.\"%s\", %zu, %zu)", path_column(group), place.first,
                      place.count);
        return;
    }
    buffer_puts(sql, "string_split(string_split('/' || parse_dirpath(");
    if (group->shares_folders)
        buffer_quote(sql, '\'', group->files[0]->entry.path);
    else
        write_path(sql, group);
    buffer_puts(sql, ", 'forward_slash'), '/' || ");
    buffer_quote(sql, '\'', key);
    buffer_puts(sql, " || '=')[-1], '/')[1]");
}

static void write_partition(Buffer *sql, const FileGroup *group, const Partition *partition) {
    bool has_nulls = partition->valued != group->call->file_count;
    buffer_puts(sql, !partition->is_text ? ", TRY_CAST("
                     : has_nulls         ? ", url_decode(nullif(regexp_replace("
                                         : ", url_decode(");
    write_value(sql, group, partition->key ? partition->key : partition->name);
    buffer_puts(sql, !partition->is_text ? " AS BIGINT) AS "
                     : has_nulls ? ", '(?i)^(NULL|__HIVE_DEFAULT_PARTITION__)$', ''), '')) AS "
                                 : ") AS ");
    buffer_quote(sql, '"', partition->name);
}

static void write_columns(Writer *writer, const Shape *shape) {
    const TabularCall *call = writer->call;
    memset(writer->positions, 0, call->column_count * sizeof *writer->positions);
    for (size_t c = 0; c < shape->count; c++)
        if (duckdb_get_type_id(shape->columns[c].type) != DUCKDB_TYPE_SQLNULL ||
            call->format->is_text)
            writer->positions[shape->columns[c].merged] = c + 1;
    bool narrows = call->column_count > FEW_COLUMNS && !twins_are_offered(call->session);
    for (size_t c = 0; c < call->column_count; c++) {
        if (c && narrows && !wanted_has(call->session->wanted, call->columns[c].name)) continue;
        size_t position = writer->positions[c];
        duckdb_logical_type type = call->columns[c].type;
        bool is_cast =
            !position ||
            duckdb_get_type_id(type) !=
                duckdb_get_type_id(tabular_scanned_type(call, &shape->columns[position - 1]));
        buffer_puts(&writer->sql, c ? ", " : "SELECT ");
        if (position)
            buffer_printf(&writer->sql, "c%zu", position - 1);
        else
            buffer_puts(&writer->sql, "NULL");
        if (is_cast && widened_type_name(type))
            buffer_printf(&writer->sql, "::%s", widened_type_name(type));
        buffer_puts(&writer->sql, " AS ");
        buffer_quote(&writer->sql, '"', call->columns[c].name);
    }
}

static void write_source(Writer *writer, const FileGroup *group) {
    const TabularCall *call = writer->call;
    Buffer *sql = &writer->sql;
    bool is_own_scan = !group->files[0]->local_path;
    if (is_own_scan) {
        buffer_printf(sql, " FROM " TABULAR_SCAN "(%zu", writer->scans->size / sizeof(FileGroup *));
        buffer_append(writer->scans, &group, sizeof(FileGroup *));
    } else {
        buffer_printf(sql, " FROM system.main.read_%s([", call->format->name);
        for (size_t i = 0; i < group->count; i++) {
            buffer_puts(sql, i ? ", " : "");
            buffer_quote(sql, '\'', group->files[i]->local_path);
        }
        buffer_printf(sql,
                      call->adds_filename || call->partition_count ? "], filename = '%s'" : "]",
                      path_column(group));
        call->format->write_options(call, sql);
    }
    buffer_puts(sql, is_own_scan ? ") files(\"" TABULAR_PATH "\", " : ") files(");
    for (size_t c = 0; c < group->files[0]->shape->count; c++)
        buffer_printf(sql, "%sc%zu", c ? ", " : "", c);
    buffer_puts(sql, ")");
}

static void write_branch(Writer *writer, const FileGroup *group) {
    const TabularCall *call = writer->call;
    write_columns(writer, group->files[0]->shape);
    for (size_t i = 0; i < call->partition_count; i++)
        write_partition(&writer->sql, group, &call->partitions[i]);
    if (call->adds_filename) {
        buffer_puts(&writer->sql, ", ");
        write_path(&writer->sql, group);
        buffer_puts(&writer->sql, " AS filename");
    }
    write_source(writer, group);
}

/* A balanced tree, since the parser bounds the depth. */
static void write_union(Writer *writer, FileGroup *const *groups, size_t count) {
    if (count == 1) {
        write_branch(writer, *groups);
        return;
    }
    buffer_puts(&writer->sql, "(");
    write_union(writer, groups, count / 2);
    buffer_puts(&writer->sql, ") UNION ALL (");
    write_union(writer, groups + count / 2, count - count / 2);
    buffer_puts(&writer->sql, ")");
}

Status tabular_write_sql(TabularCall *call, Buffer *scans, Error *err) {
    Groups groups;
    TRY(group_files(call, call->partition_count, &groups, err));
    if (groups.count > MAX_PARTITION_BRANCHES) TRY(group_files(call, false, &groups, err));
    Writer writer = {.call = call,
                     .scans = scans,
                     .positions = ARENA_NEW(&call->arena, size_t, call->column_count)};
    if (!writer.positions || !groups.count) return error_nomem(err);
    write_union(&writer, groups.items, groups.count);
    call->sql = writer.sql.failed || scans->failed
                    ? NULL
                    : arena_strdup(&call->arena, buffer_text(&writer.sql));
    buffer_free(&writer.sql);
    return call->sql ? ST_OK : error_nomem(err);
}
