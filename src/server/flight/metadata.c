/* The commands by which tools find out what there is. FlightSql.proto fixes their columns. */
#include <fnmatch.h>
#include <stdlib.h>

#include "query/browse.h"
#include "server/flight/service.h"

#define SCHEMA_COLUMNS "catalog_name=u db_schema_name=u"
#define TABLE_COLUMNS SCHEMA_COLUMNS " table_name=u! table_type=u!"
#define KEY_COLUMNS                                                                               \
    "pk_catalog_name=u pk_db_schema_name=u pk_table_name=u! pk_column_name=u! fk_catalog_name=u " \
    "fk_db_schema_name=u fk_table_name=u! fk_column_name=u! key_sequence=i! fk_key_name=u "       \
    "pk_key_name=u update_rule=C! delete_rule=C!"
#define TYPE_COLUMNS                                                                              \
    "type_name=u! data_type=i! column_size=i literal_prefix=u literal_suffix=u "                  \
    "create_params=+l(item=u!) nullable=i! case_sensitive=b! searchable=i! unsigned_attribute=b " \
    "fixed_prec_scale=b! auto_increment=b local_type_name=u minimum_scale=i maximum_scale=i "     \
    "sql_data_type=i! datetime_subcode=i num_prec_radix=i interval_precision=i"
#define INFO_COLUMNS                                                                           \
    "info_name=I! value=+ud:0,1,2,3,4,5!(string_value=u! bool_value=b! bigint_value=l! "       \
    "int32_bitmask=i! string_list=+l!(item=u) int32_to_int32_list_map=+m!(entries=+s!(key=i! " \
    "value=+l(item=i))))"

enum { ASKED_CATALOG = 1, ASKED_SCHEMA, ASKED_TABLE, ASKED_TYPE, ASKED_WITH_SCHEMA };

typedef Status Lister(Rpc *rpc, Bytes asked, json_t **rows, Error *err);

/* A LIKE pattern as one for fnmatch. An absent one fits everything. */
static Status glob_of(Rpc *rpc, Bytes asked, uint32_t field, const char **out, Error *err) {
    Bytes like = proto_bytes(asked, field);
    char *glob = arena_zero(&rpc->request.arena, 2 * like.size + 2, 1);
    if (!(*out = glob)) return error_nomem(err);
    if (!like.data) *glob = '*';
    for (size_t i = 0; like.data && i < like.size; i++) {
        bool is_escaped = like.data[i] == '\\' && i + 1 < like.size;
        char c = (char)like.data[i += is_escaped];
        if (is_escaped || strchr("*?[\\", c)) *glob++ = '\\';
        *glob++ = (char)(is_escaped ? c : c == '%' ? '*' : c == '_' ? '?' : c);
    }
    return ST_OK;
}

static const char *type_of(const json_t *table) {
    if (words_have("system information_schema", json_text(table, "schema"))) return "SYSTEM TABLE";
    return json_has(table, "table_type", "VIEW") ? "VIEW" : "TABLE";
}

static bool has_asked_type(Bytes asked, const json_t *table) {
    Cursor c = cursor_over(asked.data, asked.size);
    for (ProtoField field; proto_next(&c, &field);)
        if (field.field == ASKED_TYPE &&
            (bytes_spell(field.bytes, type_of(table)) ||
             (bytes_spell(field.bytes, "BASE TABLE") && !strcmp(type_of(table), "TABLE"))))
            return true;
    return !proto_find(asked, ASKED_TYPE).field;
}

/* One table that cannot be read must not hide the others, so it is listed without columns. */
static json_t *table_schema(Rpc *rpc, const json_t *table) {
    static const ArrowSchema no_columns = {.format = "+s", .name = ""};
    Buffer sql = {0}, stream = {0};
    Result *result;
    Error ignored;
    buffer_puts(&sql, "SELECT * FROM ");
    buffer_quote(&sql, '"', json_text(table, "schema"));
    buffer_puts(&sql, ".");
    buffer_quote(&sql, '"', json_text(table, "name"));
    bool is_read = !query_describe(rpc->request.query, buffer_text(&sql), &result, &ignored);
    json_t *schema =
        flight_write_schema(is_read ? result_schema(result) : &no_columns, &stream, &ignored)
            ? NULL
            : json_stringn_nocheck((const char *)stream.data, stream.size);
    buffer_free(&sql);
    buffer_free(&stream);
    return schema;
}

static int compare_rows(const void *a, const void *b) {
    int order = 0;
    for (size_t i = 0; !order && i < 3; i++) {
        const char *first = json_string_value(json_array_get(*(json_t *const *)a, i));
        order =
            first ? strcmp(first, json_string_value(json_array_get(*(json_t *const *)b, i))) : 0;
    }
    return order;
}

/* Takes the rows, and gives them in order, each once. */
static json_t *sort_rows(json_t *rows, Arena *arena) {
    size_t count = json_array_size(rows);
    json_t **items = ARENA_NEW(arena, json_t *, count),
           *sorted = items && rows ? json_array() : NULL;
    for (size_t i = 0; sorted && i < count; i++) items[i] = json_array_get(rows, i);
    if (sorted) qsort(items, count, sizeof(json_t *), compare_rows);
    for (size_t i = 0; sorted && i < count; i++)
        if (!i || compare_rows(&items[i - 1], &items[i])) json_push(&sorted, json_incref(items[i]));
    json_decref(rows);
    return sorted;
}

static json_t *describe_table(Rpc *rpc, Bytes asked, const json_t *table) {
    json_t *row = json_pack("[ssss]", json_text(table, "catalog"), json_text(table, "schema"),
                            json_text(table, "name"), type_of(table));
    if (proto_find(asked, ASKED_WITH_SCHEMA).number) json_push(&row, table_schema(rpc, table));
    return row;
}

static Status list_matches(Rpc *rpc, Bytes asked, bool of_tables, json_t **rows, Error *err) {
    Bytes catalog = proto_bytes(asked, ASKED_CATALOG);
    const char *schemas, *names;
    json_t *tables, *table;
    size_t i;
    TRY(glob_of(rpc, asked, ASKED_SCHEMA, &schemas, err));
    TRY(glob_of(rpc, asked, ASKED_TABLE, &names, err));
    TRY(browse_tables(rpc->request.query, &tables, err));
    if (!of_tables)
        json_push(&tables, json_pack("{ss ss}", "catalog", "beacon", "schema", "public"));
    json_array_foreach(tables, i, table) {
        if ((catalog.data && !bytes_spell(catalog, json_text(table, "catalog"))) ||
            fnmatch(schemas, json_text(table, "schema"), 0) ||
            fnmatch(names, json_text(table, "name"), 0) || !has_asked_type(asked, table))
            continue;
        json_push(rows, of_tables ? describe_table(rpc, asked, table)
                                  : json_pack("[ss]", json_text(table, "catalog"),
                                              json_text(table, "schema")));
    }
    json_decref(tables);
    *rows = sort_rows(*rows, &rpc->request.arena);
    return access_check_cancelled(query_access(rpc->request.query), err);
}

static Status list_tables(Rpc *rpc, Bytes asked, json_t **rows, Error *err) {
    return list_matches(rpc, asked, true, rows, err);
}

static Status list_schemas(Rpc *rpc, Bytes asked, json_t **rows, Error *err) {
    return list_matches(rpc, asked, false, rows, err);
}

/* The codes are those of JDBC and ODBC. */
static Status list_types(Rpc *rpc, Bytes asked, json_t **rows, Error *err) {
    enum { NULLABLE = 1, WITHOUT_LIKE = 2, SEARCHABLE = 3, VARCHAR = 12 };
    static const struct {
        const char *name;
        int code, size;
        const char *prefix;
    } types[] = {{"BOOLEAN", -7, 1, NULL},
                 {"TINYINT", -6, 3, NULL},
                 {"BIGINT", -5, 19, NULL},
                 {"BLOB", -3, INT32_MAX, "'"},
                 {"DECIMAL", 3, 38, NULL},
                 {"INTEGER", 4, 10, NULL},
                 {"SMALLINT", 5, 5, NULL},
                 {"FLOAT", 7, 9, NULL},
                 {"DOUBLE", 8, 17, NULL},
                 {"VARCHAR", VARCHAR, INT32_MAX, "'"},
                 {"DATE", 91, 10, "DATE '"},
                 {"TIME", 92, 15, "TIME '"},
                 {"TIMESTAMP", 93, 26, "TIMESTAMP '"}};
    (void)rpc, (void)err;
    ProtoField wanted = proto_find(asked, FLIGHT_FIRST);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        bool is_text = types[i].code == VARCHAR;
        if (wanted.field && (int32_t)wanted.number != types[i].code) continue;
        json_push(rows,
                  json_pack("[s i i s? s? n i b i n b b n n n i]", types[i].name, types[i].code,
                            types[i].size, types[i].prefix, types[i].prefix ? "'" : NULL, NULLABLE,
                            is_text, is_text ? SEARCHABLE : WITHOUT_LIKE, false, false,
                            types[i].code));
    }
    return ST_OK;
}

/* The ids may come packed or one by one. None means all. */
static bool asks_for(Bytes asked, uint64_t id) {
    Cursor c = cursor_over(asked.data, asked.size);
    for (ProtoField field; proto_next(&c, &field);) {
        if (!field.bytes.data && field.number == id) return true;
        for (Cursor ids = cursor_over(field.bytes.data, field.bytes.size); ids.left && !ids.failed;)
            if (cursor_varint(&ids) == id) return true;
    }
    return !asked.size;
}

static Status list_info(Rpc *rpc, Bytes asked, json_t **rows, Error *err) {
    enum { TEXT, FLAG, BIGINT, INTEGER, TEXTS };
    /* By the ids of SqlInfo. JDBC takes a feature that is not listed for one that is missing. */
    static const struct {
        int id, member;
        const char *json;
    } facts[] = {
        {0, TEXT, "\"Pharos Flight SQL\""},
        {1, TEXT, "\"" PHAROS_VERSION "\""},
        {2, TEXT, "\"1.5\""},    /* the version of Arrow's format */
        {3, FLAG, "false"},      /* read-only */
        {4, FLAG, "true"},       /* SQL */
        {5, FLAG, "false"},      /* Substrait */
        {8, INTEGER, "0"},       /* no transactions */
        {9, FLAG, "true"},       /* cancellation */
        {500, FLAG, "false"},    /* making catalogs */
        {501, FLAG, "false"},    /* schemas */
        {502, FLAG, "true"},     /* tables */
        {504, TEXT, "\"\\\"\""}, /* the quote of names */
        {506, FLAG, "false"},    /* every table can be read */
        {507, INTEGER, "0"},     /* NULL sorts high */
        {508, TEXTS,
         "[\"ANTI\", \"ASOF\", \"ILIKE\", \"LIMIT\", \"PIVOT\", \"QUALIFY\", \"SEMI\", "
         "\"SUMMARIZE\", \"UNPIVOT\"]"},
        {509, TEXTS,
         "[\"abs\", \"ceil\", \"exp\", \"floor\", \"ln\", \"power\", \"round\", \"sqrt\"]"},
        {510, TEXTS, "[\"concat\", \"length\", \"lower\", \"replace\", \"substring\", \"upper\"]"},
        {511, TEXTS, "[]"},
        {512, TEXTS, "[\"date_part\", \"date_trunc\", \"day\", \"month\", \"now\", \"year\"]"},
        {513, TEXT, "\"\\\\\""}, /* the escape in patterns */
        {514, TEXT, "\"\""},     /* further characters of names */
        {515, FLAG, "true"},     /* column aliases */
        {516, FLAG, "true"},     /* NULL plus a value is NULL */
        {518, FLAG, "true"},     /* table aliases */
        {520, FLAG, "true"},     /* ORDER BY an expression */
        {521, FLAG, "true"},     /* or a column that is not selected */
        {522, INTEGER, "3"},     /* GROUP BY, likewise */
        {523, FLAG, "true"},     /* LIKE ... ESCAPE */
        {524, FLAG, "true"},     /* NOT NULL */
        {528, INTEGER, "6"},     /* outer joins, full ones too; JDBC reads it as bits */
        {529, TEXT, "\"schema\""},
        {530, TEXT, "\"procedure\""},
        {531, TEXT, "\"catalog\""},
        {532, FLAG, "true"},  /* the catalog comes first in a name */
        {538, INTEGER, "15"}, /* subqueries in comparisons, EXISTS, IN and ANY */
        {539, FLAG, "true"},  /* correlated ones */
        {540, INTEGER, "3"},  /* UNION and UNION ALL */
        {563, FLAG, "false"}, /* transactions */
    };
    (void)rpc, (void)err;
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        if (asks_for(asked, (uint64_t)facts[i].id))
            json_push(rows, json_pack("[i[io]]", facts[i].id, facts[i].member,
                                      json_loads(facts[i].json, JSON_DECODE_ANY, NULL)));
    return ST_OK;
}

Status flight_metadata(Rpc *rpc, FlightCommand command, Buffer *stream, Error *err) {
    static const struct {
        const char *name, *columns, *fixed_rows;
        Lister *list;
    } commands[] = {
        {"CommandGetCatalogs", "catalog_name=u!", "[[\"beacon\"]]", NULL},
        {"CommandGetDbSchemas", SCHEMA_COLUMNS "!", "[]", list_schemas},
        {"CommandGetTables", TABLE_COLUMNS, "[]", list_tables},
        {"CommandGetTableTypes", "table_type=u!", "[[\"SYSTEM TABLE\"], [\"TABLE\"], [\"VIEW\"]]",
         NULL},
        {"CommandGetSqlInfo", INFO_COLUMNS, "[]", list_info},
        {"CommandGetXdbcTypeInfo", TYPE_COLUMNS, "[]", list_types},
        {"CommandGetPrimaryKeys",
         SCHEMA_COLUMNS " table_name=u! column_name=u! key_sequence=i! key_name=u", "[]", NULL},
        {"CommandGetExportedKeys", KEY_COLUMNS, "[]", NULL},
        {"CommandGetImportedKeys", KEY_COLUMNS, "[]", NULL},
        {"CommandGetCrossReference", KEY_COLUMNS, "[]", NULL},
    };
    size_t i = 0;
    while (i < COUNT_OF(commands) && !bytes_spell(command.name, commands[i].name)) i++;
    if (i == COUNT_OF(commands))
        return error_set(err, ST_UNSUPPORTED, "%.*s is not supported", (int)command.name.size,
                         command.name.data);
    json_t *rows = json_loads(commands[i].fixed_rows, 0, NULL);
    Status st = commands[i].list ? commands[i].list(rpc, command.body, &rows, err) : ST_OK;
    if (st) {
        json_decref(rows);
        return st;
    }
    bool has_schemas =
        commands[i].list == list_tables && proto_find(command.body, ASKED_WITH_SCHEMA).number;
    return flight_write_rows(has_schemas ? TABLE_COLUMNS " table_schema=z!" : commands[i].columns,
                             rows, stream, err);
}
