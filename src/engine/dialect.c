/* Signatures that the engine's own functions gain, or have replaced, to answer as Beacon does. */
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "engine/scalar.h"

/* The dialect writes // for /, which would give NULL where floats give an infinity. */
#define DEFINE_DIVIDE(T)                                                      \
    KERNEL static Status divide_##T(Rows *rows, Error *err) {                 \
        const T *a = rows->in[0], *b = rows->in[1];                           \
        T *restrict out = rows->out;                                          \
        (void)err;                                                            \
        for (size_t i = 0, n = rows->count; i < n; i++) out[i] = a[i] / b[i]; \
        return ST_OK;                                                         \
    }
DEFINE_DIVIDE(float)
DEFINE_DIVIDE(double)

/* What is left of the months becomes days, and of the days time. */
static Status divide_interval(Rows *rows, Error *err) {
    enum { DAYS_PER_MONTH = 30 };
    const duckdb_interval *intervals = rows->in[0];
    const double *divisors = rows->in[1];
    FOR_VALID_ROWS(row, rows) {
        double by = divisors[row], months, days;
        double more_days = modf(intervals[row].months / by, &months) * DAYS_PER_MONTH;
        double more_micros = modf(intervals[row].days / by + more_days, &days) * 86400e6;
        double micros = rint((double)intervals[row].micros / by + more_micros);
        if (!(fabs(months) <= INT32_MAX && fabs(days) <= INT32_MAX && fabs(micros) < 0x1p63))
            return error_set(err, ST_INVALID, "an interval cannot be divided by %g", by);
        ((duckdb_interval *)rows->out)[row] =
            (duckdb_interval){(int32_t)months, (int32_t)days, (int64_t)micros};
    }
    return ST_OK;
}

/* Outside their domain these give NaN or an infinity, where the engine's would end the query. */
static Status apply_math(Rows *rows, Error *err) {
    const double *in = rows->in[0];
    (void)err;
    FOR_VALID_ROWS(row, rows)((double *)rows->out)[row] = rows->function->math(in[row]);
    return ST_OK;
}

static double cotangent(double angle) {
    return 1 / tan(angle);
}

KERNEL static Status square_root(Rows *rows, Error *err) {
    const double *in = rows->in[0];
    double *restrict out = rows->out;
    (void)err;
    for (size_t i = 0, n = rows->count; i < n; i++) out[i] = sqrt(in[i]);
    return ST_OK;
}

static Status never_run(Rows *rows, Error *err) {
    (void)rows;
    return error_set(err, ST_INVALID, "this function only has a type");
}

/* Times in calendars that no timestamp holds are text: [-]YYYY-MM-DDTHH:MM:SS[.ffffff]. */
typedef enum { YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, QUARTER, DECADE, PARTS } Part;

static Status parse_time(const Text *text, int64_t out[PARTS], Error *err) {
    static const char *const separators[] = {"-", "-", "T ", ":", ":"};
    const char *start = text_data(text), *end = start + text->size;
    const char *at = start + (text->size && *start == '-');
    memset(out, 0, PARTS * sizeof *out);
    for (Part part = YEAR; part <= SECOND; part++) {
        const char *first = at;
        while (at < end && at - first < 9 && *at >= '0' && *at <= '9')
            out[part] = out[part] * 10 + (*at++ - '0');
        bool goes_on = part < SECOND && at < end && *at && strchr(separators[part], *at);
        if (at == first || (part < DAY && !goes_on))
            return error_set(err, ST_INVALID, "'%.*s' is not a date", (int)MIN(text->size, 40),
                             start);
        if (!goes_on) break;
        at++;
    }
    out[YEAR] *= *start == '-' ? -1 : 1;
    out[QUARTER] = (out[MONTH] + 2) / 3;
    out[DECADE] = out[YEAR] / 10;
    return ST_OK;
}

static Status part_named(const Text *name, Part *out, Error *err) {
    static const char *const names[PARTS] = {"years",   "months",  "days",     "hours",
                                             "minutes", "seconds", "quarters", "decades"};
    for (*out = YEAR; *out < PARTS; (*out)++) {
        size_t plural = strlen(names[*out]);
        if ((name->size == plural || name->size + 1 == plural) &&
            !strncasecmp(names[*out], text_data(name), name->size))
            return ST_OK;
    }
    return error_set(err, ST_INVALID,
                     "a time that is text has no part '%.*s', only decade, year, quarter, month, "
                     "day, hour, minute and second",
                     (int)MIN(name->size, 40), text_data(name));
}

/* A broadcast time repeats from row to row, as the same sixteen bytes. */
static bool repeats(const Rows *rows, size_t row) {
    for (size_t i = 0; row && rows->in[i]; i++)
        if (memcmp((const Text *)rows->in[i] + row, (const Text *)rows->in[i] + row - 1,
                   sizeof(Text)) != 0)
            return false;
    return row && row_is_valid(rows, row - 1);
}

static Status read_row(const Rows *rows, size_t row, Part *part, int64_t parts[PARTS], Error *err) {
    bool names_part = rows->in[1];
    *part = rows->function->variant;
    if (names_part) TRY(part_named((const Text *)rows->in[0] + row, part, err));
    return parse_time((const Text *)rows->in[names_part] + row, parts, err);
}

static Status time_part(Rows *rows, Error *err) {
    int64_t parts[PARTS] = {0};
    Part part = YEAR;
    FOR_VALID_ROWS(row, rows) {
        if (!repeats(rows, row)) TRY(read_row(rows, row, &part, parts, err));
        ((int64_t *)rows->out)[row] = parts[part];
    }
    return ST_OK;
}

static Status truncate_time(Rows *rows, Error *err) {
    Text *out = rows->out;
    FOR_VALID_ROWS(row, rows) {
        if (repeats(rows, row)) {
            out[row] = out[row - 1];
            continue;
        }
        int64_t p[PARTS];
        Part part;
        TRY(read_row(rows, row, &part, p, err));
        if (part == QUARTER) p[MONTH] = p[QUARTER] * 3 - 2;
        if (part == DECADE) p[YEAR] = p[DECADE] * 10;
        for (Part finer = part == QUARTER  ? DAY
                          : part == DECADE ? MONTH
                                           : part + 1;
             finer <= SECOND; finer++)
            p[finer] = finer <= DAY;
        char text[80];
        snprintf(text, sizeof text, "%.4d-%02d-%02dT%02d:%02d:%02d", (int)p[YEAR], (int)p[MONTH],
                 (int)p[DAY], (int)p[HOUR], (int)p[MINUTE], (int)p[SECOND]);
        duckdb_vector_assign_string_element(rows->output, row, text);
    }
    return ST_OK;
}

#define NUMBER DUCKDB_TYPE_DOUBLE
#define TEXT DUCKDB_TYPE_VARCHAR
// clang-format off
#define MATHS(X) \
    X(ln, log) X(log, log10) X(log10, log10) X(log2, log2) X(sin, sin) X(cos, cos) X(tan, tan) \
    X(cot, cotangent) X(asin, asin) X(acos, acos) X(atanh, atanh)
#define AS_MATH(name, function) {#name, NUMBER, {NUMBER}, apply_math, {.math = function}},
// clang-format on
#define AS_NAME(name, function) #name,
#define PART(name, part)                               \
    {                                                  \
        name, DUCKDB_TYPE_BIGINT, {TEXT}, time_part, { \
            part                                       \
        }                                              \
    }

static const ScalarFunction functions[] = {
    {"//", DUCKDB_TYPE_FLOAT, {DUCKDB_TYPE_FLOAT, DUCKDB_TYPE_FLOAT}, .run = divide_float},
    {"//", NUMBER, {NUMBER, NUMBER}, .run = divide_double},
    {"//", DUCKDB_TYPE_INTERVAL, {DUCKDB_TYPE_INTERVAL, NUMBER}, .run = divide_interval},
    {"sqrt", NUMBER, {NUMBER}, .run = square_root},
    {"pharos_decimal_witness", NUMBER, {DUCKDB_TYPE_DECIMAL}, .run = never_run},
    {"pharos_decimal_witness", DUCKDB_TYPE_BIT, {DUCKDB_TYPE_ANY}, .run = never_run},
    PART("decade", DECADE),
    PART("year", YEAR),
    PART("quarter", QUARTER),
    PART("month", MONTH),
    PART("day", DAY),
    PART("hour", HOUR),
    PART("minute", MINUTE),
    PART("second", SECOND),
    {"date_part", DUCKDB_TYPE_BIGINT, {TEXT, TEXT}, .run = time_part},
    {"date_trunc", TEXT, {TEXT, TEXT}, .run = never_run},
    {"pharos_truncate_text", TEXT, {TEXT, TEXT}, .run = truncate_time},
    MATHS(AS_MATH)};

Math *dialect_math(const char *name) {
    static const struct {
        const char *name;
        Math *math;
    } unchanged[] = {{"exp", exp},   {"cbrt", cbrt}, {"atan", atan},
                     {"sinh", sinh}, {"cosh", cosh}, {"tanh", tanh}};
    for (const ScalarFunction *f = functions; f < functions + COUNT_OF(functions); f++)
        if (f->run == apply_math && !strcmp(f->name, name)) return f->math;
    for (size_t i = 0; i < COUNT_OF(unchanged); i++)
        if (!strcmp(unchanged[i].name, name)) return unchanged[i].math;
    return NULL;
}

static Status install(Engine *engine, duckdb_connection connection, Error *err) {
    (void)engine;
    TRY(scalars_add(connection, functions, COUNT_OF(functions), NULL, NULL, err));
    /* The planner turns a comparison of date_trunc into one of its argument. That prunes, but it
     * fails on text, and is wrong for NULL and for the hours of a DATE. least() hides it. */
    return connection_run(
        connection,
        "CREATE MACRO memory.main.pharos_date_trunc(part, t) AS CASE WHEN typeof(t) = 'VARCHAR' "
        "THEN cast_to_type(pharos_truncate_text(part, t::VARCHAR), date_trunc(part, t)) "
        "ELSE least(date_trunc(part, t)) END;"
        "CREATE MACRO memory.main.pharos_date_trunc_pruning(part, t) AS "
        "CASE WHEN typeof(t) = 'VARCHAR' OR typeof(t) = 'DATE' THEN pharos_date_trunc(part, t) "
        "ELSE date_trunc(part, t) END",
        err);
}

/* The engine's geometric mean is a macro over ln. */
const Extension extension_dialect = {
    (const char *const[]){MATHS(AS_NAME) "//", "sqrt", "geomean", "geometric_mean",
                          "pharos_decimal_witness", "year", "quarter", "month", "day", "hour",
                          "minute", "second", "decade", "date_part", "pharos_date_trunc*", NULL},
    install};
