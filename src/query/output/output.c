#include "query/output/output.h"

#include <string.h>
#include <strings.h>

#include "query/output/writer.h"

const Writer writers[] = {
    {{"table"}, {"txt"}, "text/plain; charset=utf-8", .write = write_table},
    {{"csv"}, {"csv"}, "text/csv", .write = write_csv},
    {{"spreadsheet"}, {"csv"}, "text/csv", .write = write_spreadsheet},
    {{"json"}, {"json"}, "application/json", .write = write_json},
    {{"jsonl", "ndjson"}, {"jsonl", "ndjson"}, "application/x-ndjson", .write = write_json_lines},
    {{"arrow", "ipc"},
     {"arrow", "ipc", "feather"},
     "application/vnd.apache.arrow.file",
     write_arrow_file,
     .is_binary = true},
    {{"arrows"},
     {"arrows"},
     "application/vnd.apache.arrow.stream",
     write_arrow_stream,
     .is_binary = true},
    {{"parquet"}, {"parquet"}, "application/vnd.apache.parquet", write_parquet, .is_binary = true},
    {{"geoparquet"},
     {"parquet", "geoparquet"},
     "application/vnd.apache.parquet",
     write_geoparquet,
     "longitude_column latitude_column",
     .is_binary = true},
    {{"netcdf", "nc", "hdf5", "h5"},
     {"nc", "nc4", "h5", "hdf5"},
     "application/x-netcdf",
     write_netcdf,
     .is_binary = true,
     .wants_attributes = true},
    {{"nd_netcdf", "ndnetcdf"},
     {"nc"},
     "application/x-netcdf",
     write_netcdf_grid,
     "dimension_columns",
     .is_binary = true,
     .wants_attributes = true},
    {{"odv"},
     {"zip", "odv"},
     "application/zip",
     write_odv,
     "longitude_column latitude_column depth_column time_column key_column qf_schema data_columns "
     "meta_columns metadata_columns feature_type_column compression archiving",
     .is_binary = true,
     .wants_attributes = true},
    {.write = NULL},
};

/* The writer that has `word` among its names, or among its extensions. */
static const Writer *find_writer(const char *word, bool is_extension, Buffer *known) {
    for (const Writer *writer = writers; writer->write; writer++) {
        const char *const *words = is_extension ? writer->extensions : writer->names;
        for (size_t i = 0; i < COUNT_OF(writer->names) && words[i]; i++)
            if (!strcasecmp(words[i], word)) return writer;
        buffer_printf(known, "%s%s", known->size ? ", " : "", writer->names[0]);
    }
    return NULL;
}

Status writer_named(const char *name, const Writer **out, Error *err) {
    Buffer known = {0};
    if (!(*out = find_writer(name, false, &known)))
        error_format(err, "unknown output format '%s'; the formats are %s", name,
                     buffer_text(&known));
    buffer_free(&known);
    return *out ? ST_OK : ST_INVALID;
}

Status writer_of_path(const char *path, const Writer **out, Error *err) {
    Buffer known = {0};
    const char *dot = strrchr(path, '.');
    if (!(*out = find_writer(dot ? dot + 1 : "", true, &known)))
        error_format(err, "%s: its extension names no format; choose one of %s", path,
                     buffer_text(&known));
    buffer_free(&known);
    return *out ? ST_OK : ST_INVALID;
}

Status writer_check_options(const Writer *writer, json_t *options, Error *err) {
    if (!options) return ST_OK;
    TRY_IN(members_check(options, writer->option_keys ? writer->option_keys : "", err), err, "%s",
           writer->names[0]);
    return ST_OK;
}

static Status send_buffer(Output *output, Buffer *bytes, Error *err) {
    TRY(buffer_status(bytes, err));
    if (!bytes->size) return ST_OK;
    output->bytes += bytes->size;
    Status st = output->sink->write(output->sink, bytes, err);
    bytes->size = 0;
    return st;
}

Status output_send(Output *output, Buffer *bytes, Error *err) {
    TRY(send_buffer(output, &output->preamble, err));
    return bytes ? send_buffer(output, bytes, err) : ST_OK;
}

Status output_find_column(const Output *output, const char *name, size_t *out, Error *err) {
    size_t matches = 0;
    for (size_t i = 0; i < output->column_count; i++) {
        if (strcasecmp(output->columns[i].name, name)) continue;
        *out = i;
        if (!strcmp(output->columns[i].name, name)) return ST_OK;
        matches++;
    }
    if (matches == 1) return ST_OK;
    return error_set(err, ST_INVALID, "the result has no column named '%s'", name);
}

Status output_guess_column(const Output *output, const char *names, size_t *out, Error *err) {
    for (const char *at = names; *at; at += strspn(at, " ")) {
        char name[32];
        at += snprintf(name, sizeof name, "%.*s", (int)strcspn(at, " "), at);
        if (!output_find_column(output, name, out, err)) return ST_OK;
    }
    return error_set(err, ST_INVALID, "it is needed, since no column has a usual name (%s)", names);
}

Status output_require_distinct_names(const Output *output, Error *err) {
    Map seen = {0};
    Status st = ST_OK;
    for (size_t i = 0; !st && i < output->column_count; i++) {
        const char *name = output->columns[i].name;
        if (!map_put(&seen, NULL, name, strlen(name)))
            st = error_nomem(err);
        else if (seen.count == i)
            st = error_set(err, ST_INVALID, "two columns are named '%s'; rename one with AS", name);
    }
    map_free(&seen);
    return st;
}

Status output_write(Output *output, Error *err) {
    Column row = {0};
    Status st = ST_OK;
    if (output->result) st = column_parse(result_schema(output->result), &output->arena, &row, err);
    output->columns = row.children;
    output->column_count = row.child_count;
    if (!st) st = output->writer->write(output, err);
    if (!st) st = output_send(output, NULL, err);
    buffer_free(&output->preamble);
    arena_free(&output->arena);
    return st;
}

/* Only a SELECT has source variables, so a failure that the statement will meet again is left for
 * it to report. */
Status output_attributes(Query *query, const char *sql, Arena *arena, const Attributes **out,
                         size_t *count, Error *err) {
    Buffer translated = {0};
    Status st = query_translate(query, sql, &translated, err);
    if (!st) st = buffer_status(&translated, err);
    if (!st)
        st = session_column_attributes(query_session(query), buffer_text(&translated), arena, out,
                                       count, err);
    buffer_free(&translated);
    if (st) *out = NULL;
    return st == ST_NOMEM || st == ST_IO ? st : ST_OK;
}

bool attribute_still_holds(const char *name, Attributes all, bool is_number) {
    bool is_packed = attributes_find(all, "scale_factor") || attributes_find(all, "add_offset") ||
                     attributes_find(all, "_Unsigned");
    if (*name == '_' || key_is_among(name, "missing_value scale_factor add_offset")) return false;
    if (key_is_among(name, "coordinates bounds climatology grid_mapping ancillary_variables "
                           "cell_measures formula_terms compress sample_dimension "
                           "instance_dimension"))
        return false;
    if (key_is_among(name, "valid_min valid_max valid_range")) return is_number && !is_packed;
    return is_number || !key_is_among(name, "units calendar actual_range flag_values flag_masks");
}

Status output_query(Output *output, Query *query, const char *sql, Error *err) {
    TRY(writer_check_options(output->writer, output->options, err));
    Arena arena = {0};
    size_t count = 0;
    const Attributes *attributes = NULL;
    output->access = query_access(query);
    Status st = output->writer->wants_attributes
                    ? output_attributes(query, sql, &arena, &attributes, &count, err)
                    : ST_OK;
    if (!st) st = query_start(query, sql, &output->result, err);
    if (!st && output->result) {
        if (count == (size_t)result_schema(output->result)->n_children)
            output->attributes = attributes;
        st = output_write(output, err);
    }
    output->attributes = NULL;
    arena_free(&arena);
    return st;
}
