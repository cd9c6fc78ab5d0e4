#include "remote/postgres_types.h"

/* PostgreSQL counts from 2000-01-01. */
enum { EPOCH_DAYS = 10957 };
enum { NUMERIC_BASE = 10000, NUMERIC_NEGATIVE = 0x4000, MODIFIER_BIAS = 4 };

typedef struct {
    unsigned oid, array_oid; /* as in pg_type.dat */
    const char *format;      /* NULL for decimals */
    const char *cast;        /* NULL if it is selected as it is */
} PostgresType;

static const PostgresType types[] = {
    {16, 1000, "b", NULL},         /* boolean */
    {17, 1001, "z", NULL},         /* bytea */
    {20, 1016, "l", NULL},         /* bigint */
    {21, 1005, "s", NULL},         /* smallint */
    {23, 1007, "i", NULL},         /* integer */
    {25, 1009, "u", NULL},         /* text */
    {26, 1028, "l", "int8"},       /* oid */
    {700, 1021, "f", NULL},        /* real */
    {701, 1022, "g", NULL},        /* double precision */
    {1042, 1014, "u", "text"},     /* character, whose padding means nothing */
    {1043, 1015, "u", NULL},       /* character varying */
    {1082, 1182, "tdD", NULL},     /* date */
    {1083, 1183, "ttu", NULL},     /* time */
    {1114, 1115, "tsu:", NULL},    /* timestamp */
    {1184, 1185, "tsu:UTC", NULL}, /* timestamp with time zone */
    {1186, 1187, "tin", NULL},     /* interval */
    {1700, 1231, NULL, NULL},      /* numeric */
    {0, 0, "u", "text"},
};

static PostgresType numeric_type(Database *database, int modifier) {
    static const char *const casts[] = {[DECIMALS_DOUBLE] = "float8", [DECIMALS_TEXT] = "text"};
    /* The precision lies above bit 16, and the scale is a signed number of 11 bits. */
    int shape = MAX(modifier - MODIFIER_BIAS, 0), scale = ((shape & 0x7ff) ^ 0x400) - 0x400;
    return (PostgresType){.format = database_decimal_format(database, shape >> 16, scale),
                          .cast = casts[database->decimals]};
}

static Status make_list(Arena *arena, IpcField *field, Error *err) {
    IpcField *item = arena_copy(arena, field, sizeof *field);
    ArrowSchema **children = arena_copy(arena, &item, sizeof(ArrowSchema *));
    if (!item || !children) return error_nomem(err);
    *field = foreign_field(field->schema.name, "+l");
    field->schema.n_children = 1;
    field->schema.children = children;
    return ST_OK;
}

Status postgres_add_column(Database *database, const char *name, unsigned oid, int modifier,
                           Error *err) {
    const PostgresType *found = types;
    while (found->oid && found->oid != oid && found->array_oid != oid) found++;
    bool is_list = found->array_oid == oid;
    PostgresType type = found->format ? *found : numeric_type(database, modifier);
    const char *cast =
        type.cast ? arena_printf(&database->arena, "::%s%s", type.cast, is_list ? "[]" : "") : "";
    ForeignColumn *column;
    TRY(database_add_column(database, name, type.format,
                            cast ? database_quote(database, "", '"', name, cast) : NULL, (int)oid,
                            &column, err));
    return is_list ? make_list(&database->arena, &column->field, err) : ST_OK;
}

static Status malformed(Error *err) {
    return error_set(err, ST_CORRUPT, "a value does not have the form of its type");
}

static Status out_of_range(Error *err) {
    return error_set(err, ST_UNSUPPORTED, "a value is outside the range that SQL has for its type");
}

/* Digits to the base of 10,000, the first of which has the power `weight`. */
static Status add_numeric(Cells *cells, Cursor *value, Error *err) {
    int count = (int)cursor_be(value, 2), weight = (int16_t)cursor_be(value, 2);
    uint64_t sign = cursor_be(value, 2);
    cursor_take(value, 2);
    int exponent = 4 * (weight + 1);
    unsigned __int128 magnitude = 0;
    bool fits = !(sign & ~(uint64_t)NUMERIC_NEGATIVE); /* not NaN or infinite */
    for (int i = 0; fits && i < count; i++) {
        unsigned digit = (unsigned)cursor_be(value, 2), base = NUMERIC_BASE;
        exponent -= 4;
        /* The last digit's zeros could overflow a number that fits. */
        for (; i == count - 1 && base > 1 && digit % 10 == 0; exponent++) digit /= 10, base /= 10;
        fits = !__builtin_mul_overflow(magnitude, base, &magnitude) &&
               !__builtin_add_overflow(magnitude, digit, &magnitude);
    }
    return fits ? cells_add_decimal(cells, sign, magnitude, exponent, err)
                : cells_refuse_decimal(cells, err);
}

/* Here, the infinities are the largest number and its negative. */
static void add_date(Cells *cells, int32_t days) {
    days = days == INT32_MIN               ? -INT32_MAX
           : days > INT32_MAX - EPOCH_DAYS ? days
                                           : days + EPOCH_DAYS;
    cells_add_fixed(cells, &days, sizeof days);
}

static Status add_timestamp(Cells *cells, int64_t micros, Error *err) {
    if (micros == INT64_MIN)
        micros = -INT64_MAX;
    else if (micros != INT64_MAX &&
             __builtin_add_overflow(micros, EPOCH_DAYS * SECONDS_PER_DAY * MICROS_PER_SECOND,
                                    &micros))
        return out_of_range(err);
    cells_add_fixed(cells, &micros, sizeof micros);
    return ST_OK;
}

static Status add_interval(Cells *cells, Cursor *value, Error *err) {
    struct {
        int32_t months, days;
        int64_t nanos;
    } interval;
    if (__builtin_mul_overflow((int64_t)cursor_be(value, 8), 1000, &interval.nanos))
        return out_of_range(err);
    interval.days = (int32_t)cursor_be(value, 4);
    interval.months = (int32_t)cursor_be(value, 4);
    cells_add_fixed(cells, &interval, sizeof interval);
    return ST_OK;
}

static Status add_array(Cells *cells, Cursor *value, Error *err) {
    uint64_t dimensions = cursor_be(value, 4);
    if (dimensions > 1)
        return error_set(err, ST_UNSUPPORTED,
                         "arrays of several dimensions are not supported; cast them in a view");
    cursor_take(value, 8); /* whether it has NULLs, and the items' type */
    size_t count = dimensions ? cursor_be(value, 4) : 0;
    cursor_take(value, 4 * dimensions); /* the first index */
    if (count > value->left / 4) return malformed(err);
    TRY(cells_reserve(cells->items, count, err));
    while (count--) TRY(postgres_add_value(cells->items, value, err));
    cells_add_list(cells);
    return ST_OK;
}

/* A constant width makes each copy one instruction. */
static inline void add_swapped(Cells *cells, Cursor *value, size_t width) {
    uint64_t bits = cursor_be(value, width);
    cells_add_fixed(cells, &bits, width);
}

Status postgres_add_value(Cells *cells, Cursor *from, Error *err) {
    uint32_t size = (uint32_t)cursor_be(from, 4);
    if (size == UINT32_MAX) {
        cells_add_null(cells);
        return ST_OK;
    }
    Cursor value = cursor_split(from, size);
    if (value.failed) return malformed(err);
    const ArrowType *type = &cells->field->type;
    switch (type->tag) {
    case ARROW_UTF8:
    case ARROW_BINARY: return cells_add_bytes(cells, value.at, size, err);
    case ARROW_BOOL: cells_add_bool(cells, cursor_be(&value, 1)); break;
    case ARROW_DATE: add_date(cells, (int32_t)cursor_be(&value, 4)); break;
    case ARROW_TIMESTAMP: TRY(add_timestamp(cells, (int64_t)cursor_be(&value, 8), err)); break;
    case ARROW_INTERVAL: TRY(add_interval(cells, &value, err)); break;
    case ARROW_DECIMAL: TRY(add_numeric(cells, &value, err)); break;
    case ARROW_LIST: TRY(add_array(cells, &value, err)); break;
    default:
        if (type->width == 2) add_swapped(cells, &value, 2);
        if (type->width == 4) add_swapped(cells, &value, 4);
        if (type->width == 8) add_swapped(cells, &value, 8);
    }
    return value.failed || value.left ? malformed(err) : ST_OK;
}
