#include <inttypes.h>
#include <strings.h>

#include "query/output/odv.h"
#include "query/output/text.h"

static const struct {
    const char *option, *usual_names;
    const char *label; /* if the format fixes it */
} fixed[ODV_FIXED_COUNT] = {
    {"longitude_column", LONGITUDE_NAMES, "Longitude [degrees east]"},
    {"latitude_column", LATITUDE_NAMES, "Latitude [degrees north]"},
    {"time_column", "time juld datetime date", "time_ISO8601"},
    {"depth_column", "depth pres pressure z deph", NULL},
};

static Status add_variable(Output *output, OdvLayout *layout, OdvVariable variable,
                           const char *units, Error *err) {
    size_t place = layout->variable_count;
    const char *name = output->columns[variable.column].name;
    variable.label = place < ODV_FIXED_COUNT && fixed[place].label ? fixed[place].label
                     : units && *units ? arena_printf(&output->arena, "%s [%s]", name, units)
                                       : name;
    variable.is_meta |= place < ODV_TIME;
    layout->variables = arena_grow(&output->arena, layout->variables, place, sizeof variable);
    if (!variable.label || !layout->variables) return error_nomem(err);
    layout->variables[layout->variable_count++] = variable;
    return ST_OK;
}

static Status find_optional(const Output *output, json_t *object, const char *key, size_t *out,
                            Error *err) {
    const char *name = NULL;
    *out = NO_COLUMN;
    TRY(member_text(object, key, &name, err));
    if (name) TRY_IN(output_find_column(output, name, out, err), err, "%s", key);
    return ST_OK;
}

static Status read_variable(Output *output, OdvLayout *layout, json_t *object, bool is_meta,
                            Error *err) {
    OdvVariable variable = {.comment = "", .is_meta = is_meta};
    const char *name, *units = NULL;
    json_t *digits = member_find(object, "significant_digits");
    TRY(members_check(object, "column_name comment significant_digits qf_column units unit", err));
    TRY(member_required_text(object, "column_name", &name, err));
    TRY(output_find_column(output, name, &variable.column, err));
    TRY(find_optional(output, object, "qf_column", &variable.flags, err));
    TRY(member_text(object, "comment", &variable.comment, err));
    TRY(member_text(object, "units unit", &units, err));
    if (digits && (!json_is_integer(digits) || json_integer_value(digits) < 0))
        return error_set(err, ST_INVALID, "significant_digits: expected a whole number");
    variable.significant_digits = (uint64_t)json_integer_value(digits);
    return add_variable(output, layout, variable, units, err);
}

static Status read_variables(Output *output, OdvLayout *layout, const char *keys, bool is_meta,
                             Error *err) {
    json_t *list = member_find(output->options, keys), *object;
    size_t index;
    int length = (int)strcspn(keys, " ");
    if (!json_is_array(list))
        return error_set(err, ST_INVALID, "%.*s: expected a list", length, keys);
    json_array_foreach(list, index, object) {
        TRY_IN(read_variable(output, layout, object, is_meta, err), err, "%.*s[%zu]", length, keys,
               index);
    }
    return ST_OK;
}

static Status read_compression(json_t *options, OdvLayout *layout, Error *err) {
    const char *method = "Deflate", *archive = "ZipStd";
    TRY(member_text(options, "compression", &method, err));
    TRY(member_text(options, "archiving", &archive, err));
    if (!key_is_among(archive, "ZipStd zip_deflate"))
        return error_set(err, ST_INVALID, "archiving: expected ZipStd or zip_deflate");
    if (!strcasecmp(method, "Stored"))
        layout->compression = METHOD_STORED;
    else if (!strcasecmp(method, "Zstd"))
        layout->compression = METHOD_ZSTD;
    else if (strcasecmp(method, "Deflate"))
        return error_set(err, ST_INVALID, "compression: expected Stored, Deflate or Zstd");
    return ST_OK;
}

static Status read_options(Output *output, OdvLayout *layout, Error *err) {
    json_t *options = output->options;
    for (size_t i = 0; i < ODV_FIXED_COUNT; i++)
        TRY_IN(read_variable(output, layout, member_find(options, fixed[i].option), false, err),
               err, "%s", fixed[i].option);
    TRY(read_variables(output, layout, "data_columns", false, err));
    TRY(read_variables(output, layout, "meta_columns metadata_columns", true, err));
    TRY(member_required_text(options, "qf_schema", &layout->flag_schema, err));
    TRY(find_optional(output, options, "key_column", &layout->key, err));
    if (layout->key == NO_COLUMN) return error_set(err, ST_INVALID, "key_column is missing");
    TRY(find_optional(output, options, "feature_type_column", &layout->feature_type, err));
    return read_compression(options, layout, err);
}

static Status add_with_source_units(Output *output, OdvLayout *layout, size_t column, Error *err) {
    const Attribute *units =
        output->attributes ? attributes_find(output->attributes[column], "units") : NULL;
    const Text *text =
        units && units->values.type == TYPE_TEXT && units->values.count ? units->values.data : NULL;
    const char *copy = text ? arena_strndup(&output->arena, text_data(text), text->size) : "";
    if (!copy) return error_nomem(err);
    return add_variable(output, layout, (OdvVariable){column, NO_COLUMN, .comment = ""}, copy, err);
}

/* Flags become variables like any other, since their schema is unknown. */
static Status guess_layout(Output *output, OdvLayout *layout, Error *err) {
    Error absent;
    if (output_guess_column(output, "cruise platform_number platform station", &layout->key,
                            &absent))
        layout->key = NO_COLUMN;
    for (size_t i = 0, column; i < ODV_FIXED_COUNT; i++) {
        TRY_IN(output_guess_column(output, fixed[i].usual_names, &column, err), err, "%s",
               fixed[i].option);
        TRY(add_with_source_units(output, layout, column, err));
    }
    for (size_t column = 0; column < output->column_count; column++) {
        bool is_placed = column == layout->key;
        for (size_t i = 0; i < ODV_FIXED_COUNT; i++)
            is_placed |= column == layout->variables[i].column;
        if (!is_placed) TRY(add_with_source_units(output, layout, column, err));
    }
    return ST_OK;
}

Status odv_layout(Output *output, OdvLayout *out, Error *err) {
    *out =
        (OdvLayout){.feature_type = NO_COLUMN, .flag_schema = "ODV", .compression = METHOD_DEFLATE};
    return output->options ? read_options(output, out, err) : guess_layout(output, out, err);
}

void odv_append_text(Buffer *out, Bytes text) {
    uint8_t *at = buffer_extend(out, text.size);
    for (size_t i = 0; at && i < text.size; i++) at[i] = text.data[i] < ' ' ? ' ' : text.data[i];
}

/* Nor can a declaration hold a double quote, and a label must be the same wherever it stands. */
static void append_declared(Buffer *out, const char *before, const char *text) {
    buffer_puts(out, before);
    size_t start = out->size;
    odv_append_text(out, bytes_of(text));
    for (size_t i = start; i < out->size; i++)
        if (out->data[i] == '"') out->data[i] = '\'';
}

static const char *value_type(const Column *column) {
    if (column->kind == COLUMN_INT || column->kind == COLUMN_UINT) return "INTEGER";
    if (column->kind == COLUMN_FLOAT && column->width == 4) return "FLOAT";
    return column_is_number(column) ? "DOUBLE" : "INDEXED_TEXT";
}

static void declare(Buffer *out, const OdvVariable *variable, const char *type,
                    const char *flag_schema, bool is_primary) {
    const char *tag = variable->is_meta ? "MetaVariable" : "DataVariable";
    buffer_printf(out, "//<%s>", tag);
    append_declared(out, "label=\"", variable->label);
    append_declared(out, "\" value_type=\"", type);
    append_declared(out, "\" qf_schema=\"", flag_schema);
    if (variable->significant_digits)
        buffer_printf(out, "\" significant_digits=\"%" PRIu64, variable->significant_digits);
    append_declared(out, "\" is_primary_variable=\"", is_primary ? "T" : "F");
    append_declared(out, "\" comment=\"", variable->comment);
    buffer_printf(out, "\"</%s>\n", tag);
}

static void declare_all(const Output *output, const OdvLayout *layout, OdvKind kind, Buffer *out) {
    static const char *const station_labels[] = {"Cruise", "Station", "Type"};
    for (size_t i = 0; i < COUNT_OF(station_labels); i++)
        declare(out, &(OdvVariable){.label = station_labels[i], .comment = "", .is_meta = true},
                "INDEXED_TEXT", layout->flag_schema, false);
    for (int is_meta = 1; is_meta >= 0; is_meta--) {
        for (size_t i = 0; i < layout->variable_count; i++) {
            const OdvVariable *variable = &layout->variables[i];
            if (variable->is_meta != is_meta) continue;
            declare(out, variable,
                    i == ODV_TIME ? "DOUBLE" : value_type(&output->columns[variable->column]),
                    layout->flag_schema, i == (kind == ODV_PROFILE ? ODV_DEPTH : ODV_TIME));
        }
    }
}

void odv_append_header(const Output *output, const OdvLayout *layout, OdvKind kind, Buffer *out) {
    static const char *const data_types[] = {"Profiles", "TimeSeries", "Trajectories", "Error"};
    buffer_printf(out,
                  "//<Encoding>UTF-8</Encoding>\n//<DataField>Ocean</DataField>\n"
                  "//<DataType>%s</DataType>\n",
                  data_types[kind]);
    declare_all(output, layout, kind, out);
    buffer_puts(out, "Cruise\tStation\tType\tyyyy-MM-ddTHH:mm:ss.SSS");
    for (size_t i = 0; i < layout->variable_count; i++) {
        append_declared(out, "\t", layout->variables[i].label);
        if (layout->variables[i].flags == NO_COLUMN) continue;
        append_declared(out, "\tQV:", layout->flag_schema);
        append_declared(out, ":", layout->variables[i].label);
    }
    buffer_puts(out, "\n");
}
