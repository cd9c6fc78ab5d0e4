/* GeoParquet 1.1: the result's columns and a point, in the native encoding. GDAL and GeoPandas find
 * it by the key `geo`, and Arrow's readers by its extension type. */
#include <sodium.h>

#include "query/output/parquet.h"
#include "query/output/text.h"
#include "wire/ipc_writer.h"
#include "wire/metadata.h"

static const char GEO[] = "{\"version\":\"1.1.0\",\"primary_column\":\"geometry\",\"columns\":{"
                          "\"geometry\":{\"encoding\":\"point\",\"geometry_types\":[\"Point\"],"
                          "\"crs\":null}}}";

static const struct {
    const char *option, *usual_names;
} axes[] = {{"longitude_column", LONGITUDE_NAMES}, {"latitude_column", LATITUDE_NAMES}};

static Status find_axis(const Output *output, size_t axis, size_t *out, Error *err) {
    const char *name = NULL;
    TRY(member_text(output->options, axes[axis].option, &name, err));
    TRY_IN(name ? output_find_column(output, name, out, err)
                : output_guess_column(output, axes[axis].usual_names, out, err),
           err, "%s", axes[axis].option);
    if (column_is_number(&output->columns[*out])) return ST_OK;
    return error_set(err, ST_INVALID, "%s: %s does not hold numbers", axes[axis].option,
                     output->columns[*out].name);
}

static Status encode_schema(const ArrowSchema *schema, Arena *arena, const char **out, Error *err) {
    IpcWriter *writer;
    Buffer message = {0};
    TRY(ipc_writer_create(schema, (IpcOptions){0}, &writer, err));
    Status st = ipc_write_start(writer, &message, err);
    size_t room = sodium_base64_encoded_len(message.size, sodium_base64_VARIANT_ORIGINAL);
    char *text = arena_alloc(arena, room, 1);
    if (!st && !text) st = error_nomem(err);
    if (!st)
        *out = sodium_bin2base64(text, room, message.data, message.size,
                                 sodium_base64_VARIANT_ORIGINAL);
    buffer_free(&message);
    ipc_writer_destroy(writer);
    return st;
}

/* The value of the key ARROW:schema. */
static Status describe_for_arrow(Output *output, const char **out, Error *err) {
    ArrowSchema schema = *result_schema(output->result);
    ArrowSchema **children = ARENA_NEW(&output->arena, ArrowSchema *, output->column_count + 1);
    if (!children) return error_nomem(err);
    Buffer extension = {0};
    arrow_metadata_add(&extension, bytes_of("ARROW:extension:name"), bytes_of("geoarrow.point"));
    arrow_metadata_add(&extension, bytes_of("ARROW:extension:metadata"), bytes_of("{}"));
    ArrowSchema x = {.format = "g", .name = "x"}, y = {.format = "g", .name = "y"};
    ArrowSchema geometry = {.format = "+s",
                            .name = "geometry",
                            .metadata = (const char *)extension.data,
                            .flags = ARROW_FLAG_NULLABLE,
                            .n_children = 2,
                            .children = (ArrowSchema *[]){&x, &y}};
    for (size_t i = 0; i < output->column_count; i++) children[i] = schema.children[i];
    children[schema.n_children++] = &geometry;
    schema.children = children;
    Status st = buffer_status(&extension, err);
    if (!st) st = encode_schema(&schema, &output->arena, out, err);
    buffer_free(&extension);
    return st;
}

Status write_geoparquet(Output *output, Error *err) {
    size_t point[COUNT_OF(axes)];
    for (size_t axis = 0; axis < COUNT_OF(axes); axis++)
        TRY(find_axis(output, axis, &point[axis], err));
    for (size_t i = 0; i < output->column_count; i++)
        if (!strcmp(output->columns[i].name, "geometry"))
            return error_set(err, ST_INVALID,
                             "a column is named geometry already; rename it with AS");
    const char *arrow_schema = NULL;
    TRY(describe_for_arrow(output, &arrow_schema, err));
    const char *const pairs[][2] = {{"geo", GEO}, {"ARROW:schema", arrow_schema}};
    return parquet_write(output, &(ParquetOptions){point, pairs, COUNT_OF(pairs)}, err);
}
